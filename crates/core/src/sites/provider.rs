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
    billing::{Bill, Charges, PriceList},
    on_demand::{OnDemand, Reserve},
};
use crate::{
    model::{
        change::Change,
        finding::{Code, Finding, Level, Result},
        money::{Money, Month},
        names::{
            ClusterId, ClusterName, DiskSerial, HostPath, MachineId, NodeName, SshKey, UserName,
        },
    },
    spec::{Host, LustreLocation, NfsLocation, Role, Spec, Zone},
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

    /// The life cycle of the machines, if this provider creates them.
    fn cloud(&self) -> Option<&dyn Cloud> {
        None
    }
}

/// The maker of a provider for a cloud that a cluster still has, and its new config lacks.
#[async_trait]
pub trait Clouds: Send + Sync {
    /// The provider of the cloud in `spec`.
    async fn provider(&self, spec: &Spec) -> Result<Box<dyn Provider>>;
}

/// The life of machines that exist for the cluster alone. Every method can be cut short and run
/// again.
#[async_trait]
pub trait Cloud: Send + Sync {
    /// What [`Self::create`] and [`Self::prune`] would do. Changes nothing.
    async fn plan(&self, spec: &Spec) -> Result<Proposal>;

    /// Makes, starts and removes machines until exactly those of `spec` are running.
    async fn create(&self, spec: &Spec) -> Result<Inventory>;

    /// Makes the storage that [`Self::create`] has left until the nodes have shown that they can mount it.
    async fn finish_storage(&self, spec: &Spec) -> Result<Inventory> {
        self.create(spec).await
    }

    /// Lets go of what the hosts had to stop using first, such as disks. Keeps all data.
    async fn prune(&self, spec: &Spec) -> Result<()>;

    /// What [`Self::destroy`] would do. Changes nothing.
    async fn plan_destroy(&self, spec: &Spec, data: Data) -> Result<Proposal>;

    /// Removes all that the cluster has in the cloud, but for data that is to be kept.
    async fn destroy(&self, spec: &Spec, data: Data) -> Result<()>;

    /// Turns the machines off, and keeps their disks.
    async fn stop(&self, spec: &Spec) -> Result<()>;

    /// Turns the machines on.
    async fn start(&self, spec: &Spec) -> Result<Inventory>;

