//! The second round, and the taking back of a config that Slurm will not run with.

use cluster_host::system::units::SLURMCTLD;
use cluster_playbook::features::steward;

use super::{
    RollbackLog,
    hosts::Hosts,
    target::{Member, Round, Target},
};
use crate::{
    prelude::*,
    session::{OrStop, Session, Stop},
    store::{people_copy::PeopleCopy, record::Record, revisions::Revisions},
};

/// The controller goes first, since the others fetch their config from it as they start.
pub(super) async fn configure(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    log: &mut RollbackLog,
    target: &Target,
    record: &mut Record,
) -> OrStop {
    hosts.load_secrets(target, Round::Whole).await?;
    // These have a copy of the config, and so go last.
    let only_logs_in = |it: &&Member| it.node.roles.iter().all(|role| *role == Role::Login);
    let (logins, nodes): (Vec<_>, Vec<_>) = target.others.iter().partition(only_logs_in);
    let (controller, plan, old) =
        (&target.controller.remote, &target.controller.whole, record.clone());
    if !old.nodes.is_empty() && plan.starts(SLURMCTLD) {
        // A run that was killed may have made the change, and the copy.
        let mut script = Script::strict();
        if plan.reconfigures(SLURMCTLD) {
            script = script.call(calls::take_back::keep_slurm_config());
        }
        let answer = controller
            .query("keeping the old config", script.call(calls::take_back::show_kept_config()))
            .await;
        log.has_old_config = answer?.section("kept").is_some();
    }
    if old.nodes.iter().any(|node| node.elastic.is_some()) && !plan.is_empty() {
        let script = Script::strict().call(calls::take_back::keep_copy(steward::MATERIALS));
        controller.query("keeping the old config", script).await?;
        log.has_old_materials = true;
    }
    if hosts.apply(session, [&target.controller], Round::Whole).await.is_err() {
        if hosts.failure(&target.controller) == Some(Code::DaemonFailed) {
            take_back(session, hosts, log, &old, &target.controller, &[]).await?;
        } else if hosts.failure(&target.controller) == Some(Code::ConfigRejected) {
            log.take_steward_back(session, controller, &old).await?;
            log.reopen(session, controller).await?;
        }
        return Err(Stop::Reported);
    }
    record.update(&target.cluster)?;
    if let Some(file) = &session.context.file {
        record.sign(file, &session.context.who);
    }
    if record.revision != old.revision || !old.has_stored_revision() {
        let Cluster { spec, materials, .. } = &target.cluster;
        let earlier = Revisions::fetch(controller, &old).await?;
        let author = session.context.author();
        earlier.add(controller, record.revision, author, spec, materials).await?;
    }
    copy_people(session, target, record, record.revision != old.revision).await;
    hosts.save_record(session, record, controller).await?;
    hosts.apply(session, nodes.iter().copied(), Round::Whole).await?;
    let mut old_nodes = nodes.iter().filter(|member| computed(&old, member)).peekable();
    if old_nodes.peek().is_some()
        && old_nodes.all(|member| hosts.failure(member) == Some(Code::DaemonFailed))
    {
        take_back(session, hosts, log, &old, &target.controller, &nodes).await?;
    }
    hosts.apply(session, logins, Round::Whole).await
}

/// Comes before the record is saved, so that the run after a killed one does it again.
async fn copy_people(
    session: &mut Session<'_>,
    target: &Target,
    record: &Record,
    is_new_config: bool,
) {
    let copy = PeopleCopy::new(&target.cluster, record.revision);
    let lasting = target.others.iter().filter(|it| it.node.elastic.is_none());
    let due = lasting.filter(|it| is_new_config || !it.whole.is_empty());
    let results = in_parallel(due, async |member| copy.save(&member.remote).await).await;
    // Only a restore reads it, and takes the newest that any node has.
    let failures = results.into_iter().filter_map(Result::err);
    session.found(failures.map(|it| Finding { level: Level::Warning, ..it }));
}

/// Puts the old config back and stops the run, unless there is no old config to go back to.
async fn take_back(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    log: &mut RollbackLog,
    old: &Record,
    controller: &Member,
    others: &[&Member],
) -> OrStop {
    if !log.has_old_config {
        return Ok(());
    }
    let nodes =
        [controller].into_iter().chain(others.iter().copied()).filter(|it| computed(old, it));
    let (nodes, controller) = (nodes.map(|it| it.remote.clone()).collect(), &controller.remote);
    log.take_config_back(session, controller, nodes).await?;
    hosts.save_record(session, old, controller).await?;
    log.take_steward_back(session, controller, old).await?;
    let message =
        "Slurm would not start with the new config, so the cluster goes on with the old one";
    let finding = Finding::error(Code::ConfigRejected, message).about(hosts.spec, "slurm.settings");
    Err(finding.remedy("correct what the log above names, and run the command again").into())
}

fn computed(record: &Record, member: &Member) -> bool {
    record.node(&member.node.name).is_some_and(|node| node.has(Role::Compute))
}
