//! What `doctor` finds in a host's files alone.

use super::host::*;
use crate::support::*;

#[test]
fn stock_hosts_have_no_findings() {
    for host in [Host::k3s(), Host::rke2(), Host::microk8s(), Host::kubeadm()] {
        let report = host.offline(&[]);
        report.is_clean();
        for id in [
            "dns-ip-outside-service-cidr",
            "resolver-in-service-cidr",
            "resolver-loopback",
            "public-fallback",
            "too-many-nameservers",
            "override-not-in-effect",
        ] {
            report.passes(id);
        }
    }
}

#[test]
fn a_check_that_cannot_run_says_why() {
    let report = Host::k3s().offline(&[]);
    report.skips("dns-ip-taken", "no kubeconfig");
    report.skips("upstream-unreachable", "--offline");
    report.skips("loop", "no unloop daemon");
    report.skips("name-not-found", "no --name");

    let broken = Host::k3s().with(K3S_CONFIG, "token: hush\nservice-cidr: [\n").offline(&[]);
    for id in ["public-fallback", "resolver-loopback", "resolver-in-service-cidr"] {
        broken.skips(id, "config.yaml is not valid YAML");
    }
    assert!(!broken.0.to_string().contains("hush"));
}

#[test]
fn a_file_that_cannot_be_parsed_is_an_error() {
    let drop_in = format!("{K3S_CONFIG}.d/net.yaml");
    let mut cases = vec![
        (Host::k3s(), K3S_CONFIG, "service-cidr: [\n"),
        (Host::k3s(), K3S_CONFIG, "just a line\n"),
        (Host::k3s(), &drop_in, "service-cidr: 10.43.0.0/99\n"),
        (Host::rke2(), "/etc/rancher/rke2/config.yaml", "a: b\n c: d\n"),
        (Host::kubeadm(), KUBELET_CONFIG, "clusterDNS: [\n"),
        (Host::kubeadm(), "/etc/kubernetes/manifests/kube-apiserver.yaml", "spec: {\n"),
        (Host::microk8s(), MICROK8S_KUBELET, "--resolv-conf=\"/open\n"),
    ];
    if cfg!(feature = "kubernetes") {
        cases.push((Host::k3s(), "/etc/rancher/k3s/k3s.yaml", "clusters: [\n"));
    }
    for (host, file, text) in cases {
        let fix = host.with(file, text).offline(&[]).finds("error", "unreadable-input", &[file]);
        assert!(fix.starts_with("sudoedit ") && fix.contains(&format!("{file}  #")), "{fix}");
    }

    let host = Host::plain();
    host.sandbox.write("state/upstreams.conf", "nameserver nonsense\n");
    host.offline(&[]).finds("error", "unreadable-input", &["upstreams.conf", "nonsense"]);

    let folder = Host::kubeadm().with(KUBELET_CONFIG, "resolvConf: /own\n").with("/own/file", "");
    folder.offline(&[]).finds("error", "unreadable-input", &["cannot read /own"]);
}

#[test]
fn the_kubelet_is_told_to_use_a_missing_file() {
    let id = "resolv-conf-missing";
    let arguments = format!("--cluster-dns=10.152.183.10\n--resolv-conf={UNLOOP_RESOLV_CONF}\n");
    let joined = Host::microk8s().with(MICROK8S_KUBELET, &arguments);
    let fix = joined.offline(&[]).finds("error", id, &[UNLOOP_RESOLV_CONF, "no pod can start"]);
    joined.run("install", &install_arguments(&fix)).success();
    joined.offline(&[]).is_clean();

    let typo = Host::k3s().with(K3S_CONFIG, "resolv-conf: /etc/resolve.conf\n");
    let fix = typo.offline(&[]).finds("error", id, &["/etc/resolve.conf"]);
    assert!(fix.starts_with(&format!("sudoedit {K3S_CONFIG} ")), "{fix}");

    let empty = Host::kubeadm().with(KUBELET_CONFIG, "resolvConf: \"\"\n");
    let fix = empty.offline(&[]).finds("error", id, &["is empty"]);
    // Without the setting, the kubelet would give pods the stub.
    assert!(fix.ends_with(&format!("set resolv-conf to {RESOLVED}")), "{fix}");
}

