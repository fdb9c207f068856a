//! What the caller gives a command.

use std::path::PathBuf;

use cluster_core::{
    model::{event::Operator, finding::Policy},
    sites::{
        provider::{Clouds, Provider},
        topology::Topology,
        transport::Connector,
    },
    spec::inputs::materials::Fetcher,
};

use crate::store::{record::ConfigFile, revisions::Author};

pub struct Context<'a> {
    pub provider: &'a dyn Provider,
    pub connector: &'a dyn Connector,
    /// Who is told of progress, and asked.
    pub operator: &'a dyn Operator,
    /// The way to URLs and to a cloud's secrets. Without one, a config can't refer to those.
    pub fetcher: Option<&'a dyn Fetcher>,
    pub policy: Policy,
    /// The name of whoever runs the command, for others who find the cluster locked.
    pub who: String,
    /// The config file, if the spec came from one.
    pub file: Option<ConfigFile>,
    /// The `cluster` that `up` puts on the controller and the login nodes, unless the config names one.
    pub own_program: Option<PathBuf>,
    /// Whether the SSH keys on this machine are an admin's, to which `up` may have backups encrypted.
    pub has_admins_keys: bool,
    /// The providers of the cluster's other sites, if it has several.
    pub other_sites: Vec<&'a dyn Provider>,
    /// The way to a cloud that has left the config. Without one, a hybrid cluster can't lose its cloud.
    pub clouds: Option<&'a dyn Clouds>,
    /// Where the steward finds the files of the controller that it runs on.
    pub(crate) controller_root: PathBuf,
}

/// The nodes that a `node` command is for.
#[derive(Clone, Debug, PartialEq)]
pub enum NodeChoice {
    All,
    Named(Vec<String>),
}

impl<'a> Context<'a> {
    pub(crate) fn author(&self) -> Author {
        let home = std::env::home_dir().map(|it| it.display().to_string());
        let file = self.file.as_ref().and_then(|it| it.path.clone());
        Author { name: self.who.clone(), home, file }
    }

    pub fn new(
        provider: &'a dyn Provider,
        connector: &'a dyn Connector,
        operator: &'a dyn Operator,
    ) -> Self {
        Self {
            provider,
            connector,
            operator,
            fetcher: None,
            policy: Policy::default(),
            who: "someone".into(),
            file: None,
            own_program: None,
            has_admins_keys: false,
            other_sites: Vec::new(),
            clouds: None,
            controller_root: "/".into(),
        }
    }

    pub(crate) fn topology(&self) -> Topology<'a> {
        Topology::new([self.provider].into_iter().chain(self.other_sites.iter().copied()).collect())
    }
}
