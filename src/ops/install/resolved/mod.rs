//! Taking over from systemd-resolved without losing what it did.
//!
//! It keeps running. A second service, the follower, turns its links' domains into `forward` lines
//! that lead back to it, so a VPN keeps its names whenever it comes up and whatever the override is.

mod follower;
mod routes;

use std::path::Path;

use anyhow::{Context, bail, ensure};

pub use self::follower::follow;
pub use self::routes::FollowOptions;
use self::routes::RootZone;
use super::plan::Step;
use super::service::systemctl;
use super::{FileKind, FileState, HEADER, PlanBuilder, paths};
use crate::dns::lookup::is_resolved_stub;
use crate::ops::host::RESOLVED_RESOLV_CONF;
use crate::ops::host::resolved::{Feature, Level, Settings, scopes};
use crate::upstream::sources::address::{Endpoint, Scheme, Target};

pub(super) const DROP_IN: &str = "/etc/systemd/resolved.conf.d/zz-unloop.conf";
pub(super) const STUB: &str = "127.0.0.53";
/// What the Corefile imports. It is a pattern, so that the file need not exist.
pub(super) const ROUTES: &str = "/run/unloop-resolved/*.Corefile";
const UNIT: &str = "/etc/systemd/system/unloop-resolved.service";
const ENABLING_LINK: &str = "/etc/systemd/system/unloop.service.wants/unloop-resolved.service";
/// Exists while systemd-resolved runs.
const SOCKET: &str = "/run/systemd/resolve/io.systemd.Resolve";
/// Setting any domain stops systemd-resolved from taking its servers from /etc/resolv.conf.
const UNUSED_DOMAIN: &str = "unloop.invalid";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    /// systemd-resolved forwards to unloop, and unloop to the links' servers.
    InFront,
    /// unloop forwards to systemd-resolved, which does something that unloop cannot.
    Behind,
}

pub(super) struct Resolved {
    pub position: Position,
    /// The setting that forbids clear text, if one does.
    required_tls: Option<String>,
}

/// A feature that is not off.
struct InUse {
    feature: Feature,
    level: Level,
    /// As `DNSSEC=yes (set in FILE)`.
    description: String,
}

impl Resolved {
    /// Decides its position, or refuses the take-over, and plans the drop-in.
    pub fn put_drop_in(builder: &mut PlanBuilder) -> anyhow::Result<Self> {
        let settings = Settings::global(&builder.root, Path::new(DROP_IN))?;
        let in_use = features_in_use(builder, &settings)?;
        let required = |feature| {
            let found = in_use.iter().find(|it| it.feature == feature && it.level == Level::On);
            found.map(|it| it.description.clone())
        };
        if let Some(setting) = required(Feature::Dnssec) {
            bail!(
                "systemd-resolved has {setting}, and unloop does no DNSSEC validation: turn that \
                 off, or leave it the host's resolver and install without --take-over"
            );
        }
        let domains = settings.routing_domain();
        let is_stub = |upstream: &&String| {
            upstream.ends_with("/stub-resolv.conf")
                || matches!(upstream.parse(), Ok(Target::Server(it)) if is_resolved_stub(it.ip))
        };
        let named = builder.manifest.options.upstreams.iter().find(is_stub);
        let reason = (in_use.first().map(|it| it.description.clone()))
            .or_else(|| {
                domains.map(|it| format!("Domains={} ({})", it.value.escape_debug(), it.origin))
            })
            .or_else(|| named.map(|upstream| format!("--upstream {upstream}")));

        let (position, lines) = match reason {
            None => {
                // For the programs that ask it directly. `~.` routes every name to this server.
                (Position::InFront, format!("DNS={}\nDomains=~.", builder.manifest.listener.ip))
            }
            Some(reason) => {
                ensure!(
                    settings.has_stub(),
                    "to keep {reason}, unloop must ask systemd-resolved, whose stub is off: set \
                     DNSStubListener=yes, or install without --take-over"
                );
                builder.warn(format!(
                    "systemd-resolved stays behind unloop, to keep {reason}. That does not apply \
                     to an override's upstreams, so give those as tls://ADDRESS if they must be \
                     encrypted. Programs that ask systemd-resolved directly, as `resolve` in \
                     /etc/nsswitch.conf does, bypass the override"
                ));
                (Position::Behind, format!("Domains=~{UNUSED_DOMAIN}"))
            }
        };
        let text = FileState::text(format!("{HEADER}[Resolve]\n{lines}\n"));
        builder.put(FileKind::ResolverDropIn, DROP_IN, text)?;
        Ok(Self { position, required_tls: required(Feature::Tls) })
    }

