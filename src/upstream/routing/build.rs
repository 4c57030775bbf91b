//! Making a stanza's routes from its spec and the override, keeping what is known of upstreams.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use super::overrides::Overrides;
use super::stanza::{Routes, StanzaSpec, ZoneRoute};
use crate::dns::lookup::is_resolved_stub;
use crate::dns::wire::{Name, NameRef};
use crate::support::metrics::Registry;
use crate::upstream::metrics::Totals;
use crate::upstream::options::{LinkOptions, Options};
use crate::upstream::route::private_zones::PrivateZones;
use crate::upstream::route::verdicts::Loops;
use crate::upstream::route::{MAX_MEMBERS, Member, Role, Route};
use crate::upstream::server::Upstream;
use crate::upstream::sources::address::{Endpoint, Target};
use crate::upstream::sources::dynamic::{Sourced, Sources};
use crate::upstream::sources::override_file::{CLUSTER_SOURCE, Override};

/// The upstreams that some route still has, so that all routes share their health and connections.
#[derive(Default)]
pub struct Upstreams(HashMap<(Endpoint, LinkOptions), Weak<Upstream>>);

impl Upstreams {
    /// Forgets the others. One that is named again later starts afresh, as its metrics do.
    pub fn keep_those_of(&mut self, routes: &[Arc<Route>]) {
        let members = routes.iter().flat_map(|route| &route.members);
        let in_use: HashSet<_> = members.map(|member| member.upstream.id).collect();
        let is_unused =
            |it: &Weak<Upstream>| it.upgrade().is_none_or(|it| !in_use.contains(&it.id));
        let unused = self.0.extract_if(|_, upstream| is_unused(upstream));
        unused.filter_map(|(_, upstream)| upstream.upgrade()).for_each(|it| it.mark_removed());
    }

    fn get(
        &mut self,
        endpoint: Endpoint,
        link: &LinkOptions,
        registry: &Registry,
    ) -> Arc<Upstream> {
        let slot = self.0.entry((endpoint.clone(), link.clone())).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let upstream = Arc::new(Upstream::new(endpoint, link.clone(), registry));
            *slot = Arc::downgrade(&upstream);
            upstream
        })
    }
}

pub struct Builder<'a> {
    pub sources: Sources<'a>,
    upstreams: &'a mut Upstreams,
    overrides: &'a Override,
    /// The part of `overrides` that is from the node's own file, and that file's name.
    own: &'a Override,
    override_name: &'a str,
    /// The override's zones, under each of their proper ancestors.
    zones_under: HashMap<NameRef<'a>, Vec<&'a Name>>,
    private: Arc<PrivateZones>,
}

impl<'a> Builder<'a> {
    pub fn new(
        sources: Sources<'a>,
        upstreams: &'a mut Upstreams,
        (both, override_name): (&'a Overrides, &'a str),
        private: Arc<PrivateZones>,
    ) -> Self {
        let (overrides, own) = (&*both.in_force, &*both.own.current);
        let mut zones_under = HashMap::<_, Vec<_>>::new();
        for zone in overrides.zones.keys() {
            for ancestor in zone.as_ref().ancestors().skip(1) {
                zones_under.entry(ancestor).or_default().push(zone);
            }
        }
        Self { sources, upstreams, overrides, own, override_name, zones_under, private }
    }

    pub fn routes(&mut self, spec: &StanzaSpec, old: &Routes) -> Routes {
        let old: HashMap<_, _> = old.all().map(|entry| (&entry.route.zone, entry)).collect();
        let overridden = Arc::new(spec.options.overridden());
        let entry = |this: &mut Self, zone: &Name| {
            let (targets, options) = match this.overrides.zones.get(zone) {
                Some(lines) => {
                    (this.override_lines(lines, this.own.zones.contains_key(zone)), &overridden)
                }
                None => {
                    let lines = spec.targets.iter().map(|(target, at)| (target, at.to_string()));
                    (lines.collect(), &spec.options)
                }
            };
            this.entry(spec, zone, &targets, options, old.get(zone).copied())
        };
        let own: Vec<_> = spec.zones.iter().map(|zone| entry(self, zone)).collect();
        let own_by_zone: HashMap<_, _> = spec.zones.iter().zip(&own).collect();
        let mut narrower = HashMap::default();
        for zone in &spec.zones {
            for under in self.zones_under.get(&zone.as_ref()).cloned().unwrap_or_default() {
                narrower.entry(under.clone()).or_insert_with(|| match own_by_zone.get(under) {
                    Some(&same) => same.clone(),
                    None => entry(self, under),
                });
            }
        }
        Routes { own, narrower }
    }

    fn override_lines(
        &self,
        lines: &'a [(Target, u32)],
        is_own: bool,
    ) -> Vec<(&'a Target, String)> {
        let name = if is_own { self.override_name } else { CLUSTER_SOURCE };
        lines.iter().map(|(target, line)| (target, format!("{name}:{line}"))).collect()
    }

