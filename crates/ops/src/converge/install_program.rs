//! Puts `cluster` on the controller and the login nodes. Only a steward can't do without it.

use cluster_core::{
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Level, Result},
    },
    spec::Role,
};
use cluster_host::{parallel::in_parallel, script::Script};
use cluster_playbook::features::steward::PROGRAM;

use super::{
    Convergence,
    program::for_steward,
    target::{Member, Target},
};
use crate::{calls, session::OrStop};

impl Convergence<'_, '_> {
    /// The changes that [`Self::install_programs`] would make.
    pub(super) async fn program_changes(&mut self, target: &Target) -> OrStop<Vec<Change>> {
        let due = in_parallel(target.members(), async |it| (it, self.due_action(it).await)).await;
        self.settle(due)
    }

    /// The first round has made a controller with a steward keep its credentials from its users.
    pub(super) async fn install_programs(&mut self, target: &Target) -> OrStop {
        let done =
            in_parallel(target.members(), async |it| (it, self.change_program(it).await)).await;
        let changes = self.settle(done)?;
        self.session.report.changes.extend(changes);
        if !self.spec.has_steward() || self.spec.is_hybrid() {
            return Ok(());
        }
        let cloud = self.session.sites.provisioning()?;
        Ok(cloud.grant_controller_role(&self.spec).await?)
    }

    fn is_steward(&self, member: &Member) -> bool {
        self.spec.has_steward() && member.node.has(Role::Controller)
    }

    async fn due_action(&self, member: &Member) -> Result<Option<Action>> {
        let Some(live) = self.live(member) else { return Ok(None) };
        let found = live.facts.program_sample.as_ref();
        if !member.node.has(Role::Controller) && !member.node.has(Role::Login) {
            return Ok(found.map(|_| Action::Remove));
        }
        let (Some(program), is_steward) = (&self.inputs.program, self.is_steward(member)) else {
            return Ok(None);
        };
        if !is_steward && found.is_some_and(|found| program.sample().is_ok_and(|it| it == *found)) {
            return Ok(None);
        }
        Ok(program.is_due(&member.remote, is_steward).await?.then_some(Action::Install))
    }

    async fn change_program(&self, member: &Member) -> Result<Option<Action>> {
        let Some(action) = self.due_action(member).await? else { return Ok(None) };
        self.session.working(&member.remote.label, &action.activity(&format!("file {PROGRAM}")));
        match self.inputs.program.as_ref().filter(|_| action == Action::Install) {
            Some(program) => program.install(&member.remote, self.is_steward(member)).await?,
            None => drop(
                member
                    .remote
                    .query(
                        "removing `cluster`",
                        Script::strict().call(calls::program::remove_program()),
                    )
                    .await?,
            ),
        }
        Ok(Some(action))
    }

    /// Reports the failures among `outcomes`, and returns the changes.
    fn settle(&mut self, outcomes: Vec<(&Member, Result<Option<Action>>)>) -> OrStop<Vec<Change>> {
        let mut changes = Vec::new();
        for (member, outcome) in outcomes {
            match outcome {
                Ok(action) => changes.extend(
                    action.map(|it| Change::new(&member.node.name, it, format!("file {PROGRAM}"))),
                ),
                Err(finding) if self.is_steward(member) => {
                    return Err(for_steward(finding).into());
                }
                Err(finding)
                    if [Code::UnfitBinary, Code::SourceUnreadable].contains(&finding.code) =>
                {
                    let level = if finding.code == Code::UnfitBinary {
                        Level::Info
                    } else {
                        Level::Warning
                    };
                    let message = format!(
                        "the `cluster` command is not installed there for users: {}",
                        finding.message
                    );
                    self.session
                        .found([Finding { level, message, ..finding }.on(&member.remote.label)]);
                }
                Err(finding) => self.drop_host(member.index, Some(finding))?,
            }
        }
        Ok(changes)
    }
}
