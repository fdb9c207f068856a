//! A slurm.conf that someone else wrote, and how ours differs from it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cluster_core::{
    model::{
        hostlist,
        names::{HostPath, join},
    },
    spec::{self, Spec},
};
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::{gpu_types::gpu_entries, jobs::expand};

/// Where things are and who runs them. Ours differ, and nobody will miss theirs.
const PLUMBING: &str = "ClusterName ControlMachine ControlAddr SlurmUser SlurmdUser \
    SlurmctldPidFile SlurmdPidFile SlurmctldLogFile SlurmdLogFile SlurmdSpoolDir StateSaveLocation";
/// Of a node's line, since they are measured.
const MEASURED: &str = "NodeAddr NodeHostname CPUs Procs Boards Sockets SocketsPerBoard \
    CoresPerSocket ThreadsPerCore RealMemory State";
/// Slurm's own defaults, which its configurator and most guides spell out.
const DEFAULTS: &str = "AccountingStorageType=accounting_storage/none AllowGroups=ALL AuthType=auth/munge \
    BatchStartTimeout=10 CredType=cred/munge CryptoType=crypto/munge Default=NO DisableRootJobs=NO Hidden=NO InactiveLimit=0 \
    JobAcctGatherFrequency=30 JobAcctGatherType=jobacct_gather/none JobCompType=jobcomp/none JobRequeue=1 KillWait=30 \
    MaxJobCount=10000 MaxTime=INFINITE MaxTime=UNLIMITED MessageTimeout=10 MinJobAge=300 MpiDefault=none \
    OverSubscribe=NO OverTimeLimit=0 RootOnly=NO SchedulerType=sched/backfill Shared=NO SlurmctldDebug=info \
    SlurmctldPort=6817 SlurmctldTimeout=120 SlurmdDebug=info SlurmdPort=6818 SlurmdTimeout=300 State=UP \
    SwitchType=switch/none TmpFS=/tmp WaitTime=0 Weight=1";

/// What a setting is of, such as `partition debug`, or nothing for Slurm as a whole; and its key.
type Place = (String, String);

/// One setting that the hand-made cluster has, and ours does not.
#[derive(Debug, PartialEq)]
pub struct Difference {
    pub what: String,
    pub theirs: String,
    /// `None` if ours has no such setting.
    pub ours: Option<String>,
}

/// Each line as its pairs.
pub struct Handmade(Vec<Vec<(String, String)>>);

fn is_among(key: &str, keys: &str) -> bool {
    keys.split(' ').any(|known| known.eq_ignore_ascii_case(key))
}

