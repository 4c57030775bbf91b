//! The cluster's authority, its server and admin certificates, and the key that signs tokens.

use std::fs;
use std::path::Path;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};

/// A name that the API server's certificate holds, besides 127.0.0.1. Nothing resolves it.
pub const API_HOST_NAME: &str = "api.cluster.test";

pub fn write(dir: &Path) {
    let save = |name: &str, pem: String| fs::write(dir.join(name), pem).unwrap();

    let key = KeyPair::generate().unwrap();
    let mut authority = subject("test authority", &[]);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    save("ca.crt", authority.self_signed(&key).unwrap().pem());
    let issuer = Issuer::new(authority, key);

    let mut admin = subject("admin", &[]);
    admin.distinguished_name.push(DnType::OrganizationName, "system:masters");
    let server = subject("kube-apiserver", &["127.0.0.1", API_HOST_NAME]);
    for (name, params) in [("admin", admin), ("server", server)] {
        let key = KeyPair::generate().unwrap();
        save(&format!("{name}.crt"), params.signed_by(&key, &issuer).unwrap().pem());
        save(&format!("{name}.key"), key.serialize_pem());
    }

    let accounts = KeyPair::generate().unwrap();
    save("accounts.key", accounts.serialize_pem());
    save("accounts.pub", accounts.public_key_pem());
}

fn subject(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(|&host| host.to_owned()).collect();
    let mut params = CertificateParams::new(hosts).unwrap();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
