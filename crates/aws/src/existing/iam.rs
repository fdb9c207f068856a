//! The cluster's roles and profiles.

use std::{collections::BTreeMap, fmt::Display};

use aws_sdk_iam::types::InstanceProfile;
use percent_encoding::percent_decode_str;

use crate::{
    policy::{SPOT_SERVICE, UsersRoles},
    prelude::*,
};

pub(crate) struct Role {
    pub(crate) name: String,
    /// The ARN of its permissions boundary.
    pub(crate) boundary: Option<String>,
    pub(crate) policies: Vec<String>,
    /// Those of the next two that it has.
    pub(crate) inline: BTreeMap<&'static str, serde_json::Value>,
}

pub(crate) const STEWARD_POLICY: &str = "steward";
pub(crate) const BUCKETS_POLICY: &str = "buckets";

/// IAM lists no tags, so there the path tells what is ours.
pub(crate) fn iam_path(region: impl Display, name: impl Display) -> String {
    format!("/cluster/{region}/{name}/")
}

pub(super) async fn identities(
    api: &Api,
    name: &ClusterName,
) -> Result<(Vec<Role>, Vec<InstanceProfile>)> {
    let (iam, path) = (&api.iam, iam_path(&api.region, name));
    let (mut found, mut profiles) = tokio::try_join!(
        pages!(ListRoles, iam.list_roles().path_prefix(&path), roles, marker => set_marker),
        pages!(ListInstanceProfiles, iam.list_instance_profiles().path_prefix(&path), instance_profiles, marker => set_marker),
    )?;
    found.retain(|role| role.path() == path);
    profiles.retain(|profile| profile.path() == path);
    let roles = futures::future::try_join_all(found.into_iter().map(|it| role(api, it.role_name)));
    Ok((roles.await?, profiles))
}

async fn role(api: &Api, name: String) -> Result<Role> {
    let request = api.iam.list_attached_role_policies().role_name(&name);
    let attached =
        pages!(ListAttachedRolePolicies, request, attached_policies, marker => set_marker);
    let attached = unless(attached.await, Refusal::is_not_found)?;
    let policies = attached.into_iter().filter_map(|policy| policy.policy_arn).collect();
    let is_controllers = super::FIRST_NAMES.iter().any(|it| name.ends_with(&format!("-{it}")));
    let mut inline = BTreeMap::new();
    for policy in [BUCKETS_POLICY].into_iter().chain(is_controllers.then_some(STEWARD_POLICY)) {
        let request = api.iam.get_role_policy().role_name(&name).policy_name(policy);
        let reply = call!(GetRolePolicy, request).await.map(|reply| reply.policy_document);
        let text = unless(reply, |why| why.is_not_found() || why.is_denied())?;
        inline.extend(decode(&text).map(|it| (policy, it)));
    }
    // A listing leaves the boundary out.
    let reply = call!(GetRole, api.iam.get_role().role_name(&name)).await;
    let boundary = reply.map(|it| it.role?.permissions_boundary?.permissions_boundary_arn);
    let boundary = unless(boundary, |why| why.is_not_found() || why.is_denied())?;
    Ok(Role { name, boundary, policies, inline })
}

/// A policy document, as IAM returns it.
pub(super) fn decode(text: &str) -> Option<serde_json::Value> {
    serde_json::from_str(&percent_decode_str(text).decode_utf8_lossy()).ok()
}

/// CloudFormation, for one, gives a role and its profile different names.
pub(crate) async fn users_roles(api: &Api, nodes: &[AwsNode<'_>]) -> Result<UsersRoles> {
    let mut roles = UsersRoles::new();
    for name in nodes.iter().flat_map(|node| &node.machine.instance_profile) {
        let request = api.iam.get_instance_profile().instance_profile_name(name.as_str());
        let found = call!(GetInstanceProfile, request).await.map(|it| it.instance_profile);
        let profile = unless(found, Refusal::is_not_found)?;
        let role = profile.and_then(|it| it.roles.into_iter().next());
        roles.extend(role.map(|role| (name.to_string(), role.arn)));
    }
    Ok(roles)
}

/// Whether EC2's own role for spot instances is missing. Whoever may not look is taken to have it.
pub(super) async fn lacks_spot_role(api: &Api) -> Result<bool> {
    let request = api.iam.list_roles().path_prefix(format!("/aws-service-role/{SPOT_SERVICE}/"));
    let found = pages!(ListServiceRoles, request, roles, marker => set_marker).await;
    unless(found.map(|it| it.is_empty()), Refusal::is_denied)
}
