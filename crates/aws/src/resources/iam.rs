//! A role and an instance profile of the same name for each pool that has `iam_policies` or `buckets`.

use std::collections::BTreeMap;

use aws_sdk_ec2::types::{IamInstanceProfileSpecification, Instance};

use super::{Build, Removal};
use crate::{
    api::partition,
    calls::Need,
    controller_policy,
    existing::{BUCKETS_POLICY, Role, STEWARD_POLICY, iam_path, users_roles},
    policy::{SPOT_SERVICE, bucket_policy, has_role, needs},
    prelude::*,
};

const TRUST: &str = r#"{"Version":"2012-10-17","Statement":[{"Effect":"Allow","Principal":{"Service":"ec2.amazonaws.com"},"Action":"sts:AssumeRole"}]}"#;

pub(super) fn profile_of(instance: &Instance) -> Option<&str> {
    instance.iam_instance_profile()?.arn()?.rsplit('/').next()
}

fn delete_policy(api: &Api, role: &str, policy: &str) -> impl Future<Output = Result<()>> + use<> {
    order!(DeleteRolePolicy, api.iam.delete_role_policy().role_name(role).policy_name(policy))
}

impl Build<'_> {
    pub(super) fn role_name(&self, node: &AwsNode) -> Option<String> {
        let is_steward = node.group.is_none() && needs(self.spec, Need::Steward);
        (is_steward || has_role(node.machine)).then(|| self.unique_name(node.pool()))
    }

    pub(super) fn profile_name(&self, node: &AwsNode) -> Option<String> {
        node.machine
            .instance_profile
            .as_ref()
            .map(ToString::to_string)
            .or_else(|| self.role_name(node))
    }

    /// The profile that `node` is to have, if any. The outer `None` is for one that is not ready.
    pub(super) fn profile(
        &self,
        node: &AwsNode,
    ) -> Option<Option<IamInstanceProfileSpecification>> {
        let is_ready = self.role_name(node).filter(|_| !self.api.is_steward).is_none_or(|name| {
            self.existing.profiles.iter().any(|profile| {
                profile.instance_profile_name() == name && !profile.roles().is_empty()
            })
        });
        is_ready.then(|| {
            self.profile_name(node)
                .map(|name| IamInstanceProfileSpecification::builder().name(name).build())
        })
    }

    pub(super) async fn roles(&self) -> Result<()> {
        let nodes = self.aws.samples();
        let pools: BTreeMap<_, _> =
            nodes.iter().filter_map(|node| Some((self.role_name(node)?, node))).collect();
        for (name, node) in pools {
            self.role(&name, node).await?;
        }
        // It is granted only once the controller guards its credentials, and taken before that ends.
        match needs(self.spec, Need::Steward) {
            true if self.work.is_dry() => self.grant_controller_role().await,
            true => Ok(()),
            false => self.revoke_controller_role().await,
        }
    }

    pub(crate) async fn grant_controller_role(&self) -> Result<()> {
        let (iam, name) = (&self.api.iam, self.unique_name(self.aws.first.name()));
        let role = self.existing.roles.iter().find(|role| role.name == name);
        if !needs(self.spec, Need::Steward) {
            return Ok(());
        }
        let roles = users_roles(self.api, &self.aws.nodes_that_live(&[Life::Template])).await?;
        let wanted = controller_policy::of(self.spec, self.aws, &roles);
        if role.and_then(|it| it.inline.get(STEWARD_POLICY)) == Some(&wanted) {
            return Ok(());
        }
        let put = |()| async move {
            let request = iam.put_role_policy().role_name(name).policy_name(STEWARD_POLICY);
            order!(PutRolePolicy, request.policy_document(wanted.to_string())).await
        };
        self.work
            .change(
                self.change(Action::Update, format!("{}'s rights", self.aws.first.name())),
                self.once_bounded(role),
                put,
            )
            .await
    }

    /// EC2 launches spot instances with a role of its own, which an account has only once someone has made it.
    pub(super) async fn spot_role(&self) -> Result<()> {
        if !self.existing.lacks_spot_role {
            return Ok(());
        }
        let request = self.api.iam.create_service_linked_role().aws_service_name(SPOT_SERVICE);
        let change = self.change(Action::Create, "EC2's own role for spot instances");
        self.work.change(change, Some(()), |()| order!(CreateServiceLinkedRole, request)).await
    }

    async fn buckets(&self, name: &str, node: &AwsNode<'_>, role: Option<&Role>) -> Result<()> {
        let change = |action| self.change(action, format!("rights in S3 for {}", node.pool()));
        match bucket_policy(&node.machine.buckets, partition(&self.api.region)) {
            wanted if wanted.as_ref() == role.and_then(|it| it.inline.get(BUCKETS_POLICY)) => {
                Ok(())
            }
            Some(wanted) => {
                let request =
                    self.api.iam.put_role_policy().role_name(name).policy_name(BUCKETS_POLICY);
                let put = |()| order!(PutRolePolicy, request.policy_document(wanted.to_string()));
                self.work.change(change(Action::Update), self.once_bounded(role), put).await
            }
            None => {
                self.work
                    .change(change(Action::Remove), Some(()), |()| {
                        delete_policy(self.api, name, BUCKETS_POLICY)
                    })
                    .await
            }
        }
    }

    fn boundary_arn(&self) -> Option<&str> {
        self.existing.boundary.as_ref().map(|it| it.arn.as_str())
    }

    /// For a change's `needs`: an operator may give rights only to a role that has the boundary.
    fn once_bounded(&self, role: Option<&Role>) -> Option<()> {
        (role?.boundary.as_deref()? == self.boundary_arn()?).then_some(())
    }

    async fn revoke_controller_role(&self) -> Result<()> {
        for role in
            self.existing.roles.iter().filter(|role| role.inline.contains_key(STEWARD_POLICY))
        {
            let delete = |name| delete_policy(self.api, name, STEWARD_POLICY);
            self.work
                .change(
                    self.change(Action::Remove, "controller's rights"),
                    Some(&*role.name),
                    delete,
                )
                .await?;
        }
        Ok(())
    }

    async fn role(&self, name: &str, node: &AwsNode<'_>) -> Result<()> {
        let (iam, work, pool) = (&self.api.iam, self.work, node.pool());
        let (path, tags) = (iam_path(&self.api.region, &self.spec.name), self.tags(pool));
        let role = self.existing.roles.iter().find(|role| role.name == name);
        let profile =
            self.existing.profiles.iter().find(|profile| profile.instance_profile_name() == name);
        if role.is_none() {
            let request =
                iam.create_role().role_name(name).path(&path).assume_role_policy_document(TRUST);
            let change = self.change(Action::Create, format!("IAM role for {pool}"));
            work.change(change, self.key_pair_id().and(self.boundary_arn()), |boundary| {
                order!(CreateRole, request.permissions_boundary(boundary).set_tags(tags.iam()))
            })
            .await?;
        } else if self.once_bounded(role).is_none() {
            let request = iam.put_role_permissions_boundary().role_name(name);
            let change = self.change(Action::Attach, format!("permissions boundary for {pool}"));
            work.change(change, self.boundary_arn(), |boundary| {
                order!(PutRolePermissionsBoundary, request.permissions_boundary(boundary))
            })
            .await?;
        }
        if profile.is_none() {
            let request = iam.create_instance_profile().instance_profile_name(name).path(&path);
            let change = self.change(Action::Create, format!("instance profile for {pool}"));
            work.change(change, self.key_pair_id(), |_| {
                order!(CreateInstanceProfile, request.set_tags(tags.iam()))
            })
            .await?;
        }
        if profile.is_none_or(|profile| profile.roles().is_empty()) {
            let request =
                iam.add_role_to_instance_profile().instance_profile_name(name).role_name(name);
            let change = self.change(Action::Attach, format!("IAM role for {pool}"));
            work.change(change, role.and(profile).map(drop), |()| {
                order!(AddRoleToInstanceProfile, request)
            })
            .await?;
        }
        self.buckets(name, node, role).await?;
        let attached = role.map(|role| role.policies.as_slice()).unwrap_or_default();
        let wanted: Vec<_> = node.machine.iam_policies.iter().map(ToString::to_string).collect();
        let policy = |action, arn| self.change(action, format!("policy {arn} for {pool}"));
        for arn in wanted.iter().filter(|arn| !attached.contains(arn)) {
            let request = iam.attach_role_policy().role_name(name).policy_arn(arn);
            let attach = |()| order!(AttachRolePolicy, request);
            work.change(policy(Action::Attach, arn), self.once_bounded(role), attach).await?;
        }
        for arn in attached.iter().filter(|arn| !wanted.contains(arn)) {
            let request = iam.detach_role_policy().role_name(name).policy_arn(arn);
            work.change(policy(Action::Detach, arn), Some(()), |()| {
                order!(DetachRolePolicy, request)
            })
            .await?;
        }
        Ok(())
    }
}

