//! `node forget`.

use cluster_host::{
    engine::{self, Manifest, Plan, Secrets},
    resource::{Resource, Service, ServiceState},
    stored,
    system::units::SLURMCTLD,
};
use cluster_playbook::{
    checks, features,
    slurm::{Config, Health},
};

use super::rotate_key::KeyHolders;
use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        batches::apply_plans,
        context::{Context, NodeChoice},
        disruption::{Disruption, drain_and_wait},
        hosts::reach,
        installed::Installed,
        report::Report,
        slurmctld::{Snapshot, running_slurm},
    },
    store::record::Record,
};

/// Drops nodes from Slurm and from the record, without logging in to them. They keep the munge key, so
/// the other nodes get a new one.
pub async fn forget_nodes(
    context: &Context<'_>,
    spec: &Spec,
    choice: &NodeChoice,
    end_jobs: bool,
) -> Report {
    Session::run(context, spec, async |session| forget(session, choice, end_jobs).await).await
}

async fn forget(session: &mut Session<'_>, choice: &NodeChoice, end_jobs: bool) -> OrStop {
    session.ends_jobs = end_jobs;
    let installed = Installed::open_locked(session).await?;
    let names = &installed.chosen(choice, |node| !node.has(Role::Controller));
    let nodes: Vec<_> = installed.named(names)?.into_iter().map(|(node, _)| node.clone()).collect();
    let mut staying = installed.hosts();
    staying.retain(|host| !names.contains(&host.label()));
    let Installed { controller, mut record, .. } = installed;
    let spec = record.spec();
    let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
    record.forget(&names)?;
    let serves = |name: &_| spec.storage.values().any(|share| share.server.as_ref() == Some(name));
    let refusal = if nodes.iter().any(|node| node.has(Role::Controller)) {
        Some((
            "the controller can't be forgotten",
            "to move it, use `cluster backup` and `cluster restore`",
        ))
    } else if nodes.iter().any(|node| node.machine.is_some() || node.elastic.is_some()) {
        Some((
            "a forgotten cloud node would go on being billed",
            "lower its group's `count`, and run `cluster up`",
        ))
    } else if names.iter().any(serves) {
        Some((
            "it serves a share",
            "take the share and the host out of the config, and run `cluster up`",
        ))
    } else {
        let computes = record.nodes.iter().any(|node| node.has(Role::Compute));
        (!computes)
            .then_some(("no node would be left to run jobs", "add another compute node first"))
    };
    let refusal = refusal
        .map(|(message, remedy)| Finding::error(Code::RefusedChange, message).remedy(remedy));
    session.report_or_stop(refusal)?;
    record.check_config().map_err(|cause| {
        let message = "the cluster's config can't do without these nodes";
        Finding { log: cause.log, ..Finding::error(Code::RefusedChange, message) }
            .remedy("take them out of the config, and run `cluster up` first")
    })?;
    let kept = &record.safekeeping;
    let named = spec.backups.as_ref().and_then(|it| it.to.as_ref());
    let kept = [
        ("the copies of the backups", kept.backups_on.as_ref().or(named), Code::OldBackup),
        ("the snapshots of people's files", kept.snapshots_on.as_ref(), Code::SnapshotFailed),
    ];
    session.found(kept.into_iter().filter_map(|(what, node, code)| {
        let message = format!("`{}` has {what}", node.filter(|it| names.contains(it))?);
        Some(
            Finding::warning(code, message)
                .remedy("run `cluster up`, which chooses another node for new ones"),
        )
    }));
    let cluster = checks::recorded(record.recorded(), spec).ok_or(Stop::Reported)?;

    let (snapshot, places) = (running_slurm(&controller).await?, Disruption::removing(&names));
    let mut losses = places.losses(Some(&snapshot), session.ends_jobs);
    if !names.is_empty() {
        let message = format!("forgets {}", hostlist::fold(&names));
        // A script that names its nodes outright means them.
        losses.push(Loss::new(LossKind::Node, message, *choice == NodeChoice::All));
    }
    let holders = match names.is_empty() {
        true => None,
        false => Some(key_holders(session, &record, &staying, &snapshot).await?),
    };
    losses.extend(holders.as_ref().and_then(KeyHolders::loss));
    let consent = session.approve(losses).await?;
    session.begin(consent);
    drain_and_wait(session, &controller, &places).await?;
    let plan = serving(&controller, &Config::new(&cluster)).await?;
    let results = apply_plans(
        session,
        &[(&controller, controller.label.clone(), &plan)],
        &Secrets::default(),
    )
    .await;
    session.report_or_stop(results.into_iter().filter_map(Result::err))?;
    // Before the record, so that a run which is cut short can be run again.
    if let Some(holders) = holders {
        holders.stage_new_key(session).await?;
        holders.switch_keys(session).await?;
    }
    record.save(&controller).await?;
    for node in nodes {
        session.report.changes.push(Change::new(&node.name, Action::Forget, "node"));
        let is_listed =
            session.spec.ssh.hosts.iter().any(|host| host.login.is_same_place(&node.login));
        let mut remedy =
            format!("if the host comes back, run `cluster down --hosts {}`", node.login);
        if is_listed {
            remedy = format!(
                "take the host out of the config, so that `up` does not add it again; {remedy}"
            );
        }
        session.found([Finding::warning(
            Code::HostNotCleaned,
            "it keeps the files of `cluster`, but its munge key no longer works",
        )
        .remedy(remedy)
        .on(&node.name)]);
    }
    Ok(())
}

/// A node that works is not cut off for the sake of one that is gone. One that Slurm has lost too may be.
async fn key_holders(
    session: &mut Session<'_>,
    record: &Record,
    staying: &[Host],
    slurm: &Snapshot,
) -> OrStop<KeyHolders> {
    let spec = record.spec();
    let answers = in_parallel(staying, async |host| reach(session, &spec, host).await).await;
    let mut hosts = Vec::new();
    for (host, answer) in staying.iter().zip(answers) {
        let works =
            slurm.nodes.get(&host.label()).is_some_and(|it| it.health() != Health::NotReady);
        let live = match answer {
            Err(cause) if !works && !host.roles.contains(&Role::Controller) => {
                session.found([Finding { level: Level::Warning, ..cause }]);
                session.finished(&host.label(), false);
                None
            }
            answer => Some(answer?),
        };
        hosts.push((host.label(), live));
    }
    KeyHolders::new(record, hosts)
}

/// The plan that has the controller serve `config`.
async fn serving(controller: &Remote, config: &Config) -> Result<Plan> {
    let answer = controller
        .query("reading the manifest", Script::of(calls::common::show_state("manifest")))
        .await?;
    let missing = || {
        Finding::error(
            Code::NoCluster,
            "the controller has no manifest (the list of what `cluster` changed there)",
        )
        .remedy("run `cluster up`")
    };
    let manifest: Manifest = stored::read(&answer)?.ok_or_else(missing)?;
    let mut resources = features::served_files(config);
    let unit = SLURMCTLD.into();
    resources.push(Resource::Service(Service { unit, state: ServiceState::Running }));
    adding(controller, &manifest, &resources).await
}

/// The plan that gives the controller `resources`, none of which is a secret, and takes nothing back.
pub(super) async fn adding(
    controller: &Remote,
    manifest: &Manifest,
    resources: &[Resource],
) -> Result<Plan> {
    engine::plan_without_secrets(controller, resources.iter(), manifest, Plan::adding).await
}
