//! MicroK8s: the kubelet gets `--resolv-conf` through kubelite's arguments file. Its own file is
//! left alone, because `microk8s join` copies that to nodes which may not have unloop.

use std::sync::LazyLock;

use anyhow::ensure;
use regex::bytes::{Captures, Regex};

use super::ClusterTarget;
use crate::ops::host::{
    Distribution, ETC_RESOLV_CONF, KUBELITE_ARGS, Node, RESOLVED_RESOLV_CONF, kubelite_line,
};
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
    let kubelite = builder.versions(KUBELITE_ARGS)?;
    if kubelite.current == FileState::Absent {
        // Before 1.21 the kubelet is a process of its own.
        let arguments = with_flag(found.original.bytes(), &flag(paths::KUBELET_RESOLV_CONF));
        let wanted = found.current.with_bytes(arguments);
        builder.put(FileKind::Microk8sArguments, &node.config_file, wanted)?;
        builder.warn(
            "this MicroK8s has no kubelite, so `microk8s join` copies the setting: run `unloop \
             install microk8s` on a node before it joins, or it can start no pod",
        );
    } else {
        let line = kubelite_line(paths::KUBELET_RESOLV_CONF) + "\n";
        let arguments =
            appended(without_kubelite_line(&kubelite.original).bytes(), line.as_bytes());
        let wanted = kubelite.current.with_bytes(arguments);
        builder.put(FileKind::KubeliteArguments, KUBELITE_ARGS, wanted)?;

        // An earlier release put the flag here, or `microk8s join` has copied it from one.
        let mut restored = found.original;
        if has_our_flag(&found.current) && (has_our_flag(&restored) || flags(&restored).is_empty())
        {
            let has_resolved = builder.root.exists(RESOLVED_RESOLV_CONF);
            let usual = if has_resolved { RESOLVED_RESOLV_CONF } else { ETC_RESOLV_CONF };
            restored = restored.with_bytes(with_flag(restored.bytes(), &flag(usual)));
        }
        builder.release(FileKind::Microk8sArguments, &node.config_file, restored)?;
    }
    builder.note(
        "CoreDNS must forward to /etc/resolv.conf, not to addresses given to `microk8s enable \
         dns`. To see: microk8s kubectl -n kube-system get configmap coredns -o yaml",
    );
    Ok(())
}

pub fn without_kubelite_line(current: &FileState) -> FileState {
    let ours = kubelite_line(paths::KUBELET_RESOLV_CONF);
    let lines = current.bytes().split_inclusive(|&byte| byte == b'\n');
    let kept = lines.filter(|line| line.trim_ascii() != ours.as_bytes());
    match current {
        FileState::File { .. } => current.with_bytes(kept.flatten().copied().collect()),
        other => other.clone(),
    }
}

/// Restores the original `--resolv-conf` in `current`, and keeps any other edits made since.
pub fn restore_flag(current: &FileState, original: &FileState) -> FileState {
    if !has_our_flag(current) {
        return current.clone();
    }
    current.with_bytes(with_flag(current.bytes(), &flags(original).concat()))
}

fn flag(resolv_conf: &str) -> Vec<u8> {
    format!("--resolv-conf={resolv_conf}\n").into_bytes()
}

/// Each `--resolv-conf` with its value, as a line.
fn flags(arguments: &FileState) -> Vec<Vec<u8>> {
    let line = |found: Captures<'_>| {
        let start = found.name("kept").map_or(0, |kept| kept.len());
        [found[0][start..].trim_ascii(), b"\n"].concat()
    };
    FLAG.captures_iter(arguments.bytes()).map(line).collect()
}

fn has_our_flag(arguments: &FileState) -> bool {
    let ours = format!("{}\n", paths::KUBELET_RESOLV_CONF);
    flags(arguments).iter().any(|flag| flag.ends_with(ours.as_bytes()))
}

/// The arguments with `flag` at their end, in place of any `--resolv-conf`.
fn with_flag(arguments: &[u8], flag: &[u8]) -> Vec<u8> {
    appended(&FLAG.replace_all(arguments, b"$kept"), flag)
}

fn appended(text: &[u8], line: &[u8]) -> Vec<u8> {
    let line_break: &[u8] = if text.is_empty() || text.ends_with(b"\n") { b"" } else { b"\n" };
    [text, line_break, line].concat()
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
