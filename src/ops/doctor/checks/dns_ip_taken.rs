//! Another Service holds the cluster DNS address.

use crate::ops::addresses::reservation::delete_command;
use crate::ops::discovery::Fact;
use crate::ops::doctor::{Facts, Notes, Severity, fixes};

pub(super) fn check(facts: &Facts, notes: &mut Notes) -> Fact<()> {
    let cluster = facts.site.cluster()?;
    let addresses = facts.site.dns_addresses()?;
    let to_reserve = fixes::addresses_to_reserve(&addresses);
    for address in addresses {
        let Some(holder) = cluster.holder(address)? else { continue };
        if cluster.is_dns_service(holder)? {
            continue;
        }
        let message = format!(
            "Service {} holds the cluster DNS address {address}, so the DNS Service cannot be \
             created there. An address cannot be changed: delete that Service, and create it again \
             without its clusterIP",
            holder.metadata
        );
        let reserve =
            format!("{}{to_reserve} --apply", cluster.kubeconfig.command("unloop reserve"));
        let mut fix = format!("{} && {reserve}", delete_command(cluster, holder));
        if let Some(create) =
            facts.site.node().ok().and_then(|it| fixes::create_dns_service(it, cluster))
        {
            fix = fixes::then(&fix, &create);
        }
        notes.add(Severity::Error, message, fix);
    }
    Ok(())
}
