//! Where the Corefile comes from, and loading it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;
use parking_lot::Mutex;

use super::node_cache::{self, Template};
use crate::config::{Config, Loading};
use crate::corefile::{Block, Corefile, Diagnostic, Location, Source, Token};
use crate::k8s::ApiContext;
use crate::plugins::{Mode, ReloadState};
use crate::support::metrics::Registry;
use crate::support::state_dir::{LastGoodCopy, StateDir};
use crate::support::watch::Poller;
use crate::upstream::OverriddenNames;

const BUILTIN: &str = include_str!("../../config/Corefile");
const BUILTIN_NAME: &str = "built-in Corefile";
/// What CoreDNS runs when a Corefile has no block, but on loopback alone.
const FOR_EMPTY: &str = ". {\nbind 127.0.0.1\nwhoami\nlog\n}\n";
const LAST_GOOD: &str = "Corefile.last-good";

pub enum Origin {
    /// Read again at each reload.
    File {
        path: PathBuf,
        default_port: u16,
    },
    Fixed {
        name: String,
        corefile: Corefile,
    },
    /// With `-localip`.
    Template(Box<Template>),
}

impl Origin {
    pub fn name(&self) -> String {
        match self {
            Self::File { path, .. } => path.display().to_string(),
            Self::Fixed { name, .. } => name.clone(),
            Self::Template(template) => template.path().display().to_string(),
        }
    }

    pub(super) fn template(&self) -> Option<&Template> {
        match self {
            Self::Template(template) => Some(template),
            Self::File { .. } | Self::Fixed { .. } => None,
        }
    }

    /// Whether another process with the same arguments would get the same Corefile.
    pub(super) fn can_be_read_again(&self) -> bool {
        match self {
            Self::File { .. } | Self::Template(_) => true,
            Self::Fixed { name, .. } => name == BUILTIN_NAME,
        }
    }

    fn read(&self) -> Result<Corefile, Diagnostic> {
        match self {
            Self::File { path, default_port } => Corefile::read(path, *default_port),
            Self::Fixed { corefile, .. } => Ok(corefile.clone()),
            Self::Template(template) => template.read(),
        }
    }

    /// The Corefile, or a default one if it has no block, as in CoreDNS.
    fn or_default(&self, corefile: Corefile) -> Result<Corefile, Diagnostic> {
        if !corefile.blocks.is_empty() {
            return Ok(corefile);
        }
        let port = if let Self::File { default_port, .. } = self { *default_port } else { 53 };
        let mut default = Corefile::parse(Path::new(BUILTIN_NAME), FOR_EMPTY.as_bytes(), port)?;
        let warning = self.is_empty().help("as in CoreDNS, only `whoami` answers");
        default.warnings = [corefile.warnings, vec![warning]].concat();
        Ok(default)
    }

    fn is_empty(&self) -> Diagnostic {
        Diagnostic::unplaced(format!("{} has no server block", self.name()))
    }
}

/// The default configuration, with other addresses or upstreams if any are given.
///
/// Beyond loopback it admits only private and attached networks, and those in `allowed`.
///
/// The values replace tokens rather than text, so nothing in them can be taken for Corefile syntax.
pub fn builtin(
    listen: &[SocketAddr],
    upstreams: &[String],
    allowed: &[IpNet],
) -> Result<Origin, Diagnostic> {
    let parse = |text: &str| Corefile::parse(Path::new(BUILTIN_NAME), text.as_bytes(), 53);
    let mut corefile = parse(BUILTIN)?;
    let mut template = corefile.blocks.remove(0);
    if listen.iter().any(|address| !address.ip().to_canonical().is_loopback()) {
        let allowed: String = allowed.iter().map(|range| format!(" {range}")).collect();
        let acl = format!(". {{\nacl {{\nallow net private attached{allowed}\nblock\n}}\n}}\n");
        template.directives.append(&mut parse(&acl)?.blocks[0].directives);
    }
    replace_arguments(&mut template, "forward", 1, "--upstream", upstreams);
    let mut ports: Vec<_> = listen.iter().map(SocketAddr::port).collect();
    ports.sort_unstable();
    ports.dedup();
    for port in ports {
        let ip = |address: &SocketAddr| match address {
            SocketAddr::V6(v6) if v6.scope_id() != 0 => format!("{}%{}", v6.ip(), v6.scope_id()),
            _ => address.ip().to_string(),
        };
        let ips: Vec<_> = listen.iter().filter(|address| address.port() == port).map(ip).collect();
        let mut block = template.clone();
        block.keys[0].port = port;
        replace_arguments(&mut block, "bind", 0, "--listen", &ips);
        corefile.blocks.push(block);
    }
    if listen.is_empty() {
        corefile.blocks.push(template);
    }
    Ok(Origin::Fixed { name: BUILTIN_NAME.to_owned(), corefile })
}

