//! The commands, as passes over what exists in the account.

pub(crate) mod spent;

use std::{
    collections::{BTreeSet, HashSet},
    net::Ipv4Addr,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use cluster_core::{
    model::{
        event::Operator,
        finding::Result,
        money::{Money, Month, Rate},
        names::{DiskSerial, MachineId},
    },
    sites::{
        billing::{Bill, Billing, Charges, Price, PriceList, SpentElsewhere},
        provider::{Control, Data, Inventory, Keyring, Proposal, Provider, Provisioning},
    },
    spec::{GroupName, Region, instance::DATA_DIRECTORY},
};

use crate::{
    bill,
    desired::{Desired, taken},
    error::{self, Error},
    existing::{self, Lustre, describe_file_system, describe_volume},
    inventory,
    prelude::*,
    prices,
    resources::{self, Build, Removal},
    rollback::RollbackPoint,
    work::{Memory, Work, lock},
};

/// Before `down` believes that nothing is left, for what a killed run made a moment ago.
const SECOND_LOOK: Duration = Duration::from_secs(2);
const LAUNCH_SHOWS_WITHIN: Duration = Duration::from_secs(20);

pub struct Aws {
    pub(crate) api: Api,
    pub(crate) name: ClusterName,
    keyring: Arc<dyn Keyring>,
    operator: Arc<dyn Operator>,
    changes: Mutex<Vec<Change>>,
    /// As the first `create` found the account.
    rollback_point: Mutex<Option<RollbackPoint>>,
}

#[derive(Clone, Copy)]
enum Goal<'a> {
    Machines,
    Lustre,
    NothingSpare,
    Routes(&'a [Ipv4Addr]),
    ControllerRole,
    ElasticNodes { nodes: &'a [AwsNode<'a>], paid_for: &'a [NodeName] },
    Image { node: &'a AwsNode<'a>, template: &'a MachineId, recipe: &'a str },
}

pub(crate) fn section(spec: &Spec) -> Result<&AwsSpec> {
    spec.aws.as_ref().ok_or_else(|| Finding::error(Code::MissingKey, "there is no `aws` section"))
}

impl Aws {
    /// The provider of the cluster `name`. Credentials and the endpoint come from the SDK's usual
    /// settings.
    pub async fn new(
        name: &ClusterName,
        region: &Region,
        keyring: Arc<dyn Keyring>,
        operator: Arc<dyn Operator>,
    ) -> Result<Self> {
        let api = Api::new(Some(region)).await?;
        Ok(Self {
            api,
            name: name.clone(),
            keyring,
            operator,
            changes: Mutex::default(),
            rollback_point: Mutex::default(),
        })
    }

    /// The provider for the steward, with the rights of the controller's role.
    pub async fn on_controller(
        spec: &Spec,
        keyring: Arc<dyn Keyring>,
        operator: Arc<dyn Operator>,
    ) -> Result<Self> {
        let mut aws = Self::new(&spec.name, &section(spec)?.region, keyring, operator).await?;
        aws.api.is_steward = true;
        Ok(aws)
    }

    pub(crate) fn work(&self) -> Work<'_> {
        Work::real(&*self.operator, &self.changes)
    }

    pub(crate) async fn existing(&self, spec: &Spec) -> error::Result<Existing> {
        Box::pin(Existing::read(&self.api, &self.name, Some(spec))).await
    }

    async fn machines(&self) -> error::Result<Existing> {
        Existing::machines(&self.api, &self.name).await
    }

    pub(crate) async fn survey(&self, spec: &Spec) -> error::Result<(Existing, Desired)> {
        let existing = self.existing(spec).await?;
        let desired =
            Box::pin(Desired::draw(&self.api, &*self.keyring, spec, section(spec)?, &existing))
                .await?;
        Ok((existing, desired))
    }

    pub(crate) fn build<'a>(
        &'a self,
        work: &'a Work,
        spec: &'a Spec,
        desired: &'a Desired,
        existing: &'a Existing,
    ) -> Result<Build<'a>> {
        Ok(Build {
            api: &self.api,
            work,
            keyring: &*self.keyring,
            spec,
            aws: section(spec)?,
            desired,
            existing,
        })
    }

    /// Makes passes until `goal` is reached, and returns what the last one saw.
    async fn reach(
        &self,
        work: &Work<'_>,
        spec: &Spec,
        goal: Goal<'_>,
    ) -> error::Result<(Existing, Desired)> {
        let pass = |last: Option<(Existing, Desired)>| async move {
            let (existing, desired) = match last {
                None => self.begin(spec, goal).await?,
                Some((existing, desired)) => (self.refresh(existing, spec, goal).await?, desired),
            };
            let build = self.build(work, spec, &desired, &existing)?;
            match goal {
                Goal::Machines => build.pass().await?,
                Goal::Lustre => build.lustre().await?,
                Goal::NothingSpare => build.removal().pass().await?,
                Goal::Routes(lab) => build.route_to_lab(lab).await?,
                Goal::ControllerRole => build.grant_controller_role().await?,
                Goal::ElasticNodes { nodes, paid_for } => build.wake(nodes, paid_for).await?,
                Goal::Image { node, template, recipe } => {
                    build.image(node, template.as_str(), recipe).await?
                }
            }
            Ok((existing, desired))
        };
        work.repeat(pass).await
    }

    async fn begin(&self, spec: &Spec, goal: Goal<'_>) -> error::Result<(Existing, Desired)> {
        let (existing, desired) = self.survey(spec).await?;
        if matches!(goal, Goal::Machines) {
            // Whether to heed the others was decided with the plan.
            let is_certain = |it: &&Finding| it.is_error() && !it.code.can_be_overruled();
            if let Some(finding) = desired.findings.iter().find(is_certain) {
                return Err(finding.clone().into());
            }
            lock(&self.rollback_point).get_or_insert_with(|| RollbackPoint::of(&existing));
        }
        Ok((existing, desired))
    }

    /// Reads again what passes towards `goal` can have changed.
    async fn refresh(
        &self,
        mut old: Existing,
        spec: &Spec,
        goal: Goal<'_>,
    ) -> error::Result<Existing> {
        match goal {
            Goal::ElasticNodes { .. } => old.instances = self.machines().await?.instances,
            Goal::Image { .. } => old.images = existing::images(&self.api, &self.name).await?,
            Goal::Machines
            | Goal::Lustre
            | Goal::NothingSpare
            | Goal::Routes(_)
            | Goal::ControllerRole => return self.existing(spec).await,
        }
        Ok(old)
    }

    async fn apply(&self, spec: &Spec, goal: Goal<'_>) -> Result<()> {
        let work = self.work();
        work.finish(self.reach(&work, spec, goal).await.map(drop))
    }

    async fn inventory_after(
        &self,
        work: Work<'_>,
        spec: &Spec,
        goal: Goal<'_>,
    ) -> Result<Inventory> {
        work.salt()?;
        let (existing, desired) = work.finish(self.reach(&work, spec, goal).await)?;
        Ok(inventory::whole(&self.build(&work, spec, &desired, &existing)?))
    }

    fn remove_all<'a>(&'a self, work: &'a Work, existing: &'a Existing, data: Data) -> Removal<'a> {
        Removal { api: &self.api, work, name: &self.name, existing, keep: HashSet::new(), data }
    }

    pub(crate) async fn untag(&self, id: &str, key: &str) -> Result<()> {
        let request = self.api.ec2.delete_tags().resources(id).tags(tags::key_only(key));
        Ok(order!(DeleteTags, request).await?)
    }

    /// Until AWS shows the instances that it has accepted, so that the bill leaves none out.
    async fn await_launched(&self, work: &Work<'_>) {
        let launched: Vec<_> = work.memory().booting.values().cloned().collect();
        let shown = async {
            while let Ok(existing) = self.machines().await
                && !launched.iter().all(|id| existing.instances.iter().any(|it| it.id() == id))
            {
                tokio::time::sleep(SECOND_LOOK / 4).await;
            }
        };
        if !launched.is_empty() {
            let _ = tokio::time::timeout(LAUNCH_SHOWS_WITHIN, shown).await;
        }
    }

    /// Removes all but what `keep` names.
    async fn remove_all_but(
        &self,
        spec: &Spec,
        data: Data,
        keep: impl Fn(&Existing) -> HashSet<String>,
    ) -> Result<()> {
        let (work, keep) = (&self.work(), &keep);
        let pass = |last: Option<bool>| async move {
            let existing = self.existing(spec).await?;
            let removal =
                Removal { keep: keep(&existing), ..self.remove_all(work, &existing, data) };
            match removal.pass().await {
                Ok(()) => Ok(last.is_none()),
                Err(error) => Err(self.explain(error, &existing).await),
            }
        };
        let passes = async {
            work.repeat(pass).await?;
            loop {
                tokio::time::sleep(SECOND_LOOK).await;
                let was_clean_at_once = work.repeat(pass).await?;
                if was_clean_at_once {
                    return Ok(());
                }
            }
        };
        work.finish(passes.await)
    }

    /// Adds what is in the way, which AWS does not say.
    async fn explain(&self, error: Error, existing: &Existing) -> Error {
        if !error.is(|why| why.code == "DependencyViolation") {
            return error;
        }
        let which = match existing.subnets.is_empty() {
            true => filter("group-id", existing.groups.iter().map(Tagged::id)),
            false => filter("subnet-id", existing.subnets.iter().map(Tagged::id)),
        };
        let request = self.api.ec2.describe_network_interfaces().filters(which);
        let interfaces = pages!(DescribeNetworkInterfaces, request, network_interfaces)
            .await
            .unwrap_or_default();
        let mut finding = Finding::from(error).remedy(
            "something outside the cluster uses this resource, such as a network interface listed above or a rule in \
             another security group; remove that, then run the command again",
        );
        finding.log.extend(interfaces.iter().take(10).map(|it| {
            format!(
                "{}: {}",
                it.network_interface_id().unwrap_or_default(),
                it.description().unwrap_or_default()
            )
        }));
        finding.into()
    }
}

