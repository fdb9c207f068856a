//! `users audit` and `users align`.

use std::collections::BTreeSet;

use cluster_core::spec::AccountName;
use cluster_host::{
    engine::{Plan, Secrets},
    facts::{Kind, Move},
    resource::{Access, Content, File, Resource},
};
use cluster_playbook::{
    checks,
    cluster::people::{self, AccountsOnHosts, ChosenIds, Mismatch, SharedUids},
};
use serde::Serialize;

use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        batches::apply_plans,
        context::Context,
        hosts::{Live, Machine, completed_spec, controller_of, survey},
        lock::lock_and_connect,
        people::PeopleIds,
        report::Report,
    },
    store::people::save_people,
};

#[derive(Debug, Serialize)]
pub struct Audit {
    pub people: Vec<Mismatch>,
}

/// Reports the people whose ids differ between hosts. Changes nothing.
pub async fn audit_users(context: &Context<'_>, spec: &Spec) -> Report<Option<Audit>> {
    Session::run(context, spec, async |session| {
        let (spec, hosts) = running_hosts(session).await?;
        let machines = survey(session, &spec, hosts).await;
        let PeopleIds { accounts, chosen_ids, .. } = PeopleIds::new(&spec, &machines);
        let mismatches =
            accounts.people().into_iter().filter_map(|name| accounts.mismatch(&name, &chosen_ids));
        let mismatches: Vec<_> = mismatches.collect();
        session
            .found(mismatches.iter().map(|mismatch| checks::mismatch_warning(&accounts, mismatch)));
        finish_machines(session, &machines);
        Ok(Some(Audit { people: mismatches }))
    })
    .await
}

/// Gives `people`, or with none named everyone, the same ids on every host, and their files too.
pub async fn align_users(
    context: &Context<'_>,
    spec: &Spec,
    people: &[AccountName],
    dry_run: bool,
) -> Report {
    Session::run(context, spec, async |session| {
        let (spec, hosts) = running_hosts(session).await?;
        if !dry_run {
            lock_and_connect(session, &hosts).await?;
        }
        align(session, &spec, hosts, people, dry_run).await
    })
    .await
}

/// The whole spec and its hosts that are on, the controller first.
async fn running_hosts(session: &mut Session<'_>) -> OrStop<(Spec, Vec<Host>)> {
    let spec = completed_spec(session).await?;
    let mut hosts = session.sites.find(&spec).await?.hosts;
    if controller_of(&hosts)?.is_off() {
        let finding =
            Finding::error(Code::Stopped, "the cluster is stopped").remedy("run `cluster start`");
        return Err(finding.into());
    }
    hosts.retain(|host| !host.is_off() && !host.is_waking());
    hosts.sort_by_key(|host| !host.roles.contains(&Role::Controller));
    session.report.cluster = Some(spec.name.clone());
    Ok((spec, hosts))
}

/// An elastic node that does not answer is gone, with all its files.
async fn survey_permanent(
    session: &mut Session<'_>,
    spec: &Spec,
    hosts: Vec<Host>,
) -> Vec<Machine> {
    let mut machines = survey(session, spec, hosts).await;
    machines.retain(|it| it.live.is_some() || !it.host.is_elastic());
    machines
}

/// An id that looks free may be someone's on a host that did not answer, so all must.
fn all_live(machines: &[Machine]) -> OrStop<Vec<&Live>> {
    machines.iter().map(|machine| machine.live.as_ref().ok_or(Stop::Reported)).collect()
}

async fn align(
    session: &mut Session<'_>,
    spec: &Spec,
    hosts: Vec<Host>,
    named: &[AccountName],
    dry_run: bool,
) -> OrStop {
    let mut machines = survey_permanent(session, spec, hosts.clone()).await;
    let live = all_live(&machines)?;
    // Some files have the new id already, so nothing else may be decided before they all have.
    let unfinished: Vec<Vec<_>> =
        live.iter().map(|it| it.facts.accounts.unfinished.iter().cloned().collect()).collect();
    if !dry_run && unfinished.iter().any(|moves| !moves.is_empty()) {
        renumber(session, &live, &unfinished).await?;
        machines = survey_permanent(session, spec, hosts.clone()).await;
    }
    let live = all_live(&machines)?;
    let PeopleIds { accounts, mut given_ids, chosen_ids } = PeopleIds::new(spec, &machines);
    session.report_or_stop(checks::reused_uids(spec, &given_ids))?;
    let everyone = accounts.people();
    let unknown = named.iter().filter(|name| !everyone.contains(name));
    session.report_or_stop(unknown.map(|name| {
        Finding::error(Code::Usage, format!("no host has a person's account named `{name}`"))
    }))?;

    let is_chosen = |name: &AccountName| named.is_empty() || named.contains(name);
    let mut people: BTreeSet<_> = everyone
        .into_iter()
        .filter(|name| {
            is_chosen(name) && accounts.with_other_id(name, &chosen_ids).next().is_some()
        })
        .collect();
    for name in busy_people(session, &live, &accounts, &chosen_ids, &people).await? {
        people.remove(&name);
    }
    let moves = loop {
        let hosts = (0..live.len()).map(|host| {
            people::moves(&accounts, &chosen_ids, &people, host).map_err(|why| (host, why))
        });
        match hosts.collect::<Result<Vec<_>, _>>() {
            Ok(moves) => break moves,
            Err((host, (wanted, holder))) => {
                session.found([blocked(&wanted, &holder).on(&accounts.labels[host])]);
                people.remove(&wanted.name);
            }
        }
    };
    if dry_run {
        for (live, moves) in live.iter().zip(&moves) {
            session.report.changes.extend(Plan::renumbering(moves).changes(&live.remote.label));
        }
    } else if !people.is_empty() {
        // First, so that a run which is cut short has the same aim when it is run again.
        people.iter().for_each(|name| given_ids.enter(name, &chosen_ids));
        save_people(&given_ids, &live[0].remote).await?;
        renumber(session, &live, &moves).await?;
    }
    if !dry_run && !live[0].facts.accounts.shared_uids.is_empty() {
        update_shared_uids(session, spec, hosts).await?;
    }
    finish_machines(session, &machines);
    Ok(())
}

