//! The head node and the queues, as the `aws:` section.

use std::collections::HashSet;

use super::{plain_name, source::Key, writer::Writer};
use crate::spec::GroupName;

/// ParallelCluster's defaults.
const MAX_COUNT: &str = "10";
const LOG_DAYS: &str = "180";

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
        out.comment("As in ParallelCluster. Your own networks are safer.");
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
        out.set("instance_type", head.at("InstanceType").take());
        let address = head.at("Networking.ElasticIp");
        out.set("elastic_ip", address.flag().or(address.exists().then_some(true)));
        out.set(
            "hyperthreading",
            head.at("DisableSimultaneousMultithreading").flag().map(|it| !it),
        );
        machine(out, head, head.at("LocalStorage.RootVolume"), has_our_system);
    });
    out.map("groups", |out| {
        let mut names = HashSet::new();
        for queue in root.at("Scheduling.SlurmQueues").items() {
            for other in queue.at("Networking.SubnetIds").items() {
                other.take_if(|it| Some(it) == subnet);
            }
            let resources = queue.at("ComputeResources").items();
            for resource in &resources {
                let name = group_name(queue, *resource, resources.len(), &mut names);
                out.map(&name, |out| {
                    size(out, root, queue, *resource);
                    group(out, queue, *resource, &name);
                    machine(
                        out,
                        queue,
                        queue.at("ComputeSettings.LocalStorage.RootVolume"),
                        has_our_system,
                    );
                });
            }
        }
    });
}

fn group_name(queue: Key, resource: Key, resources: usize, taken: &mut HashSet<String>) -> String {
    let [queue, resource] = [queue, resource].map(|it| it.at("Name").take().unwrap_or("group"));
    let name =
        plain_name(&if resources == 1 { queue.into() } else { format!("{queue}-{resource}") }, 28);
    let mut candidates =
        std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}{number}")));
    candidates
        .find(|it| it.parse::<GroupName>().is_ok() && taken.insert(it.clone()))
        .unwrap_or_default()
}

fn image(out: &mut Writer, holder: Key, has_our_system: bool) {
    if let Some(id) = holder.at("Image.CustomAmi").take_if(|_| has_our_system) {
        out.comment("An image with ParallelCluster's Slurm in it is refused. Leave this out for plain Ubuntu.");
        out.set("ami", Some(id));
    }
}

/// What a head node and a queue have alike.
fn machine(out: &mut Writer, holder: Key, disk: Key, has_our_system: bool) {
    image(out, holder, has_our_system);
    out.set("root_volume", disk.at("Size").take().map(|size| format!("{size}GiB")));
    for (key, value) in
        [("Encrypted", "true"), ("VolumeType", "gp3"), ("DeleteOnTermination", "true")]
    {
        disk.at(key).is(value);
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
}

fn size(out: &mut Writer, root: Key, queue: Key, resource: Key) {
    let fallbacks = resource.at("Instances").items().into_iter().map(|it| it.at("InstanceType"));
    let types: Vec<_> =
        [resource.at("InstanceType")].into_iter().chain(fallbacks).filter_map(Key::take).collect();
    match types[..] {
        [only] => out.set("instance_type", Some(only)),
        _ => out.set_list("instance_type", &types),
    }
    let min = resource.at("MinCount").take().unwrap_or("0");
    let max = resource.at("MaxCount").take().unwrap_or(MAX_COUNT);
    queue.at("CapacityType").is("ONDEMAND");
    if min == max {
        return out.set("count", Some(min));
    }
    out.set("min", Some(min));
    out.set("max", Some(max));
    if queue.at("CapacityType").is("SPOT") {
        if min != "0" {
            out.comment("The nodes that are always on are not spot instances.");
        }
        out.set("spot", Some(true));
    }
    let minutes = root.at("Scheduling.SlurmSettings.ScaledownIdletime");
    let minutes =
        minutes.take_if(|it| it.parse::<i64>().ok().is_none_or(|it| (1..=24 * 60).contains(&it)));
    out.set("idle_timeout", minutes.map(|it| format!("{it}m")));
}

fn group(out: &mut Writer, queue: Key, resource: Key, name: &str) {
    out.set_list("partitions", &Vec::from_iter(queue.at("Name").take().filter(|it| *it != name)));
    out.set(
        "hyperthreading",
        resource.at("DisableSimultaneousMultithreading").flag().map(|it| !it),
    );
    out.set("efa", resource.at("Efa.Enabled").flag());
    resource.at("Efa.GdrSupport").is("false");
    let placement =
        resource.at("Networking.PlacementGroup").or(queue.at("Networking.PlacementGroup"));
    out.set(
        "placement_group",
        placement.at("Enabled").flag().or(placement.exists().then_some(true)),
    );
    out.set("public_ip", queue.at("Networking.AssignPublicIp").flag());
    let features = resource.at("CustomSlurmSettings.Features").take();
    out.set_list("features", &features.iter().flat_map(|it| it.split(',')).collect::<Vec<_>>());
}