impl Handmade {
    pub fn parse(text: &str) -> Self {
        let pairs = |line: &str| {
            let words =
                shlex::split(line.split('#').next().unwrap_or_default()).unwrap_or_default();
            let words = words.join("\n").replace("\n=", "=").replace("=\n", "=");
            let pairs = words.lines().filter_map(|word| word.split_once('='));
            pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        Self(text.replace("\\\n", " ").lines().map(pairs).collect())
    }

    pub(super) fn lines(&self) -> impl Iterator<Item = &Vec<(String, String)>> {
        self.0.iter()
    }

    /// The `Gres=` of each node that has one.
    pub(crate) fn gres_by_node(&self) -> HashMap<String, String> {
        let gres = self.settings().into_iter().filter(|((_, key), _)| is_among(key, "Gres"));
        gres.filter_map(|((of, _), it)| Some((of.strip_prefix("node ")?.to_owned(), it))).collect()
    }

    pub fn gpu_types(&self) -> HashMap<String, Vec<String>> {
        let types =
            |gres: &str| gpu_entries(gres).filter_map(|it| Some(it.0?.to_owned())).collect();
        self.gres_by_node().into_iter().map(|(node, gres)| (node, types(&gres))).collect()
    }

    pub fn state_directory(&self) -> Option<HostPath> {
        let mut pairs = self.0.iter().flatten().rev();
        let (_, path) = pairs.find(|(key, _)| is_among(key, "StateSaveLocation"))?;
        path.trim_end_matches('/').parse().ok()
    }

    /// Each setting by its place. A node or a partition itself has an empty key.
    fn settings(&self) -> IndexMap<Place, String> {
        let (mut all, mut defaults, mut nodes, mut controllers) =
            (IndexMap::new(), IndexMap::<_, Vec<_>>::new(), BTreeSet::new(), 0);
        for pairs in &self.0 {
            let (kind, names, rest) = match pairs.split_first() {
                Some(((key, names), rest)) if is_among(key, "NodeName") => ("node", names, rest),
                Some(((key, names), rest)) if is_among(key, "PartitionName") => {
                    ("partition", names, rest)
                }
                _ => {
                    for (key, value) in pairs.iter().filter(|(key, _)| !is_among(key, PLUMBING)) {
                        controllers += usize::from(is_among(key, "SlurmctldHost"));
                        let key = if is_among(key, "SlurmctldHost") {
                            "a second SlurmctldHost"
                        } else {
                            key
                        };
                        if controllers > 1 || !key.starts_with("a second") {
                            all.insert((String::new(), key.to_owned()), value.clone());
                        }
                    }
                    continue;
                }
            };
            if names == "DEFAULT" {
                defaults.entry(kind).or_default().extend(rest);
                continue;
            }
            for name in expand(names) {
                let of = format!("{kind} {name}");
                nodes.extend((kind == "node").then_some(name));
                all.insert((of.clone(), String::new()), "there".into());
                for (key, value) in defaults.get(kind).into_iter().flatten().copied().chain(rest) {
                    let value = match key.to_lowercase().as_str() {
                        _ if kind == "node" && is_among(key, MEASURED) => continue,
                        "nodes" if value == "ALL" => hostlist::fold(&nodes),
                        "nodes" => hostlist::fold(BTreeSet::from_iter(expand(value))),
                        "maxtime" => minutes(value),
                        _ => value.clone(),
                    };
                    all.insert((of.clone(), key.clone()), value);
                }
            }
        }
        all.retain(|(_, key), value| !is_among(&format!("{key}={value}"), DEFAULTS));
        all
    }

    /// What really changes when the slurm.conf `ours` takes this one's place.
    pub fn differences(&self, ours: &str) -> Vec<Difference> {
        let lower = |(of, key): &Place| (of.clone(), key.to_lowercase());
        let ours: IndexMap<_, _> = Self::parse(ours)
            .settings()
            .iter()
            .map(|(place, it)| (lower(place), it.clone()))
            .collect();
        let mut differences = Vec::new();
        for (place @ (of, key), theirs) in &self.settings() {
            let (mut theirs, mut own) = (theirs.clone(), ours.get(&lower(place)).cloned());
            if is_among(key, "Gres") {
                let has_types = gpu_entries(&theirs).any(|(kind, _)| kind.is_some());
                (theirs, own) =
                    (resources(&theirs, has_types), own.map(|it| resources(&it, has_types)));
            }
            // The settings of what goes as a whole are not worth a line each.
            let is_detail = !of.is_empty()
                && !key.is_empty()
                && !ours.contains_key(&(of.clone(), String::new()));
            if !is_detail && own.as_ref().is_none_or(|own| !own.eq_ignore_ascii_case(&theirs)) {
                let what = format!("{of} {key}").trim().to_owned();
                differences.push(Difference { what, theirs, ours: own });
            }
        }
        differences
    }

    /// The stored form of `spec`, with each setting of this file that a config can hold. `names` has the node
    /// name of each of its hosts.
    pub fn added_to(&self, spec: &Spec, names: &[String]) -> Value {
        let mut config = json!(spec);
        let hosts_of = |list: &str| {
            let nodes: Vec<_> = expand(list).collect();
            (0..names.len()).filter(|it| nodes.contains(&names[*it])).collect::<Vec<_>>()
        };
        for ((of, key), value) in self.settings() {
            let mut changed = config.clone();
            match (of.split_once(' ').unwrap_or_default(), key.to_lowercase().as_str()) {
                (("", _), key) if is_among(key, NOT_CARRIED) => continue,
                (("", _), _) if spec.slurm.settings.get(&key).is_none() => {
                    changed["slurm"]["settings"][&key] = json!(value)
                }
                (("partition", name), _)
                    if spec.partitions.keys().any(|it| it.as_str() == name) =>
                {
                    continue;
                }
                (("partition", name), "") => changed["partitions"][name] = json!({}),
                (("partition", name), "default") => {
                    changed["partitions"][name]["default"] = json!(true)
                }
                (("partition", name), "maxtime") => {
                    changed["partitions"][name]["max_time"] = json!(value)
                }
                (("partition", name), "nodes") => {
                    for host in hosts_of(&value) {
                        changed["ssh"]["hosts"][host]["partitions"]
                            .as_array_mut()
                            .into_iter()
                            .for_each(|it| it.push(json!(name)));
                    }
                }
                (("partition", name), _) => {
                    changed["partitions"][name]["settings"][&key] = json!(value)
                }
                (("node", name), "feature" | "features") => {
                    for host in hosts_of(name) {
                        changed["ssh"]["hosts"][host]["features"] =
                            json!(Vec::from_iter(value.split(',')));
                    }
                }
                _ => continue,
            }
            // The reader knows which keys are ours alone.
            if spec::from_record(&changed).is_ok() {
                config = changed;
            }
        }
        config
    }
}

/// These belong to daemons or plugins that are not taken over.
const NOT_CARRIED: &str = "AccountingStorageType AccountingStorageHost AccountingStoragePort AccountingStoragePass \
    AccountingStorageUser AccountingStorageEnforce AccountingStorageTRES GresTypes SelectTypeParameters JobAcctGatherType \
    BackupController BackupAddr FastSchedule";

/// A `Gres=` in one spelling. Unless `with_types`, all GPUs are one count.
fn resources(list: &str, with_types: bool) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for (kind, count) in gpu_entries(list) {
        let sum = counts.entry(kind.filter(|_| with_types)).or_default();
        *sum = sum.saturating_add(count);
    }
    let gpus = counts.into_iter().map(|(kind, count)| match kind {
        Some(kind) => format!("gpu:{kind}:{count}"),
        None => format!("gpu:{count}"),
    });
    let others = list.split(',').filter(|it| it.split(':').next() != Some("gpu"));
    join(gpus.chain(others.map(String::from)), ",")
}

