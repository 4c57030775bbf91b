//! The arguments and options of `cache`.

use std::time::Duration;

use crate::cache::Partition;
use crate::cache::entry::{Age, Entry, Kind, Standing, Tick};
use crate::cache::lifetime::Limits;
use crate::corefile::{Diagnostic, Directive, Token};
use crate::dns::Zones;
use crate::dns::wire::Name;
use crate::plugins::Setup;
use crate::plugins::common::lowered;

const NAMES: &[&str] = &[
    "denial",
    "disable",
    "keepttl",
    "prefetch",
    "serve_stale",
    "serve_stale_policy",
    "servfail",
    "success",
];
const PARTITIONS: [(&str, Partition); 2] =
    [("success", Partition::Success), ("denial", Partition::Denial)];
const MAX_TTL: u32 = i32::MAX as u32;
const MAX_PAUSE: Duration = Duration::from_secs(300);
const STALE_USAGE: &str = "[DURATION] [immediate [TTL [RECHECK]] | verify [WAIT [TTL [RECHECK]]]]";

#[derive(Clone)]
pub struct Settings {
    pub zones: Vec<Name>,
    /// By [`Partition`].
    pub partitions: [Limits; 2],
    pub servfail: Duration,
    pub prefetch: Option<Prefetch>,
    pub stale: Option<Stale>,
    pub prefer_positive: bool,
    pub keep_ttl: bool,
}

#[derive(Clone)]
pub struct Prefetch {
    pub hits: u16,
    pub gap: Duration,
    pub percent: u64,
}

#[derive(Clone)]
pub struct Stale {
    /// How long after it expires an entry may still be served.
    pub window: Duration,
    pub mode: StaleMode,
    pub ttl: u32,
    /// The pause after a failed refresh.
    pub recheck: Duration,
}

#[derive(Clone, Copy)]
pub enum StaleMode {
    Immediate,
    Verify { wait: Option<Duration> },
}

impl Settings {
    pub fn parse(directive: &Directive, setup: &mut Setup<'_>) -> Result<Self, Diagnostic> {
        let (ttl, zones) = match directive.args.split_first() {
            Some((first, rest)) if first.text.parse::<i128>().is_ok() => {
                (Some(first.integer(1..=MAX_TTL)?), rest)
            }
            Some((first, _)) if first.duration().is_ok() => {
                let message =
                    format!("`{}` is taken as a zone, so this caches nothing else", first.text);
                setup.warn(
                    first.error(message).help("the TTL is a bare number of seconds: cache 30"),
                );
                (None, &directive.args[..])
            }
            _ => (None, &directive.args[..]),
        };
        let limits = |max_ttl| Limits {
            capacity: 9984,
            max_ttl: ttl.unwrap_or(max_ttl),
            min_ttl: 5,
            disabled: Zones::default(),
        };
        let mut settings = Self {
            zones: setup.zones_or_default(zones)?,
            partitions: [limits(3600), limits(1800)],
            servfail: Duration::from_secs(5),
            prefetch: None,
            stale: None,
            prefer_positive: false,
            keep_ttl: false,
        };
        directive.options.iter().try_for_each(|option| settings.apply(option))?;
        let policy = directive.options.iter().find(|it| it.name.as_str() == "serve_stale_policy");
        if let Some(policy) = policy.filter(|_| settings.stale.is_none()) {
            return Err(policy.error("`serve_stale_policy` needs `serve_stale`"));
        }
        Ok(settings)
    }

    /// The rules for serving an entry that expired `since` ago, if it may still be served.
    pub fn stale_rules(&self, entry: &Entry, since: Duration) -> Option<&Stale> {
        let may_be_stale = entry.kind != Kind::Error && entry.standing != Standing::FreshOnly;
        self.stale.as_ref().filter(|stale| since < stale.window && may_be_stale)
    }

    /// Whether an entry is fresh, or may be served stale.
    pub fn allows(&self, entry: &Entry, now: Tick) -> bool {
        match entry.age(now) {
            Age::Fresh { .. } => true,
            Age::Expired { since } => self.stale_rules(entry, since).is_some(),
        }
    }

    /// Makes an entry a last resort. Says whether `serve_stale` lets it be one.
    pub fn demote(&self, entry: &mut Entry, standing: Standing, now: Tick) -> bool {
        let may_be_stale = self.stale_rules(entry, Duration::ZERO).is_some();
        entry.standing = standing;
        may_be_stale && self.allows(entry, now)
    }

