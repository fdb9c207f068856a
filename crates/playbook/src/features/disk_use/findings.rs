//! Where quotas can't work, and whom a quota finds over it. `plan` needs both before anything is set up.

use cluster_core::spec::Quota;

use super::{Place, own_places, report::Report, wants_quotas};
use crate::features::prelude::*;

const NAMES_SHOWN: usize = 5;

pub(super) fn of_outside_shares(spec: &Spec) -> Option<Finding> {
    let is_wanted = |quota: Option<Quota>| quota != Some(Quota::None) && wants_quotas(spec);
    let shares = spec.storage.iter().filter(|(_, it)| !it.is_served() && is_wanted(it.quota));
    let homes = spec.homes();
    let is_fixed =
        shares.clone().any(|(path, it)| has_fixed_quota(spec, it.quota, homes.is_in(path)));
    let paths = join(shares.map(|(path, _)| path), ", ");
    (!paths.is_empty()).then(|| {
        no_quota(&paths, "no node of the cluster serves the files", is_fixed)
            .remedy("`cluster usage --disk` still shows who uses what; the server may have quotas of its own")
    })
}

fn has_fixed_quota(spec: &Spec, own: Option<Quota>, holds_homes: bool) -> bool {
    let people = spec.users.accounts.values().map(|it| it.quota).chain([spec.users.quota]);
    people.filter(|_| holds_homes).chain([own]).flatten().any(|it| it.size().is_some())
}

fn no_quota(paths: &str, cause: &str, is_warning: bool) -> Finding {
    let message = format!("nothing limits what a person writes in {paths}, since {cause}");
    if is_warning {
        Finding::warning(Code::GuardNotInForce, message)
    } else {
        Finding::info(Code::GuardNotInForce, message)
    }
}

pub(super) fn of_node(spec: &Spec, node: &Node, facts: &Facts) -> Vec<Finding> {
    let mut places = own_places(spec, node);
    places.retain(|it| wants_quotas(spec) && it.quota != Some(Quota::None));
    let report = Report::parse(&facts.disk_report);
    let mut found = Vec::from_iter(places.iter().filter_map(|it| people_over(spec, it, &report)));
    let mut by_cause = indexmap::IndexMap::<_, (Vec<&str>, bool)>::new();
    for Place { path, quota, holds_homes, .. } in &places {
        let (paths, is_fixed) = by_cause.entry(obstacle(facts, path.as_str())).or_default();
        paths.push(path.as_str());
        *is_fixed |= has_fixed_quota(spec, *quota, *holds_homes);
    }
    if wants_quotas(spec) {
        by_cause.entry(obstacle(facts, "/")).or_insert((vec!["/"], false));
    }
    for (obstacle, (paths, is_fixed)) in by_cause {
        let Some((cause, remedy)) = obstacle else { continue };
        let finding = no_quota(&paths.join(", "), &cause, is_fixed || remedy.is_some());
        found.push(
            finding.remedy(remedy.unwrap_or("`cluster usage --disk` still shows who uses what")),
        );
    }
    found
}

/// Why the disk of `path` can have no quotas, and what would give it some.
fn obstacle(facts: &Facts, path: &str) -> Option<(String, Option<&'static str>)> {
    let (kind, options) = facts.storage.file_system_of(path)?;
    match kind {
        _ if facts.traits.container => Some(("a container has no quotas".into(), None)),
        "ext3" | "ext4" if facts.traits.quota_format => None,
        "ext3" | "ext4" => Some((
            "the kernel lacks the module quota_v2".into(),
            Some(
                "on Ubuntu, add the kernel's extra modules to `packages`: `linux-modules-extra-aws` on AWS, or else `linux-image-generic`",
            ),
        )),
        "xfs" if options.split(',').any(|it| it == "usrquota") => None,
        "xfs" => Some((
            "XFS takes quotas only as it is mounted".into(),
            Some("mount the disk with the option `usrquota`"),
        )),
        other => Some((format!("`cluster` can set no quotas on {other}"), None)),
    }
}

fn people_over(spec: &Spec, place: &Place, report: &Report) -> Option<Finding> {
    let has_own = place.holds_homes || place.quota.is_some();
    let listed = report.uses.iter().map(|it| (&it.path, &it.user, it.used_mib));
    let counted = report.on_whole_disk.iter().map(|(path, user, mib)| (path, user, *mib));
    let here = listed.chain(counted).filter(|(path, ..)| *path == place.path.as_str());
    // The kernel's count comes later, and so wins.
    let used = indexmap::IndexMap::<_, _>::from_iter(here.map(|(_, user, mib)| (user, mib)));
    let over = used.into_iter().filter_map(|(user, mib)| {
        let own = spec.users.accounts.iter().find(|(name, _)| name.as_str() == user);
        let own = own.and_then(|(_, it)| it.quota).filter(|_| has_own);
        let quota = own.or(place.quota)?.size()?.mib();
        (mib > quota).then(|| format!("{user} ({mib} of {quota} MiB)"))
    });
    let mut over = Vec::from_iter(over);
    if over.len() > NAMES_SHOWN {
        let rest = over.split_off(NAMES_SHOWN).len();
        over.push(format!("{rest} more"));
    }
    (!over.is_empty()).then(|| {
        let message = format!("over their quota in {}: {}", place.path, over.join(", "));
        Finding::warning(Code::OverQuota, message)
            .remedy("ask them to delete files; for seven days after a quota is set, they can still write a tenth of it")
    })
}
