//! Judges the hosts' facts, and works out the cluster that they can form. Does no I/O.
//!
//! A host with an error is left as it is. If it is a node already it stays one, as recorded.

mod address;
mod driver;
mod elastic;
mod gpu_types;
mod gpus;
mod hardware;
mod identity;
mod ids;
mod link;
mod options;
mod partitions;
mod people;
mod safekeeping;
mod storage;
mod system;

#[cfg(test)]
mod tests;

use cluster_core::sites::scope::Scope;
use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use cluster_core::{
    model::{
        finding::{Code, Finding, Policy},
        identity::Identity,
        names::{ClusterId, ClusterName, NodeName, join},
        slurm_version::Version,
    },
    sites::provider::Inventory,
    spec::{Host, Role, Source, Spec, preemption},
};
use cluster_host::facts::Facts;

use crate::{
    cluster::{Cluster, History, Node, Recorded, people::GivenIds},
    slurm,
};

pub use self::{
    address::{TriedAddresses, other_sources},
    gpus::broken_gpus,
    identity::{Relation, cloned_controller},
    people::{reused_uids, warning as mismatch_warning},
    system::{clock, may_suspend},
};

#[derive(Clone, Copy)]
pub struct ProbedHost<'a> {
    pub host: &'a Host,
    /// `None` if it could not be reached, or has failed.
    pub facts: Option<&'a Facts>,
    pub answered_at: Option<IpAddr>,
    pub tried: &'a TriedAddresses,
    pub owner: Option<HostOwner<'a>>,
    /// Only the controller's counts.
    pub given_ids: Option<&'a GivenIds>,
}

#[derive(Clone, Copy)]
pub struct HostOwner<'a> {
    pub id: &'a ClusterId,
    pub name: &'a ClusterName,
    pub identity: Option<&'a Identity>,
    /// It has that cluster's record.
    pub is_controller: bool,
}

pub struct Assessment {
    pub findings: Vec<Finding>,
    /// `None` if nothing may be changed anywhere.
    pub cluster: Option<Cluster>,
    /// For each host, the node that it is to be set up as.
    pub members: Vec<Option<Node>>,
}

/// What each host is compared with.
struct Reference<'a> {
    spec: &'a Spec,
    scope: &'a Scope,
    id: &'a ClusterId,
    record: Option<Recorded<'a>>,
    controller: Option<&'a Facts>,
}

