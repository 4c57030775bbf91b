//! The command that takes an `override set` back.

use std::path::PathBuf;

use crate::upstream::sources::address::Target;
use crate::upstream::sources::override_file::{Override, Subject};

/// The words for those of these flags that were given.
pub fn paths<const N: usize>(flags: [(&str, &Option<PathBuf>); N]) -> Vec<String> {
    let words = |(flag, path): (&str, &Option<PathBuf>)| {
        let path = path.as_ref()?;
        let path = std::path::absolute(path).unwrap_or_else(|_| path.clone());
        Some([flag.to_owned(), path.display().to_string()])
    };
    flags.into_iter().filter_map(words).flatten().collect()
}

/// `flags` say where the override is. `None` if the upstreams are as they were.
pub fn command(
    flags: &[String],
    subject: &Subject,
    before: &Override,
    after: &Override,
) -> Option<String> {
    let targets = |lines: &[(Target, u32)]| Vec::from_iter(lines.iter().map(|it| it.0.to_string()));
    let mut commands = Vec::new();
    let mut restore = |option: &[String], old: Vec<String>, new: Vec<String>| {
        if old != new {
            commands.push(line(flags, option, &old));
        }
    };
    match subject {
        // A CIDR stands for several zones, which may each have had their own upstreams.
        Subject::Zone(_, zones) => {
            for zone in zones {
                let of = |it: &Override| targets(it.zones.get(zone).map_or(&[], Vec::as_slice));
                let option = match zone.to_string() {
                    name if name == "." => Vec::new(),
                    name if name.starts_with('-') => vec![format!("--zone={name}")],
                    name => vec!["--zone".to_owned(), name],
                };
                restore(&option, of(before), of(after));
            }
        }
        Subject::Fallback => {
            restore(
                &["--fallback".to_owned()],
                targets(&before.fallback),
                targets(&after.fallback),
            );
        }
        Subject::Host(..) => {}
    }
    (!commands.is_empty()).then(|| commands.join(" && "))
}

fn line(flags: &[String], option: &[String], upstreams: &[String]) -> String {
    let mut words = vec!["unloop".to_owned(), "override".to_owned()];
    words.push(if upstreams.is_empty() { "unset" } else { "set" }.to_owned());
    words.extend_from_slice(option);
    words.extend_from_slice(upstreams);
    words.extend_from_slice(flags);
    let sudo = if std::env::var_os("SUDO_USER").is_some() { "sudo " } else { "" };
    let quoting = shlex::Quoter::new().allow_nul(true);
    format!("{sudo}{}", quoting.join(words.iter().map(String::as_str)).unwrap_or_default())
}
