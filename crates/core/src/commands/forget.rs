//! `node forget`.

use crate::{
    checks,
    engine::{self, Manifest, Plan, ReferenceSecrets, Secrets},
    host::{remote::Remote, script::Script, stored},
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Result},
        hostlist,
        loss::{Loss, LossKind},
    },
    playbook::{
        self,
        resource::{Resource, Service, ServiceState},
    },
    session::{
        OrStop, Session, Stopped,
        batches::apply_plans,
        context::Context,
        disruption::{Disruption, drain_and_wait},
        installed::Installed,
        report::Report,
        slurmctld::running_slurm,
    },
    slurm::Config,
    spec::{Role, Spec},
};

/// Drops nodes from Slurm and from the record, without logging in to them.
pub async fn forget_nodes(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    Session::run(context, spec, async |session| forget(session, names).await).await
}

async fn forget(session: &mut Session<'_>, names: &[String]) -> OrStop {
    let installed = Installed::open_locked(session).await?;
    let names = &installed.chosen(session, names, |node| !node.has(Role::Controller));
    let nodes: Vec<_> = session
        .or_stop(installed.named(names))?
        .into_iter()
        .map(|(node, _)| node.clone())
        .collect();
    let Installed { controller, mut record, .. } = installed;
    let spec = record.spec();
    let names: Vec<_> = nodes.iter().map(|node| node.name.clone()).collect();
    session.or_stop(record.forget(&names))?;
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
    let cluster = checks::recorded(record.recorded(), spec).ok_or(Stopped)?;

    let (snapshot, places) =
        (running_slurm(session, &controller).await?, Disruption::removing(&names));
    let mut losses = places.losses(Some(&snapshot), session.context.options.end_jobs);
    // Of nodes that are named outright, only the jobs can be a surprise.
    if session.context.options.all_nodes && !names.is_empty() {
        losses.push(Loss::serious(LossKind::Node, format!("forgets {}", hostlist::fold(&names))));
    }
    session.approve(losses).await?;
    session.has_begun = true;
    drain_and_wait(session, &controller, &places).await?;
    let plan = session.or_stop(serving(&controller, &Config::new(&cluster)).await)?;
    let results = apply_plans(
        session,
        &[(&controller, controller.label.clone(), &plan)],
        &Secrets::default(),
    )
    .await;
    session.report_or_stop(results.into_iter().filter_map(Result::err))?;
    session.or_stop(record.save(&controller).await)?;
    for node in nodes {
        session.report.changes.push(Change::new(&node.name, Action::Forget, "node"));
        let is_listed =
            session.spec.ssh.hosts.iter().any(|host| host.login.is_same_place(&node.login));
        let mut remedy = format!(
            "run `cluster down --hosts {}`; or, if you can't reach the host any more, run `cluster rotate-key`",
            node.login
        );
        if is_listed {
            remedy = format!(
                "take the host out of the config, so that `up` does not add it again; then {remedy}"
            );
        }
        session.found([Finding::warning(Code::HostNotCleaned, "it may still hold the munge key")
            .remedy(remedy)
            .on(&node.name)]);
    }
    Ok(())
}

/// The plan that has the controller serve `config`.
async fn serving(controller: &Remote, config: &Config) -> Result<Plan> {
    let answer = controller
        .query("reading the manifest", Script::new("").call("show_state", ["manifest"]))
        .await?;
    let missing = || {
        Finding::error(
            Code::NoCluster,
            "the controller has no manifest (the list of what `cluster` changed there)",
        )
        .remedy("run `cluster up`")
    };
    let manifest: Manifest = stored::read(&answer)?.ok_or_else(missing)?;
    let mut resources = playbook::served_files(config);
    let unit = crate::model::names::fixed("slurmctld");
    resources.push(Resource::Service(Service { unit, state: ServiceState::Running }));
    let observed = engine::observe(controller, resources.iter(), &manifest).await?;
    let reference_secrets =
        ReferenceSecrets { controller: &observed, secrets: &Secrets::default() };
    Ok(Plan::adding(resources.iter(), &manifest, &observed, reference_secrets))
}
