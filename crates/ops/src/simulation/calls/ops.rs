//! The calls of this crate.

use super::{Host, Stop};
use crate::{
    calls,
    simulation::{
        cloud::LASTING_KEY,
        controller::{QUEUE, QUEUE_ASIDE, STAGE},
        machine::{File, MUNGE_KEY, REBOOT_REQUEST, lines},
        slurmctld::expand,
        world::LockState,
    },
    store::spending::DIRECTORY as SPENDING,
};

const ADOPTED: &str = "/var/backups/cluster-adopted/then";

fn is_slurm_config(path: &str) -> bool {
    path.starts_with("/etc/slurm/") && path.ends_with(".conf")
}

fn show_reboot_due(host: &mut Host<'_>) {
    if host.machine().has_file(REBOOT_REQUEST) {
        host.section("reboot-due", "");
    }
}

pub(super) fn answer(host: &mut Host<'_>) -> Option<Result<(), Stop>> {
    host.offer(adopt)
        .or_else(|| host.offer(arrival))
        .or_else(|| host.offer(bystanders))
        .or_else(|| host.offer(claims))
        .or_else(|| host.offer(lock))
        .or_else(|| host.offer(logs))
        .or_else(|| host.offer(restore_survey))
        .or_else(|| host.offer(restore))
        .or_else(|| host.offer(scheduling))
        .or_else(|| host.offer(spending))
        .or_else(|| host.offer(steward))
        .or_else(|| host.offer(take_back))
        .or_else(|| host.offer(upgrade))
        .or_else(|| host.offer(verify))
}

fn adopt(host: &mut Host<'_>, call: &calls::adopt::Call) -> Result<(), Stop> {
    use calls::adopt::Call as C;
    match call {
        C::MoveWaitingJobs { .. } => _ = host.write()?,
        C::MoveJobsBack {} => _ = host.remove()?,
        C::CopySlurm { .. } => {
            let machine = host.write()?;
            let mut files = machine.files.clone();
            files.retain(|path, _| is_slurm_config(path) || path == MUNGE_KEY);
            machine.handmade = (files, machine.running.keys().cloned().collect());
            host.section("copy", ADOPTED);
        }
        C::RetireSlurm { .. } => {
            let machine = host.write()?;
            machine.running.retain(|unit, _| !unit.starts_with("slurm"));
            machine.files.retain(|path, _| !is_slurm_config(path));
        }
        C::ReinstateSlurm { copy } => {
            assert_eq!(copy, ADOPTED);
            let machine = host.write()?;
            let (files, units) = machine.handmade.clone();
            machine.files.extend(files);
            units.iter().for_each(|unit| machine.start(unit));
        }
    }
    Ok(())
}

fn arrival(host: &mut Host<'_>, call: &calls::arrival::Call) -> Result<(), Stop> {
    use calls::arrival::Call as C;
    match call {
        C::AwaitFirstBoot {} | C::AwaitShares { .. } => {}
        C::StageHostKey { .. } => {
            host.write_without_lock()?;
            host.section("key", LASTING_KEY);
        }
        C::SwitchHostKey {} => {
            assert!(host.write_without_lock()?.host_key.replace(LASTING_KEY).is_some())
        }
        C::MountDataDisk { .. } | C::KeepOnDataDisk { .. } => _ = host.write_without_lock()?,
    }
    Ok(())
}

fn bystanders(_: &mut Host<'_>, call: &calls::bystanders::Call) -> Result<(), Stop> {
    use calls::bystanders::Call as C;
    match call {
        C::ShowGpuContainers {} | C::ShowLogins {} | C::ShowRebootBlockers {} => {}
    }
    Ok(())
}

fn claims(host: &mut Host<'_>, call: &calls::claims::Call) -> Result<(), Stop> {
    use calls::claims::Call as C;
    match call {
        C::HoldClaim { .. } => host.section("held", ""),
        C::ShowClaims { .. } | C::ReleaseClaim { .. } | C::ShowLockHolder {} => {}
    }
    Ok(())
}

