//! The one place that knows which providers there are.

use async_trait::async_trait;
use cluster_core::{
    model::finding::Result,
    sites::provider::{Clouds, Provider},
    spec::{AwsSpec, Spec},
};
use cluster_onprem_ssh::ExistingMachines;

use crate::output::Console;

pub(crate) use self::aws::{
    controller_policy, iam_policy, list, object, provider_for_steward, secret,
};

/// The provider of the controller's site, and that of a hybrid cluster's cloud.
pub(crate) async fn providers(
    spec: &Spec,
    console: &Console,
) -> Result<(Box<dyn Provider>, Option<Box<dyn Provider>>)> {
    match &spec.aws {
        Some(aws) if spec.is_hybrid() => {
            Ok((Box::new(ExistingMachines), Some(aws::provider(spec, aws, console).await?)))
        }
        Some(aws) => Ok((aws::provider(spec, aws, console).await?, None)),
        None => Ok((Box::new(ExistingMachines), None)),
    }
}

#[async_trait]
impl Clouds for Console {
    async fn provider(&self, spec: &Spec) -> Result<Box<dyn Provider>> {
        let (first, cloud) = providers(spec, self).await?;
        Ok(cloud.unwrap_or(first))
    }
}

#[cfg(feature = "aws")]
mod aws {
    use std::sync::Arc;

    use cluster_aws::Aws;
    pub(crate) use cluster_aws::{controller_policy, iam_policy, object, secret};
    use cluster_core::{sites::provider::Listing, spec::Region};
    use cluster_onprem_ssh::KeyFiles;

    use super::{AwsSpec, Console, Provider, Result, Spec};

    pub(super) async fn provider(
        spec: &Spec,
        aws: &AwsSpec,
        console: &Console,
    ) -> Result<Box<dyn Provider>> {
        let operator = Arc::new(console.clone());
        Ok(Box::new(Aws::new(&spec.name, &aws.region, Arc::new(KeyFiles), operator).await?))
    }

    pub(crate) async fn provider_for_steward(spec: &Spec) -> Result<Box<dyn Provider>> {
        let (keyring, operator) = (Arc::new(KeyFiles), Arc::new(crate::output::StewardLog));
        Ok(Box::new(Aws::on_controller(spec, keyring, operator).await?))
    }

    pub(crate) async fn list(region: Option<&Region>) -> Result<Vec<Listing>> {
        cluster_aws::list(region).await
    }
}

#[cfg(not(feature = "aws"))]
mod aws {
    use cluster_core::{
        model::finding::{Code, Finding},
        sites::provider::Listing,
        spec::{Region, S3Url, SecretArn},
    };

    use super::{AwsSpec, Console, Provider, Result, Spec};

    fn left_out<T>() -> Result<T> {
        Err(Finding::error(
            Code::NotSupportedYet,
            "this `cluster` was built without the feature `aws`",
        ))
    }

    pub(super) async fn provider(_: &Spec, _: &AwsSpec, _: &Console) -> Result<Box<dyn Provider>> {
        left_out()
    }

    pub(crate) async fn provider_for_steward(_: &Spec) -> Result<Box<dyn Provider>> {
        left_out()
    }

    pub(crate) async fn controller_policy(
        _: Option<&Spec>,
    ) -> Result<(serde_json::Value, Vec<String>)> {
        left_out()
    }

    pub(crate) async fn list(_: Option<&Region>) -> Result<Vec<Listing>> {
        left_out()
    }

    pub(crate) async fn object(_: &S3Url, _: Option<&Region>) -> Result<Vec<u8>> {
        left_out()
    }

    pub(crate) async fn secret(_: &SecretArn) -> Result<secrecy::SecretString> {
        left_out()
    }

    pub(crate) async fn iam_policy(
        _: Option<&Spec>,
        _: bool,
    ) -> Result<(serde_json::Value, Vec<String>)> {
        left_out()
    }
}
