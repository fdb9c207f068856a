//! The command line.

mod examples;
mod global;
mod lists;

use std::{path::PathBuf, time::Duration};

use clap::{Parser, Subcommand};
use cluster_core::{
    model::{
        finding::{Code, Level, Policy},
        moment::Moment,
        money::{Money, Month},
    },
    spec::{AccountName, Recipient, Region},
};
use cluster_ops::{
    commands::{up::UpFlags, usage::UsageGroup},
    session::{context::NodeChoice, logs::log_services},
    spending::statement::CostGroup,
};

pub(crate) use self::{global::Global, lists::Names};
use crate::snapshots::Task;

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
    /// Write a first config, with comments that explain it
    #[command(after_help = examples::INIT)]
    Init,
    /// Report every mistake in the config, without connecting to any host
    Validate(Checks),
    /// Check the hosts or the AWS account, and show what `up` would change
    #[command(after_help = examples::PLAN)]
    Plan {
        /// Exit with status 3 if there are changes
        #[arg(long)]
        check: bool,
        #[command(flatten)]
        scope_flags: ScopeFlags,
        #[command(flatten)]
        checks: Checks,
    },
    /// Create the cluster, or change it to match the config
    #[command(after_help = examples::UP)]
    Up {
        /// Only show the changes, as `plan` does
        #[arg(long)]
        dry_run: bool,
        /// If `up` fails, save the nodes' logs and remove what this run created
        #[arg(long, conflicts_with = "adopt")]
        rollback_on_failure: bool,
        /// Count at least this amount as spent this month. This also repairs a lost or damaged ledger (the file of costs)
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
    #[command(after_help = examples::STATUS)]
    Status {
        /// Show every node, GPU and waiting job, even if that takes more than a screen
        #[arg(short, long, conflicts_with = "watch")]
        all: bool,
        /// Keep the status on the screen and update it, with each GPU and who holds it
        #[arg(short, long)]
        watch: bool,
    },
    /// Get a GPU to work on: in a shell, for a command, in Jupyter or in VS Code
    #[command(after_help = examples::SHELL)]
    Shell(crate::shell::Flags),
    /// Show the GPU and CPU hours that jobs have held, or who uses what on the disks
    #[command(after_help = examples::USAGE)]
    Usage {
        /// The start of the period, such as 2026-09-01, "1 Sep", 2026-09, yesterday or 7d [default: 30 days before the end]
        #[arg(long, value_name = "DATE", allow_hyphen_values = true)]
        since: Option<Moment>,
        /// The end of the period, in the same forms. The day or month that you name is included [default: now]
        #[arg(long, value_name = "DATE", allow_hyphen_values = true)]
        until: Option<Moment>,
        /// Show one row for each user, partition, GPU type or day
        #[arg(long, value_name = "user|partition|gpu|day", default_value = "user")]
        by: UsageGroup,
        /// Print the table as CSV, for a spreadsheet
        #[arg(long, conflicts_with = "json")]
        csv: bool,
        /// Show what each person has in the homes and the shares, in place of the hours
        #[arg(long, conflicts_with_all = ["since", "until", "by"])]
        disk: bool,
    },
    /// Show what AWS has cost in a month, as an estimate at list prices
    Cost {
        /// The month, in UTC [default: this month]
        #[arg(long, value_name = "YYYY-MM")]
        month: Option<Month>,
        /// Show the cost of jobs for each user, job or group of nodes
        #[arg(long, value_name = "user|job|group", default_value = "user")]
        by: CostGroup,
    },
    /// Show the GPUs, jobs, nodes and usage in a browser
    Web(crate::web::Flags),
    /// Print the state of the GPUs, jobs and nodes for Prometheus
    Metrics {
        /// Replace this file with the metrics, for example for the node exporter's textfile collector
        #[arg(long, value_name = "FILE")]
        into: Option<PathBuf>,
    },
    /// Run a command on several nodes at once; identical output is shown only once
    #[command(after_help = examples::EXEC)]
    Exec {
        /// Node names or ranges [default: all nodes that are on]
        #[arg(value_name = "NODE", value_parser = Names::parse)]
        nodes: Vec<Names>,
        /// Use all nodes that are on. This is the same as naming no node
        #[arg(long, conflicts_with = "nodes")]
        all: bool,
        /// Run the command as root
        #[arg(long)]
        sudo: bool,
        /// Stop waiting after this time, such as 30s
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        timeout: Option<Duration>,
        /// The command. A single argument is run as a shell line. Several arguments are passed exactly as written
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Print the cluster's config, or list its earlier configs
    Config {
        /// Print an earlier config. `--list` shows the numbers
        #[arg(long, value_name = "N")]
        revision: Option<u64>,
        /// List who applied which config
        #[arg(long, conflicts_with_all = ["revision", "into"])]
        list: bool,
        /// Write cluster.yaml into this directory, with the hooks and files that the config names
        #[arg(long, value_name = "DIRECTORY")]
        into: Option<PathBuf>,
    },
    /// Find what is wrong with a running cluster, and say how to fix it
    Doctor(Checks),
    /// Show the nodes' logs, with secrets hidden
    #[command(after_help = examples::LOGS)]
    Logs {
        /// Node names or ranges [default: all nodes]
        #[arg(value_name = "NODE", value_parser = Names::parse)]
        nodes: Vec<Names>,
        /// Use all nodes. This is the same as naming no node
        #[arg(long, conflicts_with = "nodes")]
        all: bool,
        /// Which logs to show [default: all except config]
        #[arg(short, long, value_delimiter = ',', value_parser = Vec::from_iter(log_services()))]
        service: Vec<String>,
        /// How many lines of each log [default: 20; for a bundle, 5000]
        #[arg(short = 'n', long)]
        lines: Option<u32>,
        /// Keep showing new lines as they arrive
        #[arg(short, long, conflicts_with = "bundle")]
        follow: bool,
        /// Write these logs, Slurm's config and the logs of your last runs to a new .tar.gz file
        #[arg(long, value_name = "FILE")]
        bundle: Option<PathBuf>,
    },
    /// Show the steps of an earlier run of `cluster` on this machine, with their times
    Events {
        /// A run's id, or its first characters [default: the last run]
        run: Option<String>,
        /// List the runs
        #[arg(long, conflicts_with = "run")]
        list: bool,
    },
    /// Take nodes out of service, put them back, reboot, upgrade or forget them
    #[command(subcommand, after_help = examples::NODE)]
    Node(Node),
    /// Save the cluster's config, list of nodes, keys, queue and job history to a file, encrypted for your SSH keys and those in `backups.encrypt_to`
    Backup {
        /// The file to write. It must not exist yet [default: NAME-TIME.tar.gz.age]
        file: Option<PathBuf>,
        /// Encrypt the backup only for the public keys in the config's `backups.encrypt_to`
        #[arg(long)]
        encrypt: bool,
        /// Encrypt the backup for this public key, and not for your own. Give the key itself or its file
        #[arg(long, value_name = "KEY", value_parser = recipient)]
        encrypt_to: Vec<Recipient>,
        /// Do not encrypt the backup. Whoever reads it can then be root on the cluster
        #[arg(long, conflicts_with_all = ["encrypt", "encrypt_to"])]
        no_encrypt: bool,
    },
    /// Restore a backup to the controller that the config names, bring the homes back, and run `up`
    Restore {
        /// A file that `backup` wrote [default: the newest whole scheduled backup on any of the hosts]
        file: Option<PathBuf>,
        /// A private key that opens an encrypted backup [default: your SSH keys]
        #[arg(short, long, value_name = "FILE")]
        identity: Vec<PathBuf>,
        /// Only prove that the backup opens and is whole. With a file, this needs no config and no host
        #[arg(long)]
        check: bool,
    },
    /// See and get back earlier versions of people's files
    #[command(subcommand, after_help = examples::SNAPSHOTS)]
    Snapshots(Task),
    /// Give every node a new munge key (the secret that the nodes share); running jobs continue
    RotateKey,
    /// Open a shell on a node, or run a command there
    #[command(after_help = examples::SSH)]
    Ssh {
        /// The node [default: the controller]. With a range of nodes and a command, `ssh` works like `exec`
        node: Option<String>,
        /// Run the command on all nodes, as `exec` does
        #[arg(long, conflicts_with_all = ["node", "forward"], requires = "command")]
        all: bool,
        /// Forward a port of this machine to a port that the node can reach, such as 6006 or 8080:localhost:80
        #[arg(short = 'L', long, value_name = "PORT[:HOST:PORT]")]
        forward: Vec<crate::forward::Forward>,
        /// Open no shell, and only forward the ports until Ctrl-C
        #[arg(short = 'N', long, requires = "forward", conflicts_with = "command")]
        no_shell: bool,
        /// The command. A single argument is run as a shell line. Several arguments are passed exactly as written
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Find and fix accounts whose uid or gid differs between hosts
    #[command(subcommand)]
    Users(Users),
    /// Turn the AWS instances off; disks and data stay
    Stop,
    /// Turn the AWS instances on again, and wait until jobs can run
    Start,
    /// End all jobs and remove the cluster. It asks first, and keeps your data
    Down {
        /// Also delete Slurm's state, the job history, the LDAP passwords, the backups and the snapshots. On AWS, also delete the cluster's own volumes and file systems
        #[arg(long)]
        delete_data: bool,
    },
    /// Show the clusters in an AWS region
    List {
        /// The AWS region [default: the region of the config, or else of your AWS profile]
        #[arg(long)]
        region: Option<Region>,
    },
    /// Print the smallest IAM policy that the config needs. With no AWS config, print a policy for any config
    IamPolicy {
        /// Print the policy that the controller needs, for an `instance_profile` of your own
        #[arg(long)]
        controller: bool,
        /// Print the permissions boundary of the cluster's IAM roles, for an administrator of the account to create
        #[arg(long, conflicts_with = "controller")]
        boundary: bool,
    },
    /// Convert a ParallelCluster 3 config to a `cluster` config, and print it
    Import {
        /// The YAML file that you gave to `pcluster`
        file: PathBuf,
    },
    /// Print a JSON Schema of the config, for editors
    Schema,
    /// Print a script that lets your shell complete commands and flags
    Completions { shell: clap_complete::Shell },
    /// Print the manual page. Read it with `cluster man | man -l -`
    Man {
        /// Write one page for each command into this directory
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
    /// Let running jobs finish on the nodes, and start no new jobs there
    Drain {
        #[command(flatten)]
        nodes: Nodes,
        /// Why the nodes are drained. `status` and `sinfo -R` show this text
        #[arg(long)]
        reason: Option<String>,
    },
    /// Let jobs start on the nodes again
    Resume {
        #[command(flatten)]
        nodes: Nodes,
    },
    /// Drain each node, wait for its jobs, reboot it, check its GPUs and put it back in service
    Reboot {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        job_flags: JobFlags,
    },
    /// Drain each node, upgrade its packages, reboot it if needed, check it and put it back in service
    Upgrade {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        job_flags: JobFlags,
    },
    /// Remove a node that will never come back, without logging in to it
    Forget {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        job_flags: JobFlags,
    },
}

#[derive(clap::Args)]
pub(crate) struct Nodes {
    /// Node names or ranges, such as gpu[1-4]
    #[arg(value_name = "NODE", required_unless_present = "all", value_parser = Names::parse)]
    pub(crate) names: Vec<Names>,
    /// Use all nodes, instead of naming them
    #[arg(long, conflicts_with = "names")]
    all: bool,
}

#[derive(clap::Args)]
pub(crate) struct JobFlags {
    /// Cancel the jobs that block the change, instead of waiting for them
    #[arg(long)]
    pub(crate) end_jobs: bool,
}

#[derive(clap::Args)]
pub(crate) struct ScopeFlags {
    /// Change only these nodes and the controller
    #[arg(long, value_name = "NODES", value_parser = Names::parse)]
    limit: Vec<Names>,
    /// Take over a Slurm that `cluster` did not set up, or the nodes of another cluster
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
    /// Give each person the same uid and gid on every host, and update the owner of their files
    Align {
        /// The people whose ids to change [default: everyone whom `audit` lists]
        #[arg(value_name = "NAME")]
        people: Vec<AccountName>,
        /// Only show the changes
        #[arg(long)]
        dry_run: bool,
    },
}

#[derive(clap::Args)]
pub(crate) struct Checks {
    /// Stop the command at a message of this level or higher
    #[arg(long, value_name = "INFO|WARNING|ERROR", default_value = "ERROR")]
    validation_failure_level: Level,
    /// Leave out the messages with this code. Only some errors can be left out
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    suppress: Vec<Code>,
}

impl Nodes {
    pub(crate) fn choice(&self) -> NodeChoice {
        if self.all { NodeChoice::All } else { NodeChoice::Named(Names::all(&self.names)) }
    }
}

impl ScopeFlags {
    pub(crate) fn for_up(&self) -> UpFlags {
        let (limit, renew_images) = (Names::all(&self.limit), self.renew_images.clone());
        UpFlags { limit, adopt: self.adopt, renew_images, ..UpFlags::default() }
    }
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

    /// Anyone may run it on a login node, with no config.
    pub(crate) fn is_for_everyone(&self) -> bool {
        matches!(
            self,
            Self::Status { .. }
                | Self::Usage { .. }
                | Self::Shell(_)
                | Self::Web(_)
                | Self::Metrics { .. }
                | Self::Snapshots(Task::List { .. } | Task::Get { .. })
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
            Self::Restore { check: false, .. } => "restore",
            Self::RotateKey => "rotate-key",
            Self::Snapshots(Task::Take) => "snapshots take",
            Self::Snapshots(Task::Restore { .. }) => "snapshots restore",
            _ => return None,
        })
    }
}
