//! The permissions boundary of the cluster's roles. An operator's own policy can't change it.

use aws_sdk_iam::types::PolicyVersion;
use serde_json::Value;

use super::{Build, Removal};
use crate::{
    error::Error,
    existing::{Boundary, iam_path},
    policy::{MANAGED_POLICY_SIZE, boundary},
    prelude::*,
    tags::Tags,
};

const WHAT: &str = "permissions boundary";
/// IAM keeps five versions of a policy, with the one that is in force.
const MOST_OLD_VERSIONS: usize = 4;

/// Deletes the oldest of the versions that are not in force, until `keep` are left.
async fn trim_versions(api: &Api, arn: &str, keep: usize) -> Result<()> {
    let request = api.iam.list_policy_versions().policy_arn(arn);
    let mut old = pages!(ListPolicyVersions, request, versions, marker => set_marker).await?;
    old.retain(|it| !it.is_default_version());
    old.sort_by_key(|it: &PolicyVersion| it.create_date);
    for version in old.into_iter().rev().skip(keep) {
        let request = api.iam.delete_policy_version().policy_arn(arn);
        let deleted = order!(DeletePolicyVersion, request.set_version_id(version.version_id));
        unless(deleted.await, Refusal::is_not_found)?;
    }
    Ok(())
}

/// `command` does what was denied, given the file boundary.json.
fn for_an_admin(error: Error, message: &str, command: &str) -> Error {
    if !error.is(Refusal::is_denied) {
        return error;
    }
    let remedy = format!(
        "ask an administrator of the account to run `cluster iam-policy --boundary >boundary.json` \
         and `{command}`, and to give you the policy that `cluster iam-policy` now prints"
    );
    Finding::error(Code::AccessDenied, message).remedy(remedy).into()
}

impl Build<'_> {
    /// Returns whether the roles can have all their rights.
    pub(super) async fn boundary(&self) -> Result<bool> {
        match (&self.desired.boundary, &self.existing.boundary) {
            (Some(wanted), None) => self.create_boundary(wanted).await.map(|()| false),
            (Some(wanted), Some(found)) if !boundary::covers(&found.document, wanted) => {
                self.widen_boundary(found, wanted).await.map(|()| false)
            }
            _ => Ok(true),
        }
    }

    async fn create_boundary(&self, wanted: &Value) -> Result<()> {
        let (region, name) = (&self.api.region, &self.spec.name);
        // The cluster's id is not agreed on before there is a key pair.
        let tags = Tags::of_user(self.aws).with(tags::NAME, name);
        let request = (self.api.iam.create_policy())
            .path(iam_path(region, name))
            .policy_name(boundary::name(region, name))
            .policy_document(wanted.to_string())
            .set_tags(tags.iam());
        let create = |()| order!(CreatePolicy, request);
        let made = self.work.change(self.change(Action::Create, WHAT), Some(()), create).await;
        made.map_err(|error| {
            let message =
                "the cluster's roles need a permissions boundary, and you may not make it";
            for_an_admin(error, message, &boundary::create_command(region, name))
        })
    }

    /// What it allows stays, because the running cluster needs that until this run has succeeded.
    async fn widen_boundary(&self, found: &Boundary, wanted: &Value) -> Result<()> {
        let (api, arn) = (self.api, found.arn.as_str());
        let mut text = boundary::widened(&found.document, wanted).to_string();
        if text.len() > MANAGED_POLICY_SIZE && found.is_ours {
            text = wanted.to_string();
        }
        let widen = |()| async move {
            trim_versions(api, arn, MOST_OLD_VERSIONS - 1).await?;
            let request = api.iam.create_policy_version().policy_arn(arn).set_as_default(true);
            order!(CreatePolicyVersion, request.policy_document(text)).await
        };
        let made = self.work.change(self.change(Action::Update, WHAT), Some(()), widen).await;
        made.map_err(|error| {
            let message = "the config needs more than the permissions boundary of the cluster's roles allows, and you may not change the boundary";
            let command = format!(
                "aws iam create-policy-version --policy-arn {arn} --set-as-default --policy-document file://boundary.json"
            );
            for_an_admin(error, message, &command)
        })
    }
}

impl Removal<'_> {
    /// It costs nothing, so it stays if we may not delete it, or if someone else's role has it.
    pub(super) async fn boundary(&self) -> Result<()> {
        let going = self.existing.boundary.as_ref();
        let Some(Boundary { arn, .. }) =
            going.filter(|it| it.is_ours && !self.keep.contains(&it.arn))
        else {
            return Ok(());
        };
        if !self.work.is_dry() {
            // While the roles are being removed, there is another pass.
            if !self.existing.roles.is_empty() {
                return Ok(());
            }
            let delete = async {
                trim_versions(self.api, arn, 0).await?;
                order!(DeletePolicy, self.api.iam.delete_policy().policy_arn(arn)).await
            };
            if !unless(delete.await.map(|()| true), |why| why.is_denied() || why.is_early())? {
                return Ok(());
            }
        }
        // Only to report it: `change` would insist on a removal that is refused.
        self.work.change(self.removal(WHAT), Some(()), |()| async { Ok(()) }).await
    }
}