/// `new_id` is used if there is no record.
pub fn assess(
    spec: &Spec,
    scope: &Scope,
    inventory: &Inventory,
    hosts: &[ProbedHost],
    record: Option<Recorded>,
    new_id: &ClusterId,
    policy: &Policy,
) -> Assessment {
    let is_controller = |probed: &&ProbedHost| probed.host.roles.contains(&Role::Controller);
    let controller = hosts.iter().find(is_controller).and_then(|probed| probed.facts);
    let id = record.map_or(new_id, |record| record.id);
    let reference = Reference { spec, scope, id, record, controller };

    let mut findings = record.map(|record| refused_changes(spec, record)).unwrap_or_default();
    findings.extend(identity::lost_controller(&reference, hosts));
    let ids = ids::choose(&reference, hosts, &mut findings);
    let people::PeopleChecks { roster, findings: of_people, mut errors } =
        people::judge(spec, id, hosts);
    findings.extend(of_people);
    let slurm = controller.and_then(|facts| facts.slurm);
    findings.extend(slurm.into_iter().flat_map(|slurm| options::dropped(spec, slurm)));
    if let Some((slurm, probed)) = slurm.zip(hosts.iter().find(is_controller)) {
        findings.extend(
            options::unreadable(spec, slurm).into_iter().map(|it| it.on(probed.host.label())),
        );
    }
    findings.extend(link::check(&reference, inventory, hosts));
    let elastic_nodes = elastic::elastic_nodes(&reference, inventory, &mut findings);
    let mut blocked = findings.iter().any(|finding| policy.fails(finding));

    let relations = Relation::of_all(hosts, record);
    let names: Vec<_> =
        hosts.iter().zip(&relations).map(|(probed, it)| name(probed, *it, record)).collect();
    let lasting = record.iter().flat_map(|it| it.nodes).filter(|node| node.elastic.is_none());
    let by_name: HashMap<_, _> = lasting.map(|node| (&node.name, node)).collect();
    let asleep: HashMap<_, _> = elastic_nodes.nodes.iter().map(|node| (&node.name, node)).collect();
    let recorded: Vec<_> = names.iter().map(|name| by_name.get(name.as_ref()?).copied()).collect();
    let addresses = address::choose(hosts, &recorded);
    let (partitions, memberships) =
        partitions::assign(spec, hosts.iter().map(|probed| probed.host));
    let partitions = partitions::of_all_groups(spec).unwrap_or(partitions);
    let allows_efficiency_cores = hardware::allows_efficiency_cores(spec, hosts, &recorded);
    let mut unique = Unique::default();
    let (mut members, mut replaced) = (Vec::new(), BTreeSet::new());
    let mut new_drivers = BTreeMap::new();
    for (index, probed) in hosts.iter().enumerate() {
        let mut found = Vec::new();
        let node = probed.facts.and_then(|facts| {
            let name = names[index].as_ref();
            system::check(&reference, probed.host, probed.owner, facts, &mut found);
            storage::check(spec, probed.host, facts, &mut found);
            people::check(spec, &roster, probed, facts, &mut found);
            found.extend(errors.remove(&probed.host.label()).unwrap_or_default());
            ids.inspect(|ids| ids::check(*ids, facts, &mut found));
            let hardware = hardware::measure(
                spec,
                probed.host,
                facts,
                recorded[index],
                allows_efficiency_cores,
                &mut found,
            );
            let address = addresses[index].clone().map_err(|finding| found.push(finding)).ok();
            found.extend(unique.claim(
                probed.host,
                facts,
                name,
                address.as_ref().map(|it| it.main),
            ));
            if probed.host.is_elastic() {
                let node = *asleep.get(name?)?;
                found.extend(elastic::shortfall(node, facts, hardware.gpus.len()));
                return Some(node.clone());
            }
            let (address, relation, is_lent) =
                (address?, relations[index], probed.host.instance.is_none());
            let predecessor = recorded[index].filter(|was| is_lent && relation.node() != Some(was));
            found.extend(relation.finding(&reference, name?, predecessor));
            if !found.iter().any(|finding| policy.fails(finding)) {
                replaced.extend(predecessor.map(|was| was.name.clone()));
                new_drivers.extend(name.cloned().zip(hardware.driver));
            }
            Some(Node {
                name: name?.clone(),
                login: probed.host.recorded_login(),
                machine: probed.host.machine_id().cloned(),
                identity: is_lent.then(|| relation.identity(probed, facts)),
                sshd: facts.sshd.clone().filter(|_| {
                    is_lent || safekeeping::needs_host_keys(spec, name, &probed.host.roles)
                }),
                roles: probed.host.roles.clone(),
                hostname: facts.hostname.clone(),
                address: address.main,
                other_addresses: address.others,
                link_key: facts.link_key_for(address.main).filter(|_| spec.is_hybrid()).cloned(),
                // Unknown only on an unsupported system, and only until it is installed.
                slurm: facts.slurm.unwrap_or(Version(23, 11)),
                // With these releases, the library is installed along with Slurm.
                has_pmix: facts.traits.pmix
                    || (facts.cpus.is_none() && facts.slurm >= Some(Version(23, 11))),
                has_task_prolog: probed.host.roles.contains(&Role::Compute),
                cpus: hardware.cpus,
                efficiency_cores: hardware.efficiency_cores,
                memory: hardware.memory,
                reserved_memory: hardware.reserved_memory,
                tmp_disk: Some(hardware::tmp_disk(facts, recorded[index]))
                    .filter(|it| it.mib() > 0 && probed.host.roles.contains(&Role::Compute)),
                reserved_cores: probed.host.reserved_cores,
                gpus: hardware.gpus,
                features: probed.host.features.clone(),
                partitions: memberships[index].clone(),
                zone: probed.host.instance.as_ref().and_then(|it| it.zone.clone()),
                elastic: None,
            })
        });
        // Whoever lowers the failure level wants nothing done while such a finding stands.
        blocked |= found.iter().any(|finding| !finding.is_error() && policy.fails(finding));
        members.push(node.filter(|_| !found.iter().any(|finding| policy.fails(finding))));
        findings.extend(found.into_iter().map(|finding| finding.on(probed.host.label())));
    }
    findings.extend(gpu_types::assign(&reference, hosts, &recorded, &mut members));
    findings.retain(|finding| policy.keeps(finding));

    let mut nodes: Vec<Node> = members.iter().flatten().cloned().collect();
    let controller = nodes.iter().find(|node| node.has(Role::Controller)).cloned();
    nodes.extend(kept_nodes(&reference, hosts, &names, &memberships, &nodes));
    nodes.retain(|node| node.elastic.is_none() && !asleep.contains_key(&node.name));
    nodes.extend(elastic_nodes.nodes);
    nodes.sort_by_cached_key(sort_key);
    if controller.is_some() && !nodes.iter().any(|node| node.has(Role::Compute)) {
        findings.push(Finding::error(Code::NoComputeNode, "no host is able to run jobs"));
        blocked = true;
    }
    let unknown = safekeeping::unknown_nodes(spec, hosts, &names);
    blocked |= !unknown.is_empty();
    findings.extend(unknown);
    let in_hooks = spec.hooks.all().flat_map(|hook| &hook.partitions);
    findings.extend(in_hooks.filter(|name| !partitions.contains_key(*name)).map(|name| {
        let message =
            format!("a hook is for the partition `{name}`, but there is no such partition");
        Finding::warning(Code::UndefinedPartition, message)
    }));
    let mut admin = inventory.admin.clone();
    if let Some((admin, facts)) = admin.as_mut().zip(reference.controller) {
        if spec.is_hybrid() {
            admin.keys.extend(facts.sshd.as_ref().and_then(|it| it.stewards_key()).cloned());
        } else if admin.keys_missing {
            admin.keys.extend(facts.storage.admin_keys.iter().cloned());
        }
    }
    let is_cut_off = |host: &&Host| host.instance.as_ref().is_some_and(|i| !i.reaches_internet);
    let others =
        hosts.iter().map(|probed| probed.host).filter(|h| !h.roles.contains(&Role::Controller));
    let others = others.filter(|host| !host.is_elastic()).filter(is_cut_off);
    let needs_proxy = |node: &&Node| node.elastic.as_ref().is_some_and(|it| !it.reaches_internet);
    let elastic =
        nodes.iter().chain(&elastic_nodes.templates).filter(needs_proxy).map(|it| it.address);
    let proxy_clients = others.filter_map(|host| host.address).chain(elastic).collect();
    let cluster = controller.zip(ids).filter(|_| !blocked).map(|(controller, ids)| {
        let partitions = partitions::covering(partitions, &nodes);
        // The steward changes nothing in slurm.conf.
        let cpus_per_gpu = match record.filter(|_| spec.is_for_steward) {
            Some(record) => record.cpus_per_gpu.clone(),
            None => slurm::cpus_per_gpu(spec, &partitions, &nodes),
        };
        let shares = storage::resolve(spec, inventory, hosts, &nodes);
        let safekeeping = safekeeping::choose(&reference, hosts, &members, &nodes);
        let (spec, id) = (spec.clone(), id.clone());
        let certificate = reference.controller.map(|facts| facts.directory_certificate.clone());
        Cluster {
            spec,
            id,
            ids,
            controller,
            nodes,
            replaced,
            new_drivers,
            templates: elastic_nodes.templates,
            retired_partitions: record
                .map(|it| partitions::retired(it, &partitions))
                .unwrap_or_default(),
            partitions,
            cpus_per_gpu,
            shares,
            admin,
            proxy_clients,
            roster,
            backup_key: reference.controller.and_then(|facts| facts.backup_key.clone()),
            safekeeping,
            first_job_id: record.and_then(|record| record.first_job_id),
            directory_certificate: certificate.unwrap_or_default(),
            gateway: None,
            materials: std::sync::Arc::default(),
            history: History::default(),
        }
    });
    Assessment { findings, cluster, members }
}

