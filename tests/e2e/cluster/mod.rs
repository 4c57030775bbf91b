//! A real etcd and kube-apiserver on loopback, with no controllers and no kubelet.
//!
//! It needs `etcd`, `kube-apiserver` and `kubectl` on PATH. It uses nothing from the rest of the
//! tests, so that the benchmarks can include it too. Every call blocks.

mod api;
mod certificates;
mod process;

use std::fs;
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use api::Api;
pub use certificates::API_HOST_NAME;
use process::Process;

const ADMIN_TOKEN: &str = "admin-token";
const START_TIMEOUT: Duration = Duration::from_secs(180);

#[derive(Clone)]
pub struct Options {
    /// One range, or one of each family with a comma between.
    pub service_range: &'static str,
    /// More flags for kube-apiserver.
    pub flags: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { service_range: "10.96.0.0/16", flags: Vec::new() }
    }
}

/// The control plane. Dropping it ends its processes and removes its files.
pub struct Cluster {
    api: Api,
    api_server: Option<Process>,
    etcd: Process,
    etcd_url: String,
    address: SocketAddr,
    options: Options,
    dir: TempDir,
}

impl Cluster {
    pub fn start() -> Self {
        Self::start_with(Options::default())
    }

    pub fn start_with(options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        certificates::write(dir.path());
        let tokens = format!("{ADMIN_TOKEN},admin,admin,system:masters\n");
        fs::write(dir.path().join("tokens.csv"), tokens).unwrap();

        let [client, peer, address] = free_addresses();
        let etcd_url = format!("http://{client}");
        let etcd = Process::start(command("etcd", dir.path()).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            &format!("--listen-client-urls={etcd_url}"),
            &format!("--advertise-client-urls={etcd_url}"),
            &format!("--listen-peer-urls=http://{peer}"),
            &format!("--initial-advertise-peer-urls=http://{peer}"),
            &format!("--initial-cluster=default=http://{peer}"),
        ]));

        let kubeconfig = dir.path().join("admin.kubeconfig");
        let text = kubeconfig_text(&format!("https://{address}"), dir.path(), token(ADMIN_TOKEN));
        fs::write(&kubeconfig, text).unwrap();
        let api = Api::new(&kubeconfig);
        let mut cluster = Self { api, api_server: None, etcd, etcd_url, address, options, dir };
        cluster.start_api_server();
        cluster
    }

    /// Starts the API server again, on the same address and data, and waits until it is ready.
    pub fn start_api_server(&mut self) {
        assert!(self.api_server.is_none(), "the API server is running");
        let mut server = Process::start(
            command("kube-apiserver", self.dir.path())
                .arg(format!("--etcd-servers={}", self.etcd_url))
                .arg(format!("--secure-port={}", self.address.port()))
                .arg(format!("--service-cluster-ip-range={}", self.options.service_range))
                .args([
                    "--bind-address=127.0.0.1",
                    "--advertise-address=127.0.0.1",
                    "--permit-address-sharing",
                    "--tls-cert-file=server.crt",
                    "--tls-private-key-file=server.key",
                    "--client-ca-file=ca.crt",
                    "--token-auth-file=tokens.csv",
                    "--authorization-mode=RBAC",
                    "--service-account-key-file=accounts.pub",
                    "--service-account-signing-key-file=accounts.key",
                    "--service-account-issuer=https://kubernetes.default.svc",
                    "--endpoint-reconciler-type=none",
                    "--allow-privileged",
                    "--shutdown-watch-termination-grace-period=1s",
                    "--shutdown-send-retry-after",
                    // Streaming lists need a newer etcd than conda-forge has.
                    "--feature-gates=WatchList=false",
                ])
                .args(&self.options.flags),
        );
        let deadline = Instant::now() + START_TIMEOUT;
        for path in [
            "/readyz",
            "/api/v1/namespaces/kube-system",
            "/api/v1/namespaces/default/services/kubernetes",
        ] {
            while !matches!(self.api.call("GET", path, &Value::Null), Ok((200, _))) {
                self.etcd.assert_running();
                server.assert_running();
                assert!(Instant::now() < deadline, "no {path}:\n{}", server.log_tail());
                std::thread::sleep(Duration::from_millis(100));
            }
        }
        self.api_server = Some(server);
    }

    /// Kills the API server, so that connections to it are cut and refused.
    pub fn stop_api_server(&mut self) {
        self.api_server = None;
    }

    /// Shuts the API server down in good order, so that it ends each watch first.
    pub fn drain_api_server(&mut self) {
        self.api_server.take().expect("a running API server").terminate();
    }

    /// Makes the API server fall silent, with its connections left open.
    pub fn freeze_api_server(&self) {
        self.api_server.as_ref().expect("a running API server").signal(Signal::STOP);
    }

    pub fn thaw_api_server(&self) {
        self.api_server.as_ref().expect("a running API server").signal(Signal::CONT);
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// A file in the cluster's folder, such as `ca.crt`, or the admin's `admin.crt` and
    /// `admin.key`.
    pub fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// The admin's kubeconfig. Its one context is named `test`.
    pub fn kubeconfig(&self) -> PathBuf {
        self.file("admin.kubeconfig")
    }

    /// A kubeconfig for a ServiceAccount, which is created if need be.
    pub fn account_kubeconfig(&self, namespace: &str, name: &str) -> PathBuf {
        let user = token(&self.account_token(namespace, name));
        self.write_kubeconfig(&format!("{namespace}.{name}.kubeconfig"), &self.url(), user)
    }

    /// A new token for a ServiceAccount, which is created if need be.
    pub fn account_token(&self, namespace: &str, name: &str) -> String {
        let accounts = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
        self.try_request("POST", &accounts, &json!({"metadata": {"name": name}}));
        let reply = self.request("POST", &format!("{accounts}/{name}/token"), &json!({"spec": {}}));
        reply["status"]["token"].as_str().expect("a token").to_owned()
    }

    /// Writes a kubeconfig whose `user` is, for example, `{"tokenFile": PATH}`.
    pub fn write_kubeconfig(&self, file: &str, url: &str, user: Value) -> PathBuf {
        let path = self.file(file);
        fs::write(&path, kubeconfig_text(url, self.dir.path(), user)).unwrap();
        path
    }

    /// Runs kubectl as the admin and returns its output. It must succeed.
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.try_kubectl(args, "").unwrap_or_else(|error| panic!("kubectl {args:?}: {error}"))
    }

    /// Applies YAML or JSON manifests. It must succeed.
    pub fn apply(&self, manifests: &str) {
        if let Err(error) = self.try_kubectl(&["apply", "--validate=false", "-f", "-"], manifests) {
            panic!("kubectl apply: {error}");
        }
    }

    /// Runs kubectl as the admin, and returns its output or else its error message.
    pub fn try_kubectl(&self, args: &[&str], input: &str) -> Result<String, String> {
        let mut child = command("kubectl", self.dir.path())
            .env("KUBECONFIG", self.kubeconfig())
            .args(args)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("kubectl on PATH");
        let mut stdin = child.stdin.take().unwrap();
        let output = std::thread::scope(|scope| {
            scope.spawn(move || stdin.write_all(input.as_bytes()));
            child.wait_with_output().unwrap()
        });
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    /// Calls the API as the admin, which is far quicker than kubectl. It must succeed.
    ///
    /// A `PATCH` is a JSON merge patch, and `Value::Null` is no body.
    pub fn request(&self, method: &str, path: &str, body: &Value) -> Value {
        let (code, reply) = self.try_request(method, path, body);
        assert!(code < 300, "{method} {path}: {code} {reply}");
        reply
    }

    /// Calls the API as the admin, and returns the status code and the reply.
    pub fn try_request(&self, method: &str, path: &str, body: &Value) -> (u16, Value) {
        self.api.call(method, path, body).unwrap_or_else(|error| panic!("{method} {path}: {error}"))
    }

    /// Posts objects, each to its collection's path, several at a time. All must succeed.
    pub fn create_all(&self, objects: impl IntoIterator<Item = (String, Value)>) {
        self.api.create_all(objects);
    }
}

/// A program that sees none of the caller's proxies, kubeconfigs or caches.
fn command(program: &str, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir).env_clear().env("HOME", dir);
    command.env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command
}

fn free_addresses<const N: usize>() -> [SocketAddr; N] {
    let listeners = [(); N].map(|()| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    listeners.map(|listener| listener.local_addr().unwrap())
}

fn token(token: &str) -> Value {
    json!({"token": token})
}

fn kubeconfig_text(url: &str, dir: &Path, user: Value) -> String {
    let cluster = json!({"server": url, "certificate-authority": dir.join("ca.crt")});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    });
    format!("{config:#}\n")
}
