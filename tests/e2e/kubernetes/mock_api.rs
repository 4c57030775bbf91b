//! An API server over plain HTTP, for what a real one does too rarely or too slowly.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use socket2::SockRef;

use crate::support::{Daemon, DaemonBuilder, free_address};

/// The one namespace.
const NAMESPACE: &str = "shop";
/// How soon the listening thread notices that the server has been dropped.
const STOP_CHECK: Duration = Duration::from_millis(50);

#[derive(Clone, Debug)]
pub struct ApiRequest {
    pub plural: String,
    pub is_watch: bool,
    /// Where a later page of a list starts.
    pub offset: usize,
}

pub enum Response {
    Usual,
    /// An HTTP error with this `Status`, and perhaps a `Retry-After` header.
    Refusal(Value, Option<String>),
    /// A watch that ends with this `Status` in an `ERROR` event.
    ErrorEvent(Value),
}

type Script = Box<dyn FnMut(&ApiRequest) -> Response + Send>;

pub struct MockApi {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    script: Script,
    requests: Vec<ApiRequest>,
    /// By plural and name.
    objects: BTreeMap<(String, String), Value>,
    watches: Vec<(String, TcpStream)>,
}

impl MockApi {
    pub fn start() -> Self {
        let address = free_address();
        let listener = TcpListener::bind(address).unwrap();
        let (requests, objects, watches) = Default::default();
        let script = Box::new(|_: &ApiRequest| Response::Usual);
        let state = Arc::new(Mutex::new(State { script, requests, objects, watches }));
        let shared = Arc::downgrade(&state);
        thread::spawn(move || {
            SockRef::from(&listener).set_read_timeout(Some(STOP_CHECK)).unwrap();
            while shared.strong_count() > 0 {
                let Ok((stream, _)) = listener.accept() else { continue };
                stream.set_read_timeout(None).unwrap();
                let shared = shared.clone();
                thread::spawn(move || serve(stream, &shared));
            }
        });
        let api = Self { address, state };
        api.put("namespaces", json!({"metadata": {"name": NAMESPACE}}));
        api
    }

    /// A daemon with these directives, and with a file `kubeconfig` that leads here.
    pub fn daemon(&self, directives: &str) -> DaemonBuilder {
        let kubeconfig = json!({
            "clusters": [{"name": "test", "cluster": {"server": format!("http://{}", self.address)}}],
            "users": [{"name": "test", "user": {}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        });
        Daemon::block(directives).file("kubeconfig", &kubeconfig.to_string())
    }

    pub fn script(&self, script: impl FnMut(&ApiRequest) -> Response + Send + 'static) {
        self.state.lock().script = Box::new(script);
    }

    pub fn count(&self, wanted: impl Fn(&ApiRequest) -> bool) -> usize {
        self.state.lock().requests.iter().filter(|request| wanted(request)).count()
    }

    /// The mock replays no past events, so a test waits for the watches before it changes an
    /// object.
    pub fn open_watches(&self) -> usize {
        self.state.lock().watches.len()
    }

    pub fn end_watches(&self, plural: &str) {
        self.state.lock().watches.retain(|(watched, _)| watched != plural);
    }

    pub fn service(&self, name: &str, address: &str) {
        let spec = json!({"clusterIP": address, "ports": [{"name": "http", "port": 80}]});
        let metadata = json!({"name": name, "namespace": NAMESPACE});
        self.put("services", json!({"metadata": metadata, "spec": spec}));
    }

    /// Adds or replaces an EndpointSlice of the Service that `name` has before its last dash.
    pub fn slice(&self, name: &str, ports: Value, endpoints: Value) {
        let labels = json!({"kubernetes.io/service-name": name.rsplit_once('-').unwrap().0});
        let metadata = json!({"name": name, "namespace": NAMESPACE, "labels": labels});
        self.put(
            "endpointslices",
            json!({"metadata": metadata, "ports": ports, "endpoints": endpoints}),
        );
    }

    pub fn put(&self, plural: &str, mut object: Value) {
        object["metadata"]["resourceVersion"] = "1".into();
        let mut state = self.state.lock();
        for (_, stream) in state.watches.iter_mut().filter(|(watched, _)| watched == plural) {
            let _ = stream.write_all(event("MODIFIED", &object).as_bytes());
        }
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        state.objects.insert((plural.to_owned(), name), object);
    }
}

/// Answers one request.
fn serve(mut stream: TcpStream, state: &Weak<Mutex<State>>) -> io::Result<()> {
    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    let (Some(line), Some(state)) = (head.first(), state.upgrade()) else { return Ok(()) };
    let (path, parameters) = line.split(' ').nth(1).unwrap().split_once('?').unwrap();
    let parameter = |prefix| parameters.split('&').find_map(|pair| pair.strip_prefix(prefix));
    let number = |prefix| parameter(prefix).map(|text| text.parse::<usize>().unwrap());
    let request = ApiRequest {
        plural: path.rsplit('/').next().unwrap().to_owned(),
        is_watch: parameter("watch=").is_some(),
        offset: number("continue=").unwrap_or(0),
    };

    let mut state = state.lock();
    state.requests.push(request.clone());
    let mut respond = |code: &Value, headers: &str, body: &str| {
        let head = format!("HTTP/1.1 {code} Mock\r\nConnection: close\r\n{headers}\r\n");
        stream.write_all((head + body).as_bytes())
    };
    let ok = json!(200);
    match (state.script)(&request) {
        Response::Refusal(status, wait) => {
            let header = wait.map(|wait| format!("Retry-After: {wait}\r\n")).unwrap_or_default();
            respond(&status["code"], &header, &status.to_string())
        }
        Response::ErrorEvent(status) => respond(&ok, "", &event("ERROR", &status)),
        Response::Usual if request.is_watch => {
            respond(&ok, "", "")?;
            state.watches.push((request.plural, stream));
            Ok(())
        }
        Response::Usual => {
            let page = state.page(&request, number("limit=").unwrap()).to_string();
            respond(&ok, &format!("Content-Length: {}\r\n", page.len()), &page)
        }
    }
}

impl State {
    fn page(&self, request: &ApiRequest, limit: usize) -> Value {
        let of_kind = self.objects.iter().filter(|((plural, _), _)| *plural == request.plural);
        let mut rest = of_kind.map(|(_, object)| object).skip(request.offset);
        let items: Vec<_> = rest.by_ref().take(limit).collect();
        let next = rest.next().map(|_| (request.offset + limit).to_string());
        json!({"metadata": {"resourceVersion": "1", "continue": next}, "items": items})
    }
}

fn event(kind: &str, object: &Value) -> String {
    format!("{}\n", json!({"type": kind, "object": object}))
}
