//! What each host's answers say is wrong with it. Does no I/O.

use std::collections::BTreeSet;

use super::{SLURMD_PORT, SLURMDBD_PORT, SRUN_PORT, pitfalls};
use crate::{
    checks,
    cluster::{Node, ServiceAccount},
    facts::Facts,
    finding::{Code, Finding},
    hostlist,
    names::join,
    record::Record,
    remote::Answer,
    run::reboot::broken_gpus,
    secret::SecretName,
    spec::{Host, Role},
};

const UP: &str = "run `cluster up`";

pub(super) struct Patient<'a> {
    pub(super) node: &'a Node,
    pub(super) host: &'a Host,
    pub(super) facts: &'a Facts,
    pub(super) answer: Answer,
}

/// The controller is the first. `database` is why it can't use its database.
pub(super) fn of_all(
    record: &Record,
    patients: &[Patient],
    database: Option<Finding>,
) -> Vec<Finding> {
    let controller = &patients[0];
    let mut all = Vec::new();
    for patient in patients {
        if patient.facts.manifest.as_ref().is_none_or(|it| it.cluster_id != record.id) {
            let finding = Finding::error(
                Code::ForeignCluster,
                "the machine at its address is not set up as this node",
            );
            all.push(
                finding.remedy(format!("if it was installed anew, {UP}")).on(&patient.node.name),
            );
            continue;
        }
        let mut found = Vec::from_iter(checks::clock(controller.facts, patient.facts));
        let is_in_time = !found.iter().any(Finding::is_error);
        found.extend(patient.key(controller, is_in_time));
        found.extend(patient.address().into_iter().chain(patient.slurm_id(record)));
        found.extend(patient.hardware().into_iter().chain(patient.mounts()).chain(patient.disks()));
        if patient.node.has(Role::Controller) && !patient.has_stopped("cluster-database") {
            found.extend(database.clone());
        }
        found.extend(patient.daemons(&found));
        found.extend(patient.leftovers().into_iter().chain(pitfalls::of(patient)));
        found.extend(patient.facts.traits.may_suspend.then(checks::may_suspend));
        all.extend(found.into_iter().map(|finding| finding.on(&patient.node.name)));
    }
    all.extend(ports(patients));
    all
}

