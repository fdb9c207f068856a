//! Rebooting hosts, once nothing is in the way.

use std::time::Duration;

use cluster_core::model::change::Impact;
use cluster_host::facts::kernels::Kernels;
use tokio::time::Instant;

use super::{
    OrStop, Session,
    bystanders::logins,
    disruption::{Disruption, count_jobs, drain_with_reason, running_job},
    hosts::{Live, reach, with_diagnostics},
    slurmctld::{await_slurm, order_slurm},
};
use crate::prelude::*;

/// A server with much memory tests it for minutes.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A connection that the reboot has cut may stay silent.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(20);

/// As long as an installation waits for another apt.
const LONGEST_INSTALLATION: Duration = Duration::from_secs(15 * 60);

/// Any other program may block a reboot for ever, as an editor with an unsaved file does.
const LONGEST_BLOCK: Duration = Duration::from_secs(60);

const POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Ends the sentence of a loss.
pub(crate) const BY_REBOOT: &str = "by rebooting it";

/// The hosts that are about to be rebooted.
pub(crate) struct Reboots<'a> {
    /// Each node, with the way to it.
    pub(crate) hosts: Vec<(&'a Node, &'a Remote)>,
    /// `None` where there is no running Slurm to ask.
    pub(crate) controller: Option<&'a Remote>,
    /// The reason for their drain.
    pub(crate) reason: &'a str,
    /// The operator's command says "reboot", so a script need not agree again to ending logins.
    pub(crate) is_asked_for: bool,
}

