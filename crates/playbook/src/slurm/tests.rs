use cluster_core::{
    fixtures::*,
    model::{
        names::{PartitionName, built_in},
        slurm_version::Version,
    },
};
use cluster_host::fixtures::*;

use super::*;
use crate::fixtures::*;

fn lines_with<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.lines().filter(|line| line.starts_with(start)).collect()
}

#[test]
fn nodes_partitions_and_gpus() {
    let spec =
        spec_with("{host: box2, gpus: {exclude: 0}, reserved_memory: 8GiB, reserved_cores: 2}", "");
    let cards = [(1, "GT 710", 2), (2, "RTX 3080", 3), (3, "RTX 3060", 1), (4, "RTX 3080", 0)];
    let config =
        Config::new(&cluster_of(&spec, &[Some(facts_with(1, &[])), Some(gpu_box(2, &cards))]));
    let layout = "CPUs=16 Sockets=1 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=62720";
    assert_eq!(
        lines_with(&config.slurm, "NodeName"),
        [
            format!("NodeName=box1 NodeAddr=192.168.1.1 {layout} MemSpecLimit=3136"),
            format!(
                "NodeName=box2 NodeAddr=192.168.1.2 {layout} MemSpecLimit=8192 CoreSpecCount=2 \
                 Gres=gpu:rtx3080:2,gpu:rtx3060:1,excluded_card:1"
            ),
        ]
    );
    assert_eq!(
        lines_with(&config.slurm, "Partition"),
        ["PartitionName=main Nodes=box[1-2] Default=YES DefMemPerCPU=3724 DefCpuPerGPU=2"]
    );
    assert_eq!(
        lines_with(&config.gres, "NodeName"),
        [
            "NodeName=box2 Name=gpu Type=rtx3080 File=/dev/nvidia0 Flags=nvidia_gpu_env",
            "NodeName=box2 Name=gpu Type=rtx3080 File=/dev/nvidia3 Flags=nvidia_gpu_env",
            "NodeName=box2 Name=gpu Type=rtx3060 File=/dev/nvidia1 Flags=nvidia_gpu_env",
            "NodeName=box2 Name=excluded_card File=/dev/nvidia2 Flags=explicit",
        ]
    );
}

#[test]
fn settings_override_and_merge() {
    let settings = "slurm: {settings: {returntoservice: 1, GresTypes: [shard, GPU], \
        SelectTypeParameters: 'CR_CPU_Memory, CR_LLN', DefMemPerGPU: 100}}";
    let conf = Config::new(&cluster_of(&spec_with("", settings), &plain_boxes(1))).slurm;
    assert_eq!(lines_with(&conf, "ReturnTo"), ["ReturnToService=1"]);
    assert_eq!(lines_with(&conf, "GresTypes"), ["GresTypes=shard,GPU"]);
    assert_eq!(lines_with(&conf, "SelectTypeP"), ["SelectTypeParameters=CR_CPU_Memory,CR_LLN"]);
    assert!(!conf.contains("DefMemPerCPU"));
}

#[test]
fn backfill_is_brisk_where_it_alone_starts_jobs() {
    let theirs = |items| format!("slurm: {{settings: {{SchedulerParameters: {items}}}}}");
    for (slurm, more, expected) in [
        (Version(23, 11), "", "bf_interval=2,batch_sched_delay=0"),
        (Version(23, 11), &theirs("bf_continue"), "bf_interval=2,batch_sched_delay=0,bf_continue"),
        (Version(23, 11), &theirs("BF_interval=9"), "batch_sched_delay=0,BF_interval=9"),
        (Version(23, 11), "accounting: {}", "batch_sched_delay=0"),
        (Version(22, 5), "", "batch_sched_delay=0"),
        (Version(24, 11), "", "batch_sched_delay=0"),
    ] {
        let mut cluster = cluster_of(&spec_with("", more), &plain_boxes(1));
        cluster.controller.slurm = slurm;
        let conf = Config::new(&cluster).slurm;
        let found = conf.lines().find_map(|line| line.strip_prefix("SchedulerParameters="));
        assert_eq!(found, Some(expected), "{slurm} {more}");
    }
}

