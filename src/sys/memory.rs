//! Hints about memory, to the processor and to the kernel.

/// Starts loading the cache line that holds `value`, without waiting for it.
#[inline]
pub fn prefetch<T>(value: &T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch changes nothing that a program can see, and every x86-64 processor has it.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = value;
}

/// Unmaps the code and constants of the program and its libraries, most of which only start-up
/// needed. What serving needs comes back from the page cache, and the rest can be reclaimed first.
pub fn release_startup_pages() {
    #[cfg(target_os = "linux")]
    for range in unmodified_file_mappings().unwrap_or_default() {
        // SAFETY: the range is a read-only mapping of a file, of which no page has been modified.
        // So each page is read back with the same contents.
        unsafe {
            libc::madvise(range.start as *mut libc::c_void, range.len(), libc::MADV_DONTNEED)
        };
    }
}

#[cfg(target_os = "linux")]
fn unmodified_file_mappings() -> Option<Vec<std::ops::Range<usize>>> {
    let mappings = std::fs::read_to_string("/proc/self/smaps").ok()?;
    let (mut found, mut candidate, mut is_unmodified) = (Vec::new(), None, true);
    for line in mappings.lines() {
        let mut words = line.split_whitespace();
        match (words.next()?, words.next()) {
            // A page that was written to, as relocation does, counts under one of these.
            ("Anonymous:" | "Swap:", kilobytes) => is_unmodified &= kilobytes == Some("0"),
            ("VmFlags:", _) => found.extend(candidate.take().filter(|_| is_unmodified)),
            (range, Some("r-xp" | "r--p")) if line.contains(" /") => {
                let (start, end) = range.split_once('-')?;
                let address = |text| usize::from_str_radix(text, 16).ok();
                (candidate, is_unmodified) = (Some(address(start)?..address(end)?), true);
            }
            _ => {}
        }
    }
    Some(found)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn code_is_released_but_relocated_constants_are_not() {
        static RELOCATED: [&str; 1] = ["a pointer to this is patched at start"];
        let ranges = unmodified_file_mappings().unwrap();
        let is_released = |address: usize| ranges.iter().any(|range| range.contains(&address));
        assert!(is_released(release_startup_pages as fn() as usize));
        assert!(!is_released(RELOCATED.as_ptr() as usize));
        release_startup_pages();
        assert!(std::hint::black_box(&RELOCATED)[0].starts_with("a pointer"));
    }
}
