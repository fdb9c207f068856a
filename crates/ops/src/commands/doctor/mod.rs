//! `doctor`: looks at a running cluster, names causes rather than symptoms, and changes nothing.

mod faults;
mod paths;
mod pitfalls;
mod users;

use cluster_core::model::finding;
use cluster_host::engine::{self, Manifest, Plan};
use cluster_playbook::{
    checks,
    features::{self, CheckedNode, CheckedOn},
    slurm::{self, LOG_DIRECTORY, NodeFlag, NodeState, Unavailable},
};

use self::faults::ExaminedNode;
use super::status;
use crate::{
    autoscale::unavailable::group_findings,
    converge::outside::try_stored_password,
    prelude::*,
    session::{
        OrStop, Session, Stop,
        context::Context,
        health::self_drain,
        hosts::{Live, Machine, survey, with_diagnostics},
        installed::Installed,
        link::try_link,
        people::PeopleIds,
        report::{Outcome, Report},
        slurmctld::Snapshot,
        spending::read_summary,
    },
    store::{own_keys, record::Record},
};

/// Looks for what is wrong with a running cluster. Changes nothing.
pub async fn doctor(context: &Context<'_>, spec: &Spec) -> Report {
    let mut is_examined = false;
    let command =
        async |session: &mut Session<'_>| examine(session).await.map(|()| is_examined = true);
    let mut report = Session::run(context, spec, command).await;
    // Finding a fault is not failing.
    if is_examined && report.outcome == Outcome::Failed {
        report.outcome = Outcome::Refused;
    }
    report
}

async fn examine(session: &mut Session<'_>) -> OrStop {
    let installed = Installed::open(session).await?;
    let spec = installed.record.spec();
    let machines = survey(session, &spec, installed.hosts()).await;
    let controller = &machines[0].live.as_ref().ok_or(Stop::Reported)?.remote;
    for Machine { host, .. } in machines.iter().filter(|machine| machine.host.is_off()) {
        let finding = Finding::error(Code::Stopped, "it is not running").remedy("run `cluster up`");
        let finding = with_diagnostics(session, host, finding.on(host.label())).await;
        session.found([finding]);
    }
    let live = installed.nodes.iter().zip(&machines);
    let live: Vec<_> = live
        .filter_map(|((node, host), machine)| Some((node, host, machine.live.as_ref()?)))
        .collect();
    let made =
        controller.query("asking munge", Script::of(calls::doctor::try_credential())).await?;
    let (shared, safekeeping) = (&*session, &installed.record.safekeeping);
    let (answers, database) = tokio::join!(
        in_parallel(&live, async |(node, host, live)| {
            shared.working(&live.remote.label, "examining");
            let script = questions(
                &CheckedNode { spec: &spec, node, host, facts: &live.facts, safekeeping },
                live,
                made.text("credential"),
            );
            let permissions =
                wrong_permissions(&installed.record, &spec, node, &live.remote).await?;
            Result::<_>::Ok((live.remote.query("examining", script).await?, permissions))
        }),
        try_stored_password(controller, &spec),
    );
    let snapshot = Snapshot::take(controller, Privilege::Root).await;
    let mut examined = Vec::new();
    for ((node, host, live), answer) in live.into_iter().zip(answers) {
        match session.reported(answer) {
            Ok((answer, wrong_permissions)) => {
                let (Live { remote, facts, .. }, manifest) =
                    (live, live.manifest_of(&installed.record.id));
                examined.push(ExaminedNode {
                    node,
                    host,
                    facts,
                    safekeeping,
                    manifest,
                    answer,
                    wrong_permissions,
                    remote,
                });
            }
            Err(stopped) if examined.is_empty() => return Err(stopped),
            Err(_) => {}
        }
    }

    let mut findings = faults::of_all(&installed.record, &spec, &examined, database.err());
    findings.extend(try_paths(&spec, &examined).await);
    findings.extend(try_as_users(&spec, &examined, &findings).await);
    findings.extend(check_controller(&spec, &examined[0]).await);
    let mut link_faults = Vec::new();
    if let Some(link) = spec.link() {
        let lab = examined.iter().filter(|it| it.node.elastic.is_none());
        link_faults = try_link(link, lab.map(|it| it.remote)).await;
    }
    // The meter's failure would only repeat that.
    if spec.is_metered() && link_faults.is_empty() {
        let script =
            Script::of(calls::slurm::show_spending_summary()).call(calls::slurm::show_time());
        let answer = controller.query("looking at the spending", script).await;
        findings
            .extend(answer.map_or_else(Some, |it| read_summary(&it, spec.budget, Level::Error).1));
    }
    findings.extend(link_faults);
    findings.extend(people(&spec, &machines));
    let own_keys = own_keys::files(Some(session.spec), Some(&machines[0].host));
    findings.extend(own_keys::doubt(&spec, safekeeping, &own_keys));
    findings.extend(features::guards::not_in_force(&spec));
    let has_cause = |name: &str| {
        let all = findings.iter().chain(&session.report.findings);
        all.filter(|it| it.is_error()).any(|it| it.host.as_deref() == Some(name))
    };
    let symptoms = match snapshot {
        Ok(Some(snapshot)) => {
            let states = installed
                .nodes
                .iter()
                .filter_map(|(node, _)| snapshot.nodes.get(node.name.as_str()));
            let states = states.filter(|it| !has_cause(&it.name) && Unavailable::of(it).is_none());
            let groups = group_findings(&installed.record.nodes, &snapshot, Level::Error);
            let cards = occupied_cards(&installed.record.nodes, &snapshot, &examined[0]);
            states.filter_map(out_of_service).chain(groups).chain(cards).collect()
        }
        Err(finding) if !has_cause(&controller.label) => vec![finding],
        _ => Vec::new(),
    };
    findings.extend(symptoms);
    session.found(findings);
    for ExaminedNode { host, .. } in &examined {
        let is_well = !session.report.has_error_on(&host.label());
        session.finished(&host.label(), is_well);
    }
    Ok(())
}

