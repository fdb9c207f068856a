use serde_json::json;

use super::{read::read, *};

const LAB: &str = "name: lab\nssh: { hosts: [{ host: head, roles: [controller, compute] }] }\n";

fn text(aws: &str, group: &str, more: &str) -> String {
    format!(
        "{LAB}backend: hybrid\naws: {{ region: us-east-1, ssh_allowed_cidrs: [192.0.2.0/24], \
         groups: {{ cloud: {{ instance_type: g6.xlarge, max: 2, {group} }} }}, {aws} }}\n{more}"
    )
}

fn spec(text: &str, flag: Option<Backend>) -> Spec {
    let loaded = read(Some(text), "".as_ref(), &[], flag);
    loaded.spec.unwrap_or_else(|| panic!("{:?}", loaded.findings))
}

#[test]
fn the_record_and_the_gateway_read_their_copies_back() {
    let more = "budget: { monthly: 500, at_limit: finish }\npartitions: { cloud: { max_time: 12h } }\nusers: { accounts: { ada: {} } }";
    let hybrid = spec(
        &text("network: 10.9.0.0/16, ami: ami-0123456789, gateway: { port: 443 }", "", more),
        None,
    );
    let recorded = from_record(&json!(hybrid)).unwrap();
    assert!(recorded.is_hybrid() && json!(recorded) == json!(hybrid));
    let copy = from_record(&hybrid.cloud_config()).unwrap();
    assert!(copy.has_same_cloud(&hybrid) && !hybrid.cloud_config().to_string().contains("ada"));
    assert_eq!(copy.aws.unwrap().nodes()[0].name.as_str(), GATEWAY_NAME);
}

#[test]
fn another_admins_paths_are_no_change_of_the_cloud() {
    let with = |keys: &str| spec(&text(keys, "", ""), None);
    let mine = with("admin_keys: [/home/ada/keys/bob.pub], identity_file: /home/ada/id");
    assert!(mine.has_same_cloud(&with("admin_keys: [/Users/bob/keys/bob.pub]")));
    assert!(!mine.has_same_cloud(&with("admin_keys: [/home/ada/keys/eve.pub]")));
}

#[test]
fn the_same_file_serves_the_lab_alone() {
    let alone = spec(&text("", "", "budget: { monthly: 500 }"), Some(Backend::Ssh));
    assert!(alone.aws.is_none() && alone.budget.is_none() && alone.backend() == Backend::Ssh);
}

#[test]
fn what_would_cross_the_link_is_refused() {
    let shared_partition = text("", "", "").replace("roles:", "partitions: [cloud], roles:");
    for (text, words) in [
        (shared_partition, "could be split between the lab and the cloud"),
        (text("", "", "partitions: { cloud: { default: true } }"), "can't be the default"),
        (text("", "partitions: [main]", ""), "can't be the default"),
        (text("", "min: 1", ""), "can't be always on"),
        (text("subnet: subnet-0123456789", "", ""), "needs routes to the lab"),
        (text("network: 10.9.0.0/24", "", ""), "not a private network"),
        (text("network: 8.8.0.0/16", "", ""), "not a private network"),
        (text("gateway: { mtu: 9000 }", "", ""), "from 576 to 1440"),
        (text("", "", "storage: { /data: { nfs: 'nas:/data' } }"), "not this NFS server"),
        (text("", "", "storage: { /data: { efs: {} } }"), "only the shares that its lab has"),
        (format!("{LAB}backend: hybrid"), "there is no `aws` section"),
    ] {
        let findings = read(Some(&text), "".as_ref(), &[], None).findings;
        assert!(findings.len() == 1 && findings[0].message.contains(words), "{text}: {findings:?}");
    }
    spec(&text("", "", "storage: { /data: { nfs: 'nas:/data', sites: [lab] } }"), None);
}
