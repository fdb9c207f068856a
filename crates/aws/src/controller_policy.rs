//! What the controller may do: launch and end this cluster's elastic nodes, and store its logs.

use std::collections::HashMap;

use cluster_core::{
    finding::{Code, Finding, Result},
    spec::{AwsSpec, Life, Spec},
};
use indexmap::IndexSet;
use serde_json::{Value, json};

use crate::{
    api::partition,
    calls::{Call, Need, Scope},
    existing::iam_path,
    policy::{document, has_role, needs, through_ec2_keys},
    resources::log_group_name,
    tags,
};

/// The IAM policy of the controller's role, as `iam-policy --controller` prints it.
pub fn controller_policy(spec: Option<&Spec>) -> Result<Value> {
    let found = spec
        .filter(|spec| spec.has_steward())
        .and_then(|spec| Some(of(spec, spec.aws.as_ref()?, &HashMap::new())));
    found.ok_or_else(|| {
        Finding::error(
            Code::Usage,
            "the controller needs rights only for elastic groups, a `budget` and `cloudwatch_logs`",
        )
    })
}

/// `known_roles` has the ARN of the role in each of the user's profiles. One that is not there is
/// taken to have its profile's name.
pub(crate) fn of(spec: &Spec, aws: &AwsSpec, known_roles: &HashMap<String, String>) -> Value {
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
    let machines = || templates.iter().map(|node| node.machine);

    let mut launched = elastic("RequestTag");
    launched["StringEquals"]["ec2:InstanceType"] =
        json!(IndexSet::<_>::from_iter(machines().flat_map(|it| &it.instance_type)));
    let mut keys_only = elastic("ResourceTag");
    keys_only["ForAllValues:StringEquals"] =
        json!({ "aws:TagKeys": [tags::HOST_KEY, tags::LAUNCH_KEY] });
    keys_only["Null"] = json!({ "aws:TagKeys": "false" });
    let groups = || templates.iter().filter_map(|node| Some(node.group?.1));
    let (reservation_groups, reservations): (Vec<_>, Vec<_>) =
        groups().flat_map(|it| &it.capacity_reservation).partition(|it| it.is_group());
    let named = (aws
        .subnet
        .iter()
        .chain(groups().flat_map(|it| &it.subnets))
        .map(|id| format!("subnet/{id}")))
    .chain(reservations.iter().map(|id| format!("capacity-reservation/{id}")))
    .chain(reservation_groups.first().map(|_| "capacity-reservation/*".into()))
    // A reservation can be in a placement group of the user's.
    .chain(reservations.first().map(|_| "placement-group/*".into()))
    .chain(machines().flat_map(|it| &it.security_groups).map(|id| format!("security-group/{id}")))
    .chain(machines().flat_map(|it| &it.ami).map(|id| format!("image/{id}")))
    .chain(["spot-instances-request/*".into()]);
    let own = [
        "subnet/*",
        "security-group/*",
        "key-pair/*",
        "placement-group/*",
        "image/*",
        "snapshot/*",
    ];
    let role = |path: String| format!("arn:{partition}:iam::*:role{path}");
    let roles = templates.iter().flat_map(|node| match &node.machine.instance_profile {
        Some(profile) => match known_roles.get(profile.as_str()) {
            Some(arn) => vec![arn.clone()],
            None => vec![role(format!("/{profile}")), role(format!("/*/{profile}"))],
        },
        None if !has_role(node.machine) => Vec::new(),
        None => {
            let (path, id) = (iam_path(region, name), "?".repeat(12));
            vec![role(format!("{path}cluster-{id}-{}", node.pool()))]
        }
    });
    let roles: IndexSet<_> = roles.collect();
    let mut keys = through_ec2_keys(region.as_str());
    keys.1.retain(|_| spec.is_elastic());
    let is_read = |action: &&str| {
        (action.starts_with("ec2:Describe")
            || action.starts_with("elasticfilesystem:")
            || *action == Call::DescribeLustre.action())
            && *action != Call::DescribeVolumesModifications.action()
            && (needs(spec, Need::Elastic) || *action == Call::DescribeInstances.action())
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
        (
            "LaunchWithNamed",
            run(),
            json!(IndexSet::<_>::from_iter(
                named.map(|it| arn(&it)).chain(reservation_groups.iter().map(ToString::to_string))
            )),
            Value::Null,
        ),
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
        (
            "PassRole",
            Vec::from_iter((!roles.is_empty()).then_some("iam:PassRole")),
            json!(roles),
            Value::Null,
        ),
        keys,
        ("StoreLogs", actions(Scope::Steward).collect(), json!(log_group), Value::Null),
    ])
}
