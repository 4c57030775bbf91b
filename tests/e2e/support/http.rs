//! Just enough HTTP to read the health and metrics endpoints.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::TIMEOUT;

#[derive(Debug)]
pub struct HttpResponse {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

impl HttpResponse {
    /// The sum of a metric's samples that have all these labels, each written as `zone="."`.
    pub fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        self.body
            .lines()
            .filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])))
            .filter(|line| labels.iter().all(|label| line.contains(label)))
            .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
            .reduce(|sum, sample| sum + sample)
    }
}

pub fn http_get(server: SocketAddr, path: &str) -> io::Result<HttpResponse> {
    let mut stream = TcpStream::connect(server)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    // Version 1.0 rules out chunks and keep-alive.
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {server}\r\n\r\n").as_bytes())?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    let parse = || {
        let (head, body) = response.split_once("\r\n\r\n")?;
        let status = head.split(' ').nth(1)?.parse().ok()?;
        Some(HttpResponse { status, head: head.to_owned(), body: body.to_owned() })
    };
    parse().ok_or_else(|| io::Error::other(format!("not an HTTP response: {response:?}")))
}

#[track_caller]
pub fn scrape(server: SocketAddr) -> HttpResponse {
    http_get(server, "/metrics").unwrap()
}
