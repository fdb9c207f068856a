//! What the controller may do: launch and end this cluster's elastic nodes, and store its logs.

use cluster_core::model::finding::Result;
use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::{
    api::partition,
    calls::{Call, Need, Scope},
    existing::iam_path,
    policy::{
        Printed, UsersRoles, document, has_role, look_up_roles, named_for_launch, needs,
        pass_to_ec2, through_ec2_keys, users_role,
    },
    prelude::*,
    resources::log_group_name,
};

/// The IAM policy of the controller's role, as `iam-policy --controller` prints it, and notes on it.
pub async fn controller_policy(spec: Option<&Spec>) -> Result<Printed> {
    let found = spec.filter(|spec| spec.has_steward()).and_then(|it| Some((it, it.aws.as_ref()?)));
    let (spec, aws) = found.ok_or_else(|| {
        Finding::error(
            Code::Usage,
            "the controller needs rights only for elastic groups, a `budget` and `cloudwatch_logs`",
        )
    })?;
    let (roles, notes) = look_up_roles(aws).await;
    Ok((of(spec, aws, &roles), notes))
}

pub(crate) fn of(spec: &Spec, aws: &AwsSpec, known_roles: &UsersRoles) -> Value {
    rights(spec, aws, known_roles, true)
}

/// Its part of the permissions boundary. That names no instance type and no group, which an
/// operator may change without an administrator.
pub(crate) fn most(spec: &Spec, aws: &AwsSpec, known_roles: &UsersRoles) -> Value {
    rights(spec, aws, known_roles, false)
}

fn rights(spec: &Spec, aws: &AwsSpec, known_roles: &UsersRoles, is_exact: bool) -> Value {
    let (name, region, partition) = (&spec.name, &aws.region, partition(&aws.region));
    let actions = |scope| {
        let calls = Call::ALL
            .iter()
            .filter(move |(_, its_scope, need)| *its_scope == scope && needs(spec, *need));
        calls.map(|(call, ..)| call.action())
    };
    let if_elastic =
        |calls: &[Call]| calls.iter().filter(|_| spec.is_elastic()).map(|it| it.action()).collect();
    let run = || if_elastic(&[Call::RunInstances]);
    let arn = |resource: &str| format!("arn:{partition}:ec2:{region}:*:{resource}");
    let ours = |key: &str| json!({ "StringEquals": { format!("aws:{key}/{}", tags::NAME): name } });
    let elastic = |key: &str| {
        let mut condition = ours(key);
        condition["StringEquals"][format!("aws:{key}/{}", tags::ELASTIC)] =
            json!(tags::ELASTIC_NODE);
        condition
    };
    let templates = aws.nodes_that_live(&[Life::Template]);

    let mut launched = elastic("RequestTag");
    if is_exact {
        let types = templates.iter().flat_map(|it| &it.machine.instance_type);
        launched["StringEquals"]["ec2:InstanceType"] = json!(types.collect::<IndexSet<_>>());
    }
    let mut keys_only = elastic("ResourceTag");
    keys_only["ForAllValues:StringEquals"] =
        json!({ "aws:TagKeys": [tags::HOST_KEY, tags::LAUNCH_KEY] });
    keys_only["Null"] = json!({ "aws:TagKeys": "false" });
    let named: IndexSet<_> = (aws.subnet.iter().map(|id| arn(&format!("subnet/{id}"))))
        .chain(named_for_launch(&templates, arn))
        .collect();
    let own = [
        "subnet/*",
        "security-group/*",
        "key-pair/*",
        "placement-group/*",
        "image/*",
        "snapshot/*",
    ];
    let roles = templates.iter().flat_map(|node| match &node.machine.instance_profile {
        Some(profile) => users_role(profile.as_str(), known_roles, partition),
        None if !has_role(node.machine) => Vec::new(),
        None => {
            let exact = format!("cluster-{}-{}", "?".repeat(12), node.pool());
            let role = if is_exact { exact.as_str() } else { "*" };
            vec![format!("arn:{partition}:iam::*:role{}{role}", iam_path(region, name))]
        }
    });
    let mut keys = through_ec2_keys(region.as_str());
    keys.1.retain(|_| spec.is_elastic());
    let unused = [Call::DescribeVolumesModifications, Call::DescribeInstanceCreditSpecifications];
    let is_read = |action: &&str| {
        let is_for_launch = (action.starts_with("ec2:Describe")
            || action.starts_with("elasticfilesystem:")
            || *action == Call::DescribeLustre.action())
            && unused.iter().all(|it| it.action() != *action);
        let is_for_meter = *action == Call::DescribeInstances.action()
            || (*action == Call::DescribeFileSystems.action() && needs(spec, Need::OwnEfs));
        is_for_meter || (is_for_launch && spec.is_elastic())
    };
    let log_group = format!("arn:{partition}:logs:{region}:*:log-group:{}:*", log_group_name(name));

    document([
        (
            "Read",
            actions(Scope::Read).filter(is_read).chain(actions(Scope::Meter)).collect(),
            json!("*"),
            Value::Null,
        ),
        (
            "Console",
            if_elastic(&[Call::GetConsoleOutput]),
            json!(arn("instance/*")),
            elastic("ResourceTag"),
        ),
        ("Launch", run(), json!(arn("instance/*")), launched),
        (
            "LaunchParts",
            run(),
            json!(["volume/*", "network-interface/*"].map(arn)),
            elastic("RequestTag"),
        ),
        ("LaunchWithOwn", run(), json!(own.map(arn)), ours("ResourceTag")),
        ("LaunchWithNamed", run(), json!(named), Value::Null),
        (
            "LaunchPublicImage",
            run(),
            json!(arn("image/*")),
            json!({ "Bool": { "ec2:Public": "true" } }),
        ),
        (
            "TagAtLaunch",
            if_elastic(&[Call::CreateTags]),
            json!(arn("*")),
            json!({ "StringEquals": { "ec2:CreateAction": "RunInstances" } }),
        ),
        (
            "NoteHostKeys",
            if_elastic(&[Call::CreateTags, Call::DeleteTags]),
            json!(arn("instance/*")),
            keys_only,
        ),
        (
            "End",
            if_elastic(&[Call::TerminateInstances]),
            json!(arn("instance/*")),
            elastic("ResourceTag"),
        ),
        pass_to_ec2(roles, partition),
        keys,
        ("StoreLogs", actions(Scope::Steward).collect(), json!(log_group), Value::Null),
    ])
}