    fn entry(
        &mut self,
        spec: &StanzaSpec,
        zone: &Name,
        targets: &[(&Target, String)],
        options: &Arc<Options>,
        old: Option<&ZoneRoute>,
    ) -> ZoneRoute {
        let fallbacks = if zone.as_ref().is_root() { &self.overrides.fallback[..] } else { &[] };
        let fallbacks = self.override_lines(fallbacks, !self.own.fallback.is_empty());
        let mut origins = Vec::new();
        let primaries = self.expand(targets, options, &mut origins);
        let has_primaries = !origins.is_empty();
        // Fallbacks are not origins: their cached answers end by themselves, when a primary is back.
        let fallbacks = self.expand(&fallbacks, options, &mut Vec::new());
        let servers = self.assign_roles(zone, primaries, fallbacks);

        let registry = self.sources.dynamic.metrics.clone();
        let old_members = old.map_or(&[][..], |old| &old.route.members);
        let member = |((endpoint, source), role): (Sourced, Role)| {
            let is_alike = |old: &&Member| (old.role == Role::Fallback) == (role == Role::Fallback);
            let known =
                old_members.iter().filter(is_alike).find(|old| old.upstream.endpoint == endpoint);
            let loops = known.map_or_else(|| Arc::new(Loops::new()), |old| old.loops.clone());
            Member {
                upstream: self.upstreams.get(endpoint, &options.link, &registry),
                role,
                source,
                loops,
            }
        };
        let members: Vec<_> = servers.into_iter().map(member).collect();
        let is_same = |route: &&Arc<Route>| {
            let same_member = |(a, b): (&Member, &Member)| {
                Arc::ptr_eq(&a.upstream, &b.upstream) && a.role == b.role && a.source == b.source
            };
            route.members.len() == members.len()
                && route.members.iter().zip(&members).all(same_member)
                && route.options == *options
                && Arc::ptr_eq(&route.private, &self.private)
        };
        let route = old.map(|old| &old.route).filter(is_same).cloned().unwrap_or_else(|| {
            let (limits, private) = (spec.stanza.limits.clone(), self.private.clone());
            Arc::new(Route::new(
                zone.clone(),
                members,
                options.clone(),
                limits,
                private,
                Totals::new(&registry),
            ))
        });
        // While a resolv.conf is missing, its old answers are all that there is to serve.
        let kept = old.filter(|_| !has_primaries).map(|old| old.origins.clone());
        let origins = kept.unwrap_or_else(|| origins.into());
        let mut entry = ZoneRoute { route, origins, has_answered: Arc::default() };
        if let Some(old) = old.filter(|old| !entry.supersedes(old)) {
            entry.has_answered = old.has_answered.clone();
        }
        entry
    }

    fn expand(
        &mut self,
        targets: &[(&Target, String)],
        options: &Options,
        origins: &mut Vec<Target>,
    ) -> Vec<Sourced> {
        let mut servers = Vec::new();
        for &(target, ref source) in targets {
            let found = self.sources.expand(target, source, &options.resolvers, self.overrides);
            match target {
                Target::ResolvConf(_) => {
                    origins
                        .extend(found.iter().map(|(endpoint, _)| Target::Server(endpoint.clone())));
                }
                _ => origins.push(target.clone()),
            }
            servers.extend(found);
        }
        servers
    }

    /// Gives each server its role, once: a stub's own upstreams follow it, and fallbacks come last.
    fn assign_roles(
        &mut self,
        zone: &Name,
        primaries: Vec<Sourced>,
        fallbacks: Vec<Sourced>,
    ) -> Vec<(Sourced, Role)> {
        let (mut members, mut left_out) = (Vec::new(), false);
        let mut add = |members: &mut Vec<(Sourced, Role)>, server: Sourced, role, room| {
            // A server behind a stub is not asked while the stub is merely down, so it may be a
            // fallback as well.
            let is_repeat = members.iter().any(|((known, _), known_role)| {
                let is_same_kind = (*known_role == Role::Fallback) == (role == Role::Fallback);
                *known == server.0 && (*known_role == Role::Primary || is_same_kind)
            });
            match (is_repeat, members.len() < room) {
                (true, _) => {}
                (false, true) => members.push((server, role)),
                (false, false) => left_out = true,
            }
        };
        let room = MAX_MEMBERS - fallbacks.len().min(MAX_MEMBERS / 4);
        for primary in &primaries {
            let (endpoint, stub) = (&primary.0, members.len());
            add(&mut members, primary.clone(), Role::Primary, room);
            let is_plain = *endpoint == Endpoint::plain((endpoint.ip, 53).into());
            if is_resolved_stub(endpoint.ip) && is_plain && members.len() > stub {
                for server in self.sources.behind_stub() {
                    if primaries.iter().all(|(named, _)| *named != server.0) {
                        add(&mut members, server, Role::BehindStub { stub }, room);
                    }
                }
            }
        }
        for fallback in fallbacks {
            add(&mut members, fallback, Role::Fallback, MAX_MEMBERS);
        }
        if left_out {
            let warning =
                format!("zone {zone} has too many upstreams: only {} are used", members.len());
            self.sources.warnings.insert(warning);
        }
        members
    }
}
