//! What the permissions boundary must allow.

use serde_json::Value;

use crate::{
    calls::Need,
    existing::{listed_policies, users_roles},
    policy::{MANAGED_POLICY_SIZE, boundary, needs},
    prelude::*,
};

pub(super) async fn wanted(
    api: &Api,
    spec: &Spec,
    aws: &AwsSpec,
    existing: &Existing,
    findings: &mut Vec<Finding>,
) -> Result<Option<Value>> {
    if !needs(spec, Need::Role) {
        return Ok(None);
    }
    let mut launched = aws.nodes_that_live(&[Life::Template]);
    launched.retain(|_| needs(spec, Need::Steward));
    let (roles, listed) = tokio::try_join!(users_roles(api, &launched), listed_policies(api, aws))?;
    let wanted = boundary::of(spec, aws, &roles, &listed);
    let size = wanted.to_string().len();
    if size > MANAGED_POLICY_SIZE
        && !existing.boundary.as_ref().is_some_and(|it| boundary::covers(&it.document, &wanted))
    {
        let message = format!(
            "the permissions boundary of the cluster's roles would have {size} characters, and IAM allows {MANAGED_POLICY_SIZE}"
        );
        let remedy = format!("{} as `cluster iam-policy --boundary` prints", boundary::SHORTEN);
        findings.push(Finding::error(Code::Unsuitable, message).remedy(remedy));
    }
    Ok(Some(wanted))
}
