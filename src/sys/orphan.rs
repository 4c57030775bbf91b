//! Starting a process that is not our child.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Has the child fork again and exit, so that init or the nearest subreaper adopts the program.
pub fn run_as_orphan(command: &mut Command) {
    let fork_again = || {
        // SAFETY: the child has one thread, and both calls are async-signal-safe.
        unsafe {
            match libc::fork() {
                -1 => Err(io::Error::last_os_error()),
                0 => Ok(()),
                _ => libc::_exit(0),
            }
        }
    };
    // SAFETY: the closure neither allocates nor takes a lock.
    unsafe { command.pre_exec(fork_again) };
}
