//! The IAM policies that follow from a config, and the parts that they share.

pub(crate) mod boundary;
pub(crate) mod operator;
mod printed;

use std::collections::{BTreeSet, HashMap};

use cluster_core::spec::{Backing, BucketAccess, BucketPath, MachineSpec};
use indexmap::IndexMap;
use serde_json::{Value, json};

use crate::{calls::Need, desired::wanted_lustre, prelude::*};

pub use self::printed::iam_policy;
pub(crate) use self::printed::{Printed, look_up_roles};

/// The ARN of the role in each of the user's own profiles, by the profile's name.
pub(crate) type UsersRoles = HashMap<String, String>;
/// Its id, actions, resources and condition.
pub(crate) type Statement = (&'static str, Vec<&'static str>, Value, Value);

pub(crate) const SPOT_SERVICE: &str = "spot.amazonaws.com";
/// The most characters that IAM takes in a managed policy, white space aside.
pub const MANAGED_POLICY_SIZE: usize = 6144;

pub(crate) fn needs(spec: &Spec, need: Need) -> bool {
    let Some(aws) = &spec.aws else { return false };
    let mut backings = spec.storage.values().filter_map(|share| share.backing.as_ref());
    let mut machines = aws.groups.values().map(|group| &group.machine).chain([aws.first.machine()]);
    match need {
        Need::Always => true,
        Need::OwnNetwork => aws.subnet.is_none(),
        Need::ElasticIp => aws.first.has_elastic_ip(),
        Need::Gateway => aws.gateway().is_some(),
        Need::Budget => spec.budget.is_some(),
        Need::Efa => aws.groups.values().any(|group| group.efa),
        Need::Placement => aws.groups.values().any(|group| group.placement_group),
        Need::Snapshot => {
            backings.any(|it| matches!(it, Backing::Ebs(ebs) if ebs.snapshot.is_some()))
        }
        Need::Efs => backings.any(|it| matches!(it, Backing::Efs(_))),
        Need::OwnEfs => backings.any(|it| matches!(it, Backing::Efs(efs) if efs.id.is_none())),
        Need::Role => needs(spec, Need::Steward) || machines.any(has_role),
        Need::Profile => {
            needs(spec, Need::Role) || machines.any(|it| it.instance_profile.is_some())
        }
        Need::UsersProfile => {
            needs(spec, Need::Steward) && machines.any(|it| it.instance_profile.is_some())
        }
        Need::ListedPolicy => machines.any(|it| !it.iam_policies.is_empty()),
        Need::Steward => spec.has_steward() && aws.first.machine().instance_profile.is_none(),
        Need::Elastic => spec.is_elastic(),
        Need::Spot => aws.samples().iter().any(AwsNode::is_spot),
        Need::Logs => spec.ships_logs(),
        Need::Reservation => aws.groups.values().any(|it| it.capacity_reservation.is_some()),
        Need::Lustre => wanted_lustre(spec).next().is_some(),
        Need::OwnLustre => wanted_lustre(spec).any(|(_, it)| it.id.is_none()),
        Need::LustreLinks => wanted_lustre(spec).any(|(_, it)| !it.s3.is_empty()),
        Need::RolePolicy => needs(spec, Need::Steward) || machines.any(|it| !it.buckets.is_empty()),
    }
}

/// Whether the config gives its instances rights, for which a role is made.
pub(crate) fn has_role(machine: &MachineSpec) -> bool {
    !machine.iam_policies.is_empty() || !machine.buckets.is_empty()
}

/// What a role may do in `buckets`. `None` if there are none.
pub(crate) fn bucket_policy(
    buckets: &IndexMap<BucketPath, BucketAccess>,
    partition: &str,
) -> Option<Value> {
    let (mut listed, mut read, mut written) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for (path, access) in buckets {
        let (bucket, keys) = path.as_str().split_once('/').unwrap_or((path.as_str(), ""));
        let rest = if keys.is_empty() || keys.ends_with('/') { "*" } else { "" };
        let objects = format!("arn:{partition}:s3:::{bucket}/{keys}{rest}");
        listed.insert(format!("arn:{partition}:s3:::{bucket}"));
        written.extend((*access == BucketAccess::Write).then(|| objects.clone()));
        read.insert(objects);
    }
    let statements = [
        ("List", vec!["s3:GetBucketLocation", "s3:ListBucket"], json!(listed), Value::Null),
        (
            "Read",
            vec!["s3:GetObject", "s3:GetObjectTagging", "s3:GetObjectVersion"],
            json!(read),
            Value::Null,
        ),
        (
            "Write",
            vec![
                "s3:AbortMultipartUpload",
                "s3:DeleteObject",
                "s3:PutObject",
                "s3:PutObjectTagging",
            ],
            json!(written),
            Value::Null,
        ),
    ];
    (!buckets.is_empty()).then(|| document(statements))
}

