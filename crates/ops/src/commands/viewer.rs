//! Who the person who logged in is to the cluster.

use serde::Serialize;

use crate::{
    prelude::*,
    session::{Session, context::Context},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Viewer {
    pub user: String,
    /// Whether they can become root on the controller.
    pub is_admin: bool,
    /// Whether Slurm lets them change other people's jobs.
    pub is_operator: bool,
}

/// Finds out who has logged in to the controller, or to a login node.
pub async fn viewer(context: &Context<'_>, spec: &Spec) -> Result<Viewer> {
    let host = Session::new(context, spec).connect_to_slurm().await?;
    let doing = "asking who you are";
    let answer =
        host.query_as(Privilege::LoginUser, doing, calls::job_records::show_viewer()).await?;
    let is_admin = answer.section("may-have-sudo").is_some()
        && match host.query(doing, calls::job_records::show_uid()).await {
            Ok(answer) => answer.text("uid") == "0",
            Err(finding) if finding.code == Code::NoSudo => false,
            Err(finding) => return Err(finding),
        };
    let is_operator = is_admin || ["Operator", "Administrator"].contains(&answer.text("level"));
    Ok(Viewer { user: answer.text("user").into(), is_admin, is_operator })
}
