use cluster_core::{fixtures::*, model::names::join};
use cluster_host::fixtures::*;

use super::Assessment;
use crate::{cluster::Cluster, fixtures::*};

fn findings(assessment: &Assessment) -> Vec<String> {
    let describe = |f: &cluster_core::model::finding::Finding| {
        format!("{:?} {} {}", f.level, f.code, f.host.as_deref().unwrap_or("-"))
    };
    assessment.findings.iter().map(describe).collect()
}

/// What is found on a second host with these probe sections.
fn findings_for(entry: &str, changes: &[(&str, &str)]) -> Vec<String> {
    findings(&assess(
        &spec_with(entry, ""),
        &[Some(facts_with(1, &[])), Some(facts_with(2, changes))],
        None,
    ))
}

#[test]
fn each_host_check() {
    let busy = [("local-users", "slurm:1001:1001"), ("processes", "slurm slurmctld\nslurm vim")];
    let mig = nvidia_report(&[(1, "A100", 0)])
        .replace("</gpu>", "<mig_mode><current_mig>Enabled</current_mig></mig_mode></gpu>");
    for (changes, expected) in [
        (&[("traits", "apt")][..], "Error no-systemd box2"),
        (&[("cgroup", "cpu io")], "Error no-cgroup-v2 box2"),
        (&[("clock", "1040")], "Warning clock-skew box2"),
        (&[("clock", "800")], "Error clock-skew box2"),
        (&[("slurm-offered", "22.05.8-4")], "Warning slurm-version box2"),
        (&[("slurm-offered", "21.08.5-2ubuntu1")], "Error slurm-version box2"),
        (&[("nvidia-cards", "0000:01:00.0")], "Error gpu-driver box2"),
        (&[("nvidia-smi", &mig)], "Error gpu-mig box2"),
        (&[("addresses", "fd00::2")], "Error no-address box2"),
        (&[("cpus", "24")], "Info cpus-left-out box2"),
        (&[("users", "slurm:5000:5000")], "Error account-in-use box2"),
        (&busy, "Error account-in-use box2"),
    ] {
        assert_eq!(findings_for("box2", changes), [expected]);
    }
    assert_eq!(
        findings_for("{host: box2, reserved_cores: 8}", &[]),
        ["Error reserved-too-much box2"]
    );
    assert_eq!(findings_for("{host: box2, address: 10.0.0.9}", &[]), ["Error no-address box2"]);
    assert_eq!(
        findings_for("{host: box2, gpus: {exclude: 3}}", &[]),
        ["Warning gpu-exclusion-unused box2"]
    );
    assert_eq!(
        findings_for("192.168.1.2", &[("hostname", "box1")]),
        ["Error node-name 192.168.1.2"]
    );
}

#[test]
fn a_card_without_a_driver_can_be_excluded_and_does_not_matter_on_a_login_node() {
    for entry in [
        "{host: box2, gpus: {exclude: 0}}",
        "{host: box2, gpus: {exclude: '01:00.0'}}",
        "{host: box2, roles: login}",
    ] {
        assert_eq!(findings_for(entry, &[("nvidia-cards", "0000:01:00.0")]), [""; 0]);
    }
}

#[test]
fn an_id_must_be_free_as_uid_and_gid_on_every_host() {
    let first =
        facts_with(1, &[("local-users", "fwupd-refresh:990:990"), ("groups", "render:800")]);
    let second = facts_with(2, &[("local-users", "ann:64030:100\nbob:799:100")]);
    let ids = cluster_of(&spec_with("box2", ""), &[Some(first), Some(second)]).ids;
    assert_eq!((ids.slurm.0, ids.munge.0), (798, 797));
}

