//! The directives that answer or alter queries, and unloop as a replacement for CoreDNS.

mod acl;
mod differential;
mod dns64;
mod file;
mod hosts;
mod loadbalance;
mod manual;
mod metadata;
mod odd_records;
mod rewrite;
mod small_directives;
mod stock_corefiles;
mod template;
mod view;

use hickory_proto::rr::DNSClass;

use crate::support::*;

const NSID: u16 = 3;

/// Records as a zone file shows them.
fn lines(records: &[Record]) -> Vec<String> {
    records.iter().map(Record::to_string).collect()
}

fn in_class(class: DNSClass, mut query: Message) -> Message {
    query.queries[0].query_class = class;
    query
}

/// A query for a name whose first label holds any bytes.
fn odd_query(label: &[u8], parent: &str, kind: RecordType) -> Message {
    let mut message = query(parent, kind);
    message.queries[0].name = name(parent).prepend_label(label).unwrap();
    message
}

/// Checks that each text is refused with its message.
#[track_caller]
fn assert_refused(cases: &[(&str, &str)]) {
    let sandbox = Sandbox::new();
    for (directives, message) in cases {
        sandbox.check_block(directives).says(message).expect_code(1);
    }
}

/// A daemon that also serves its metrics.
struct DaemonWithMetrics {
    daemon: Daemon,
    endpoint: std::net::SocketAddr,
}

impl DaemonWithMetrics {
    fn start(directives: &str, files: &[(&str, &str)]) -> Self {
        let endpoint = free_address();
        let builder = Daemon::block(&format!("{directives}\nprometheus {endpoint}"));
        let builder = files.iter().fold(builder, |builder, (path, text)| builder.file(path, text));
        Self { daemon: builder.start(), endpoint }
    }

    fn metric(&self, name: &str, labels: &[&str]) -> Option<f64> {
        scrape(self.endpoint).metric(name, labels)
    }
}

impl std::ops::Deref for DaemonWithMetrics {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}
