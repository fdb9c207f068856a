use cluster_core::{
    fixtures::*,
    sites::provider::Inventory,
    spec::{self, Flags, Spec, instance::Instance},
};
use cluster_host::{facts::Questions, fixtures::*};

use super::*;
use crate::fixtures::*;

fn play_of(changes: &[(&str, &str)]) -> NodeResources {
    let facts = facts_with(1, changes);
    let cluster = cluster_of(&spec_with("", "packages: [make, munge]"), &[Some(facts.clone())]);
    resources_of(&cluster, &Config::new(&cluster), &cluster.controller, &facts)
}

fn packages_and_services(resources: &NodeResources) -> String {
    let names = resources.all().flat_map(|resource| match resource {
        Resource::Packages(names) => names.iter().map(ToString::to_string).collect(),
        Resource::Service(service) => vec![service.unit.to_string()],
        _ => Vec::new(),
    });
    cluster_core::model::names::join(names, " ")
}

#[test]
fn a_time_daemon_that_is_there_is_used() {
    assert_eq!(
        packages_and_services(&play_of(&[])),
        "munge slurm-wlm logrotate systemd-timesyncd libpmix2t64 tmux libpam-systemd quota e2fsprogs restic rclone make systemd-timesyncd \
         munge cluster-logins slurmctld systemd-logind cluster-tidy-scratch.timer slurmd \
         cluster-health.timer cluster-disk-room cluster-disks \
         cluster-backup.timer cluster-snapshots.timer cluster-snapshots.socket"
    );
    assert_eq!(
        packages_and_services(&play_of(&[("installed", "chrony")])),
        "munge slurm-wlm logrotate libpmix2t64 tmux libpam-systemd quota e2fsprogs restic rclone make chrony \
         munge cluster-logins slurmctld systemd-logind cluster-tidy-scratch.timer slurmd \
         cluster-health.timer cluster-disk-room cluster-disks \
         cluster-backup.timer cluster-snapshots.timer cluster-snapshots.socket"
    );
}

#[test]
fn what_installing_reveals_does_not_change_the_first_round() {
    let measured = "Boards=1 SocketsPerBoard=2 CoresPerSocket=4 ThreadsPerCore=2";
    let (before, after) = (play_of(&[]), play_of(&[("slurmd", measured)]));
    assert_eq!(before.prepare, after.prepare);
    assert_ne!(before.configure, after.configure);
    assert!(before.prepare.iter().any(|it| matches!(it, Resource::Packages(_))));
}

/// Each host's resources. All hosts give the answers in `sections`.
fn all_resources(
    spec: &Spec,
    inventory: &Inventory,
    sections: &[(&str, &str)],
) -> Vec<NodeResources> {
    let facts = inventory.hosts.iter().zip(1..);
    let facts: Vec<_> = facts
        .map(|(host, n)| Some(facts_answering(n, &Questions::new(spec, host), sections)))
        .collect();
    let assessment = assess_inventory(spec, inventory, &facts, None);
    let cluster = assessment.cluster.unwrap_or_else(|| panic!("{:?}", assessment.findings));
    let nodes = assessment.members.iter().flatten().zip(facts.iter().flatten());
    nodes.map(|(node, facts)| resources_of(&cluster, &Config::new(&cluster), node, facts)).collect()
}

fn text_of(resources: &NodeResources, path: &str) -> String {
    let text = resources.all().find_map(|resource| match resource {
        Resource::File(File { path: its, content: Content::Text(text), .. })
            if its.as_str() == path =>
        {
            Some(text)
        }
        _ => None,
    });
    text.map(|text| text.replace(HEADER, "")).unwrap_or_default()
}

