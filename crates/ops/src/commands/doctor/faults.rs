//! What each host's answers say is wrong with it. Does no I/O.

use std::collections::BTreeSet;

use cluster_core::{model::secret::SecretName, spec::ServiceAccount};
use cluster_host::{
    engine::{self, Manifest},
    facts::Facts,
};
use cluster_playbook::{
    checks::{self, broken_gpus},
    features::CheckedNode,
};

use super::pitfalls;
use crate::{prelude::*, store::record::Record};

const UP: &str = "run `cluster up`";

/// A node, with what it has answered.
pub(super) struct ExaminedNode<'a> {
    pub(super) node: &'a Node,
    pub(super) host: &'a Host,
    pub(super) facts: &'a Facts,
    pub(super) safekeeping: &'a cluster_playbook::cluster::Safekeeping,
    /// `None` unless it has one of this cluster.
    pub(super) manifest: Option<&'a Manifest>,
    pub(super) answer: Answer,
    /// What `up` would change about owners and modes.
    pub(super) wrong_permissions: Vec<Change>,
    pub(super) remote: &'a Remote,
}

/// The controller is the first. `database` is why it can't use its database.
pub(super) fn of_all(
    record: &Record,
    spec: &Spec,
    examined: &[ExaminedNode],
    database: Option<Finding>,
) -> Vec<Finding> {
    let controller = &examined[0];
    let mut all = Vec::new();
    for subject in examined {
        if subject.manifest.is_none() {
            let message = "the machine at its address is not set up as this node";
            let finding = Finding::error(Code::ForeignCluster, message);
            all.push(
                finding
                    .remedy(format!("if the machine was reinstalled, {UP}"))
                    .on(&subject.node.name),
            );
            continue;
        }
        let mut found = Vec::from_iter(checks::clock(controller.facts, subject.facts));
        let is_in_time = !found.iter().any(Finding::is_error);
        found.extend(subject.key(controller, is_in_time));
        found.extend(
            subject
                .address()
                .or_else(|| subject.new_source(record))
                .into_iter()
                .chain(subject.slurm_id(record)),
        );
        found.extend(subject.permissions(&found));
        found.extend(subject.hardware().into_iter().chain(subject.mounts()).chain(subject.disks()));
        if subject.node.has(Role::Controller) && !subject.has_stopped("cluster-database") {
            found.extend(database.clone());
        }
        found.extend(subject.daemons(&found));
        found.extend(subject.lost_jobs());
        found.extend(subject.leftovers().into_iter().chain(pitfalls::of(record, spec, subject)));
        found.extend(subject.facts.traits.may_suspend.then(checks::may_suspend));
        all.extend(found.into_iter().map(|finding| finding.on(&subject.node.name)));
    }
    all.extend(pitfalls::shared_addresses(examined));
    all
}

