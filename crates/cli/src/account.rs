//! `iam-policy` and `list`, which are about an AWS account and can do without a config.

use cluster_core::sites::provider::Listing;
use cluster_core::{
    model::finding::{Finding, Result},
    spec::{Backend, Region, Spec},
};
use cluster_ops::session::report::Report;
use serde::Serialize;

use crate::{
    args::Global,
    backend, config,
    output::{Console, summary},
};

#[derive(Serialize)]
struct Clusters {
    clusters: Vec<Listing>,
}

/// `None` if there is none for AWS.
fn aws_spec(global: &Global, console: &Console) -> Result<Option<Spec>> {
    if global.config.is_none() && !global.config_path().exists() {
        return Ok(None);
    }
    if let Some(spec) = config::load(global, global.backend, console)?.spec.filter(Spec::is_hybrid)
    {
        return Ok(Some(spec));
    }
    let loaded = config::load(global, Some(Backend::Aws), console)?;
    match loaded.findings.into_iter().find(Finding::is_error) {
        Some(_) if config::load(global, None, console)?.spec.is_some_and(|s| s.aws.is_none()) => {
            Ok(None)
        }
        Some(finding) => Err(finding),
        None => Ok(loaded.spec),
    }
}

pub(crate) async fn iam_policy(
    is_controllers: bool,
    is_boundary: bool,
    global: &Global,
    console: &Console,
) -> Result<u8> {
    let spec = aws_spec(global, console)?;
    let (policy, notes) = match is_controllers {
        true => backend::controller_policy(spec.as_ref()).await?,
        false => backend::iam_policy(spec.as_ref(), is_boundary).await?,
    };
    for note in notes {
        console.note(&note);
    }
    Ok(console.finish_with(&policy))
}

pub(crate) async fn list(
    region: Option<&Region>,
    global: &Global,
    console: &Console,
) -> Result<u8> {
    let region = match region {
        Some(region) => Some(region.clone()),
        None => aws_spec(global, console)?.and_then(|spec| Some(spec.aws?.region)),
    };
    let report =
        Report::<()>::default().with(Clusters { clusters: backend::list(region.as_ref()).await? });
    Ok(console.finish(&report, |it| summary::clusters(&it.result.clusters)))
}