/// What the config names for the launch of `nodes`, and what has no tags when EC2 checks a launch.
pub(crate) fn named_for_launch(nodes: &[AwsNode], arn: impl Fn(&str) -> String) -> Vec<String> {
    let machines = || nodes.iter().map(|node| node.machine);
    let groups = || nodes.iter().filter_map(|node| Some(node.group?.1));
    let (reservation_groups, reservations): (Vec<_>, Vec<_>) =
        groups().flat_map(|it| &it.capacity_reservation).partition(|it| it.is_group());
    let named = (groups().flat_map(|it| &it.subnets).map(|id| format!("subnet/{id}")))
        .chain(reservations.iter().map(|id| format!("capacity-reservation/{id}")))
        .chain(reservation_groups.first().map(|_| "capacity-reservation/*".into()))
        // A reservation can be in a placement group of the user's.
        .chain(reservations.first().map(|_| "placement-group/*".into()))
        .chain(
            machines().flat_map(|it| &it.security_groups).map(|id| format!("security-group/{id}")),
        )
        .chain(machines().flat_map(|it| &it.ami).map(|id| format!("image/{id}")))
        .chain(nodes.iter().any(AwsNode::is_spot).then(|| "spot-instances-request/*".into()));
    named.map(|it| arn(&it)).chain(reservation_groups.iter().map(ToString::to_string)).collect()
}

/// The role in a profile of the user's. One that is not `known` is taken to have its profile's name.
pub(crate) fn users_role(profile: &str, known: &UsersRoles, partition: &str) -> Vec<String> {
    let guess = || ["", "*/"].map(|path| format!("arn:{partition}:iam::*:role/{path}{profile}"));
    known.get(profile).map_or_else(|| guess().into(), |arn| vec![arn.clone()])
}

pub(crate) fn pass_to_ec2(roles: impl Iterator<Item = String>, partition: &str) -> Statement {
    let service = match partition {
        "aws-cn" => json!(["ec2.amazonaws.com", "ec2.amazonaws.com.cn"]),
        _ => json!("ec2.amazonaws.com"),
    };
    let condition = json!({ "StringEquals": { "iam:PassedToService": service } });
    ("PassRole", vec!["iam:PassRole"], json!(roles.collect::<BTreeSet<_>>()), condition)
}

/// Volumes are encrypted, and the account's default key or an image's may be a customer's own.
pub(crate) fn through_ec2_keys(region: &str) -> Statement {
    let actions = vec![
        "kms:CreateGrant",
        "kms:Decrypt",
        "kms:DescribeKey",
        "kms:GenerateDataKeyWithoutPlaintext",
        "kms:ReEncrypt*",
    ];
    let via = json!({ "StringLike": { "kms:ViaService": format!("ec2.{region}.amazonaws.com") } });
    ("EncryptVolumes", actions, json!("*"), via)
}

/// Leaves out the statements that have no action or no resource.
pub(crate) fn document(statements: impl IntoIterator<Item = Statement>) -> Value {
    let statements = statements
        .into_iter()
        .filter(|(_, actions, resources, _)| !actions.is_empty() && *resources != json!([]));
    let statements = statements.map(|(id, actions, resource, condition)| {
        let mut statement =
            json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": resource });
        if !condition.is_null() {
            statement["Condition"] = condition;
        }
        statement
    });
    with_statements(statements.collect())
}

fn with_statements(statements: Vec<Value>) -> Value {
    json!({ "Version": "2012-10-17", "Statement": Value::Array(statements) })
}
