//! A build without the `kubernetes` cargo feature.

use crate::support::*;

#[test]
fn what_needs_the_feature_names_it() {
    let sandbox = Sandbox::new();
    for directive in ["kubernetes cluster.local", "forward . k8s://kube-system/kube-dns"] {
        sandbox.write("Corefile", format!(".:53 {{\n{directive}\n}}\n"));
        sandbox.run(&["check", "Corefile"]).expect_code(1).says("`kubernetes` cargo feature");
    }
}