fn replace_arguments(
    block: &mut Block,
    directive: &str,
    kept: usize,
    flag: &str,
    values: &[String],
) {
    let token = |(text, line): (&String, u32)| {
        let source = Arc::new(Source { name: flag.to_owned(), text: text.clone() });
        Token { text: text.clone(), at: Location { source, line, span: 0..text.len() } }
    };
    let found = block.directives.iter_mut().find(|found| found.name.as_str() == directive);
    if let Some(directive) = found.filter(|_| !values.is_empty()) {
        directive.args.splice(kept.., values.iter().zip(1..).map(token));
    }
}

pub struct Checked {
    pub warnings: Vec<Diagnostic>,
    /// Whether it has node-cache's placeholders, and so runs only with `-localip`.
    pub is_template: bool,
}

/// Loads a Corefile as the daemon would, but binds, sends and watches nothing.
pub fn check(origin: &Origin) -> Result<Checked, Diagnostic> {
    let (overridden, reload_state) = (&Arc::default(), &mut ReloadState::default());
    let (api_context, metrics, poller) = &Default::default();
    let loading =
        Loading { mode: Mode::Check, api_context, metrics, poller, overridden, reload_state };
    let mut corefile = origin.or_default(origin.read()?)?;
    let is_template = node_cache::fill_with_examples(&mut corefile);
    Ok(Checked { warnings: Config::load(&corefile, loading)?.warnings, is_template })
}

/// The Corefile as it was when last read.
pub(super) struct OnDisk {
    corefile: Result<Corefile, Diagnostic>,
    /// Its digest, or else why it does not parse.
    pub fingerprint: String,
}

/// A Corefile that has loaded.
pub(super) struct Loaded {
    pub config: Config,
    pub digest: String,
    /// The text to keep as the last good Corefile, once it is in force.
    pub copy: Option<String>,
}

/// Loads Corefiles. Its methods read files, and so block.
pub(super) struct Loader {
    pub origin: Origin,
    state: StateDir,
    pub metrics: Registry,
    poller: Poller,
    overridden: Arc<OverriddenNames>,
    api_context: Arc<ApiContext>,
    reload_state: Mutex<ReloadState>,
    keeps_last_good: bool,
}

impl Loader {
    pub fn new(
        origin: Origin,
        state: StateDir,
        metrics: Registry,
        poller: Poller,
        overridden: Arc<OverriddenNames>,
        api_context: Arc<ApiContext>,
        keeps_last_good: bool,
    ) -> Self {
        Self {
            origin,
            state,
            metrics,
            poller,
            overridden,
            api_context,
            reload_state: Mutex::default(),
            keeps_last_good,
        }
    }

    pub fn first(&self) -> Result<Loaded, Diagnostic> {
        let corefile = self.origin.read()?;
        let is_real = !corefile.blocks.is_empty();
        // An emptied file must not take the place of the last good one.
        if !is_real && (self.last_good().is_some() || self.origin.template().is_some()) {
            return Err(self.origin.is_empty());
        }
        self.load(&self.origin.or_default(corefile)?, is_real)
    }

    pub fn reload(&self, on_disk: OnDisk) -> Result<Loaded, Diagnostic> {
        match on_disk.corefile? {
            empty if empty.blocks.is_empty() => Err(self.origin.is_empty()),
            corefile => self.load(&corefile, true),
        }
    }

    pub fn read(&self) -> OnDisk {
        let corefile = self.origin.read();
        let fingerprint = corefile.as_ref().map_or_else(ToString::to_string, Corefile::digest);
        OnDisk { corefile, fingerprint }
    }

    pub fn fall_back(&self) -> Option<Loaded> {
        self.load(&self.last_good()?, false).ok()
    }

    fn last_good(&self) -> Option<Corefile> {
        let Origin::File { default_port, .. } = self.origin else { return None };
        let path = self.state.path().join(LAST_GOOD);
        self.keeps_last_good.then(|| Corefile::read(&path, default_port).ok()).flatten()
    }

    fn load(&self, corefile: &Corefile, is_worth_keeping: bool) -> Result<Loaded, Diagnostic> {
        node_cache::refuse_placeholders(corefile)?;
        let (api_context, reload_state) = (&self.api_context, &mut *self.reload_state.lock());
        let loading = Loading {
            mode: Mode::Serve,
            api_context,
            metrics: &self.metrics,
            poller: &self.poller,
            overridden: &self.overridden,
            reload_state,
        };
        Ok(Loaded {
            config: Config::load(corefile, loading)?,
            digest: corefile.digest(),
            copy: (self.keeps_last_good && is_worth_keeping).then(|| corefile.flattened()),
        })
    }

    pub fn last_good_copy(&self) -> LastGoodCopy {
        LastGoodCopy::new(self.state.clone(), self.state.path().join(LAST_GOOD), "Corefile")
    }
}
