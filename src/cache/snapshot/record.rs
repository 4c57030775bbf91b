//! One entry of a snapshot.

use std::time::Duration;

use super::Fields;
use crate::cache::entry::{Entry, Standing, Tick, Variant};
use crate::cache::lifetime::{Limits, lifetime};
use crate::dns::wire::{Flag, Message, Query, SAFE_UDP_SIZE, header, push_opt};
use crate::upstream::Provenance;

pub struct Record<'a> {
    /// A digest of the block that cached it.
    pub block: u64,
    /// A digest of where its names were sent.
    pub scope: u64,
    /// How long before the snapshot's stamp it was stored.
    pub age: Duration,
    pub ttl: u32,
    pub variant: Variant,
    pub standing: Standing,
    /// Empty if a directive made the reply.
    pub upstream: &'a str,
    pub selectors: &'a [u8],
    pub reply: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn of(entry: &'a Entry, (block, scope): (u64, u64), upstream: &'a str, now: Tick) -> Self {
        Self {
            block,
            scope,
            age: Duration::from_millis(now.0.saturating_sub(entry.stored.0)),
            ttl: entry.ttl,
            variant: entry.variant,
            standing: entry.backup().map_or(entry.standing, |_| Standing::RestoredBackup),
            upstream,
            selectors: entry.selectors().map_or(&[], Vec::as_slice),
            reply: entry.reply(),
        }
    }

    pub(super) fn encode(&self, frame: &mut Vec<u8>) {
        let standing = match self.standing {
            // The reply's own TTLs tell these two apart.
            Standing::Normal | Standing::FreshOnly => 0,
            Standing::Restored => 1,
            Standing::RestoredBackup => 2,
            Standing::Superseded => 3,
        };
        for number in [self.block, self.scope, self.age.as_millis() as u64] {
            frame.extend_from_slice(&number.to_be_bytes());
        }
        frame.extend_from_slice(&self.ttl.to_be_bytes());
        frame.extend_from_slice(&[self.variant.0, standing]);
        for bytes in [self.upstream.as_bytes(), self.selectors, self.reply] {
            frame.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
            frame.extend_from_slice(bytes);
        }
    }

    pub(super) fn decode(fields: &mut Fields<'a>) -> Option<Self> {
        let standings =
            [Standing::Normal, Standing::Restored, Standing::RestoredBackup, Standing::Superseded];
        let is_address =
            |text: &&str| text.len() <= 512 && text.bytes().all(|byte| byte.is_ascii_graphic());
        Some(Self {
            block: fields.number()?,
            scope: fields.number()?,
            age: Duration::from_millis(fields.number()?),
            ttl: u32::from_be_bytes(fields.array()?),
            variant: Variant(fields.array::<1>()?[0]),
            standing: *standings.get(usize::from(fields.array::<1>()?[0]))?,
            upstream: str::from_utf8(fields.after_length()?).ok().filter(is_address)?,
            selectors: fields.after_length()?,
            reply: fields.after_length()?,
        })
    }

    /// A query that finds this entry.
    pub fn query(&self) -> Option<Vec<u8>> {
        let question_end = Message::parse(self.reply).ok()?.question_end();
        let mut query = vec![0; header::LEN];
        header::set_questions(&mut query, 1);
        header::set_flag(&mut query, Flag::CheckingDisabled, self.variant.checking_disabled());
        query.extend_from_slice(&self.reply[header::LEN..question_end]);
        push_opt(&mut query, SAFE_UDP_SIZE, self.variant.dnssec_ok(), []);
        // The OPT ends with the length of its options.
        *query.last_chunk_mut()? = (self.selectors.len() as u16).to_be_bytes();
        query.extend_from_slice(self.selectors);
        Some(query)
    }

    /// The entry, if today's limits would store its reply. `stamped` is when the snapshot was made.
    pub fn to_entry(
        &self,
        query: &Query<'_>,
        provenance: &Provenance,
        (partitions, error_ttl): (&[Limits; 2], Duration),
        stamped: Tick,
    ) -> Option<Entry> {
        let reply = Message::parse(self.reply).ok()?;
        if !reply.has_opt_only_for_errors()
            || reply.is_signed()
            || !header::flag(self.reply, Flag::Response)
        {
            return None;
        }
        let mut lifetime = lifetime(query, &reply, provenance, partitions, error_ttl);
        lifetime.ttl = lifetime.ttl.min(self.ttl);
        Entry::new(query, &reply, &lifetime, provenance, stamped.before(self.age)?)
    }
}
