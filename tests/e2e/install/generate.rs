//! Completions and manual pages.

use crate::support::*;

#[test]
fn completions_and_manual_pages_know_the_commands() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "fish", "zsh"] {
        sandbox.run(&["generate", "completions", shell]).success().says("take-over");
    }
    sandbox.run(&["generate", "man"]).success().says(".TH unloop 1").says("unloop\\-install(1)");
    sandbox.run(&["generate", "man", "--dir", "man1"]).success();
    assert!(sandbox.read("man1/unloop-install.1").contains("take\\-over"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let sandbox = Sandbox::new();
    let mut command = sandbox.command(UNLOOP);
    let status = command.args(["generate", "completions", "bash"]).stdout(writer).status();
    assert_eq!(status.unwrap().code(), Some(0));
}
