//! Where `install` puts things.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

pub const BINARY: &str = "/usr/local/bin/unloop";
pub const COREFILE: &str = "/etc/unloop/Corefile";
pub const UNIT: &str = "/etc/systemd/system/unloop.service";
/// The link that `systemctl enable` would make.
pub const ENABLING_LINK: &str = "/etc/systemd/system/multi-user.target.wants/unloop.service";

/// The resolv.conf that the kubelet gives CoreDNS in place of the host's. It names only unloop.
pub const KUBELET_RESOLV_CONF: &str = "/etc/unloop/resolv.conf";

/// The drop-in for `config.yaml.d` of k3s or RKE2, where the file that sorts last wins.
pub const DROP_IN_NAME: &str = "zz-unloop.yaml";

/// Where unloop listens if pods or containers may ask it, unless told otherwise.
pub const NODE_ADDRESS: Ipv4Addr = Ipv4Addr::new(169, 254, 53, 53);

/// The same where pods have no IPv4. It is unique local, as IPv6 does not route link-local.
pub const NODE_IPV6_ADDRESS: Ipv6Addr = Ipv6Addr::new(0xfd75, 0x6e6c, 0x6f6f, 0, 0, 0, 0, 0x53);

pub fn is_node_address(ip: IpAddr) -> bool {
    ip == NODE_ADDRESS || ip == NODE_IPV6_ADDRESS
}

/// Where the Debian package puts the binary.
pub(super) const PACKAGED_BINARY: &str = "/usr/bin/unloop";

/// Root trusts the manifest, so it is kept out of the state directory, which the service can write.
pub const MANIFEST: &str = "/etc/unloop/installed.json";

/// Holds the files that `install` replaced.
pub(super) const REPLACED_DIR: &str = "/etc/unloop/replaced";
