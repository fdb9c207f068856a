//! `up`, and `plan`, which is `up` as far as the first change.

use std::collections::BTreeSet;

use super::{
    Context, Report, Run, Stopped, cloud,
    converge::Up,
    fleet, image,
    inspect::Supplies,
    installed::{Installed, require_known},
    steward::Program,
};
use crate::{
    checks,
    engine::Lock,
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Level},
        hostlist,
    },
    sites::provider::{Cloud, Proposal},
    spec::{Host, Role, Spec, inputs::materials},
};

/// What can be said of `spec` with no host at hand, beyond what reading it has found.
pub async fn validate(spec: &Spec) -> Vec<Finding> {
    // The hosts might have a Slurm that is newer than any that we know.
    let settings = checks::unreadable_settings(spec).into_iter();
    let settings =
        settings.map(|it| Finding { level: Level::Warning, code: Code::UnknownOption, ..it });
    settings.chain(materials::check(spec).await).collect()
}

/// Checks the hosts and reports what `up` would change. Writes nothing.
pub async fn plan(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    let _ = dry_run(&mut run, spec).await;
    run.finish()
}

/// Creates the cluster, or brings it into line with `spec`.
pub async fn up(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    bring_up(&mut run).await;
    run.finish()
}

pub(super) async fn bring_up(run: &mut Run<'_>) {
    let (context, spec, mut lock) = (run.context, run.spec, None);
    let _ = locked_run(run, spec, &mut lock).await;
    if let Some(cloud) = context.provider.cloud() {
        run.report.changes.splice(..0, cloud.take_changes());
    }
    if context.options.roll_back && run.needs_rolling_back() {
        let _ = run.roll_back(&mut lock).await;
    }
    if let Some(lock) = lock {
        lock.release().await;
    }
    if let Some(cloud) = context.provider.cloud()
        && run.went_on
        && run.report.findings.iter().any(Finding::is_error)
    {
        let remedy = "`cluster up` goes on from here, and `cluster down` removes it";
        run.tell_bill(cloud, spec, remedy).await;
    }
}

async fn proposed(run: &mut Run<'_>, spec: &Spec) -> Result<(Spec, Supplies, Proposal), Stopped> {
    let provider = run.context.provider;
    run.heed(provider.check(spec).await)?;
    let mut spec = run.or_stop(fleet::completed(run.context, spec).await)?;
    spec.scope.adopt = run.context.options.adopt;
    run.report.cluster = Some(spec.name.clone());
    // Before a cloud makes anything that costs money.
    let supplies = run.gather(&spec).await;
    let proposal = match provider.cloud() {
        Some(cloud) => cloud.plan(&spec).await,
        None => provider
            .find(&spec)
            .await
            .map(|inventory| Proposal { inventory, ..Proposal::default() }),
    };
    let mut proposal = run.or_stop(proposal)?;
    let architecture = fleet::architecture_of_controller(&proposal.inventory.hosts);
    let program = spec.has_steward().then(|| Program::read(&spec, architecture)).transpose();
    let unfit = program.as_ref().err().map(|it| it.clone().about(&spec, "aws.controller.binary"));
    run.heed(proposal.inventory.findings.iter().cloned().chain(unfit).collect())?;
    // Otherwise the controller's own release is asked, before anything changes.
    if !proposal.changes.is_empty() {
        run.heed(checks::unreadable_settings(&spec))?;
    }
    proposal.inventory.hosts.retain(|host| !host.is_waking());
    if !run.context.options.limit.is_empty() {
        spec.scope.limit = Some(run.or_stop(limit(run.context, &spec, &proposal).await)?);
        let note = Finding::info(Code::LeftOut, "`--limit` leaves the other nodes as they are");
        run.found([note.remedy("run `cluster up` without it soon, so that all have one config")]);
    }
    Ok((spec, Supplies { program: program.ok().flatten(), ..supplies? }, proposal))
}