fn lock(host: &mut Host<'_>, call: &calls::lock::Call) -> Result<(), Stop> {
    use calls::lock::Call as C;
    match call {
        C::HoldLock { .. } => {
            assert!(host.run.lock != LockState::Held, "the run waits for its own lock");
            (host.run.lock, host.streams.holds_lock) = (LockState::Held, true);
            host.section("held", "");
        }
    }
    Ok(())
}

fn logs(host: &mut Host<'_>, call: &calls::logs::Call) -> Result<(), Stop> {
    use calls::logs::Call as C;
    match call {
        C::ShowLogOf { .. } | C::ShowPassword { .. } | C::ShowSecrets {} => {}
        C::FollowLog { .. } | C::AwaitHangup {} => host.not_simulated(),
    }
    Ok(())
}

fn restore_survey(host: &mut Host<'_>, call: &calls::restore_survey::Call) -> Result<(), Stop> {
    use calls::restore_survey::Call as C;
    let (machine, streams) = (&host.run.world.machines[host.address], &mut *host.streams);
    match call {
        C::SurveyController {} => {
            if machine.running.contains_key("slurmctld") {
                streams.section("queue", "");
            }
        }
        C::ShowControllerRole {} => {
            if machine.running.contains_key("slurmctld") {
                streams.section("controls", "");
            }
        }
        C::SurveyNode { .. }
        | C::PingController { .. }
        | C::TryPort { .. }
        | C::ShowRestoredJobs { .. } => {}
    }
    Ok(())
}

fn restore(host: &mut Host<'_>, call: &calls::restore::Call) -> Result<(), Stop> {
    use calls::restore::Call as C;
    match call {
        C::UnpackBackup { size } => {
            let backup = File::new(host.input(size)?, "root", "700");
            host.write()?.files.insert(STAGE.into(), backup);
        }
        C::ShowLastJobId { .. } | C::ShowNextJobId {} => {}
        C::DiscardBackup {} => host.remove()?.remove(STAGE),
        C::StageData { .. }
        | C::SaveProgram { .. }
        | C::SaveEvidence { .. }
        | C::SavePeopleCopy {}
        | C::KeepNodeState { .. } => _ = host.write()?,
        C::BeginRestore { units } => {
            let machine = host.act()?;
            if units.first().is_some_and(|it| it == "slurmctld") {
                machine.running.remove("slurmctld");
            }
            host.streams.is_restoring = true;
        }
        C::PlaceData { path } => {
            let machine = host.remove()?;
            if path == QUEUE && machine.place_queue() {
                host.section(&format!("aside {QUEUE_ASIDE}"), "");
            }
        }
        C::CommitRestore {} => {
            host.act()?;
            host.streams.is_restoring = false;
        }
        C::TakeRestoreBack { .. } => {
            let machine = host.remove()?;
            machine.running.remove("slurmctld");
            machine.put_queue_back();
        }
        C::PlaceKey { path, unit, .. } => {
            let machine = host.write()?;
            if let Some(key) = machine.unpacked(path) {
                machine.restart_marks.insert(unit.clone());
                machine.manage(path, File::new(key, "root", "400"));
            }
        }
        C::ListBackups {} | C::ReplaceStaged { .. } => host.not_simulated(),
    }
    Ok(())
}

fn scheduling(_: &mut Host<'_>, call: &calls::scheduling::Call) -> Result<(), Stop> {
    use calls::scheduling::Call as C;
    match call {
        C::ShowPartitions {} | C::ShowObstacles {} => {}
    }
    Ok(())
}