#[test]
fn pods_that_predate_an_install_or_an_uninstall() {
    let id = "stale-pods";
    let host = Host::k3s()
        .with_pod("shop/web-1", 70, "nameserver 10.43.0.10\n")
        .with_pod("shop/own-choice", 71, "nameserver 192.0.2.99\n")
        .with_pod("kube-system/etcd-node-1", 72, "nameserver 192.0.2.53\n");
    host.offline(&[]).passes(id);

    let report = host.with_unloop().offline(&[]);
    let fix = report.finds("info", id, &["192.0.2.53", "installed", ": kube-system/etcd-node-1"]);
    assert!(fix.starts_with("sudo kill 72  #") && !report.0.to_string().contains("shop/"), "{fix}");

    let removed = Host::k3s().with_pod("kube-system/coredns-1", 70, "nameserver 169.254.53.53\n");
    removed.offline(&[]).finds("warning", id, &["169.254.53.53", "kube-system/coredns-1"]);
}

#[test]
fn the_tenant_fault_is_never_cured_by_a_generated_file_or_by_unloop_itself() {
    let id = "resolver-in-service-cidr";
    let host = Host::kubeadm().with(RESOLVED, "nameserver 10.96.0.10\n");
    let fix = host.offline(&[]).finds("error", id, &["loop"]);
    assert!(fix.contains("--take-over --upstream NAMESERVER && sudo systemctl restart"), "{fix}");

    // As after `install systemd --take-over --listen 169.254.53.53`.
    let host = host
        .with("/etc/systemd/system/unloop.service", "")
        .with(RESOLVED, "nameserver 169.254.53.53\nnameserver 10.96.0.10\n");
    let report = host.offline(&[]);
    report.finds("error", id, &["10.96.0.10"]);
    for finding in report.list("findings") {
        let fix = finding["fix"].as_str().unwrap();
        assert!(!fix.contains("169.254.53.53") && !fix.contains("/run/"), "{fix}");
    }
}

#[test]
fn a_nameserver_in_the_pod_range() {
    let report = Host::microk8s().with(RESOLVED, "nameserver 10.1.0.2\n").offline(&[]);
    let fix = report.finds("warning", "resolver-in-service-cidr", &["pod range 10.1.0.0/16"]);
    assert!(!fix.contains("10.1.0.2"), "{fix}");
}