impl Removal<'_> {
    pub(super) async fn roles(&self) -> Result<()> {
        let (iam, existing) = (&self.api.iam, self.existing);
        let gone = |result| unless(result, Refusal::is_not_found);
        for profile in existing
            .profiles
            .iter()
            .filter(|profile| !self.keep.contains(profile.instance_profile_name()))
        {
            let name = profile.instance_profile_name();
            let is_unused =
                existing.present_instances().all(|instance| profile_of(instance) != Some(name));
            let delete = |name| async move {
                for role in profile.roles() {
                    let request =
                        iam.remove_role_from_instance_profile().instance_profile_name(name);
                    gone(
                        order!(RemoveRoleFromInstanceProfile, request.role_name(role.role_name()))
                            .await,
                    )?;
                }
                order!(
                    DeleteInstanceProfile,
                    iam.delete_instance_profile().instance_profile_name(name)
                )
                .await
            };
            self.work
                .change(
                    self.removal(format!("instance profile {name}")),
                    is_unused.then_some(name),
                    delete,
                )
                .await?;
        }
        for role in existing.roles.iter().filter(|role| !self.keep.contains(&role.name)) {
            let name = role.name.as_str();
            let is_unused =
                existing.profiles.iter().all(|profile| profile.instance_profile_name() != name);
            let delete = |name| async move {
                for arn in &role.policies {
                    gone(
                        order!(
                            DetachRolePolicy,
                            iam.detach_role_policy().role_name(name).policy_arn(arn)
                        )
                        .await,
                    )?;
                }
                for policy in role.inline.keys() {
                    gone(delete_policy(self.api, name, policy).await)?;
                }
                order!(DeleteRole, iam.delete_role().role_name(name)).await
            };
            self.work
                .change(self.removal(format!("IAM role {name}")), is_unused.then_some(name), delete)
                .await?;
        }
        Ok(())
    }
}
