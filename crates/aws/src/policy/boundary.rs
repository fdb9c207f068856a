//! The permissions boundary: the most that any of the cluster's roles can be allowed.

use std::fmt::Display;

use cluster_core::spec::Region;
use serde_json::{Value, json};

use super::{UsersRoles, bucket_policy, needs, with_statements};
use crate::{api::partition, calls::Need, controller_policy, existing::iam_path, prelude::*};

/// For one that is too long for IAM.
pub(crate) const SHORTEN: &str = "list fewer `iam_policies` or `buckets`, use your own `instance_profile`, or have an administrator write a shorter boundary that allows at least as much";

/// A policy's name is unique in the account, whatever its path.
pub(crate) fn name(region: impl Display, cluster: impl Display) -> String {
    format!("cluster-{region}-{cluster}")
}

/// What makes it from the file boundary.json.
pub(crate) fn create_command(region: &Region, cluster: &ClusterName) -> String {
    let (path, name) = (iam_path(region, cluster), name(region, cluster));
    format!(
        "aws iam create-policy --path {path} --policy-name {name} --policy-document file://boundary.json"
    )
}

/// `listed` are the documents of the config's `iam_policies`.
pub(crate) fn of(spec: &Spec, aws: &AwsSpec, roles: &UsersRoles, listed: &[Value]) -> Value {
    let steward = needs(spec, Need::Steward).then(|| controller_policy::most(spec, aws, roles));
    let nodes = aws.samples();
    let buckets =
        nodes.iter().filter_map(|it| bucket_policy(&it.machine.buckets, partition(&aws.region)));
    let own: Vec<_> = steward.into_iter().chain(buckets).collect();
    let mut statements = Vec::new();
    for policy in own.iter().chain(listed) {
        add(&mut statements, policy);
    }
    if statements.is_empty() {
        // A policy must have a statement, and everyone may make this call.
        statements
            .push(json!({ "Effect": "Allow", "Action": "sts:GetCallerIdentity", "Resource": "*" }));
    }
    with_statements(statements)
}

/// Whether `boundary` allows all that `policy` does. What it denies is its author's business.
pub(crate) fn covers(boundary: &Value, policy: &Value) -> bool {
    let statements = list(&boundary["Statement"]);
    allowing(policy).all(|wanted| is_covered(statements, wanted))
}

pub(crate) fn widened(boundary: &Value, policy: &Value) -> Value {
    let mut statements = list(&boundary["Statement"]).to_vec();
    add(&mut statements, policy);
    with_statements(statements)
}

/// IAM takes a single item in place of a list.
fn list(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        Value::Null => &[],
        single => std::slice::from_ref(single),
    }
}

fn allowing(policy: &Value) -> impl Iterator<Item = &Value> {
    list(&policy["Statement"]).iter().filter(|it| it["Effect"] == "Allow")
}

fn agree(one: &Value, other: &Value, keys: &[&str]) -> bool {
    keys.iter().all(|key| list(&one[key]) == list(&other[key]))
}

/// Adds what `policy` allows, in as few characters as is easy.
fn add(statements: &mut Vec<Value>, policy: &Value) {
    for wanted in allowing(policy) {
        if is_covered(statements, wanted) {
            continue;
        }
        let same = ["Effect", "NotAction", "Resource", "NotResource", "Condition"];
        if let Some(alike) = statements.iter_mut().find(|it| agree(it, wanted, &same)) {
            let had = list(&alike["Action"]);
            let new = list(&wanted["Action"]).iter().filter(|it| !had.contains(it));
            alike["Action"] = had.iter().chain(new).cloned().collect();
        } else if let Some(mut fields) = wanted.as_object().cloned() {
            // Two policies can use one id.
            fields.shift_remove("Sid");
            statements.push(fields.into());
        }
    }
}

fn is_covered(statements: &[Value], wanted: &Value) -> bool {
    let fit: Vec<_> = statements
        .iter()
        .filter(|it| it["Effect"] == "Allow")
        .filter(|it| it["Condition"].is_null() || it["Condition"] == wanted["Condition"])
        .collect();
    // `None` stands for a `NotAction` or a `NotResource`, which only `*` or the same list covers.
    let items = |key: &str| match list(&wanted[key]) {
        [] => vec![None],
        items => items.iter().map(Value::as_str).collect(),
    };
    let has = |statement: &Value, key: &str, item: Option<&str>| {
        let mut patterns = list(&statement[key]).iter().filter_map(Value::as_str);
        patterns.any(|pattern| match (key, item) {
            ("Action", Some(item)) => includes(&pattern.to_lowercase(), &item.to_lowercase()),
            _ => includes(pattern, item.unwrap_or("*")),
        }) || (item.is_none() && agree(statement, wanted, &[&format!("Not{key}")]))
    };
    let resources = items("Resource");
    items("Action").into_iter().all(|action| {
        resources.iter().all(|resource| {
            fit.iter().any(|it| has(it, "Action", action) && has(it, "Resource", *resource))
        })
    })
}

/// Whether `pattern` matches all that `other` does. Both may have IAM's wildcards.
fn includes(pattern: &str, other: &str) -> bool {
    let other: Vec<_> = other.chars().collect();
    // For each length, whether the pattern so far matches that much of `other`.
    let mut reached: Vec<_> = (0..=other.len()).map(|length| length == 0).collect();
    for sign in pattern.chars() {
        let mut next = vec![sign == '*' && reached[0]];
        for (at, letter) in other.iter().enumerate() {
            next.push(match sign {
                '*' => reached[at + 1] || next[at],
                '?' => reached[at] && *letter != '*',
                _ => reached[at] && *letter == sign,
            });
        }
        reached = next;
    }
    reached[other.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(keys: [&str; 2], action: &str, resource: &str) -> Value {
        json!({ "Statement": { "Effect": "Allow", keys[0]: action, keys[1]: [resource] } })
    }

    #[test]
    fn a_boundary_covers_only_what_it_allows_for_certain() {
        let plain = |action, resource| policy(["Action", "Resource"], action, resource);
        let wanted = plain("s3:Get*", "arn:aws:s3:::a/*");
        assert!(covers(&plain("S3:*", "arn:aws:s3:::a*"), &wanted));
        assert!(!covers(&plain("s3:GetObject", "*"), &wanted));
        assert!(!covers(&plain("s3:*", "arn:aws:s3:::a/?"), &wanted));
        let mut conditional = plain("*", "*");
        conditional["Statement"]["Condition"] = json!({ "Bool": { "aws:ViaAWSService": "true" } });
        assert!(!covers(&conditional, &wanted) && covers(&plain("*", "*"), &conditional));

        let all_but = policy(["NotAction", "Resource"], "iam:*", "*");
        assert!(!covers(&plain("s3:*", "*"), &all_but) && !covers(&all_but, &plain("*", "*")));
        let policies = [wanted, conditional, all_but, plain("s3:Put*", "arn:aws:s3:::a/*")];
        let wide = policies.iter().fold(json!({}), |sum, it| widened(&sum, it));
        assert!(policies.iter().all(|it| covers(&wide, it)));
        assert_eq!(list(&wide["Statement"]).len(), 3);
    }
}
