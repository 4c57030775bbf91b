//! `config/talos`: its patches as talosctl merges them, and the service that results.

#[cfg(feature = "kubernetes")]
mod parent;

use serde_json::Value;

use super::running_host::{client, write};
use super::shipped::{documents, enter_pod, words};
use super::*;
use crate::support::*;

const PATCH: &str = "talos/machine-patch.yaml";
const PATCH_1_14: &str = "talos/machine-patch-1.14.yaml";
const RESOLVER: &str = "169.254.53.53";

/// Stands for the one that Talos 1.14 generates, whose `hostDNS` an older talosctl does not know.
const RESOLVER_CONFIG: &str =
    "apiVersion: v1alpha1\nkind: ResolverConfig\nsearchDomains: {domains: [corp.test]}\n";

fn of_kind<'a>(documents: &'a [Value], kind: &str) -> &'a Value {
    documents.iter().find(|document| document["kind"] == kind).expect(kind)
}

fn talosctl(sandbox: &Sandbox, words: &str) -> CommandOutput {
    run(sandbox.command("talosctl").args(words.split_whitespace()))
}

/// Writes `node.yaml`, a node's configuration with these patches, and returns its documents.
fn generate(sandbox: &Sandbox, options: &str, patches: &[&str]) -> Vec<Value> {
    let mut command =
        format!("gen config tenant https://192.0.2.10:6443 -f -o node.yaml {options}");
    for (index, patch) in patches.iter().enumerate() {
        sandbox.write(&format!("{index}.yaml"), patch);
        command += &format!(" --config-patch @{index}.yaml");
    }
    talosctl(sandbox, &command).success();
    serde_saphyr::from_multiple(&sandbox.read("node.yaml")).unwrap()
}

fn validate(sandbox: &Sandbox) -> CommandOutput {
    talosctl(sandbox, "validate --strict --mode metal --config node.yaml")
}

/// The patch for 1.14, less the one document that conda-forge's talosctl is too old to know.
fn patch_1_14_without_installer() -> String {
    let text = shipped_text(PATCH_1_14);
    let known = text.split("---\n").filter(|part| !part.contains("kind: UnattendedInstallConfig"));
    known.collect::<Vec<_>>().join("---\n")
}

fn parent_patch(sandbox: &Sandbox, kubeconfig: &str, address: &str) -> CommandOutput {
    let script = shipped_path("talos/parent-patch");
    let file = sandbox.write("parent.kubeconfig", kubeconfig);
    run(sandbox.command(script.to_str().unwrap()).arg(file).arg(address))
}

/// Does what Talos does with a configuration, and starts the extension service.
fn boot(config: &[Value]) -> Daemon {
    let link = &config[0]["machine"]["network"]["interfaces"][0];
    let (name, address) = (link["interface"].as_str().unwrap(), words(&link["addresses"])[0]);
    ip(&format!("address replace {address} dev {name}"));
    for file in of_kind(config, "ExtensionServiceConfig")["configFiles"].as_array().unwrap() {
        write(file["mountPath"].as_str().unwrap(), file["content"].as_str().unwrap());
    }
    let container = &documents("talos/unloop.yaml")[0]["container"];
    let variables = words(&container["environment"]).into_iter().flat_map(|v| v.split_once('='));
    let builder = Daemon::arguments(&words(&container["args"]));
    variables.fold(builder, |builder, (name, value)| builder.env(name, value)).start()
}

#[test]
fn both_forms_give_the_same_service_and_name_an_installer() {
    let (old, new) = (documents(PATCH), documents(PATCH_1_14));
    assert_eq!(of_kind(&old, "ExtensionServiceConfig"), of_kind(&new, "ExtensionServiceConfig"));
    let (old, machine) = (&old[0]["machine"], &new[0]["machine"]);
    assert_eq!(old["network"]["interfaces"], machine["network"]["interfaces"]);

    let install = of_kind(&new, "UnattendedInstallConfig");
    assert_eq!(old["install"]["image"].as_str().unwrap(), install["installer"]["image"]);
    // Talos 1.14 refuses `machine.install` beside that document, and one with no selector.
    assert!(machine["install"].is_null());
    assert!(install["provisioning"]["diskSelector"]["match"].is_string());
}

#[test]
#[ignore = "needs root"]
fn the_service_runs_with_the_files_in_the_machine_patch() {
    in_namespace(|| {
        let _router = enter_pod();
        let _parent = Upstream::on_new_address("192.0.2.53", 53, "10.1.0.80");
        let _daemon = boot(&documents(PATCH));
        assert_eq!(client(RESOLVER).lookup("registry.example").ips(), ["10.1.0.80"]);
    });
}

#[test]
#[ignore = "needs talosctl"]
fn talosctl_accepts_the_form_for_1_13_and_earlier() {
    let sandbox = Sandbox::new();
    for options in ["-t worker --talos-version v1.7", "-t controlplane --talos-version v1.12"] {
        let config = generate(&sandbox, options, &[&shipped_text(PATCH)]);
        validate(&sandbox).success();
        let machine = &config[0]["machine"];
        assert_eq!(words(&machine["network"]["nameservers"]), [RESOLVER]);
        assert!(machine["install"]["image"].as_str().unwrap().contains("unloop-installer"));
        assert_eq!(machine["install"]["disk"], "/dev/sda");
    }
}

#[test]
#[ignore = "needs talosctl"]
fn talosctl_accepts_only_the_form_for_1_14_beside_a_resolver_config() {
    let sandbox = Sandbox::new();
    generate(&sandbox, "-t worker", &[RESOLVER_CONFIG, &shipped_text(PATCH)]);
    validate(&sandbox).expect_code(1).says("nameservers is already set");

    for options in ["-t worker", "-t controlplane"] {
        let config =
            generate(&sandbox, options, &[RESOLVER_CONFIG, &patch_1_14_without_installer()]);
        validate(&sandbox).success();
        let resolver = of_kind(&config, "ResolverConfig");
        assert_eq!(resolver["nameservers"], serde_json::json!([{"address": RESOLVER}]));
        assert_eq!(words(&resolver["searchDomains"]["domains"]), ["corp.test"]);
    }
}

#[test]
fn the_parent_patch_holds_the_kubeconfig_as_text_and_refuses_bad_input() {
    let sandbox = Sandbox::new();
    let kubeconfig = "  # $(true) `true` \\n\n---\nkind: Config\n\nEND\n";
    for address in ["10.96.0.10", "fd00:10:96::a"] {
        let patch = parent_patch(&sandbox, kubeconfig, address).success().stdout;
        let patch: Value = serde_saphyr::from_str(&patch).unwrap();
        assert_eq!(patch["configFiles"][1]["content"], kubeconfig);
    }
    for address in ["", "kube-dns", "10.96.0", "10.96.0.256", "10.96.0.10\nkind: x"] {
        parent_patch(&sandbox, kubeconfig, address).expect_code(1).says("not an IP address");
    }
    parent_patch(&sandbox, "", "10.96.0.10").expect_code(1).says("is empty");
    for line in ["    certificate-authority: ca.crt", r#"{"tokenFile": "token"}"#] {
        parent_patch(&sandbox, line, "10.96.0.10").expect_code(1).says("refers to a file");
    }
}
