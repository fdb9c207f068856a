//! The fake `Cloud`, and the provider of a lab.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    sync::Mutex,
};

use async_trait::async_trait;
use cluster_core::{
    fixtures::{SSH_KEY as LAUNCH_KEY, billed_machine},
    model::{
        event::Log,
        money::{Month, Rate},
        names::{DiskSerial, SshKey},
        units::Size,
    },
    sites::{
        billing::{
            Bill, Billed, BilledMachine, Billing, Charge, Charges, Price, PriceList, Purpose,
            SpentElsewhere,
        },
        instances::{Diagnostics, ElasticInstance, Instances},
        on_demand::{Hardware, Pool, Reserve},
        provider::{Admin, Clouds, Control, Data, Proposal, Provider, Provisioning},
    },
    spec::{
        AwsNode, Life, Login,
        instance::{Disk, Instance},
    },
};

use super::{
    machine::Machine,
    world::{Failed, Shared, World},
};
use crate::prelude::*;

pub(super) const LASTING_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHVaIBKwxJi/MDJG4iyU5MjgBFnW8Y2XeCqrUtJ2ziGU";

/// The cloud's clock stands still.
const NOW: u64 = 1_800_000_000;

/// What the cloud holds.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Account {
    /// By node name.
    pub(super) instances: BTreeMap<String, FakeInstance>,
    launches: u8,
    is_disk_used: bool,
    /// The recipe of each group's image.
    pub(super) images: BTreeMap<GroupName, String>,
    /// The lab's addresses that lead to the gateway.
    pub(super) routes: Vec<Ipv4Addr>,
}

#[derive(Clone, PartialEq)]
pub(super) struct FakeInstance {
    id: MachineId,
    address: String,
    kind: String,
    life: Life,
    host_key: Option<SshKey>,
    pub(super) has_launch_key: bool,
}

pub(super) struct FakeLab;

pub(super) struct FakeCloud {
    shared: Shared,
    changes: Mutex<Vec<Change>>,
    /// The nodes whose instances this run has made.
    made: Mutex<BTreeSet<String>>,
}

#[async_trait]
impl Provider for FakeLab {
    async fn check(&self, _: &Spec) -> Vec<Finding> {
        Vec::new()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        Ok(Inventory::new(spec.ssh.hosts.clone()))
    }

    fn control(&self) -> Control<'_> {
        Control::Lab
    }
}

#[async_trait]
impl Clouds for Shared {
    async fn provider(&self, _: &Spec) -> Result<Box<dyn Provider>> {
        Ok(Box::new(FakeCloud::new(self.clone())))
    }
}

/// The nodes that this cloud can have. Where a lab has the controller, it has none.
fn nodes(spec: &Spec) -> Vec<AwsNode<'_>> {
    let mut nodes =
        spec.aws.as_ref().unwrap().nodes_that_live(&[Life::Always, Life::Elastic, Life::Template]);
    nodes.retain(|node| node.group.is_some() || node.is_gateway() || spec.ssh.hosts.is_empty());
    nodes
}

impl World {
    fn launch(&mut self, node: &AwsNode, address: Option<Ipv4Addr>) {
        self.account.launches += 1;
        let number = self.account.launches;
        let address = address.map_or(format!("10.0.1.{number}"), |it| it.to_string());
        let mut machine = Machine::new(node.name.as_str(), &address);
        (machine.host_key, machine.boots) = (Some(LAUNCH_KEY), u32::from(number) * 100);
        assert!(self.machines.insert(address.clone(), machine).is_none(), "{address} is taken");
        let (id, kind) =
            (built_in(&format!("i-{number}")), node.machine.instance_type[0].to_string());
        let instance = FakeInstance {
            id,
            address,
            kind,
            life: node.life,
            host_key: None,
            has_launch_key: true,
        };
        self.account.instances.insert(node.name.to_string(), instance);
    }

    fn terminate(&mut self, node: &str) {
        if let Some(instance) = self.account.instances.remove(node) {
            self.machines.remove(&instance.address);
            self.end_stranded_jobs();
        }
    }

    fn instance(&mut self, id: &MachineId) -> Option<(&String, &mut FakeInstance)> {
        self.account.instances.iter_mut().find(|(_, it)| it.id == *id)
    }
}

impl FakeCloud {
    pub(super) fn new(shared: Shared) -> Self {
        Self { shared, changes: Mutex::default(), made: Mutex::default() }
    }

