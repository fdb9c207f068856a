//! `snapshots`: its subcommands, and their calls.

use std::path::PathBuf;

use cluster_core::model::moment::Moment;
use cluster_ops::commands::snapshots::{self, Question};

use crate::{
    output::snapshots as summary,
    wiring::{Exit, Run},
};

#[derive(clap::Subcommand)]
pub(crate) enum Task {
    /// Show the snapshots, the versions of a file, or what a directory had
    List {
        /// A file or a directory on the cluster
        path: Option<String>,
        /// Show what the snapshots leave out under PATH [default: under your home]
        #[arg(long, conflicts_with = "at")]
        left_out: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Get a file or a directory back. If its name is taken, the copy gets the snapshot's date in its name
    Get {
        /// A file or a directory on the cluster
        path: String,
        /// A new path on the cluster for the copy, or a directory to put the copy in
        #[arg(long, value_name = "PATH")]
        to: Option<String>,
        #[command(flatten)]
        flags: Flags,
    },
    /// Take a snapshot now
    Take,
    /// Bring all the homes back onto a new disk. It overwrites nothing
    Restore {
        /// A private key that opens the snapshots' key [default: your SSH keys]
        #[arg(short, long, value_name = "FILE")]
        identity: Vec<PathBuf>,
    },
}

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// As of this time, such as yesterday, 2026-09-01, "2026-09-01 14:30" or 7d. The day that you name is included [default: now]
    #[arg(long, value_name = "DATE", allow_hyphen_values = true)]
    at: Option<Moment>,
    /// For an admin: as root, who may have anyone's files. The files keep their owners
    #[arg(long)]
    sudo: bool,
}

impl Flags {
    fn about(&self, path: Option<&String>) -> Question {
        Question { path: path.cloned(), at: self.at.clone(), sudo: self.sudo }
    }
}

pub(crate) async fn run(run: Run<'_>, task: &Task) -> Result<u8, Exit> {
    match task {
        Task::List { path, left_out, flags } => {
            let question = flags.about(path.as_ref());
            run.show(
                async |c, s| snapshots::list(c, s, &question, *left_out).await,
                summary::listing,
            )
            .await
        }
        Task::Get { path, to, flags } => {
            let question = flags.about(Some(path));
            run.show(
                async |c, s| snapshots::get(c, s, &question, to.as_deref()).await,
                summary::fetched,
            )
            .await
        }
        Task::Take => run.show(snapshots::take, summary::taken).await,
        Task::Restore { identity } => {
            run.show(async |c, s| snapshots::restore(c, s, identity).await, summary::restored).await
        }
    }
}
