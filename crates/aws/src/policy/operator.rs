//! The least that an operator needs.
//!
//! IAM checks a call against each resource that it involves. So a call that makes something stands
//! in one statement for what it makes, and in others for what it makes that from.

use std::collections::BTreeSet;

use cluster_core::spec::{Backing, Location, PasswordSource};
use indexmap::IndexSet;
use serde_json::{Value, json};

use super::{
    MANAGED_POLICY_SIZE, SPOT_SERVICE, Statement, UsersRoles, boundary, document, named_for_launch,
    needs, pass_to_ec2, through_ec2_keys, users_role,
};
use crate::{
    api::partition,
    calls::{Call, Need, Scope},
    desired::wanted_lustre,
    existing::iam_path,
    prelude::*,
};

const LINK_SERVICE: &str = "s3.data-source.lustre.fsx.amazonaws.com";
/// For a policy that is too long otherwise. They add nothing but listings of EFS and FSx.
const SHORT_FORMS: [&str; 8] = [
    "ec2:DescribeInstanceType*",
    "ec2:DescribeVolumes*",
    "elasticfilesystem:Describe*",
    "fsx:Describe*",
    "iam:GetPolicy*",
    "iam:GetRole*",
    "iam:Tag*",
    "logs:Tag*",
];

/// With no spec, it is for any cluster whose config names nothing else in the account.
pub(crate) fn of(spec: Option<&Spec>, roles: &UsersRoles) -> Value {
    let aws = spec.and_then(|spec| spec.aws.as_ref());
    let rights = Rights {
        spec,
        aws,
        nodes: aws.map(AwsSpec::samples).unwrap_or_default(),
        name: spec.map_or("*", |spec| spec.name.as_str()),
        region: aws.map_or("*", |aws| aws.region.as_str()),
        partition: aws.map_or("*", |aws| partition(&aws.region)),
    };
    let parts =
        [rights.reading(), rights.making(), rights.using(), rights.services(), rights.iam(roles)];
    let mut statements = parts.concat();
    let whole = document(statements.clone());
    if whole.to_string().len() <= MANAGED_POLICY_SIZE {
        return whole;
    }
    for (_, actions, ..) in &mut statements {
        shorten(actions);
    }
    let mut policy = document(statements);
    // The ids are only for the reader.
    let statements = policy["Statement"].as_array_mut().into_iter().flatten();
    statements.filter_map(Value::as_object_mut).for_each(|it| drop(it.shift_remove("Sid")));
    policy
}

fn shorten(actions: &mut Vec<&'static str>) {
    for pattern in SHORT_FORMS {
        let matches = |action: &&str| action.starts_with(pattern.trim_end_matches('*'));
        if actions.iter().copied().filter(matches).count() > 1 {
            actions.retain(|it| !matches(it));
            actions.push(pattern);
        }
    }
}

struct Rights<'a> {
    spec: Option<&'a Spec>,
    aws: Option<&'a AwsSpec>,
    nodes: Vec<AwsNode<'a>>,
    name: &'a str,
    region: &'a str,
    partition: &'a str,
}

