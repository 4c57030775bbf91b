//! The rows of `unloop cache list`. They travel as lines of JSON, and then `null`.

use std::io::{self, BufWriter, Write};
use std::net::IpAddr;
use std::time::Instant;

use serde::{Deserialize, Serialize};

use crate::cache::entry::{Age, Entry, Tick};
use crate::dns::wire::{Message, RecordType, header};
use crate::plugins::cache::{CacheView, Selection};

/// A command may be newer or older than the daemon that it asks, so every field has a default.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Row {
    pub name: String,
    #[serde(rename = "type")]
    pub qtype: String,
    /// That of the block whose cache has it.
    pub view: Option<String>,
    /// The seconds for which it stays fresh.
    pub ttl: u32,
    pub stale: bool,
    /// `None` if a directive made the reply.
    pub upstream: Option<String>,
    pub rcode: String,
    /// The number of records in its answer section, and the addresses among them.
    pub records: usize,
    pub addresses: Vec<IpAddr>,
}

pub(super) fn write(output: impl Write, views: &[CacheView], wanted: &Selection) -> io::Result<()> {
    let (mut output, mut rows) = (BufWriter::new(output), Vec::new());
    for view in views {
        for batch in view.store().batches() {
            let now = view.store().tick(Instant::now());
            batch.for_each(|entry| {
                if view.is_live(entry, now) {
                    rows.extend(row(entry, view.view_name(), wanted, now));
                }
            });
            for row in rows.drain(..) {
                serde_json::to_writer(&mut output, &row)?;
                output.write_all(b"\n")?;
            }
        }
    }
    output.write_all(b"null\n")?;
    output.flush()
}

fn row(entry: &Entry, view: Option<&str>, wanted: &Selection, now: Tick) -> Option<Row> {
    let reply = Message::parse(entry.reply()).ok()?;
    let name = reply.name_at(header::LEN).ok().filter(|name| wanted.has(name.as_ref()))?;
    let qtype = u16::from_be_bytes(*reply.bytes()[reply.question_end() - 4..].first_chunk()?);
    let addresses = reply.answers().filter_map(|record| {
        let data = &reply.bytes()[record.rdata()];
        match record.rtype {
            RecordType::A => <[u8; 4]>::try_from(data).ok().map(IpAddr::from),
            RecordType::AAAA => <[u8; 16]>::try_from(data).ok().map(IpAddr::from),
            _ => None,
        }
    });
    let (ttl, stale) = match entry.age(now) {
        Age::Fresh { seconds_left } => (seconds_left, false),
        Age::Expired { .. } => (0, true),
    };
    Some(Row {
        name: name.to_string(),
        qtype: RecordType(qtype).to_string(),
        view: view.map(str::to_owned),
        ttl,
        stale,
        upstream: entry.upstream().map(|id| id.address().to_string()),
        rcode: reply.rcode().to_string(),
        records: reply.answers().count(),
        addresses: addresses.collect(),
    })
}
