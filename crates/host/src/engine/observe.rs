//! The present state of a host's resources, read in one round trip.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    net::Ipv4Addr,
};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::{
    model::{
        finding::Result,
        names::{HostPath, Unit},
        secret::SecretName,
    },
    spec::ServiceAccount,
};

use super::{
    block::NamesFile,
    hooks::StoredHooks,
    manifest::{Item, Manifest},
    observe_people::People,
};
use crate::{
    calls,
    facts::parse_entries,
    remote::{Answer, Remote},
    resource::{Access, Resource},
    script::Script,
};

/// Has no `Debug`, because it holds the digests of secrets.
#[derive(Default)]
pub struct Observed {
    pub(super) packages: HashSet<String>,
    /// uid and primary gid.
    users: HashMap<String, (u32, Option<u32>)>,
    groups: HashMap<String, u32>,
    /// "owner group mode".
    paths: HashMap<String, String>,
    /// The trees in which something has the wrong owner or mode.
    pub(super) wrong_trees: HashSet<String>,
    digests: HashMap<String, String>,
    /// The digests of files as we left them.
    written: HashMap<String, String>,
    contents: HashMap<String, Vec<u8>>,
    pub(super) names: HashMap<HostPath, NamesFile>,
    services: HashMap<String, ServiceFacts>,
    pub(super) restart_marks: BTreeSet<Unit>,
    pub(super) firewall_peers: HashSet<Ipv4Addr>,
    /// Our own lines.
    pub(super) fstab: HashSet<String>,
    pub(super) mounted: HashSet<String>,
    pub(super) roots: HashMap<String, RootFacts>,
    pub(super) people: People,
    pub(super) hooks: StoredHooks,
}

pub(super) struct RootFacts {
    pub(super) mode: String,
    /// Like the group, as a name and as a number.
    pub(super) user: [String; 2],
    pub(super) group: [String; 2],
    pub(super) untouched: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct ServiceFacts {
    pub(super) installed: bool,
    pub(super) active: bool,
    /// Neither running, nor trying to.
    pub(super) stopped: bool,
    pub(super) enabled: bool,
}

/// Observes `resources`, and what is needed to take back the entries of `manifest`.
pub async fn observe<'a>(
    remote: &Remote,
    resources: impl Iterator<Item = &'a Resource> + Clone,
    manifest: &Manifest,
) -> Result<Observed> {
    let script = script(resources.clone(), manifest);
    let mut observed = Observed::parse(&remote.query("reading the host's state", script).await?);
    for resource in resources {
        if let Resource::HostNames(wanted) = resource
            && let Some(file) = observed.contents.remove(wanted.path.as_str())
        {
            observed.names.insert(wanted.path.clone(), NamesFile::new(&file, wanted));
        }
    }
    Ok(observed)
}

/// What one call reads.
#[derive(PartialEq, Eq, Hash)]
enum Topic {
    Accounts,
    Associations,
    Contents,
    Entries,
    Firewall,
    Homes,
    Hooks,
    Mounts,
    Packages,
    Paths,
    People,
    Qos,
    Roots,
    Services,
    Sessions,
}

