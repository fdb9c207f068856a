//! The commands, as passes over the holdings.

use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use cluster_core::{
    event::Operator,
    finding::{Code, Finding, Result},
    names::{ClusterName, NodeName},
    provider::{
        Cloud, Data, Inventory, Keyring, Milestone, OnDemand, Proposal, Provider, Testimony,
    },
    run::Change,
    spec::{AwsSpec, Region, Spec},
};

use crate::{
    api::{Api, filter, order, pages},
    before::Before,
    blueprint::{Blueprint, taken},
    error::{self, Error},
    holdings::{Holdings, describe_file_system, describe_volume},
    inventory,
    resources::{self, Build, Sweep},
    tags::{self, Tagged, Tags},
    testimony,
    work::{Memory, Work, lock},
};

/// Before `down` believes that nothing is left, for what a killed run made a moment ago.
const SECOND_LOOK: Duration = Duration::from_secs(2);
const LAUNCH_SHOWS_WITHIN: Duration = Duration::from_secs(20);

/// The provider of one cluster's machines on EC2.
pub struct Aws {
    pub(crate) api: Api,
    pub(crate) name: ClusterName,
    keyring: Arc<dyn Keyring>,
    operator: Arc<dyn Operator>,
    changes: Mutex<Vec<Change>>,
    /// As the first `create` found the account.
    before: Mutex<Option<Before>>,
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
            before: Mutex::default(),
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

    pub(crate) async fn holdings(&self, spec: &Spec) -> error::Result<Holdings> {
        Box::pin(Holdings::read(&self.api, &self.name, Some(spec))).await
    }

    pub(crate) async fn survey(&self, spec: &Spec) -> error::Result<(Holdings, Blueprint)> {
        let held = self.holdings(spec).await?;
        let blueprint =
            Box::pin(Blueprint::draw(&self.api, &*self.keyring, spec, section(spec)?, &held))
                .await?;
        Ok((held, blueprint))
    }

