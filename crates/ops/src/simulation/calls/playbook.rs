//! The calls of the crate `playbook`.

use super::{Host, Stop};
use crate::{
    calls,
    simulation::{controller::LEASE, slurmctld::expand},
};

pub(super) fn answer(host: &mut Host<'_>) -> Option<Result<(), Stop>> {
    host.offer(backup)
        .or_else(|| host.offer(budget))
        .or_else(|| host.offer(job_records))
        .or_else(|| host.offer(slurm))
}

fn backup(host: &mut Host<'_>, call: &calls::backup::Call) -> Result<(), Stop> {
    use calls::backup::Call as C;
    match call {
        C::MakeBackup { format, .. } => host.streams.binary = host.write()?.backup(format),
        C::ShowBackup { .. } => host.not_simulated(),
    }
    Ok(())
}

fn budget(host: &mut Host<'_>, call: &calls::budget::Call) -> Result<(), Stop> {
    use calls::budget::Call as C;
    match call {
        C::ShowClocks {} => host.section("clocks", "boot 0 0"),
        C::SaveLease { .. } => host.write()?.write(LEASE, ""),
        C::UpdateJob { .. }
        | C::ReplaceHold { .. }
        | C::TakeJobBack { .. }
        | C::RefuseJob { .. } => host.not_simulated(),
    }
    Ok(())
}

fn job_records(host: &mut Host<'_>, call: &calls::job_records::Call) -> Result<(), Stop> {
    use calls::job_records::Call as C;
    match call {
        C::ListQueue { fields, .. } => {
            host.section("queue", "");
            if let Some(priority) = host.run.world.slurm.waiting_job {
                host.streams.fields(fields.split(' ').map(|name| match name {
                    "JobArrayID" | "JobID" => "7".into(),
                    "State" => "PENDING".into(),
                    "PriorityLong" => priority.to_string(),
                    _ => String::new(),
                }));
            }
        }
        C::ChangeJob { command } => host.order()?.change_job(command),
        C::ListHistory { .. }
        | C::ListEnded { .. }
        | C::ShowOutput { .. }
        | C::ShowViewer {}
        | C::ShowUid {} => host.not_simulated(),
    }
    Ok(())
}

fn slurm(host: &mut Host<'_>, call: &calls::slurm::Call) -> Result<(), Stop> {
    use calls::slurm::Call as C;
    match call {
        C::RequireController {} => {
            if !host.machine().running.contains_key("slurmctld") {
                host.section("stopped", "");
                return host.exit();
            }
        }
        C::RequireNode {} => {
            if !host.machine().running.contains_key("slurmd") {
                return host.exit();
            }
        }
        C::ShowNodes {} => host.section("nodes", host.run.world.describe_nodes()),
        C::ShowJobs {} => host.run.world.slurm.show_jobs(host.streams),
        C::ShowSpendingSummary {}
        | C::DescribeJobs { .. }
        | C::ShowInteractiveJobs { .. }
        | C::CheckHealth {}
        | C::AwaitService { .. }
        | C::ShowLog { .. }
        | C::ShowShares { .. }
        | C::ShowBusyUids {} => {}
        C::ResumeNodes { nodes } => {
            let nodes = expand(nodes);
            host.order()?.out_of_service.retain(|it, _| !nodes.contains(it));
        }
        C::DrainNodes { nodes, reason } => host.order()?.take_out(nodes, "DRAIN", reason),
        C::SetNodesDown { nodes, reason } => host.order()?.take_out(nodes, "DOWN", reason),
        C::PowerDown { nodes } => {
            let nodes = expand(nodes);
            host.order()?.wanted.retain(|it| !nodes.contains(it));
        }
        C::RebootHost {} => {
            host.write()?.boot();
            host.lose_job();
        }
        C::ShowTime {} => host.section("now", 1),
        C::ShowBoot {} => host.section("boot", host.machine().boot_id()),
        C::RestartSlurmd {} => host.act()?.start("slurmd"),
        C::CancelJobs {} | C::CancelAndWait { .. } => {
            let slurm = host.order()?;
            slurm.lost_jobs.extend(std::mem::take(&mut slurm.jobs).into_keys());
        }
        C::MakeCredential {} => match host.machine().credential() {
            Some(credential) => host.section("credential", credential),
            None => return host.fail("munged is not running"),
        },
        C::CheckCredential { label, credential } => {
            if host.machine().credential().as_ref() != Some(credential) {
                host.section(&format!("munge {label}"), "Invalid credential");
            }
        }
        C::RequireCredential { credential } => {
            if host.machine().credential().as_ref() != Some(credential) {
                return host.fail("Invalid credential");
            }
        }
        C::ShowGpuRequests {}
        | C::PowerDownWhenIdle { .. }
        | C::ClosePartitions { .. }
        | C::DescribeJobsOnGpuNodes {}
        | C::HoldJobsOf { .. }
        | C::CancelSome { .. } => host.not_simulated(),
    }
    Ok(())
}
