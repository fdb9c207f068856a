//! Where machines come from. A provider knows nothing of Slurm.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::Ipv4Addr,
    path::Path,
};

use async_trait::async_trait;
use secrecy::SecretString;
use serde::{Deserialize, Serialize};

use super::{
    billing::{Billing, Charges},
    instances::Instances,
    on_demand::Reserve,
};
use crate::{
    model::{
        change::Change,
        finding::{Code, Finding, Level, Result},
        names::{
            ClusterId, ClusterName, DiskSerial, HostPath, MachineId, NodeName, SshKey, UserName,
        },
    },
    spec::{GroupName, Host, LustreLocation, NfsLocation, Role, Spec, Zone},
};

/// The directory with a file of keys for each admin. It is out of the way of whatever is mounted on
/// /home.
pub const ADMIN_KEYS_DIRECTORY: &str = "/etc/ssh/cluster-keys";
/// The file that tells sshd of [`ADMIN_KEYS_DIRECTORY`]. Of two drop-ins, the first wins.
pub const SSHD_DROP_IN: &str = "/etc/ssh/sshd_config.d/10-cluster.conf";

/// A source of machines: one site of a cluster.
#[async_trait]
pub trait Provider: Send + Sync {
    /// What would keep `up` from working, as far as can be told offline.
    async fn check(&self, spec: &Spec) -> Vec<Finding>;

    /// The machines that exist now. Changes nothing.
    async fn find(&self, spec: &Spec) -> Result<Inventory>;

    fn control(&self) -> Control<'_>;
}

#[derive(Clone, Copy)]
pub enum Control<'a> {
    /// Nothing: they were there before the cluster, and stay after it.
    Lab,
    Cloud(&'a dyn Cloud),
    /// What a gateway does for a lab, which has no credentials.
    ThroughGateway(&'a dyn Instances),
}

impl<'a> Control<'a> {
    pub fn cloud(self) -> Option<&'a dyn Cloud> {
        match self {
            Self::Cloud(cloud) => Some(cloud),
            Self::Lab | Self::ThroughGateway(_) => None,
        }
    }

    pub fn instances(self) -> Option<&'a dyn Instances> {
        match self {
            Self::Lab => None,
            Self::Cloud(cloud) => Some(cloud),
            Self::ThroughGateway(gateway) => Some(gateway),
        }
    }
}

/// The maker of a provider for a cloud that a cluster still has, and its new config lacks.
#[async_trait]
pub trait Clouds: Send + Sync {
    async fn provider(&self, spec: &Spec) -> Result<Box<dyn Provider>>;
}

/// A cloud, to whoever has its credentials.
pub trait Cloud: Provisioning + Instances + Billing {}

impl<T: Provisioning + Instances + Billing> Cloud for T {}

/// Makes and removes what a cluster has in a cloud. Every method can be cut short and run again.
#[async_trait]
pub trait Provisioning: Send + Sync {
    /// What [`Self::create`] and [`Self::prune`] would do. Changes nothing.
    async fn plan(&self, spec: &Spec) -> Result<Proposal>;

    /// Makes, starts and removes machines until exactly those of `spec` are running.
    async fn create(&self, spec: &Spec) -> Result<Inventory>;

    /// Makes the storage that [`Self::create`] has left until the nodes have shown that they can mount it.
    async fn finish_storage(&self, spec: &Spec) -> Result<Inventory>;

    /// Lets go of what the hosts had to stop using first, such as disks. Keeps all data.
    async fn prune(&self, spec: &Spec) -> Result<()>;

    /// What [`Self::destroy`] would do. Changes nothing.
    async fn plan_destroy(&self, spec: &Spec, data: Data) -> Result<Proposal>;

    /// Removes all that the cluster has in the cloud, but for data that is to be kept.
    async fn destroy(&self, spec: &Spec, data: Data) -> Result<()>;

    /// Removes what [`Self::create`] has made through this value, and nothing that was there before.
    async fn roll_back(&self, spec: &Spec) -> Result<()>;

    /// Turns the machines off, and keeps their disks.
    async fn stop(&self, spec: &Spec) -> Result<()>;

    async fn start(&self, spec: &Spec) -> Result<Inventory>;

    /// What [`Self::route_to_lab`] would do. Changes nothing.
    async fn plan_routes(&self, spec: &Spec, lab: &[Ipv4Addr]) -> Result<Vec<Change>>;

    /// Leads its machines' packets for the addresses `lab` to the gateway, and lets in what comes from those.
    async fn route_to_lab(&self, spec: &Spec, lab: &[Ipv4Addr]) -> Result<()>;

    /// Lets the controller launch and end elastic nodes, and store logs.
    async fn grant_controller_role(&self, spec: &Spec) -> Result<()>;

    /// Gives each of `nodes` a running machine at its address, unless it has one. For one that
    /// can't be had, the inventory has a finding. A group's template is woken like a node.
    /// One whose last machine is still ending may be left out of both, so that the others need not wait.
    /// Under a budget, an elastic node gets a new machine only if it is among `paid_for`.
    async fn wake(
        &self,
        spec: &Spec,
        nodes: &[(NodeName, Ipv4Addr)],
        paid_for: &[NodeName],
    ) -> Result<Inventory>;

