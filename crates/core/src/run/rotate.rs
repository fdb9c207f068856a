//! `rotate-key`.

use super::{
    Context, Report, Run, Stopped,
    fleet::{Live, in_parallel},
    installed::Installed,
};
use crate::{
    host::script::{self, Script},
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding},
        secret::SecretName,
    },
    spec::Spec,
};

/// Gives every node a new munge key. Running jobs go on.
pub async fn rotate_key(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    let _ = run.locked(rotate).await;
    run.finish()
}

async fn rotate(run: &mut Run<'_>, installed: Installed) -> Result<(), Stopped> {
    let spec = run.or_stop(installed.record.spec())?;
    let machines = run.survey(&spec, installed.hosts()).await;
    // Whatever answers at a node's address now does not get the key unless it is that node.
    let is_ours = |live: &&Live| {
        live.facts.manifest.as_ref().is_some_and(|it| it.cluster_id == installed.record.id)
    };
    let (mut live, mut missed) = (Vec::new(), Vec::new());
    for machine in &machines {
        match machine.live.as_ref().filter(is_ours) {
            Some(found) => live.push(found),
            None if live.is_empty() => return Err(Stopped),
            None => missed.push(machine.host.label()),
        }
    }
    if !missed.is_empty() {
        let missed = crate::model::hostlist::fold(missed);
        run.confirm(&format!(
            "this cuts {missed} off, with any job there, until the next `cluster up`"
        ))
        .await?;
    }
    let (name, locked) = (SecretName::MungeKey, || Script::new(script::APPLY).run("lock_host"));
    let (path, key) = (name.path(), run.or_stop(name.generate())?);
    run.went_on = true;
    let write = |live: &Live| {
        let mut script = locked().call("mark_restart", ["munge"]);
        if live.facts.manifest.as_ref().is_some_and(|manifest| manifest.found_file(&path)) {
            script = script.call("keep_original", [&path]);
        }
        script.secret_content(&key).call("manage_file", [path.as_str(), "munge", "400"])
    };
    // The controller's is the one that `up` hands out, should this run be cut short. munged reads
    // the key only as it starts, so all can change over within a moment.
    run.on_each(&live[..1], "writing the new key", write).await?;
    let written = run.on_each(&live[1..], "writing the new key", write).await;
    run.on_each(&live, "restarting munge", |_| locked().call("start_service", ["munge"])).await?;
    let controller = &live[0].remote;
    let made = controller
        .query("making a munge credential", Script::new(script::SLURM).run("make_credential"))
        .await;
    let made = run.or_stop(made)?;
    let check =
        |_: &Live| Script::new(script::SLURM).call("require_credential", [made.text("credential")]);
    run.on_each(&live, "checking munge", check).await.and(written)?;
    for Live { remote, .. } in live {
        let change = Change::new(&remote.label, Action::Update, format!("file {path}"));
        run.report.changes.push(Change { impact: Impact::Restart, ..change });
        run.finished(&remote.label, true);
    }
    Ok(())
}

impl Run<'_> {
    async fn on_each(
        &mut self,
        hosts: &[&Live],
        doing: &str,
        script: impl Fn(&Live) -> Script,
    ) -> Result<(), Stopped> {
        let results = in_parallel(hosts, async |live| {
            self.working(&live.remote.label, doing);
            live.remote.query(doing, script(live)).await
        });
        let failures = results.await.into_iter().filter_map(Result::err);
        let with_remedy = |it: Finding| {
            if it.code == Code::StepFailed { it.remedy("run `cluster up`") } else { it }
        };
        self.heed(failures.map(with_remedy).collect())
    }
}
