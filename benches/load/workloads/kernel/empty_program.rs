//! A tc program that only passes each packet on, to show what the kernel charges for any.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use aya::Ebpf;
use aya::programs::{SchedClassifier, TcAttachType};

const SOURCE: &str = r#"
    __attribute__((section("classifier"))) int empty(void *packet) { return -1; }
    __attribute__((section("license"))) char LICENSE[] = "Apache-2.0";
"#;

/// It stays attached until the result is dropped. `None` without clang-14.
pub fn attach(interface: &str) -> Result<Option<Ebpf>> {
    let dir = tempfile::tempdir()?;
    std::fs::write(dir.path().join("empty.c"), SOURCE)?;
    let arguments = ["-target", "bpfel", "-O2", "-c", "empty.c"];
    let Ok(status) = Command::new("clang-14").args(arguments).current_dir(&dir).status() else {
        return Ok(None);
    };
    ensure!(status.success(), "clang-14 cannot compile the empty program");
    let mut object = Ebpf::load_file(dir.path().join("empty.o"))?;
    let program: &mut SchedClassifier =
        object.program_mut("empty").context("the object has no program")?.try_into()?;
    program.load()?;
    program.attach(interface, TcAttachType::Ingress)?;
    Ok(Some(object))
}
