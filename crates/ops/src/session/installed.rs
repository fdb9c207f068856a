//! A cluster that exists, as the commands that look after it find it.

use std::collections::HashSet;

use cluster_core::{model::names::closest, spec::Source};

use super::{OrStop, Session, context::NodeChoice, hosts::controller_of};
use crate::{prelude::*, store::record::Record};

pub(crate) struct Installed {
    pub(crate) controller: Remote,
    pub(crate) record: Record,
    /// The controller is the first. Each host's label is its node's name. Elastic nodes with no
    /// machine are not among them.
    pub(crate) nodes: Vec<(Node, Host)>,
}

impl Installed {
    /// Finds the cluster of the session's spec, which must have been finished once.
    pub(crate) async fn open(session: &mut Session<'_>) -> OrStop<Self> {
        let inventory = session.sites.find(session.spec).await?;
        session.found(inventory.left_out_warning());
        let installed = Self::among(session, session.spec, &inventory.hosts).await?;
        session.report.cluster = Some(installed.record.name.clone());
        if installed.nodes.is_empty() {
            let finding =
                Finding::error(Code::NoCluster, "the cluster's set-up was never finished");
            return Err(finding.remedy("run `cluster up`").into());
        }
        Ok(installed)
    }

    /// Opens the cluster as its one writer.
    pub(crate) async fn open_locked(session: &mut Session<'_>) -> OrStop<Self> {
        let controller = Self::open(session).await?.controller;
        session.lock(&controller).await?;
        // Another run may have changed the record until now.
        Self::open(session).await
    }

    /// Reads the record from the controller among `hosts`, which are those of `spec`.
    pub(crate) async fn among(session: &Session<'_>, spec: &Spec, hosts: &[Host]) -> Result<Self> {
        let host = controller_of(hosts)?;
        if host.is_off() {
            return Err(Finding::error(Code::Stopped, "the cluster is stopped")
                .remedy("run `cluster start`"));
        }
        let mut controller = session.connect(host).await?;
        let message = match Record::fetch(&controller).await? {
            Some(record) if spec.source == Source::HostsFlag || record.name == spec.name => {
                let entries = record.spec().ssh.hosts;
                let with_host = |node: &Node| {
                    let mut host = host_of(node, hosts)?;
                    let entry = entries.iter().find(|entry| entry.login.is_same_place(&node.login));
                    host.gpus = entry.map(|entry| entry.gpus.clone()).unwrap_or_default();
                    Some((node.clone(), host))
                };
                let nodes: Vec<_> = record.nodes.iter().filter_map(with_host).collect();
                session.routes.learn(&record, &host.login, hosts);
                controller.label = nodes.first().map_or(controller.label, |(_, host)| host.label());
                return Ok(Self { controller, record, nodes });
            }
            Some(record) => {
                format!("this host runs the cluster `{}`, not `{}`", record.name, spec.name)
            }
            None => "this host is not the controller of any cluster".into(),
        };
        Err(Finding::error(Code::NoCluster, message)
            .remedy("run `cluster up` to create a cluster")
            .on(host.label()))
    }

    pub(crate) fn hosts(&self) -> Vec<Host> {
        self.nodes.iter().map(|(_, host)| host.clone()).collect()
    }

    /// The names of the chosen nodes. `--all` means those that `fits`.
    pub(crate) fn chosen(&self, choice: &NodeChoice, fits: impl Fn(&Node) -> bool) -> Vec<String> {
        let all = self.record.nodes.iter().filter(|it| fits(it));
        match choice {
            NodeChoice::All => all.map(|it| it.name.to_string()).collect(),
            NodeChoice::Named(names) => names.clone(),
        }
    }

    pub(crate) fn has_machine(&self, node: &Node) -> bool {
        self.nodes.iter().any(|(on, _)| on.name == node.name)
    }

    /// Whether or not they have a machine.
    pub(crate) fn recorded(&self, names: &[String]) -> Result<Vec<&Node>> {
        let nodes = &self.record.nodes;
        require_known(names, &nodes.iter().map(|node| node.name.to_string()).collect::<Vec<_>>())?;
        Ok(nodes.iter().filter(|node| names.contains(&node.name.to_string())).collect())
    }

