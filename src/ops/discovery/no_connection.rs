//! Stands in for the connection to an API server in a build without a Kubernetes client.

use super::Kubeconfig;

pub enum Connection {}

impl Connection {
    pub fn open(_: &Kubeconfig) -> anyhow::Result<Self> {
        anyhow::bail!("this unloop was built without the `kubernetes` feature")
    }

    pub fn server(&self) -> &str {
        match *self {}
    }

    pub fn namespace(&self) -> &str {
        match *self {}
    }

    pub fn exchange(&self, _: http::Request<Vec<u8>>) -> anyhow::Result<(u16, bytes::Bytes)> {
        match *self {}
    }
}
