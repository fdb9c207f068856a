//! `usage --disk`. It reads what the host's own service has counted.

use cluster_playbook::features::disk_use::report::{self, DiskUse};
use serde::Serialize;

use crate::{
    prelude::*,
    session::{Session, context::Context, report::Report},
};

#[derive(Debug, Serialize)]
pub struct DiskUsage {
    pub disk: Vec<DiskUse>,
}

pub async fn disk_usage(context: &Context<'_>, spec: &Spec) -> Report<Option<DiskUsage>> {
    Session::run(context, spec, async |session| {
        let host = session.connect_to_slurm().await?;
        let script = Script::of(calls::guards::require_disk_report())
            .call(calls::guards::show_disk_report("report"));
        let answer = host.query_as(Privilege::LoginUser, "reading who uses what", script).await?;
        let Some(text) = answer.section("disk-report") else {
            let finding = Finding::error(
                Code::DiskUseUnknown,
                "the service cluster-disks, which counts people's files, is not running",
            );
            return Err(finding.on(&host.label).remedy("ask an admin to run `cluster up`").into());
        };
        let report = report::Report::parse(text);
        session.found(report.findings());
        Ok(Some(DiskUsage { disk: report.uses }))
    })
    .await
}
