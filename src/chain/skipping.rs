//! Whether a cache hit may be answered without running its block's plugins, as the kernel does.
//!
//! Such a hit is still run through the chain a moment later, with its reply discarded. So a plugin
//! that only counts can be skipped. The kernel takes no query with EDNS options but a cookie.

#![cfg_attr(not(feature = "kernel-cache"), allow(dead_code))]

use std::sync::Arc;

use ipnet::IpNet;

use super::{Block, Request, Step};

/// What `kernel_cache` asks for.
pub struct Offload {
    /// Empty for those that face pods and VMs.
    pub interfaces: Vec<String>,
    /// How many of the block's plugins a hit passes, the cache included.
    pub plugins: usize,
}

/// Which hits may skip a plugin.
pub enum Skipping<'a> {
    All,
    /// Those whose question its step passes on, whoever asks. It leaves their replies alone.
    PassedOn,
    Depends(&'a dyn SetsTerms),
    None,
}

pub trait SetsTerms {
    /// Says whether every hit with this question and reply may skip the plugin, on the terms that
    /// it adds. The request's client is only an example.
    fn set_terms(&self, request: &Request<'_>, reply: &[u8], terms: &mut Terms) -> bool;
}

/// What the kernel must do in the plugins' stead.
#[derive(Default)]
pub struct Terms {
    /// The first that has a client says whether it is answered. If none has it, it is.
    pub clients: Vec<ClientRule>,
    pub shuffled: Vec<ShuffledSet>,
    pub keeps_ttl: bool,
}

#[derive(Clone, PartialEq)]
pub struct ClientRule {
    pub clients: ClientSet,
    pub allows: bool,
}

#[derive(Clone)]
pub enum ClientSet {
    All,
    Fixed(Arc<[IpNet]>),
    /// Whoever holds it must keep reading it.
    Changing(Arc<dyn ChangingNetworks>),
}

pub trait ChangingNetworks: Send + Sync {
    fn list(&self) -> Arc<[IpNet]>;
}

impl PartialEq for ClientSet {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::All, Self::All) => true,
            (Self::Fixed(ours), Self::Fixed(theirs)) => ours == theirs,
            (Self::Changing(ours), Self::Changing(theirs)) => Arc::ptr_eq(ours, theirs),
            (Self::All | Self::Fixed(_) | Self::Changing(_), _) => false,
        }
    }
}

/// Address records whose order is random in each reply.
pub struct ShuffledSet {
    pub ttl_offsets: Vec<usize>,
    pub address_length: u8,
}

impl Block {
    /// Names the directive that keeps `kernel_cache` from answering anything.
    pub fn why_not_offloaded(&self) -> Option<String> {
        let mut passed = self.chain.iter().take(self.offload.as_ref()?.plugins);
        if self.view.is_some() {
            return Some("`view` must see each query before it is answered".to_owned());
        }
        let position = passed.position(|plugin| matches!(plugin.skipping(), Skipping::None))?;
        Some(format!(
            "`{}` must see each query before it is answered",
            self.labels[position].directive
        ))
    }

    /// `None` if hits with this question and reply must run the chain.
    pub fn terms_of_skipping(&self, request: &Request<'_>, reply: &[u8]) -> Option<Terms> {
        let (mut terms, mut passed) =
            (Terms::default(), self.chain.iter().take(self.offload.as_ref()?.plugins));
        let agree = passed.all(|plugin| match plugin.skipping() {
            Skipping::All => true,
            Skipping::PassedOn => matches!(plugin.step(request, &mut Vec::new()), Step::Next),
            Skipping::Depends(plugin) => plugin.set_terms(request, reply, &mut terms),
            Skipping::None => false,
        });
        agree.then_some(terms)
    }
}
