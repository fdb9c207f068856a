//! The second round, and the taking back of a config that Slurm will not run with.

use super::{Member, Up};
use crate::{
    cluster::Cluster,
    engine::Lock,
    host::script::{self, Script},
    model::finding::{Code, Finding},
    playbook::steward,
    run::Stopped,
    spec::Role,
    store::record::Record,
};

impl Up<'_, '_> {
    /// The controller goes first, since the others fetch their config from it as they start.
    pub(super) async fn configure(
        &mut self,
        cluster: &Cluster,
        members: &mut [Member],
        record: &mut Record,
        lock: &Lock,
    ) -> Result<(), Stopped> {
        self.load_secrets(members, |member| &member.whole).await?;
        // These have a copy of the config, and so go last.
        let only_logs_in =
            |member: &Member| member.node.roles.iter().all(|role| *role == Role::Login);
        members.sort_by_key(only_logs_in);
        let (members, logins) = members.split_at(members.partition_point(|it| !only_logs_in(it)));
        let (controller, old) = (&members[0].remote, record.clone());
        if !old.nodes.is_empty() && members[0].whole.starts("slurmctld") {
            // A run that was killed may have made the change, and the copy.
            let mut script = Script::strict(script::APPLY);
            if members[0].whole.reconfigures("slurmctld") {
                script = script.run("keep_slurm_config");
            }
            let answer =
                controller.query("keeping the old config", script.run("show_kept_config")).await;
            self.run.trail.has_old_config = self.run.or_stop(answer)?.section("kept").is_some();
        }
        if old.nodes.iter().any(|node| node.elastic.is_some()) && !members[0].whole.is_empty() {
            let script = Script::strict(script::APPLY).call("keep_copy", [steward::MATERIALS]);
            self.run.or_stop(controller.query("keeping the old config", script).await)?;
            self.run.trail.has_old_materials = true;
        }
        if self.apply(&members[..1], |member| &member.whole).await.is_err() {
            if self.has_failed(&members[0], Code::DaemonFailed) {
                self.take_back(&old, &members[..1], lock).await?;
            } else if self.has_failed(&members[0], Code::ConfigRejected) {
                self.run.take_steward_back(controller, &old).await?;
                self.run.reopen(controller).await?;
            }
            return Err(Stopped);
        }
        record.adopt(cluster);
        if let Some(file) = &self.run.context.file {
            record.sign(file, &self.run.context.who);
        }
        self.save(record, controller, lock).await?;
        self.apply(&members[1..], |member| &member.whole).await?;
        let mut veterans = members[1..].iter().filter(|member| computed(&old, member)).peekable();
        if veterans.peek().is_some()
            && veterans.all(|member| self.has_failed(member, Code::DaemonFailed))
        {
            self.take_back(&old, members, lock).await?;
        }
        self.apply(logins, |member| &member.whole).await
    }

    fn has_failed(&self, member: &Member, code: Code) -> bool {
        let findings = &self.run.report.findings;
        findings.iter().any(|it| it.code == code && it.host.as_ref() == Some(&member.remote.label))
    }

    /// Stops the run, unless there is no old config to go back to.
    async fn take_back(
        &mut self,
        old: &Record,
        members: &[Member],
        lock: &Lock,
    ) -> Result<(), Stopped> {
        if !self.run.trail.has_old_config {
            return Ok(());
        }
        let controller = &members[0].remote;
        let nodes = members.iter().filter(|member| computed(old, member));
        self.run
            .take_config_back(controller, nodes.map(|member| member.remote.clone()).collect())
            .await?;
        self.save(old, controller, lock).await?;
        self.run.take_steward_back(controller, old).await?;
        let message =
            "Slurm would not start with the new config, so the cluster goes on with the old one";
        let finding =
            Finding::error(Code::ConfigRejected, message).about(&self.spec, "slurm.settings");
        self.run.or_stop(Err(
            finding.remedy("correct what the log above names, and run the command again")
        ))
    }
}

fn computed(record: &Record, member: &Member) -> bool {
    record.node(&member.node.name).is_some_and(|node| node.has(Role::Compute))
}
