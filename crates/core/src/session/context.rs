//! What the caller gives a command.

use std::path::PathBuf;

use crate::{
    model::{event::Operator, finding::Policy},
    sites::{provider::Provider, topology::Topology, transport::Connector},
    spec::inputs::materials::Fetcher,
    store::record::ConfigFile,
};

/// What a command works with.
#[non_exhaustive]
pub struct Context<'a> {
    pub provider: &'a dyn Provider,
    pub connector: &'a dyn Connector,
    pub operator: &'a dyn Operator,
    /// Without one, a config can't refer to a URL or to a secret in a cloud.
    pub fetcher: Option<&'a dyn Fetcher>,
    pub policy: Policy,
    /// Who is running it, for whoever else finds the cluster locked.
    pub who: String,
    pub options: Options,
    pub file: Option<ConfigFile>,
    /// The providers of the cluster's other sites, if it has several.
    pub(crate) other_sites: Vec<&'a dyn Provider>,
    /// Where the steward finds the files of the controller that it runs on.
    pub(crate) controller_root: PathBuf,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// The only nodes that `up` touches, besides the controller. Empty for all.
    pub limit: Vec<String>,
    /// Take over a Slurm that was set up by other means, and other clusters' nodes.
    pub adopt: bool,
    pub roll_back: bool,
    /// Cancel the jobs that would otherwise be waited for.
    pub end_jobs: bool,
}

impl<'a> Context<'a> {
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
            options: Options::default(),
            file: None,
            other_sites: Vec::new(),
            controller_root: "/".into(),
        }
    }

    pub(crate) fn topology(&self) -> Topology<'a> {
        Topology::new([self.provider].into_iter().chain(self.other_sites.iter().copied()).collect())
    }
}
