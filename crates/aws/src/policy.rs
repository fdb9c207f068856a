//! `cluster iam-policy`: the least that an operator needs.

use std::collections::BTreeSet;

use cluster_core::spec::{AwsNode, Backing, Location, PasswordSource, Share, Spec};
use serde_json::{Value, json};

use crate::{
    api::partition,
    calls::{Call, Need, Scope},
    tags,
};

pub(crate) const SPOT_SERVICE: &str = "spot.amazonaws.com";

pub(crate) fn needs(spec: &Spec, need: Need) -> bool {
    let Some(aws) = &spec.aws else { return false };
    let mut backings = spec.storage.values().filter_map(|share| share.backing.as_ref());
    let mut machines =
        aws.groups.values().map(|group| &group.machine).chain([&aws.controller.machine]);
    match need {
        Need::Always => true,
        Need::OwnNetwork => aws.subnet.is_none(),
        Need::ElasticIp => aws.controller.elastic_ip,
        Need::Efa => aws.groups.values().any(|group| group.efa),
        Need::Placement => aws.groups.values().any(|group| group.placement_group),
        Need::Snapshot => {
            backings.any(|it| matches!(it, Backing::Ebs(ebs) if ebs.snapshot.is_some()))
        }
        Need::Efs => backings.any(|it| matches!(it, Backing::Efs(_))),
        Need::OwnEfs => backings.any(|it| matches!(it, Backing::Efs(efs) if efs.id.is_none())),
        Need::Role => needs(spec, Need::Steward) || machines.any(|it| !it.iam_policies.is_empty()),
        Need::Profile => {
            needs(spec, Need::Role) || machines.any(|it| it.instance_profile.is_some())
        }
        Need::Steward => spec.has_steward() && aws.controller.machine.instance_profile.is_none(),
        Need::Elastic => spec.is_elastic(),
        Need::Spot => aws.samples().iter().any(AwsNode::is_spot),
        Need::Logs => spec.ships_logs(),
    }
}

fn borrowed_volume(share: &Share) -> Option<&str> {
    match &share.backing {
        Some(Backing::Ebs(ebs)) => ebs.id.as_ref().map(AsRef::as_ref),
        _ => None,
    }
}

/// The ARNs of the objects and the secrets in the config.
fn named(spec: &Spec, partition: &str) -> BTreeSet<String> {
    let objects = spec.locations().into_iter().filter_map(|location| match location {
        Location::S3(url) => {
            Some(url.as_str().replacen("s3://", &format!("arn:{partition}:s3:::"), 1))
        }
        _ => None,
    });
    let secrets = spec.password_sources().filter_map(|source| match source {
        PasswordSource::SecretArn(arn) => Some(arn.to_string()),
        _ => None,
    });
    objects.chain(secrets).collect()
}

