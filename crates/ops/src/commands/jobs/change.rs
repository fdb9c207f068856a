//! Cancelling, holding and releasing one job.

use cluster_playbook::slurm::{JobId, JobState};

use super::find_in_queue;
use crate::{
    prelude::*,
    session::{OrStop, Session, context::Context, report::Report},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobChange {
    Cancel,
    Hold,
    Release,
}

/// Makes the change, unless the job is that way already. Slurm decides who may.
pub async fn change_job(
    context: &Context<'_>,
    spec: &Spec,
    id: &JobId,
    change: JobChange,
) -> Report {
    Session::run(context, spec, async |session| order(session, id, change).await).await
}

async fn order(session: &mut Session<'_>, id: &JobId, change: JobChange) -> OrStop {
    let host = session.connect_to_slurm().await?;
    let job = find_in_queue(&host, id).await?.map(|it| it.record);
    let Some(job) = job.filter(|it| !it.has_ended) else {
        let message = format!("job {id} is not in the queue");
        return session.report_or_stop([match change {
            JobChange::Cancel => Finding::info(Code::Usage, message),
            _ => Finding::error(Code::Usage, message),
        }]);
    };
    // To Slurm, the number of an array's last task means every task. Of a list, only the named ones are meant.
    let id = if id.is_list() { id } else { &job.id };
    let (action, command) = match change {
        JobChange::Cancel => {
            let loss = Loss::serious(LossKind::Jobs, format!("cancels job {id} of {}", job.user));
            session.approve([loss.covering([format!("job {id}")])]).await?;
            (Action::Cancel, ["scancel"].as_slice())
        }
        JobChange::Hold if job.state != JobState::Pending => {
            let finding =
                Finding::error(Code::Usage, format!("job {id} has started, so it can't be held"));
            return Err(finding.into());
        }
        JobChange::Hold if !job.is_held => (Action::Hold, ["scontrol", "hold"].as_slice()),
        JobChange::Release if job.is_held => (Action::Release, ["scontrol", "release"].as_slice()),
        JobChange::Hold | JobChange::Release => return Ok(()),
    };
    let (resource, listed) = (format!("job {id}"), id.for_order());
    let doing = action.activity(&resource);
    session.working(&host.label, &doing);
    let script =
        Script::of(calls::job_records::change_job(command.iter().chain([&listed.as_str()])));
    let ordered = host.query(&doing, script).await;
    if ordered.as_ref().is_err_and(|it| it.code == Code::StepFailed) {
        session.withdraw_losses();
    }
    ordered?;
    session.report.changes.push(Change::new(&session.spec.name, action, resource));
    Ok(())
}
