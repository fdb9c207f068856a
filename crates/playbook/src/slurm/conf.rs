//! slurm.conf and cgroup.conf, in terms that 22.05, 23.11 and 24.11 all accept.

use cluster_core::{
    model::{
        hostlist,
        names::{ClusterName, HostPath, PartitionName, join},
        secret::digest,
        slurm_version::Version,
    },
    spec::{Isolation, Partition, Settings},
};

use super::{defaults, gres, limits, power};
use crate::cluster::{Cluster, NameTable, Node};

pub const CONTROLLER_PORT: u16 = 6817;
pub const LOG_DIRECTORY: &str = "/var/log/slurm";
pub(crate) const SPOOL_DIRECTORY: &str = "/var/spool/cluster-slurmd";
pub(crate) const TASK_PROLOG: &str = "/etc/slurm/cluster-task-prolog";
pub(super) const HEADER: &str =
    "# Written by `cluster up`, which undoes edits. Change cluster.yaml instead.\n";

/// Options whose values are lists, so that a user's items add to ours.
const LISTS: [&str; 11] = [
    "PreemptParameters",
    "JobSubmitPlugins",
    "PrivateData",
    "PrologFlags",
    "SchedulerParameters",
    "SlurmctldParameters",
    "GresTypes",
    "SelectTypeParameters",
    "LaunchParameters",
    "AccountingStorageTRES",
    "AccountingStorageEnforce",
];
/// Of these, `SelectTypeParameters` can hold only one.
const CONSUMABLES: [&str; 7] = [
    "CR_CPU",
    "CR_CPU_Memory",
    "CR_Core",
    "CR_Core_Memory",
    "CR_Socket",
    "CR_Socket_Memory",
    "CR_Memory",
];
const MEMORY_DEFAULTS: [&str; 3] = ["DefMemPerCPU", "DefMemPerNode", "DefMemPerGPU"];

/// One for each name, since slurmctld refuses the state of a cluster named otherwise.
pub fn state_directory(name: &ClusterName) -> String {
    format!("/var/lib/slurm/state-{name}")
}

/// Whether Slurm reads a site's file there as it starts.
pub fn is_config(path: &HostPath) -> bool {
    path.is_in("/etc/slurm") && [".conf", ".lua"].iter().any(|end| path.as_str().ends_with(end))
}

/// The files that the controller serves, and the names that they need to resolve.
pub struct Config {
    pub slurm: String,
    pub cgroup: String,
    pub gres: String,
    pub topology: Option<String>,
    pub digest: String,
    /// Of all that does not list nodes.
    settings_digest: String,
    pub names: NameTable,
}

impl Config {
    pub(crate) fn with_options(cluster: &Cluster, add_features: impl Fn(&mut Options)) -> Self {
        let general = general(cluster, add_features);
        let (slurm, cgroup, gres) =
            (slurm_conf(cluster, &general), cgroup_conf(cluster), gres::conf(cluster));
        let site = cluster.spec.files.iter().filter(|(path, _)| is_config(path));
        let site = join(site.map(|(_, file)| digest(cluster.materials.get(&file.source))), "");
        let topology = super::topology::conf(cluster);
        let settings = slurm.lines().filter(|line| !line.starts_with("NodeName="));
        let settings = settings.flat_map(|it| it.split(' ')).filter(|it| !it.starts_with("Nodes="));
        let settings_digest = digest(format!("{}{cgroup}{site}", join(settings, " ")));
        let digest = digest(format!("{slurm}{cgroup}{gres}{site}{}", join(&topology, "")));
        let names = NameTable::new(cluster);
        Self { slurm, cgroup, gres, topology, digest, settings_digest, names }
    }

    /// Of what decides how jobs run on `node`. It stays the same when other nodes come and go.
    pub fn digest_for(&self, cluster: &Cluster, node: &Node) -> String {
        let cards = join(gres::slurm_order(node).iter().map(|gpu| gpu.minor), ",");
        let (line, partitions) = (node_line(cluster, node), join(&node.partitions, ","));
        digest(format!("{} {line} {cards} {partitions}", self.settings_digest))
    }
}

/// Keys with values, in order.
#[derive(Default)]
pub(crate) struct Options(Vec<(String, String)>);

impl Options {
    pub(crate) fn set(&mut self, key: &str, value: impl ToString) {
        match self.0.iter_mut().find(|(known, _)| known.eq_ignore_ascii_case(key)) {
            Some((_, old)) => *old = value.to_string(),
            None => self.0.push((key.to_owned(), value.to_string())),
        }
    }