/// Volumes are encrypted, and the account's default key or an image's may be a customer's own.
pub(crate) fn through_ec2_keys(region: &str) -> (&'static str, Vec<&'static str>, Value, Value) {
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

/// The IAM policy that an operator needs for the cluster of `spec`. With no spec, it is for any
/// cluster whose config names no object or secret.
pub fn iam_policy(spec: Option<&Spec>) -> Value {
    let aws = spec.and_then(|spec| spec.aws.as_ref());
    let wanted = |need| spec.is_none_or(|spec| needs(spec, need));
    let actions = |scope| -> Vec<&str> {
        let calls =
            Call::ALL.iter().filter(|(_, its_scope, need)| *its_scope == scope && wanted(*need));
        calls.map(|(call, ..)| call.action()).collect()
    };
    let name = spec.map_or("*", |spec| spec.name.as_str());
    let region = aws.map_or("*", |aws| aws.region.as_str());
    let partition = aws.map_or("*", |aws| partition(&aws.region));
    let iam = format!("arn:{partition}:iam::*");
    let ours = |kind| format!("{iam}:{kind}/cluster/{region}/{name}/*");
    let here = json!({ "aws:RequestedRegion": region });
    let with_tag = |key: &str| json!({ "StringLike": { "aws:RequestedRegion": region, format!("aws:{key}/{}", tags::NAME): name } });
    let only_if =
        |need, actions: &[&'static str]| if wanted(need) { actions.to_vec() } else { Vec::new() };

    let creates = [actions(Scope::Create), actions(Scope::Mixed)].concat();
    let on_create = |service: &str| {
        let names: Vec<_> = creates
            .iter()
            .filter_map(|action| action.strip_prefix(service)?.strip_prefix(':'))
            .collect();
        json!({ "StringEquals": { format!("{service}:CreateAction"): names } })
    };
    let nodes = aws.map(|aws| aws.samples()).unwrap_or_default();
    let policies: BTreeSet<_> = nodes.iter().flat_map(|node| &node.machine.iam_policies).collect();
    // Whoever may attach any policy to a role that they can use has every permission.
    let only_listed = if spec.is_some() {
        json!({ "ArnEquals": { "iam:PolicyARN": policies } })
    } else {
        Value::Null
    };
    // Which role a profile of the user's holds is not known here.
    let passed = if nodes.iter().any(|node| node.machine.instance_profile.is_some()) {
        format!("{iam}:role/*")
    } else {
        ours("role")
    };
    let volumes =
        spec.map_or(vec!["*"], |spec| spec.storage.values().filter_map(borrowed_volume).collect());
    let borrowed =
        volumes.iter().map(|id| format!("volume/{id}")).chain(["security-group/*".into()]);
    let borrowed: Vec<_> =
        borrowed.map(|resource| format!("arn:{partition}:ec2:{region}:*:{resource}")).collect();

    let named = spec.map(|spec| named(spec, partition)).unwrap_or_default();
    let mut reads = actions(Scope::Named);
    reads
        .retain(|action| named.iter().any(|arn| arn.split(':').nth(2) == action.split(':').next()));

    let statements = [
        ("ReadNamed", reads, json!(named), Value::Null),
        ("Read", actions(Scope::Read), json!("*"), Value::Null),
        ("Create", actions(Scope::Create), json!("*"), with_tag("RequestTag")),
        (
            "ChangeOwn",
            [actions(Scope::Tagged), actions(Scope::Borrowing)].concat(),
            json!("*"),
            with_tag("ResourceTag"),
        ),
        through_ec2_keys(region),
        ("Borrow", actions(Scope::Borrowing), json!(borrowed), Value::Null),
        ("MakeAndConnect", actions(Scope::Mixed), json!("*"), json!({ "StringLike": here })),
        ("TagAtCreation", vec!["ec2:CreateTags"], json!("*"), on_create("ec2")),
        (
            "TagEfsAtCreation",
            only_if(Need::OwnEfs, &["elasticfilesystem:TagResource"]),
            json!("*"),
            on_create("elasticfilesystem"),
        ),
        (
            "MountTargetInterfaces",
            only_if(Need::Efs, &["ec2:CreateNetworkInterface", "ec2:DeleteNetworkInterface"]),
            json!("*"),
            json!({ "StringLike": here }),
        ),
        (
            "EfsServiceRole",
            only_if(Need::Efs, &["iam:CreateServiceLinkedRole"]),
            json!("*"),
            json!({ "StringEquals": { "iam:AWSServiceName": "elasticfilesystem.amazonaws.com" } }),
        ),
        (
            "OwnRoles",
            [actions(Scope::Path), only_if(Need::Role, &["iam:TagInstanceProfile", "iam:TagRole"])]
                .concat(),
            json!([ours("role"), ours("instance-profile")]),
            Value::Null,
        ),
        (
            "SnapshotsOfImages",
            only_if(Need::Elastic, &["ec2:DeleteSnapshot"]),
            json!("*"),
            with_tag("ResourceTag"),
        ),
        (
            "SpotServiceRole",
            actions(Scope::SpotRole),
            json!("*"),
            json!({ "StringEquals": { "iam:AWSServiceName": SPOT_SERVICE } }),
        ),
        (
            "OwnLogGroup",
            [
                actions(Scope::LogGroup),
                only_if(Need::Logs, &["logs:TagLogGroup", "logs:TagResource"]),
            ]
            .concat(),
            json!(["", ":*"].map(|end| format!(
                "arn:{partition}:logs:{region}:*:log-group:/cluster/{name}{end}"
            ))),
            Value::Null,
        ),
        ("Grant", actions(Scope::Grant), json!(ours("role")), only_listed),
        ("PassRole", only_if(Need::Profile, &["iam:PassRole"]), json!(passed), Value::Null),
    ];
    document(statements)
}

/// Each statement is its id, actions, resources and condition.
pub(crate) fn document<'a>(
    statements: impl IntoIterator<Item = (&'a str, Vec<&'a str>, Value, Value)>,
) -> Value {
    let statements = statements.into_iter().filter(|(_, actions, ..)| !actions.is_empty());
    let statements = statements.map(|(id, actions, resource, condition)| {
        let mut statement =
            json!({ "Sid": id, "Effect": "Allow", "Action": actions, "Resource": resource });
        if !condition.is_null() {
            statement["Condition"] = condition;
        }
        statement
    });
    json!({ "Version": "2012-10-17", "Statement": statements.collect::<Vec<_>>() })
}
