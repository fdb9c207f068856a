//! `users audit` and `users align`.

use std::collections::BTreeSet;

use super::{
    Context, Report, Run, Stopped,
    fleet::{self, Live, Machine, in_parallel},
};
use crate::{
    checks,
    cluster::people::{self, Census, Ledger, Settled},
    engine::{Lock, Plan, Secrets},
    host::{
        facts::{Kind, Move},
        script::{self, Script},
    },
    model::finding::{Code, Finding},
    spec::{AccountName, Host, Role, Spec},
};

/// Reports the people whose ids differ between hosts. Changes nothing.
pub async fn audit_users(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    if let Ok((spec, hosts)) = hosts(&mut run, spec).await {
        let machines = run.survey(&spec, hosts).await;
        let Picture { census, settled, .. } = Picture::new(&spec, &machines);
        let mismatches =
            census.people().into_iter().filter_map(|name| census.mismatch(&name, &settled));
        let mismatches: Vec<_> = mismatches.collect();
        run.found(mismatches.iter().map(|mismatch| checks::mismatch_warning(&census, mismatch)));
        run.report.people = Some(mismatches);
        run.finish_machines(&machines);
    }
    run.finish()
}

/// Gives `people`, or with none named everyone, the same ids on every host, and their files too.
pub async fn align_users(
    context: &Context<'_>,
    spec: &Spec,
    people: &[AccountName],
    dry_run: bool,
) -> Report {
    let mut run = Run::new(context, spec);
    if let Ok((spec, hosts)) = hosts(&mut run, spec).await {
        let lock = if dry_run { Ok(None) } else { run.lock(&hosts).await };
        if let Ok(lock) = lock {
            let _ = align(&mut run, &spec, hosts, people, lock.as_ref(), dry_run).await;
            if let Some(lock) = lock {
                lock.release().await;
            }
        }
    }
    run.finish()
}

/// The controller is the first.
async fn hosts(run: &mut Run<'_>, spec: &Spec) -> Result<(Spec, Vec<Host>), Stopped> {
    let spec = run.or_stop(fleet::completed(run.context, spec).await)?;
    let mut hosts = run.or_stop(run.context.provider.find(&spec).await)?.hosts;
    if run.or_stop(fleet::controller_of(&hosts))?.is_off() {
        let finding =
            Finding::error(Code::Stopped, "the cluster is stopped").remedy("run `cluster start`");
        return run.or_stop(Err(finding));
    }
    hosts.retain(|host| !host.is_off() && !host.is_waking());
    hosts.sort_by_key(|host| !host.roles.contains(&Role::Controller));
    run.report.cluster = Some(spec.name.clone());
    Ok((spec, hosts))
}

pub(super) struct Picture<'a> {
    pub(super) census: Census<'a>,
    ledger: Ledger,
    pub(super) settled: Settled,
}

impl<'a> Picture<'a> {
    pub(super) fn new(spec: &Spec, machines: &'a [Machine]) -> Self {
        let facts = |machine: &'a Machine| machine.live.as_ref().map(|live| &live.facts);
        let hosts = machines.iter().map(|machine| (machine.host.label(), facts(machine)));
        let census = Census::new(&spec.users, hosts.collect());
        let ledger = machines.first().and_then(|it| facts(it)?.ledger.clone()).unwrap_or_default();
        Self { settled: people::settle(&spec.users, &ledger, &census), census, ledger }
    }
}

/// An elastic node that does not answer is gone, with all its files.
async fn survey(run: &mut Run<'_>, spec: &Spec, hosts: Vec<Host>) -> Vec<Machine> {
    let mut machines = run.survey(spec, hosts).await;
    machines.retain(|it| it.live.is_some() || !it.host.is_elastic());
    machines
}

/// An id that looks free may be someone's on a host that did not answer, so all must.
fn all_live(machines: &[Machine]) -> Result<Vec<&Live>, Stopped> {
    machines.iter().map(|machine| machine.live.as_ref().ok_or(Stopped)).collect()
}

