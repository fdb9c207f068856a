//! The sites of one cluster, asked as one.
//!
//! A site is a provider with its hosts and elastic pools. A lab's machines exist already, and a
//! cloud makes its own. Only this file tells the two apart.

use std::{net::Ipv4Addr, time::Duration};

use futures::future::join_all;

use super::{
    billing::Billing,
    instances::{Diagnostics, Instances},
    provider::{Cloud, Control, Data, Inventory, Proposal, Provider, Provisioning},
};
use crate::{
    model::{
        change::Change,
        finding::{Code, Finding, Result},
        names::NodeName,
    },
    spec::{Host, SiteId, Spec},
};

/// How long a lab waits to hear from its cloud, before it goes on alone.
const CLOUD_DEADLINE: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Topology<'a> {
    /// Each is at the place of its [`SiteId`].
    providers: Vec<&'a dyn Provider>,
}

impl<'a> Topology<'a> {
    pub fn new(providers: Vec<&'a dyn Provider>) -> Self {
        Self { providers }
    }

    fn sites(&self) -> impl Iterator<Item = (SiteId, &'a dyn Provider)> {
        (0..).map(SiteId).zip(self.providers.iter().copied())
    }

    /// A cluster has at most one.
    fn cloud(&self) -> Option<(SiteId, &'a dyn Cloud)> {
        self.sites().find_map(|(id, provider)| Some((id, provider.control().cloud()?)))
    }

    /// Gives the default for a cluster with no cloud.
    async fn ask_cloud<T: Default, F: Future<Output = Result<T>>>(
        &self,
        ask: impl FnOnce(&'a dyn Cloud) -> F,
    ) -> Result<T> {
        match self.cloud() {
            Some((_, cloud)) => ask(cloud).await,
            None => Ok(T::default()),
        }
    }

    /// Notes in each host of the cloud's `inventory` where it is.
    fn placed(&self, inventory: Inventory) -> Inventory {
        let mut placed = Inventory::default();
        placed.add(self.cloud().map(|(id, _)| id).unwrap_or_default(), inventory);
        placed
    }

    pub fn has_cloud(&self) -> bool {
        !self.providers.iter().all(|it| matches!(it.control(), Control::Lab))
    }

    /// Whether some machines were there before the cluster, and stay after it.
    pub fn has_lab(&self) -> bool {
        self.providers.iter().any(|it| matches!(it.control(), Control::Lab))
    }

    pub fn provisioning(&self) -> Result<&'a dyn Provisioning> {
        Ok(self.cloud().ok_or_else(no_cloud)?.1)
    }

