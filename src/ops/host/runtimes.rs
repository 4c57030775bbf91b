//! Container runtimes that copy the host's resolv.conf into their containers.

use serde_json::Value;

use super::Root;
use super::unit::Unit;

const DOCKER_CONFIGS: [&str; 2] =
    ["/etc/docker/daemon.json", "/var/snap/docker/current/config/daemon.json"];
/// Each runtime, and the files that show it to be installed.
const RUNTIMES: [(&str, &[&str]); 3] = [
    ("Docker", &["/usr/bin/dockerd", "/etc/docker", "/var/lib/docker", "/var/snap/docker"]),
    ("Podman", &["/usr/bin/podman", "/usr/local/bin/podman"]),
    ("nerdctl", &["/usr/bin/nerdctl", "/usr/local/bin/nerdctl"]),
];

/// A runtime on this host that drops the nameservers which its containers cannot reach, and gives
/// them 8.8.8.8 if none is left.
pub fn container_runtime(root: &Root) -> Option<&'static str> {
    let docker = Unit::read(root, "docker").unwrap_or_default().command;
    let names_servers = |file| {
        let config = root.read(file).ok().flatten().unwrap_or_default();
        serde_json::from_slice::<Value>(&config).is_ok_and(|config| config["dns"][0].is_string())
    };
    let docker_has_servers =
        docker.last("dns").is_some() || DOCKER_CONFIGS.into_iter().any(names_servers);
    let found = RUNTIMES.into_iter().find(|&(name, files)| {
        let has_files = files.iter().any(|file| root.exists(file));
        match name {
            "Docker" => (has_files || !docker.0.is_empty()) && !docker_has_servers,
            _ => has_files,
        }
    });
    found.map(|(name, _)| name)
}
