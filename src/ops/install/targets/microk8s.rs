//! MicroK8s: `--resolv-conf` in the kubelet's arguments file, which MicroK8s edits too.

use std::sync::LazyLock;

use anyhow::ensure;
use regex::bytes::{Captures, Regex};

use super::ClusterTarget;
use crate::ops::host::{Distribution, Node};
use crate::ops::install::{FileKind, FileState, PlanBuilder, paths};

pub(super) const TARGET: ClusterTarget = ClusterTarget {
    distribution: Distribution::MicroK8s,
    name: "MicroK8s",
    kubectl: "microk8s kubectl",
    units: &[],
    overwrites_resolv_conf_setting: true,
    configure_kubelet,
};

/// Matches `--resolv-conf VALUE` outside comments, and its line break if it is alone on its line.
static FLAG: LazyLock<Regex> = LazyLock::new(|| {
    let flag = r#"--resolv-conf(?:=|\s+)(?:"[^"\n]*"|'[^'\n]*'|\S*)"#;
    let pattern = format!(r"(?m-u)^[ \t]*{flag}[ \t]*\r?(?:\n|\z)|^(?<kept>[^#\n]*[ \t]|){flag}");
    Regex::new(&pattern).expect("the pattern is valid")
});

fn configure_kubelet(builder: &mut PlanBuilder, node: &Node) -> anyhow::Result<()> {
    let found = builder.versions(&node.config_file)?;
    ensure!(
        matches!(found.current, FileState::File { .. }),
        "{} is not there: install MicroK8s first",
        node.config_file.display()
    );
    let flag = format!("--resolv-conf={}\n", paths::KUBELET_RESOLV_CONF);
    let arguments = with_flag(found.original.bytes(), flag.as_bytes());
    builder.put(
        FileKind::Microk8sArguments,
        &node.config_file,
        found.current.with_bytes(arguments),
    )?;
    builder.note(
        "CoreDNS must forward to /etc/resolv.conf, not to addresses given to `microk8s enable \
         dns`. To see: microk8s kubectl -n kube-system get configmap coredns -o yaml",
    );
    Ok(())
}

/// Restores the original `--resolv-conf` in `current`, and keeps any other edits made since.
pub fn restore_flag(current: &FileState, original: &FileState) -> FileState {
    let flags = |state: &FileState| -> Vec<Vec<u8>> {
        let found = FLAG.captures_iter(state.bytes());
        let flag = |c: Captures<'_>| {
            let start = c.name("kept").map_or(0, |kept| kept.len());
            [c[0][start..].trim_ascii(), b"\n"].concat()
        };
        found.map(flag).collect()
    };
    let ours = format!("{}\n", paths::KUBELET_RESOLV_CONF);
    if !flags(current).iter().any(|flag| flag.ends_with(ours.as_bytes())) {
        return current.clone();
    }
    current.with_bytes(with_flag(current.bytes(), &flags(original).concat()))
}

/// The arguments with `flag` at their end, in place of any `--resolv-conf`.
fn with_flag(arguments: &[u8], flag: &[u8]) -> Vec<u8> {
    let mut rest = FLAG.replace_all(arguments, b"$kept").into_owned();
    if !rest.is_empty() && !rest.ends_with(b"\n") {
        rest.push(b'\n');
    }
    [&rest, flag].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_the_flag_is_replaced() {
        for (before, after) in [
            ("", "NEW\n"),
            ("--a=1", "--a=1\nNEW\n"),
            ("--resolv-conf=/old\r\n--a=1\n", "--a=1\nNEW\n"),
            ("--a=1\n  --resolv-conf \"/o ld\"", "--a=1\nNEW\n"),
            ("--resolv-conf\n/old\n--resolv-conf=\n", "NEW\n"),
            ("--a=1 --resolv-conf=/old --b=2\n", "--a=1  --b=2\nNEW\n"),
            ("# --resolv-conf=/old\n", "# --resolv-conf=/old\nNEW\n"),
        ] {
            let changed = with_flag(before.as_bytes(), b"NEW\n");
            assert_eq!(String::from_utf8(changed).unwrap(), after);
        }
    }
}