#[test]
fn the_order_of_hosts_restarts_nothing() {
    let mut facts = plain_boxes(3);
    let first = Config::new(&cluster_of(&spec_with("box2, box3", ""), &facts));
    facts.swap(1, 2);
    assert_eq!(Config::new(&cluster_of(&spec_with("box3, box2", ""), &facts)).digest, first.digest);
}

#[test]
fn a_nodes_own_digest_follows_its_settings_and_not_its_peers() {
    let digests = |hosts: &str, count, more: &str| {
        let cluster = cluster_of(&spec_with(hosts, more), &plain_boxes(count));
        let config = Config::new(&cluster);
        (config.digest_for(&cluster, &cluster.nodes[1]), config.digest)
    };
    let (own, whole) = digests("box2", 2, "");
    let with_peer = digests("box2, box3", 3, "");
    assert!(with_peer.0 == own && with_peer.1 != whole);
    assert_ne!(digests("box2", 2, "slurm: { settings: { MaxArraySize: 9 } }").0, own);
    assert_ne!(digests("{ host: box2, features: [big] }", 2, "").0, own);
}

#[test]
fn which_releases_can_talk() {
    let [bookworm, noble, trixie] =
        ["22.05.8-4", "slurm-wlm 23.11.4", "24.11.5"].map(|text| Version::find(text).unwrap());
    assert!(noble.accepts(bookworm) && trixie.accepts(noble) && noble.accepts(noble));
    assert!(!trixie.accepts(bookworm) && !noble.accepts(trixie));
}

#[test]
fn only_slurms_own_drains_are_resumable() {
    let health = |state: &str, reason: &str| {
        let text = format!(
            "NodeName=a\n   CPUAlloc=0\n   State={state} Weight=1\n   SlurmdStartTime=2026-01-01\n   {reason}"
        );
        parse_nodes(&text)[0].health()
    };
    assert_eq!(health("IDLE", ""), Health::Free);
    assert_eq!(health("MIXED", ""), Health::Busy);
    assert_eq!(health("IDLE+NOT_RESPONDING", ""), Health::NotReady);
    assert_eq!(
        health("IDLE+DRAIN+INVALID_REG", "Reason=Low RealMemory [slurm@now]"),
        Health::NotReady
    );
    assert_eq!(health("IDLE+DRAIN", "Reason=Low RealMemory [slurm@now]"), Health::Resumable);
    assert_eq!(health("IDLE+DRAIN", "Reason=State=IDLE fan [root@now]"), Health::Held);
}

/// The value of `key` in the slurm.conf of `cluster`.
fn option(cluster: &crate::cluster::Cluster, key: &str) -> Option<String> {
    let conf = Config::new(cluster).slurm;
    let values = conf.split_whitespace().filter_map(|word| word.split_once('='));
    values
        .filter(|(name, _)| name.eq_ignore_ascii_case(key))
        .map(|it| it.1.into())
        .reduce(|a, b| format!("{a} {b}"))
}