    /// Stores something that the next run must know.
    async fn note(&self, milestone: Milestone<'_>) -> Result<()>;

    /// Each thing that costs money now, in words.
    async fn billed(&self, spec: &Spec) -> Result<Vec<String>>;

    /// What it charges for the things that exist now, with those as the standing ones too. `None` if it can't tell.
    async fn charges(&self, _spec: &Spec) -> Result<Option<Charges>> {
        Ok(None)
    }

    /// What the cluster has spent this month in the cloud's other regions, as far as they still know.
    async fn spent_elsewhere(&self) -> SpentElsewhere {
        SpentElsewhere::default()
    }

    /// Whether all that it has of the cluster is the ledger that a gateway has left.
    async fn has_only_ledger(&self, _spec: &Spec) -> Result<bool> {
        Ok(false)
    }

    /// The prices called `names`, as far as they can be had.
    async fn prices(&self, _spec: &Spec, _names: &BTreeSet<String>) -> PriceList {
        PriceList::default()
    }

    /// The machines that it bills.
    async fn bill(&self) -> Result<Bill> {
        Err(Finding::error(Code::NotSupportedYet, "this backend does not say what it bills"))
    }

    /// The size of the cluster's own file systems that grow as they are filled.
    async fn stored_bytes(&self) -> Result<u64> {
        Ok(0)
    }

    /// What the cloud itself can tell of a machine that does not answer.
    async fn testimony(&self, _node: &NodeName) -> Result<Testimony> {
        Ok(Testimony::default())
    }

    /// Whether it has stopped or gone. It is asked often, of every machine that boots.
    async fn has_ended(&self, node: &NodeName) -> Result<bool> {
        let state = self.testimony(node).await?.state;
        Ok(["stopping", "stopped", "shutting-down", "terminated"].contains(&state.as_str()))
    }

    /// Removes what [`Self::create`] has made through this value, and nothing that was there before.
    async fn roll_back(&self, _spec: &Spec) -> Result<()> {
        Err(Finding::error(Code::NotSupportedYet, "this backend can't roll back"))
    }

    /// What [`Self::route_to_lab`] would do. Changes nothing.
    async fn plan_routes(&self, _spec: &Spec, _lab: &[Ipv4Addr]) -> Result<Vec<Change>> {
        Ok(Vec::new())
    }

    /// Leads its machines' packets for the addresses `lab` to the gateway, and lets in what comes from those.
    async fn route_to_lab(&self, _spec: &Spec, _lab: &[Ipv4Addr]) -> Result<()> {
        Err(Finding::error(Code::NotSupportedYet, "this backend can't be joined to a lab"))
    }

    /// The launching of elastic nodes, if this cloud has any.
    fn on_demand(&self) -> Option<&dyn OnDemand> {
        None
    }

    /// The changes made since the last call, also by a method that then failed.
    fn take_changes(&self) -> Vec<Change>;
}

/// This month's sums that are kept outside the cluster's present region.
#[derive(Clone, Debug, Default)]
pub struct SpentElsewhere {
    /// Each sum, with where it is kept.
    pub sums: Vec<(Money, String)>,
    /// The warning about the places that could not be asked.
    pub failure: Option<Finding>,
}

/// Something about a machine that its cloud must remember for the next run.
#[derive(Clone, Copy, Debug)]
pub enum Milestone<'a> {
    /// The machine is about to show this host key.
    HostKeyMade(&'a MachineId, &'a SshKey),
    /// The machine no longer shows the host key that it was launched with.
    LaunchKeyGone(&'a MachineId),
    /// The disk holds a file system, and must never be taken for blank again.
    DiskUsed(&'a DiskSerial),
    /// The cluster is being switched off, and the month has cost this much.
    Spent(Month, Money),
}

/// A cloud's diagnostics of a node's newest machine, even if that has ended. All is empty if it
/// never had one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Testimony {
    /// The machine's state, such as `running` or `terminated`.
    pub state: String,
    /// Why it is in that state, if the cloud says.
    pub reason: Option<String>,
    /// The end of what it wrote to its console.
    pub console: String,
}

/// The operator's SSH keys.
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
    /// It is deleted.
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
    /// The id that the machines are tagged with.
    pub cluster_id: Option<ClusterId>,
    /// Where the file systems are that the provider supplies for shares.
    pub file_systems: BTreeMap<HostPath, NfsLocation>,
    /// Where each of those is in the other zones that nodes are in.
    pub file_systems_by_zone: BTreeMap<HostPath, BTreeMap<Zone, NfsLocation>>,
    /// Where the Lustre file systems are.
    pub lustre: BTreeMap<HostPath, LustreLocation>,
    /// Whether [`Cloud::finish_storage`] has work to do.
    pub has_unfinished_storage: bool,
    /// The admins' account, if the provider chooses it.
    pub admin: Option<Admin>,
    /// What is known of the elastic nodes. Those that have a machine now are among the hosts too.
    pub reserve: Option<Reserve>,
    /// What the provider has to say, such as why a machine is missing.
    pub findings: Vec<Finding>,
}

/// The account that admins log in to, on machines that came with none of the operator's own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Admin {
    /// The account's name.
    pub user: UserName,
    /// The keys that may log in to it.
    pub keys: BTreeSet<SshKey>,
    /// Whether some key could not be read here. Then none that the cluster has may be dropped.
    pub keys_missing: bool,
}

/// What a cloud is about to do.
#[derive(Clone, Debug, Default)]
pub struct Proposal {
    /// The machines as they are now.
    pub inventory: Inventory,
    /// The changes, as `plan` shows them.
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

/// One line of `list`.
#[derive(Clone, Debug, Serialize)]
pub struct Listing {
    /// The cluster's name.
    pub name: ClusterName,
    /// Its state: `running`, `stopped`, `partial` or `down`.
    pub state: &'static str,
    /// How many instances it has.
    pub instances: usize,
    /// The controller's public address.
    pub address: Option<Ipv4Addr>,
    /// Each thing that costs money now, in words.
    pub billed: Vec<String>,
}

impl Inventory {
    /// An inventory of only these hosts.
    pub fn new(hosts: Vec<Host>) -> Self {
        Self { hosts, ..Self::default() }
    }

    /// Keeps only the lab's part, because of `cause`.
    pub fn leave_cloud_out(&mut self, cause: Finding) {
        self.hosts.retain(|host| host.instance.is_none());
        (self.gateway, self.reserve, self.cloud_failure) = (None, None, Some(cause));
    }

    /// The warning that goes with [`Self::leave_cloud_out`].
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
    /// The account `user`, with no keys yet.
    pub fn new(user: UserName) -> Self {
        Self { user, keys: BTreeSet::new(), keys_missing: false }
    }
}

impl Listing {
    /// The line of a cluster with no instances.
    pub fn new(name: ClusterName, state: &'static str) -> Self {
        Self { name, state, instances: 0, address: None, billed: Vec::new() }
    }
}

/// The refusal of a share that would come from elsewhere.
pub fn moved_share(path: &HostPath) -> Finding {
    Finding::error(Code::RefusedChange, format!("the config changes where the share {path} comes from"))
        .remedy("no data is moved for you: take the share out of the config, run `cluster up`, then add the share again")
}