/// What `removal` ends for good.
fn losses(removal: &Removal, proposal: &mut Proposal) {
    let going = removal.existing.live_instances().filter(|instance| removal.removes(*instance));
    let going = going.filter(|it| it.tag(tags::ELASTIC) != Some(tags::TEMPLATE));
    proposal.surplus = going.filter_map(|it| it.tag(tags::NODE)?.parse().ok()).collect();
    proposal.losses =
        removal.lost_addresses().map(|address| format!("releases the address {address}")).collect();
    if removal.data == Data::Delete {
        let data = removal
            .existing
            .volumes
            .iter()
            .map(describe_volume)
            .chain(removal.existing.file_systems.iter().map(describe_file_system))
            .chain(removal.existing.own_lustre().map(Lustre::describe))
            .chain(removal.existing.log_group.as_ref().map(|_| "the logs in CloudWatch".into()));
        proposal.losses.extend(data.map(|what| format!("deletes {what}")));
    }
}

#[async_trait]
impl Provider for Aws {
    async fn check(&self, spec: &Spec) -> Vec<Finding> {
        section(spec).err().into_iter().collect()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        let existing = self.machines().await?;
        Ok(inventory::machines(spec, section(spec)?, &existing, &Memory::default()))
    }

    fn control(&self) -> Control<'_> {
        Control::Cloud(self)
    }
}