/// Lets those who now have a uid to themselves submit jobs.
async fn update_shared_uids(session: &mut Session<'_>, spec: &Spec, hosts: Vec<Host>) -> OrStop {
    let machines = survey_permanent(session, spec, hosts).await;
    let controller = all_live(&machines)?[0];
    let (Some(record), Some(manifest)) = (&controller.record, &controller.manifest) else {
        return Ok(());
    };
    let logins = machines.iter().map(|machine| machine.host.recorded_login());
    let shared = SharedUids::new(&PeopleIds::new(spec, &machines).accounts, logins);
    let file = Resource::File(File {
        path: built_in(SharedUids::PATH),
        content: Content::Text(shared.list(&record.nodes)),
        access: Access::ROOT_FILE,
        restarts: Vec::new(),
    });
    let remote = &controller.remote;
    let plan = super::forget::adding(remote, manifest, &[file]).await?;
    let results =
        apply_plans(session, &[(remote, remote.label.clone(), &plan)], &Secrets::default()).await;
    session.report_or_stop(results.into_iter().filter_map(Result::err))
}

fn blocked(Move { kind, name, to, .. }: &Move, holder: &str) -> Finding {
    if holder == name.as_str() {
        let message = format!(
            "`{name}` is left as it is: here it is a system account or an LDAP account, or another account has the same uid"
        );
        return Finding::error(Code::IdCollision, message).remedy(
            "in the config, set this person's `uid` to the uid that the account has on this host",
        );
    }
    Finding::error(
        Code::IdCollision,
        format!("`{name}` is left as it is: `{holder}` has {kind} {to} here"),
    )
    .remedy(format!("align `{holder}` too, or set another `uid` for `{name}`"))
}

/// Reports and returns those who have a process where they would change, or a job in the queue.
async fn busy_people(
    session: &mut Session<'_>,
    live: &[&Live],
    accounts: &AccountsOnHosts<'_>,
    chosen_ids: &ChosenIds,
    people: &BTreeSet<AccountName>,
) -> OrStop<Vec<AccountName>> {
    let script = || Script::of(calls::slurm::show_busy_uids());
    let answers =
        in_parallel(live, async |live| live.remote.query("listing processes", script()).await);
    let answers = answers.await.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut busy = Vec::new();
    for name in people {
        let hosts: BTreeSet<_> =
            accounts.with_other_id(name, chosen_ids).map(|seen| seen.host).collect();
        for seen in
            accounts.named(Kind::User, name).iter().filter(|seen| hosts.contains(&seen.host))
        {
            let uid = seen.id.to_string();
            let processes = answers[seen.host].text("processes").lines();
            let process =
                processes.filter_map(|line| line.split_once(' ')).find(|(owner, _)| *owner == uid);
            let has_job = answers[0].text("job-owners").lines().any(|owner| owner == name.as_str());
            let (why, remedy) = match process {
                _ if live[seen.host].facts.accounts.login == name.as_str() => {
                    ("you log in here with that account".into(), "log in as another admin".into())
                }
                Some((_, process)) => (
                    format!("the account has processes here, such as `{process}`"),
                    format!("ask the person to log out; `ps -u {name}` there shows what is left"),
                ),
                None if has_job => (
                    "the account has jobs in the queue".into(),
                    "wait for the jobs to end".to_owned(),
                ),
                None => continue,
            };
            let finding =
                Finding::error(Code::AccountInUse, format!("`{name}` is left as it is: {why}"));
            session.found([finding.remedy(remedy).on(&accounts.labels[seen.host])]);
            busy.push(name.clone());
        }
    }
    Ok(busy)
}

async fn renumber(session: &mut Session<'_>, live: &[&Live], moves: &[Vec<Move>]) -> OrStop {
    session.require_lock()?;
    let consent = session.approve(None).await?;
    session.begin(consent);
    let plans: Vec<_> = moves.iter().map(|moves| Plan::renumbering(moves)).collect();
    let work =
        live.iter().zip(&plans).map(|(it, plan)| (&it.remote, it.remote.label.clone(), plan));
    let results = apply_plans(session, &work.collect::<Vec<_>>(), &Secrets::default()).await;
    session.report_or_stop(results.into_iter().filter_map(Result::err))
}

fn finish_machines(session: &Session<'_>, machines: &[Machine]) {
    for machine in machines.iter().filter(|machine| machine.live.is_some()) {
        session.finished(&machine.host.label(), true);
    }
}
