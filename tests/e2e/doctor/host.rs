//! A host as a tree of files, and what `doctor` says of it.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

pub const RESOLV_CONF: &str = "/etc/resolv.conf";
pub const RESOLVED: &str = "/run/systemd/resolve/resolv.conf";
pub const K3S_CONFIG: &str = "/etc/rancher/k3s/config.yaml";
pub const K3S_UNIT: &str = "/etc/systemd/system/k3s.service";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const MICROK8S_KUBELET: &str = "/var/snap/microk8s/current/args/kubelet";
pub const UNLOOP_RESOLV_CONF: &str = "/etc/unloop/resolv.conf";

/// The steps that follow `unloop install k3s` in a fix, where no cluster is in reach.
pub const RESTART_K3S: &str =
    " && sudo systemctl restart k3s && kubectl -n kube-system delete pods -l k8s-app=kube-dns";

/// The arguments of the `unloop install` that a fix starts with.
#[track_caller]
pub fn install_arguments(fix: &str) -> Vec<&str> {
    let words = fix.strip_prefix("sudo unloop install ").expect(fix).split(' ');
    words.take_while(|&word| word != "&&").collect()
}

pub struct Host {
    pub sandbox: Sandbox,
}

impl Host {
    /// A machine with systemd-resolved and no Kubernetes. Its nameserver must never be asked.
    pub fn plain() -> Self {
        Self { sandbox: Sandbox::new() }
            .with("/etc/hostname", "Node-1\n")
            .with(RESOLV_CONF, "nameserver 127.0.0.53\noptions edns0 trust-ad\nsearch .\n")
            .with(RESOLVED, "nameserver 192.0.2.53\n")
    }

    pub fn k3s() -> Self {
        Self::plain()
            .with(K3S_UNIT, "[Service]\nExecStart=/usr/local/bin/k3s \\\n    server \\\n\n")
    }

    pub fn rke2() -> Self {
        let unit = "[Service]\nExecStart=/usr/local/bin/rke2 server\n";
        Self::plain().with("/usr/local/lib/systemd/system/rke2-server.service", unit)
    }

    pub fn microk8s() -> Self {
        let args = "/var/snap/microk8s/current/args";
        let kubelet = format!("--cluster-dns=10.152.183.10\n--resolv-conf={RESOLVED}\n");
        Self::plain()
            .with(MICROK8S_KUBELET, &kubelet)
            .with(&format!("{args}/kube-apiserver"), "--service-cluster-ip-range=10.152.183.0/24\n")
            .with(&format!("{args}/kube-proxy"), "--cluster-cidr=10.1.0.0/16\n")
    }

    pub fn kubeadm() -> Self {
        let pod =
            |flag: &str| format!("spec:\n  containers:\n  - command:\n    - x\n    - {flag}\n");
        let manifests = "/etc/kubernetes/manifests";
        let services = pod("--service-cluster-ip-range=10.96.0.0/12");
        Self::plain()
            .with(KUBELET_CONFIG, &format!("clusterDNS:\n- 10.96.0.10\nresolvConf: {RESOLVED}\n"))
            .with(&format!("{manifests}/kube-apiserver.yaml"), &services)
            .with(
                &format!("{manifests}/kube-controller-manager.yaml"),
                &pod("--cluster-cidr=10.244.0.0/16"),
            )
    }

    /// Adds the files of `unloop install k3s` that `doctor` goes by.
    pub fn with_unloop(self) -> Self {
        let drop_in = format!("resolv-conf: {UNLOOP_RESOLV_CONF}\n");
        self.with("/etc/systemd/system/unloop.service", "")
            .with(UNLOOP_RESOLV_CONF, "nameserver 169.254.53.53\n")
            .with(&format!("{K3S_CONFIG}.d/zz-unloop.yaml"), &drop_in)
    }

    /// Adds what /proc and the kubelet's logs show of a running pod, whose sandbox is `process`.
    pub fn with_pod(self, pod: &str, process: u32, resolv_conf: &str) -> Self {
        let uid = format!("{process:032}");
        self.with(&format!("/var/log/pods/{}_{uid}/main/0.log", pod.replace('/', "_")), "")
            .with(&format!("/proc/{process}/cgroup"), &format!("0::/kubepods/pod{uid}/1f\n"))
            .with(&format!("/proc/{process}/comm"), "pause\n")
            .with(&format!("/proc/{process}/root{RESOLV_CONF}"), resolv_conf)
    }

    pub fn with(self, path: &str, text: &str) -> Self {
        self.write(path, text);
        self
    }

    pub fn write(&self, path: &str, text: &str) -> PathBuf {
        self.sandbox.write(&format!("host{path}"), text)
    }

    /// Runs a command that takes `--root`.
    #[track_caller]
    pub fn run(&self, command: &str, arguments: &[&str]) -> CommandOutput {
        self.sandbox.run(&[&[command, "--root", "host"], arguments].concat())
    }

    #[track_caller]
    pub fn offline(&self, arguments: &[&str]) -> Report {
        Report::of(self.run("doctor", &[&["--json", "--offline"], arguments].concat()))
    }

    /// Only for a host whose files name nothing but the test's own servers.
    #[track_caller]
    pub fn online(&self, arguments: &[&str]) -> Report {
        Report::of(self.run("doctor", &[&["--json"], arguments].concat()))
    }
}

pub struct Report(pub Value);

impl Report {
    /// Also checks what holds for every report.
    #[track_caller]
    pub fn of(finished: CommandOutput) -> Self {
        let report = Self(finished.json());
        let rank = |finding: &Value| {
            ["error", "warning", "info"].iter().position(|it| finding["severity"] == *it).unwrap()
        };
        assert!(report.list("findings").is_sorted_by_key(rank), "{:#}", report.0);
        for finding in report.list("findings") {
            let fix = finding["fix"].as_str().unwrap();
            assert!(shlex::split(fix).is_some_and(|words| !words.is_empty()), "{fix}");
        }
        let has_error = report.list("findings").iter().any(|finding| rank(finding) == 0);
        finished.expect_code(has_error.into());
        report
    }

    pub fn list(&self, key: &str) -> &[Value] {
        self.0[key].as_array().unwrap()
    }

    /// Checks for a finding whose message has every one of `evidence`, and gives its fix.
    #[track_caller]
    pub fn finds(&self, severity: &str, id: &str, evidence: &[&str]) -> String {
        let found = self.list("findings").iter().find(|finding| {
            let message = finding["message"].as_str().unwrap();
            finding["id"] == id
                && finding["severity"] == severity
                && evidence.iter().all(|text| message.contains(text))
        });
        let found =
            found.unwrap_or_else(|| panic!("no {severity} {id} {evidence:?}: {:#}", self.0));
        found["fix"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn passes(&self, id: &str) {
        assert!(self.list("passed").contains(&id.into()), "{id} did not pass: {:#}", self.0);
    }

    /// For a check that ran only in part.
    #[track_caller]
    pub fn lacks(&self, id: &str) {
        assert!(self.list("findings").iter().all(|it| it["id"] != id), "{id} in {:#}", self.0);
    }

    #[track_caller]
    pub fn skips(&self, id: &str, reason: &str) {
        let is_it = |it: &Value| it["id"] == id && it["reason"].as_str().unwrap().contains(reason);
        assert!(self.list("skipped").iter().any(is_it), "{id} not skipped: {:#}", self.0);
        assert!(!self.list("passed").contains(&id.into()));
    }

    #[track_caller]
    pub fn is_clean(&self) {
        assert!(self.list("findings").is_empty(), "{:#}", self.0);
    }
}