async fn check_controller(spec: &Spec, controller: &ExaminedNode<'_>) -> Vec<Finding> {
    let (subject, remote, mut findings) = (controller.checked(spec), controller.remote, Vec::new());
    for check in Vec::from_iter(features::checks()) {
        let CheckedOn::Controller(activity) = check.on else { continue };
        let Some(script) = (check.ask)(&subject) else { continue };
        match remote.query(activity, script).await {
            Ok(answer) => findings.extend(
                (check.judge)(&subject, &answer).into_iter().map(|it| it.on(&remote.label)),
            ),
            Err(finding) => findings.push(finding),
        }
    }
    findings
}

fn occupied_cards(nodes: &[Node], snapshot: &Snapshot, controller: &ExaminedNode) -> Vec<Finding> {
    let (mut report, answer) = (Report::default(), &controller.answer);
    report.describe(nodes, Some(snapshot));
    let now = answer.text("now").parse().unwrap_or(u64::MAX);
    status::describe_cards(&mut report, nodes, Some(snapshot), &[], answer, now);
    report.nodes.iter().flat_map(status::cards::occupied_cards).collect()
}

async fn wrong_permissions(
    record: &Record,
    spec: &Spec,
    node: &Node,
    remote: &Remote,
) -> finding::Result<Vec<Change>> {
    let needed = features::needed_permissions(spec, node);
    let manifest = Manifest::new(record.id.clone(), record.name.clone());
    let plan = engine::plan_without_secrets(remote, needed.iter(), &manifest, Plan::adding).await?;
    Ok(plan.changes(&node.name))
}

