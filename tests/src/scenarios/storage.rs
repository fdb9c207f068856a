//! Shares. Mounting one needs a kernel with NFS, so most of this runs in VMs.

use serde_json::json;

use super::{HEAD, account::EXAMPLE};
use crate::bed::{Cloud, Gpu, Lab, Machines, Root, quote, wait_until};

scenarios![
    More nothing_is_mounted_over,
    SlowVm lab_shares_outlive_reboots,
    SlowVm disks_homes_and_other_servers,
    SlowVm the_aws_example,
];

#[track_caller]
fn assert_decoy_untouched(host: &Root) {
    host.sh("disk=$(lsblk -dnpo NAME,SERIAL | awk '$2 == \"decoy\" { print $1 }'); cmp -n 4194304 $disk /dev/zero");
}

fn nothing_is_mounted_over(lab: &Lab) {
    let [head, files, link, mounted] = lab.hosts(["head", "files", "link", "mounted"]);
    head.write("/shared/theirs", "stays");
    files.write("/shared/deep/thesis.tex", "mine");
    link.sh("ln -s /opt /shared");
    mounted.sh("echo 'nas:/x /shared nfs noauto 0 0' >>/etc/fstab");
    lab.config(&[HEAD, "files", "link", "mounted"], "storage: { /shared: {} }");
    let errors = ["files mount-hides-files", "link mount-hides-files", "mounted mount-hides-files"];
    lab.cluster("plan").exited(2).has_errors(&errors).says("/shared/deep/thesis.tex");

    // With one node there is nobody to export to.
    lab.config(
        &[HEAD],
        "storage: { /shared: {}, /new: {}, /lab: { owner: 'alice:users', mode: 2770 } }",
    );
    lab.up();
    assert_eq!(
        head.sh("stat -c '%a %U:%G' /shared /new /lab"),
        "755 root:root\n1777 root:root\n2770 alice:users"
    );
    assert!(!head.test("ls /etc/exports.d/cluster.exports"));
    lab.assert_settled();
    assert_eq!(
        lab.cluster("status").rows("storage", &["path", "available"]),
        ["/shared true", "/new true", "/lab true"]
    );
    lab.config(&[HEAD], "storage: { /shared: { nfs: 'nas:/x' } }");
    lab.cluster("up").exited(2).says("refused-change");
    lab.cluster("down --yes --delete-data").succeeded();
    assert_eq!(head.sh("cat /shared/theirs"), "stays");
}