/// A `MaxTime=`, in one spelling that the config reads too.
fn minutes(time: &str) -> String {
    let (days, rest) = time.split_once('-').map_or((None, time), |(days, rest)| (Some(days), rest));
    let numbers =
        days.into_iter().chain(rest.split(':')).map(|it| it.parse::<u32>().ok().map(u64::from));
    let total = match (days.is_some(), numbers.collect::<Option<Vec<_>>>().as_deref()) {
        (false, Some(&[minutes] | &[minutes, _])) => minutes,
        (false, Some(&[hours, minutes, _])) => hours * 60 + minutes,
        (true, Some(&[days, hours])) => (days * 24 + hours) * 60,
        (true, Some(&[days, hours, minutes, ..])) => (days * 24 + hours) * 60 + minutes,
        _ => return time.to_owned(),
    };
    format!("{}-{:02}:{:02}:00", total / 1440, total / 60 % 24, total % 60)
}

#[cfg(test)]
mod tests {
    use super::*;

    const THEIRS: &str = "StateSaveLocation=/var/spool/x/\r\nreturntoservice=2 # ok\nProlog = /a\n#Epilog=/b\nKillWait=30\n\
        SlurmctldHost=a\nSlurmctldHost=b\nProctrackType=proctrack/pgid\nNodeName=n[1-2] CPUs=4 \\\n Gres=gpu:1,fpga:2 Feature=fast\n\
        PartitionName=debug Nodes=ALL MaxTime=60 Default=NO\nPartitionName=long Nodes=n2 MaxTime=INFINITE";

    #[test]
    fn only_what_really_changes_is_listed() {
        let theirs = Handmade::parse(THEIRS);
        assert_eq!(theirs.state_directory().unwrap().as_str(), "/var/spool/x");
        let ours = "ReturnToService=2\nSlurmctldHost=a(1.2.3.4)\nNodeName=n1 Gres=gpu:t4:1 Feature=fast\nPartitionName=debug Nodes=n1 MaxTime=1:00:00";
        let rows = theirs
            .differences(ours)
            .into_iter()
            .map(|it| format!("{}|{}|{}", it.what, it.theirs, join(it.ours, "")));
        assert_eq!(
            Vec::from_iter(rows),
            [
                "Prolog|/a|",
                "a second SlurmctldHost|b|",
                "ProctrackType|proctrack/pgid|",
                "node n1 Gres|gpu:1,fpga:2|gpu:1",
                "node n2|there|",
                "partition debug Nodes|n[1-2]|n1",
                "partition long|there|"
            ]
        );
    }

    #[test]
    fn the_offered_config_has_what_a_config_can_hold() {
        let spec = cluster_core::fixtures::spec_with("", "");
        let names = ["n1", "n2"].map(String::from);
        let offered = spec::from_record(
            &Handmade::parse(THEIRS).added_to(&spec, &names[..spec.ssh.hosts.len().min(2)]),
        )
        .unwrap();
        assert_eq!(
            Vec::from_iter(offered.slurm.settings.iter()),
            [("returntoservice", "2"), ("Prolog", "/a")]
        );
        assert_eq!(join(offered.partitions.keys(), " "), "debug long");
        assert!(offered.partitions[0].max_time.is_some());
        assert_eq!(join(&offered.ssh.hosts[0].partitions, " "), "debug");
    }
}
