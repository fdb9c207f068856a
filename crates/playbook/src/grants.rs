//! What a config gives its users, item by item, so that two configs can be compared for what is lost.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::{
    model::loss::LossKind,
    spec::{Backing, ComputeLogin, KeySource, Spec, UserDirectory},
};

const LOCKS: &str = "locks";
/// The keys that adapt the nodes to a site count as one section, since they often come and go together.
const SITE_SETTINGS: &str = "files, hooks and slurm";

/// One thing that a config gives, described by what it means to lose it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub kind: LossKind,
    /// As in "locks", or "removes the partition".
    pub verb: &'static str,
    pub name: String,
    /// The top-level key that it comes from.
    pub section: &'static str,
}

/// The grants of one config, each with the grant that it is a detail of.
pub struct Grants(BTreeMap<Grant, Option<Grant>>);

impl Grant {
    /// A lab's node, by its name or its login.
    pub fn node(name: impl ToString) -> Self {
        Self {
            kind: LossKind::Node,
            verb: "removes the node",
            name: name.to_string(),
            section: "ssh",
        }
    }
}

impl Grants {
    pub fn of(spec: &Spec) -> Self {
        use LossKind::{Data, History, Limit, Login, Partition, Setting};
        let mut all = BTreeMap::new();
        let mut add = |section, kind, verb, name: &dyn ToString, whole: Option<&Grant>| {
            let grant = Grant { kind, verb, name: name.to_string(), section };
            all.insert(grant.clone(), whole.cloned());
            grant
        };
        for (name, person) in spec.users.accounts.iter().filter(|(_, person)| !person.locked) {
            let account = add("users", Login, LOCKS, name, None);
            for end in person.local_keys().filter_map(end_of_key) {
                add(
                    "users",
                    Login,
                    "revokes the key",
                    &format!("...{end} of {name}"),
                    Some(&account),
                );
            }
            for group in &person.groups {
                add(
                    "users",
                    Login,
                    "ends the membership of",
                    &format!("{name} in {group}"),
                    Some(&account),
                );
            }
            if person.key_urls().next().is_some() {
                add("users", Login, "revokes the keys behind the URLs of", name, Some(&account));
            }
            if person.max_gpus.is_some() {
                add("users", Limit, "drops the GPU limit of", name, Some(&account));
            }
            if person.sudo {
                add("users", Login, "takes sudo from", name, Some(&account));
            }
        }
        match &spec.users.directory {
            UserDirectory::Files => {}
            UserDirectory::Ldap => {
                drop(add("users", Login, "turns off", &"the LDAP server with its passwords", None))
            }
            UserDirectory::Outside(it) => {
                drop(add("users", Login, "shuts out the people of", &it.base, None))
            }
        }
        for end in spec.aws.iter().flat_map(|aws| &aws.admin_keys).filter_map(end_of_key) {
            add("aws", Login, "revokes the key", &format!("...{end} of an admin"), None);
        }
        let of_hosts = spec.ssh.hosts.iter().flat_map(|host| &host.partitions);
        for name in spec.partitions.keys().chain(of_hosts) {
            let whole = add("partitions", Partition, "removes the partition", name, None);
            let Some(partition) = spec.partitions.get(name) else { continue };
            if partition.max_time.is_some() {
                add("partitions", Limit, "lifts the time limit of", name, Some(&whole));
            }
            if partition.gpus_per_user.is_some() {
                add(
                    "partitions",
                    Limit,
                    "lifts the GPU limit of the partition",
                    name,
                    Some(&whole),
                );
            }
            for other in &partition.preempts {
                add(
                    "partitions",
                    Limit,
                    "ends the preemption of",
                    &format!("{other} by {name}"),
                    Some(&whole),
                );
            }
            for (key, _) in partition.settings.iter() {
                add(
                    "partitions",
                    Setting,
                    "drops the setting",
                    &format!("{key} of {name}"),
                    Some(&whole),
                );
            }
        }
        if let Some(accounting) = &spec.accounting {
            add(
                "accounting",
                History,
                "stops keeping the job history in",
                &accounting.database.label(),
                None,
            );
        }
        if spec.limits.gpus_per_user.is_some() {
            add("accounting", Limit, "turns off", &"the limit on each person's GPUs", None);
        }
        if spec.limits.fairshare {
            add("accounting", Limit, "turns off", &"fair share", None);
        }
        for (path, share) in &spec.storage {
            let whole = add("storage", Data, "stops sharing", path, None);
            if let Some(Backing::Nfs(source)) = &share.backing {
                add(
                    "storage",
                    Data,
                    "stops mounting",
                    &format!("{source} at {path}"),
                    Some(&whole),
                );
            }
        }
        spec.files
            .keys()
            .for_each(|path| drop(add(SITE_SETTINGS, Data, "takes back the file", path, None)));
        spec.hooks.all().for_each(|hook| {
            drop(add(SITE_SETTINGS, Setting, "drops the hook", &hook.script.file_name(), None))
        });
        spec.slurm.settings.iter().for_each(|(key, _)| {
            drop(add(SITE_SETTINGS, Setting, "drops the setting", &key, None))
        });
        if spec.mail.is_some() {
            add("mail", Setting, "turns off", &"mail about jobs and faults", None);
        }
        if spec.alerts.webhook.is_some() {
            add("alerts", Setting, "turns off", &"the alerts to the chat", None);
        }
        if spec.alerts.heartbeat.is_some() {
            add("alerts", Setting, "turns off", &"the heartbeat", None);
        }
        if let Some(backups) = &spec.backups {
            let whole = add("backups", Data, "turns off", &"the scheduled backups", None);
            if let Some(node) = &backups.to {
                add("backups", Data, "stops copying the backups to", node, Some(&whole));
            }
            for key in &backups.encrypt_to {
                let end = format!("...{}", end_of(key.as_str()));
                add("backups", Data, "stops encrypting the backups to", &end, Some(&whole));
            }
        }
        // Under the hosts' section, since a config that lacks these is no less like the cluster's.
        if !spec.ssh.gpu_driver.is_left_alone() {
            add("ssh", Setting, "lets automatic updates replace", &"the NVIDIA driver", None);
        }
        if spec.users.compute_login != ComputeLogin::Any {
            add("ssh", Limit, "opens", &"the compute nodes to people with no job", None);
        }
        for host in &spec.ssh.hosts {
            all.extend(
                [host.label(), host.login.to_string()].map(|name| (Grant::node(name), None)),
            );
        }
        Self(all)
    }

