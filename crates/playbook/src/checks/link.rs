//! Whether a lab can be joined to the cloud that its config names.

use std::net::Ipv4Addr;

use cluster_core::{
    model::{
        finding::{Code, Finding, Level},
        slurm_version::Version,
    },
    sites::provider::Inventory,
    spec::{Spec, UserDirectory},
};
use cluster_host::facts::{Facts, KnownNetwork};
use ipnet::Ipv4Net;

use super::{ProbedHost, Reference};
use crate::features::link::DEVICE;

/// That of the default image.
pub(super) const USUAL_SLURM: Version = Version(23, 11);

/// An error here keeps the whole run from beginning, and comes before anything is billed.
pub(super) fn check(
    reference: &Reference,
    inventory: &Inventory,
    hosts: &[ProbedHost],
) -> Vec<Finding> {
    let spec = reference.spec;
    let Some(link) = spec.link().filter(|_| !spec.is_for_steward) else { return Vec::new() };
    let lab = hosts.iter().filter(|it| it.host.instance.is_none());
    let lab: Vec<_> = lab.filter_map(|it| Some((it.host, it.facts?))).collect();
    let mut findings = Vec::from_iter(unreached_cloud(reference, inventory));
    let free = free_network(lab.iter().map(|(_, facts)| *facts));
    for (host, facts) in &lab {
        let overlap = overlap(link.network, facts).map(|it| it.remedy(&free));
        findings.extend(overlap.map(|it| it.about(spec, "aws.network").on(host.label())));
        if host.address.is_some_and(|it| it.is_loopback()) {
            let finding =
                Finding::error(Code::NoAddress, "cloud nodes can't reach a loopback `address`");
            findings.push(finding.remedy("leave `address` out").on(host.label()));
        }
    }
    findings.extend(reference.controller.into_iter().flat_map(|it| unfit_controller(spec, it)));
    if spec.users.directory == UserDirectory::Files && spec.users.accounts.is_empty() {
        let message =
            "cloud nodes have only the people that the config lists, and the config lists none";
        let finding = Finding::warning(Code::MissingKey, message).about(spec, "backend");
        findings
            .push(finding.remedy(
                "list the people under `users.accounts`; everyone keeps their present uid",
            ));
    }
    findings
}

fn unreached_cloud(reference: &Reference, inventory: &Inventory) -> Option<Finding> {
    let cause = inventory.cloud_failure.clone()?;
    if reference.record.is_some_and(|it| it.spec.has_same_cloud(reference.spec)) {
        return inventory.left_out_warning();
    }
    let message =
        format!("the config changes the cloud's part of the cluster, and {}", cause.message);
    // With no controller to ask, it is not known what changes.
    reference.controller.map(|_| Finding { level: Level::Error, message, ..cause })
}

fn own_networks(facts: &Facts) -> impl Iterator<Item = KnownNetwork> {
    let addresses = facts.addresses.iter().map(|it| KnownNetwork {
        network: it.ip.into(),
        interface: it.interface.clone(),
        is_on_link: true,
    });
    facts.networks.iter().filter(|it| it.interface != DEVICE).cloned().chain(addresses)
}

/// A route for a whole campus, such as 10.0.0.0/8, does not say that any of `cloud` is in use.
fn overlap(cloud: Ipv4Net, facts: &Facts) -> Option<Finding> {
    let is_certain = |it: &KnownNetwork| it.is_on_link || cloud.contains(&it.network);
    let overlapping =
        own_networks(facts).filter(|it| cloud.contains(&it.network) || it.network.contains(&cloud));
    let worst = overlapping.min_by_key(|it| !is_certain(it))?;
    let (KnownNetwork { network, interface, .. }, level) =
        (&worst, if is_certain(&worst) { Level::Error } else { Level::Warning });
    let place = if interface.is_empty() { String::new() } else { format!(" on {interface}") };
    let message = format!(
        "the cloud's network {cloud} overlaps this host's {network}{place}, and would make the machines there unreachable"
    );
    Some(Finding::new(level, Code::NetworkOverlap, message))
}

/// The remedy for an overlap.
fn free_network<'a>(lab: impl Iterator<Item = &'a Facts> + Clone) -> String {
    let starts =
        (188..=255).map(|second| (10, second)).chain((24..=31).map(|second| (172, second)));
    let mut networks =
        starts.map(|(first, second)| Ipv4Net::new_assert(Ipv4Addr::new(first, second, 0, 0), 16));
    match networks.find(|network| lab.clone().all(|facts| overlap(*network, facts).is_none())) {
        Some(free) => format!("no host uses {free}, so write `network: {free}` under `aws`"),
        None => "set `aws.network` to a private /16 that the lab does not use".into(),
    }
}

fn unfit_controller(spec: &Spec, controller: &Facts) -> Vec<Finding> {
    let usual = spec.pool_nodes().find(|it| it.is_template && spec.has_usual_image(it.group));
    let too_old = controller.slurm.filter(|it| !it.accepts(USUAL_SLURM)).zip(usual).map(|(slurm, node)| {
        let message = format!("the controller's Slurm {slurm} can't talk to the Slurm {USUAL_SLURM} of the image of `{}`", node.group);
        let remedy = format!("run Ubuntu 24.04 or Debian 13 on the controller, or give the group an `ami` of {}", controller.os_name);
        Finding::error(Code::SlurmVersion, message).about(spec, "aws.groups").remedy(remedy)
    });
    let keyless = controller.sshd.as_ref().and_then(|it| it.stewards_key()).is_none().then(|| {
        let message = "the controller has no ed25519 host key, which it needs to log in to the cloud's machines";
        Finding::error(Code::SshSettings, message).remedy("on the controller, run `sudo ssh-keygen -A`")
    });
    too_old.into_iter().chain(keyless).collect()
}

#[cfg(test)]
mod tests {
    use cluster_host::fixtures::facts_with;

    use super::*;

    #[test]
    fn a_network_in_use_is_refused_and_a_campus_route_only_warns() {
        let cloud = "10.188.0.0/16".parse().unwrap();
        for (route, level) in [
            ("docker0 0000BC0A 00000000 1 0 0 0 0000FFFF", Some(Level::Error)),
            ("tun0 0005BC0A 0101A8C0 3 0 0 0 00FFFFFF", Some(Level::Error)),
            ("eno1 0000000A 00000000 1 0 0 0 000000FF", Some(Level::Error)),
            ("eno1 0000000A 0101A8C0 3 0 0 0 000000FF", Some(Level::Warning)),
            ("eno1 00000000 0101A8C0 3 0 0 0 00000000", None),
            ("cluster0 0000BC0A 00000000 1 0 0 0 0000FFFF", None),
        ] {
            let facts = facts_with(1, &[("routes", route)]);
            assert_eq!(overlap(cloud, &facts).map(|it| it.level), level, "{route}");
        }
        let campus = facts_with(1, &[("routes", "eno1 0000000A 0101A8C0 3 0 0 0 000000FF")]);
        assert!(free_network([&campus].into_iter()).contains("`network: 172.24.0.0/16`"));
    }
}
