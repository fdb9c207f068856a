//! Who uses what on the disks, and the quotas that keep one person from filling them.

use super::{
    HEAD,
    sharing::{as_person, up_with_all_guards},
};
use crate::bed::{Host, Lab, wait_until};

scenarios![
    Core a_disk_with_no_quotas_is_still_reported,
    SlowVm quotas_stop_the_writer_and_nobody_else,
];

const COLUMNS: [&str; 4] = ["path", "user", "used_mib", "quota_mib"];

fn await_row(lab: &Lab, row: &str) {
    wait_until(row, || {
        lab.cluster("usage --disk").rows("disk", &COLUMNS).iter().any(|it| it == row)
    });
}

fn a_disk_with_no_quotas_is_still_reported(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.sh("mkdir /data; mount -t tmpfs -o size=200M small /data");
    lab.make_key("ann");
    let configure = |share: &str| {
        let people = "users: { accounts: { ann: { ssh_keys: ann.pub }, ben: { quota: 1GiB } } }";
        lab.config(
            &[HEAD],
            &format!("{people}\nhealth: false\nstorage: {{ /data: {{ {share} }} }}"),
        );
    };
    configure("");
    lab.run("cluster plan").says("nothing limits what a person writes in /data, /home, since");
    lab.up();
    // A file with two names counts once.
    as_person(&head, "ben", "cd /data; fallocate -l 10M b; ln b again; ln -s /usr link");
    as_person(&head, "ann", "cd /data; fallocate -l 175M 'a\nb'");
    await_row(lab, "/data ann 175 null");
    await_row(lab, "/data ben 10 null");

    let full = "the disk of /data is 92% full, with 15 MiB left; ann has 175 MiB, ben has 10 MiB; within a day, ann added 175 MiB";
    let as_ann = "CLUSTER_SSH__USER=ann CLUSTER_SSH__IDENTITY_FILE=ann cluster";
    for command in
        [&format!("{as_ann} status"), &format!("{as_ann} usage --disk"), "cluster doctor"]
    {
        lab.run(command).succeeded().says(full);
    }
    lab.run("cluster usage --disk --csv").says("/data,ann,175,,175\n");
    let fast = "warning: ann has added 175 MiB to /data within a day, and only 15 MiB are left";
    as_person(&head, "ann", "srun true").succeeded().says(fast);
    assert!(!as_person(&head, "ben", "srun true").succeeded().to_string().contains("warning"));
    lab.run(&format!("{} -tt -i ann -l ann head bash -lc true", Lab::SSH)).says(fast).says(full);

    configure("quota: 100MiB");
    lab.run("cluster plan").says("over their quota in /data: ann (175 of 100 MiB)\n");
    lab.up();
    await_row(lab, "/data ann 175 100");
    await_row(lab, "/data ben 10 1024");
    lab.assert_settled();
}

/// How many MiB `person` could write to `file`, up to `most`.
fn write(host: &Host, person: &str, file: &str, most: u32) -> u32 {
    let script =
        format!("dd if=/dev/zero of={file} bs=1M count={most} conv=fsync; du -m {file} | cut -f1");
    as_person(host, person, &format!("set +e; {script}")).succeeded().stdout.parse().unwrap()
}

fn quotas_stop_the_writer_and_nobody_else(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    node.add_disk("data", 200);
    let configure = |share: &str, users: &str| {
        let people = "ann: {}, ben: {}, cy: { quota: 30MiB }";
        let storage = format!("storage: {{ /data: {{ server: node, disk: data, {share} }} }}");
        let users = format!("users: {{ accounts: {{ {people} }}, {users} }}");
        lab.config(&["head, roles: controller", "node"], &format!("{storage}\n{users}"));
    };
    let root_disk = || {
        head.sh(
            "findmnt -no OPTIONS / | sed s/,jqfmt=vfsv1//; tune2fs -l /dev/vda | grep '^Reserved block count'; ls -A /",
        )
    };
    head.sh("tune2fs -r 0 /dev/vda; mkdir /data");
    let before = root_disk();
    configure("", "");
    up_with_all_guards(lab);

    // She goes on over NFS, until a fifth of the disk is left beside the part that no person gets.
    wait_until("she can write no more", || {
        as_person(&head, "ann", "dd if=/dev/zero of=/data/a bs=1M oflag=append,sync conv=notrunc")
            .says("quota exceeded");
        node.test("grep -q 'can add [0-4] MiB' /run/cluster-disks/warnings")
    });
    let free: u32 = node.sh("df -m --output=avail /data | tail -n 1").trim().parse().unwrap();
    assert!((75..=90).contains(&free), "{free}");
    await_row(lab, &format!("/data ann {} null", node.sh("du -m /data/a | cut -f1")));
    lab.run("cluster status").says("to the disk of /data within a day, and can add");
    assert!(write(&node, "ann", "/data/again", 20) <= 6);
    assert_eq!(write(&head, "ben", "/data/b", 10), 10);

    node.sh("truncate -s 40M /data/a");
    // The counts and limits outlive a power cut.
    configure("quota: 20MiB", "");
    lab.run("cluster plan").says("over their quota in /data: ann");
    lab.up();
    node.cut_power();
    node.power_on();
    wait_until("the quotas are back", || {
        node.test(
            "grep -q '^use /data ben' /run/cluster-disks/own && systemctl is-active cluster-disks",
        )
    });
    assert!((9..=10).contains(&write(&node, "ben", "/data/more", 50)));
    assert!((29..=30).contains(&write(&node, "cy", "/data/c", 50)));
    assert!((1..=2).contains(&write(&node, "ann", "/data/grace", 50)));
    as_person(&node, "ann", "rm /data/a /data/again");
    assert_eq!(write(&node, "ann", "/data/a", 10), 10);

    // With no quotas, Slurm still has room on a disk that a person has filled.
    configure("", "quota: none");
    lab.write("cluster.yaml", &lab.read("cluster.yaml").replace("quota: 30MiB", ""));
    lab.up();
    as_person(&head, "ann", "cd /var/tmp; fallocate -l $(df -B1 --output=avail . | tail -n 1) all || true; cat /dev/zero >rest").says("No space left");
    assert_eq!(write(&head, "slurm", "/var/lib/slurm/room", 50), 50);
    head.sh("rm /var/tmp/all /var/tmp/rest /var/lib/slurm/room");

    configure("", "");
    lab.up();
    lab.assert_settled();
    lab.cluster("down --yes").succeeded();
    assert_eq!(root_disk(), before);
}
