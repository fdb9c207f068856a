//! One writer at a time: a lock on the controller that dies with its holder.

use std::time::Duration;

use cluster_core::sites::transport::{Output, Shell};
use cluster_host::remote::{LockWatch, QUERY_DEADLINE};
use tokio::{
    sync::{Notify, oneshot},
    task::JoinHandle,
    time::timeout,
};

use super::{OrStop, Session, hosts::controller_of};
use crate::prelude::*;

const HEARTBEAT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_hours(6);
const RELEASE_DEADLINE: Duration = Duration::from_secs(10);
/// After this the controller frees the lock of a laptop that was closed or lost its network.
pub(super) const SILENCE_SECONDS: &str = "60";

pub(super) struct Lock {
    release: oneshot::Sender<()>,
    holder: JoinHandle<()>,
}

impl Lock {
    pub(super) async fn take(session: &Session<'_>, controller: &Remote) -> Result<Self> {
        let holder = session.context.who.as_str();
        let script = Script::of(calls::lock::hold_lock(holder, SILENCE_SECONDS));
        let mut shell = controller.start(Privilege::Root, script).await?;
        let (mut told, heard) = (String::new(), Notify::new());
        let is_held = |section: &str| {
            heard.notify_one();
            let activity = match section {
                "silent" => Some("waiting for the lock of another run that has stopped responding"),
                "backup" => Some("waiting for the scheduled backup"),
                _ => None,
            };
            if let Some(activity) = activity.filter(|_| told != section) {
                session.working(&controller.label, activity);
                section.clone_into(&mut told);
            }
            section == "held"
        };
        // A backup takes as long as it takes, and the controller says so every few seconds.
        let silence = async { while timeout(QUERY_DEADLINE, heard.notified()).await.is_ok() {} };
        let answer = tokio::select! {
            biased;
            answer = controller.read_until(&mut *shell, "taking the lock", LONGEST_WAIT, is_held) => answer?,
            () = silence => {
                let finding = Finding::error(Code::StepFailed, "taking the lock got no answer");
                return Err(finding.remedy("look on the host for a stuck process").on(&controller.label));
            }
        };
        if answer.section("held").is_some() {
            return Ok(Self::keep(shell, session.lock_watch.clone()));
        }
        let finding = match answer.section("busy") {
            Some(other) => Finding::error(
                Code::Locked,
                format!("another run is changing this cluster: {other}"),
            )
            .remedy("wait for it to finish"),
            None => {
                Finding::error(Code::StepFailed, "taking the lock failed").log(&answer.last_words())
            }
        };
        Err(finding.on(&controller.label))
    }

    /// Sends heartbeats to `shell`, which has taken a lock. `watch` hears if it ends.
    pub(super) fn keep(shell: Box<dyn Shell>, watch: LockWatch) -> Self {
        let (release, released) = oneshot::channel();
        Self { release, holder: tokio::spawn(hold(shell, released, watch)) }
    }

    /// Waits until the controller has let go, so that the next run never finds it taken.
    pub(super) async fn release(self) {
        drop(self.release);
        let _ = timeout(RELEASE_DEADLINE, self.holder).await;
    }
}

async fn hold(mut shell: Box<dyn Shell>, mut released: oneshot::Receiver<()>, watch: LockWatch) {
    let ended = async |shell: &mut dyn Shell| {
        while let Ok(Output::Stdout(_) | Output::Stderr(_)) = shell.receive().await {}
    };
    loop {
        tokio::select! {
            () = ended(&mut *shell) => return watch.note_loss(),
            _ = &mut released => break,
            () = tokio::time::sleep(HEARTBEAT) => {}
        }
        if shell.send(b"alive\n").await.is_err() {
            return watch.note_loss();
        }
    }
    if shell.send(b"done\n").await.is_ok() {
        ended(&mut *shell).await;
    }
}

/// Locks the controller among `hosts`. The others log in meanwhile, so that they can be probed as
/// soon as nobody else can be changing them. A controller that can't be reached is left unlocked,
/// for the survey to report.
pub(crate) async fn lock_and_connect(session: &mut Session<'_>, hosts: &[Host]) -> OrStop {
    let controller = controller_of(hosts)?;
    let attempts = in_parallel(hosts.iter().filter(|host| !host.is_off()), async |host| {
        session.working(&host.label(), "connecting");
        let remote = session.connect(host).await.ok()?;
        if host != controller {
            remote.prepare_shell().await;
            return None;
        }
        // The lock keeps its shell, so the probe needs another.
        Some(tokio::join!(biased; Lock::take(session, &remote), remote.prepare_shell()).0)
    });
    session.lock = match attempts.await.into_iter().flatten().next().transpose() {
        Err(finding) if finding.code == Code::NoSudo => None,
        other => other?,
    };
    Ok(())
}

/// Locks and returns the controller. `None` if no connection to it can be made, which must not keep anyone
/// from mending a cloud's cluster.
pub(crate) async fn lock_if_reachable(
    session: &mut Session<'_>,
    hosts: &[Host],
) -> OrStop<Option<Remote>> {
    Ok(try_lock(session, hosts).await?)
}

/// As [`lock_if_reachable`]. A controller that answers and can't be locked must not keep a bill going, so the
/// operator may go on without it.
pub(crate) async fn lock_before_switching_off(
    session: &mut Session<'_>,
    hosts: &[Host],
) -> OrStop<Option<Remote>> {
    match try_lock(session, hosts).await {
        Err(finding) if finding.code != Code::Locked => {
            let message = format!(
                "may end jobs or a backup, since the controller can't be locked ({})",
                finding.message
            );
            session.approve([Loss::serious(LossKind::Jobs, message)]).await.map(|_| None)
        }
        other => Ok(other?),
    }
}

async fn try_lock(session: &mut Session<'_>, hosts: &[Host]) -> Result<Option<Remote>> {
    let Some(host) = controller_of(hosts).ok().filter(|host| !host.is_off()) else {
        return Ok(None);
    };
    session.working(&host.label(), "connecting");
    let connected = session.connect(host).await;
    // One that is still in its first boot has no Slurm yet, and may restart its sshd.
    let is_new = host.instance.as_ref().is_some_and(|it| it.launch_key.is_some());
    let is_absent = connected.is_err() || is_new;
    let attempt = match connected {
        Ok(remote) => session.lock(&remote).await.map(|()| remote),
        Err(finding) => Err(finding),
    };
    session.waiting(&host.label());
    match attempt {
        Err(finding) if is_absent && finding.code != Code::Locked => {
            tracing::debug!(?finding, "going on without the controller");
            session.disconnect(host).await;
            Ok(None)
        }
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lock_hears_a_release_that_comes_with_a_heartbeat() {
        let reading = "printf 'alive\\ndone\\n' | { next_line 60; next_line 60; }";
        let script = [calls::lock::FILE.text, reading].concat();
        let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
        assert_eq!(output.stdout, b"alive\ndone\n");
    }
}