#[test]
fn equal_inventories_from_the_two_providers_give_equal_resources() {
    let load = |section: &str, disk: &str| {
        let text = format!(
            "name: lab\n{section}\nstorage: {{/home: , /shared: , /big: {{{disk}}}, /nas: {{nfs: 'nas:/x'}}}}\npackages: [make]"
        );
        spec::load(Some(&text), "/".as_ref(), &[], &Flags::default()).spec.unwrap()
    };
    let in_lab = load(
        "ssh: {hosts: [{host: controller, roles: [controller, login]}, {host: 'job-[1-2]', partitions: job}]}",
        "disk: vol1",
    );
    let on_aws = load(
        "aws: {region: us-east-1, ssh_allowed_cidrs: 192.0.2.1, controller: {instance_type: a.b}, \
         groups: {job: {instance_type: a.b, count: 2}}}",
        "ebs: {size: 1GiB}",
    );
    let rented = on_aws.aws.as_ref().unwrap().nodes().into_iter().map(|node| {
        let mut host = node.host("198.51.100.1".parse().unwrap());
        let disk = node.group.is_none().then(|| {
            (built_in("/big"), cluster_core::spec::instance::Disk::new(built_in("vol1"), false))
        });
        let disks = disk.into_iter().collect();
        host.instance =
            Some(Instance { running: true, reaches_internet: true, disks, ..Instance::default() });
        host
    });
    let blank = [("disk vol1", "DEVICE=/dev/a\nSTATUS=2\nZEROS=yes")];
    let mut in_lab_resources =
        all_resources(&in_lab, &Inventory::new(in_lab.ssh.hosts.clone()), &blank);
    let mut on_aws_resources = all_resources(&on_aws, &Inventory::new(rented.collect()), &blank);
    // Only a cloud's volumes grow.
    let controller = &mut on_aws_resources[0];
    for list in [&mut controller.configure, &mut controller.services] {
        list.retain(|it| !format!("{it:?}").contains("cluster-grow"));
    }
    // Only a cloud's nodes lose their disks.
    for node in in_lab_resources.iter_mut().chain(&mut on_aws_resources) {
        node.configure.retain_mut(|resource| match resource {
            Resource::File(file) => file.path.as_str() != submit_script::SUBMIT_SCRIPT,
            Resource::Mount(mount) => {
                mount.gathers_files = false;
                true
            }
            _ => true,
        });
    }
    assert_eq!(in_lab_resources, on_aws_resources);
    assert_eq!(in_lab_resources.len(), 3);
    assert!(
        in_lab_resources[0].prepare.iter().any(|resource| matches!(resource, Resource::Format(_)))
    );
}

fn in_lab_resources(hosts: &str, storage: &str, sections: &[(&str, &str)]) -> Vec<NodeResources> {
    let spec = spec_with(hosts, &format!("storage: {storage}"));
    all_resources(&spec, &Inventory::new(spec.ssh.hosts.clone()), sections)
}

#[test]
fn an_export_names_the_other_nodes_and_never_nobody() {
    let exports = |hosts| {
        text_of(&in_lab_resources(hosts, "{/shared: }", &[])[0], "/etc/exports.d/cluster.exports")
    };
    assert_eq!(exports(""), "");
    let line = exports("box2, box3");
    let clients: Vec<_> =
        line.split_whitespace().map(|word| word.split(",fsid").next().unwrap()).collect();
    let options = "(rw,sync,secure,subtree_check,root_squash";
    assert_eq!(
        clients,
        ["/shared".into(), format!("192.168.1.2{options}"), format!("192.168.1.3{options}")]
    );
}

#[test]
fn a_mount_over_homes_adds_to_the_places_where_sshd_looks_for_keys() {
    let sections = [("place /home", "homes"), ("key-files", "/etc/ssh/cluster-keys/%u /site/%u")];
    let all_resources = in_lab_resources("box2", "{/home: }", &sections);
    assert_eq!(text_of(&all_resources[0], cluster_core::sites::provider::SSHD_DROP_IN), "");
    assert_eq!(
        text_of(&all_resources[1], cluster_core::sites::provider::SSHD_DROP_IN),
        "AuthorizedKeysFile /etc/ssh/cluster-keys/%u /etc/ssh/cluster-keys/%u.kept /etc/ssh/cluster-keys/%u+listed /site/%u\n"
    );
}

#[test]
fn sshd_is_left_alone_if_it_does_not_say_where_keys_are() {
    let all_resources = in_lab_resources("box2", "{/home: }", &[("place /home", "homes")]);
    assert_eq!(text_of(&all_resources[1], cluster_core::sites::provider::SSHD_DROP_IN), "");
}

#[test]
fn dockers_own_package_stands_in_for_ubuntus() {
    let spec = spec_with("", "packages: [docker.io]");
    let inventory = Inventory::new(spec.ssh.hosts.clone());
    let installs = |installed| {
        packages_and_services(&all_resources(&spec, &inventory, &[("installed", installed)])[0])
            .contains("docker.io")
    };
    assert!(installs("") && !installs("docker-ce"));
}

