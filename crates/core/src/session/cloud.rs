//! What the commands that end a cloud's machines have in common.

use super::Session;
use crate::{
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        finding::{Code, Finding},
        hostlist,
    },
    sites::provider::Proposal,
};

/// What to ask about before a cloud carries out `proposal`. A machine's own disk may hold work, whether or not a job runs.
pub(crate) fn proposal_consequence(proposal: &Proposal) -> Option<String> {
    let surplus = proposal.surplus.iter();
    let ending = hostlist::fold(proposal.replaced.iter().chain(surplus));
    let mut parts = proposal.losses.clone();
    if !ending.is_empty() {
        parts.insert(0, format!("terminates {ending}, with all on its own disk"));
    }
    if !proposal.restarted.is_empty() {
        let restarted = hostlist::fold(&proposal.restarted);
        parts.push(format!(
            "restarts {restarted}, which ends its logins and `srun`s; batch jobs go on"
        ));
    }
    (!parts.is_empty()).then(|| format!("this {}", parts.join(", and ")))
}

/// Stops the controller's daemons, since a cloud waits only so long for a machine to shut down.
pub(crate) async fn save_state(session: &Session<'_>, controller: &Remote) {
    session.working(&controller.label, "saving Slurm's state");
    let _ = controller
        .query("saving Slurm's state", Script::new(script::APPLY).run("pause_stateful_services"))
        .await;
}

/// Warns of whatever costs money now.
pub(crate) async fn warn_of_costs(session: &mut Session<'_>, remedy: &str) {
    let message = match session.sites.billed(session.spec).await {
        Ok(billed) if billed.is_empty() => return,
        Ok(billed) => format!("kept, and still billed: {}", billed.join("; ")),
        Err(_) => "what was made is kept, and may still be billed".into(),
    };
    session.found([Finding::warning(Code::StillBilled, message).remedy(remedy)]);
}
