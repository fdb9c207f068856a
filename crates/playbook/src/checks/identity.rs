//! Which of the cluster's machines has answered a login.

use std::{
    collections::{HashMap, HashSet},
    net::Ipv4Addr,
};

use cluster_core::{
    model::{
        finding::{Code, Finding},
        hostlist,
        identity::{Identity, NetworkCards},
        names::NodeName,
    },
    spec::{Role, Source},
};
use cluster_host::facts::Facts;

use super::{ProbedHost, Reference};
use crate::cluster::{Node, Recorded};

/// How a host relates to the recorded nodes.
#[derive(Clone, Copy)]
pub enum Relation<'a> {
    Same(&'a Node),
    /// That node's machine, with a new system.
    Reinstalled(&'a Node),
    /// Another machine, with a copy of that node's disk.
    Clone(&'a Node),
    Unrelated,
}

impl<'a> Relation<'a> {
    /// A cloud's machine, and a host that did not answer, are unrelated.
    pub fn of(probed: &ProbedHost, record: Option<Recorded<'a>>) -> Self {
        Self::ignoring(&shared_cards(&[], record), probed, record)
    }

    /// One for each of `hosts`.
    pub fn of_all(hosts: &[ProbedHost], record: Option<Recorded<'a>>) -> Vec<Self> {
        let shared = shared_cards(hosts, record);
        hosts.iter().map(|probed| Self::ignoring(&shared, probed, record)).collect()
    }

    fn ignoring(shared: &NetworkCards, probed: &ProbedHost, record: Option<Recorded<'a>>) -> Self {
        let Some((facts, record)) =
            probed.facts.zip(record).filter(|_| probed.host.instance.is_none())
        else {
            return Self::Unrelated;
        };
        let cards = &facts.cards - shared;
        let has_cards_of =
            |node: &Node| node.identity.as_ref().is_some_and(|it| it.shares_a_card(&cards));
        // A record of format 1 has only these to go by.
        let looks_like = |node: &&Node| {
            node.identity.is_none()
                && node.hostname == facts.hostname
                && has_address(facts, node.address)
        };
        let mut nodes = record.nodes.iter();
        let Some(owner) = probed.owner.filter(|owner| owner.id == record.id) else {
            let found = nodes.find(|node| has_cards_of(node) || looks_like(node));
            return found.map_or(Self::Unrelated, Self::Reinstalled);
        };
        let has_id = |node: &&Node| {
            node.identity.as_ref().zip(owner.identity).is_some_and(|(a, b)| a.id == b.id)
        };
        match nodes.clone().find(has_id) {
            // With new cards and its old address, it has been repaired.
            Some(node)
                if has_cards_of(node) || cards.is_empty() || has_address(facts, node.address) =>
            {
                Self::Same(node)
            }
            Some(node) => Self::Clone(node),
            None => {
                let has_login = |node: &Node| {
                    node.identity.is_none() && node.login.is_same_place(&probed.host.login)
                };
                let found = nodes.clone().find(|node| has_cards_of(node) || looks_like(node));
                found
                    .or_else(|| nodes.find(|node| has_login(node)))
                    .map_or(Self::Unrelated, Self::Same)
            }
        }
    }

    pub fn node(self) -> Option<&'a Node> {
        match self {
            Self::Same(node) | Self::Reinstalled(node) => Some(node),
            Self::Clone(_) | Self::Unrelated => None,
        }
    }

    /// The name that the machine has in the cluster, unless it has itself been renamed as `listed` says.
    pub(super) fn kept_name(
        self,
        probed: &ProbedHost,
        listed: Option<&NodeName>,
    ) -> Option<NodeName> {
        let (node, facts) = self.node().zip(probed.facts)?;
        let is_renamed = facts.hostname != node.hostname
            && listed.is_some_and(|name| name.as_str() == facts.hostname.as_str());
        (!is_renamed).then(|| node.name.clone())
    }

    /// The identity that the host has from now on.
    pub(super) fn identity(self, probed: &ProbedHost, facts: &Facts) -> Identity {
        let own = probed.owner.and_then(|owner| owner.identity);
        let is_kept = |own: &&Identity| match self {
            Self::Same(_) => true,
            Self::Clone(_) => false,
            Self::Reinstalled(_) | Self::Unrelated => own.shares_a_card(&facts.cards),
        };
        match own.filter(is_kept) {
            Some(own) => Identity { id: own.id.clone(), cards: facts.cards.clone() },
            None => Identity::new(&facts.boot_id, &facts.cards),
        }
    }

    /// Says what the host is, unless it is simply the node `name`. `replaced` is the node whose place it takes.
    pub(super) fn finding(
        self,
        reference: &Reference,
        name: &NodeName,
        replaced: Option<&Node>,
    ) -> Option<Finding> {
        let message = match (self, replaced) {
            (Self::Clone(node), _) if node.has(Role::Controller) && !reference.scope.adopt => {
                return Some(cloned_controller(node));
            }
            (_, Some(node)) => format!(
                "this host is another machine than the `{name}` at {}, and takes that node's place",
                node.address
            ),
            (Self::Clone(node), _) => {
                format!("this host is a clone of `{}`, and becomes a node of its own", node.name)
            }
            (Self::Reinstalled(node), _) => {
                format!("`{}` has been reinstalled, and is set up again", node.name)
            }
            (Self::Same(_) | Self::Unrelated, _) => return None,
        };
        Some(Finding::info(Code::MachineChanged, message))
    }
}

/// The hardware addresses that two of `hosts` have, or two recorded nodes. They identify no machine.
fn shared_cards(hosts: &[ProbedHost], record: Option<Recorded>) -> NetworkCards {
    fn repeated<'a>(machines: impl Iterator<Item = &'a NetworkCards>) -> NetworkCards {
        let mut seen = HashSet::new();
        machines.flatten().filter(|card| !seen.insert(*card)).cloned().collect()
    }
    let machines: HashMap<_, _> =
        hosts.iter().filter_map(|it| it.facts).map(|it| (&it.boot_id, &it.cards)).collect();
    let nodes = record.iter().flat_map(|it| it.nodes).filter_map(|it| it.identity.as_ref());
    &repeated(machines.into_values()) | &repeated(nodes.map(|it| &it.cards))
}

