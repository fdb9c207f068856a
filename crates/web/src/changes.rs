//! The changes that the page can make. They are made one at a time.

use cluster_core::{model::names::NodeName, spec::Spec};
use cluster_ops::session::context::NodeChoice;
use cluster_ops::{
    commands::{self, jobs::change::JobChange},
    session::{context::Context, report::Report},
};
use cluster_playbook::slurm::JobId;
use tokio::sync::{mpsc, oneshot};

use crate::{Launcher, answers::Answers, questions::Question, reply::Reply};

pub(crate) enum Change {
    Job(JobId, JobChange),
    /// With the reason.
    Drain(NodeName, Option<String>),
    Resume(NodeName),
}

/// A change, and where its reply goes.
pub(crate) type Order = (Change, oneshot::Sender<Reply>);

pub(crate) async fn carry_out(
    mut orders: mpsc::Receiver<Order>,
    context: &Context<'_>,
    spec: &Spec,
    launcher: &dyn Launcher,
    answers: &Answers,
) {
    while let Some((change, reply)) = orders.recv().await {
        // Nobody expects a change that they gave up waiting for.
        if reply.is_closed() {
            continue;
        }
        let end = launcher.begin_change(&change.command());
        let report = change.make(context, spec).await;
        end(&report);
        answers.renew(Question::follows_changes);
        // The tab may have been closed meanwhile.
        let _ = reply.send(Reply::of_report(&report));
    }
}

impl Change {
    fn command(&self) -> String {
        match self {
            Self::Job(id, change) => format!("{change:?} job {id}").to_lowercase(),
            Self::Drain(node, _) => format!("drain node {node}"),
            Self::Resume(node) => format!("resume node {node}"),
        }
    }

    async fn make(&self, context: &Context<'_>, spec: &Spec) -> Report {
        let named = |node: &NodeName| NodeChoice::Named(vec![node.to_string()]);
        match self {
            Self::Job(id, change) => {
                commands::jobs::change::change_job(context, spec, id, *change).await
            }
            Self::Drain(node, reason) => {
                commands::drain::drain_nodes(context, spec, &named(node), reason.as_deref()).await
            }
            Self::Resume(node) => commands::drain::resume_nodes(context, spec, &named(node)).await,
        }
    }
}