fn script<'a>(resources: impl Iterator<Item = &'a Resource>, manifest: &Manifest) -> Script {
    let mut topics = indexmap::IndexMap::<Topic, BTreeSet<&str>>::new();
    let mut trees = indexmap::IndexMap::<_, Vec<&str>>::new();
    let mut ask = |topic, name| topics.entry(topic).or_default().extend([name]);
    for resource in resources {
        match resource {
            Resource::Account(account) => ask(Topic::Accounts, account.name.name()),
            Resource::Packages(names) => {
                names.iter().for_each(|name| ask(Topic::Packages, name.as_str()))
            }
            Resource::Directory(directory) => ask(Topic::Paths, directory.path.as_str()),
            Resource::File(file) => ask(Topic::Paths, file.path.as_str()),
            Resource::Permissions(wanted) => ask(Topic::Paths, wanted.path.as_str()),
            Resource::TreePermissions(tree) => {
                trees
                    .entry([tree.owner, tree.needed, tree.read_only_for])
                    .or_default()
                    .push(tree.path.as_str());
            }
            Resource::HostNames(names) => ask(Topic::Contents, names.path.as_str()),
            Resource::FirewallPeer(_) => ask(Topic::Firewall, ""),
            Resource::Service(service) => ask(Topic::Services, service.unit.as_str()),
            Resource::Format(_) | Resource::Driver(_) | Resource::OneTimeTask(_) => {}
            Resource::GpuLimit(_) => ask(Topic::Qos, ""),
            Resource::Person(person) if person.locked => {
                ask(Topic::People, "");
                ask(Topic::Sessions, "");
            }
            Resource::Block(block) => ask(Topic::Contents, block.path.as_str()),
            Resource::Person(_) | Resource::Group(_) | Resource::Membership(_) => {
                ask(Topic::People, "")
            }
            Resource::Home(ids) => ask(Topic::Homes, ids.home.as_str()),
            Resource::Homes(path) => ask(Topic::Homes, path.as_str()),
            Resource::DirectoryEntry(_) => ask(Topic::Entries, ""),
            Resource::Associations(wanted) => ask(Topic::Associations, wanted.cluster.as_str()),
            Resource::QosLimit(limit) => ask(Topic::Qos, &limit.qos),
            Resource::Hooks(_) => ask(Topic::Hooks, ""),
            Resource::Mount(_) => ask(Topic::Mounts, ""),
            Resource::ShareRoot(root) => ask(Topic::Roots, root.path.as_str()),
        }
    }
    for entry in &manifest.entries {
        match &entry.item {
            Item::HostNames(path) | Item::Block(path) => ask(Topic::Contents, path.as_str()),
            // One that is taken back may have been edited.
            Item::File(path) => ask(Topic::Paths, path.as_str()),
            _ => {}
        }
    }
    let script =
        trees.into_iter().fold(Script::new(), |script, ([owner, needed, read_only_for], paths)| {
            script.call(calls::observe::observe_trees(owner, needed, read_only_for, paths))
        });
    topics.into_iter().fold(script, |script, (topic, names)| match topic {
        Topic::Accounts => script.call(calls::observe::observe_accounts(names)),
        Topic::Associations => script.call(calls::observe::observe_associations(names)),
        Topic::Contents => script.call(calls::observe::observe_contents(names)),
        Topic::Entries => script.call(calls::observe::observe_entries()),
        Topic::Firewall => script.call(calls::observe::observe_firewall()),
        Topic::Homes => script.call(calls::observe::observe_homes(names)),
        Topic::Hooks => script.call(calls::hooks::observe_hooks()),
        Topic::Mounts => script.call(calls::observe::observe_mounts()),
        Topic::Packages => script.call(calls::observe::observe_packages(names)),
        Topic::Paths => script.call(calls::observe::observe_paths(names)),
        Topic::People => script.call(calls::observe::observe_people()),
        Topic::Qos => script.call(calls::observe::observe_qos(names)),
        Topic::Roots => script.call(calls::observe::observe_roots(names)),
        Topic::Services => script.call(calls::observe::observe_services(names)),
        Topic::Sessions => script.call(calls::sessions::observe_sessions()),
    })
}

