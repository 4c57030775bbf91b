//! What the end-to-end tests share. Everything blocks, and everything stops when it is dropped.
//!
//! ```text
//! use crate::support::*;
//!
//! #[test]
//! fn a_repeated_question_comes_from_the_cache() {
//!     let upstream = Upstream::answering("192.0.2.1");
//!     let daemon = Daemon::block(&format!("cache\nforward . {upstream}")).start();
//!
//!     assert_eq!(daemon.lookup("example.test").ips(), ["192.0.2.1"]);
//!     let reply = daemon.tcp().ask(&query("example.test", A).with_edns(1232));
//!     assert_eq!(reply.response_code, NoError);
//!     assert_eq!(upstream.count("example.test"), 1);
//!
//!     upstream.script(|request| request.reply(NXDomain));
//!     eventually("the new reply", || daemon.lookup("other.test").response_code == NXDomain);
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run the daemon | [`Daemon::block`], [`Daemon::corefile`], [`Daemon::arguments`] |
//! | Run a command | [`Sandbox::run`], [`Daemon::run`], [`run`], [`check`], [`check_block`] |
//! | Ask | [`query`], [`fresh_name`], [`Client`], [`Connection`], [`http_get`], [`scrape`] |
//! | Mock or run another server | [`Upstream`], [`Gate`], [`CoreDns`] |
//! | Wait | [`eventually`], [`wait_for`], [`throughout`], [`Process::wait_for_log`] |
//! | Change the network or the mounts | [`in_namespace`], [`ip`], [`nft`], [`mount_tmpfs`], [`mount_file`] |

mod client;
mod command;
mod coredns;
mod daemon;
mod http;
mod message;
mod namespace;
mod ports;
mod process;
mod repository;
mod upstream;
mod wait;

pub use hickory_proto::op::ResponseCode::{
    self, FormErr, NXDomain, NoError, NotImp, Refused, ServFail,
};
pub use hickory_proto::op::{Edns, Message};
pub use hickory_proto::rr::RecordType::{self, A, AAAA, CNAME, HINFO, MX, NS, PTR, SOA, SRV, TXT};
pub use hickory_proto::rr::{Name, RData, Record};
pub use rustix::process::Signal;

pub use client::{Client, Connection, Protocol, framed, read_framed};
pub use command::{
    CommandOutput, NOBODY, Sandbox, UNLOOP, check, check_block, lookup_program, run,
};
pub use coredns::CoreDns;
pub use daemon::{Daemon, DaemonBuilder};
pub use http::{HttpResponse, http_get, scrape};
pub use message::{
    MessageExt, address_record, cname_record, fresh_name, name, query, record, soa_record,
};
pub use namespace::{in_namespace, in_network, ip, mount_file, mount_tmpfs, nft};
pub use ports::{free_address, free_port};
pub use process::Process;
pub use repository::{repository_path, repository_text, stock_corefile};
pub use upstream::{Reply, Request, Upstream};
pub use wait::{Gate, TIMEOUT, eventually, throughout, wait_for};
