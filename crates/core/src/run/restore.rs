//! `restore`: puts a backup on the controller, for `up` to make a cluster of.

use std::{io::Read, path::Path};

use serde::Deserialize;

use super::{
    Context, Report, Run, Stopped,
    backup::SILENCE,
    fleet::{self, Live},
};
use crate::{
    cluster::people::Ledger,
    engine::{Lock, Manifest},
    host::{
        facts::Facts,
        remote::{QUERY_DEADLINE, Remote},
        script::{self, Script},
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding, Result},
        names::join,
        secret::SecretName,
    },
    playbook,
    sites::transport::Privilege,
    slurm,
    spec::{Role, Source, Spec},
    store::record::{self, Record},
};

#[derive(Deserialize)]
struct Label {
    made: String,
}

/// Places the backup at `path` on the controller of `spec`, and then does what `up` does.
pub async fn restore(context: &Context<'_>, spec: &Spec, path: &Path) -> Report {
    let mut run = Run::new(context, spec);
    if locked(&mut run, path).await.is_ok() {
        // The question about jobs has been asked.
        run.confirmed = true;
        super::up::bring_up(&mut run).await;
    }
    run.finish()
}

async fn locked(run: &mut Run<'_>, path: &Path) -> std::result::Result<(), Stopped> {
    let (context, spec) = (run.context, run.spec);
    let hosts = run.or_stop(context.provider.find(spec).await)?.hosts;
    let host = run.or_stop(fleet::controller_of(&hosts))?;
    let remote = run.or_stop(fleet::connect(context, &host.login, host.label()).await)?;
    let lock = run.or_stop(Lock::take(&remote, &context.who, context.operator).await)?;
    let result = match run.or_stop(fleet::reach(context, spec, host).await) {
        Ok(live) => place(run, &live, path).await,
        Err(stopped) => Err(stopped),
    };
    let _ = remote.query("tidying up", Script::new(script::APPLY).run("discard_backup")).await;
    lock.release().await;
    result
}

async fn place(
    run: &mut Run<'_>,
    Live { remote, facts }: &Live,
    path: &Path,
) -> std::result::Result<(), Stopped> {
    run.working(&remote.label, "sending the backup");
    let (Label { made }, mut saved, ledger) = run.or_stop(send(remote, path).await)?;
    run.heed(
        refusal(run.spec, &saved, facts).into_iter().map(|it| it.on(&remote.label)).collect(),
    )?;
    run.found(
        ledger
            .as_ref()
            .zip(facts.ledger.as_ref())
            .and_then(|(saved, present)| other_uids(saved, present)),
    );
    run.confirm(&format!(
        "this sets the queue and the history back to {made}: jobs submitted since are ended, and those that have ended since may run again"
    ))
    .await?;
    run.went_on = true;

    // A cluster that has been made anew keeps its id and its key, which its nodes have.
    let has_nodes = |it: &&Record| {
        it.nodes.iter().any(|node| node.machine.is_some() || !node.has(Role::Controller))
    };
    let present = facts.record.as_ref().filter(has_nodes);
    let mut script = Script::new(script::APPLY).run("lock_host").run("pause_keepers");
    let mut record = match present {
        Some(present) => present.clone(),
        None => {
            let note = Finding::info(Code::Kept, "the munge key is the backup's");
            run.found(
                [note.remedy("if you have rotated it since, run `cluster rotate-key` again")],
            );
            saved.nodes.retain(|node| !node.has(Role::Controller));
            let blank = || Manifest::new(saved.id.clone(), saved.name.clone());
            let mut manifest = facts.manifest.clone().unwrap_or_else(blank);
            manifest.cluster_id = saved.id.clone();
            let keys = [
                ("munge.key", SecretName::MungeKey, "munge"),
                ("cluster-key.pem", SecretName::DirectoryKey, "slapd"),
            ];
            keys.iter().for_each(|(_, key, _)| manifest.add_file(key.path()));
            script = record::store(script, "manifest", &manifest).run("place_urls");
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
    run.working(&remote.label, "restoring");
    let answer = remote
        .query_within(
            SILENCE,
            Privilege::Root,
            "restoring",
            record::store(script, "record", &record),
        )
        .await;
    let answer = run.or_stop(answer)?;
    let change = Change::new(&remote.label, Action::Restore, format!("backup of {made}"));
    run.report.changes.push(Change { impact: Impact::InterruptsJobs, ..change });
    let aside = answer.sections().filter_map(|(name, _)| name.strip_prefix("aside "));
    run.found(aside.map(|path| {
        Finding::info(Code::Kept, format!("what was there is in {path}")).on(&remote.label)
    }));
    Ok(())
}

async fn send(remote: &Remote, path: &Path) -> Result<(Label, Record, Option<Ledger>)> {
    let unreadable = |why: String| {
        Finding::error(Code::SourceUnreadable, format!("can't use {}: {why}", path.display()))
    };
    let failed = |error: std::io::Error| unreadable(error.to_string());
    let mut file = std::fs::File::open(path).map_err(failed)?;
    let size = file.metadata().map_err(failed)?.len();
    let script =
        Script::new(script::APPLY).run("lock_host").call("unpack_backup", [size.to_string()]);
    let mut shell = remote.start(Privilege::Root, script).await?;
    // Before that, the shell could take the archive for more of its script.
    remote
        .read_until(&mut *shell, "sending the backup", QUERY_DEADLINE, |name| name == "ready")
        .await?;
    let mut piece = vec![0; 1 << 16];
    while let length @ 1.. = file.read(&mut piece).map_err(failed)? {
        shell.send(&piece[..length]).await?;
    }
    let answer = remote.read_until(&mut *shell, "unpacking the backup", SILENCE, |_| false).await?;
    let parts = match answer.succeeded {
        true => {
            record::read_stored(&answer, "backup")?.zip(record::read_stored(&answer, "record")?)
        }
        false => None,
    };
    let (label, record) = parts
        .ok_or_else(|| unreadable("it is not a whole backup".into()).log(&answer.last_words()))?;
    Ok((label, record, record::read_stored(&answer, "people")?))
}

fn refusal(spec: &Spec, saved: &Record, facts: &Facts) -> Option<Finding> {
    let refused = |message: String, remedy: String| {
        Some(Finding::error(Code::RefusedChange, message).remedy(remedy))
    };
    let name = &saved.name;
    let theirs = saved.nodes.iter().find(|node| node.has(Role::Controller)).map(|node| node.slurm);
    if spec.source != Source::HostsFlag && spec.name != *name {
        refused(format!("the backup is of the cluster `{name}`"), format!("write `name: {name}`"))
    } else if let Some(other) = facts.manifest.as_ref().filter(|it| it.cluster_name != *name) {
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
        saved.other_backend(spec)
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