    /// One call that changes the account.
    async fn call(&self, name: String, change: impl FnOnce(&mut World)) -> Result<()> {
        let result = {
            let mut run = self.shared.run();
            run.step(format!("cloud: {name}")).map(|()| change(&mut run.world))
        };
        self.shared.stop_if_killed().await;
        result.map_err(|Failed| Finding::error(Code::CloudFailed, "the planted failure"))
    }

    async fn apply(
        &self,
        action: Action,
        node: &str,
        change: impl FnOnce(&mut World),
    ) -> Result<()> {
        self.call(format!("{action} {node}"), change).await?;
        self.changes.lock().unwrap().push(Change::new(node, action, "instance"));
        Ok(())
    }

    async fn launch(&self, node: &AwsNode<'_>, address: Option<Ipv4Addr>) -> Result<()> {
        self.made.lock().unwrap().insert(node.name.to_string());
        self.apply(Action::Create, node.name.as_str(), |world| world.launch(node, address)).await
    }

    async fn terminate(&self, nodes: impl IntoIterator<Item = String>) -> Result<()> {
        for node in nodes {
            self.apply(Action::Remove, &node, |world| world.terminate(&node)).await?;
        }
        Ok(())
    }

    fn instances(&self) -> BTreeMap<String, FakeInstance> {
        self.shared.run().world.account.instances.clone()
    }

    fn is_off(&self, node: &str) -> bool {
        self.shared.run().world.machine(node).is_off
    }

    fn inventory(&self, spec: &Spec) -> Inventory {
        let (run, mut inventory) = (self.shared.run(), Inventory::default());
        let World { account, machines, .. } = &run.world;
        for node in nodes(spec) {
            let found = account.instances.get(node.name.as_str());
            let is_made = self.made.lock().unwrap().contains(node.name.as_str());
            match node.life {
                Life::Elastic if found.is_none() => continue,
                Life::Template if found.is_none() || !is_made => continue,
                _ => {}
            }
            let instance = Instance {
                id: found.map(|it| it.id.clone()),
                running: found.is_some_and(|it| !machines[&it.address].is_off),
                elastic: node.life != Life::Always,
                launch_key: found.filter(|it| it.has_launch_key).map(|_| built_in(LAUNCH_KEY)),
                reaches_internet: true,
                public_address: found
                    .filter(|_| node.is_gateway())
                    .map(|_| Ipv4Addr::new(198, 51, 100, 1)),
                data_disk: node
                    .group
                    .is_none()
                    .then(|| Disk::new(built_in("data"), !account.is_disk_used)),
                ..Instance::default()
            };
            let mut login =
                Login::new(built_in(found.map_or(node.name.as_str(), |it| &it.address)));
            login.user = Some(built_in("admin"));
            let host_key = found.and_then(|it| it.host_key.clone());
            login.host_keys =
                Some(host_key.into_iter().chain(instance.launch_key.clone()).collect());
            login.via =
                inventory.hosts.first().map(|controller| Box::new(controller.login.clone()));
            let mut host = node.host(login);
            (host.address, host.instance) =
                (found.map(|it| it.address.parse().unwrap()), Some(instance));
            inventory.hosts.push(host);
        }
        inventory.gateway = spec.is_hybrid().then(|| inventory.hosts.remove(0));
        let pool = |group: &GroupName| Pool {
            hardware: vec![Hardware {
                cores: 2,
                threads_per_core: 2,
                memory: Size::from_mib(16_384),
                gpus: Vec::new(),
            }],
            reaches_internet: true,
            image: account.images.get(group).cloned(),
            ..Pool::default()
        };
        let pools = spec.pool_nodes().map(|it| (it.group.clone(), pool(it.group))).collect();
        inventory.reserve = Some(Reserve {
            pools,
            network: "10.0.2.0/24".parse().unwrap(),
            taken: BTreeSet::new(),
        });
        let mut admin = Admin::new(built_in("admin"));
        // The steward logs in with the controller's host key.
        let controller = account.instances.get("controller").filter(|_| spec.has_steward());
        admin.keys.extend(controller.and_then(|it| it.host_key.clone()));
        inventory.admin = Some(admin);
        inventory.cluster_id = Some(built_in(&"c".repeat(32)));
        inventory
    }
}

#[async_trait]
impl Provider for FakeCloud {
    async fn check(&self, _: &Spec) -> Vec<Finding> {
        Vec::new()
    }

