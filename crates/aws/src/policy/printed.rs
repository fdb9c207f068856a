//! `cluster iam-policy`. It asks AWS only about the profiles and policies that the config names.

use cluster_core::model::finding::Result;
use indexmap::IndexSet;
use serde_json::Value;

use super::{MANAGED_POLICY_SIZE, UsersRoles, boundary, needs, operator};
use crate::{
    calls::Need,
    existing::{listed_policies, users_roles},
    prelude::*,
};

/// A policy, and what to tell whoever asked for it.
pub(crate) type Printed = (Value, Vec<String>);

/// The policy that an operator needs for the cluster of `spec`, or else the permissions boundary of
/// its roles; and notes on its use. With no spec, the operator's policy is for any cluster.
pub async fn iam_policy(spec: Option<&Spec>, is_boundary: bool) -> Result<(Value, Vec<String>)> {
    let aws = spec.and_then(|spec| spec.aws.as_ref());
    let (roles, mut notes) = match aws {
        Some(aws) => look_up_roles(aws).await,
        None => Default::default(),
    };
    let policy = if is_boundary {
        let (spec, aws) =
            spec.zip(aws).filter(|(spec, _)| needs(spec, Need::Role)).ok_or_else(|| {
                Finding::error(
                    Code::Usage,
                    "only a config for which `up` makes an IAM role needs a permissions boundary",
                )
            })?;
        let listed = match needs(spec, Need::ListedPolicy) {
            true => listed_policies(&Api::new(Some(&aws.region)).await?, aws).await?,
            false => Vec::new(),
        };
        notes.push(format!(
            "Save this as boundary.json, and run `{}`. Attach it to nobody.",
            boundary::create_command(&aws.region, &spec.name)
        ));
        boundary::of(spec, aws, &roles, &listed)
    } else {
        notes.push("Save this as a managed policy (`aws iam create-policy`) and attach it. It is too long for a user's inline policy.".into());
        if spec.is_none_or(|spec| needs(spec, Need::Role)) {
            notes.push("The cluster's roles also need a permissions boundary, which `cluster iam-policy --boundary` prints.".into());
        }
        operator::of(spec, &roles)
    };
    let size = policy.to_string().len();
    if size > MANAGED_POLICY_SIZE {
        let remedy = if is_boundary {
            boundary::SHORTEN
        } else {
            "split its statements over two managed policies"
        };
        notes.push(format!(
            "It has {size} characters, but a managed policy can have at most {MANAGED_POLICY_SIZE}: {remedy}."
        ));
    }
    Ok((policy, notes))
}

/// Whoever has no credentials yet gets a policy all the same, and a note.
pub(crate) async fn look_up_roles(aws: &AwsSpec) -> (UsersRoles, Vec<String>) {
    let nodes = aws.samples();
    let mut unknown: IndexSet<_> =
        nodes.iter().flat_map(|it| &it.machine.instance_profile).collect();
    let mut roles = UsersRoles::new();
    if !unknown.is_empty()
        && let Ok(api) = Api::new(Some(&aws.region)).await
    {
        roles = users_roles(&api, &nodes).await.unwrap_or_default();
    }
    unknown.retain(|it| !roles.contains_key(it.as_str()));
    let note = (!unknown.is_empty()).then(|| {
        format!(
            "AWS did not tell which role is in the instance profile {}. If the role has another name than its profile, correct the name under `iam:PassRole`.",
            join(unknown, " or ")
        )
    });
    (roles, Vec::from_iter(note))
}