    pub fn billing(&self) -> Result<&'a dyn Billing> {
        Ok(self.cloud().ok_or_else(no_cloud)?.1)
    }

    pub fn instances(&self) -> Result<&'a dyn Instances> {
        self.providers.iter().find_map(|it| it.control().instances()).ok_or_else(no_cloud)
    }

    pub fn control_of(&self, host: &Host) -> Control<'a> {
        self.providers.get(host.site.0).map_or(Control::Lab, |it| it.control())
    }

    pub async fn check(&self, spec: &Spec) -> Vec<Finding> {
        join_all(self.providers.iter().map(|provider| provider.check(spec))).await.concat()
    }

    /// The machines that exist now. A lab does without a cloud that can't be asked.
    pub async fn find(&self, spec: &Spec) -> Result<Inventory> {
        let mut all = Inventory::default();
        for (id, provider) in self.sites() {
            if matches!(provider.control(), Control::Lab) || !self.has_lab() {
                all.add(id, provider.find(spec).await?);
                continue;
            }
            let late = |_| Err(Finding::error(Code::CloudFailed, "the cloud does not answer"));
            match tokio::time::timeout(CLOUD_DEADLINE, provider.find(spec))
                .await
                .unwrap_or_else(late)
            {
                Ok(inventory) => all.add(id, inventory),
                Err(cause) => all.leave_cloud_out(cause),
            }
        }
        if spec.is_hybrid() && !self.has_cloud() {
            all.leave_cloud_out(Finding::error(
                Code::Usage,
                "`--hosts` names only the lab's machines",
            ));
        }
        Ok(all)
    }

    /// Makes the storage that has waited for its clients. Returns the cloud's part of the inventory.
    pub async fn finish_storage(&self, spec: &Spec) -> Result<Inventory> {
        Ok(self.placed(self.ask_cloud(|cloud| cloud.finish_storage(spec)).await?))
    }

    pub async fn plan(&self, spec: &Spec) -> Result<Proposal> {
        if spec.is_hybrid() {
            let inventory = self.find(spec).await?;
            if inventory.cloud_failure.is_some() {
                return Ok(Proposal { inventory, ..Proposal::default() });
            }
        }
        let mut proposal = self.ask_cloud(|cloud| cloud.plan(spec)).await?;
        proposal.inventory = self.with_lab(spec, proposal.inventory).await?;
        Ok(proposal)
    }

    /// Has the cloud make the machines of `spec`, and returns those of all sites.
    pub async fn create(&self, spec: &Spec) -> Result<Inventory> {
        self.with_lab(spec, self.ask_cloud(|cloud| cloud.create(spec)).await?).await
    }

    /// Turns the cloud's machines on, and returns those of all sites.
    pub async fn start(&self, spec: &Spec) -> Result<Inventory> {
        self.with_lab(spec, self.ask_cloud(|cloud| cloud.start(spec)).await?).await
    }

    async fn with_lab(&self, spec: &Spec, mut of_cloud: Inventory) -> Result<Inventory> {
        let mut all = Inventory::default();
        for (id, provider) in self.sites() {
            match provider.control().cloud() {
                Some(_) => all.add(id, std::mem::take(&mut of_cloud)),
                None => all.add(id, provider.find(spec).await?),
            }
        }
        Ok(all)
    }

    pub async fn plan_destroy(&self, spec: &Spec, data: Data) -> Result<Proposal> {
        let proposal = self.ask_cloud(|cloud| cloud.plan_destroy(spec, data)).await?;
        Ok(Proposal { inventory: self.placed(proposal.inventory), ..proposal })
    }

    pub async fn destroy(&self, spec: &Spec, data: Data) -> Result<()> {
        self.ask_cloud(|cloud| cloud.destroy(spec, data)).await
    }

    pub async fn prune(&self, spec: &Spec) -> Result<()> {
        self.ask_cloud(|cloud| cloud.prune(spec)).await
    }

    pub async fn stop(&self, spec: &Spec) -> Result<()> {
        self.ask_cloud(|cloud| cloud.stop(spec)).await
    }

    pub async fn roll_back(&self, spec: &Spec) -> Result<()> {
        self.ask_cloud(|cloud| cloud.roll_back(spec)).await
    }

    pub async fn billed(&self, spec: &Spec) -> Result<Vec<String>> {
        self.ask_cloud(|cloud| cloud.billed(spec)).await
    }

    pub fn take_changes(&self) -> Vec<Change> {
        self.cloud().map(|(_, cloud)| cloud.take_changes()).unwrap_or_default()
    }

    /// What its cloud can tell of a host that does not answer. All is empty for a lab's host.
    pub async fn diagnostics(&self, host: &Host) -> Result<Diagnostics> {
        match self.control_of(host).instances().zip(host.name.as_ref()) {
            Some((cloud, name)) => cloud.diagnostics(name).await,
            None => Ok(Diagnostics::default()),
        }
    }

    /// Gives each of `nodes` a machine at its address, and returns the cloud's machines.
    pub async fn wake(
        &self,
        spec: &Spec,
        nodes: &[(NodeName, Ipv4Addr)],
        paid_for: &[NodeName],
    ) -> Result<Inventory> {
        Ok(self.placed(self.provisioning()?.wake(spec, nodes, paid_for).await?))
    }
}

fn no_cloud() -> Finding {
    Finding::error(Code::NotSupportedYet, "this backend has no elastic nodes")
}

impl Inventory {
    fn add(&mut self, site: SiteId, other: Self) {
        let Self {
            mut hosts,
            mut gateway,
            cloud_failure,
            cluster_id,
            file_systems,
            file_systems_by_zone,
            lustre,
            has_unfinished_storage,
            admin,
            reserve,
            findings,
        } = other;
        hosts.iter_mut().chain(&mut gateway).for_each(|host| host.site = site);
        self.gateway = self.gateway.take().or(gateway);
        self.cloud_failure = self.cloud_failure.take().or(cloud_failure);
        self.hosts.append(&mut hosts);
        self.cluster_id = self.cluster_id.take().or(cluster_id);
        self.file_systems.extend(file_systems);
        self.file_systems_by_zone.extend(file_systems_by_zone);
        self.lustre.extend(lustre);
        self.has_unfinished_storage |= has_unfinished_storage;
        self.admin = self.admin.take().or(admin);
        self.reserve = self.reserve.take().or(reserve);
        self.findings.extend(findings);
    }
}