    async fn find(&self, spec: &Spec) -> Result<Inventory> {
        Ok(self.inventory(spec))
    }

    fn control(&self) -> Control<'_> {
        Control::Cloud(self)
    }
}

#[async_trait]
impl Provisioning for FakeCloud {
    async fn plan(&self, spec: &Spec) -> Result<Proposal> {
        let mut proposal = Proposal { inventory: self.inventory(spec), ..Proposal::default() };
        proposal.charges = Some(self.charges(spec).await?);
        let mut instances = self.instances();
        for node in nodes(spec).into_iter().filter(|node| node.life != Life::Template) {
            let action = match instances.remove(node.name.as_str()) {
                _ if node.life != Life::Always => continue,
                None => Action::Create,
                Some(it) if it.kind != node.machine.instance_type[0].as_str() => {
                    proposal.replaced.push(node.name.clone());
                    Action::Replace
                }
                Some(_) if self.is_off(node.name.as_str()) => Action::Start,
                Some(_) => continue,
            };
            proposal.changes.push(Change::new(&node.name, action, "instance"));
        }
        proposal
            .changes
            .extend(instances.keys().map(|it| Change::new(it, Action::Remove, "instance")));
        proposal.surplus = instances
            .iter()
            .filter(|it| it.1.life != Life::Template)
            .map(|it| built_in(it.0))
            .collect();
        Ok(proposal)
    }

    async fn create(&self, spec: &Spec) -> Result<Inventory> {
        let changes = self.plan(spec).await?.changes;
        let going =
            changes.iter().filter(|it| [Action::Remove, Action::Replace].contains(&it.action));
        self.terminate(going.map(|it| it.target.clone()).collect::<Vec<_>>()).await?;
        for node in nodes(spec) {
            if node.life == Life::Always && !self.instances().contains_key(node.name.as_str()) {
                self.launch(&node, None).await?;
            }
        }
        self.start(spec).await
    }

    async fn finish_storage(&self, spec: &Spec) -> Result<Inventory> {
        self.create(spec).await
    }

    async fn prune(&self, _: &Spec) -> Result<()> {
        self.call("prune".into(), |_| ()).await
    }

    async fn plan_destroy(&self, spec: &Spec, _: Data) -> Result<Proposal> {
        let changes =
            self.instances().keys().map(|it| Change::new(it, Action::Remove, "instance")).collect();
        Ok(Proposal { inventory: self.inventory(spec), changes, ..Proposal::default() })
    }

    async fn destroy(&self, _: &Spec, _: Data) -> Result<()> {
        self.terminate(self.instances().into_keys()).await
    }

    async fn roll_back(&self, _: &Spec) -> Result<()> {
        let made = self.made.lock().unwrap().clone();
        self.terminate(made).await
    }

    async fn stop(&self, _: &Spec) -> Result<()> {
        for node in self.instances().into_keys().filter(|it| !self.is_off(it)) {
            self.apply(Action::Stop, &node, |world| world.machine(&node).is_off = true).await?;
        }
        Ok(())
    }

    async fn start(&self, spec: &Spec) -> Result<Inventory> {
        for node in self.instances().into_keys().filter(|it| self.is_off(it)) {
            self.apply(Action::Start, &node, |world| world.machine(&node).boot()).await?;
        }
        Ok(self.inventory(spec))
    }

    async fn plan_routes(&self, _: &Spec, lab: &[Ipv4Addr]) -> Result<Vec<Change>> {
        let is_due = self.shared.run().world.account.routes != lab;
        Ok(Vec::from_iter(is_due.then(|| Change::new("gateway", Action::Update, "routes"))))
    }

    async fn route_to_lab(&self, _: &Spec, lab: &[Ipv4Addr]) -> Result<()> {
        self.call("route to the lab".into(), |world| world.account.routes = lab.into()).await
    }

    async fn grant_controller_role(&self, _: &Spec) -> Result<()> {
        self.call("grant the controller's role".into(), |_| ()).await
    }

    async fn wake(
        &self,
        spec: &Spec,
        wanted: &[(NodeName, Ipv4Addr)],
        paid_for: &[NodeName],
    ) -> Result<Inventory> {
        for node in nodes(spec) {
            let Some((name, address)) = wanted.iter().find(|it| it.0 == node.name) else {
                continue;
            };
            let may_launch =
                node.life == Life::Template || spec.budget.is_none() || paid_for.contains(name);
            if may_launch && !self.instances().contains_key(name.as_str()) {
                self.launch(&node, Some(*address)).await?;
            }
        }
        Ok(self.inventory(spec))
    }

