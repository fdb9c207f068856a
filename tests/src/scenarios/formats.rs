//! What a release left in an account or a backup, in the hands of today's `cluster`.

use serde_json::{Value, json};

use super::{
    account::{config_with_everything, text},
    accounting::jobs,
    await_completion,
};
use crate::bed::{Cloud, Lab, Machines, wait_until};

scenarios![
    Api tags_of_format_1_are_recognised,
    More a_backup_of_format_1_is_restored,
    More a_backup_of_format_2_is_restored,
    More snapshots_of_format_1_are_restored,
];

/// By kind and name. `*` stands for a value that differs with each cluster.
const TAGS: &str = include_str!("../../../crates/aws/formats/1/tags.json");
/// From Ubuntu 24.04, with a job in the history, a held one, and a password for bob.
const BACKUP_1: &[u8] = include_bytes!("../../../crates/ops/formats/1/backup.tar.gz");
/// The same from Debian 13, made by version 0.2.0.
const BACKUP_2: &[u8] = include_bytes!("../../../crates/ops/formats/2/backup.tar.gz");
/// Two snapshots of bob's thesis, from Debian 13, and the age key that opens them and nothing else.
const STORE_1: &[u8] = include_bytes!("../../../crates/ops/formats/1/snapshots/store.tar.gz");
const STORE_KEY: &str = include_str!("../../../crates/ops/formats/1/snapshots/test-key.txt");

fn tags_of_format_1_are_recognised(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    config_with_everything(lab);
    cloud.provision();
    let mut sample: Value = serde_json::from_str(TAGS).unwrap();
    let all = cloud.aws("ec2", "describe_tags", json!({}))["Tags"].take();
    let all = all.as_array().unwrap();
    let key = |tag: &Value| match text(&tag["Key"]) {
        key if key.starts_with("cluster:uses:") => "cluster:uses:*".into(),
        key => key,
    };
    for named in all.iter().filter(|tag| tag["Key"] == "Name") {
        let id = &named["ResourceId"];
        let kind = format!("{} {}", text(&named["ResourceType"]), text(&named["Value"]));
        let Some(Value::Object(old)) = sample.as_object_mut().unwrap().remove(&kind) else {
            continue;
        };
        let own = all.iter().filter(|tag| tag["ResourceId"] == *id);
        for newer in own.filter(|tag| !old.contains_key(&key(tag))) {
            let tags = json!({ "Resources": [id], "Tags": [{ "Key": newer["Key"] }] });
            cloud.aws("ec2", "delete_tags", tags);
        }
        let fixed = old.iter().filter(|(_, value)| *value != "*");
        let tags: Vec<_> =
            fixed.map(|(key, value)| json!({ "Key": key, "Value": value })).collect();
        cloud.aws("ec2", "create_tags", json!({ "Resources": [id], "Tags": tags }));
    }
    assert_eq!(sample, json!({}), "these are not made any more");
    cloud.take_calls();
    cloud.provision();
    assert_eq!(cloud.mutations(), [""; 0]);
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
}

fn a_backup_of_format_1_is_restored(lab: &Lab) {
    restore_sample(lab, BACKUP_1, "{CRYPT}$6$rounds=100000$.cQBnqWKv/wAzR$VHzFAvM2");
}

fn a_backup_of_format_2_is_restored(lab: &Lab) {
    restore_sample(lab, BACKUP_2, "{CRYPT}$6$rounds=100000$w0HLRKCSZb1s9w$nYJXv6cY");
}

fn snapshots_of_format_1_are_restored(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.config(&[super::HEAD], "users: { accounts: { bob: {} } }");
    lab.up();
    fs_err::write(head.root_directory().join("store.tar.gz"), STORE_1).unwrap();
    head.sh("mkdir -p /var/lib/cluster/snapshots/store; tar -xf /store.tar.gz -C /var/lib/cluster/snapshots/store");
    lab.cluster("snapshots restore").exited(1).says("--identity");
    lab.write("key", STORE_KEY);
    lab.cluster("snapshots restore --identity key").succeeded();
    assert_eq!(head.sh("cat /home/bob/thesis.tex"), "final");
    lab.cluster("snapshots take").succeeded();
    let versions = lab.cluster("snapshots list --sudo /home/bob/thesis.tex").succeeded();
    assert_eq!(versions.rows("versions", &["size"]), ["6", "6", "6"]);
}

/// `password` is the start of bob's hash.
fn restore_sample(lab: &Lab, backup: &[u8], password: &str) {
    let [head] = lab.bare_hosts(["head"]);
    lab.config(&[super::HEAD], "accounting: {}\nusers: { directory: ldap, accounts: { bob: {} } }");
    fs_err::write(lab.home.join("backup"), backup).unwrap();
    lab.cluster("restore backup --yes").succeeded();
    let held = head.sh("squeue -h -o %i -n held");
    head.sh(&format!("scontrol release {held}"));
    await_completion(&head, &held);
    wait_until("the database has both jobs", || jobs(&head, "") == "lab|held lab|old");
    let search = "ldapsearch -Q -Y EXTERNAL -H ldapi:/// -o ldif-wrap=no -b dc=cluster uid=bob";
    let hash = head.sh(&format!("{search} | sed -n 's/^userPassword:: //p' | base64 -d"));
    assert!(hash.starts_with(password), "{hash}");
}