impl Observed {
    pub fn parse(answer: &Answer) -> Self {
        let lines = |section| answer.text(section).lines();
        let pairs = |section, separator| {
            lines(section).filter_map(move |line: &str| line.split_once(separator))
        };
        let digests = |section| {
            pairs(section, "  ").map(|(digest, path)| (path.into(), digest.into())).collect()
        };
        let entries = |section| parse_entries(answer.text(section)).into_iter();
        // After the status come the package and what it provides, with versions that match no name.
        let packages = lines("packages").filter_map(|line| line.strip_prefix("installed "));
        let contents = answer.sections().filter_map(|(name, text)| {
            Some((name.strip_prefix("content ")?.to_owned(), BASE64.decode(text).ok()?))
        });
        Self {
            packages: packages
                .flat_map(|names| names.split([' ', ',']))
                .map(str::to_owned)
                .collect(),
            users: entries("users").map(|user| (user.name, (user.id, user.group))).collect(),
            groups: entries("groups").map(|group| (group.name, group.id)).collect(),
            paths: pairs("paths", " ").map(|(path, access)| (path.into(), access.into())).collect(),
            wrong_trees: answer
                .sections()
                .filter(|(name, _)| *name == "wrong-trees")
                .flat_map(|(_, paths)| paths.lines().map(str::to_owned))
                .collect(),
            digests: digests("digests"),
            written: digests("written"),
            contents: contents.collect(),
            names: HashMap::new(),
            services: answer.text("services").split("\n\n").filter_map(service).collect(),
            restart_marks: lines("restart-marks").filter_map(|line| line.parse().ok()).collect(),
            firewall_peers: lines("firewall").filter_map(|line| line.parse().ok()).collect(),
            fstab: lines("fstab").map(str::to_owned).collect(),
            mounted: lines("mounted")
                .filter(|path| lines("stale").all(|stale| stale != *path))
                .map(str::to_owned)
                .collect(),
            roots: lines("roots").filter_map(root).collect(),
            people: People::parse(answer),
            hooks: StoredHooks::parse(answer),
        }
    }

    /// The uid, the primary gid, and the gid of the group of the same name.
    pub(super) fn account(&self, account: ServiceAccount) -> Option<[Option<u32>; 3]> {
        let &(uid, primary) = self.users.get(account.name())?;
        Some([Some(uid), primary, self.groups.get(account.name()).copied()])
    }

    pub(super) fn exists(&self, path: &HostPath) -> bool {
        self.paths.contains_key(path.as_str())
    }

    pub(super) fn has_access(&self, path: &HostPath, Access { owner, mode }: Access) -> bool {
        self.paths.get(path.as_str()) == Some(&format!("{owner} {owner} {mode:o}"))
    }

    pub(super) fn digest(&self, path: &HostPath) -> Option<&str> {
        self.digests.get(path.as_str()).map(String::as_str)
    }

    /// Or deleted, by someone else since we wrote it.
    pub(super) fn is_edited(&self, path: &HostPath) -> bool {
        self.written.get(path.as_str()).is_some_and(|ours| Some(ours.as_str()) != self.digest(path))
    }

    /// On the controller, this is the digest that every node's copy should have.
    pub(super) fn secret_digest(&self, name: SecretName) -> Option<&str> {
        self.digest(&name.path())
    }

    pub(super) fn content(&self, path: &HostPath) -> Option<&[u8]> {
        self.contents.get(path.as_str()).map(Vec::as_slice)
    }

    pub(super) fn service(&self, unit: &Unit) -> ServiceFacts {
        self.services.get(unit.as_str()).copied().unwrap_or_default()
    }
}

fn service(block: &str) -> Option<(String, ServiceFacts)> {
    let value = |key: &str| block.lines().find_map(|line| line.strip_prefix(key));
    let activity = value("ActiveState=")?;
    let facts = ServiceFacts {
        installed: value("LoadState=")? != "not-found",
        active: matches!(activity, "active" | "reloading"),
        stopped: matches!(activity, "inactive" | "failed"),
        enabled: value("UnitFileState=") == Some("enabled"),
    };
    Some((value("Id=")?.trim_end_matches(".service").to_owned(), facts))
}

fn root(line: &str) -> Option<(String, RootFacts)> {
    let words: Vec<_> = line.split(' ').map(str::to_owned).collect();
    let [path, mode, user, uid, group, gid, state] = words.try_into().ok()?;
    let untouched = state == "untouched";
    Some((path, RootFacts { mode, user: [user, uid], group: [group, gid], untouched }))
}