/// All that the hosts in `--limit` are called.
async fn limit(
    context: &Context<'_>,
    spec: &Spec,
    proposal: &Proposal,
) -> crate::model::finding::Result<BTreeSet<String>> {
    let (wanted, hosts) = (&context.options.limit, &proposal.inventory.hosts);
    let recorded =
        Installed::open(context, spec, hosts).await.map(|it| it.hosts()).unwrap_or_default();
    let aliases = |host: &Host| {
        let twin =
            hosts.iter().chain(&recorded).filter(|other| other.login.is_same_place(&host.login));
        twin.map(Host::label).chain([host.login.host.to_string()]).collect::<Vec<_>>()
    };
    let mut groups: Vec<_> = hosts.iter().chain(&recorded).map(aliases).collect();
    groups.extend(proposal.surplus.iter().map(|name| vec![name.to_string()]));
    require_known(wanted, &Vec::from_iter(BTreeSet::from_iter(groups.concat())))?;
    let is_wanted = |names: &&Vec<String>| names.iter().any(|name| wanted.contains(name));
    let limit: BTreeSet<_> = groups.iter().filter(is_wanted).flatten().cloned().collect();
    let controller = fleet::controller_of(hosts).map(Host::label).unwrap_or_default();
    let nodes: BTreeSet<_> = groups.iter().flatten().filter(|name| **name != controller).collect();
    let outside = proposal.changes.iter().map(|change| &change.target);
    let outside: BTreeSet<_> =
        outside.filter(|name| nodes.contains(name) && !limit.contains(*name)).collect();
    if outside.is_empty() {
        return Ok(limit);
    }
    let message = format!("the config also changes the machines of {}", hostlist::fold(outside));
    Err(Finding::error(Code::RefusedChange, message)
        .remedy("add them to `--limit`, or leave it out"))
}

async fn dry_run(run: &mut Run<'_>, spec: &Spec) -> Result<(), Stopped> {
    let (spec, supplies, proposal) = proposed(run, spec).await?;
    run.report.changes.clone_from(&proposal.changes);
    cloud::ending(&proposal).mark(&mut run.report.changes);
    run.found(cloud::consequence(&proposal).as_deref().map(super::will_ask));

    let mut inventory = proposal.inventory.clone();
    let images = image::wanted(&spec, &supplies.materials, &inventory);
    run.report.changes.extend(images.into_iter().map(image::change));
    let mut unseen = Vec::new();
    for Host { name, instance, .. } in &mut inventory.hosts {
        let Some((name, instance)) = name.as_ref().zip(instance.as_mut()) else { continue };
        let is_new = instance.id.is_none()
            || instance.launch_key.is_some()
            || proposal.replaced.contains(name);
        if is_new {
            run.report.changes.push(Change::new(name, Action::Install, "the node's software"));
        }
        instance.running &= !is_new;
        unseen.extend((!instance.running).then(|| name.clone()));
    }
    if !unseen.is_empty() {
        let message = format!("what {} will need is known once it runs", hostlist::fold(unseen));
        run.found([Finding::info(Code::NotMeasuredYet, message)]);
    }
    let has_running = |role| inventory.hosts.iter().any(|h| h.roles.contains(&role) && !h.is_off());
    if !has_running(Role::Controller) || !(has_running(Role::Compute) || spec.is_elastic()) {
        return Ok(());
    }
    Up::survey(run, spec, supplies, inventory).await?.preview().await
}

async fn locked_run(
    run: &mut Run<'_>,
    spec: &Spec,
    lock: &mut Option<Lock>,
) -> Result<(), Stopped> {
    let (spec, supplies, proposal) = proposed(run, spec).await?;
    let cloud = run.context.provider.cloud();
    let mut inventory = proposal.inventory.clone();
    run.trail.begin(&spec, &inventory.hosts);
    let busy_cloud: Option<&dyn Cloud> = cloud.filter(|_| !proposal.changes.is_empty());
    if let Some(cloud) = busy_cloud {
        inventory = run.provision(cloud, &spec, &proposal, lock).await?;
        inventory.hosts.retain(|host| !host.is_waking());
    }
    if let Some(cloud) = cloud {
        run.receive(cloud, &spec, &mut inventory).await?;
    }
    if lock.is_none() {
        let hosts = inventory.hosts.iter().filter(|host| spec.scope.includes(host));
        *lock = run.lock(&hosts.cloned().collect::<Vec<_>>()).await?;
    }
    let (hosts, materials) = (inventory.hosts.clone(), supplies.materials.clone());
    let up = Up::survey(run, spec.clone(), supplies, inventory).await?;
    up.converge(lock.as_ref()).await?;
    run.report.describe_machines(&hosts);
    // A node that failed may still have a disk mounted that is about to be detached.
    let is_unfinished = |finding: &Finding| {
        finding.is_error()
            && ![Code::NoCapacity, Code::Quota, Code::NodeNotReady].contains(&finding.code)
    };
    let detaches = proposal.changes.iter().any(|change| change.action == Action::Detach);
    // An image that has a successor is let go of too.
    let has_new_image = !image::wanted(&spec, &materials, &proposal.inventory).is_empty();
    match busy_cloud.or(cloud.filter(|_| has_new_image)) {
        Some(cloud) if !(detaches && run.report.findings.iter().any(is_unfinished)) => {
            let pruned = cloud.prune(&spec).await;
            run.or_stop(pruned)
        }
        _ => Ok(()),
    }
}