impl ExaminedNode<'_> {
    pub(super) fn checked<'a>(&'a self, spec: &'a Spec) -> CheckedNode<'a> {
        CheckedNode {
            spec,
            node: self.node,
            host: self.host,
            facts: self.facts,
            safekeeping: self.safekeeping,
        }
    }

    /// Whether it is the node that the record has, at the address that the record has.
    pub(super) fn is_in_place(&self) -> bool {
        self.manifest.is_some() && self.address().is_none()
    }

    pub(super) fn has_stopped(&self, unit: &str) -> bool {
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
                "put the old key back; or run `cluster up`, which gives the new key to every node";
            return error("its munge key was replaced by hand", remedy)
                .filter(|_| self.node == controller.node);
        }
        if self.answer.text("key") != controller.answer.text("key") {
            return error("its munge key is not the controller's", UP);
        }
        let is_refused = self.answer.text("munge controller").contains("Invalid credential");
        let remedy = "run `sudo systemctl restart munge` there";
        error("its munge service still uses an earlier key", remedy)
            .filter(|_| is_refused && is_in_time && !controller.has_stopped("munge"))
    }

    fn address(&self) -> Option<Finding> {
        let (old, now) = (self.node.address, self.facts.addresses.iter().map(|it| it.ip));
        (!old.is_loopback() && now.clone().all(|ip| ip != old)).then(|| {
            let message = format!(
                "the cluster knows it by the address {old}, but it now has {}",
                join(now, ", ")
            );
            Finding::error(Code::AddressChanged, message)
                .remedy(format!("{UP}, and give the host a fixed address"))
        })
    }

    fn new_source(&self, record: &Record) -> Option<Finding> {
        let nodes: Vec<_> =
            record.nodes.iter().filter(|it| it.elastic.is_none()).map(|it| it.address).collect();
        let sources = checks::other_sources(&self.facts.addresses, self.node.address, &nodes);
        let new = join(sources.iter().filter(|it| !self.node.other_addresses.contains(it)), ", ");
        (!new.is_empty() && self.node.elastic.is_none()).then(|| {
            let message = format!(
                "its packets can come from {new}, but the shares, ufw and the LDAP directory do not accept that address"
            );
            Finding::warning(Code::AddressChanged, message).remedy(UP)
        })
    }

    fn slurm_id(&self, record: &Record) -> Option<Finding> {
        let uid = self.facts.accounts.uid_of(ServiceAccount::Slurm);
        (uid != Some(record.ids.slurm.0)).then(|| {
            let has = uid.map_or_else(|| "no account".into(), |uid| format!("uid {uid}"));
            let message =
                format!("`slurm` has {has} here, but uid {} in the cluster", record.ids.slurm);
            Finding::error(Code::UidMismatch, message).remedy(UP)
        })
    }

    /// With another uid, all of an account's files have the wrong owner.
    fn permissions(&self, causes: &[Finding]) -> Vec<Finding> {
        let mut found = engine::check_parents(&self.answer, Level::Error);
        let changes = self.wrong_permissions.iter().filter(|it| it.action == Action::Update);
        let paths = join(
            changes.filter_map(|it| it.resource.rsplit(' ').next()).collect::<BTreeSet<_>>(),
            ", ",
        );
        if !paths.is_empty() && causes.iter().all(|it| it.code != Code::UidMismatch) {
            let message = format!(
                "munge or Slurm needs a different owner or different permissions on {paths}"
            );
            found.push(Finding::error(Code::WrongOwner, message).remedy(UP));
        }
        found
    }

    fn hardware(&self) -> Vec<Finding> {
        let Self { node, host, facts, .. } = self;
        if !node.has(Role::Compute) {
            return Vec::new();
        }
        let less = |message: String| {
            Finding::error(Code::LessHardware, message)
                .remedy("check for failed hardware; or run `cluster up` to use the node with what it has now")
        };
        let mut found = broken_gpus(node, host, facts);
        if facts.memory.mib() < node.memory.mib() {
            found.push(less(format!(
                "it has {} of memory, but Slurm expects {}",
                facts.memory, node.memory
            )));
        }
        if let Some(cpus) = facts
            .cpus_counting(node.efficiency_cores)
            .filter(|cpus| cpus.total() < node.cpus.total())
        {
            found.push(less(format!(
                "it has {} CPUs, but Slurm expects {}",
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
                    (format!("is stale: {source} was recreated, or is no longer exported"), UP)
                }
                "silent" => (
                    format!("hangs: the server of {source} does not answer"),
                    "turn the server on, or open its port 2049",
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
                let message = format!("the disk of {place} can hold no more files");
                Finding::error(Code::DiskFull, message)
            } else if room < 16 && room < size / 50 + 1 {
                Finding::error(Code::DiskFull, format!("the disk of {place} is full"))
            } else if room < 1024 && room < size / 20 {
                let message = format!("the disk of {place} has only {room} MiB left");
                Finding::warning(Code::DiskFull, message)
            } else {
                return None;
            };
            Some(finding.remedy(format!(
                "free some space; `sudo du -xh -d2 {place} | sort -h | tail` shows what is large"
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

    fn lost_jobs(&self) -> Option<Finding> {
        let jobs = join(self.answer.text("lost-jobs").lines(), ", ");
        let message =
            format!("Slurm calls these jobs running, but they have no process here: {jobs}");
        let remedy = "the node requeues or ends such jobs by itself within two minutes; \
            if they stay, run `sudo systemctl restart slurmd` there";
        (!jobs.is_empty()).then(|| Finding::error(Code::LostJobs, message).remedy(remedy))
    }

    fn leftovers(&self) -> Vec<Finding> {
        let key = SecretName::MungeKey.path();
        let edited = self.answer.text("edited").lines().filter(|path| *path != key.as_str());
        let drift = |path| {
            Finding::warning(Code::Drift, format!("{path} was changed by hand"))
                .remedy("`cluster plan` shows the change, and `cluster up` undoes it")
        };
        let mut found: Vec<_> = edited.map(drift).collect();
        let marks = self.answer.text("unfinished").lines();
        let due = marks.filter(|unit| {
            self.manifest.iter().flat_map(|it| it.services()).any(|it| it.as_str() == *unit)
        });
        let due = join(due, ", ");
        found.extend((!due.is_empty()).then(|| {
            let message = format!("an unfinished run has not restarted {due} yet");
            Finding::warning(Code::UnfinishedRun, message).remedy(UP)
        }));
        found
    }
}