    /// Checks the Corefile's `upstreams`, and plans the follower's unit.
    pub fn put_follower(
        &self,
        builder: &mut PlanBuilder,
        binary: &str,
        upstreams: &[String],
    ) -> anyhow::Result<()> {
        if let Some(setting) = &self.required_tls
            && let Some(clear) = upstreams.iter().find(|upstream| !is_encrypted(upstream))
        {
            bail!(
                "systemd-resolved has {setting}, but {clear} would be asked in clear text: give \
                 --upstream tls://ADDRESS, or --upstream {STUB} to keep today's servers"
            );
        }
        let root_zone = match upstreams.first().map(String::as_str) {
            Some(first) if first.starts_with(STUB) => RootZone::Never,
            Some(RESOLVED_RESOLV_CONF) => RootZone::Always,
            _ => RootZone::Claimed,
        };
        let options = FollowOptions { listen: builder.manifest.listener.ip, root_zone };
        let command = format!("{binary} follow-resolved {options}");
        let unit = include_str!("unloop-resolved.service").replace("@command@", &command);
        builder.put(FileKind::Unit, UNIT, FileState::text(format!("{HEADER}{unit}")))?;
        builder.put(FileKind::Unit, ENABLING_LINK, FileState::Symlink(UNIT.into()))
    }
}

/// On a live host, plans starting the follower again if it has changed. It stops with unloop.
pub(super) fn start_follower(builder: &mut PlanBuilder, binary: &str) {
    let plan = &mut builder.plan;
    let is_stale = [UNIT, binary, paths::COREFILE].iter().any(|path| plan.writes(Path::new(path)));
    if plan.dest.is_live && is_stale && builder.manifest.find(Path::new(UNIT)).is_some() {
        plan.steps.push(Step::OnUndo(systemctl("stop unloop-resolved")));
        plan.steps.push(Step::Run(systemctl("restart unloop-resolved")));
    }
}

/// From the files, and from the running service, which also knows what was set for a link.
fn features_in_use(builder: &PlanBuilder, global: &Settings) -> anyhow::Result<Vec<InUse>> {
    let mut all = Vec::new();
    let mut add = |feature: Feature, is_global: bool, value: &str, place: String| {
        let level = Level::parse(value);
        // Multicast DNS is used only on a link that turns it on too.
        if level != Level::Off && !(is_global && feature == Feature::MulticastDns) {
            let description = format!("{}={value} ({place})", feature.key());
            all.push(InUse { feature, level, description });
        }
    };
    let is_running = builder.plan.dest.is_live && builder.root.exists(SOCKET);
    let links = if is_running { Vec::new() } else { Settings::of_links(&builder.root)? };
    for (settings, is_global) in
        [(global, true)].into_iter().chain(links.iter().zip(std::iter::repeat(false)))
    {
        for feature in Feature::ALL {
            if let Some(setting) = settings.feature(feature) {
                add(feature, is_global, &setting.value, setting.origin.to_string());
            }
        }
    }
    if is_running {
        for scope in
            scopes().context("cannot tell what a take-over from systemd-resolved must keep")?
        {
            let place =
                scope.link.as_ref().map_or("for all links".to_owned(), |it| format!("on {it}"));
            for (feature, value) in &scope.features {
                add(*feature, scope.link.is_none(), value, place.clone());
            }
        }
    }
    Ok(all)
}

/// A resolver on this host counts, as nothing leaves the host on the way to it.
fn is_encrypted(upstream: &str) -> bool {
    match upstream.parse() {
        Ok(Target::Server(Endpoint { scheme, ip, .. })) => {
            scheme != Scheme::Dns || ip.is_loopback()
        }
        Ok(Target::Host { scheme, .. }) => scheme != Scheme::Dns,
        Ok(Target::ResolvConf(_) | Target::Service(_)) | Err(_) => false,
    }
}
