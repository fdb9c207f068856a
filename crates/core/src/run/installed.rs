//! A cluster that exists, as the commands that look after it find it.

use super::{Context, Run, Stopped, fleet};
use crate::{
    cluster::Node,
    engine::Lock,
    host::remote::Remote,
    model::{
        finding::{Code, Finding, Result},
        hostlist,
        names::closest,
    },
    spec::{Host, Role, Source, Spec},
    store::record::Record,
};

pub(super) struct Installed {
    pub(super) controller: Remote,
    pub(super) record: Record,
    /// The controller is the first. Each host's label is its node's name. Elastic nodes with no
    /// machine are not among them.
    pub(super) nodes: Vec<(Node, Host)>,
}

impl Installed {
    /// `hosts` are those of `spec`.
    pub(super) async fn open(context: &Context<'_>, spec: &Spec, hosts: &[Host]) -> Result<Self> {
        let host = fleet::controller_of(hosts)?;
        if host.is_off() {
            return Err(Finding::error(Code::Stopped, "the cluster is stopped")
                .remedy("run `cluster start`"));
        }
        let mut controller = fleet::connect(context, &host.login, host.label()).await?;
        let message = match Record::fetch(&controller).await? {
            Some(record) if spec.source == Source::HostsFlag || record.name == spec.name => {
                let entries = record.spec()?.ssh.hosts;
                let with_host = |node: &Node| {
                    let mut host = host_of(node, hosts)?;
                    let entry = entries.iter().find(|entry| entry.login.is_same_place(&node.login));
                    host.gpus = entry.map(|entry| entry.gpus.clone()).unwrap_or_default();
                    Some((node.clone(), host))
                };
                let nodes: Vec<_> = record.nodes.iter().filter_map(with_host).collect();
                controller.label = nodes.first().map_or(controller.label, |(_, host)| host.label());
                return Ok(Self { controller, record, nodes });
            }
            Some(record) => {
                format!("this host runs the cluster `{}`, not `{}`", record.name, spec.name)
            }
            None => "this host is not the controller of any cluster".into(),
        };
        Err(Finding::error(Code::NoCluster, message)
            .remedy("`cluster up` makes one")
            .on(host.label()))
    }

    pub(super) fn hosts(&self) -> Vec<Host> {
        self.nodes.iter().map(|(_, host)| host.clone()).collect()
    }

    /// Whether or not they have a machine.
    pub(super) fn recorded(&self, names: &[String]) -> Result<Vec<&Node>> {
        let nodes = &self.record.nodes;
        require_known(names, &nodes.iter().map(|node| node.name.to_string()).collect::<Vec<_>>())?;
        Ok(nodes.iter().filter(|node| names.contains(&node.name.to_string())).collect())
    }

    pub(super) fn named(&self, names: &[String]) -> Result<Vec<&(Node, Host)>> {
        let is_on = |node: &&Node| self.nodes.iter().any(|(on, _)| on.name == node.name);
        let recorded = self.recorded(names)?;
        if let Some(node) = recorded.iter().find(|node| node.elastic.is_some() && !is_on(node)) {
            return Err(asleep(node.name.as_str()));
        }
        require_known(names, &self.nodes.iter().map(|(_, host)| host.label()).collect::<Vec<_>>())?;
        Ok(self.nodes.iter().filter(|(_, host)| names.contains(&host.label())).collect())
    }
}

/// The config's way to it, or else the recorded one. A cloud's machine has only the first.
fn host_of(node: &Node, hosts: &[Host]) -> Option<Host> {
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
    Some(host)
}

pub(super) fn asleep(name: &str) -> Finding {
    Finding::error(Code::Stopped, "it is elastic, and has no instance now")
        .remedy(format!("a job starts it, as in `cluster ssh -- salloc --nodelist {name}`"))
        .on(name)
}

pub(super) fn require_known(names: &[String], known: &[String]) -> Result<()> {
    let Some(unknown) = names.iter().find(|name| !known.contains(name)) else { return Ok(()) };
    let remedy = match closest(unknown, known.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the nodes are {}", hostlist::fold(known)),
    };
    Err(Finding::error(Code::Usage, format!("there is no node `{unknown}`")).remedy(remedy))
}

impl Run<'_> {
    pub(super) async fn installed(&mut self) -> std::result::Result<Installed, Stopped> {
        let hosts = self.or_stop(self.context.provider.find(self.spec).await)?.hosts;
        let installed = self.or_stop(Installed::open(self.context, self.spec, &hosts).await)?;
        self.report.cluster = Some(installed.record.name.clone());
        if installed.nodes.is_empty() {
            let finding = Finding::error(Code::NoCluster, "the cluster was never finished");
            return self.or_stop(Err(finding.remedy("run `cluster up`")));
        }
        Ok(installed)
    }

    /// Does `work` as the cluster's one writer.
    pub(super) async fn locked(
        &mut self,
        work: impl AsyncFnOnce(&mut Self, Installed) -> std::result::Result<(), Stopped>,
    ) -> std::result::Result<(), Stopped> {
        let controller = self.installed().await?.controller;
        let lock = Lock::take(&controller, &self.context.who, self.context.operator).await;
        let lock = self.or_stop(lock)?;
        // Another run may have changed the record until now.
        let result = match self.installed().await {
            Ok(installed) => work(self, installed).await,
            Err(stopped) => Err(stopped),
        };
        lock.release().await;
        result
    }
}
