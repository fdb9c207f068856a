//! Takes a whole cluster off a lab's hosts.

use cluster_core::{model::secret::SecretName, sites::provider::Data, spec::Source};
use cluster_host::engine::{Manifest, Plan};
use cluster_playbook::{
    checks::{Relation, cloned_controller},
    features::{self, backups::kept_copies},
    slurm::{Job, count_tasks},
};

use super::{
    consent::departing_containers,
    departures::{Departure, clean, departure, plan_departures, removal_plan},
};
use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        disruption::{approve_latest_jobs, count_jobs, ending},
        hosts::{Live, Machine, absent_hosts, host_failed},
        slurmctld::Snapshot,
        successor::{Successor, find_successor},
    },
    store::record::Record,
};

/// Stops the daemons, and takes back all that the manifests list.
pub(crate) async fn remove_cluster(
    session: &mut Session<'_>,
    spec: &Spec,
    mut machines: Vec<Machine>,
    data: Data,
) -> OrStop {
    machines.sort_by_key(|machine| !machine.is_controller());
    let successor = find_successor(&machines).await;
    if let Some(Successor { address, .. }) = &successor {
        machines.truncate(1);
        let message = format!(
            "the nodes now have another controller, at {address}, so only this host is cleaned"
        );
        session.found([Finding::info(Code::Kept, message).on(machines[0].host.label())]);
    }
    let Some(Machine { live: Some(controller), .. }) = machines.first() else {
        return Err(Stop::Reported);
    };
    let record = controller.record.as_ref();
    if let Some(record) = record.filter(|record| record.name != spec.name) {
        let message = format!("this host runs the cluster `{}`, not `{}`", record.name, spec.name);
        let finding =
            Finding::error(Code::ForeignCluster, message).remedy("check `name` and the hosts");
        return Err(finding.on(&controller.remote.label).into());
    }
    let other_backend = record.and_then(|record| record.recorded().other_backend(spec));
    // A first `up` with a cloud may have ended before the record had that.
    session.report_or_stop(other_backend.filter(|_| {
        !spec.is_hybrid() || record.is_some_and(|it| it.spec().ssh.hosts.is_empty())
    }))?;
    if let Relation::Clone(original) =
        Relation::of(&machines[0].probed(), record.map(Record::recorded))
    {
        return Err(cloned_controller(original).on(&controller.remote.label).into());
    }
    session.report.cluster = Some(spec.name.clone());
    let data_directories = features::data_directories(&spec.name, &controller.facts);
    let to_delete = if data == Data::Delete { data_directories.as_slice() } else { &[] };

    let (mut departures, mut failures) =
        plan_listed(session, spec, record, &machines, to_delete, data).await;
    if failures.contains(&Code::AdminLockout) {
        return Err(Stop::Reported);
    }
    failures.extend(machines.iter().filter_map(|it| it.failure));
    if let Some(record) = record.filter(|_| successor.is_none()) {
        let unlisted = absent_hosts(record, &machines).into_iter().cloned().collect();
        let listed: Vec<_> =
            machines.iter().filter_map(|m| Some(m.live.as_ref()?.facts.boot_id.as_str())).collect();
        departures.extend(plan_departures(session, spec, record, unlisted, &listed).await);
    }
    if departures.is_empty() && record.is_none() {
        return Ok(());
    }

    let names: Vec<_> =
        machines.iter().filter_map(|it| it.live.as_ref()?.facts.node_name.as_deref()).collect();
    let look = async || {
        // A controller too broken to list its jobs must still be removable. A node asks its controller.
        let snapshot = Snapshot::as_seen_from(&controller.remote, record.is_some()).await;
        let mut jobs = snapshot.map(|it| it.jobs).unwrap_or_default();
        jobs.retain(|job| {
            record.is_some() || job.nodes.iter().any(|it| names.contains(&it.as_str()))
        });
        // To cancel its copies of them would end the other controller's jobs.
        jobs.retain(|_| successor.is_none());
        jobs
    };
    let containers = departing_containers(&departures).await;
    let mut jobs = look().await;
    let live = machines.iter().filter_map(|it| it.live.as_ref());
    let copies = Vec::from_iter(live.flat_map(|it| {
        let held = kept_copies(&it.facts).into_iter();
        held.filter_map(|(what, path)| Some((what?, format!("{path} on {}", it.remote.label))))
    }));
    let mut consent = session.approve(None).await?;
    if !session.may_end_jobs {
        let copies = copies.iter().filter(|_| data == Data::Delete);
        let copies = copies.map(|(what, place)| format!("{what} in {place}"));
        let deleted: Vec<_> = to_delete.iter().map(ToString::to_string).chain(copies).collect();
        let losses = losses(&departures, &jobs, &deleted);
        consent = session.approve(losses.into_iter().chain(containers)).await?;
        jobs = approve_latest_jobs(session, look).await?;
    }
    session.begin(consent);
    if !jobs.is_empty() {
        session.working(
            &controller.remote.label,
            &format!("ending {}", count_jobs(count_tasks(&jobs))),
        );
        let script = match record {
            Some(_) => Script::of(calls::slurm::cancel_jobs()),
            None => Script::of(calls::slurm::cancel_and_wait(jobs.iter().map(|it| &it.status.id))),
        };
        controller.remote.query("ending jobs", script).await?;
    }
    let cleaned = clean(session, &departures).await;

    // While any host may hold the key, the record is how the next `down` knows it for ours.
    let is_finished = failures.is_empty() && !cleaned.contains(&false) && !session.has_unclean_host;
    if record.is_some() && is_finished {
        let script = Script::strict().call(calls::batch::forget_record());
        controller.remote.query("removing the record", script).await?;
    }
    let kept_data =
        if record.is_some() && data == Data::Keep { data_directories.as_slice() } else { &[] };
    session.found(kept(controller, kept_data));
    session.found(
        copies
            .iter()
            .filter(|_| data == Data::Keep)
            .map(|(what, place)| Finding::info(Code::Kept, format!("{what} are kept in {place}"))),
    );
    let shares =
        join(spec.storage.iter().filter(|(_, s)| s.is_served()).map(|(path, _)| path), ", ");
    if record.is_some() && !shares.is_empty() {
        let message = format!("the files of {shares} stay on their server, and are never deleted");
        session.found([Finding::info(Code::Kept, message)]);
    }
    Ok(())
}

