//! The head node and what holds for all nodes, as the `aws:` section.

use super::{source::Key, writer::Writer};

/// ParallelCluster's default.
const LOG_DAYS: &str = "180";
const OLD_FAMILIES: [(&str, &str); 7] = [
    ("t2", "t3"),
    ("m3", "m5"),
    ("m4", "m5"),
    ("c3", "c5"),
    ("c4", "c5"),
    ("r3", "r5"),
    ("r4", "r5"),
];

pub(super) fn aws(out: &mut Writer, root: Key) {
    let head = root.at("HeadNode");
    let region = root.at("Region").take();
    if region.is_none() {
        out.comment("The file names no region.");
    }
    out.set("region", region.or(Some("YOUR-REGION")));
    let subnet = head.at("Networking.SubnetId").take();
    out.set("subnet", subnet);
    let sources = head.at("Ssh.AllowedIps").take();
    if sources.is_none() {
        out.warn("SSH is open to the whole internet, on every node that has a public address; list your own networks in `ssh_allowed_cidrs`");
    }
    out.set_list("ssh_allowed_cidrs", &[sources.unwrap_or("0.0.0.0/0")]);
    root.at("Imds.ImdsSupport").is("v2.0");
    head.at("Imds.Secured").is("true");
    let has_our_system = root.at("Image.Os").is("ubuntu2404");
    image(out, root, has_our_system);
    let logs = root.at("Monitoring.Logs.CloudWatch");
    if logs.at("Enabled").flag() != Some(false) {
        logs.at("DeletionPolicy").is("Retain");
        let days = logs.at("RetentionInDays").take().unwrap_or(LOG_DAYS);
        out.section("cloudwatch_logs", |out| out.set("retention", Some(format!("{days}d"))));
    }
    out.section("tags", |out| {
        for tag in root.at("Tags").items().into_iter().filter(|it| it.at("Key").peek().is_some()) {
            out.set(
                tag.at("Key").take().unwrap_or_default(),
                Some(tag.at("Value").take().unwrap_or_default()),
            );
        }
    });
    out.map("controller", |out| {
        let kind = head.at("InstanceType").take().map(|it| head_type(out, it));
        out.set("instance_type", kind);
        let address = head.at("Networking.ElasticIp");
        out.set("elastic_ip", address.flag().or(address.exists().then_some(true)));
        out.set(
            "hyperthreading",
            head.at("DisableSimultaneousMultithreading").flag().map(|it| !it),
        );
        machine(out, head, head.at("LocalStorage.RootVolume"), has_our_system);
    });
    out.map("groups", |out| super::groups::groups(out, root, subnet, has_our_system));
}

/// Older types show no serials, so a controller of one could not tell its volumes apart.
fn head_type(out: &mut Writer, given: &str) -> String {
    let Some((family, size)) = given.split_once('.') else { return given.into() };
    let Some((_, newer)) = OLD_FAMILIES.iter().find(|(old, _)| *old == family) else {
        return given.into();
    };
    let size = match (*newer, size) {
        ("t3", size) => size,
        (_, "medium") => "large",
        ("c5", "8xlarge") => "9xlarge",
        (_, "10xlarge") => "12xlarge",
        (_, size) => size,
    };
    out.warn(format!("the head node's {given} is too old for the controller, and becomes {newer}.{size}, which has another price"));
    format!("{newer}.{size}")
}

fn image(out: &mut Writer, holder: Key, has_our_system: bool) {
    if let Some(id) = holder.at("Image.CustomAmi").take_if(|_| has_our_system) {
        out.comment("An image with ParallelCluster's Slurm in it is refused. Leave this out for plain Ubuntu.");
        out.set("ami", Some(id));
    }
}

/// What a head node, a queue and a pool of login nodes have alike.
pub(super) fn machine(out: &mut Writer, holder: Key, disk: Key, has_our_system: bool) {
    image(out, holder, has_our_system);
    out.set("root_volume", disk.at("Size").take().map(|size| format!("{size}GiB")));
    for (key, value) in
        [("Encrypted", "true"), ("VolumeType", "gp3"), ("DeleteOnTermination", "true")]
    {
        disk.at(key).is(value);
    }
    if holder.at("Networking.SecurityGroups").exists() {
        out.warn("`SecurityGroups` no longer replace the cluster's own group, which lets in SSH from `ssh_allowed_cidrs` and anything from its nodes");
    }
    let groups = ["SecurityGroups", "AdditionalSecurityGroups"];
    out.set_list(
        "security_groups",
        &groups.map(|key| holder.at("Networking").at(key).texts()).concat(),
    );
    let profile = holder.at("Iam.InstanceProfile").take().and_then(|arn| arn.rsplit('/').next());
    out.set("instance_profile", profile);
    let policies = holder.at("Iam.AdditionalIamPolicies").items().into_iter();
    let policies = policies.filter_map(|it| it.at("Policy").take_if(|_| profile.is_none()));
    out.set_list("iam_policies", &policies.collect::<Vec<_>>());
    let mut buckets = indexmap::IndexMap::<_, bool>::new();
    for access in holder.at("Iam.S3Access").items().into_iter().filter(|_| profile.is_none()) {
        let Some(bucket) = access.at("BucketName").take() else { continue };
        let keys = access.at("KeyName").take().filter(|it| *it != "*");
        let path = keys.map_or_else(|| bucket.into(), |keys| format!("{bucket}/{keys}"));
        *buckets.entry(path).or_default() |= access.at("EnableWriteAccess").flag() == Some(true);
    }
    out.section("buckets", |out| {
        buckets
            .iter()
            .for_each(|(path, writes)| out.set(path, Some(if *writes { "write" } else { "read" })));
    });
}
