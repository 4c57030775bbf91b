//! Where state lives, and what root's writes do to another user's directory.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
use std::process::Command;

use super::*;

/// `unloop override` as an ordinary user who names no directory.
fn as_nobody(sandbox: &Sandbox, words: &str) -> Command {
    let mut command = sandbox.unloop_as_nobody();
    command.arg("override").args(words.split(' '));
    command
}

#[test]
#[ignore = "needs root, to act as two users"]
fn a_user_has_the_xdg_directory_until_there_is_a_system_installation() {
    in_namespace(|| {
        mount_tmpfs("/var/lib", "mode=755");
        let sandbox = Sandbox::new();
        run(&mut as_nobody(&sandbox, "set ::1")).success();
        assert_eq!(sandbox.read(".local/state/unloop/upstreams.conf"), "nameserver ::1\n");
        run(as_nobody(&sandbox, "set ::2").env("XDG_STATE_HOME", sandbox.path("xdg"))).success();
        assert_eq!(sandbox.read("xdg/unloop/upstreams.conf"), "nameserver ::2\n");

        let mut as_root = sandbox.command(UNLOOP);
        run(as_root.env_remove("UNLOOP_STATE_DIR").args(["override", "set", "::3"])).success();
        run(&mut as_nobody(&sandbox, "show")).success().says("/var/lib/unloop/").says("[::3]:53");
        run(&mut as_nobody(&sandbox, "set ::4")).expect_code(1).says("sudo");

        fs::set_permissions("/var/lib/unloop", fs::Permissions::from_mode(0o700)).unwrap();
        run(&mut as_nobody(&sandbox, "show")).expect_code(1).says("sudo");
    });
}

#[test]
#[ignore = "needs root, to write in another user's directory"]
fn what_root_writes_belongs_to_the_directorys_owner() {
    let sandbox = Sandbox::new();
    chown(sandbox.state_dir(), Some(NOBODY), Some(NOBODY)).unwrap();
    edit(&sandbox, "set ::1").success();

    let owner = |name: &String| sandbox.state_dir().join(name).metadata().unwrap().uid();
    assert_eq!(listing(&sandbox.state_dir()).iter().map(owner).collect::<Vec<_>>(), [NOBODY; 3]);
}

#[test]
#[ignore = "needs root, to write in another user's directory"]
fn root_follows_no_link_in_another_users_directory() {
    for (planted, code) in [
        ("upstreams.conf", 1),
        (".upstreams.conf.lock", 1),
        (".upstreams.conf.tmp", 0),
        ("upstreams.conf.last-good", 0),
    ] {
        let sandbox = Sandbox::new();
        let (roots_own, link) =
            (sandbox.write("roots-own", "# kept\n"), sandbox.state_dir().join(planted));
        symlink(&roots_own, &link).unwrap();
        lchown(&link, Some(NOBODY), Some(NOBODY)).unwrap();
        chown(sandbox.state_dir(), Some(NOBODY), Some(NOBODY)).unwrap();

        edit(&sandbox, "set ::1").expect_code(code);
        assert_eq!(sandbox.read("roots-own"), "# kept\n", "{planted}");
        assert_eq!(roots_own.metadata().unwrap().uid(), 0, "{planted}");
    }
}
