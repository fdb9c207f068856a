//! Rights that AWS's documentation asks for, and that the simulated cloud does not check.

use cluster_core::spec::{self, Flags, Spec};
use serde_json::Value;

use crate::{controller_policy, iam_policy};

pub(crate) fn spec(group: &str, more: &str) -> Spec {
    let text = format!(
        "name: x\naws:\n  region: us-east-1\n  ssh_allowed_cidrs: [203.0.113.0/24]\n  \
         controller: {{ instance_type: m7i.large }}\n  \
         groups: {{ job: {{ instance_type: m7i.large, {group} }} }}\n{more}"
    );
    spec::load(Some(&text), "/".as_ref(), &[], &Flags::default()).spec.unwrap()
}

fn allowing<'a>(policy: &'a Value, action: &str) -> Option<&'a Value> {
    let mut statements = policy["Statement"].as_array().unwrap().iter();
    statements.find(|it| it["Action"].as_array().unwrap().contains(&action.into()))
}

#[test]
fn whoever_launches_may_use_keys_through_ec2_alone() {
    let spec = spec("max: 2", "");
    for policy in [iam_policy(Some(&spec)), controller_policy(Some(&spec)).unwrap()] {
        for action in ["kms:CreateGrant", "kms:GenerateDataKeyWithoutPlaintext"] {
            let condition = &allowing(&policy, action).unwrap()["Condition"];
            assert_eq!(condition["StringLike"]["kms:ViaService"], "ec2.us-east-1.amazonaws.com");
        }
    }
}

#[test]
fn the_controller_may_find_efs_and_not_change_it() {
    let policy = controller_policy(Some(&spec("max: 2", "storage: { /a: { efs: {} } }"))).unwrap();
    for (call, is_allowed) in
        [("DescribeFileSystems", true), ("DescribeMountTargets", true), ("DeleteFileSystem", false)]
    {
        let statement = allowing(&policy, &format!("elasticfilesystem:{call}"));
        assert_eq!(statement.is_some(), is_allowed, "{call}");
    }
}
