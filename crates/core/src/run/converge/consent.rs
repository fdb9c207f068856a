//! What `up` asks before it goes on, and the emptying of nodes that follows a yes.

use super::Up;
use crate::{
    cluster::Cluster,
    remote::Remote,
    run::{Stopped, interruption::Disruption, status::Snapshot},
    transport::Privilege,
};

impl Up<'_, '_> {
    /// The jobs that going from the record to `cluster` would end, in words.
    pub(super) async fn consequence(
        &mut self,
        cluster: &Cluster,
    ) -> Result<Option<String>, Stopped> {
        let disruption = self.record.as_ref().map(|record| Disruption::between(record, cluster));
        let (Some(disruption), Some(controller)) =
            (disruption.filter(|d| !d.is_empty()), self.controller())
        else {
            return Ok(None);
        };
        let snapshot = Snapshot::take(&controller.remote, Privilege::Root).await;
        Ok(match self.run.or_stop(snapshot)? {
            Some(snapshot) => disruption.consequence(&snapshot.jobs),
            None => {
                Some("this change may end jobs, and slurmctld is not running to say which".into())
            }
        })
    }

    pub(super) async fn confirm(&mut self, cluster: &Cluster) -> Result<(), Stopped> {
        if !self.run.confirmed
            && let Some(consequence) = self.consequence(cluster).await?
        {
            self.run.or_stop(self.run.context.operator.confirm(&consequence).await)?;
            self.run.confirmed = true;
        }
        Ok(())
    }

    /// What slurmdbd is about to do to a database that an older Slurm made, in words.
    pub(super) fn conversion(&self, cluster: &Cluster) -> Option<String> {
        let (old, new) = (cluster.history.release()?, cluster.controller.slurm);
        (old < new).then(|| {
            format!("this converts the accounting database from Slurm {old} to {new}, and no older one can use it then")
        })
    }

    pub(super) async fn confirm_conversion(&mut self, cluster: &Cluster) -> Result<(), Stopped> {
        if let Some(consequence) = self.conversion(cluster).filter(|_| !self.may_convert) {
            self.run.or_stop(self.run.context.operator.confirm(&consequence).await)?;
            self.may_convert = true;
        }
        Ok(())
    }

    /// Empties the nodes that are leaving.
    pub(super) async fn vacate(
        &mut self,
        cluster: &Cluster,
        controller: &Remote,
    ) -> Result<(), Stopped> {
        let leaving =
            self.record.as_ref().map(|record| Disruption::between(record, cluster).leaving);
        let leaving = leaving.unwrap_or_default();
        self.run.drain(controller, &leaving).await?;
        // A job may have started since the first look.
        self.confirm(cluster).await?;
        if self.run.confirmed {
            self.run.end_jobs(controller, &leaving).await?;
        }
        Ok(())
    }
}
