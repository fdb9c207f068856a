//! `down`, and the cleaning of a host that has left the config.

use super::{
    Context, Report, Run, Stopped,
    fleet::{self, Live, Machine, in_parallel},
    interruption::count_jobs,
    status::Snapshot,
};
use crate::{
    engine::{self, Manifest, Observed, Plan, Secrets},
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        finding::{Code, Finding},
        hostlist,
        names::{HostPath, join},
        secret::SecretName,
    },
    playbook,
    sites::{provider::Data, transport::Privilege},
    spec::{Host, Login, Role, Source, Spec},
    store::record::Record,
};

/// A host that is about to lose everything of ours.
pub(super) struct Departure {
    pub(super) login: Login,
    pub(super) name: String,
    pub(super) plan: Plan,
    remote: Remote,
}

/// Removes a cloud's machines. On others it stops the daemons and takes back all that the
/// manifests list; packages, accounts and shared files stay.
pub async fn down(context: &Context<'_>, spec: &Spec, data: Data) -> Report {
    let mut run = Run::new(context, spec);
    let _ = match context.provider.cloud() {
        Some(cloud) => run.destroy(cloud, spec, data).await,
        None => locked_run(&mut run, spec, data).await,
    };
    run.finish()
}

async fn locked_run(run: &mut Run<'_>, spec: &Spec, data: Data) -> Result<(), Stopped> {
    let spec = run.or_stop(fleet::completed(run.context, spec).await)?;
    let hosts = run.or_stop(run.context.provider.find(&spec).await)?.hosts;
    let lock = run.lock(&hosts).await?;
    let machines = run.survey(&spec, hosts).await;
    let Some(lock) = lock else { return Err(Stopped) };
    let result = remove(run, &spec, machines, data).await;
    lock.release().await;
    result
}

pub(super) async fn remove(
    run: &mut Run<'_>,
    spec: &Spec,
    mut machines: Vec<Machine>,
    data: Data,
) -> Result<(), Stopped> {
    machines.sort_by_key(|machine| !machine.host.roles.contains(&Role::Controller));
    let Some(Machine { live: Some(controller), .. }) = machines.first() else {
        return Err(Stopped);
    };
    let record = controller.facts.record.as_ref();
    if let Some(record) = record.filter(|record| record.name != spec.name) {
        let message = format!("this host runs the cluster `{}`, not `{}`", record.name, spec.name);
        let finding =
            Finding::error(Code::ForeignCluster, message).remedy("check `name` and the hosts");
        return run.or_stop(Err(finding.on(&controller.remote.label)));
    }
    run.heed(record.and_then(|record| record.other_backend(spec)).into_iter().collect())?;
    run.report.cluster = Some(spec.name.clone());
    let data_directories = playbook::data_directories(&spec.name, &controller.facts);
    let doomed = if data == Data::Delete { data_directories.as_slice() } else { &[] };

    let mut departures = plan_listed(run, spec, record, &machines, doomed).await;
    if run.report.findings.iter().any(|finding| finding.code == Code::AdminLockout) {
        return Err(Stopped);
    }
    if let Some(record) = record {
        let is_listed =
            |login: &&Login| machines.iter().any(|machine| machine.host.login.is_same_place(login));
        let unlisted = record.hosts.iter().filter(|login| !is_listed(login)).cloned().collect();
        let listed: Vec<_> =
            machines.iter().filter_map(|m| Some(m.live.as_ref()?.facts.boot_id.as_str())).collect();
        departures.extend(run.plan_departures(spec, record, unlisted, &listed).await);
    }
    if departures.is_empty() && record.is_none() {
        return Ok(());
    }

    // A controller too broken to list its jobs must still be removable.
    let snapshot = Snapshot::take(&controller.remote, Privilege::Root).await.ok().flatten();
    let jobs = snapshot.filter(|_| record.is_some()).map_or(0, |snapshot| snapshot.jobs.len());
    let consequence = consequence(&departures, jobs, doomed);
    if !run.confirmed {
        run.confirm(&consequence).await?;
    }
    run.went_on = true;
    if jobs > 0 {
        run.working(&controller.remote.label, &format!("ending {}", count_jobs(jobs)));
        run.or_stop(
            controller
                .remote
                .query("ending jobs", Script::new(script::SLURM).run("cancel_jobs"))
                .await,
        )?;
    }
    run.clean(&departures).await;

    // While any host may hold the key, the record is how the next `down` knows it for ours.
    let unfinished = |finding: &Finding| finding.is_error() || finding.code == Code::HostNotCleaned;
    if record.is_some() && !run.report.findings.iter().any(unfinished) {
        let script = Script::strict(script::APPLY).run("forget_record");
        run.or_stop(controller.remote.query("removing the record", script).await)?;
    }
    let kept_data =
        if record.is_some() && data == Data::Keep { data_directories.as_slice() } else { &[] };
    run.found(kept(controller, kept_data));
    let shares =
        join(spec.storage.iter().filter(|(_, s)| s.is_served()).map(|(path, _)| path), ", ");
    if record.is_some() && !shares.is_empty() {
        let message = format!("the files of {shares} stay on their server, and are never deleted");
        run.found([Finding::info(Code::Kept, message)]);
    }
    Ok(())
}

