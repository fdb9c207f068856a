//! What `up` asks before it goes on.

use super::{Convergence, target::Target};
use crate::{
    cluster::Cluster,
    model::{
        finding::{Code, Finding},
        hostlist,
    },
    session::{OrStop, disruption::Disruption, slurmctld::Snapshot},
    sites::transport::Privilege,
    spec::Role,
};

impl Convergence<'_, '_> {
    /// What going from the record to `cluster` does to jobs, with Slurm's state if that matters.
    pub(super) async fn disruption(
        &mut self,
        target: &Target,
    ) -> OrStop<Option<(Disruption, Option<Snapshot>)>> {
        let cluster = &target.cluster;
        let disruption = self.record.as_ref().map(|record| {
            let mut disruption = Disruption::between(record, cluster);
            // A run that failed can have mounted what the record never had.
            let unmounting =
                target.members().filter(|it| it.node.has(Role::Compute) && it.whole.unmounts());
            let unmounting = unmounting.map(|member| member.node.name.to_string());
            let more: Vec<_> = unmounting.filter(|name| !disruption.nodes.contains(name)).collect();
            disruption.nodes.extend(more);
            disruption
        });
        let (Some(disruption), Some(controller)) =
            (disruption.filter(|it| !it.is_empty()), self.controller())
        else {
            return Ok(None);
        };
        let snapshot = Snapshot::take(&controller.remote, Privilege::Root).await;
        let is_outside = |name: &&String| {
            !self.spec.scope.covers(name) && cluster.controller.name.as_str() != *name
        };
        let outside = hostlist::fold(disruption.nodes.iter().filter(is_outside));
        if !outside.is_empty() {
            let finding = Finding::error(
                Code::RefusedChange,
                format!("this change must reach {outside} too"),
            );
            return self.session.or_stop(Err(finding.remedy("leave `--limit` out")));
        }
        Ok(Some((disruption, self.session.or_stop(snapshot)?)))
    }

    /// Asks about the jobs that no wait can save, and returns what can be waited for.
    pub(super) async fn confirm_disruption(&mut self, target: &Target) -> OrStop<Disruption> {
        let Some((disruption, snapshot)) = self.disruption(target).await? else {
            return Ok(Disruption::default());
        };
        if let Some(consequence) =
            disruption.consequence(snapshot.as_ref()).filter(|_| !self.session.may_end_jobs)
        {
            self.session.confirm(&consequence).await?;
            self.session.may_end_jobs = true;
        }
        Ok(if snapshot.is_some() { disruption } else { Disruption::default() })
    }

    /// What slurmdbd is about to do to a database that an older Slurm made, in words.
    pub(super) fn conversion(&self, cluster: &Cluster) -> Option<String> {
        let (old, new) = (cluster.history.release()?, cluster.controller.slurm);
        (old < new).then(|| {
            format!("this converts the accounting database from Slurm {old} to {new}, and no older one can use it then")
        })
    }

    pub(super) async fn confirm_conversion(&mut self, cluster: &Cluster) -> OrStop {
        if let Some(consequence) = self.conversion(cluster).filter(|_| !self.may_convert) {
            self.session.confirm(&consequence).await?;
            self.may_convert = true;
        }
        Ok(())
    }
}
