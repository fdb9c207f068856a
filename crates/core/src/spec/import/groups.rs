//! The queues and the pools of login nodes, as `aws.groups`.

use std::collections::HashSet;

use super::{machines::machine, plain_name, source::Key, writer::Writer};
use crate::spec::GroupName;

/// ParallelCluster's default.
const MAX_COUNT: &str = "10";

/// `subnet` is the head node's.
pub(super) fn groups(out: &mut Writer, root: Key, subnet: Option<&str>, has_our_system: bool) {
    let mut names = HashSet::new();
    for queue in root.at("Scheduling.SlurmQueues").items() {
        let resources = queue.at("ComputeResources").items();
        for resource in &resources {
            let [outer, inner] =
                [queue, *resource].map(|it| it.at("Name").take().unwrap_or("group"));
            let name = group_name(
                &if resources.len() == 1 { outer.into() } else { format!("{outer}-{inner}") },
                &mut names,
            );
            out.map(&name, |out| {
                let is_reserved = capacity(out, root, queue, *resource, &name);
                group(out, queue, *resource, &name, is_reserved);
                subnets(out, queue, subnet);
                machine(
                    out,
                    queue,
                    queue.at("ComputeSettings.LocalStorage.RootVolume"),
                    has_our_system,
                );
            });
        }
    }
    for pool in root.at("LoginNodes.Pools").items() {
        let name = group_name(pool.at("Name").take().unwrap_or("login"), &mut names);
        out.map(&name, |out| {
            out.set_list("roles", &["login"]);
            out.set("instance_type", pool.at("InstanceType").take());
            out.set("count", pool.at("Count").take().or(Some("1")));
            subnets(out, pool, subnet);
            let allowed = root.at("HeadNode.Ssh.AllowedIps").peek().unwrap_or("0.0.0.0/0");
            if let Some(own) = pool.at("Ssh.AllowedIps").take().filter(|it| *it != allowed) {
                out.warn(format!("the login nodes of `{name}` take SSH from {allowed}, as the controller does, and not from {own}"));
            }
            out.comment("There is no load balancer. `cluster status --json` shows each node's address.");
            machine(out, pool, pool.at("LocalStorage.RootVolume"), has_our_system);
        });
    }
}

fn group_name(wanted: &str, taken: &mut HashSet<String>) -> String {
    let name = plain_name(wanted, 28);
    let mut candidates =
        std::iter::once(name.clone()).chain((2..).map(|number| format!("{name}{number}")));
    candidates
        .find(|it| it.parse::<GroupName>().is_ok() && taken.insert(it.clone()))
        .unwrap_or_default()
}

fn subnets(out: &mut Writer, holder: Key, of_head: Option<&str>) {
    let subnets = holder.at("Networking.SubnetIds").texts();
    if subnets != Vec::from_iter(of_head) {
        out.set_list("subnets", &subnets);
    }
}

/// Writes how many of what the group has, and how they are paid for. Returns whether it names one reservation.
fn capacity(out: &mut Writer, root: Key, queue: Key, resource: Key, name: &str) -> bool {
    let fallbacks = resource.at("Instances").items().into_iter().map(|it| it.at("InstanceType"));
    let types: Vec<_> =
        [resource.at("InstanceType")].into_iter().chain(fallbacks).filter_map(Key::take).collect();
    match types[..] {
        [only] => out.set("instance_type", Some(only)),
        _ => out.set_list("instance_type", &types),
    }
    // The resource's own wins.
    let targets = [resource, queue].map(|it| it.at("CapacityReservationTarget"));
    let keys = ["CapacityReservationId", "CapacityReservationResourceGroupArn"];
    let reservations: Vec<_> =
        targets.iter().flat_map(|it| keys.map(|key| it.at(key).take())).flatten().collect();
    let reservation = reservations.first().copied();
    out.set("capacity_reservation", reservation);
    let is_group = reservation.is_some_and(|it| it.starts_with("arn:"));
    if is_group {
        out.comment("Once those reservations are full, no on-demand instance is launched.");
    }

    let (min, max) = (
        resource.at("MinCount").take().unwrap_or("0"),
        resource.at("MaxCount").take().unwrap_or(MAX_COUNT),
    );
    let market = queue.at("CapacityType");
    market.is("ONDEMAND");
    if market.is("CAPACITY_BLOCK") {
        out.comment("A Capacity Block is paid for already. Its nodes start with their first job, and stay for a day after their last.");
        out.set("max", Some(max));
        out.set("idle_timeout", Some("24h"));
        if reservation.is_none() {
            out.warn(format!(
                "`{name}` is for a Capacity Block but names no block; its nodes are not launched until you name one"
            ));
            out.set("capacity_reservation", Some("<the block's id>"));
        }
        return true;
    }
    let is_spot = market.is("SPOT");
    if is_spot && min != "0" {
        out.warn(format!("the {min} nodes of `{name}` that are always on become on-demand instances, which cost more than spot ones"));
    }
    if min == max {
        out.set("count", Some(min));
    } else {
        out.set("min", Some(min));
        out.set("max", Some(max));
        out.set("spot", is_spot.then_some(true));
        idle_timeout(out, root.at("Scheduling.SlurmSettings.ScaledownIdletime"));
    }
    reservation.is_some() && !is_group
}

fn idle_timeout(out: &mut Writer, minutes: Key) {
    let minutes =
        minutes.take_if(|it| it.parse::<i64>().ok().is_none_or(|it| (1..=24 * 60).contains(&it)));
    out.set("idle_timeout", minutes.map(|it| format!("{it}m")));
}

fn group(out: &mut Writer, queue: Key, resource: Key, name: &str, is_reserved: bool) {
    out.set_list("partitions", &Vec::from_iter(queue.at("Name").take().filter(|it| *it != name)));
    out.set(
        "hyperthreading",
        resource.at("DisableSimultaneousMultithreading").flag().map(|it| !it),
    );
    out.set("efa", resource.at("Efa.Enabled").flag());
    resource.at("Efa.GdrSupport").is("false");
    let placement =
        resource.at("Networking.PlacementGroup").or(queue.at("Networking.PlacementGroup"));
    // A reservation's instances go into the placement group that it is in.
    let is_placed = placement.at("Enabled").flag().or(placement.exists().then_some(true));
    out.set("placement_group", is_placed.filter(|_| !is_reserved));
    out.set("public_ip", queue.at("Networking.AssignPublicIp").flag());
    let scratch = queue.at("ComputeSettings.LocalStorage.EphemeralVolume.MountDir").take();
    out.set("scratch", scratch.map(|it| format!("/{}", it.trim_matches('/'))));
    let features = resource.at("CustomSlurmSettings.Features").take();
    out.set_list("features", &features.iter().flat_map(|it| it.split(',')).collect::<Vec<_>>());
}
