//! The permissions boundary of the cluster's roles, and the policies that it must cover.

use aws_sdk_iam::types::{Policy, PolicyScopeType};
use indexmap::IndexSet;
use serde_json::Value;

use super::iam::{decode, iam_path};
use crate::{policy::boundary, prelude::*};

pub(crate) struct Boundary {
    pub(crate) arn: String,
    pub(crate) document: Value,
    /// `up` has made it, and not an administrator by hand.
    pub(crate) is_ours: bool,
}

/// With the document that is in force. `None` if there is no such policy.
async fn policy(api: &Api, arn: &str) -> Result<Option<(Policy, Value)>> {
    let found = async {
        let Some(policy) = call!(GetPolicy, api.iam.get_policy().policy_arn(arn)).await?.policy
        else {
            return Ok(None);
        };
        let request = api.iam.get_policy_version().policy_arn(arn);
        let request = request.set_version_id(policy.default_version_id.clone());
        let version = call!(GetPolicyVersion, request).await?.policy_version;
        Ok(version.and_then(|it| decode(it.document()?)).map(|document| (policy, document)))
    };
    unless(found.await, Refusal::is_not_found)
}

/// Whoever may not look finds none, so `down` needs no rights for it.
pub(super) async fn boundary(api: &Api, cluster: &ClusterName) -> Result<Option<Boundary>> {
    let path = iam_path(&api.region, cluster);
    let end = format!(":policy{path}{}", boundary::name(&api.region, cluster));
    let found = async {
        let request = api.iam.list_policies().scope(PolicyScopeType::Local).path_prefix(&path);
        let listed = pages!(ListPolicies, request, policies, marker => set_marker).await?;
        let Some(arn) = listed.into_iter().filter_map(|it| it.arn).find(|it| it.ends_with(&end))
        else {
            return Ok(None);
        };
        Ok(policy(api, &arn).await?.map(|(about, document)| {
            let is_ours = about.tags().iter().any(|it| it.key() == tags::NAME);
            Boundary { arn, document, is_ours }
        }))
    };
    unless(found.await, Refusal::is_denied)
}

/// The documents of the config's `iam_policies`.
pub(crate) async fn listed_policies(api: &Api, aws: &AwsSpec) -> Result<Vec<Value>> {
    let nodes = aws.samples();
    let arns: IndexSet<_> = nodes.iter().flat_map(|it| &it.machine.iam_policies).collect();
    let mut documents = Vec::new();
    for arn in arns {
        let (_, document) = policy(api, arn.as_str()).await?.ok_or_else(|| {
            Finding::error(Code::NotInAccount, format!("there is no policy {arn}"))
                .remedy("correct it in `iam_policies`")
        })?;
        documents.push(document);
    }
    Ok(documents)
}