fn has_address(facts: &Facts, address: Ipv4Addr) -> bool {
    facts.addresses.iter().any(|it| it.ip == address)
}

/// Two controllers would fight over the nodes.
pub fn cloned_controller(original: &Node) -> Finding {
    let message = format!(
        "this host has a copy of the disk of the controller `{}` at {}",
        original.name, original.address
    );
    Finding::error(Code::WrongMachine, message)
        .remedy("if that controller will never come back, `cluster up --adopt` makes this host the controller; otherwise reinstall this host")
}

/// The refusal to begin a new cluster on a blank controller, when the nodes belong to one of that name.
pub(super) fn lost_controller(reference: &Reference, hosts: &[ProbedHost]) -> Option<Finding> {
    let Reference { spec, scope, id, record, controller } = reference;
    let is_blank = |probed: &&ProbedHost| {
        probed.host.roles.contains(&Role::Controller) && probed.owner.is_none()
    };
    let blank = hosts
        .iter()
        .find(is_blank)
        .filter(|_| record.is_none() && controller.is_some() && !scope.adopt)?;
    let owners = hosts.iter().filter_map(|probed| Some((probed.host.label(), probed.owner?)));
    let owners: Vec<_> = owners
        .filter(|(_, it)| {
            it.id != *id && (*it.name == spec.name || spec.source == Source::HostsFlag)
        })
        .collect();
    // A cluster whose controller is among the hosts has not lost it.
    let (_, owner) = owners.first().filter(|_| owners.iter().all(|(_, it)| !it.is_controller))?;
    let nodes = hostlist::fold(owners.iter().map(|(label, _)| label));
    let message = format!(
        "this host has no record of a cluster, but the cluster `{}` is still on {nodes}",
        owner.name
    );
    let remedy = "if the controller was lost, `cluster restore` brings the cluster back from a backup. With no backup, `cluster \
        up --adopt` rebuilds the cluster from the nodes: people keep their uids, but the queue and the history are \
        lost";
    Some(Finding::error(Code::LostController, message).remedy(remedy).on(blank.host.label()))
}