    /// Makes the disk of `template` the image that the group's nodes start from. `recipe` is stored
    /// with it.
    async fn make_image(
        &self,
        spec: &Spec,
        group: &GroupName,
        template: &MachineId,
        recipe: &str,
    ) -> Result<()>;

    /// Remembers that the disk holds a file system, and must never be taken for blank again.
    async fn note_disk_used(&self, serial: &DiskSerial) -> Result<()>;

    /// The changes made since the last call, also by a method that then failed.
    fn take_changes(&self) -> Vec<Change>;
}

pub trait Keyring: Send + Sync {
    /// Reads the public half of a key. `file` is either half.
    fn public_key(&self, file: &Path) -> Result<SshKey>;

    /// Writes a new private key to `file`, which does not exist.
    fn make_key(&self, file: &Path) -> Result<SshKey>;

    /// A new ed25519 key that is stored nowhere, in OpenSSH's forms.
    fn throwaway_key(&self) -> Result<(SecretString, SshKey)>;
}

/// What happens to data when a cluster is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Data {
    /// It stays, for a later cluster of the same name.
    Keep,
    Delete,
}

/// The machines of a site, each with its roles and its own way to be reached.
#[derive(Clone, Debug, Default)]
pub struct Inventory {
    /// The machines, also those that should exist and do not.
    pub hosts: Vec<Host>,
    /// The machine that a lab's hosts dial. It is no node, and so not among the hosts.
    pub gateway: Option<Host>,
    /// Why the cloud of a hybrid cluster is missing here, if it is.
    pub cloud_failure: Option<Finding>,
    pub cluster_id: Option<ClusterId>,
    /// Where the file systems are that the provider supplies for shares.
    pub file_systems: BTreeMap<HostPath, NfsLocation>,
    /// Where each of those is in the other zones that nodes are in.
    pub file_systems_by_zone: BTreeMap<HostPath, BTreeMap<Zone, NfsLocation>>,
    pub lustre: BTreeMap<HostPath, LustreLocation>,
    /// Whether [`Provisioning::finish_storage`] has work to do.
    pub has_unfinished_storage: bool,
    /// The admins' account, if the provider chooses it.
    pub admin: Option<Admin>,
    /// What is known of the elastic nodes. Those that have a machine now are among the hosts too.
    pub reserve: Option<Reserve>,
    pub findings: Vec<Finding>,
}

/// The account that admins log in to, on machines that came with none of the operator's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admin {
    pub user: UserName,
    pub keys: BTreeSet<SshKey>,
    /// Whether some key could not be read here. Then none that the cluster has may be dropped.
    pub keys_missing: bool,
}

/// What a cloud is about to do.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    pub inventory: Inventory,
    pub changes: Vec<Change>,
    /// Machines that go, and are made anew under the same name.
    pub replaced: Vec<NodeName>,
    /// Machines that go for good.
    pub surplus: Vec<NodeName>,
    /// Machines that are turned off and on again, with their disks and their private address.
    pub restarted: Vec<NodeName>,
    /// What else can't be got back, as in "releases the address 192.0.2.1".
    pub losses: Vec<String>,
    /// The controller will answer at another address, or will be off for a moment.
    pub moves_controller: bool,
    /// What it charges now, and afterwards. `None` if it can't tell.
    pub charges: Option<Charges>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    pub name: ClusterName,
    /// Its state: `running`, `stopped`, `partial` or `down`.
    pub state: &'static str,
    pub instances: usize,
    pub address: Option<Ipv4Addr>,
    /// Each thing that costs money now, in words.
    pub billed: Vec<String>,
}

impl Inventory {
    pub fn new(hosts: Vec<Host>) -> Self {
        Self { hosts, ..Self::default() }
    }

    pub fn leave_cloud_out(&mut self, cause: Finding) {
        self.hosts.retain(|host| host.instance.is_none());
        (self.gateway, self.reserve, self.cloud_failure) = (None, None, Some(cause));
    }

    pub fn left_out_warning(&self) -> Option<Finding> {
        let cause = self.cloud_failure.clone()?;
        let message =
            format!("this run handles only the lab, and leaves out the cloud: {}", cause.message);
        Some(Finding { level: Level::Warning, code: Code::CloudLeftOut, message, ..cause })
    }

    /// The machine that keeps the ledger, if it is on.
    pub fn ledger_host(&self) -> Option<&Host> {
        let controller = || self.hosts.iter().find(|it| it.roles.contains(&Role::Controller));
        let host = self.gateway.as_ref().or_else(controller);
        host.filter(|it| it.instance.is_some() && !it.is_off())
    }
}

impl Admin {
    pub fn new(user: UserName) -> Self {
        Self { user, keys: BTreeSet::new(), keys_missing: false }
    }
}

/// The refusal of a share that would come from elsewhere.
pub fn moved_share(path: &HostPath) -> Finding {
    Finding::error(Code::RefusedChange, format!("the config changes where the share {path} comes from"))
        .remedy("no data is moved for you: take the share out of the config, run `cluster up`, then add the share again")
}
