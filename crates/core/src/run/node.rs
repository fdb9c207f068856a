//! `node drain`, `node resume` and `node forget`.

use super::{
    Context, Report, Run, Stopped,
    installed::Installed,
    interruption::Disruption,
    status::{Snapshot, controller_stopped},
};
use crate::{
    checks,
    engine::{self, Baseline, Manifest, Plan, Secrets},
    host::{remote::Remote, script::Script},
    model::{
        change::{Action, Change},
        finding::{Code, Finding},
        hostlist,
    },
    playbook::{
        self,
        resource::{Resource, Service, ServiceState},
    },
    sites::transport::Privilege,
    slurm::Config,
    spec::{Role, Spec},
    store::record,
};

/// Lets no new job start on the nodes. `up` leaves that as it is.
pub async fn drain_nodes(
    context: &Context<'_>,
    spec: &Spec,
    names: &[String],
    reason: Option<&str>,
) -> Report {
    // Who did it comes first, so that no reason can pass for one of Slurm's own.
    let reason =
        format!("by {}{}", context.who, reason.map(|it| format!(": {it}")).unwrap_or_default());
    let reason = reason.replace(char::is_control, " ");
    let mut run = Run::new(context, spec);
    let _ = switch(&mut run, names, Some(&reason)).await;
    run.finish()
}

pub async fn resume_nodes(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    let mut run = Run::new(context, spec);
    let _ = switch(&mut run, names, None).await;
    run.finish()
}

/// Drains if there is a `reason`, and otherwise resumes.
async fn switch(run: &mut Run<'_>, names: &[String], reason: Option<&str>) -> Result<(), Stopped> {
    let installed = run.installed().await?;
    let (controller, nodes) = (&installed.controller, run.or_stop(installed.recorded(names))?);
    let snapshot = run.running_slurm(controller).await?;
    let mut changing = Vec::new();
    for node in &nodes {
        let Some(state) = snapshot.nodes.get(node.name.as_str()) else {
            return run.or_stop(Err(Finding::error(Code::Usage, "it runs no jobs").on(&node.name)));
        };
        changing.extend((reason.is_some() || state.is_out_of_service()).then_some(&node.name));
    }
    let list = hostlist::fold(&changing);
    let (action, function) = if reason.is_some() {
        (Action::Drain, "drain_nodes")
    } else {
        (Action::Resume, "resume_nodes")
    };
    if !changing.is_empty() {
        run.order_slurm(
            controller,
            &action.activity(&list),
            function,
            [&*list].into_iter().chain(reason),
        )
        .await?;
    }
    run.report.changes.extend(changing.iter().map(|name| Change::new(name, action, "node")));
    let nodes: Vec<_> = nodes.into_iter().cloned().collect();
    let snapshot = run.running_slurm(controller).await?;
    run.report.describe(&nodes, Some(&snapshot));
    Ok(())
}

/// Drops nodes from Slurm and from the record, without logging in to them.
pub async fn forget_nodes(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    let mut run = Run::new(context, spec);
    let _ = run.locked(async |run, installed| forget(run, installed, names).await).await;
    run.finish()
}

async fn forget(run: &mut Run<'_>, installed: Installed, names: &[String]) -> Result<(), Stopped> {
    let nodes: Vec<_> =
        run.or_stop(installed.named(names))?.into_iter().map(|(node, _)| node.clone()).collect();
    let Installed { controller, mut record, .. } = installed;
    let spec = run.or_stop(record.spec())?;
    let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
    run.or_stop(record.forget(&names))?;
    let serves = |name: &_| spec.storage.values().any(|share| share.server.as_ref() == Some(name));
    let refusal = if nodes.iter().any(|node| node.has(Role::Controller)) {
        Some((
            "the controller can't be forgotten",
            "to move it, use `cluster backup` and `cluster restore`",
        ))
    } else if spec.aws.is_some() {
        Some((
            "a cloud's node would go on being billed",
            "lower its group's `count`, and run `cluster up`",
        ))
    } else if names.iter().any(serves) {
        Some((
            "it serves a share",
            "take the share and the host out of the config, and run `cluster up`",
        ))
    } else {
        let computes = record.nodes.iter().any(|node| node.has(Role::Compute));
        (!computes).then_some(("no node would be left to run jobs", "add another first"))
    };
    let refusal = refusal
        .map(|(message, remedy)| Finding::error(Code::RefusedChange, message).remedy(remedy));
    run.heed(refusal.into_iter().collect())?;
    let cluster = checks::recorded(&record, spec).ok_or(Stopped)?;

    run.running_slurm(&controller).await?;
    run.went_on = true;
    run.make_way(&controller, &Disruption::of(&names)).await?;
    let plan = run.or_stop(serving(&controller, &Config::new(&cluster)).await)?;
    let results =
        run.apply(&[(&controller, controller.label.clone(), &plan)], &Secrets::default()).await;
    run.heed(results.into_iter().filter_map(Result::err).collect())?;
    run.or_stop(record.save(&controller).await)?;
    for node in nodes {
        run.report.changes.push(Change::new(&node.name, Action::Forget, "node"));
        let is_listed = run.spec.ssh.hosts.iter().any(|host| host.login.is_same_place(&node.login));
        let mut remedy = format!(
            "run `cluster down --hosts {}`; or, if it is out of your hands, `cluster rotate-key`",
            node.login
        );
        if is_listed {
            remedy = format!("take it out of the config, or `up` adds it anew; then {remedy}");
        }
        run.found([Finding::warning(Code::HostNotCleaned, "it may still hold the munge key")
            .remedy(remedy)
            .on(&node.name)]);
    }
    Ok(())
}

/// The plan that has the controller serve `config`.
async fn serving(controller: &Remote, config: &Config) -> crate::model::finding::Result<Plan> {
    let answer = controller
        .query("reading the manifest", Script::new("").call("show_state", ["manifest"]))
        .await?;
    let missing = || {
        Finding::error(Code::NoCluster, "the controller has no manifest").remedy("run `cluster up`")
    };
    let manifest: Manifest = record::read_stored(&answer, "manifest")?.ok_or_else(missing)?;
    let mut resources = Vec::from(playbook::served_files(config));
    let unit = crate::model::names::fixed("slurmctld");
    resources.push(Resource::Service(Service { unit, state: ServiceState::Running }));
    let observed = engine::observe(controller, resources.iter(), &manifest).await?;
    let baseline = Baseline { controller: &observed, secrets: &Secrets::default() };
    Ok(Plan::adding(resources.iter(), &manifest, &observed, baseline))
}

impl Run<'_> {
    pub(super) async fn running_slurm(&mut self, controller: &Remote) -> Result<Snapshot, Stopped> {
        let snapshot = Snapshot::take(controller, Privilege::Root).await;
        self.or_stop(
            snapshot.and_then(|snapshot| snapshot.ok_or_else(|| controller_stopped(controller))),
        )
    }
}