async fn try_paths(spec: &Spec, examined: &[ExaminedNode<'_>]) -> Vec<Finding> {
    let tries = in_parallel(examined.iter().enumerate(), async |(index, subject)| {
        let paths = paths::from(spec, examined, index);
        let answer =
            subject.remote.query("trying its paths", paths::script(examined, &paths)).await;
        (paths, answer)
    });
    let mut failures = Vec::new();
    let tried = tries.await.into_iter();
    let tried: Vec<_> = tried
        .map(|(paths, answer)| (paths, answer.map_err(|it| failures.push(it)).unwrap_or_default()))
        .collect();
    let closed = in_parallel(examined, async |it| {
        it.remote.query("closing its test ports", paths::close(it)).await
    });
    failures.extend(closed.await.into_iter().filter_map(Result::err));
    [paths::findings(spec, examined, &tried), failures].concat()
}

async fn try_as_users(
    spec: &Spec,
    examined: &[ExaminedNode<'_>],
    known: &[Finding],
) -> Vec<Finding> {
    let members = examined.iter().enumerate().filter(|(_, subject)| subject.manifest.is_some());
    let tries = in_parallel(members, async |(index, subject)| {
        let script = users::script(spec, examined, index, known);
        match subject.remote.query("looking as an ordinary user", script).await {
            Ok(answer) => users::findings(examined, index, &answer),
            Err(finding) => vec![finding],
        }
    });
    tries.await.concat()
}

fn questions(
    subject @ CheckedNode { spec, node, .. }: &CheckedNode,
    live: &Live,
    credential: &str,
) -> Script {
    let services = live.manifest.iter().flat_map(|manifest| manifest.services());
    // These two end when their work is done, and what they fail at is found by itself.
    let services =
        services.filter(|unit| !["cluster-hooks", "cluster-mounts"].contains(&unit.as_str()));
    let shares =
        spec.storage.keys().filter(|_| node.has(Role::Controller)).map(|path| path.as_str());
    let places = ["/", "/tmp", "/var/lib/slurm", "/var/lib/cluster", "/var/spool", LOG_DIRECTORY];
    let mut script = Script::of(calls::doctor::check_services(services))
        .call(calls::doctor::renew_health())
        .call(calls::slurm::show_time())
        .call(calls::doctor::check_files())
        .call(calls::preflight::check_parents())
        .call(calls::doctor::check_mounts())
        .call(calls::doctor::check_pitfalls())
        .call(calls::doctor::check_disks(places.into_iter().chain(shares)))
        .call(calls::slurm::check_credential("controller", credential));
    if node.has(Role::Compute) {
        script = script.call(calls::lost_jobs::show_lost_jobs(&node.name));
    }
    let checks = features::checks().filter(|it| it.on == CheckedOn::EveryNode);
    script = checks.filter_map(|it| (it.ask)(subject)).fold(script, Script::then);
    paths::listen(script, spec, node, &live.facts)
}

fn people(spec: &Spec, machines: &[Machine]) -> Vec<Finding> {
    let PeopleIds { accounts, chosen_ids, .. } = PeopleIds::new(spec, machines);
    let finding = |name| {
        let host = accounts.with_other_id(&name, &chosen_ids).next()?.host;
        Some(
            checks::mismatch_warning(&accounts, &accounts.mismatch(&name, &chosen_ids)?)
                .on(&accounts.labels[host]),
        )
    };
    accounts.people().into_iter().filter_map(finding).collect()
}

fn out_of_service(state: &NodeState) -> Option<Finding> {
    if let Some(finding) = self_drain(state, Level::Error) {
        return Some(finding);
    }
    // The budget has its own finding.
    let reason = state
        .reason
        .as_deref()
        .filter(|_| state.is_out_of_service() && !state.is_drained_for_money());
    let finding = match (reason, reason.and_then(slurm::explain_drain)) {
        (Some(reason), Some((cause, remedy))) => {
            Finding::error(Code::NodeDrained, format!("it takes no jobs: {cause}"))
                .log(reason)
                .remedy(remedy)
        }
        (Some(reason), None) => {
            Finding::info(Code::NodeDrained, format!("someone took it out of service: {reason}"))
                .remedy(format!("to put it back, run `cluster node resume {}`", state.name))
        }
        (None, _) if state.is(NodeFlag::NotResponding) => Finding::error(
            Code::NodeNotReady,
            "slurmd runs there, but the controller does not hear from it",
        )
        .remedy("see `cluster logs --service slurmd,slurmctld`; `cluster up` tries to bring the node back"),
        (None, _) => return None,
    };
    Some(finding.on(&state.name))
}