#[test]
fn a_cluster_out_of_reach_is_a_reason_and_not_a_finding() {
    let kubeconfig = serde_json::json!({
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", free_address())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    });
    let report =
        Host::k3s().with("/etc/rancher/k3s/k3s.yaml", &kubeconfig.to_string()).offline(&[]);
    let reason = if cfg!(feature = "kubernetes") { "cannot reach" } else { "`kubernetes` feature" };
    report.skips("dns-no-endpoints", reason);
    report.is_clean();
}

#[test]
fn every_check_has_a_section_in_the_manual() {
    let manual = include_str!("../../../docs/troubleshooting.md");
    let report = Host::k3s().offline(&[]);
    let skipped = report.list("skipped").iter().map(|skipped| &skipped["id"]);
    for id in skipped.chain(report.list("passed")) {
        assert!(manual.contains(&format!("\n### {}\n", id.as_str().unwrap())), "{id}");
    }
}

#[test]
fn a_dns_address_that_can_be_drawn_at_random() {
    let id = "dns-ip-unprotected";
    let beyond = Host::k3s().with(K3S_CONFIG, "cluster-dns: 10.43.7.53\n").offline(&[]);
    let fix = beyond.finds("warning", id, &["10.43.7.53", "static band"]);
    assert_eq!(fix, "unloop reserve --ip 10.43.7.53");

    let dual = "service-cidr: 10.43.0.0/16,fd00:43::/124\n";
    let tiny = Host::k3s().with(K3S_CONFIG, dual).offline(&[]);
    let fix = tiny.finds("warning", id, &["fd00:43::a", "no static band"]);
    assert_eq!(fix, "unloop reserve --ip 10.43.0.10 --ip fd00:43::a");
    assert_eq!(tiny.list("findings").len(), 1);
}

#[test]
fn cluster_dns_outside_the_service_range() {
    let id = "dns-ip-outside-service-cidr";
    let pod =
        Host::k3s().with(K3S_CONFIG, "kubelet-arg:\n  - cluster-dns=10.42.0.7\n").offline(&[]);
    let fix = pod.finds("error", id, &["10.42.0.7", "pod address", "kubelet-arg", "10.43.0.0/16"]);
    assert!(fix.starts_with(&format!("sudoedit {K3S_CONFIG} ")) && fix.ends_with("10.43.0.10"));

    let moved = Host::k3s()
        .with(K3S_CONFIG, "cluster-dns: 10.43.0.10\n")
        .with(&format!("{K3S_CONFIG}.d/net.yaml"), "service-cidr: 10.50.0.0/16\n");
    moved.offline(&[]).finds("error", id, &["10.43.0.10", "10.50.0.0/16", "net.yaml"]);

    let cache = format!("clusterDNS: [169.254.20.10]\nresolvConf: {RESOLVED}\n");
    Host::kubeadm().with(KUBELET_CONFIG, &cache).offline(&[]).finds("info", id, &["node-local"]);
    let as_service = Host::k3s().with(K3S_CONFIG, "cluster-dns: 169.254.20.10\n");
    as_service.offline(&[]).finds("error", id, &["no DNS Service can have"]);
}

#[test]
fn an_agent_is_not_judged_by_guesses() {
    let unit = "[Service]\nExecStart=/usr/local/bin/k3s agent\n";
    let agent = Host::plain()
        .with("/etc/systemd/system/k3s-agent.service", unit)
        .with(RESOLVED, "nameserver 10.43.0.10\n");
    let report = agent.offline(&["--parent-cidr", "10.43.0.0/16"]);
    report.is_clean();
    report.skips("resolver-in-service-cidr", "no kubeconfig");
    report.skips("cidr-overlap", "no kubeconfig");
}

#[test]
fn overlapping_ranges() {
    let id = "cidr-overlap";
    let unit = "[Service]\nExecStart=k3s server --cluster-cidr 10.42.0.0/16,fd00::/48 \\\n\
        '--service-cidr=10.43.0.0/16,fd00::/112' --node-ip 192.0.2.7\n";
    let dual = Host::k3s().with(K3S_UNIT, unit).offline(&[]);
    dual.finds("error", id, &["fd00::/112", "fd00::/48", "k3s.service"]);
    assert_eq!(dual.list("findings").len(), 1);

    let host = Host::k3s().with(K3S_CONFIG, "node-ip: 10.244.1.7\n");
    let nested = host.offline(&["--parent-cidr", "10.43.0.0/17"]);
    let fix = nested.finds("error", id, &["10.43.0.0/16", "10.43.0.0/17"]);
    assert!(fix.starts_with("unloop cidr suggest --avoid 10.43.0.0/17 "), "{fix}");
    // A tenant's node is one of its parent's pods.
    host.offline(&["--parent-cidr", "10.244.0.0/16", "--parent-cidr", "10.96.0.0/12"]).passes(id);
}

#[test]
fn the_node_network_is_the_one_with_the_default_route() {
    let with_uplink = |middle_bytes: [u8; 2]| {
        let hex = |address| format!("{:08X}", u32::from_ne_bytes(address));
        let row = |interface, to, via, mask| {
            format!("{interface}\t{}\t{}\t1\t0\t0\t0\t{}\t0\t0\t0\n", hex(to), hex(via), hex(mask))
        };
        let ([b, c], any, mask) = (middle_bytes, [0; 4], [255, 255, 255, 0]);
        let routes = [
            "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n".to_owned(),
            row("eth0", any, [10, b, c, 1], any),
            row("eth0", [10, b, c, 0], any, mask),
            row("cni0", [10, 42, 0, 0], any, mask),
            row("eth0", [10, 42, 1, 0], [10, b, c, 2], mask),
        ];
        Host::k3s().with("/proc/net/route", &routes.concat())
    };
    with_uplink([5, 0]).offline(&[]).passes("cidr-overlap");
    with_uplink([42, 9]).offline(&[]).finds("error", "cidr-overlap", &["10.42.9.0/24 (on eth0)"]);

    let (any, net) = ("0".repeat(32), format!("fd000043{}", "0".repeat(24)));
    let routes = format!(
        "{any} 00 {any} 00 fe80{}1 400 1 0 3 eth0\n{net} 40 {any} 00 {any} 100 1 0 1 eth0\n",
        "0".repeat(27)
    );
    let host = Host::k3s().with(K3S_CONFIG, "service-cidr: fd00:43::/112\n");
    let report = host.with("/proc/net/ipv6_route", &routes).offline(&[]);
    report.finds("error", "cidr-overlap", &["fd00:43::/64 (on eth0)"]);
}

#[test]
fn a_tenant_inherits_an_address_in_its_own_service_range() {
    let host = Host::k3s().with(RESOLVED, "nameserver 10.43.0.10\nnameserver 192.0.2.53\n");
    let evidence = ["10.43.0.10 (/run/systemd/resolve/resolv.conf:1)", "10.43.0.0/16", "loop"];
    let fix = host.offline(&[]).finds("error", "resolver-in-service-cidr", &evidence);
    let start = "sudo unloop install k3s --take-over && sudo unloop override set 192.0.2.53";
    assert_eq!(fix, format!("{start}{RESTART_K3S}"));

    host.with(K3S_CONFIG, "service-cidr: 10.50.0.0/16\n").offline(&[]).is_clean();
}

#[test]
fn pods_inherit_a_loopback_stub() {
    let id = "resolver-loopback";
    let kubeadm = Host::kubeadm().with(KUBELET_CONFIG, "clusterDNS: [10.96.0.10]\n");
    let fix = kubeadm.offline(&[]).finds("error", id, &["127.0.0.53 (/etc/resolv.conf:1)"]);
    assert_eq!(install_arguments(&fix), ["kubeadm"]);

    // k3s checks the host's files, but takes a named one as it is.
    let k3s = Host::k3s().with(K3S_CONFIG, "resolv-conf: /own\n").with("/own", "nameserver ::1\n");
    k3s.offline(&[]).finds("error", id, &["::1 (/own:1)", K3S_CONFIG]);

    let microk8s = Host::microk8s().with(MICROK8S_KUBELET, "--cluster-dns=10.152.183.10\n");
    assert_eq!(install_arguments(&microk8s.offline(&[]).finds("warning", id, &[])), ["microk8s"]);
    Host::plain().offline(&[]).finds("info", id, &["127.0.0.53"]);
}

#[test]
fn the_fix_runs_on_a_host_that_has_no_usable_nameserver() {
    for (server, severity, id) in [
        ("10.43.0.10", "error", "resolver-in-service-cidr"),
        ("127.0.0.1", "warning", "public-fallback"),
    ] {
        let line = format!("nameserver {server}\n");
        let host = Host::k3s().with(RESOLV_CONF, &line).with(RESOLVED, &line);
        let fix = host.offline(&[]).finds(severity, id, &[]).replace("NAMESERVER", "192.0.2.53");
        host.run("install", &install_arguments(&fix)).success();
    }
}

#[test]
fn pods_inherit_no_nameserver_at_all() {
    let report = Host::kubeadm().with(RESOLVED, "search corp.test\n").offline(&[]);
    report.finds("error", "upstream-unreachable", &[RESOLVED, "no nameserver"]);
}

#[test]
fn one_link_local_entry_sends_pods_to_a_public_resolver() {
    for (host, name) in [(Host::k3s(), "k3s"), (Host::rke2(), "rke2")] {
        let host = host.with(RESOLVED, "nameserver 192.0.2.53\nnameserver fe80::1%eth0\n");
        let evidence = ["8.8.8.8", "/etc/resolv.conf:1", "resolv.conf:2 names fe80::1%eth0"];
        let fix = host.offline(&[]).finds("warning", "public-fallback", &evidence);
        assert_eq!(install_arguments(&fix), [name]);
    }
    Host::k3s().with(RESOLVED, "").with_unloop().offline(&[]).passes("public-fallback");
}

#[test]
fn nameservers_past_the_third() {
    let lines = |count| String::from_iter((1..=count).map(|n| format!("nameserver 192.0.2.{n}\n")));
    Host::k3s().with(RESOLVED, &lines(3)).offline(&[]).passes("too-many-nameservers");
    let report = Host::k3s().with(RESOLVED, &lines(4)).offline(&[]);
    let fix = report.finds("warning", "too-many-nameservers", &["drops 192.0.2.4 ("]);
    assert!(fix.contains("override set 192.0.2.1 192.0.2.2 192.0.2.3 192.0.2.4 &&"), "{fix}");

    let shadowed = Host::k3s().with(RESOLVED, &(lines(3) + "nameserver 10.43.0.10")).offline(&[]);
    let fix = shadowed.finds("warning", "too-many-nameservers", &[]);
    assert!(fix.contains("192.0.2.3 &&"), "{fix}");

    let repeated = Host::k3s().with(RESOLVED, &(lines(1) + &lines(3))).offline(&[]);
    repeated.finds("warning", "too-many-nameservers", &["drops 192.0.2.3 ("]);
}

#[test]
fn unloop_is_installed_but_the_kubelet_does_not_use_it() {
    let id = "override-not-in-effect";
    let unwired = Host::k3s().with("/etc/systemd/system/unloop.service", "");
    let fix = unwired.offline(&[]).finds("warning", id, &[RESOLVED]);
    assert_eq!(fix, format!("sudo unloop install k3s{RESTART_K3S}"));

    let flag = format!("[Service]\nExecStart=k3s server --resolv-conf {RESOLVED}\n");
    let outranked = Host::k3s().with_unloop().with(K3S_UNIT, &flag);
    outranked.offline(&[]).finds("error", id, &["outranks", K3S_UNIT]);

    let generated = "/var/lib/rancher/k3s/agent/etc/kubelet.conf.d/00-k3s-defaults.conf";
    let host = Host::k3s().with_unloop().with(generated, &format!("resolvConf: {RESOLVED}\n"));
    let fix = host.offline(&[]).finds("warning", id, &["has not restarted"]);
    assert!(fix.starts_with("sudo systemctl restart k3s && kubectl"), "{fix}");

    host.write(generated, &format!("resolvConf: {UNLOOP_RESOLV_CONF}\n"));
    host.write("/proc/77/comm", "coredns\n");
    host.write("/proc/77/root/etc/resolv.conf", "nameserver 192.0.2.53\n");
    let fix = host.offline(&[]).finds("warning", id, &["process 77", "192.0.2.53"]);
    assert_eq!(fix, "kubectl -n kube-system delete pods -l k8s-app=kube-dns");

    host.write("/proc/77/root/etc/resolv.conf", "nameserver 169.254.53.53\n");
    host.offline(&[]).is_clean();
}

#[test]
fn a_host_that_does_not_ask_cluster_dns_for_cluster_names() {
    let name = ["--name", "web.shop.svc.cluster.local"];
    let host = Host::k3s().with(RESOLV_CONF, "nameserver 192.0.2.53\n");
    let fix =
        host.offline(&name).finds("warning", "name-not-found", &["does not send cluster.local"]);
    assert_eq!(install_arguments(&fix), ["k3s", "--take-over"]);

    let host = host.with_unloop().with(RESOLV_CONF, "nameserver 169.254.53.53\n");
    let fix = host.offline(&name).finds("warning", "name-not-found", &["does not send"]);
    assert_eq!(fix, "sudo unloop override set --zone cluster.local 10.43.0.10");
    host.write("/etc/unloop/Corefile", "cluster.local:53 {\n forward . 10.43.0.10\n}\n");
    host.offline(&name).lacks("name-not-found");

    Host::k3s().with(RESOLV_CONF, "nameserver 10.43.0.10\n").offline(&name).lacks("name-not-found");
}

#[test]
fn text_from_files_stays_text() {
    let file = format!("{K3S_CONFIG}.d/a b'$(touch x)\u{1b}[2J.yaml");
    let host = Host::k3s().with(&file, "cluster-dns: 10.42.0.7\n");
    let fix = host.offline(&[]).finds("error", "dns-ip-outside-service-cidr", &[]);
    assert_eq!(shlex::split(&fix).unwrap()[..3], ["sudoedit", &file, "&&"]);

    let text = host.run("doctor", &["--offline"]).expect_code(1);
    assert!(!text.stdout.contains('\u{1b}'));
    text.says("error[dns-ip-outside-service-cidr]: ").says("\n  fix: sudoedit ").says("1 error, ");
}

#[test]
fn wrong_calls_are_refused() {
    let host = Host::k3s();
    host.run("doctor", &["--offline", "--parent-cidr", "10.0.0.0/33"]).expect_code(2).says("range");
    host.run("doctor", &["--offline", "--name", "a..b"]).expect_code(2);
    host.sandbox.run(&["doctor", "--offline", "--root", "absent"]).expect_code(1).says("absent");
}

#[test]
fn installing_fixes_what_it_is_suggested_for() {
    for host in [Host::k3s(), Host::rke2(), Host::microk8s().with(MICROK8S_KUBELET, "")] {
        let host = host.with(RESOLVED, "nameserver 192.0.2.53\nnameserver fe80::1%eth0\n");
        let before = host.offline(&[]);
        let fix = before.list("findings")[0]["fix"].as_str().unwrap();
        let target = install_arguments(fix)[0];
        host.run("install", &[target, "--take-over"]).success();
        host.offline(&["--name", "web.shop.svc.cluster.local"]).is_clean();
    }
}

#[test]
fn a_disabled_service_and_an_undone_take_over_are_found() {
    let host = Host::plain().with("/etc/resolv.conf", "nameserver 192.0.2.53\n");
    host.run("install", &["systemd", "--take-over"]).success();
    let id = "override-not-in-effect";
    host.offline(&[]).is_clean();

    host.write("/etc/resolv.conf", "nameserver 192.0.2.54\n");
    let fix = host.offline(&[]).finds("warning", id, &["replaced since"]);
    host.run("install", &install_arguments(&fix)).success();
    host.offline(&[]).is_clean();

    let wants = host.write("/etc/systemd/system/multi-user.target.wants/other", "");
    std::fs::remove_file(wants.with_file_name("unloop.service")).unwrap();
    assert!(host.offline(&[]).finds("error", id, &["disabled"]).contains("enable --now"));
}