    pub fn has(&self, grant: &Grant) -> bool {
        self.0.contains_key(grant)
    }

    /// What `new` lacks, without the details of what it lacks as a whole. Nodes are left out, since only
    /// their machines can tell whether another login is another node.
    pub fn lost_in(&self, new: &Self) -> Vec<Grant> {
        let lost = self.0.iter().filter(|(grant, whole)| {
            !new.has(grant) && whole.as_ref().is_none_or(|it| new.has(it))
        });
        lost.map(|(grant, _)| grant.clone()).filter(|grant| grant.kind != LossKind::Node).collect()
    }

    /// Whether `new` could be an edit of this config. It is not if it lacks two of its sections
    /// altogether, or lists none of its several people.
    pub fn is_like(&self, new: &Self) -> bool {
        let people: Vec<_> = self.0.keys().filter(|grant| grant.verb == LOCKS).collect();
        self.sections_lacking_in(new) < 2
            && (people.len() < 2 || people.iter().any(|person| new.has(person)))
    }

    /// Whether `new` lacks one of its sections altogether, or lists nobody.
    pub fn is_much_more_than(&self, new: &Self) -> bool {
        self.sections_lacking_in(new) > 0 || new.0.keys().all(|it| it.verb != LOCKS)
    }

    pub fn sections_lacking_in(&self, new: &Self) -> usize {
        let sections = |it: &Self| it.0.keys().map(|grant| grant.section).collect::<BTreeSet<_>>();
        sections(self).difference(&sections(new)).count()
    }
}

/// Enough of a key to find it in the config.
fn end_of(key: &str) -> &str {
    key.get(key.len().saturating_sub(8)..).unwrap_or(key)
}

fn end_of_key(source: &KeySource) -> Option<&str> {
    let KeySource::Key(key) = source else { return None };
    Some(end_of(key.as_str()))
}