    pub(crate) fn build<'a>(
        &'a self,
        work: &'a Work,
        spec: &'a Spec,
        blueprint: &'a Blueprint,
        held: &'a Holdings,
    ) -> Result<Build<'a>> {
        Ok(Build {
            api: &self.api,
            work,
            keyring: &*self.keyring,
            spec,
            aws: section(spec)?,
            blueprint,
            held,
        })
    }

    fn sweep_all<'a>(&'a self, work: &'a Work, held: &'a Holdings, data: Data) -> Sweep<'a> {
        Sweep { api: &self.api, work, name: &self.name, held, keep: HashSet::new(), data }
    }

    /// Until AWS shows the instances that it has accepted, so that the bill leaves none out.
    async fn await_launched(&self, work: &Work<'_>) {
        let launched: Vec<_> = work.memory().booting.values().cloned().collect();
        let shown = async {
            while let Ok(held) = Holdings::machines(&self.api, &self.name).await
                && !launched.iter().all(|id| held.instances.iter().any(|it| it.id() == id))
            {
                tokio::time::sleep(SECOND_LOOK / 4).await;
            }
        };
        if !launched.is_empty() {
            let _ = tokio::time::timeout(LAUNCH_SHOWS_WITHIN, shown).await;
        }
    }

    /// Removes all but what `keep` names.
    async fn sweep_away(
        &self,
        spec: &Spec,
        data: Data,
        keep: impl Fn(&Holdings) -> HashSet<String>,
    ) -> Result<()> {
        let work = self.work();
        let passes = async {
            let mut was_clean = false;
            loop {
                let held = self.holdings(spec).await?;
                let sweep = Sweep { keep: keep(&held), ..self.sweep_all(&work, &held, data) };
                if let Err(error) = sweep.pass().await {
                    return Err(self.explain(error, &held).await);
                }
                match (work.is_settled().await?, was_clean) {
                    (true, true) => return Ok(()),
                    (true, false) => {
                        tokio::time::sleep(SECOND_LOOK).await;
                        was_clean = true;
                    }
                    (false, _) => was_clean = false,
                }
            }
        };
        work.finish(passes.await)
    }

    /// Adds what is in the way, which AWS does not say.
    async fn explain(&self, error: Error, held: &Holdings) -> Error {
        if !error.is(|why| why.code == "DependencyViolation") {
            return error;
        }
        let which = match held.subnets.is_empty() {
            true => filter("group-id", held.groups.iter().map(Tagged::id)),
            false => filter("subnet-id", held.subnets.iter().map(Tagged::id)),
        };
        let request = self.api.ec2.describe_network_interfaces().filters(which);
        let interfaces = pages!(DescribeNetworkInterfaces, request, network_interfaces)
            .await
            .unwrap_or_default();
        let mut finding = Finding::from(error).remedy(
            "something that is not the cluster's uses it, such as an interface above or a rule in \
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

/// What `sweep` ends for good.
fn losses(sweep: &Sweep, proposal: &mut Proposal) {
    let going = sweep.held.live_instances().filter(|instance| sweep.goes(*instance));
    let going = going.filter(|it| it.tag(tags::ELASTIC) != Some(tags::TEMPLATE));
    proposal.surplus = going.filter_map(|it| it.tag(tags::NODE)?.parse().ok()).collect();
    proposal.losses =
        sweep.lost_addresses().map(|address| format!("releases the address {address}")).collect();
    if sweep.data == Data::Delete {
        let data = sweep
            .held
            .volumes
            .iter()
            .map(describe_volume)
            .chain(sweep.held.file_systems.iter().map(describe_file_system))
            .chain(sweep.held.log_group.as_ref().map(|_| "the logs in CloudWatch".into()));
        proposal.losses.extend(data.map(|what| format!("deletes {what}")));
    }
}

#[async_trait]
impl Provider for Aws {
    async fn check(&self, spec: &Spec) -> Vec<Finding> {
        section(spec).err().into_iter().collect()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        let held = Holdings::machines(&self.api, &self.name).await?;
        Ok(inventory::machines(spec, section(spec)?, &held, &Memory::default()))
    }

    fn cloud(&self) -> Option<&dyn Cloud> {
        Some(self)
    }
}

#[async_trait]
impl Cloud for Aws {
    async fn plan(&self, spec: &Spec) -> Result<Proposal> {
        let (held, blueprint) = self.survey(spec).await?;
        let changes = Mutex::default();
        let work = Work::dry(&changes);
        let build = self.build(&work, spec, &blueprint, &held)?;
        build.pass().await?;
        let sweep = build.sweep();
        sweep.pass().await?;

        let mut proposal = Proposal::default();
        losses(&sweep, &mut proposal);
        let nodes = build.aws.nodes().into_iter();
        let outdated = nodes.filter(|node| {
            held.instance(&node.name).is_some_and(|it| build.outdates(node, it).is_some())
        });
        proposal.replaced = outdated.map(|node| node.name).collect();
        let nodes = build.aws.nodes().into_iter();
        let resized = nodes
            .filter(|node| held.instance(&node.name).is_some_and(|it| build.resizes(node, it)));
        proposal.restarted = resized.map(|node| node.name).collect();
        proposal.moves_controller = build.moves_controller() || !proposal.restarted.is_empty();
        proposal.inventory = inventory::whole(&build);
        proposal.inventory.findings.clone_from(&blueprint.findings);
        proposal.changes = std::mem::take(&mut lock(&changes));
        Ok(proposal)
    }

    async fn create(&self, spec: &Spec) -> Result<Inventory> {
        let work = self.work();
        let passes = async {
            let (mut held, mut blueprint) = self.survey(spec).await?;
            // Whether to heed the others was decided with the plan.
            let is_certain = |it: &&Finding| it.is_error() && !it.code.can_be_overruled();
            if let Some(finding) = blueprint.findings.iter().find(is_certain) {
                return Err(finding.clone().into());
            }
            lock(&self.before).get_or_insert_with(|| Before::of(&held));
            loop {
                self.build(&work, spec, &blueprint, &held)?.pass().await?;
                if work.is_settled().await? {
                    blueprint.taken = taken(&self.api, spec, &blueprint.place, &held).await?;
                    return Ok(inventory::whole(&self.build(&work, spec, &blueprint, &held)?));
                }
                held = self.holdings(spec).await?;
            }
        };
        let result = passes.await;
        if result.is_err() {
            self.await_launched(&work).await;
        }
        work.finish(result)
    }

    async fn prune(&self, spec: &Spec) -> Result<()> {
        let work = self.work();
        let passes = async {
            let (mut held, blueprint) = self.survey(spec).await?;
            loop {
                self.build(&work, spec, &blueprint, &held)?.sweep().pass().await?;
                if work.is_settled().await? {
                    return Ok(());
                }
                held = self.holdings(spec).await?;
            }
        };
        work.finish(passes.await)
    }

    async fn plan_destroy(&self, spec: &Spec, data: Data) -> Result<Proposal> {
        let held = self.holdings(spec).await?;
        let changes = Mutex::default();
        let work = Work::dry(&changes);
        let sweep = self.sweep_all(&work, &held, data);
        sweep.pass().await?;
        let mut proposal = Proposal::default();
        losses(&sweep, &mut proposal);
        proposal.inventory = inventory::machines(spec, section(spec)?, &held, &Memory::default());
        proposal.changes = std::mem::take(&mut lock(&changes));
        Ok(proposal)
    }

    async fn destroy(&self, spec: &Spec, data: Data) -> Result<()> {
        self.sweep_away(spec, data, |_| HashSet::new()).await
    }

    async fn roll_back(&self, spec: &Spec) -> Result<()> {
        let Some(before) = lock(&self.before).take() else { return Ok(()) };
        self.sweep_away(spec, Data::Delete, |held| before.survivors(held)).await
    }

    async fn testimony(&self, node: &NodeName) -> Result<Testimony> {
        Ok(testimony::of(&self.api, &self.name, node).await?)
    }

    async fn has_ended(&self, node: &NodeName) -> Result<bool> {
        Ok(testimony::has_ended(&self.api, &self.name, node).await?)
    }

    async fn stop(&self, _: &Spec) -> Result<()> {
        let work = self.work();
        let passes = async {
            loop {
                resources::stop(
                    &self.api,
                    &work,
                    &Holdings::machines(&self.api, &self.name).await?,
                )
                .await?;
                if work.is_settled().await? {
                    return Ok(());
                }
            }
        };
        work.finish(passes.await)
    }

    async fn start(&self, spec: &Spec) -> Result<Inventory> {
        let work = self.work();
        let passes = async {
            loop {
                let held = Holdings::machines(&self.api, &self.name).await?;
                resources::start(&self.api, &work, &held).await?;
                if work.is_settled().await? {
                    return Ok(inventory::machines(spec, section(spec)?, &held, &work.memory()));
                }
            }
        };
        work.finish(passes.await)
    }

    async fn note(&self, milestone: Milestone<'_>) -> Result<()> {
        let ec2 = &self.api.ec2;
        let untag = |id: String, key| {
            order!(DeleteTags, ec2.delete_tags().resources(id).tags(tags::key_only(key)))
        };
        Ok(match milestone {
            Milestone::HostKeyMade(id, key) => {
                let tag = Tags::none().with(tags::HOST_KEY, key);
                order!(CreateTags, ec2.create_tags().resources(id.as_str()).set_tags(tag.ec2()))
                    .await
            }
            Milestone::LaunchKeyGone(id) => untag(id.to_string(), tags::LAUNCH_KEY).await,
            Milestone::DiskUsed(serial) => {
                untag(serial.as_str().replacen("vol", "vol-", 1), tags::BLANK).await
            }
            _ => Ok(()),
        }?)
    }

    async fn billed(&self, spec: &Spec) -> Result<Vec<String>> {
        Ok(self.holdings(spec).await?.billed())
    }

    fn on_demand(&self) -> Option<&dyn OnDemand> {
        Some(self)
    }

    fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut lock(&self.changes))
    }
}