/// Also returns why the others can't be cleaned.
async fn plan_listed(
    session: &mut Session<'_>,
    spec: &Spec,
    record: Option<&Record>,
    machines: &[Machine],
    of_controller: &[HostPath],
    data: Data,
) -> (Vec<Departure>, Vec<Code>) {
    let is_ours = |manifest: &Manifest| match record {
        Some(record) => manifest.cluster_id == record.id,
        // The controller is gone or clean. A host that is named outright may be of any cluster.
        None => manifest.cluster_name == spec.name || spec.source != Source::File,
    };
    let live = machines.iter().filter_map(|machine| Some((&machine.host, machine.live.as_ref()?)));
    let plans = in_parallel(live, async |(host, live)| {
        let own = of_controller.iter().filter(|_| host.roles.contains(&Role::Controller)).cloned();
        let copies = kept_copies(&live.facts).into_iter().filter(|_| data == Data::Delete);
        let copies = copies.map(|(_, path)| path);
        let to_delete = &Vec::from_iter(own.chain(copies));
        let plan = match &live.manifest {
            // Another cluster's controller is taken down only as that cluster, with its nodes.
            Some(manifest) if !is_ours(manifest) || (record.is_none() && live.record.is_some()) => {
                let message = format!(
                    "it belongs to another cluster, named `{}`, and is left alone",
                    manifest.cluster_name
                );
                return (host, Err(Finding::error(Code::ForeignCluster, message).on(host.label())));
            }
            Some(_)
                if live.facts.traits.login_key_is_ours || live.facts.traits.login_sudo_is_ours =>
            {
                let login = &live.facts.accounts.login;
                let message = format!(
                    "you log in here as `{login}`, whose SSH key or sudo rights would be removed with the cluster"
                );
                Err(Finding::error(Code::AdminLockout, message)
                    .remedy("log in as another admin")
                    .on(host.label()))
            }
            Some(manifest) => removal_plan(&live.remote, manifest, to_delete).await.map(Some),
            None => Ok((!to_delete.is_empty()).then(|| Plan::deleting(to_delete))),
        };
        (host, plan.map(|plan| plan.map(|plan| departure(host, record, live, plan))))
    });
    let (mut departures, mut failures) = (Vec::new(), Vec::new());
    for (host, result) in plans.await {
        match result {
            Ok(Some(departure)) => departures.push(departure),
            Ok(None) => session.finished(&host.label(), true),
            Err(finding) => failures.extend(host_failed(session, host, finding)),
        }
    }
    (departures, failures)
}

fn losses(departures: &[Departure], jobs: &[Job], to_delete: &[String]) -> Vec<Loss> {
    let hosts = hostlist::fold(departures.iter().map(|departure| &departure.name));
    let mut losses = vec![Loss::serious(
        LossKind::Node,
        format!("stops Slurm and removes the cluster from {hosts}"),
    )];
    losses.extend(ending(jobs));
    if !to_delete.is_empty() {
        losses.push(Loss::serious(LossKind::Data, format!("deletes {}", join(to_delete, ", "))));
    }
    losses
}

fn kept(controller: &Live, data: &[HostPath]) -> Vec<Finding> {
    let mut findings = Vec::new();
    if !data.is_empty() {
        let finding = Finding::info(
            Code::Kept,
            format!("the cluster's data is kept in {}", join(data, ", ")),
        );
        findings.push(finding.remedy("`cluster down --delete-data` deletes it"));
    }
    let key = SecretName::MungeKey.path();
    if controller.record.is_some()
        && controller.manifest.as_ref().is_some_and(|m| m.found_file(&key))
    {
        findings.push(Finding::info(
            Code::Kept,
            format!("{key} is kept: it was here before the cluster"),
        ));
    }
    findings.into_iter().map(|finding| finding.on(&controller.remote.label)).collect()
}