impl Reboots<'_> {
    /// Waits until one look at everything finds nothing in the way, so the reboots must follow at once.
    pub(crate) async fn await_clear(&self, session: &mut Session<'_>) -> OrStop {
        self.await_jobs(session).await?;
        loop {
            let mut has_waited = false;
            for (node, remote) in &self.hosts {
                has_waited |= self.await_interactive_jobs(session, node).await?;
                has_waited |= await_blockers(session, remote).await?;
                let loss = loss_of_gpus(node, remote).await?;
                has_waited |= session.approve(loss).await?.is_stale();
            }
            let logins = logins(self.hosts.iter().map(|(_, remote)| *remote)).await;
            let losses = logins.iter().map(|it| it.loss(BY_REBOOT, !self.is_asked_for));
            has_waited |= session.approve(losses).await?.is_stale();
            has_waited |= self.await_jobs(session).await?;
            if !has_waited {
                return Ok(());
            }
        }
    }

    /// Someone may have put a node back in service. This and the next return whether they had to wait.
    async fn await_jobs(&self, session: &mut Session<'_>) -> OrStop<bool> {
        let Some(controller) = self.controller else { return Ok(false) };
        let places = Disruption::of(self.hosts.iter().map(|(node, _)| &node.name));
        drain_with_reason(session, controller, &places, self.reason).await
    }

    /// A job on another node ends with the `srun` or `salloc` that runs on this one.
    async fn await_interactive_jobs(&self, session: &mut Session<'_>, node: &Node) -> OrStop<bool> {
        let Some(controller) = self.controller else { return Ok(false) };
        let mut has_waited = false;
        loop {
            await_slurm(session, controller).await?;
            let script = Script::of(calls::slurm::show_interactive_jobs(&node.hostname));
            let answer = controller.query("asking Slurm for its jobs", script).await?;
            let jobs: Vec<_> = answer.text("interactive").lines().map(str::trim).collect();
            if jobs.is_empty() {
                return Ok(has_waited);
            }
            has_waited = true;
            let awaited = format!(
                "{} that `srun` or `salloc` runs from {}",
                count_jobs(jobs.len()),
                node.name
            );
            if session.ends_jobs {
                let loss = Loss::routine(LossKind::Jobs, format!("ends {awaited}"));
                session.approve([loss.covering(jobs.iter().map(|id| running_job(id)))]).await?;
                let doing = format!("ending {awaited}");
                order_slurm(session, controller, &doing, calls::slurm::cancel_and_wait(jobs))
                    .await?;
                continue;
            }
            session.working(&controller.label, &format!("waiting for {awaited}"));
            let note = Finding::info(Code::WaitingForJobs, format!("waiting for {awaited}"));
            session.found([note.remedy(
                "it is safe to interrupt this command and run it again; `--end-jobs` cancels the jobs",
            )]);
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
}

/// If the newest kernel, which a reboot starts, has no NVIDIA module.
async fn loss_of_gpus(node: &Node, host: &Remote) -> Result<Option<Loss>> {
    if node.gpus.is_empty() {
        return Ok(None);
    }
    let script = Script::of(calls::kernels::show_kernels());
    let Kernels { running, installed, with_module, .. } =
        Kernels::parse(&host.query("looking at its kernels", script).await?);
    let is_unfit =
        |it: &&String| **it != running && !with_module.is_empty() && !with_module.contains(it);
    Ok(installed.last().filter(is_unfit).map(|kernel| {
            let message = format!(
                "leaves {} without its GPUs, since its newest kernel, {kernel}, has no NVIDIA module (`cluster node upgrade` installs that)",
                node.name
            );
            Loss::serious(LossKind::Node, message)
        }))
}

/// Waits for apt, and for programs that have told systemd to put a shutdown off. Returns whether there were any.
async fn await_blockers(session: &mut Session<'_>, host: &Remote) -> OrStop<bool> {
    let (began, mut has_waited) = (Instant::now(), false);
    let mut blocked_since = began;
    loop {
        let script = Script::of(calls::bystanders::show_reboot_blockers());
        let answer = host.query("looking what blocks a reboot", script).await?;
        let (blocker, is_too_long) = match answer.section("installing") {
            Some(_) => {
                blocked_since = Instant::now();
                (Some("apt or dpkg".into()), began.elapsed() > LONGEST_INSTALLATION)
            }
            None => (inhibitor(answer.text("inhibitors")), blocked_since.elapsed() > LONGEST_BLOCK),
        };
        let Some(blocker) = blocker else { return Ok(has_waited) };
        if is_too_long {
            let finding = Finding::error(Code::StepFailed, format!("{blocker} blocks the reboot"));
            let remedy = "the node stays drained; let that program finish or end it, and run the command again";
            return Err(finding.remedy(remedy).on(&host.label).into());
        }
        session.working(&host.label, &format!("waiting for {blocker}, which blocks the reboot"));
        has_waited = true;
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// The first program that blocks a shutdown, in logind's answer to `ListInhibitors`.
fn inhibitor(answer: &str) -> Option<String> {
    /// What it blocks, who, why, its mode, its uid and its pid.
    type Inhibitor = (String, String, String, String, u32, u32);
    #[derive(serde::Deserialize)]
    struct Reply {
        data: [Vec<Inhibitor>; 1],
    }
    let [inhibitors] = serde_json::from_str::<Reply>(answer).ok()?.data;
    inhibitors.into_iter().find_map(|(what, who, why, mode, _, pid)| {
        let blocks = mode.starts_with("block") && what.split(':').any(|it| it == "shutdown");
        blocks.then(|| format!("{who} (pid {pid}: {why})"))
    })
}

/// Tells the host to reboot, and returns at once.
pub(crate) async fn begin_reboot(session: &Session<'_>, remote: &Remote) -> Result<()> {
    session.working(&remote.label, "rebooting");
    remote.query("rebooting", Script::strict().call(calls::slurm::reboot_host())).await.map(drop)
}

/// Waits until `host` answers with another boot id than `old_boot`, and probes it.
pub(crate) async fn await_return(
    session: &Session<'_>,
    spec: &Spec,
    host: &Host,
    old_boot: &str,
) -> Result<Live> {
    let deadline = Instant::now() + DEADLINE;
    while Instant::now() < deadline {
        tokio::time::sleep(RETRY_INTERVAL).await;
        session.disconnect(host).await;
        let attempt = async {
            let remote = session.connect(host).await?;
            let answer = remote.query("logging in", Script::of(calls::slurm::show_boot())).await?;
            Result::<_>::Ok(answer)
        };
        let Ok(Ok(answer)) = tokio::time::timeout(ATTEMPT_DEADLINE, attempt).await else {
            continue;
        };
        if let Some(words) = answer.section("reboot-refused") {
            let finding = Finding::error(Code::StepFailed, "systemd refused the reboot").log(words);
            let remedy =
                "the node stays drained; `systemd-inhibit --list` there shows what blocks a reboot";
            return Err(finding.remedy(remedy).on(host.label()));
        } else if answer.text("boot") != old_boot
            && let Ok(live) = reach(session, spec, host).await
        {
            return Ok(live);
        }
    }
    let finding = Finding::error(Code::HostUnreachable, "it has not come back, and stays drained");
    Err(with_diagnostics(
        session,
        host,
        finding.remedy("look at the machine's screen or console").on(host.label()),
    )
    .await)
}

pub(crate) fn reboot_change(node: impl ToString) -> Change {
    Change { impact: Impact::InterruptsJobs, ..Change::new(node, Action::Reboot, "node") }
}

#[cfg(test)]
mod tests {
    use super::inhibitor;

    #[test]
    fn only_a_block_on_shutdown_is_in_the_way() {
        let reply = |more: &str| {
            let harmless = r#"["shutdown","Unattended Upgrades","x","delay",0,5],["sleep","Slurm","x","block",0,6]"#;
            inhibitor(&format!(r#"{{"type":"a(ssssuu)","data":[[{harmless}{more}]]}}"#))
        };
        assert_eq!(reply(""), None);
        let editor = r#",["shutdown:sleep","gedit","Unsaved","block",1000,7]"#;
        assert_eq!(reply(editor).unwrap(), "gedit (pid 7: Unsaved)");
    }
}
