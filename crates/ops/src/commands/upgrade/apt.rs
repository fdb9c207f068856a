//! Runs apt on the hosts, under the cluster's lock.

use std::time::Duration;

use cluster_host::{engine, facts::kernels::Kernels};
use cluster_playbook::features::driver;

use super::{
    kernel::{KernelPlan, KernelUpdates},
    updates::{Trial, Updates},
};
use crate::{
    prelude::*,
    session::{OrStop, Session},
};

/// Long enough for a wait on another apt, a year of updates and a driver's build.
const DEADLINE: Duration = Duration::from_secs(2 * 60 * 60);
const LOCK_INTERVAL: Duration = Duration::from_secs(5);
const LOOKING: &str = "looking for updates";

/// Another admin's run is waited for, since nodes are drained by now.
pub(super) async fn await_lock(session: &mut Session<'_>, controller: &Remote) -> OrStop {
    loop {
        session.stop_if_lock_lost()?;
        match session.lock(controller).await {
            Err(finding) if finding.code == Code::Locked => {
                session.working(&controller.label, "waiting for another run")
            }
            other => return Ok(other?),
        }
        tokio::time::sleep(LOCK_INTERVAL).await;
    }
}

/// That of the package slurmctld, which no node's slurmd may pass.
pub(super) async fn slurm_version(controller: &Remote) -> Result<String> {
    let script = Script::of(calls::upgrade::show_slurm_version());
    Ok(controller.query("asking for Slurm's version", script).await?.text("slurm-version").into())
}

pub(super) async fn list(session: &Session<'_>, host: &Remote, slurm: &str) -> Result<Updates> {
    let script =
        locked().call(calls::upgrade::update_lists()).call(calls::upgrade::list_updates(slurm, ""));
    let mut answer = run(session, host, LOOKING, script).await?;
    let (kernel, errors) =
        (plan_kernel(session, host, &answer).await?, answer.text("update-errors").to_owned());
    if !kernel.kept_back.is_empty() {
        let script =
            locked().call(calls::upgrade::list_updates(slurm, join(&kernel.kept_back, " ")));
        answer = run(session, host, LOOKING, script).await?;
    }
    Ok(Updates::parse(&answer, kernel, &errors))
}

/// Has apt simulate the driver's updates, and then again with whatever a new kernel would still lack.
async fn plan_kernel(session: &Session<'_>, host: &Remote, listed: &Answer) -> Result<KernelPlan> {
    let (kernels, upgrade) = (&Kernels::parse(listed), &Trial::parse(listed.text("upgrade-trial")));
    let mut wanted = KernelUpdates { kernels, upgrade }.of_driver();
    let (mut first, mut effect) = (Vec::new(), Trial::default());
    loop {
        if !wanted.is_empty() {
            let answer =
                run(session, host, LOOKING, locked().call(calls::upgrade::try_packages(&wanted)))
                    .await?;
            if answer.section("refused").is_some() {
                // What the trial before it would do may lack what this one was to add.
                return Ok(KernelUpdates { kernels, upgrade }.plan(Vec::new(), &Trial::default()));
            }
            first = answer.text("offered").lines().map(str::to_owned).collect();
            effect = Trial::parse(answer.text("trial"));
        }
        let updates = KernelUpdates { kernels, upgrade };
        let lacking = updates.lacking(&effect);
        if lacking.is_subset(&wanted) {
            return Ok(updates.plan(first, &effect));
        }
        wanted.extend(lacking);
    }
}

/// Returns whether the host needs a reboot now.
pub(super) async fn upgrade(session: &Session<'_>, host: &Remote, slurm: &str) -> Result<bool> {
    // Since the first look, apt may have fetched new lists.
    let listed =
        run(session, host, LOOKING, locked().call(calls::upgrade::list_updates(slurm, ""))).await?;
    let KernelPlan { first, effect, kept_back } = plan_kernel(session, host, &listed).await?;
    let mut script = locked();
    if !first.is_empty() {
        script = script.call(calls::upgrade::install_first(join(effect.removed, " "), first));
    }
    script = script.call(calls::upgrade::upgrade_packages(
        slurm,
        driver::PACKAGES,
        join(kept_back, " "),
    ));
    run(session, host, "upgrading packages", script)
        .await
        .map(|it| it.section("reboot-due").is_some())
}

pub(super) async fn upgrade_slurm(session: &Session<'_>, controller: &Remote) -> Result<()> {
    run(session, controller, "upgrading Slurm", locked().call(calls::upgrade::upgrade_slurm()))
        .await
        .map(drop)
}

fn locked() -> Script {
    Script::of(calls::batch::lock_host())
}

async fn run(session: &Session<'_>, host: &Remote, doing: &str, script: Script) -> Result<Answer> {
    session.working(&host.label, doing);
    let answer = host.query_within(DEADLINE, Privilege::Root, doing, script).await;
    session.waiting(&host.label);
    answer.map_err(|finding: Finding| {
        let words = finding.log.join("\n");
        match finding.code == Code::StepFailed {
            true if words.contains("no NVIDIA module") => finding.remedy(
                "there, install that kernel's headers and run `sudo dkms autoinstall`, or install its `linux-modules-nvidia` package",
            ),
            true if words.contains("E: ") => finding.remedy(engine::apt::remedy(&words)),
            _ => finding,
        }
    })
}