impl Rights<'_> {
    fn wants(&self, need: Need) -> bool {
        self.spec.is_none_or(|spec| needs(spec, need))
    }

    fn calls(&self, scopes: &[Scope]) -> impl Iterator<Item = Call> {
        let calls = Call::ALL.iter().filter(|it| scopes.contains(&it.1) && self.wants(it.2));
        calls.map(|it| it.0)
    }

    /// The calls of `scopes`, and those of `implied`, which IAM checks although we don't make them.
    fn actions(&self, scopes: &[Scope], implied: &[(Need, &'static str)]) -> Vec<&'static str> {
        let implied = implied.iter().filter(|it| self.wants(it.0)).map(|it| it.1);
        let actions: IndexSet<_> = self.calls(scopes).map(Call::action).chain(implied).collect();
        actions.into_iter().collect()
    }

    fn arn(&self, service: &str, resource: &str) -> String {
        format!("arn:{}:{service}:{}:*:{resource}", self.partition, self.region)
    }

    /// `key` is `RequestTag` or `ResourceTag`.
    fn tagged(&self, key: &str) -> Value {
        json!({ "StringLike": { format!("aws:{key}/{}", tags::NAME): self.name } })
    }

    /// As [`Self::tagged`], where no ARN names the region.
    fn tagged_here(&self, key: &str) -> Value {
        let mut condition = self.tagged(key);
        if self.aws.is_some() {
            condition["StringLike"]["aws:RequestedRegion"] = json!(self.region);
        }
        condition
    }

    /// In every region, since a month's spending can have begun in another.
    fn reading(&self) -> Vec<Statement> {
        let named = self.spec.map(|spec| named(spec, self.partition)).unwrap_or_default();
        let mut fetches = self.actions(&[Scope::Named], &[]);
        fetches.retain(|it| named.iter().any(|arn| arn.split(':').nth(2) == it.split(':').next()));
        let reads =
            self.actions(&[Scope::Read], &[(Need::OwnLustre, "ec2:GetSecurityGroupsForVpc")]);
        vec![
            ("Read", reads, json!("*"), Value::Null),
            ("ReadNamed", fetches, json!(named), Value::Null),
        ]
    }

    fn making(&self) -> Vec<Statement> {
        // One statement for both scopes would let a volume be made from any snapshot.
        let new = |id, scope| {
            let scopes = [scope];
            let kinds = self.calls(&scopes).flat_map(|call| {
                let service = call.action().split(':').next().unwrap_or_default();
                call.makes().iter().map(move |kind| self.arn(service, &format!("{kind}/*")))
            });
            let kinds: BTreeSet<_> = kinds.collect();
            (id, self.actions(&scopes, &[]), json!(kinds), self.tagged("RequestTag"))
        };
        let at_creation = |id, need, action, service: &str| {
            let condition = json!({ "Null": { format!("{service}:CreateAction"): "false" } });
            (id, self.actions(&[], &[(need, action)]), json!("*"), condition)
        };
        // FSx has no condition key that tells tagging at creation from later tagging.
        let creates = self.actions(&[Scope::Create], &[(Need::OwnLustre, "fsx:TagResource")]);
        vec![
            ("Create", creates, json!("*"), self.tagged_here("RequestTag")),
            new("Launch", Scope::Launch),
            new("Derive", Scope::Derive),
            at_creation("TagAtCreation", Need::Always, "ec2:CreateTags", "ec2"),
            at_creation(
                "TagEfsAtCreation",
                Need::OwnEfs,
                "elasticfilesystem:TagResource",
                "elasticfilesystem",
            ),
        ]
    }

    fn using(&self) -> Vec<Statement> {
        let own = self.actions(
            &[Scope::Tagged, Scope::Borrowing, Scope::Launch, Scope::Derive],
            &[(Need::Elastic, "ec2:DeleteSnapshot")],
        );
        let mut borrowing = self.actions(&[Scope::Borrowing, Scope::Launch, Scope::Route], &[]);
        borrowing
            .extend((!self.wants(Need::OwnNetwork)).then(|| Call::CreateSecurityGroup.action()));
        let has_usual_image =
            self.spec.is_none() || self.nodes.iter().any(|it| it.machine.ami.is_none());
        vec![
            ("UseOwn", own, json!("*"), self.tagged_here("ResourceTag")),
            ("UseUntagged", borrowing, json!(self.borrowed()), Value::Null),
            (
                "UsePublicImages",
                Vec::from_iter(has_usual_image.then(|| Call::RunInstances.action())),
                json!(self.arn("ec2", "image/*")),
                json!({ "Bool": { "ec2:Public": "true" } }),
            ),
            through_ec2_keys(self.region),
        ]
    }

    /// What has no tags of ours.
    fn borrowed(&self) -> BTreeSet<String> {
        let ec2 = |resource: &str| self.arn("ec2", resource);
        let mut arns = BTreeSet::from_iter(named_for_launch(&self.nodes, ec2));
        arns.extend(self.calls(&[Scope::Route]).map(|_| ec2("route-table/*")));
        arns.extend(self.wants(Need::Spot).then(|| ec2("spot-instances-request/*")));
        arns.extend(self.wants(Need::OwnLustre).then(|| self.arn("fsx", "task/*")));
        if let Some(AwsSpec { subnet: Some(subnet), vpc, .. }) = self.aws {
            let vpc = vpc.as_ref().map_or("*", |it| it.as_str());
            arns.extend([ec2(&format!("subnet/{subnet}")), ec2(&format!("vpc/{vpc}"))]);
        }
        for share in self.spec.iter().flat_map(|spec| spec.storage.values()) {
            match &share.backing {
                Some(Backing::Ebs(ebs)) => {
                    arns.extend(ebs.id.iter().map(|id| ec2(&format!("volume/{id}"))));
                    arns.extend(ebs.snapshot.iter().map(|id| ec2(&format!("snapshot/{id}"))));
                }
                Some(Backing::Efs(efs)) => arns.extend(
                    (efs.id.iter())
                        .map(|id| self.arn("elasticfilesystem", &format!("file-system/{id}"))),
                ),
                _ => {}
            }
        }
        arns
    }

    /// The log group, and what AWS's services ask of whoever uses them.
    fn services(&self) -> Vec<Statement> {
        let partition = self.partition;
        let services = [
            (Need::Efs, "elasticfilesystem.amazonaws.com"),
            (Need::Spot, SPOT_SERVICE),
            (Need::OwnLustre, "fsx.amazonaws.com"),
            (Need::LustreLinks, LINK_SERVICE),
        ];
        let services = self.actions(&[], &services);
        let links = || self.spec.into_iter().flat_map(wanted_lustre).flat_map(|(_, it)| &it.s3);
        let is_watched = self.spec.is_none() || links().any(|it| it.auto_import);
        let mut of_buckets = vec!["s3:Get*", "s3:List*", "s3:PutObject"];
        of_buckets.extend(is_watched.then_some("s3:PutBucketNotification"));
        let linked: BTreeSet<_> = links()
            .filter_map(|it| it.url.as_str().split('/').nth(2))
            .flat_map(|it| ["", "/*"].map(|end| format!("arn:{partition}:s3:::{it}{end}")))
            .collect();
        let for_links = |actions: &[&'static str]| {
            actions.iter().copied().filter(|_| self.wants(Need::LustreLinks)).collect()
        };
        let log_group = |end| self.arn("logs", &format!("log-group:/cluster/{}{end}", self.name));
        vec![
            (
                "ServiceRoles",
                Vec::from_iter(
                    (!services.is_empty()).then(|| Call::CreateServiceLinkedRole.action()),
                ),
                json!("*"),
                json!({ "StringEquals": { "iam:AWSServiceName": services } }),
            ),
            (
                "LinkRole",
                for_links(&["iam:AttachRolePolicy", "iam:PutRolePolicy"]),
                json!(format!("arn:{partition}:iam::*:role/aws-service-role/{LINK_SERVICE}/*")),
                Value::Null,
            ),
            // FSx asks for these. The first two cover our own calls, of `Scope::Bucket`.
            ("LinkBuckets", for_links(&of_buckets), json!(linked), Value::Null),
            (
                "OwnLogGroup",
                self.actions(
                    &[Scope::LogGroup],
                    &[(Need::Logs, "logs:TagLogGroup"), (Need::Logs, "logs:TagResource")],
                ),
                json!(["", ":*"].map(log_group)),
                Value::Null,
            ),
        ]
    }

    /// Whoever may give rights to a role that they can use has these rights, so the boundary caps them.
    fn iam(&self, roles: &UsersRoles) -> Vec<Statement> {
        let (partition, path) = (self.partition, iam_path(self.region, self.name));
        let ours = |kind, name: &str| format!("arn:{partition}:iam::*:{kind}{path}{name}");
        let boundary = ours("policy", &boundary::name(self.region, self.name));
        let machines = || self.nodes.iter().map(|node| node.machine);
        let listed: BTreeSet<_> =
            machines().flat_map(|it| &it.iam_policies).map(ToString::to_string).collect();
        let mut bounded = json!({ "ArnLike": { "iam:PermissionsBoundary": boundary } });
        if !listed.is_empty() {
            bounded["ArnEqualsIfExists"] = json!({ "iam:PolicyARN": listed });
        }
        let readable = match self.spec {
            Some(_) => json!(listed.iter().chain([&boundary]).collect::<Vec<_>>()),
            None => json!("*"),
        };
        let passed = (machines().flat_map(|it| &it.instance_profile))
            .flat_map(|profile| users_role(profile.as_str(), roles, partition))
            .chain(self.wants(Need::Role).then(|| ours("role", "*")));
        let tagging = [(Need::Role, "iam:TagInstanceProfile"), (Need::Role, "iam:TagRole")];
        vec![
            (
                "OwnRoles",
                self.actions(&[Scope::Path], &tagging),
                json!([ours("role", "*"), ours("instance-profile", "*")]),
                Value::Null,
            ),
            ("Grant", self.actions(&[Scope::Grant], &[]), json!(ours("role", "*")), bounded),
            ("ReadPolicies", self.actions(&[Scope::Policy], &[]), readable, Value::Null),
            pass_to_ec2(passed, partition),
        ]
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
