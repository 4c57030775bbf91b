//! `--name`, for names in the cluster.

use serde_json::json;

use super::objects::*;
use super::*;

pub fn names_that_do_not_resolve(cluster: &Cluster) {
    namespace(cluster, "shop");
    service(cluster, "shop/checkout", "");
    endpoint(cluster, "shop/checkout", true);
    service(cluster, "shop/db", "None");
    pod(cluster, "shop/worker", "node-1", json!({}));
    cluster.kubectl(&["-n", "shop", "create", "deployment", "basket", "--image=none"]);
    cluster.kubectl(&[
        "-n",
        "shop",
        "create",
        "service",
        "externalname",
        "pay",
        "--external-name=a.test",
    ]);

    let host = Host::k3s_in(cluster).with(RESOLV_CONF, "nameserver 10.43.0.10\n");
    let report = |name: &str| host.offline(&["--name", name]);
    let finds = |name, evidence: &str| report(name).finds("error", "name-not-found", &[evidence]);
    for name in ["checkout.shop.svc.cluster.local.", "Checkout.shop", "pay.shop.svc"] {
        report(name).passes("name-not-found");
    }

    let right = "checkout.shop.svc.cluster.local";
    for wrong in ["chekout.shop.svc.cluster.local", "checkout.shpo.svc", "checkout"] {
        assert!(
            finds(wrong, &format!("Did you mean {right}?")).ends_with(&format!("--name {right}"))
        );
    }
    finds("checkout.shop.cluster.local", &format!("try {right}"));
    finds("x.shpo.svc.cluster.local", "there is no namespace shpo (nearest: shop)");
    finds("a/b?c.shop.svc", "namespace shop has no Service");
    assert!(
        finds("basket.shop", "A Deployment has that name").contains("expose deployment basket")
    );
    assert!(finds("worker.shop", "A pod has that name").contains("expose pod worker"));

    finds("db.shop", "the headless Service shop/db has no ready endpoint");
    endpoint(cluster, "shop/db", true);
    report("first.db.shop.svc.cluster.local").passes("name-not-found");
    finds("second.db.shop.svc.cluster.local", "no ready endpoint second, but has first");
}
