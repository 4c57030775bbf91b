//! The Corefiles and examples under `config/`, run as their users would run them.

use serde_json::Value;

use super::running_host::write;
use super::tree::Tree;
use super::*;
use crate::support::*;

pub fn documents(name: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&shipped_text(name)).unwrap()
}

pub fn words(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

/// Gives the namespace a private /etc, whose nameserver gives 192.0.2.1 for every name.
pub fn enter_pod() -> Upstream {
    mount_tmpfs("/etc", "mode=755");
    mount_tmpfs("/var/lib", "mode=755");
    write(HOST_RESOLV_CONF, "nameserver 192.168.1.1\n");
    Upstream::on_new_address("192.168.1.1", 53, "192.0.2.1")
}

/// Runs a manifest's `unloop` container, and checks that its probes succeed.
fn start_container(manifest: &str, corefile: &str) -> Daemon {
    let workload = &documents(manifest)[0];
    let containers = workload["spec"]["template"]["spec"]["containers"].as_array().unwrap();
    let container = containers.iter().find(|c| c["name"] == "unloop").unwrap();
    write(COREFILE, &shipped_text(corefile));
    let mut builder = Daemon::arguments(&words(&container["args"]));
    for variable in container["env"].as_array().unwrap() {
        builder =
            builder.env(variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap());
    }
    let daemon = builder.start();
    for probe in ["livenessProbe", "readinessProbe"].map(|name| &container[name]["httpGet"]) {
        let server = format!("127.0.0.1:{}", probe["port"]).parse().unwrap();
        let path = probe["path"].as_str().unwrap();
        eventually(path, || http_get(server, path).is_ok_and(|reply| reply.status == 200));
    }
    daemon
}

#[test]
#[ignore = "needs root and coredns"]
fn the_sidecar_takes_the_override_and_saves_coredns_from_a_loop() {
    in_namespace(|| {
        let _router = enter_pod();
        let _private =
            Upstream::at("127.0.0.1:5301".parse().unwrap(), |r| r.answer("10.1.0.80", 9));
        let sidecar =
            start_container("kubernetes/sidecar/patch.yaml", "kubernetes/sidecar/unloop.Corefile");
        // The router has port 53 on one address, so CoreDNS cannot have it on all.
        let corefile = without_kubernetes(&shipped_text("kubernetes/sidecar/coredns.Corefile"));
        let corefile = corefile.replace("errors", "errors\nbind 127.0.0.1");
        let coredns = CoreDns::start_in(Sandbox::new(), 53, &corefile);
        assert_eq!(coredns.udp().lookup("public.example").ips(), ["192.0.2.1"]);

        let config_map = "/etc/unloop-override/upstreams.conf";
        write(config_map, "nameserver 127.0.0.1:5301\n");
        coredns.udp().wait_for_answer("corp.example", "10.1.0.80");

        write(config_map, "nameserver 127.0.0.1\nnameserver 192.168.1.1\n");
        sidecar.wait_for_state(".", "127.0.0.1:53", "looping");
        coredns.udp().wait_for_answer("corp.example", "192.0.2.1");
        assert!(coredns.is_running());
    });
}

#[test]
fn the_cloud_init_example_installs_and_its_override_loads() {
    let example = &documents("tenant-vm/cloud-init.yaml")[0];
    let host = Tree::resolved();
    let command = words(example["runcmd"].as_array().unwrap().last().unwrap());
    host.run_args(&command[1..]).success();
    assert_eq!(host.lines(HOST_RESOLV_CONF)[0], "nameserver 169.254.53.53");

    let text = example["write_files"][0]["content"].as_str().unwrap();
    host.sandbox.write("state/upstreams.conf", text);
    host.sandbox.run(&["override", "show"]).success().says("192.0.2.53");
}