#[async_trait]
impl Provisioning for Aws {
    async fn plan(&self, spec: &Spec) -> Result<Proposal> {
        let (existing, desired) = self.survey(spec).await?;
        let changes = Mutex::default();
        let work = Work::dry(&changes);
        let build = self.build(&work, spec, &desired, &existing)?;
        build.pass().await?;
        build.lustre().await?;
        let removal = build.removal();
        removal.pass().await?;

        let mut proposal = Proposal::default();
        losses(&removal, &mut proposal);
        let nodes = build.aws.nodes().into_iter();
        let outdated = nodes.filter(|node| {
            existing.instance(&node.name).is_some_and(|it| build.outdates(node, it).is_some())
        });
        proposal.replaced = outdated.map(|node| node.name).collect();
        let nodes = build.aws.nodes().into_iter();
        let resized = nodes
            .filter(|node| existing.instance(&node.name).is_some_and(|it| build.resizes(node, it)));
        proposal.restarted = resized.map(|node| node.name).collect();
        proposal.moves_controller = build.moves_controller() || !proposal.restarted.is_empty();
        let charges = proposal.charges.insert(build.charges());
        if spec.budget.is_some() {
            charges.free_networks = bill::free_networks(&self.api).await?;
        }
        proposal.inventory = inventory::whole(&build);
        proposal.inventory.findings.clone_from(&desired.findings);
        proposal.changes = std::mem::take(&mut lock(&changes));
        Ok(proposal)
    }

    async fn create(&self, spec: &Spec) -> Result<Inventory> {
        let work = self.work();
        let passes = async {
            let (existing, mut desired) = self.reach(&work, spec, Goal::Machines).await?;
            desired.taken = taken(&self.api, spec, &desired.places, &existing).await?;
            Ok(inventory::whole(&self.build(&work, spec, &desired, &existing)?))
        };
        let result = passes.await;
        if result.is_err() {
            self.await_launched(&work).await;
        }
        work.finish(result)
    }

    async fn finish_storage(&self, spec: &Spec) -> Result<Inventory> {
        self.inventory_after(self.work(), spec, Goal::Lustre).await
    }

    async fn prune(&self, spec: &Spec) -> Result<()> {
        self.apply(spec, Goal::NothingSpare).await
    }

    async fn plan_destroy(&self, spec: &Spec, data: Data) -> Result<Proposal> {
        let existing = self.existing(spec).await?;
        let changes = Mutex::default();
        let work = Work::dry(&changes);
        let removal = self.remove_all(&work, &existing, data);
        removal.pass().await?;
        let mut proposal = Proposal::default();
        losses(&removal, &mut proposal);
        proposal.inventory =
            inventory::machines(spec, section(spec)?, &existing, &Memory::default());
        proposal.changes = std::mem::take(&mut lock(&changes));
        Ok(proposal)
    }

