//! What the caller gives a command.

use std::path::PathBuf;

use cluster_core::{
    model::{event::Operator, finding::Policy, money::Money},
    sites::{
        provider::{Clouds, Provider},
        topology::Topology,
        transport::Connector,
    },
    spec::{Recipient, inputs::materials::Fetcher},
};

use crate::store::{record::ConfigFile, revisions::Author};

/// What a command works with.
pub struct Context<'a> {
    /// Where the cluster's machines come from.
    pub provider: &'a dyn Provider,
    /// The way to their shells.
    pub connector: &'a dyn Connector,
    /// Who is told of progress, and asked.
    pub operator: &'a dyn Operator,
    /// The way to URLs and to a cloud's secrets. Without one, a config can't refer to those.
    pub fetcher: Option<&'a dyn Fetcher>,
    /// Which findings count.
    pub policy: Policy,
    /// The name of whoever runs the command, for others who find the cluster locked.
    pub who: String,
    /// The command's flags.
    pub options: Options,
    /// The config file, if the spec came from one.
    pub file: Option<ConfigFile>,
    /// The `cluster` that `up` puts on the controller and the login nodes, unless the config names one.
    pub own_program: Option<PathBuf>,
    /// The providers of the cluster's other sites, if it has several.
    pub other_sites: Vec<&'a dyn Provider>,
    /// The way to a cloud that has left the config. Without one, a hybrid cluster can't lose its cloud.
    pub clouds: Option<&'a dyn Clouds>,
    /// Where the steward finds the files of the controller that it runs on.
    pub(crate) controller_root: PathBuf,
}

/// The flags of the commands that change a cluster.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The only nodes that `up` touches, besides the controller. Empty for all.
    pub limit: Vec<String>,
    /// Whether to take over a Slurm that was set up by other means, and other clusters' nodes.
    pub adopt: bool,
    /// The elastic groups that `up` makes a new image for, even if theirs is not old. Empty for all.
    pub renew_images: Option<Vec<String>>,
    /// Whether a run that fails removes what it created.
    pub roll_back: bool,
    /// Whether to cancel the jobs that would otherwise be waited for.
    pub end_jobs: bool,
    /// Whether a `node` command is for all nodes that it can be for, in place of named ones.
    pub all_nodes: bool,
    /// The keys that `backup` encrypts to. With none it does not encrypt.
    pub encrypt_to: Vec<Recipient>,
    /// Whether `backup` uses the operator's own keys and the config's in place of those, and fails if there are none.
    pub finds_backup_keys: bool,
    /// The private keys that `restore` tries on an encrypted backup, before the usual ones.
    pub identities: Vec<PathBuf>,
    /// What `up` is to take this month to have cost at least. It mends a ledger that is lost or damaged.
    pub assume_spent: Option<Money>,
}

impl<'a> Context<'a> {
    pub(crate) fn author(&self) -> Author {
        let home = std::env::home_dir().map(|it| it.display().to_string());
        let file = self.file.as_ref().and_then(|it| it.path.clone());
        Author { name: self.who.clone(), home, file }
    }

    /// A context with the default policy and options.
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
            own_program: None,
            other_sites: Vec::new(),
            clouds: None,
            controller_root: "/".into(),
        }
    }

    pub(crate) fn topology(&self) -> Topology<'a> {
        Topology::new([self.provider].into_iter().chain(self.other_sites.iter().copied()).collect())
    }
}
