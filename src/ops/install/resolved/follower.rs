//! `unloop follow-resolved`: keeps the routes that the installed Corefile imports up to date.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use sd_notify::NotifyState;

use super::routes::{FollowOptions, Host};
use super::{DROP_IN, ROUTES};
use crate::ops::host::resolved::{Settings, scopes, systemctl};
use crate::ops::host::{Root, default_routes};
use crate::support::atomic_file::write_atomically;

/// systemd-resolved announces no change of domains, but each one touches one of these directories.
const STATE_DIRS: [&str; 2] = ["/run/systemd/resolve", "/run/systemd/resolve/netif"];
const POLL_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// For changes that touch neither directory, such as of the default route.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);

/// Runs until it is killed. After a failure, which goes to `report`, the last routes stay.
pub fn follow(options: &FollowOptions, report: impl Fn(&str)) -> anyhow::Result<()> {
    let root = Root::new(None)?;
    let modified =
        || STATE_DIRS.map(|dir| Path::new(dir).metadata().and_then(|it| it.modified()).ok());
    let (mut in_force, mut last_error) = (None, None);
    loop {
        let seen = modified();
        let error = update(&root, options, &mut in_force).err().map(|error| format!("{error:#}"));
        if let Some(error) = error.as_ref().filter(|_| error != last_error) {
            report(error);
        }
        let due = Instant::now() + if error.is_some() { RETRY_INTERVAL } else { REFRESH_INTERVAL };
        last_error = error;
        let _ = sd_notify::notify(&[NotifyState::Ready]);
        std::thread::sleep(POLL_INTERVAL);
        while modified() == seen && Instant::now() < due {
            std::thread::sleep(POLL_INTERVAL);
        }
    }
}

fn update(
    root: &Root,
    options: &FollowOptions,
    in_force: &mut Option<String>,
) -> anyhow::Result<()> {
    let host = Host {
        scopes: scopes()?,
        uplinks: default_routes(root).into_iter().map(|route| route.interface).collect(),
        has_stub: Settings::global(root, Path::new(DROP_IN))?.has_stub(),
    };
    let text = host.routes(options);
    if in_force.as_ref() != Some(&text) {
        let file = ROUTES.replace('*', "links");
        write_atomically(Path::new(&file), text.as_bytes())
            .with_context(|| format!("cannot write {file}"))?;
        systemctl(&["reload", "unloop"])?;
        *in_force = Some(text);
    }
    Ok(())
}