    /// As [`Self::set`], but a list keeps the items that it has.
    pub(crate) fn add(&mut self, key: &str, value: &str) {
        let is_list = LISTS.iter().any(|list| list.eq_ignore_ascii_case(key));
        let ours = self.0.iter().find(|(known, _)| is_list && known.eq_ignore_ascii_case(key));
        let value = ours.map_or_else(|| value.to_owned(), |(_, ours)| merge(ours, value));
        self.set(key, value);
    }

    fn apply(&mut self, settings: &Settings) {
        for (key, value) in settings.iter() {
            self.add(key, value);
        }
    }

    fn render(&self, separator: &str) -> String {
        let option = |(key, value): &(String, String)| {
            let value = value.replace('#', "\\#");
            let quote = if value.contains(char::is_whitespace) { "\"" } else { "" };
            format!("{key}={quote}{value}{quote}")
        };
        join(self.0.iter().map(option), separator) + "\n"
    }
}

fn merge(ours: &str, theirs: &str) -> String {
    let theirs: Vec<&str> = theirs.split(',').map(str::trim).collect();
    let is_consumable =
        |item: &str| CONSUMABLES.iter().any(|known| known.eq_ignore_ascii_case(item));
    let name = |item: &str| item.split('=').next().map(str::to_ascii_lowercase);
    let is_overridden = |item: &&str| {
        theirs
            .iter()
            .any(|other| name(other) == name(item) || (is_consumable(item) && is_consumable(other)))
    };
    join(ours.split(',').filter(|item| !is_overridden(item)).chain(theirs.iter().copied()), ",")
}

fn slurm_conf(cluster: &Cluster, general: &Options) -> String {
    let nodes: String = cluster.compute_nodes().map(|node| node_line(cluster, node)).collect();
    let partitions = cluster.partitions.iter();
    let partitions: String =
        partitions.map(|(name, partition)| partition_line(cluster, name, partition)).collect();
    let retired = cluster.retired_partitions.iter();
    let retired =
        join(retired.map(|name| format!("PartitionName={name} State=INACTIVE Hidden=YES\n")), "");
    format!("{HEADER}{}\n{nodes}\n{partitions}{retired}", general.render("\n"))
}

fn general(cluster: &Cluster, add_features: impl Fn(&mut Options)) -> Options {
    let Cluster { spec, controller, .. } = cluster;
    let mut options = Options::default();
    options.set("ClusterName", &spec.name);
    options.set("SlurmctldHost", format!("{}({})", controller.hostname, controller.address));
    options.set("SlurmctldParameters", "enable_configless");
    options.set("SlurmctldPort", CONTROLLER_PORT);
    options.set("SlurmdPort", 6818);
    options.set("SrunPortRange", "61001-63000");
    options.set("AuthType", "auth/munge");
    options.set("SlurmUser", "slurm");
    options.set("StateSaveLocation", state_directory(&spec.name));
    options.set("SlurmdSpoolDir", SPOOL_DIRECTORY);
    options.set("SlurmctldPidFile", "/run/slurmctld/slurmctld.pid");
    options.set("SlurmdPidFile", "/run/slurmd.pid");
    options.set("SlurmctldLogFile", format!("{LOG_DIRECTORY}/slurmctld.log"));
    options.set("SlurmdLogFile", format!("{LOG_DIRECTORY}/slurmd.log"));
    options.set("SelectType", "select/cons_tres");
    options.set("SelectTypeParameters", "CR_Core_Memory");
    if super::topology::conf(cluster).is_some() {
        options.set("TopologyPlugin", "topology/tree");
    }
    options.set("GresTypes", gres::types(cluster));
    // Lab machines get rebooted without a word to Slurm.
    options.set("ReturnToService", 2);
    // Otherwise a job that asks for too long a time waits for ever.
    options.set("EnforcePartLimits", "ANY");
    // Otherwise an `srun` that died with its machine holds its nodes for ever.
    options.set("InactiveLimit", 300);
    let (tracking, tasks) = match spec.slurm.isolation {
        Isolation::Cgroup => ("proctrack/cgroup", "task/cgroup,task/affinity"),
        Isolation::None => ("proctrack/linuxproc", "task/affinity"),
    };
    options.set("ProctrackType", tracking);
    options.set("TaskPlugin", tasks);
    // With or without accounting, because it can't be changed while jobs run.
    options.set("JobAcctGatherType", "jobacct_gather/linux");
    add_features(&mut options);
    power::add_general(cluster, &mut options);
    defaults::add(cluster, &mut options);
    options.apply(&spec.slurm.settings);
    // PMIx's server and its ranks meet there, and the server can't see a job's own /tmp.
    if spec.slurm.settings.get("TmpFS").is_none_or(|it| it.trim_end_matches('/') == "/tmp") {
        options.set("TmpFS", "/var/tmp");
    }
    // A node that lacks the file would fail every job.
    if cluster.compute_nodes().all(|node| node.has_task_prolog) || gres::renumbers_cards(cluster) {
        // Ours goes on to the user's own.
        options.set("TaskProlog", TASK_PROLOG);
    }
    options
}