fn spending(host: &mut Host<'_>, call: &calls::spending::Call) -> Result<(), Stop> {
    use calls::spending::Call as C;
    match call {
        C::ShowSpending {} => ["spending/tariff", "spending/ledger"]
            .iter()
            .for_each(|name| host.run.world.machines[host.address].show_state(host.streams, name)),
        C::SaveSpending { name } => host.save(&format!("{SPENDING}/{name}"), "root", "600")?,
        C::NoteSwitchingOff { .. } => {
            if host.machine().name == "gateway" {
                // A lab that does not answer, and so gives no lock, must not keep a bill going.
                host.write_without_lock()?;
            } else {
                host.write()?;
            }
        }
        C::RunMeter {} => _ = host.act()?,
        C::ShowMonth { .. } | C::MarkSpendingRestored {} => host.not_simulated(),
    }
    Ok(())
}

fn steward(host: &mut Host<'_>, call: &calls::steward::Call) -> Result<(), Stop> {
    use calls::steward::Call as C;
    match call {
        C::CleanForImage {} => host.write()?.remove(MUNGE_KEY),
        C::StartResume { nodes, .. } => {
            host.write()?;
            host.run.world.to_resume.extend(expand(nodes));
        }
        C::ShowNewLogs {} | C::MarkLogsShipped {} => host.not_simulated(),
    }
    Ok(())
}

fn take_back(host: &mut Host<'_>, call: &calls::take_back::Call) -> Result<(), Stop> {
    use calls::take_back::Call as C;
    match call {
        C::KeepSlurmConfig {} => {
            let machine = host.write()?;
            if !machine.previous.1 {
                machine.previous = (machine.files.clone(), true);
                machine.previous.0.retain(|path, _| is_slurm_config(path));
            }
        }
        C::ShowKeptConfig {} => {
            if host.machine().previous.1 {
                host.section("kept", "");
            }
        }
        C::KeepCopy { path } => {
            let files = &mut host.write()?.files;
            files.extend(files.get(path).map(|it| (format!("{path}.previous"), it.clone())));
        }
        C::TakeCopyBack { path } => {
            let files = &mut host.remove()?.files;
            let copy = files.remove(&format!("{path}.previous"));
            files.extend(copy.map(|it| (path.clone(), it)));
        }
        C::TakeSlurmConfigBack {} => {
            let machine = host.write()?;
            for (path, file) in machine.previous.0.clone() {
                machine.manage(&path, file);
            }
            machine.start("slurmctld");
            machine.restart_marks.remove("slurmctld");
            machine.previous.1 = false;
        }
    }
    Ok(())
}

fn upgrade(host: &mut Host<'_>, call: &calls::upgrade::Call) -> Result<(), Stop> {
    use calls::upgrade::Call as C;
    match call {
        C::ShowSlurmVersion {} => {
            let is_old = host.machine().updates.contains("slurmd");
            host.section("slurm-version", if is_old { "old" } else { "new" });
        }
        C::UpdateLists {} => _ = host.write()?,
        C::ListUpdates { .. } => {
            host.section(
                "upgrade-trial",
                lines(&host.machine().updates, |it| format!("Inst {it}")),
            );
            host.section("slurm-packages", "slurmd");
            host.section("slurm-offered", "24.11.5");
            show_reboot_due(host);
        }
        C::UpgradePackages { slurm, .. } => {
            let machine = host.write()?;
            let had_kernel = machine.updates.remove("kernel");
            // No slurmd passes the controller's.
            machine.updates.retain(|it| *it == "slurmd" && slurm == "old");
            if had_kernel {
                machine.write(REBOOT_REQUEST, "");
            }
            show_reboot_due(host);
            host.lose_job();
        }
        C::UpgradeSlurm {} => _ = host.write()?.updates.remove("slurmd"),
        C::TryPackages { .. } | C::InstallFirst { .. } => host.not_simulated(),
    }
    Ok(())
}

fn verify(host: &mut Host<'_>, call: &calls::verify::Call) -> Result<(), Stop> {
    use calls::verify::Call as C;
    match call {
        C::TryJobs { nodes, .. } => {
            for node in nodes.iter().step_by(3).filter(|it| host.run.world.is_registered(it)) {
                host.streams.section(&format!("srun {node}"), "job-ran");
                host.streams.section(&format!("sbatch {node}"), "JobState=COMPLETED");
            }
        }
    }
    Ok(())
}
