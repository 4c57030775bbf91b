//! Makes the server's wall clock jump, through libfaketime.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::common::server::Sandbox;
use crate::common::table::paragraph;

const OFFSET_FILE: &str = "clock-offset";

pub fn preload_faketime(server: &mut Command, sandbox: &Sandbox) -> Result<()> {
    let architecture = std::env::consts::ARCH;
    let library = format!("/usr/lib/{architecture}-linux-gnu/faketime/libfaketimeMT.so.1");
    if !PathBuf::from(&library).exists() {
        paragraph("The clock will not jump: libfaketime is not installed.");
        return Ok(());
    }
    server.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", OFFSET_FILE);
    server.env("FAKETIME_CACHE_DURATION", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    set(sandbox, 0)
}

pub fn set(sandbox: &Sandbox, days_ahead: i32) -> Result<()> {
    sandbox.write(OFFSET_FILE, &format!("{days_ahead:+}d"))
}
