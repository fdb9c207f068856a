//! One writer at a time: a lock on the controller that dies with its holder.

use std::time::Duration;

use tokio::{sync::oneshot, task::JoinHandle};

use crate::{
    host::{
        remote::{QUERY_DEADLINE, Remote},
        script::{self, Script},
    },
    model::{
        event::{Event, Operator},
        finding::{Code, Finding, Result},
    },
    sites::transport::{Output, Privilege, Shell},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RELEASE_DEADLINE: Duration = Duration::from_secs(10);
/// After this the controller frees the lock of a laptop that was closed or lost its network.
const SILENCE_SECONDS: &str = "60";

pub(crate) struct Lock {
    release: oneshot::Sender<()>,
    holder: JoinHandle<()>,
}

impl Lock {
    /// `holder` is shown to whoever finds the lock taken.
    pub(crate) async fn take(
        controller: &Remote,
        holder: &str,
        operator: &dyn Operator,
    ) -> Result<Self> {
        let script = Script::new(script::LOCK).call("hold_lock", [holder, SILENCE_SECONDS]);
        let mut shell = controller.start(Privilege::Root, script).await?;
        let mut note = Some("waiting for the lock of a run that has fallen silent");
        let is_held = |section: &str| {
            if let Some(activity) = note.take_if(|_| section == "silent") {
                let (host, activity) = (controller.label.clone(), activity.to_owned());
                operator.tell(Event::Working { host, activity });
            }
            section == "held"
        };
        let answer =
            controller.read_until(&mut *shell, "taking the lock", QUERY_DEADLINE, is_held).await?;
        if answer.section("held").is_some() {
            let (release, released) = oneshot::channel();
            return Ok(Self { release, holder: tokio::spawn(hold(shell, released)) });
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

    pub(crate) fn required(lock: Option<&Self>) -> Result<&Self> {
        let lost = || Finding::error(Code::Locked, "the controller could not be locked");
        lock.ok_or_else(|| lost().remedy("try again"))
    }

    pub(crate) fn ensure_held(&self) -> Result<()> {
        if self.holder.is_finished() {
            let finding = Finding::error(Code::Locked, "the lock on the controller was lost");
            return Err(finding.remedy("run the command again; it goes on from here"));
        }
        Ok(())
    }

    /// Waits until the controller has let go, so that the next run never finds it taken.
    pub(crate) async fn release(self) {
        drop(self.release);
        let _ = tokio::time::timeout(RELEASE_DEADLINE, self.holder).await;
    }
}

async fn hold(mut shell: Box<dyn Shell>, mut released: oneshot::Receiver<()>) {
    let ended = async |shell: &mut dyn Shell| {
        while let Ok(Output::Stdout(_) | Output::Stderr(_)) = shell.receive().await {}
    };
    loop {
        tokio::select! {
            () = ended(&mut *shell) => return,
            _ = &mut released => break,
            () = tokio::time::sleep(HEARTBEAT) => {}
        }
        if shell.send(b"alive\n").await.is_err() {
            return;
        }
    }
    if shell.send(b"done\n").await.is_ok() {
        ended(&mut *shell).await;
    }
}