fn lab_shares_outlive_reboots(lab: &Lab) {
    let [head, gpu1] = lab.vms(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    // The example, with one GPU box, and the test bed's names.
    let example =
        include_str!("../../../examples/lab.yaml").replace("[1-2]", "1").replace(".local", "");
    let example = example.replace("user: ubuntu", "user: lab");
    lab.write("cluster.yaml", &example);
    lab.up();
    let job = |line: &str| head.run_as_user(&format!("srun -w gpu1 {line}"));
    job("sh -c 'echo one >/shared/file'").succeeded();
    assert_eq!(head.sh("cat /shared/file"), "one");
    assert!(!gpu1.test("rm /shared/file"), "root is not squashed");
    assert_eq!(head.sh("exportfs -s | cut -d'(' -f1 | xargs"), format!("/shared {}", gpu1.address));
    let open = quote("cat /dev/nvidia0 /dev/nvidia1 2>&1 | grep -c 'not permitted'");
    assert_eq!(job(&format!("--gres=gpu:1 sh -c {open}")).stdout, "1");
    job("--mem=100M dd if=/dev/zero of=/dev/null bs=300M count=1").says("Out Of Memory");
    wait_until("the jobs have ended", || head.sh("squeue -h").is_empty());
    head.sh("systemctl stop slurmctld; sync");
    gpu1.sh("sync");

    // The client boots while its server is away.
    head.cut_power();
    gpu1.cut_power();
    gpu1.power_on();
    assert!(!gpu1.test("grep ' /shared ' /proc/mounts"));
    head.power_on();
    wait_until("the node is back", || {
        gpu1.test("pgrep -x slurmd") && head.run("sinfo -h -n gpu1 -o %t").stdout == "idle"
    });
    assert_eq!(job("cat /shared/file").succeeded().stdout, "one");
    lab.assert_settled();

    lab.cluster("down --yes").succeeded();
    assert!(!gpu1.test("grep shared /proc/mounts /etc/fstab"));
    assert_eq!(head.sh("exportfs; cat /shared/file"), "one");
}

fn disks_homes_and_other_servers(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    for serial in ["BLANK", "FULL"] {
        node.add_disk(serial, 256);
    }
    node.sh("until lsblk -do SERIAL | grep FULL; do sleep 0.1; done; echo data >$(lsblk -dnpo NAME,SERIAL | awk '$2 == \"FULL\" { print $1 }')");
    head.sh("mkdir /srv/nas; echo theirs >/srv/nas/file; echo '/srv/nas *(ro,no_subtree_check)' >>/etc/exports; systemctl start nfs-server");
    let config = |disk: &str| {
        let storage = format!(
            "/home: {{}}, /data: {{ disk: {disk}, server: node }}, /nas: {{ nfs: '{}:/srv/nas' }}",
            head.address
        );
        lab.config(&[HEAD, "node"], &format!("storage: {{ {storage} }}"));
    };
    config("FULL");
    lab.cluster("plan")
        .exited(2)
        .has_errors(&["node disk-not-blank", "node mount-hides-files"])
        .says("/home/alice");

    // Only the node takes this key, so the shared home does not have it.
    node.sh("rm -r /home/alice");
    lab.run("ssh-keygen -q -t ed25519 -N '' -f .ssh/node").succeeded();
    node.write("/home/lab/.ssh/authorized_keys", &lab.read(".ssh/node.pub"));
    lab.append(".ssh/config", "Host node\n  IdentityFile ~/.ssh/node\n");
    config("BLANK");
    lab.up();
    lab.run("cluster ssh node -- true").succeeded();
    head.as_user("srun -w node sh -c 'cat /nas/file >/home/alice/one'; echo two >/data/two");
    assert_eq!(head.sh("cat /home/alice/one") + &node.sh("cat /data/two"), "theirstwo");
    node.sh("grep '^UUID=.* /data ext4' /etc/fstab");
    assert_decoy_untouched(&node);
    lab.assert_settled();

    lab.config(&[HEAD, "node"], "storage: { /home: {} }");
    lab.up();
    assert!(
        !head.test("grep -w '/data\\|/nas' /proc/mounts /etc/fstab | grep -v /srv")
            && !node.test("grep -w /data /proc/mounts")
    );
    config("BLANK");
    assert!(!lab.up().changes().concat().contains("format"));
    assert_eq!(head.sh("cat /data/two"), "two");
    lab.cluster("down --yes").succeeded();
    lab.run("cluster ssh node -- '[ ! -e /etc/ssh/cluster-keys ] && [ ! -e /home/alice ]'")
        .succeeded();
    assert_eq!(head.sh("exportfs | cut -f1 | xargs"), "/srv/nas");
}

pub(super) fn the_aws_example(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::Vms);
    lab.write("cluster.yaml", &EXAMPLE.replace("storage:\n", "storage:\n  /plain: {}\n"));
    let remote =
        |line: &str| cloud.run(&format!("cluster ssh -- {}", quote(line))).succeeded().stdout;
    let files = "/efs/file /mnt/shared/file /plain/file";
    cloud.cluster("up").succeeded();
    remote(&format!("srun sh -c 'hostname | tee {files}'"));
    let check = || {
        assert_eq!(remote(&format!("cat {files}; srun cat {files}")), ["job-1"; 6].join("\n"));
        let status = cloud.cluster("status").succeeded();
        assert_eq!(status.rows("storage", &["available"]), ["true"; 4]);
        assert!(status.json()["storage"][2]["size_mib"].as_u64().unwrap() > 1_000_000);
        assert_decoy_untouched(&cloud.host("controller"));
    };
    check();
    cloud.take_calls();
    assert_eq!(cloud.cluster("up").succeeded().changes(), [""; 0]);
    assert_eq!(cloud.mutations(), [""; 0]);

    let address = cloud.instance("controller")["PublicIpAddress"].take();
    cloud.cluster("stop").succeeded();
    // QEMU's disks show a new size only after a start. The file system then grows while it is mounted.
    let filters =
        json!({ "Filters": [{ "Name": "tag:cluster:share", "Values": ["/mnt/shared"] }] });
    let volume = cloud.aws("ec2", "describe_volumes", filters)["Volumes"][0]["VolumeId"].take();
    cloud.aws("ec2", "modify_volume", json!({ "VolumeId": volume, "Size": 1100 }));
    cloud.cluster("start").succeeded();
    assert_eq!(cloud.instance("controller")["PublicIpAddress"], address);
    check();
    let size = || cloud.cluster("status").json()["storage"][2]["size_mib"].as_u64().unwrap();
    lab.write("cluster.yaml", &lab.read("cluster.yaml").replace("1TiB", "1100GiB"));
    cloud.cluster("up").succeeded();
    assert!(size() > 1024 * 1024);

    cloud.cluster("down --yes").succeeded();
    assert_eq!(cloud.census(), "file-system 1, volume 2");
    cloud.cluster("up").succeeded();
    check();
    cloud.cluster("down --yes --delete-data").succeeded();
    assert_eq!(cloud.census(), "");
    cloud.assert_policy_suffices();
}