    async fn make_image(
        &self,
        _: &Spec,
        group: &GroupName,
        _: &MachineId,
        recipe: &str,
    ) -> Result<()> {
        self.call("make an image".into(), |world| {
            drop(world.account.images.insert(group.clone(), recipe.into()))
        })
        .await
    }

    async fn note_disk_used(&self, _: &DiskSerial) -> Result<()> {
        self.call("note the disk".into(), |world| world.account.is_disk_used = true).await
    }

    fn take_changes(&self) -> Vec<Change> {
        std::mem::take(&mut self.changes.lock().unwrap())
    }
}

#[async_trait]
impl Instances for FakeCloud {
    async fn elastic_instances(&self) -> Result<Vec<ElasticInstance>> {
        let elastic = self.instances().into_iter().filter(|(_, it)| it.life == Life::Elastic);
        Ok(elastic
            .map(|(node, it)| ElasticInstance {
                node: built_in(&node),
                machine: it.id,
                is_useless: false,
            })
            .collect())
    }

    async fn end(&self, machine: &MachineId) -> Result<()> {
        let node = self.shared.run().world.instance(machine).map(|it| it.0.clone());
        self.terminate(node).await
    }

    async fn note_host_key(&self, id: &MachineId, key: &SshKey) -> Result<()> {
        self.call(format!("note the host key of {id}"), |world| {
            world.instance(id).unwrap().1.host_key = Some(key.clone())
        })
        .await
    }

    async fn note_launch_key_gone(&self, id: &MachineId) -> Result<()> {
        self.call(format!("note that {id} has lost its launch key"), |world| {
            world.instance(id).unwrap().1.has_launch_key = false
        })
        .await
    }

    async fn has_ended(&self, _: &NodeName) -> Result<bool> {
        Ok(false)
    }

    async fn diagnostics(&self, _: &NodeName) -> Result<Diagnostics> {
        Ok(Diagnostics::default())
    }

    async fn store_log(&self, _: &MachineId, _: &Log) -> Result<()> {
        self.call("store a log".into(), |_| ()).await
    }
}

#[async_trait]
impl Billing for FakeCloud {
    async fn billed(&self, _: &Spec) -> Result<Vec<String>> {
        Ok(self.instances().into_keys().collect())
    }

    async fn charges(&self, spec: &Spec) -> Result<Charges> {
        let machine = |node: &AwsNode| {
            Charge::new(node.pool(), node.machine.instance_type[0].as_str(), 1, Billed::AsMachine)
        };
        let mut charges = Charges::default();
        for node in nodes(spec) {
            match node.group.filter(|_| node.life != Life::Always) {
                Some((group, _)) => {
                    drop(charges.groups.insert(group.clone(), vec![machine(&node)]))
                }
                None => charges.standing.push(machine(&node)),
            }
        }
        Ok(charges)
    }

    async fn prices(&self, _: &Spec, names: &BTreeSet<String>) -> PriceList {
        let price = Price { rate: Rate::hourly(Money::from_micros(100_000)), read_at: Some(NOW) };
        PriceList { prices: names.iter().map(|it| (it.clone(), price)).collect(), failure: None }
    }

    async fn bill(&self) -> Result<Bill> {
        self.call("read the bill".into(), |_| ()).await?;
        let machine = |(node, it): (String, FakeInstance)| {
            let purpose = match it.life {
                Life::Always => Purpose::Standing,
                Life::Elastic => Purpose::Jobs,
                Life::Template => Purpose::Image,
            };
            BilledMachine {
                is_ready: !it.has_launch_key,
                ..billed_machine(it.id, built_in(&node), it.kind, purpose, NOW)
            }
        };
        Ok(Bill {
            now: NOW,
            machines: self.instances().into_iter().map(machine).collect(),
            stored_bytes: None,
        })
    }

    async fn stored_bytes(&self) -> Result<u64> {
        Ok(0)
    }

    async fn note_spent(&self, _: Month, _: Money) -> Result<()> {
        self.call("note what is spent".into(), |_| ()).await
    }

    async fn spent_elsewhere(&self) -> SpentElsewhere {
        SpentElsewhere::default()
    }

    async fn has_only_ledger(&self, _: &Spec) -> Result<bool> {
        Ok(false)
    }
}
