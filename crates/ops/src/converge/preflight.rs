//! Leaves out, before any change, the hosts on which the changes would fail.

use cluster_host::engine;

use super::{
    hosts::Hosts,
    target::{Target, find_target},
};
use crate::{
    prelude::*,
    session::{OrStop, Session, Stop, hosts::soften_if_elastic},
};

/// The options that name a program, and where Slurm runs it.
const PROGRAMS: [(&str, Role); 7] = [
    ("Prolog", Role::Compute),
    ("Epilog", Role::Compute),
    ("TaskProlog", Role::Compute),
    ("TaskEpilog", Role::Compute),
    ("HealthCheckProgram", Role::Compute),
    ("PrologSlurmctld", Role::Controller),
    ("EpilogSlurmctld", Role::Controller),
];

pub(super) async fn checked_target(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
) -> OrStop<Target> {
    let target = find_target(session, hosts).await?;
    let checks = in_parallel(target.members(), async |member| {
        engine::preflight(&member.remote, &member.whole, &programs(hosts.spec, &member.node)).await
    });
    let checks = checks.await;
    let (mut unfit, mut is_blocked) = (Vec::new(), false);
    for (member, result) in target.members().zip(checks) {
        let findings = result.unwrap_or_else(|finding| {
            unfit.push(member.index);
            vec![soften_if_elastic(session, &hosts.machines[member.index].host, finding)]
        });
        for mut finding in findings {
            if session.context.policy.fails(&finding) {
                unfit.push(member.index);
                // Whoever lowers the failure level wants nothing done while such a finding stands.
                is_blocked |= !finding.is_error();
            }
            if finding.code == Code::ConfigRejected {
                finding = finding.about(hosts.spec, "slurm.settings");
            }
            session.found([finding]);
        }
    }
    if unfit.is_empty() {
        return Ok(target);
    }
    unfit.into_iter().try_for_each(|index| hosts.drop_host(session, index, None))?;
    if is_blocked { Err(Stop::Reported) } else { find_target(session, hosts).await }
}

fn programs<'a>(spec: &'a Spec, node: &Node) -> Vec<&'a str> {
    let paths = PROGRAMS.iter().filter(|(_, role)| node.has(*role));
    let paths = paths.filter_map(|(key, _)| spec.slurm.settings.get(key));
    // Slurm also takes a pattern, and a name beside slurm.conf.
    paths.filter(|path| path.starts_with('/') && !path.contains(['*', '?', '['])).collect()
}