#[test]
fn the_address_is_one_that_the_controller_shares_and_then_stays() {
    let routes =
        "eno1 0001A8C0 00000000 0001 0 0 0 00FFFFFF\ndocker0 000011AC 00000000 0001 0 0 0 0000FFFF";
    let host = |number, addresses| {
        Some(facts_with(number, &[("addresses", addresses), ("routes", routes)]))
    };
    let spec = spec_with("box2", "");
    let cluster = cluster_of(
        &spec,
        &[
            host(1, "172.17.0.1 100.64.0.1 192.168.1.1"),
            host(2, "172.17.0.1 100.64.0.2 192.168.1.2"),
        ],
    );
    assert_eq!(join(cluster.nodes.iter().map(|node| node.address), " "), "192.168.1.1 192.168.1.2");
    let later = assess(
        &spec,
        &[host(1, "192.168.1.1"), host(2, "192.168.1.77 192.168.1.2")],
        Some(&cluster),
    );
    let later = later.cluster.unwrap().nodes;
    assert_eq!(later[0], cluster.nodes[0]);
    // Its packets may come from the new one.
    assert_eq!(join(later[1].source_addresses(), " "), "192.168.1.2 192.168.1.77");
}

#[test]
fn a_host_that_is_off_never_counts_as_removed() {
    let before = cluster_of(&spec_with("box2, box3", ""), &plain_boxes(3));
    let names = |hosts| {
        let after = assess(&spec_with(hosts, ""), &[Some(facts_with(1, &[])), None], Some(&before));
        join(after.cluster.unwrap().nodes.iter().map(|node| &node.name), " ")
    };
    assert_eq!(names("box2"), "box1 box2");
    // It could be either of them.
    assert_eq!(names("192.168.1.200"), "box1 box2 box3");
}

#[test]
fn partitions_of_hosts_that_name_none() {
    let layout = |second, more| {
        let cluster = cluster_of(&spec_with(second, more), &plain_boxes(2));
        let default = cluster
            .partitions
            .iter()
            .filter(|(_, partition)| partition.default)
            .map(|(name, _)| name);
        format!(
            "{}: {}",
            join(default, ","),
            join(cluster.nodes.iter().map(|node| join(&node.partitions, ",")), " ")
        )
    };
    assert_eq!(layout("box2", ""), "main: main main");
    assert_eq!(layout("{host: box2, partitions: gpu}", ""), "main: main gpu");
    assert_eq!(
        layout("{host: box2, partitions: gpu}", "partitions: {gpu: {default: true}}"),
        "gpu: gpu gpu"
    );
    assert_eq!(layout("box2", "partitions: {short: {}, long: {}}"), "short: short,long short,long");
}

#[test]
fn efficiency_cores_are_used_where_no_second_thread_is_lost() {
    let hybrid = |number, probed: &str, online: &str, cores: usize| {
        let (slurmd, cores) =
            (format!("Boards=1 SocketsPerBoard=1 {probed}"), join(0..cores, "\n"));
        Some(facts_with(number, &[("slurmd", &slurmd), ("cpus", online), ("cores", &cores)]))
    };
    let ultra = || hybrid(2, "CPUs=8 CoresPerSocket=8 ThreadsPerCore=1", "24", 24);
    let core_i5 = || hybrid(1, "CPUs=12 CoresPerSocket=6 ThreadsPerCore=2", "16", 10);
    let layout = |more: &str, facts: &[Option<_>], before: Option<&Cluster>| {
        let cluster = assess(&spec_with("box2", more), facts, before).cluster.unwrap();
        let is_allowed = crate::slurm::Config::new(&cluster).slurm.contains("allow_ecores");
        (join(cluster.nodes.iter().map(|node| node.cpus.total()), " "), is_allowed)
    };
    let plain = || Some(facts_with(2, &[]));
    assert_eq!(layout("", &[core_i5(), plain()], None), ("12 16".into(), false));
    assert_eq!(layout("", &[core_i5(), ultra()], None), ("10 24".into(), true));
    let both = cluster_of(&spec_with("box2", ""), &[core_i5(), ultra()]);
    assert_eq!(layout("", &[core_i5(), None], Some(&both)), ("10 24".into(), true));
    let theirs = |value| format!("slurm: {{ settings: {{ SlurmdParameters: {value} }} }}");
    assert_eq!(
        layout(&theirs("config_overrides"), &[core_i5(), ultra()], None),
        ("12 8".into(), false)
    );
    assert_eq!(
        layout(&theirs("allow_ecores"), &[core_i5(), plain()], None),
        ("10 16".into(), true)
    );
}
