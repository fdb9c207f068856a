//! The command line.

mod global;
mod lists;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use cluster_core::{
    finding::{Code, Level, Policy},
    money::{Money, Month},
    run::{CostGroup, Moment, Options, UsageGroup, log_services},
    spec::{AccountName, Recipient, Region},
};

pub(crate) use self::{global::Global, lists::Names};

pub(crate) const DEFAULT_CONFIG: &str = "cluster.yaml";

/// Turns machines into a working Slurm cluster from one small file.
#[derive(Parser)]
#[command(
    name = "cluster",
    version,
    after_help = "\
To begin:  cluster up --hosts head,gpu1,gpu2
Exit status: 0 done, 1 failed, 2 bad usage or refused by a check, 3 changes pending"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Command,
    #[command(flatten)]
    pub(crate) global: Global,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Write a commented config to start from
    Init,
    /// Report every mistake in the config, without touching any host
    Validate(Checks),
    /// Check the hosts or the account, and show what `up` would change
    Plan {
        /// Exit with 3 if there are changes
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        scope_flags: ScopeFlags,
        #[command(flatten)]
        checks: Checks,
    },
    /// Create the cluster, or bring it into line with the config
    Up {
        /// Only show the changes, as `plan` does
        #[arg(long)]
        dry_run: bool,
        /// If it fails, save the nodes' logs and remove what it created
        #[arg(long, conflicts_with = "adopt")]
        rollback_on_failure: bool,
        /// Take this month to have cost at least so much, and mend a ledger that is lost or damaged
        #[arg(long, value_name = "DOLLARS")]
        assume_spent: Option<Money>,
        #[command(flatten)]
        job_flags: JobFlags,
        #[command(flatten)]
        scope_flags: ScopeFlags,
        #[command(flatten)]
        checks: Checks,
    },
    /// Show the nodes, who holds each GPU, and why jobs wait
    Status {
        /// Show every node, GPU and waiting job, even if that takes more than a screen
        #[arg(short, long, conflicts_with = "watch")]
        all: bool,
        /// Keep showing them, with each GPU and who holds it
        #[arg(short, long)]
        watch: bool,
    },
    /// Get a GPU to work on: in a shell, for a command, in Jupyter or in VS Code
    Shell(crate::shell::Flags),
    /// Show the GPU and CPU hours that jobs have had
    Usage {
        /// As in 2026-09-01, "1 Sep", 2026-09, yesterday or 7d [default: 30 days before the end]
        #[arg(long, value_name = "DATE", allow_hyphen_values = true)]
        since: Option<Moment>,
        /// The same; a day or a month is included [default: now]
        #[arg(long, value_name = "DATE", allow_hyphen_values = true)]
        until: Option<Moment>,
        /// What each row stands for
        #[arg(long, value_name = "user|partition|gpu|day", default_value = "user")]
        by: UsageGroup,
        /// Print it for a spreadsheet
        #[arg(long, conflicts_with = "json")]
        csv: bool,
    },
    /// Show what AWS has cost in a month, as an estimate at list prices
    Cost {
        /// The month, by UTC [default: this one]
        #[arg(long, value_name = "YYYY-MM")]
        month: Option<Month>,
        /// What each row of jobs stands for
        #[arg(long, value_name = "user|job|group", default_value = "user")]
        by: CostGroup,
    },
    /// Show the GPUs, jobs, nodes and usage in a browser
    Web(crate::web::Flags),
    /// Print the state of the GPUs, jobs and nodes for Prometheus
    Metrics {
        /// Replace this file with them, as for the node exporter's textfile collector
        #[arg(long, value_name = "FILE")]
        into: Option<PathBuf>,
    },
    /// Run a command on several nodes at once, and show equal output once
    Exec {
        /// Names or ranges [default: all that are on]
        #[arg(value_name = "NODE", value_parser = Names::parse)]
        nodes: Vec<Names>,
        /// All nodes that are on, as with no names
        #[arg(long, conflicts_with = "nodes")]
        all: bool,
        /// Run it as root
        #[arg(long)]
        sudo: bool,
        /// Wait no longer than this, as in 30s
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
        /// One argument is a line for the shell; several arrive exactly as written
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Print the cluster's config, or list the ones that it has had
    Config {
        /// An earlier one, by its number in `--list`
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        /// List who applied which config
        #[arg(long, conflicts_with_all = ["revision", "into"])]
        list: bool,
        /// Write cluster.yaml there, with the hooks and files that it refers to
        #[arg(long, value_name = "DIRECTORY")]
        into: Option<PathBuf>,
    },
    /// Find what is wrong with a running cluster, and say how to mend it
    Doctor(Checks),
    /// Show the nodes' logs, with secrets blotted out
    Logs {
        /// Names or ranges [default: all]
        #[arg(value_name = "NODE", value_parser = Names::parse)]
        nodes: Vec<Names>,
        /// All nodes, as with no names
        #[arg(long, conflicts_with = "nodes")]
        all: bool,
        /// Which logs [default: all but config]
        #[arg(short, long, value_delimiter = ',', value_parser = Vec::from_iter(log_services()))]
        service: Vec<String>,
        /// How much of each log [default: 20; for a bundle, 5000]
        #[arg(short = 'n', long)]
        lines: Option<u32>,
        /// Go on showing new lines
        #[arg(short, long, conflicts_with = "bundle")]
        follow: bool,
        /// Write them, Slurm's config and your last runs' logs to a new .tar.gz
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
    },
    /// Show the timeline of a run that was made from this machine
    Events {
        /// The start of a run's id [default: the last run]
        run: Option<String>,
        /// List the runs
        #[arg(long, conflicts_with = "run")]
        list: bool,
    },
    /// Take nodes out of service, put them back, reboot, upgrade or forget them
    #[command(subcommand)]
    Node(Node),
    /// Save the controller's record, keys, queue and history
    Backup {
        /// A new file [default: NAME-TIME.tar.gz]
        file: Option<PathBuf>,
        /// Encrypt it with age, to the keys in the config's `backups.encrypt_to`
        #[arg(long)]
        encrypt: bool,
        /// Encrypt it with age, to this public key or to the one in this file
        #[arg(long, value_name = "KEY", value_parser = recipient)]
        encrypt_to: Vec<Recipient>,
    },
    /// Put a backup on the config's controller, and then do what `up` does
    Restore {
        /// What `backup` wrote [default: the newest scheduled backup on any of the hosts]
        file: Option<PathBuf>,
        /// A private key that opens an encrypted backup [default: your SSH keys]
        #[arg(short, long, value_name = "FILE")]
        identity: Vec<PathBuf>,
    },
    /// Give every node a new munge key; running jobs go on
    RotateKey,
    /// Open a shell on a node, or run a command there
    Ssh {
        /// The node [default: the controller]. With a range and a command, it does as `exec`
        node: Option<String>,
        /// Run the command on all nodes, as `exec` does
        #[arg(long, conflicts_with_all = ["node", "forward"], requires = "command")]
        all: bool,
        /// Forward a port of this machine to one that the node reaches, as in 6006 or 8080:localhost:80
        #[arg(short = 'L', long, value_name = "PORT[:HOST:PORT]")]
        forward: Vec<crate::forward::Forward>,
        /// Only forward, until Ctrl-C
        #[arg(short = 'N', long, requires = "forward", conflicts_with = "command")]
        no_shell: bool,
        /// One argument is a line for the node's shell; several arrive exactly as written
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Find and mend people whose ids differ between hosts
    #[command(subcommand)]
    Users(Users),
    /// Turn the AWS instances off; disks and data stay
    Stop,
    /// Turn the AWS instances on again, and wait until jobs can run
    Start,
    /// End all jobs and remove the cluster, after a question; data stays
    Down {
        /// Delete Slurm's state, history and LDAP passwords too, and on AWS the cluster's own volumes and file systems
        #[arg(long)]
        delete_data: bool,
    },
    /// Show the clusters in an AWS region
    List {
        /// Where to look [default: that of the config, or else of your AWS profile]
        #[arg(long)]
        region: Option<Region>,
    },
    /// Print the least IAM policy that the config needs, or one for any config
    IamPolicy {
        /// Print the one that the controller needs, for an `instance_profile` of your own
        #[arg(long)]
        controller: bool,
    },
    /// Print a ParallelCluster 3 config as one of ours
    Import {
        /// The YAML file that `pcluster` was given
        file: PathBuf,
    },
    /// Print a JSON Schema of the config, for editors
    Schema,
    /// Print the script with which a shell completes commands and flags
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, as for `cluster man | man -l -`
    Man {
        /// Write one page for each command there
        #[arg(long, value_name = "DIRECTORY")]
        into: Option<PathBuf>,
    },
    /// Print a generated page of the manual
    #[command(hide = true)]
    Reference { page: crate::manual::Page },
    #[command(subcommand, hide = true)]
    Steward(crate::steward::Task),
}

#[derive(Subcommand)]
pub(crate) enum Node {
    /// Let no new job start there
    Drain {
        #[command(flatten)]
        nodes: Nodes,
        /// Shown by `status` and `sinfo -R`
        #[arg(long)]
        reason: Option<String>,
    },
    /// Let jobs start there again
    Resume {
        #[command(flatten)]
        nodes: Nodes,
    },
    /// Drain each, wait for its jobs, reboot it, check its GPUs and put it back
    Reboot {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        job_flags: JobFlags,
    },
    /// Drain each, upgrade its packages, reboot it if it must, check it and put it back
    Upgrade {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        job_flags: JobFlags,
    },
    /// Drop a node that is gone for good from Slurm and from the record
    Forget {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        job_flags: JobFlags,
    },
}

#[derive(clap::Args)]
pub(crate) struct Nodes {
    /// Names or ranges, such as gpu[1-4]
    #[arg(value_name = "NODE", required_unless_present = "all", value_parser = Names::parse)]
    pub(crate) names: Vec<Names>,
    /// All nodes, in place of names
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

#[derive(clap::Args)]
pub(crate) struct JobFlags {
    /// Cancel the jobs that are in the way, and do not wait for them
    #[arg(long)]
    end_jobs: bool,
}

#[derive(clap::Args)]
pub(crate) struct ScopeFlags {
    /// Touch only these nodes and the controller
    #[arg(long, value_name = "NODES", value_parser = Names::parse)]
    limit: Vec<Names>,
    /// Take over a Slurm that was set up by other means, or another cluster's nodes
    #[arg(long)]
    adopt: bool,
    /// Make new images for these elastic groups, from the newest base image [default: all]
    #[arg(long, value_name = "GROUP", num_args = 0.., value_delimiter = ',', conflicts_with = "limit")]
    renew_images: Option<Vec<String>>,
}

fn recipient(text: &str) -> Result<Recipient, String> {
    match std::path::Path::new(text).is_file() {
        true => fs_err::read_to_string(text).map_err(|error| error.to_string())?.parse(),
        false => text.parse(),
    }
}

#[derive(Subcommand)]
pub(crate) enum Users {
    /// List the people whose uid or gid is not the same on every host
    Audit,
    /// Give people the same ids everywhere, and their files too
    Align {
        /// Whom to renumber [default: everyone whom `audit` lists]
        #[arg(value_name = "NAME")]
        people: Vec<AccountName>,
        /// Only show the changes
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Checks {
    /// The lowest level of finding that stops the command
    #[arg(long, value_name = "INFO|WARNING|ERROR", default_value = "ERROR")]
    validation_failure_level: Level,
    /// Leave out the findings with this code
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    suppress: Vec<Code>,
}

impl Command {
    pub(crate) fn policy(&self) -> Policy {
        match self {
            Self::Validate(checks)
            | Self::Doctor(checks)
            | Self::Plan { checks, .. }
            | Self::Up { checks, .. } => {
                Policy::new(checks.validation_failure_level, checks.suppress.clone())
            }
            _ => Policy::default(),
        }
    }

    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        if let Self::Plan { scope_flags, .. } | Self::Up { scope_flags, .. } = self {
            (options.limit, options.adopt) = (Names::all(&scope_flags.limit), scope_flags.adopt);
            options.renew_images.clone_from(&scope_flags.renew_images);
        }
        if let Self::Up { job_flags, .. }
        | Self::Node(
            Node::Reboot { job_flags, .. }
            | Node::Upgrade { job_flags, .. }
            | Node::Forget { job_flags, .. },
        ) = self
        {
            options.end_jobs = job_flags.end_jobs;
        }
        match self {
            Self::Backup { encrypt_to, .. } => options.encrypt_to.clone_from(encrypt_to),
            Self::Up { assume_spent, .. } => options.assume_spent = *assume_spent,
            Self::Restore { identity, .. } => options.identities.clone_from(identity),
            Self::Node(
                Node::Drain { nodes, .. }
                | Node::Resume { nodes }
                | Node::Reboot { nodes, .. }
                | Node::Upgrade { nodes, .. }
                | Node::Forget { nodes, .. },
            ) => options.all_nodes = nodes.all,
            _ => {}
        }
        options.roll_back = matches!(self, Self::Up { rollback_on_failure: true, .. });
        options
    }

    /// Anyone may run it on a login node, with no config.
    pub(crate) fn is_for_everyone(&self) -> bool {
        matches!(
            self,
            Self::Status { .. }
                | Self::Usage { .. }
                | Self::Shell(_)
                | Self::Web(_)
                | Self::Metrics { .. }
        )
    }

    /// Ctrl-C is how it is meant to end.
    pub(crate) fn is_endless(&self) -> bool {
        matches!(self, Self::Status { watch: true, .. } | Self::Logs { follow: true, .. })
    }

    /// `None` for one that changes nothing, and so leaves no log.
    pub(crate) fn logged_as(&self) -> Option<&'static str> {
        Some(match self {
            Self::Up { dry_run: false, .. } => "up",
            Self::Down { .. } => "down",
            Self::Stop => "stop",
            Self::Start => "start",
            Self::Users(Users::Align { dry_run: false, .. }) => "users align",
            Self::Node(Node::Drain { .. }) => "node drain",
            Self::Node(Node::Resume { .. }) => "node resume",
            Self::Node(Node::Reboot { .. }) => "node reboot",
            Self::Node(Node::Upgrade { .. }) => "node upgrade",
            Self::Node(Node::Forget { .. }) => "node forget",
            Self::Backup { .. } => "backup",
            Self::Restore { .. } => "restore",
            Self::RotateKey => "rotate-key",
            _ => return None,
        })
    }
}
