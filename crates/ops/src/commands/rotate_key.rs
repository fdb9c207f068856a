//! `rotate-key`.

use cluster_core::model::{change::Impact, secret::SecretName};
use cluster_host::system::units::MUNGE;

use crate::{
    prelude::*,
    session::{
        OrStop, Session, Stop,
        context::Context,
        hosts::{Live, reach, survey},
        installed::Installed,
        report::Report,
    },
    store::record::Record,
};

pub async fn rotate_key(context: &Context<'_>, spec: &Spec) -> Report {
    Session::run(context, spec, rotate).await
}

async fn rotate(session: &mut Session<'_>) -> OrStop {
    let installed = Installed::open_locked(session).await?;
    let machines = survey(session, &installed.record.spec(), installed.hosts()).await;
    let hosts = machines.into_iter().map(|it| (it.host.label(), it.live));
    let holders = KeyHolders::new(&installed.record, hosts)?;
    let consent = session.approve(holders.loss()).await?;
    session.begin(consent);
    holders.stage_new_key(session).await.inspect_err(|_| session.withdraw_losses())?;
    holders.switch_keys(session).await
}

/// Makes the key useless that a host has taken along, unless that would cut off a node that stays.
pub(super) async fn shut_out_departed(session: &mut Session<'_>) -> OrStop {
    let installed = Installed::open_locked(session).await?;
    let (spec, hosts) = (installed.record.spec(), installed.hosts());
    let answers = in_parallel(&hosts, async |host| reach(session, &spec, host).await).await;
    let mut answers = hosts.iter().map(Host::label).zip(answers);
    let controller = answers.next().map(|(name, live)| live.map(|it| (name, Some(it))));
    let hosts = controller.transpose()?.into_iter();
    let hosts = hosts.chain(answers.map(|(name, live)| (name, live.ok())));
    let holders = KeyHolders::new(&installed.record, hosts)?;
    if !holders.missed.is_empty() {
        let message =
            format!("the munge key stays valid, since {} could not get a new one", holders.missed);
        let remedy = "run `cluster rotate-key` once every node is on";
        session.found([Finding::warning(Code::HostNotCleaned, message).remedy(remedy)]);
        return Ok(());
    }
    holders.stage_new_key(session).await?;
    holders.switch_keys(session).await
}

/// The nodes that are to get a new key.
pub(super) struct KeyHolders {
    /// The controller is the first.
    live: Vec<Live>,
    /// The names of those that can't be given it.
    missed: String,
}

fn locked() -> Script {
    Script::of(calls::batch::lock_host())
}

impl KeyHolders {
    /// `hosts` are the nodes by name, the controller first. The cause of each `None` has been reported.
    pub(super) fn new(
        record: &Record,
        hosts: impl IntoIterator<Item = (String, Option<Live>)>,
    ) -> OrStop<Self> {
        let (mut live, mut missed) = (Vec::new(), Vec::new());
        for (name, found) in hosts {
            match found {
                // Whatever answers at a node's address now does not get the key unless it is that node.
                Some(found) if found.manifest_of(&record.id).is_some() => live.push(found),
                _ if !live.is_empty() => missed.push(name),
                None => return Err(Stop::Reported),
                Some(_) => {
                    let message =
                        "the controller has no manifest of this cluster, so no key was changed";
                    let finding = Finding::error(Code::UnfinishedRun, message)
                        .remedy("run `cluster up`, and then this command again");
                    return Err(finding.on(name).into());
                }
            }
        }
        Ok(Self { live, missed: hostlist::fold(missed) })
    }

    pub(super) fn loss(&self) -> Option<Loss> {
        let message = format!(
            "cuts {} off from the cluster, with any job there, until the next `cluster up`",
            self.missed
        );
        (!self.missed.is_empty()).then(|| Loss::serious(LossKind::Jobs, message))
    }

    /// Copies it to every node, or to none.
    pub(super) async fn stage_new_key(&self, session: &mut Session<'_>) -> OrStop {
        let (path, key) = (SecretName::MungeKey.path(), SecretName::MungeKey.generate()?);
        let stage = |live: &Live| {
            let mut script = locked();
            if live.manifest.as_ref().is_some_and(|manifest| manifest.found_file(&path)) {
                script = script.call(calls::files::keep_original(&path));
            }
            script.secret_content(&key).call(calls::files::stage_secret(&path, "munge"))
        };
        let staged = in_parallel(&self.live, async |it| {
            it.remote.query("staging the new key", stage(it)).await
        });
        let failures: Vec<_> = staged.await.into_iter().filter_map(Result::err).collect();
        if !failures.is_empty() {
            let discard = || Script::of(calls::files::discard_secret(&path));
            in_parallel(&self.live, async |it| it.remote.query("tidying up", discard()).await)
                .await;
        }
        let remedy = "every node still has the old key; fix this, and run the command again";
        session.report_or_stop(failures.into_iter().map(|it| it.remedy(remedy)))
    }

    pub(super) async fn switch_keys(self, session: &mut Session<'_>) -> OrStop {
        let (Self { live, missed }, path) = (self, SecretName::MungeKey.path());
        let switch = |_: &Live| {
            locked()
                .call(calls::batch::mark_restart([MUNGE]))
                .call(calls::files::switch_secret(&path))
        };
        // The controller's is the one that `up` hands out, should this run be cut short. munged reads
        // the key only as it starts, so all can change over within a moment.
        on_each(session, &live[..1], "switching to the new key", switch).await?;
        let written = on_each(session, &live[1..], "switching to the new key", switch).await;
        on_each(session, &live, "restarting munge", |_| {
            locked().call(calls::services::start_service(MUNGE))
        })
        .await?;
        let controller = &live[0].remote;
        let made = controller
            .query("making a munge credential", Script::of(calls::slurm::make_credential()))
            .await?;
        let check =
            |_: &Live| Script::of(calls::slurm::require_credential(made.text("credential")));
        on_each(session, &live, "checking munge", check).await.and(written)?;
        if !missed.is_empty() {
            let finding =
                Finding::warning(Code::LeftOut, format!("{missed} did not get the new key"));
            session.found([finding.remedy("run `cluster up` once these nodes are on")]);
        }
        for Live { remote, .. } in live {
            let change = Change::new(&remote.label, Action::Update, format!("file {path}"));
            session.report.changes.push(Change { impact: Impact::Restart, ..change });
            session.finished(&remote.label, true);
        }
        Ok(())
    }
}

async fn on_each(
    session: &mut Session<'_>,
    hosts: &[Live],
    doing: &str,
    script: impl Fn(&Live) -> Script,
) -> OrStop {
    let results = in_parallel(hosts, async |live| {
        session.working(&live.remote.label, doing);
        live.remote.query(doing, script(live)).await
    });
    let failures = results.await.into_iter().filter_map(Result::err);
    let with_remedy = |it: Finding| {
        if it.code == Code::StepFailed { it.remedy("run `cluster up`") } else { it }
    };
    session.report_or_stop(failures.map(with_remedy))
}