/// The partitions that `preempts` names, and that the config does not make.
pub fn unknown_preempted(spec: &Spec) -> Vec<Finding> {
    let preemptible = preemption::preemptible(&spec.partitions);
    if preemptible.is_empty() {
        return Vec::new();
    }
    let (partitions, _) = partitions::assign(spec, spec.sample_hosts().iter());
    let finding = |name| {
        let message = format!("`preempts` names `{name}`, and there is no such partition");
        let remedy = format!("the partitions are {}", join(partitions.keys(), ", "));
        Finding::error(Code::InvalidValue, message).about(spec, "partitions").remedy(remedy)
    };
    preemptible.into_iter().filter(|name| !partitions.contains_key(*name)).map(finding).collect()
}

/// The settings that no supported Slurm can read.
pub fn unreadable_settings(spec: &Spec) -> Vec<Finding> {
    options::unreadable(spec, options::NEWEST_LISTED)
}

/// What would keep the nodes that are made from this machine out of the cluster.
pub fn of_template(
    cluster: &Cluster,
    scope: &Scope,
    node: &Node,
    host: &Host,
    facts: &Facts,
) -> Vec<Finding> {
    let reference =
        Reference { spec: &cluster.spec, scope, id: &cluster.id, record: None, controller: None };
    let mut found = Vec::new();
    system::check(&reference, host, None, facts, &mut found);
    ids::check(cluster.ids, facts, &mut found);
    found.extend(people::on_template(&cluster.roster, facts));
    let cards = hardware::measure(&cluster.spec, host, facts, None, false, &mut found).gpus.len();
    found.extend(elastic::shortfall(node, facts, cards));
    found.retain(Finding::is_error);
    found
}