#[test]
fn every_server_lets_in_each_address_that_a_node_sends_from() {
    let spec = spec_with(
        "{host: box2, address: 192.168.1.20}",
        "storage: {/a: }\nusers: {directory: ldap}",
    );
    let head = facts_with(1, &[("traits", "systemd apt sshd-drop-ins ufw")]);
    let node = facts_with(2, &[("addresses", "192.168.1.2 192.168.1.20 100.64.0.2")]);
    let cluster = cluster_of(&spec, &[Some(head.clone()), Some(node)]);
    let resources = resources_of(&cluster, &Config::new(&cluster), &cluster.controller, &head);
    let everything = format!("{resources:?}");
    for address in ["192.168.1.2", "192.168.1.20"] {
        assert!(
            text_of(&resources, "/etc/exports.d/cluster.exports").contains(&format!(" {address}("))
        );
        assert!(everything.contains(&format!("peername.ip={address} ")));
        assert!(everything.contains(&format!("FirewallPeer({address})")));
    }
    assert!(!everything.contains("100.64.0.2"));
}

#[test]
fn a_sites_file_may_not_replace_one_of_ours() {
    let text = "name: a\nssh: {hosts: [{host: a, roles: [controller, compute]}]}\nfiles: {/etc/slurm/slurm.conf: {source: a}}";
    let flags = Flags { is_reserved: Some(is_reserved), ..Flags::default() };
    let findings = spec::load(Some(text), "/".as_ref(), &[], &flags).findings;
    assert!(
        findings.len() == 1 && findings[0].message.contains("`cluster` writes"),
        "{findings:?}"
    );
}

/// The snapshots of crates/ops check the same for elastic nodes and for a hybrid cluster.
#[test]
fn every_path_that_a_feature_writes_is_reserved() {
    let lab = spec_with(
        "box2, {host: box3, roles: login}",
        "storage: { /home: {}, /nas: { nfs: 'nas:/x' } }
users: { directory: ldap, compute_login: in-job, accounts: { ada: { sudo: true } } }
accounting: {}
limits: { gpus_per_user: 1 }
backups: { to: box3 }
mail: { relay: smtp.example.org, from: lab@example.org, user: lab, password: { env: P } }
alerts: { webhook: { env: W }, heartbeat: { env: H } }",
    );
    let cards = nvidia_report(&[(1, "NVIDIA A100", 0)]);
    let traits = "systemd apt sshd-drop-ins needrestart cloud-init-hosts";
    let sections = [("nvidia-smi", &*cards), ("traits", traits), ("key-files", "/keys/%u")];
    let mut nodes = all_resources(&lab, &Inventory::new(lab.ssh.hosts.clone()), &sections);

    let text = "name: lab
storage: { /fsx: { lustre: { size: 1200GiB } }, /big: { ebs: { size: 1GiB } } }
aws: { region: us-east-1, ssh_allowed_cidrs: 192.0.2.1, controller: { instance_type: a.b },
  groups: { job: { instance_type: a.b, count: 1, scratch: true } } }";
    let cloud = spec::load(Some(text), "/".as_ref(), &[], &Flags::default()).spec.unwrap();
    let hosts = cloud.aws.as_ref().unwrap().nodes().into_iter().map(|node| {
        let mut host = node.host("198.51.100.1".parse().unwrap());
        host.instance = Some(Instance {
            running: true,
            reaches_internet: node.group.is_none(),
            ..Instance::default()
        });
        host
    });
    let mut inventory = Inventory::new(hosts.collect());
    inventory.lustre.insert(built_in("/fsx"), built_in("10.0.0.5@tcp:/abcdefgh"));
    nodes.extend(all_resources(&cloud, &inventory, &[]));

    let written = nodes.iter().flat_map(NodeResources::all).filter_map(|it| match it {
        Resource::File(File { path, .. })
        | Resource::Block(Block { path, .. })
        | Resource::HostNames(HostNames { path, .. })
        | Resource::Directory(Directory { path, disposable: true, .. }) => Some(path),
        _ => None,
    });
    assert_eq!(join(written.filter(|it| lacks_reservation(it)), " "), "");
}

#[test]
fn logs_are_shown_in_the_order_of_a_nodes_life() {
    assert_eq!(
        join(logs::names(), " "),
        "cloud-init apt hooks munge slurmctld slurmd slurmdbd database directory backups config steward failed-nodes"
    );
}
