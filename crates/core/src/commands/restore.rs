//! `restore`: puts a backup on the controller, for `up` to make a cluster of.

use std::path::Path;

use crate::{
    cluster::people::Ledger,
    engine::Manifest,
    host::{
        script::{self, Script},
        stored,
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding},
        names::join,
        secret::SecretName,
    },
    playbook,
    session::{
        OrStop, Session,
        context::Context,
        hosts::{Live, controller_of, reach},
        report::Report,
    },
    sites::transport::Privilege,
    slurm,
    spec::{Role, Source, Spec},
    store::{
        backup::{SILENCE, Unpacked, upload},
        record::Record,
    },
};

/// Places the backup at `path` on the controller of `spec`, and then does what `up` does.
pub async fn restore(context: &Context<'_>, spec: &Spec, path: &Path) -> Report {
    Session::run(context, spec, async |session| place_and_bring_up(session, path).await).await
}

async fn place_and_bring_up(session: &mut Session<'_>, path: &Path) -> OrStop {
    let hosts = session.or_stop(session.sites.find(session.spec).await)?.hosts;
    let host = session.or_stop(controller_of(&hosts))?;
    let remote = session.or_stop(session.connect(host).await)?;
    let locked = session.lock(&remote).await;
    session.or_stop(locked)?;
    let live = session.or_stop(reach(session, session.spec, host).await)?;
    let placed = place(session, &live, path).await;
    let _ = remote.query("tidying up", Script::new(script::APPLY).run("discard_backup")).await;
    placed?;
    session.unlock().await;
    // The question about jobs has been asked.
    session.may_end_jobs = true;
    super::up::bring_up(session).await
}

async fn place(
    session: &mut Session<'_>,
    live @ Live { remote, .. }: &Live,
    path: &Path,
) -> OrStop {
    session.working(&remote.label, "sending the backup");
    let Unpacked { made, record: mut saved, ledger } =
        session.or_stop(upload(remote, path).await)?;
    session.report_or_stop(refusal(session.spec, &saved, live).map(|it| it.on(&remote.label)))?;
    session.found(
        ledger
            .as_ref()
            .zip(live.ledger.as_ref())
            .and_then(|(saved, present)| other_uids(saved, present)),
    );
    session.confirm(&format!(
        "this sets the queue and the history back to {made}: jobs submitted since are ended, and those that have ended since may run again"
    ))
    .await?;
    session.has_begun = true;

    // A cluster that has been made anew keeps its id and its key, which its nodes have.
    let has_nodes = |it: &&Record| {
        it.nodes.iter().any(|node| node.machine.is_some() || !node.has(Role::Controller))
    };
    let present = live.record.as_ref().filter(has_nodes);
    let mut script = Script::new(script::APPLY).run("lock_host").run("pause_stateful_services");
    let mut record = match present {
        Some(present) => present.clone(),
        None => {
            let note = Finding::info(Code::Kept, "the munge key is the backup's");
            session.found([
                note.remedy("if you have rotated it since, run `cluster rotate-key` again")
            ]);
            saved.nodes.retain(|node| !node.has(Role::Controller));
            let blank = || Manifest::new(saved.id.clone(), saved.name.clone());
            let mut manifest = live.manifest.clone().unwrap_or_else(blank);
            manifest.cluster_id = saved.id.clone();
            let keys = [
                ("munge.key", SecretName::MungeKey, "munge"),
                ("cluster-key.pem", SecretName::DirectoryKey, "slapd"),
            ];
            keys.iter().for_each(|(_, key, _)| manifest.add_file(key.path()));
            script = stored::save(script, &manifest).run("place_urls");
            for (name, key, unit) in keys {
                script = script.call("place_key", [name, key.path().as_str(), unit]);
            }
            saved
        }
    };
    // So that job ids go on after the last one in the database.
    record.accounting = None;
    let slurm = record.ids.slurm.to_string();
    let script = script
        .call("place_data", ["state", &slurm::state_directory(&record.name), &slurm])
        .call("place_data", ["accounting", playbook::DATABASE_DATA, &slurm])
        .call("place_data", ["directory", playbook::DIRECTORY_DATA, "0"])
        .run("place_ledger");
    session.working(&remote.label, "restoring");
    let answer = remote
        .query_within(SILENCE, Privilege::Root, "restoring", stored::save(script, &record))
        .await;
    let answer = session.or_stop(answer)?;
    let change = Change::new(&remote.label, Action::Restore, format!("backup of {made}"));
    session.report.changes.push(Change { impact: Impact::InterruptsJobs, ..change });
    let aside = answer.sections().filter_map(|(name, _)| name.strip_prefix("aside "));
    session.found(aside.map(|path| {
        Finding::info(Code::Kept, format!("what was there is in {path}")).on(&remote.label)
    }));
    Ok(())
}

fn refusal(spec: &Spec, saved: &Record, live @ Live { facts, .. }: &Live) -> Option<Finding> {
    let refused = |message: String, remedy: String| {
        Some(Finding::error(Code::RefusedChange, message).remedy(remedy))
    };
    let name = &saved.name;
    let theirs = saved.nodes.iter().find(|node| node.has(Role::Controller)).map(|node| node.slurm);
    if spec.source != Source::HostsFlag && spec.name != *name {
        refused(format!("the backup is of the cluster `{name}`"), format!("write `name: {name}`"))
    } else if let Some(other) = live.manifest.as_ref().filter(|it| it.cluster_name != *name) {
        refused(
            format!("this host is in the cluster `{}`", other.cluster_name),
            "run `cluster down` for that one first".into(),
        )
    } else if facts.has_handmade_slurm() {
        refused("Slurm has been set up here by other means".into(), "use another host".into())
    } else if let Some((ours, theirs)) =
        facts.slurm.zip(theirs).filter(|(ours, theirs)| !ours.accepts(*theirs))
    {
        refused(
            format!("its Slurm {ours} can't read the state of {theirs}"),
            "use the system that the old controller had".into(),
        )
    } else {
        saved.recorded().other_backend(spec)
    }
}

/// The present ids stand, since accounts have them.
fn other_uids(saved: &Ledger, present: &Ledger) -> Option<Finding> {
    let differing = saved
        .uids
        .iter()
        .filter(|(name, uid)| present.uids.get(*name).is_some_and(|it| it != *uid));
    let people = join(differing.map(|(name, uid)| format!("`{name}` had {uid}")), ", ");
    (!people.is_empty()).then(|| {
        Finding::warning(
            Code::UidMismatch,
            format!("queued jobs may run as someone else: in the backup, {people}"),
        )
        .remedy(
            "first set those as `uid` and run `cluster users align`; or cancel the jobs afterwards",
        )
    })
}