    async fn destroy(&self, spec: &Spec, data: Data) -> Result<()> {
        self.remove_all_but(spec, data, |_| HashSet::new()).await
    }

    async fn roll_back(&self, spec: &Spec) -> Result<()> {
        let Some(rollback_point) = lock(&self.rollback_point).take() else { return Ok(()) };
        self.remove_all_but(spec, Data::Delete, |existing| rollback_point.ids_to_keep(existing))
            .await
    }

    async fn stop(&self, _: &Spec) -> Result<()> {
        let work = &self.work();
        let pass =
            |_| async move { resources::stop(&self.api, work, &self.machines().await?).await };
        work.finish(work.repeat(pass).await)
    }

    async fn start(&self, spec: &Spec) -> Result<Inventory> {
        let work = &self.work();
        let pass = |_| async move {
            let existing = self.machines().await?;
            resources::start(&self.api, work, &existing).await.map(|()| existing)
        };
        let existing = work.finish(work.repeat(pass).await)?;
        Ok(inventory::machines(spec, section(spec)?, &existing, &work.memory()))
    }

    async fn plan_routes(&self, spec: &Spec, lab: &[Ipv4Addr]) -> Result<Vec<Change>> {
        let ((existing, desired), changes) = (self.survey(spec).await?, Mutex::default());
        self.build(&Work::dry(&changes), spec, &desired, &existing)?.route_to_lab(lab).await?;
        Ok(std::mem::take(&mut lock(&changes)))
    }

    async fn route_to_lab(&self, spec: &Spec, lab: &[Ipv4Addr]) -> Result<()> {
        self.apply(spec, Goal::Routes(lab)).await
    }

    async fn grant_controller_role(&self, spec: &Spec) -> Result<()> {
        self.apply(spec, Goal::ControllerRole).await
    }

    async fn wake(
        &self,
        spec: &Spec,
        wanted: &[(NodeName, Ipv4Addr)],
        paid_for: &[NodeName],
    ) -> Result<Inventory> {
        let work = self.work();
        work.memory().addresses = wanted.iter().cloned().collect();
        let mut nodes = section(spec)?.nodes_that_live(&[Life::Elastic, Life::Template]);
        nodes.retain(|node| work.memory().addresses.contains_key(&node.name));
        self.inventory_after(work, spec, Goal::ElasticNodes { nodes: &nodes, paid_for }).await
    }

    async fn make_image(
        &self,
        spec: &Spec,
        group: &GroupName,
        template: &MachineId,
        recipe: &str,
    ) -> Result<()> {
        let nodes = section(spec)?.nodes_that_live(&[Life::Template]);
        match nodes.iter().find(|node| node.pool() == group.as_str()) {
            Some(node) => self.apply(spec, Goal::Image { node, template, recipe }).await,
            None => Ok(()),
        }
    }

    async fn note_disk_used(&self, serial: &DiskSerial) -> Result<()> {
        self.untag(&serial.as_str().replacen("vol", "vol-", 1), tags::BLANK).await
    }

    fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut lock(&self.changes))
    }
}

#[async_trait]
impl Billing for Aws {
    async fn billed(&self, spec: &Spec) -> Result<Vec<String>> {
        Ok(self.existing(spec).await?.billed())
    }

    async fn charges(&self, spec: &Spec) -> Result<Charges> {
        Ok(self.existing(spec).await?.charges())
    }

    async fn prices(&self, spec: &Spec, names: &BTreeSet<String>) -> PriceList {
        let Some(aws) = &spec.aws else { return PriceList::default() };
        let mut listed = names.clone();
        let prepaid = listed.take(bill::PREPAID);
        let mut list = prices::prices(&self.api, aws, &listed).await;
        list.prices
            .extend(prepaid.map(|name| (name, Price { rate: Rate::default(), read_at: None })));
        list
    }

    async fn bill(&self) -> Result<Bill> {
        Ok(bill::bill(&self.api, &self.name).await?)
    }

    async fn stored_bytes(&self) -> Result<u64> {
        Ok(bill::stored_bytes(&self.api, &self.name).await?)
    }

    async fn note_spent(&self, month: Month, amount: Money) -> Result<()> {
        Ok(spent::tag(&self.api, &self.name, month, amount).await?)
    }

    async fn spent_elsewhere(&self) -> SpentElsewhere {
        spent::elsewhere(&self.api, &self.name).await
    }

    async fn has_only_ledger(&self, spec: &Spec) -> Result<bool> {
        let existing = self.existing(spec).await?;
        // No controller's volume is so small. A key pair is the first thing of a new cluster.
        let has_ledger = (existing.volumes.iter())
            .any(|it| it.tag(tags::SHARE) == Some(DATA_DIRECTORY) && it.size() == Some(1));
        Ok(has_ledger && existing.billed().len() == 1 && existing.key_pairs.is_empty())
    }
}
