//! What a feature can bring. Each folder beside this file fills in what it needs.

use cluster_core::{
    model::secret::Secret,
    spec::{AlertUrl, Host, PasswordSource},
};

use super::prelude::*;

pub(super) struct Feature {
    pub resources: &'static [(Stage, AddResources)],
    pub packages: fn(&NodeContext) -> Vec<Package>,
    /// The files and directories that it writes, which a site's `files` may not. Names that begin
    /// with `cluster-` in /etc/slurm, /etc/ldap and /etc/systemd/system need no entry.
    pub paths: &'static [&'static str],
    /// What its programs leave in /run, for `down` to delete.
    pub leftovers: &'static [&'static str],
    pub passwords: &'static [Password],
    /// For slurm.conf. The site's own settings come later, and win.
    pub slurm_options: fn(&Cluster, &mut Options),
    /// Lua that adds a function to `rules` or to `warnings` in job-submit.lua.
    pub submit_lua: fn(&Spec) -> Option<String>,
    pub logs: &'static [Log],
    /// What a config gives with it, so that `up` can ask before that is lost.
    pub grants: fn(&Spec, &mut Grants),
    pub restrictions: &'static [Restriction],
    /// For a guard that other settings keep from working. A host tells of its own causes in
    /// /run/cluster-guards.
    pub not_in_force: fn(&Spec) -> Option<Finding>,
    /// The same for what a node's facts show, even before anything is set up there.
    pub not_in_force_on: fn(&Spec, &Node, &Facts) -> Vec<Finding>,
    pub checks: &'static [Check],
}

impl Feature {
    pub(super) const NONE: Self = Self {
        resources: &[],
        packages: |_| Vec::new(),
        paths: &[],
        leftovers: &[],
        passwords: &[],
        slurm_options: |_, _| {},
        submit_lua: |_| None,
        logs: &[],
        grants: |_, _| {},
        restrictions: &[],
        not_in_force: |_| None,
        not_in_force_on: |_, _, _| Vec::new(),
        checks: &[],
    };
}

type AddResources = fn(&NodeContext, &mut NodeResources);

/// What a feature decides a node's resources from.
pub(super) struct NodeContext<'a> {
    pub cluster: &'a Cluster,
    pub spec: &'a Spec,
    pub config: &'a Config,
    pub node: &'a Node,
    pub facts: &'a Facts,
}

/// The order in which each list of [`NodeResources`] is filled. Within a stage, it is that of the features.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    /// Before anything is installed or any account is made.
    Start,
    /// Before slurmctld. Most resources belong here.
    Base,
    /// slurmctld, and the programs that it calls.
    Controller,
    AfterController,
    /// After every service but slurmd, so that a new node takes no job before they have run.
    Hooks,
    Compute,
    AfterCompute,
    /// What no other service waits for.
    Background,
    /// Late, so that no package finds its account, key or drop-in missing.
    Packages,
    /// What needs the packages, and is needed by the end of the first round.
    Tools,
    /// What other nodes use in the second round.
    Servers,
}

/// A password or a secret URL that the config refers to, and that a file on the hosts holds.
pub(super) struct Password {
    pub name: PasswordName,
    pub source: fn(&Spec) -> Option<Source<'_>>,
    /// Gives it the form that the file needs.
    pub quote: Option<fn(&Secret) -> Result<Secret>>,
    pub path: &'static str,
    /// What precedes it on the file's last line. sed takes it as a pattern.
    pub prefix: &'static str,
}

pub(super) enum Source<'a> {
    /// With whose it is, as in "the database's".
    Password(&'static str, &'a PasswordSource),
    /// With its key in the config.
    Url(&'static str, &'a AlertUrl),
}

impl Password {
    /// Its file, in which `text` comes first.
    pub(super) fn file(&self, text: &str, owner: &'static str, restarts: &[UnitName]) -> Resource {
        let content = Content::WithPassword(format!("{text}{}", self.prefix), self.name);
        file(self.path, content, Access { owner, mode: 0o600 }, restarts)
    }
}

pub(super) struct Log {
    /// Logs are shown in this order.
    pub rank: u8,
    /// For `cluster logs --service`.
    pub name: &'static str,
    pub source: LogSource,
}

pub(super) enum LogSource {
    /// One of Slurm's.
    Daemon(UnitName),
    File(&'static str),
    /// Of one unit or two.
    Journal(&'static [UnitName]),
    /// The directory in which hooks.sh keeps them.
    Hooks(&'static str),
    /// Each file in it. They are not followed.
    Directory(&'static str),
    /// These files, whatever their length.
    Whole(&'static [&'static str]),
}

/// What people lose on a node when it first gets the file at `path`.
pub struct Restriction {
    pub path: &'static str,
    pub loss: &'static str,
}

/// One of `doctor`'s. `judge` runs on every node, also where `ask` gave nothing. The checks of a node
/// share one answer, so each needs sections with names of its own.
pub struct Check {
    pub on: CheckedOn,
    /// `None` where there is nothing to look at.
    pub ask: fn(&CheckedNode) -> Option<Script>,
    pub judge: fn(&CheckedNode, &Answer) -> Vec<Finding>,
}

#[derive(PartialEq)]
pub enum CheckedOn {
    EveryNode,
    /// In a query of its own, with this description, once all nodes have been looked at.
    Controller(&'static str),
}

pub struct CheckedNode<'a> {
    pub spec: &'a Spec,
    pub node: &'a Node,
    pub host: &'a Host,
    pub facts: &'a Facts,
    pub safekeeping: &'a crate::cluster::Safekeeping,
}