async fn plan_listed(
    run: &mut Run<'_>,
    spec: &Spec,
    record: Option<&Record>,
    machines: &[Machine],
    doomed: &[HostPath],
) -> Vec<Departure> {
    let is_ours = |manifest: &Manifest| match record {
        Some(record) => manifest.cluster_id == record.id,
        // The controller is gone or clean. A host that is named outright may be of any cluster.
        None => manifest.cluster_name == spec.name || spec.source != Source::File,
    };
    let live = machines.iter().filter_map(|machine| Some((&machine.host, machine.live.as_ref()?)));
    let plans = in_parallel(live, async |(host, live)| {
        let doomed = if host.roles.contains(&Role::Controller) { doomed } else { &[] };
        let plan = match &live.facts.manifest {
            // Another cluster's controller is taken down only as that cluster, with its nodes.
            Some(manifest)
                if !is_ours(manifest) || (record.is_none() && live.facts.record.is_some()) =>
            {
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
                    "you log in here as `{login}`, whose key or sudo goes with the cluster"
                );
                Err(Finding::error(Code::AdminLockout, message)
                    .remedy("log in as another admin")
                    .on(host.label()))
            }
            Some(manifest) => removal(&live.remote, manifest, doomed).await.map(Some),
            None => Ok((!doomed.is_empty()).then(|| Plan::deleting(doomed))),
        };
        (host, plan.map(|plan| plan.map(|plan| departure(host, record, live, plan))))
    });
    let mut departures = Vec::new();
    for (host, result) in plans.await {
        match result {
            Ok(Some(departure)) => departures.push(departure),
            Ok(None) => run.finished(&host.label(), true),
            Err(finding) => run.host_failed(host, finding),
        }
    }
    departures
}

async fn removal(
    remote: &Remote,
    manifest: &Manifest,
    data: &[HostPath],
) -> crate::model::finding::Result<Plan> {
    let observed: Observed = engine::observe(remote, [].iter(), manifest).await?;
    Ok(Plan::removing(manifest, &observed, data))
}

fn departure(host: &Host, record: Option<&Record>, live: &Live, plan: Plan) -> Departure {
    let recorded = record
        .and_then(|record| record.nodes.iter().find(|node| node.login.is_same_place(&host.login)));
    let name = recorded.map_or_else(|| host.label(), |node| node.name.to_string());
    Departure { login: host.login.clone(), name, plan, remote: live.remote.clone() }
}

fn consequence(departures: &[Departure], jobs: usize, doomed: &[HostPath]) -> String {
    let hosts = hostlist::fold(departures.iter().map(|departure| &departure.name));
    let mut text = format!("this stops Slurm and removes the cluster from {hosts}");
    if jobs > 0 {
        text += &format!(", and ends {}", count_jobs(jobs));
    }
    if !doomed.is_empty() {
        text += &format!(", and deletes {}", join(doomed, ", "));
    }
    text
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
    if controller.facts.record.is_some()
        && controller.facts.manifest.as_ref().is_some_and(|m| m.found_file(&key))
    {
        findings.push(Finding::info(
            Code::Kept,
            format!("{key} is kept: it was here before the cluster"),
        ));
    }
    findings.into_iter().map(|finding| finding.on(&controller.remote.label)).collect()
}

impl Run<'_> {
    /// Plans the cleaning of recorded hosts that the config does not list. `listed_boots` keeps
    /// a machine from being cleaned when only the way to it has changed.
    pub(super) async fn plan_departures(
        &mut self,
        spec: &Spec,
        record: &Record,
        logins: Vec<Login>,
        listed_boots: &[&str],
    ) -> Vec<Departure> {
        let context = self.context;
        let hosts: Vec<_> = logins.into_iter().map(|login| Host::new(login, [])).collect();
        let plans = in_parallel(&hosts, async |host| {
            let live = fleet::reach(context, spec, host).await?;
            let manifest =
                live.facts.manifest.as_ref().filter(|manifest| manifest.cluster_id == record.id);
            let Some(manifest) = manifest.filter(|_| !listed_boots.contains(&&*live.facts.boot_id))
            else {
                return Ok(None);
            };
            let plan = removal(&live.remote, manifest, &[]).await?;
            Ok(Some(departure(host, Some(record), &live, plan)))
        });
        let mut departures = Vec::new();
        for (host, result) in hosts.iter().zip(plans.await) {
            departures.extend(result.unwrap_or_else(|cause: Finding| {
                let message = format!(
                    "it has left the config, but may still hold the munge key: {}",
                    cause.message
                );
                let remedy = format!("if it comes back, run `cluster down --hosts {}`", host.login);
                self.host_failed(
                    host,
                    Finding::warning(Code::HostNotCleaned, message).remedy(remedy).on(host.label()),
                );
                None
            }));
        }
        departures
    }

    /// Says for each host whether it is clean now.
    pub(super) async fn clean(&mut self, departures: &[Departure]) -> Vec<bool> {
        let work: Vec<_> =
            departures.iter().map(|d| (&d.remote, d.name.clone(), &d.plan)).collect();
        self.unmount_remote(departures.iter().map(|it| (&it.remote, &it.plan))).await;
        let results = self.apply(&work, &Secrets::default()).await;
        let mut cleaned = Vec::new();
        for (departure, result) in departures.iter().zip(results) {
            let succeeded = self.or_stop(result).is_ok();
            self.finished(&departure.remote.label, succeeded);
            cleaned.push(succeeded);
        }
        cleaned
    }
}