impl Patient<'_> {
    fn has_stopped(&self, unit: &str) -> bool {
        self.answer.section(&format!("stopped {unit}")).is_some()
    }

    fn has_edited_key(&self) -> bool {
        self.answer.text("edited").lines().any(|path| path == SecretName::MungeKey.path().as_str())
    }

    fn key(&self, controller: &Self, is_in_time: bool) -> Option<Finding> {
        let error = |message: &str, remedy: &str| {
            Some(Finding::error(Code::MungeKey, message).remedy(remedy))
        };
        if controller.has_edited_key() {
            let remedy =
                "put the old one back; or run `cluster up`, which gives every node this one";
            return error("its munge key was replaced by hand", remedy)
                .filter(|_| self.node == controller.node);
        }
        if self.answer.text("key") != controller.answer.text("key") {
            return error("its munge key is not the controller's", UP);
        }
        let is_refused = self.answer.text("munge controller").contains("Invalid credential");
        let remedy = "run `sudo systemctl restart munge` there";
        error("its munged still has an earlier key", remedy)
            .filter(|_| is_refused && is_in_time && !controller.has_stopped("munge"))
    }

    fn address(&self) -> Option<Finding> {
        let (old, now) = (self.node.address, self.facts.addresses.iter().map(|it| it.ip));
        (!old.is_loopback() && now.clone().all(|ip| ip != old)).then(|| {
            let message =
                format!("the cluster knows it as {old}, and it now has {}", join(now, ", "));
            Finding::error(Code::AddressChanged, message)
                .remedy(format!("{UP}, and give it a fixed address"))
        })
    }

    fn slurm_id(&self, record: &Record) -> Option<Finding> {
        let uid = self.facts.accounts.uid_of(ServiceAccount::Slurm);
        (uid != Some(record.ids.slurm.0)).then(|| {
            let has = uid.map_or_else(|| "no account".into(), |uid| format!("uid {uid}"));
            let message =
                format!("`slurm` has {has} here, and uid {} in the cluster", record.ids.slurm);
            Finding::error(Code::UidMismatch, message).remedy(UP)
        })
    }

    fn hardware(&self) -> Vec<Finding> {
        let Self { node, host, facts, .. } = self;
        if !node.has(Role::Compute) {
            return Vec::new();
        }
        let less = |message: String| {
            Finding::error(Code::LessHardware, message)
                .remedy("look for a failed part; or, to go on with less, run `cluster up`")
        };
        let mut found = broken_gpus(node, host, facts);
        if facts.memory.mib() < node.memory.mib() {
            found.push(less(format!(
                "it has {} of memory, and Slurm expects {}",
                facts.memory, node.memory
            )));
        }
        if let Some(cpus) = facts.cpus.filter(|cpus| cpus.total() < node.cpus.total()) {
            found.push(less(format!(
                "it has {} CPUs, and Slurm expects {}",
                cpus.total(),
                node.cpus.total()
            )));
        }
        found
    }

    fn mounts(&self) -> impl Iterator<Item = Finding> {
        self.answer.sections().filter_map(|(name, text)| {
            let (path, (state, source)) = (name.strip_prefix("mount ")?, text.split_once(' ')?);
            let (what, remedy) = match state {
                "stale" => {
                    (format!("is stale: {source} was made anew, or is no longer exported"), UP)
                }
                "silent" => (
                    format!("hangs: the server of {source} does not answer"),
                    "turn it on, or open its port 2049",
                ),
                _ => (format!("is not mounted from {source}"), UP),
            };
            Some(Finding::error(Code::MountBroken, format!("{path} {what}")).remedy(remedy))
        })
    }

    fn disks(&self) -> Vec<Finding> {
        let mut seen = BTreeSet::new();
        let finding = |line: &str| {
            let mut words = line.split_whitespace();
            let mut number = || words.next().map(|word| word.parse::<u64>().unwrap_or(0));
            let (size, room, inodes, inodes_left) = (number()?, number()?, number()?, number()?);
            let place = join(words, " ");
            let finding = if !seen.insert(place.clone()) {
                return None;
            } else if inodes > 0 && inodes_left == 0 {
                Finding::error(
                    Code::DiskFull,
                    format!("the disk of {place} can hold no more files"),
                )
            } else if room < 16 && room < size / 50 + 1 {
                Finding::error(Code::DiskFull, format!("the disk of {place} is full"))
            } else if room < 1024 && room < size / 20 {
                Finding::warning(
                    Code::DiskFull,
                    format!("the disk of {place} has only {room} MiB left"),
                )
            } else {
                return None;
            };
            Some(finding.remedy(format!(
                "make room; `sudo du -xh -d2 {place} | sort -h | tail` shows what is large"
            )))
        };
        self.answer.text("disks").lines().filter_map(finding).collect()
    }

    /// Those whose end is not explained by `causes`.
    fn daemons(&self, causes: &[Finding]) -> Vec<Finding> {
        let has =
            |codes: &[Code]| causes.iter().any(|it| it.is_error() && codes.contains(&it.code));
        let is_explained = |unit: &str| match unit {
            "slurmd" => {
                has(&[Code::MungeKey, Code::MountBroken, Code::GpuDriver, Code::GpuMissing])
            }
            "slurmdbd" => has(&[Code::DatabaseFailed]) || self.has_stopped("cluster-database"),
            _ => false,
        };
        let stopped = self
            .answer
            .sections()
            .filter_map(|(name, log)| Some((name.strip_prefix("stopped ")?, log)));
        let finding = |(unit, log)| {
            Finding::error(Code::DaemonStopped, format!("{unit} is not running"))
                .log(log)
                .remedy("run `cluster up`, which starts it or shows why it fails")
        };
        stopped.filter(|(unit, _)| !is_explained(unit)).map(finding).collect()
    }

    fn leftovers(&self) -> Vec<Finding> {
        let key = SecretName::MungeKey.path();
        let edited = self.answer.text("edited").lines().filter(|path| *path != key.as_str());
        let drift = |path| {
            Finding::warning(Code::Drift, format!("{path} was changed by hand"))
                .remedy("`cluster plan` shows how, and `cluster up` undoes it")
        };
        let mut found: Vec<_> = edited.map(drift).collect();
        let marks = self.answer.text("unfinished").lines();
        let due = marks.filter(|unit| {
            self.facts.manifest.iter().flat_map(|it| it.services()).any(|it| it.as_str() == *unit)
        });
        let due = join(due, ", ");
        found.extend((!due.is_empty()).then(|| {
            Finding::warning(Code::UnfinishedRun, format!("a run has yet to restart {due}"))
                .remedy(UP)
        }));
        found
    }
}

/// A port is blocked if its daemon runs at the address that was tried.
fn ports(patients: &[Patient]) -> Vec<Finding> {
    let mut blocked = indexmap::IndexMap::<_, Vec<_>>::new();
    for from in patients.iter().filter(|it| it.address().is_none()) {
        for line in from.answer.text("ports").lines() {
            let [name, port, how] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
            let Some(to) = patients.iter().find(|it| it.node.name.as_str() == name) else {
                continue;
            };
            let (is_blocked, port) = match port.parse() {
                Ok(SRUN_PORT) => (how == "silent", "ports 61001 to 63000 (srun)"),
                Ok(SLURMD_PORT) => (!to.has_stopped("slurmd"), "port 6818 (slurmd)"),
                Ok(SLURMDBD_PORT) => (!to.has_stopped("slurmdbd"), "port 6819 (slurmdbd)"),
                _ => (!to.has_stopped("slurmctld"), "port 6817 (slurmctld)"),
            };
            if is_blocked && to.address().is_none() {
                blocked.entry((&to.node.name, port)).or_default().push(&from.node.name);
            }
        }
    }
    let findings = blocked.into_iter().map(|((to, port), from)| {
        Finding::error(Code::PortBlocked, format!("{} can't reach its {port}", hostlist::fold(from)))
            .remedy("open it in the firewall of either side, or in between; `cluster up` does that only for ufw")
            .on(to)
    });
    findings.collect()
}