    pub(crate) fn named(&self, names: &[String]) -> Result<Vec<&(Node, Host)>> {
        let recorded = self.recorded(names)?;
        if let Some(node) =
            recorded.iter().find(|node| node.elastic.is_some() && !self.has_machine(node))
        {
            return Err(asleep(node.name.as_str()));
        }
        require_known(names, &self.nodes.iter().map(|(_, host)| host.label()).collect::<Vec<_>>())?;
        Ok(self.nodes.iter().filter(|(_, host)| names.contains(&host.label())).collect())
    }
}

/// The config's way to it, or else the recorded one. A cloud's machine has only the first.
pub(crate) fn host_of(node: &Node, hosts: &[Host]) -> Option<Host> {
    let listed = hosts.iter().find(|host| match node.has(Role::Controller) {
        true => host.roles.contains(&Role::Controller),
        false => {
            host.login.is_same_place(&node.login) || host.node_name().as_ref() == Some(&node.name)
        }
    });
    let is_lent = node.machine.is_none() && node.elastic.is_none();
    let recorded = || is_lent.then(|| Host::new(node.login.clone(), []));
    let mut host = listed.filter(|host| !host.is_waking()).cloned().or_else(recorded)?;
    (host.name, host.roles) = (Some(node.name.clone()), node.roles.clone());
    host.expected.clone_from(&node.identity);
    Some(host)
}

/// The hosts called `names`, or all. It needs no record, so it works with the controller off too.
pub(crate) async fn hosts_named(session: &mut Session<'_>, names: &[String]) -> OrStop<Vec<Host>> {
    let spec = session.spec;
    session.report.cluster = Some(spec.name.clone());
    let inventory = session.sites.find(spec).await?;
    session.found(inventory.left_out_warning());
    let Inventory { hosts: listed, gateway, .. } = inventory;
    let is_wanted = |host: &Host| names.is_empty() || names.contains(&host.label());
    // The connections are kept, so the hosts need not wait for the record.
    let early = listed.iter().filter(|host| is_wanted(host) && !host.is_off());
    let early =
        in_parallel(early, async |host| drop(session.context.connector.connect(&host.login).await));
    let (installed, _) = tokio::join!(Installed::among(session, spec, &listed), early);
    let mut hosts = installed.as_ref().map(Installed::hosts).unwrap_or_default();
    if let Ok(installed) = installed {
        session.report.cluster = Some(installed.record.name);
    }
    let known: HashSet<_> = hosts.iter().map(|host| host.login.clone()).collect();
    hosts.extend(listed.into_iter().filter(|host| !known.contains(&host.login)));
    // It is no node, so it is not one of all.
    hosts.extend(gateway.filter(|it| names.contains(&it.label())));
    let labels: Vec<_> = hosts.iter().map(Host::label).collect();
    let mut elastic = spec.pool_nodes().map(|node| node.name.to_string());
    if let Some(name) = elastic.find(|name| names.contains(name) && !labels.contains(name)) {
        return Err(asleep(&name).into());
    }
    require_known(names, &labels)?;
    hosts.retain(is_wanted);
    Ok(hosts)
}

pub(crate) fn require_running(host: &Host) -> Result<()> {
    let (message, remedy) = match host.machine_id() {
        _ if !host.is_off() => return Ok(()),
        Some(_) => ("it is not running", "run `cluster start`"),
        None => ("it does not exist", "run `cluster up`"),
    };
    Err(Finding::error(Code::Stopped, message).remedy(remedy).on(host.label()))
}

pub(crate) fn asleep(name: &str) -> Finding {
    Finding::error(Code::Stopped, "it is elastic, and has no instance now")
        .remedy(format!("a job starts it, as in `cluster ssh -- salloc --nodelist {name}`"))
        .on(name)
}

pub(crate) fn require_known(names: &[String], known: &[String]) -> Result<()> {
    let Some(unknown) = names.iter().find(|name| !known.contains(name)) else { return Ok(()) };
    let remedy = match closest(unknown, known.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the nodes are {}", hostlist::fold(known)),
    };
    Err(Finding::error(Code::Usage, format!("there is no node `{unknown}`")).remedy(remedy))
}