async fn align(
    run: &mut Run<'_>,
    spec: &Spec,
    hosts: Vec<Host>,
    named: &[AccountName],
    lock: Option<&Lock>,
    dry_run: bool,
) -> Result<(), Stopped> {
    let mut machines = survey(run, spec, hosts.clone()).await;
    let live = all_live(&machines)?;
    // Some files have the new id already, so nothing else may be decided before they all have.
    let unfinished: Vec<Vec<_>> =
        live.iter().map(|it| it.facts.accounts.unfinished.iter().cloned().collect()).collect();
    if !dry_run && unfinished.iter().any(|moves| !moves.is_empty()) {
        run.renumber(&live, &unfinished, lock).await?;
        machines = survey(run, spec, hosts).await;
    }
    let live = all_live(&machines)?;
    let Picture { census, mut ledger, settled } = Picture::new(spec, &machines);
    run.heed(checks::reused_uids(spec, &ledger))?;
    let everyone = census.people();
    let unknown = named.iter().filter(|name| !everyone.contains(name));
    run.heed(
        unknown
            .map(|name| {
                Finding::error(
                    Code::Usage,
                    format!("no host has a person's account named `{name}`"),
                )
            })
            .collect(),
    )?;

    let is_chosen = |name: &AccountName| named.is_empty() || named.contains(name);
    let mut people: BTreeSet<_> = everyone
        .into_iter()
        .filter(|name| is_chosen(name) && census.strays(name, &settled).next().is_some())
        .collect();
    for name in run.busy_people(&live, &census, &settled, &people).await? {
        people.remove(&name);
    }
    let moves = loop {
        let hosts = (0..live.len())
            .map(|host| people::moves(&census, &settled, &people, host).map_err(|why| (host, why)));
        match hosts.collect::<Result<Vec<_>, _>>() {
            Ok(moves) => break moves,
            Err((host, (wanted, holder))) => {
                run.found([blocked(&wanted, &holder).on(&census.labels[host])]);
                people.remove(&wanted.name);
            }
        }
    };
    if dry_run {
        for (live, moves) in live.iter().zip(&moves) {
            run.report.changes.extend(Plan::renumbering(moves).changes(&live.remote.label));
        }
    } else if !people.is_empty() {
        // First, so that a run which is cut short has the same aim when it is run again.
        people.iter().for_each(|name| ledger.enter(name, &settled));
        run.or_stop(ledger.save(&live[0].remote).await)?;
        run.renumber(&live, &moves, lock).await?;
    }
    run.finish_machines(&machines);
    Ok(())
}

fn blocked(Move { kind, name, to, .. }: &Move, holder: &str) -> Finding {
    if holder == name.as_str() {
        let message = format!(
            "`{name}` is left as it is: here it is a system's or a directory's account, or shares its uid"
        );
        return Finding::error(Code::IdCollision, message)
            .remedy("set its `uid` to the one that it has here");
    }
    Finding::error(
        Code::IdCollision,
        format!("`{name}` is left as it is: `{holder}` has {kind} {to} here"),
    )
    .remedy(format!("align `{holder}` too, or set another `uid` for `{name}`"))
}

impl Run<'_> {
    /// Reports and returns those who have a process where they would change, or a job in the queue.
    async fn busy_people(
        &mut self,
        live: &[&Live],
        census: &Census<'_>,
        settled: &Settled,
        people: &BTreeSet<AccountName>,
    ) -> Result<Vec<AccountName>, Stopped> {
        let script = || Script::new(script::SLURM).run("show_busy_uids");
        let answers =
            in_parallel(live, async |live| live.remote.query("listing processes", script()).await);
        let answers = self.or_stop(answers.await.into_iter().collect::<Result<Vec<_>, _>>())?;
        let mut busy = Vec::new();
        for name in people {
            let hosts: BTreeSet<_> = census.strays(name, settled).map(|seen| seen.host).collect();
            for seen in
                census.named(Kind::User, name).iter().filter(|seen| hosts.contains(&seen.host))
            {
                let uid = seen.id.to_string();
                let processes = answers[seen.host].text("processes").lines();
                let process = processes
                    .filter_map(|line| line.split_once(' '))
                    .find(|(owner, _)| *owner == uid);
                let has_job =
                    answers[0].text("job-owners").lines().any(|owner| owner == name.as_str());
                let (why, remedy) = match process {
                    _ if live[seen.host].facts.accounts.login == name.as_str() => (
                        "you log in here with that account".into(),
                        "log in as another admin".into(),
                    ),
                    Some((_, process)) => (
                        format!("it has processes here, such as `{process}`"),
                        format!("have them log out; `ps -u {name}` there shows what is left"),
                    ),
                    None if has_job => {
                        ("it has jobs in the queue".into(), "wait for them to end".to_owned())
                    }
                    None => continue,
                };
                let finding =
                    Finding::error(Code::AccountInUse, format!("`{name}` is left as it is: {why}"));
                self.found([finding.remedy(remedy).on(&census.labels[seen.host])]);
                busy.push(name.clone());
            }
        }
        Ok(busy)
    }

    async fn renumber(
        &mut self,
        live: &[&Live],
        moves: &[Vec<Move>],
        lock: Option<&Lock>,
    ) -> Result<(), Stopped> {
        self.or_stop(Lock::required(lock).and_then(Lock::ensure_held))?;
        self.went_on = true;
        let plans: Vec<_> = moves.iter().map(|moves| Plan::renumbering(moves)).collect();
        let work =
            live.iter().zip(&plans).map(|(it, plan)| (&it.remote, it.remote.label.clone(), plan));
        let results = self.apply(&work.collect::<Vec<_>>(), &Secrets::default()).await;
        self.heed(results.into_iter().filter_map(Result::err).collect())
    }

    fn finish_machines(&self, machines: &[Machine]) {
        for machine in machines.iter().filter(|machine| machine.live.is_some()) {
            self.finished(&machine.host.label(), true);
        }
    }
}