/// The cluster as `record` has it, which is enough to write Slurm's files again.
pub fn recorded(record: Recorded, spec: Spec) -> Option<Cluster> {
    let (partitions, _) = partitions::assign(&spec, spec.ssh.hosts.iter());
    let mut history = History::default();
    history.start = record.accounting.cloned();
    Some(Cluster {
        spec,
        id: record.id.clone(),
        ids: record.ids,
        controller: record.nodes.iter().find(|node| node.has(Role::Controller))?.clone(),
        nodes: record.nodes.to_vec(),
        replaced: BTreeSet::new(),
        new_drivers: BTreeMap::new(),
        templates: Vec::new(),
        partitions: partitions::covering(partitions, record.nodes),
        retired_partitions: record.retired_partitions.clone(),
        cpus_per_gpu: record.cpus_per_gpu.clone(),
        shares: Vec::new(),
        admin: None,
        proxy_clients: Vec::new(),
        roster: crate::cluster::people::Roster::default(),
        backup_key: None,
        safekeeping: record.safekeeping.clone(),
        first_job_id: record.first_job_id,
        directory_certificate: String::new(),
        gateway: None,
        materials: std::sync::Arc::default(),
        history,
    })
}

/// The controller, then `gpu2` before `gpu10`. The order of the file changes nothing.
fn sort_key(node: &Node) -> (bool, String, usize, NodeName) {
    let name = node.name.as_str();
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    (!node.has(Role::Controller), stem.to_owned(), name.len(), node.name.clone())
}

fn refused_changes(spec: &Spec, record: Recorded) -> Vec<Finding> {
    let mut findings = Vec::from_iter(renamed_cluster(spec, record));
    // A lab can gain a cloud, and lose it.
    if spec.ssh.hosts.is_empty() || record.spec.ssh.hosts.is_empty() {
        findings.extend(record.other_backend(spec));
    }
    findings.extend(storage::moved_shares(spec, record.spec));
    findings
}