    fn apply(&mut self, option: &Directive) -> Result<(), Diagnostic> {
        match option.name.as_str() {
            "success" => self.partitions[Partition::Success as usize].apply(option)?,
            "denial" => self.partitions[Partition::Denial as usize].apply(option)?,
            "servfail" => self.servfail = pause(&option.exactly::<1>("DURATION")?[0])?,
            "disable" => {
                let words = option.arguments(1.., "success|denial [ZONE...]")?;
                let partition = words[0].choice("cache", &PARTITIONS)?;
                let zones =
                    words[1..].iter().map(Token::zones).collect::<Result<Vec<_>, _>>()?.concat();
                let zones = if zones.is_empty() { vec![Name::root()] } else { zones };
                self.partitions[partition as usize].disabled = zones.into();
            }
            "prefetch" => self.prefetch = Prefetch::parse(option)?,
            "serve_stale" => self.stale = Some(Stale::parse(option)?),
            "serve_stale_policy" => {
                let [policy] = option.exactly("prefer_positive")?;
                self.prefer_positive =
                    lowered(policy).choice("policy", &[("prefer_positive", true)])?;
            }
            "keepttl" => self.keep_ttl = option.exactly::<0>("").map(|_| true)?,
            _ => return Err(option.name.unknown("option", NAMES)),
        }
        option.no_options()
    }
}

impl Limits {
    fn apply(&mut self, option: &Directive) -> Result<(), Diagnostic> {
        let words = option.arguments(1..=3, "CAPACITY [MAX_TTL [MIN_TTL]]")?;
        // CoreDNS divides the capacity among 256 shards of at least 4 entries.
        self.capacity =
            (words[0].integer(i32::MIN.into()..=i64::from(u32::MAX))? / 256).max(4) as usize * 256;
        if let Some(max) = words.get(1) {
            self.max_ttl = max.integer(1..=MAX_TTL)?;
        }
        if let Some(min) = words.get(2) {
            self.min_ttl = min.integer(0..=MAX_TTL)?;
        }
        Ok(())
    }
}

impl Prefetch {
    fn parse(option: &Directive) -> Result<Option<Self>, Diagnostic> {
        let words = option.arguments(1..=3, "HITS [DURATION [PERCENT%]]")?;
        let hits = words[0].integer(0..=u32::MAX)?.try_into().unwrap_or(u16::MAX);
        let gap = words.get(1).map_or(Ok(Duration::from_secs(60)), Token::duration)?;
        let percent = words.get(2).map_or(Ok(10), |word| {
            let number = word.text.strip_suffix('%').and_then(|number| number.parse().ok());
            let message = || format!("`{}` is not a percentage from 10% to 90%", word.text);
            number.filter(|number| (10..=90).contains(number)).ok_or_else(|| word.error(message()))
        })?;
        Ok((hits > 0).then_some(Self { hits, gap, percent }))
    }
}

impl Stale {
    fn parse(option: &Directive) -> Result<Self, Diagnostic> {
        let mut words = option.args.iter().peekable();
        let window = words.next_if(|word| !word.text.starts_with(char::is_alphabetic));
        let window = window.map_or(Ok(Duration::from_secs(3600)), Token::duration)?;
        let mode = match words.next().map(|word| (word.text.to_lowercase(), word)) {
            Some((text, _)) if text == "verify" => {
                let wait = words.next().map(Token::duration).transpose()?;
                StaleMode::Verify { wait: wait.filter(|wait| !wait.is_zero()) }
            }
            Some((text, word)) if text != "immediate" => {
                return Err(word.unknown("mode", &["immediate", "verify"]));
            }
            _ => StaleMode::Immediate,
        };
        let ttl = words.next().map_or(Ok(0), stale_ttl)?;
        let recheck = words.next().map_or(Ok(Duration::ZERO), pause)?;
        match words.next() {
            Some(_) => Err(option.usage(STALE_USAGE)),
            None => Ok(Self { window, mode, ttl, recheck }),
        }
    }
}

/// Seconds, as a bare number or a duration.
fn stale_ttl(word: &Token) -> Result<u32, Diagnostic> {
    let as_duration = word.duration().ok().filter(|ttl| ttl.subsec_nanos() == 0);
    let seconds =
        as_duration.and_then(|ttl| ttl.as_secs().try_into().ok()).filter(|ttl| *ttl <= MAX_TTL);
    seconds.map_or_else(|| word.integer(0..=MAX_TTL), Ok)
}

fn pause(word: &Token) -> Result<Duration, Diagnostic> {
    let duration = Some(word.duration()?).filter(|duration| *duration <= MAX_PAUSE);
    duration.ok_or_else(|| word.error(format!("`{}` is longer than 5 minutes", word.text)))
}
