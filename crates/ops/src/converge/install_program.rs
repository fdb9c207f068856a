//! Puts `cluster` on the controller and the login nodes. Only a steward can't do without it.

use cluster_playbook::features::steward::PROGRAM;

use super::{
    hosts::Hosts,
    program::for_steward,
    target::{Member, Target},
};
use crate::{
    prelude::*,
    session::{OrStop, Session},
};

/// The changes that [`install_programs`] would make.
pub(super) async fn program_changes(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &Target,
) -> OrStop<Vec<Change>> {
    let due = in_parallel(target.members(), async |it| (it, due_action(hosts, it).await)).await;
    report_programs(session, hosts, due)
}

/// The first round has made a controller with a steward keep its credentials from its users.
pub(super) async fn install_programs(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &Target,
) -> OrStop {
    let done =
        in_parallel(target.members(), async |it| (it, change_program(session, hosts, it).await))
            .await;
    let changes = report_programs(session, hosts, done)?;
    session.report.changes.extend(changes);
    if !hosts.spec.has_steward() || hosts.spec.is_hybrid() {
        return Ok(());
    }
    let cloud = session.sites.provisioning()?;
    Ok(cloud.grant_controller_role(hosts.spec).await?)
}

fn is_steward(hosts: &Hosts<'_>, member: &Member) -> bool {
    hosts.spec.has_steward() && member.node.has(Role::Controller)
}

async fn due_action(hosts: &Hosts<'_>, member: &Member) -> Result<Option<Action>> {
    let Some(live) = hosts.live(member) else { return Ok(None) };
    let found = live.facts.program_sample.as_ref();
    if !member.node.has(Role::Controller) && !member.node.has(Role::Login) {
        return Ok(found.map(|_| Action::Remove));
    }
    let (Some(program), is_steward) = (&hosts.inputs.program, is_steward(hosts, member)) else {
        return Ok(None);
    };
    if !is_steward && found.is_some_and(|found| program.sample().is_ok_and(|it| it == *found)) {
        return Ok(None);
    }
    Ok(program.is_due(&member.remote, is_steward).await?.then_some(Action::Install))
}

async fn change_program(
    session: &Session<'_>,
    hosts: &Hosts<'_>,
    member: &Member,
) -> Result<Option<Action>> {
    let Some(action) = due_action(hosts, member).await? else { return Ok(None) };
    session.working(&member.remote.label, &action.activity(&format!("file {PROGRAM}")));
    match hosts.inputs.program.as_ref().filter(|_| action == Action::Install) {
        Some(program) => program.install(&member.remote, is_steward(hosts, member)).await?,
        None => drop(
            member
                .remote
                .query(
                    "removing `cluster`",
                    Script::strict().call(calls::program::remove_program()),
                )
                .await?,
        ),
    }
    Ok(Some(action))
}

/// Reports the failures among `outcomes`, and returns the changes.
fn report_programs(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    outcomes: Vec<(&Member, Result<Option<Action>>)>,
) -> OrStop<Vec<Change>> {
    let mut changes = Vec::new();
    for (member, outcome) in outcomes {
        match outcome {
            Ok(action) => changes.extend(
                action.map(|it| Change::new(&member.node.name, it, format!("file {PROGRAM}"))),
            ),
            Err(finding) if is_steward(hosts, member) => {
                return Err(for_steward(finding).into());
            }
            Err(finding) if [Code::UnfitBinary, Code::SourceUnreadable].contains(&finding.code) => {
                let level =
                    if finding.code == Code::UnfitBinary { Level::Info } else { Level::Warning };
                let message = format!(
                    "the `cluster` command is not installed there for users: {}",
                    finding.message
                );
                session.found([Finding { level, message, ..finding }.on(&member.remote.label)]);
            }
            Err(finding) => hosts.drop_host(session, member.index, Some(finding))?,
        }
    }
    Ok(changes)
}