fn renamed_cluster(spec: &Spec, record: Recorded) -> Option<Finding> {
    (spec.name != record.spec.name).then(|| {
        let message =
            format!("the controller runs the cluster `{}`, not `{}`", record.spec.name, spec.name);
        let remedy = format!(
            "write `name: {}`; to rename the cluster, run `cluster down` first",
            record.spec.name
        );
        Finding::error(Code::RefusedChange, message).remedy(remedy)
    })
}

/// A machine keeps its name under any login, unless the config has a `name` for it.
fn name(probed: &ProbedHost, relation: Relation, record: Option<Recorded>) -> Option<NodeName> {
    let (host, listed) = (probed.host, probed.host.node_name());
    let of_login = || record?.nodes.iter().find(|node| node.login.is_same_place(&host.login));
    let name = host.name.clone().or_else(|| relation.kept_name(probed, listed.as_ref()));
    let of_absent = || Some(of_login().filter(|_| probed.facts.is_none())?.name.clone());
    let name = name.or_else(of_absent).or(listed).or_else(|| Some(of_login()?.name.clone()));
    name.or_else(|| probed.facts?.hostname.as_str().parse().ok())
}

/// Recorded nodes that this run can't set up, and must not drop.
fn kept_nodes(
    reference: &Reference,
    hosts: &[ProbedHost],
    names: &[Option<NodeName>],
    memberships: &[Vec<cluster_core::model::names::PartitionName>],
    members: &[Node],
) -> Vec<Node> {
    // A host whose name is unknown could be any of the recorded nodes.
    let may_drop = reference.spec.source == Source::File && names.iter().all(Option::is_some);
    let listed: HashMap<_, _> =
        names.iter().zip(0..).filter_map(|(n, i)| Some((n.as_ref()?, i))).collect();
    let set_up: HashSet<_> = members.iter().map(|node| &node.name).collect();
    let in_use: HashSet<_> = members.iter().map(|node| node.address).collect();
    let recorded = reference.record.iter().flat_map(|record| record.nodes);
    let kept = recorded.filter(|node| !set_up.contains(&node.name)).filter_map(|node| {
        let Some(&index) = listed.get(&node.name) else {
            let renamed = in_use.contains(&node.address);
            let may_drop = may_drop && reference.scope.covers(node.name.as_str());
            return (!may_drop && !renamed).then(|| node.clone());
        };
        // These two concern only the controller, so they need not wait for the node.
        let (probed, partitions): (&ProbedHost, &Vec<_>) = (&hosts[index], &memberships[index]);
        Some(Node {
            features: probed.host.features.clone(),
            partitions: partitions.clone(),
            ..node.clone()
        })
    });
    kept.collect()
}

/// What no two hosts may share, and the first host that had it.
#[derive(Default)]
struct Unique(HashMap<String, String>);

impl Unique {
    fn claim(
        &mut self,
        host: &Host,
        facts: &Facts,
        name: Option<&NodeName>,
        address: Option<std::net::Ipv4Addr>,
    ) -> Option<Finding> {
        let mut taken = |key: String| self.0.insert(key.to_lowercase(), host.login.to_string());
        if let Some(other) = taken(format!("boot {}", facts.boot_id)) {
            let finding =
                Finding::error(Code::DuplicateHost, format!("this is the same machine as {other}"));
            return Some(finding.remedy("list each machine once; it can have several `roles`"));
        }
        let name_problem = match name {
            None => Some(format!("the host name `{}` can't be a node name", facts.hostname)),
            Some(name) => {
                taken(format!("name {name}")).map(|other| format!("{other} is named `{name}` too"))
            }
        };
        if let Some(message) = name_problem {
            return Some(Finding::error(Code::NodeName, message).remedy("give this host a `name`"));
        }
        let address = address?;
        let other = taken(format!("address {address}"))?;
        let finding =
            Finding::error(Code::NoAddress, format!("{other} has the address {address} too"));
        Some(finding.remedy("set `address` to an address at which the other nodes reach this host"))
    }
}
