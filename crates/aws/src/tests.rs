//! Rights that AWS's documentation asks for, and that the simulated cloud does not check.

use cluster_core::spec::{self, FirstInstance, Flags, Spec};
use serde_json::Value;

use crate::policy::{UsersRoles, boundary, operator};

pub(crate) fn spec(group: &str, more: &str) -> Spec {
    let text = format!(
        "name: x\naws:\n  region: us-east-1\n  ssh_allowed_cidrs: [203.0.113.0/24]\n  \
         controller: {{ instance_type: m7i.large }}\n  \
         groups: {{ job: {{ instance_type: m7i.large, {group} }} }}\n{more}"
    );
    spec::load(Some(&text), "/".as_ref(), &[], &Flags::default()).spec.unwrap()
}

fn iam_policy(spec: Option<&Spec>) -> Value {
    operator::of(spec, &UsersRoles::new())
}

fn controller_policy(spec: &Spec) -> Value {
    crate::controller_policy::of(spec, spec.aws.as_ref().unwrap(), &UsersRoles::new())
}

fn allowing<'a>(policy: &'a Value, action: &str) -> Option<&'a Value> {
    let mut statements = policy["Statement"].as_array().unwrap().iter();
    statements.find(|it| it["Action"].as_array().unwrap().contains(&action.into()))
}

#[test]
fn whoever_launches_may_use_keys_through_ec2_alone() {
    let spec = spec("max: 2", "");
    for policy in [iam_policy(Some(&spec)), controller_policy(&spec)] {
        for action in ["kms:CreateGrant", "kms:GenerateDataKeyWithoutPlaintext"] {
            let condition = &allowing(&policy, action).unwrap()["Condition"];
            assert_eq!(condition["StringLike"]["kms:ViaService"], "ec2.us-east-1.amazonaws.com");
        }
    }
}

#[test]
fn the_controller_may_find_efs_and_not_change_it() {
    let policy = controller_policy(&spec("max: 2", "storage: { /a: { efs: {} } }"));
    for (call, is_allowed) in
        [("DescribeFileSystems", true), ("DescribeMountTargets", true), ("DeleteFileSystem", false)]
    {
        let statement = allowing(&policy, &format!("elasticfilesystem:{call}"));
        assert_eq!(statement.is_some(), is_allowed, "{call}");
    }
}

/// With every key that calls for rights, and names as long as people give them.
fn large_spec() -> Spec {
    let mut spec = spec(
        "max: 2, spot: true, efa: true, placement_group: true, buckets: { a: read }, \
         iam_policies: ['arn:aws:iam::123456789012:policy/research/ReadTheDatasets'] }, \
         block: { instance_type: p5.48xlarge, max: 2, capacity_reservation: cr-0123456789abcdef0",
        "  cloudwatch_logs: true\nstorage:\n  /a: { efs: {} }\n  /b: { ebs: { snapshot: snap-0123456789abcdef0 } }\n  \
         /c: { lustre: { size: 1200GiB, s3: 's3://the-datasets-of-the-vision-lab' } }",
    );
    spec.name = "the-vision-lab".parse().unwrap();
    if let FirstInstance::Controller(controller) = &mut spec.aws.as_mut().unwrap().first {
        controller.elastic_ip = true;
    }
    spec
}

#[test]
fn policies_fit_iams_limits_and_have_no_empty_list() {
    // With Lustre as well as all else, the operator needs two policies.
    let mut large = large_spec();
    large.storage.retain(|path, _| path.as_str() != "/c");
    let lustre = "budget: { monthly: 900 }\nstorage:\n  /a: { efs: {} }\n  \
        /c: { lustre: { size: 1200GiB, s3: 's3://the-datasets-of-the-vision-lab' } }";
    let specs =
        [spec("count: 1", ""), spec("max: 1", ""), spec("max: 2, spot: true", lustre), large];
    for policy in specs.iter().map(Some).chain([None]).map(iam_policy) {
        let text = policy.to_string();
        assert!(
            text.len() <= crate::MANAGED_POLICY_SIZE && !text.contains("[]"),
            "{} {text}",
            text.len()
        );
    }
    for text in specs[1..].iter().map(|it| controller_policy(it).to_string()) {
        // A role's inline policies have 10,240 together, and its buckets need some.
        assert!(text.len() <= 6000 && !text.contains("[]"), "{} {text}", text.len());
    }
}

#[test]
fn a_prefix_gives_only_its_keys_and_only_write_changes_them() {
    let spec = spec("count: 1, buckets: { in: read, 's3://out/runs/': write, one/file: read }", "");
    let policy =
        crate::policy::bucket_policy(&spec.aws.unwrap().groups[0].machine.buckets, "aws").unwrap();
    let resources = |action| {
        allowing(&policy, action).unwrap()["Resource"].to_string().replace("arn:aws:s3:::", "")
    };
    assert_eq!(resources("s3:GetObject"), r#"["in/*","one/file","out/runs/*"]"#);
    assert_eq!(resources("s3:PutObject"), r#"["out/runs/*"]"#);
}

#[test]
fn a_meter_without_elastic_nodes_may_see_the_size_of_efs() {
    let spec = spec("count: 1", "budget: { monthly: 900 }\nstorage: { /a: { efs: {} } }");
    let policy = controller_policy(&spec);
    assert!(allowing(&policy, "elasticfilesystem:DescribeFileSystems").is_some());
    assert!(allowing(&policy, "elasticfilesystem:DescribeMountTargets").is_none());
}

#[test]
fn the_boundary_fits_and_outlasts_a_change_of_instance_type() {
    let of = |spec: &Spec| boundary::of(spec, spec.aws.as_ref().unwrap(), &UsersRoles::new(), &[]);
    let mut spec = large_spec();
    let before = of(&spec);
    // The rest is for `iam_policies`.
    assert!(before.to_string().len() <= 4400, "{}", before.to_string().len());
    spec.aws.as_mut().unwrap().groups[0].machine.instance_type = vec!["c5.large".parse().unwrap()];
    assert!(boundary::covers(&before, &of(&spec)));
}