fn node_line(cluster: &Cluster, node: &Node) -> String {
    let mut options = Options::default();
    options.set("NodeName", &node.name);
    options.set("NodeAddr", node.address);
    options.set("CPUs", node.cpus.total());
    options.set("Sockets", node.cpus.sockets);
    options.set("CoresPerSocket", node.cpus.cores_per_socket);
    options.set("ThreadsPerCore", node.cpus.threads_per_core);
    options.set("RealMemory", node.memory.mib());
    // A site's own `TmpFS` has another size than /var/tmp.
    if let Some(size) = node.tmp_disk.filter(|_| cluster.spec.slurm.settings.get("TmpFS").is_none())
    {
        options.set("TmpDisk", size.mib());
    }
    if node.reserved_memory.mib() > 0 {
        options.set("MemSpecLimit", node.reserved_memory.mib());
    }
    if node.reserved_cores > 0 {
        options.set("CoreSpecCount", node.reserved_cores);
    }
    if let Some(gres) = gres::of_node(cluster, node) {
        options.set("Gres", gres);
    }
    if !node.features.is_empty() {
        options.set("Features", join(&node.features, ","));
    }
    if node.elastic.is_some() {
        options.set("State", "CLOUD");
    }
    options.render(" ")
}

fn partition_line(cluster: &Cluster, name: &PartitionName, partition: &Partition) -> String {
    let nodes: Vec<&Node> =
        cluster.compute_nodes().filter(|node| node.partitions.contains(name)).collect();
    let mut options = Options::default();
    options.set("PartitionName", name);
    if !nodes.is_empty() {
        options.set("Nodes", hostlist::fold(nodes.iter().map(|node| &node.name)));
    }
    if partition.default {
        options.set("Default", "YES");
    }
    if let Some(limit) = partition.max_time {
        options.set("MaxTime", limit);
    }
    // With no default, a job that names no memory takes all of it, and a node runs one job.
    let has_default =
        |settings: &Settings| MEMORY_DEFAULTS.iter().any(|key| settings.get(key).is_some());
    let shares =
        nodes.iter().filter_map(|node| node.usable_memory().mib().checked_div(node.usable_cpus()));
    if let Some(share) = shares.min()
        && !has_default(&cluster.spec.slurm.settings)
        && !has_default(&partition.settings)
    {
        let caps = [&partition.settings, &cluster.spec.slurm.settings]
            .map(|settings| settings.get("MaxMemPerCPU"));
        let cap =
            caps.into_iter().flatten().find_map(|cap| cap.parse().ok()).filter(|cap| *cap > 0);
        options.set("DefMemPerCPU", share.min(cap.unwrap_or(u64::MAX)));
    }
    if let Some(cpus) = cluster.cpus_per_gpu.get(name) {
        options.set("DefCpuPerGPU", cpus);
    }
    // Slurm counts only CPUs as use. Here all of the GPUs weigh as much as all of the CPUs.
    let cpus: u64 = nodes.iter().map(|node| node.usable_cpus()).sum();
    let gpus = nodes.iter().flat_map(|node| node.usable_gpus()).count() as u64;
    if let Some(weight) = cpus.checked_div(gpus).filter(|_| cluster.spec.limits.fairshare) {
        options.set("TRESBillingWeights", format!("CPU=1,GRES/gpu={}", weight.max(1)));
    }
    limits::add_to_partition(cluster, name, &mut options);
    power::add_to_partition(cluster, &nodes, &mut options);
    options.apply(&partition.settings);
    options.render(" ")
}

fn cgroup_conf(cluster: &Cluster) -> String {
    let options = match cluster.spec.slurm.isolation {
        // Without the limit on swap, a job over its memory would swap and not be stopped.
        Isolation::Cgroup => {
            "ConstrainCores=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\nConstrainDevices=yes\n"
        }
        Isolation::None if cluster.oldest_slurm() >= Version(24, 11) => "CgroupPlugin=disabled\n",
        // Older releases must load a plugin, and this one asks nothing of the host until it is used.
        Isolation::None => "CgroupPlugin=cgroup/v1\n",
    };
    format!("{HEADER}{options}")
}
