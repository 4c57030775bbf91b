//! Attaching an eBPF program to an interface. aya can too, but keeps the link's descriptor to itself.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

const BPF_LINK_CREATE: libc::c_long = 28;
const BPF_TCX_INGRESS: u32 = 46;
const BPF_F_BEFORE: u32 = 1 << 3;

/// Puts a program before all others at tc ingress, until the result is closed.
pub fn attach_at_ingress(program: BorrowedFd<'_>, interface: u32) -> io::Result<OwnedFd> {
    let attributes =
        [program.as_raw_fd().cast_unsigned(), interface, BPF_TCX_INGRESS, BPF_F_BEFORE];
    let size = size_of_val(&attributes);
    // SAFETY: the kernel only reads these `size` bytes, and takes the later attributes for zero.
    match unsafe { libc::syscall(libc::SYS_bpf, BPF_LINK_CREATE, attributes.as_ptr(), size) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the call has just opened this descriptor, and nothing else knows of it.
        link => Ok(unsafe { OwnedFd::from_raw_fd(link as _) }),
    }
}
