#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| unloop::fuzzing::cache_file(input));
