//! The heap of glibc, which keeps what a program frees. With another C library this does nothing.

/// Call it before any thread starts.
///
/// The free end of a thread's heap is returned only by `free`, once it exceeds a threshold. glibc
/// would raise that to twice the largest block yet freed, up to 64 MiB for each thread.
pub fn fix_heap_thresholds() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these change only when the allocator maps and unmaps memory, under its own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 10);
    }
}

/// Resident private memory less what is allocated, in bytes. Stacks and untouched allocations count
/// too, so only its changes mean anything. It visits every free block.
pub fn unused_heap() -> Option<isize> {
    cfg_select! {
        target_env = "gnu" => {
            let statm = std::fs::read_to_string("/proc/self/statm").ok()?;
            let mut pages = statm.split(' ').skip(1).map(str::parse::<isize>);
            let (resident, shared) = (pages.next()?.ok()?, pages.next()?.ok()?);
            // SAFETY: it only reads the allocator's state, under the allocator's locks.
            let heap = unsafe { libc::mallinfo2() };
            let allocated = (heap.uordblks + heap.hblkhd).cast_signed();
            Some((resident - shared) * rustix::param::page_size().cast_signed() - allocated)
        }
        _ => None,
    }
}

/// Returns every whole free page to the system.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only free blocks, under the allocator's locks.
    unsafe {
        libc::malloc_trim(0);
    }
}