#[test]
fn every_card_can_start_beside_a_small_job() {
    let cards = [1, 2, 3, 4, 5, 6, 7, 8].map(|bus| (bus, "A100", bus));
    let cpus = |cores: u16, threads: u16, gpus: usize, more: &str| {
        let slurmd =
            format!("Boards=1 SocketsPerBoard=1 CoresPerSocket={cores} ThreadsPerCore={threads}");
        let node =
            facts_with(1, &[("slurmd", &slurmd), ("nvidia-smi", &nvidia_report(&cards[..gpus]))]);
        let large = facts_with(
            2,
            &[
                ("slurmd", "Boards=1 SocketsPerBoard=2 CoresPerSocket=64 ThreadsPerCore=2"),
                ("nvidia-smi", &nvidia_report(&cards[..1])),
            ],
        );
        let cluster = cluster_of(
            &spec_with("box2, box3", more),
            &[Some(node), Some(large), Some(facts_with(3, &[]))],
        );
        option(&cluster, "DefCpuPerGPU").unwrap_or_default()
    };
    assert_eq!(cpus(16, 2, 1, ""), "28");
    assert_eq!(cpus(8, 1, 1, ""), "6");
    assert_eq!(cpus(64, 2, 8, ""), "14");
    assert_eq!(cpus(2, 1, 1, ""), "");
    assert_eq!(cpus(4, 2, 8, ""), "");
    // The node has memory for 7 such CPUs.
    assert_eq!(cpus(16, 1, 1, "slurm: { settings: { DefMemPerCPU: 8000 } }"), "4");
    assert_eq!(cpus(16, 2, 1, "slurm: { settings: { defcpupergpu: 3 } }"), "3");
    assert_eq!(cpus(16, 2, 1, "partitions: { p: { settings: { DefCpuPerGPU: 0 } } }"), "0");
}

#[test]
fn a_default_that_needs_every_node_waits_for_the_last_one() {
    let with_pmix = |number| Some(facts_with(number, &[("traits", "systemd apt pmix")]));
    let mut cluster = cluster_of(&spec_with("box2", ""), &[with_pmix(1), with_pmix(2)]);
    let both = |cluster: &_| ["MpiDefault", "TaskProlog"].map(|key| option(cluster, key).is_some());
    assert_eq!(both(&cluster), [true, true]);
    cluster.nodes[1].slurm = Version(22, 5);
    assert_eq!(both(&cluster), [false, true]);
    // As format 1 recorded it.
    let node = &mut cluster.nodes[1];
    (node.slurm, node.has_pmix, node.has_task_prolog) = (Version(23, 11), false, false);
    assert_eq!(both(&cluster), [false, false]);
}

#[test]
fn a_sites_setting_replaces_each_default() {
    let settings = "slurm: { settings: { MpiDefault: none, PropagateResourceLimits: ALL, \
        UnkillableStepTimeout: 60, LaunchParameters: test_exec, SchedulerParameters: batch_sched_delay=9 } }";
    let cluster = cluster_of(
        &spec_with("", settings),
        &[Some(facts_with(1, &[("traits", "systemd apt pmix")]))],
    );
    let keys = [
        "MpiDefault",
        "PropagateResourceLimitsExcept",
        "UnkillableStepTimeout",
        "LaunchParameters",
        "SchedulerParameters",
    ];
    assert_eq!(
        keys.map(|key| option(&cluster, key).unwrap_or_default()),
        ["none", "", "60", "test_exec", "bf_interval=2,batch_sched_delay=9"]
    );
}

#[test]
fn no_node_relays_messages() {
    let width = |nodes| {
        let spec = spec_with(&format!("'box[2-{nodes}]'"), "");
        let facts = Vec::from_iter((1..=nodes).map(|number| Some(facts_with(number, &[]))));
        lines_with(&Config::new(&cluster_of(&spec, &facts)).slurm, "TreeWidth").concat()
    };
    assert_eq!(width(16), "");
    assert_eq!(width(17), "TreeWidth=65533");
}

#[test]
fn the_lab_stays_out_of_the_clouds_partition() {
    let more = "backend: hybrid\npartitions: { cloud: { max_time: 12h } }
aws: { region: us-east-1, ssh_allowed_cidrs: [192.0.2.0/24], groups: { cloud: { instance_type: g6.xlarge, max: 2 } } }";
    let cluster =
        cluster_of(&spec_with("", more), &[Some(facts_with(1, &[("host-keys", SSH_KEY)]))]);
    assert_eq!(cluster.controller.partitions, [built_in::<PartitionName>("main")]);
    assert!(Config::new(&cluster).slurm.contains("SlurmdTimeout=720\n"));
}
