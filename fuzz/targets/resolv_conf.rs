#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| unloop::fuzzing::resolv_conf(input));
