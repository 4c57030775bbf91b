//! Where `install` puts things.

use std::net::Ipv4Addr;

pub const BINARY: &str = "/usr/local/bin/unloop";
pub const COREFILE: &str = "/etc/unloop/Corefile";
pub const UNIT: &str = "/etc/systemd/system/unloop.service";

/// What the kubelet hands to CoreDNS in place of the host's file. It names only unloop.
pub const KUBELET_RESOLV_CONF: &str = "/etc/unloop/resolv.conf";

/// In `config.yaml.d` of k3s or RKE2, where the file that sorts last wins.
pub const DROP_IN_NAME: &str = "zz-unloop.yaml";

/// Where unloop listens on a cluster's node, unless told otherwise.
pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 53, 53);

/// Where the Debian package puts the binary.
pub(super) const PACKAGED_BINARY: &str = "/usr/bin/unloop";

/// What `install` changed. Root acts on it, so it cannot live in the service's state directory.
pub(super) const RECORD: &str = "/etc/unloop/installed.json";

/// Holds the files that `install` replaced.
pub(super) const REPLACED_DIR: &str = "/etc/unloop/replaced";
