//! One file per check. `docs/troubleshooting.md` has a section for each.

mod cidr_overlap;
mod cluster_dns_fails;
mod corefile_edit_will_revert;
mod dns_ip_outside_service_cidr;
mod dns_ip_taken;
mod dns_ip_unprotected;
mod dns_no_endpoints;
mod forward_shadowed;
mod loops;
mod name_not_found;
mod override_not_in_effect;
mod public_fallback;
mod resolv_conf_missing;
mod resolver_in_service_cidr;
mod resolver_loopback;
mod search_domain_swallows;
mod stale_pods;
mod too_many_nameservers;
mod unreachable_from_pods;
mod upstream_unreachable;
mod upstreams_disagree;

use super::{Facts, Notes};
use crate::ops::discovery::Fact;

/// An error means that the check could not finish. Its findings until then are still reported.
pub(super) type Check = fn(&Facts, &mut Notes) -> Fact<()>;

/// Causes come before their effects, and findings of one severity are reported in this order.
pub(super) const ALL: [(&str, Check); 21] = [
    ("resolv-conf-missing", resolv_conf_missing::check),
    ("dns-ip-taken", dns_ip_taken::check),
    ("dns-ip-outside-service-cidr", dns_ip_outside_service_cidr::check),
    ("cidr-overlap", cidr_overlap::check),
    ("resolver-in-service-cidr", resolver_in_service_cidr::check),
    ("resolver-loopback", resolver_loopback::check),
    ("loop", loops::check),
    ("dns-no-endpoints", dns_no_endpoints::check),
    ("upstream-unreachable", upstream_unreachable::check),
    ("unreachable-from-pods", unreachable_from_pods::check),
    ("public-fallback", public_fallback::check),
    ("override-not-in-effect", override_not_in_effect::check),
    ("stale-pods", stale_pods::check),
    ("cluster-dns-fails", cluster_dns_fails::check),
    ("forward-shadowed", forward_shadowed::check),
    ("upstreams-disagree", upstreams_disagree::check),
    ("search-domain-swallows", search_domain_swallows::check),
    ("name-not-found", name_not_found::check),
    ("corefile-edit-will-revert", corefile_edit_will_revert::check),
    ("too-many-nameservers", too_many_nameservers::check),
    ("dns-ip-unprotected", dns_ip_unprotected::check),
];
