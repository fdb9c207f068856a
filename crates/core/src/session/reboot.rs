//! Rebooting one host.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Session,
    hosts::{Live, reach, with_diagnostics},
};
use crate::{
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        change::{Action, Change, Impact},
        finding::{Code, Finding, Result},
    },
    spec::{Host, Spec},
};

/// A server with much memory tests it for minutes.
const DEADLINE: Duration = Duration::from_secs(20 * 60);

const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// A connection that the reboot has cut may stay silent.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(20);

/// Tells the host to reboot, and returns at once.
pub(crate) async fn begin_reboot(session: &Session<'_>, remote: &Remote) -> Result<()> {
    session.working(&remote.label, "rebooting");
    remote.query("rebooting", Script::strict(script::SLURM).run("reboot_host")).await.map(drop)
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
            let answer =
                remote.query("logging in", Script::new(script::SLURM).run("show_boot")).await?;
            Result::Ok(answer.text("boot") != old_boot)
        };
        if let Ok(Ok(true)) = tokio::time::timeout(ATTEMPT_DEADLINE, attempt).await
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
