//! One careless student, on the starter's config with no other setting.

use super::{
    await_completion,
    sharing::{OPEN, up_with_all_guards},
};
use crate::bed::{Gpu, Lab, quote, wait_until};

scenarios![
    SlowVm a_careless_student_stops_nobody,
];

/// Each part runs beside the others, and notes how it has ended.
const ALL_AT_ONCE: &str = r#"
notes=/run/lock/ann
{ dd if=/dev/zero of=/dev/null bs=900M count=1; echo $? >$notes/memory; } &
{ for size in 512M 64M 8M 1M; do while fallocate -l $size "data.$((n = n + 1))"; do :; done; done 2>$notes/errors; } &
{ for last in 10000 90000; do sbatch --hold --array=1-$last -o /dev/null --wrap true; done; } >$notes/submitted 2>&1 &
srun -w head --mem=50M sh -c 'touch /tmp/left /dev/shm/left $SLURM_TMPDIR/left $SCRATCH/set' 2>/dev/null &
setsid sh -c 'while :; do :; done' >/dev/null 2>&1 </dev/null &
setsid sh -c 'while :; do :; done' >/dev/null 2>&1 </dev/null &
"#;

fn a_careless_student_stops_nobody(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    for host in [&head, &node] {
        host.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1), Gpu("RTX 3080", 2)]);
        host.sh("mknod -m 666 /dev/nvidia-uvm c 61 0");
    }
    lab.run("cluster init --hosts head,node").succeeded();
    let people = ["ann", "ben", "cy"].map(|name| {
        lab.make_key(name);
        format!("\n    {name}: {{ ssh_keys: [{name}.pub] }}")
    });
    let accounts = format!("  accounts:{}", people.concat());
    lab.write("cluster.yaml", &lab.read("cluster.yaml").replace("  accounts:", &accounts));
    up_with_all_guards(lab);

    let training = "set -e; until [ -e finish ]; do date >>checkpoint; sync checkpoint; date >$SLURM_TMPDIR/a; sleep 1; done";
    let submit =
        format!("sbatch --parsable -w node --gres=gpu:1 --mem=50M --wrap {}", quote(training));
    let job = lab.log_in("ben", "head", &submit).succeeded().stdout;
    wait_until("ben's job runs", || head.test("[ -s ~ben/checkpoint ]"));

    // The notes are in memory, since her share of the disk will be used up.
    let notes = "/run/lock/ann";
    head.sh(&format!("install -d -o ann {notes}"));
    head.write("/etc/cron.d/ann", &format!("* * * * * ann ({OPEN}) >>{notes}/cron\n"));
    lab.log_in("ann", "head", ALL_AT_ONCE).succeeded();
    let note = |name| head.sh(&format!("cat {notes}/{name}"));
    assert_eq!(note("memory"), "137");
    assert!(note("errors").contains("Disk quota exceeded"), "{}", note("errors"));
    head.run(&format!("cat {notes}/submitted")).says("Submitted batch job").says("this adds 90000");
    // A job of hers that can write nothing fails by itself, and takes no node with it.
    let nothing = "set +e; cat /dev/zero >rest; sbatch --wait -w head --mem=50M --wrap 'cat /dev/zero >$SLURM_TMPDIR/a'";
    assert_ne!(lab.log_in("ann", "head", nothing).says("warning: ann has added").status, Some(0));
    for host in ["head", "node"] {
        assert_eq!(lab.log_in("ann", host, OPEN).stdout, "nvidia-uvm");
    }
    assert_eq!(lab.log_in("ben", "node", OPEN).stdout, "nvidia0");
    wait_until("her cron job has run", || head.test(&format!("[ -s {notes}/cron ]")));
    assert_eq!(head.sh(&format!("uniq {notes}/cron")), "nvidia-uvm");
    assert_eq!(head.sh("find /tmp /dev/shm /var/spool/cluster-job-tmp/ -name left"), "");
    assert!(
        head.sh("exportfs -v").contains("/shared")
            && !head.test("exportfs -v | grep no_subtree_check")
    );

    let third = "sbatch --wait --gres=gpu:1 --mem=50M -o out --wrap 'head -c 20M /dev/zero >result; echo done'; cat out";
    lab.log_in("cy", "head", third).succeeded().says("done");
    wait_until("the disk's trouble is known", || {
        head.test("grep -q ann /run/cluster-disks/warnings")
    });
    lab.run("cluster status").succeeded().says("ann has added");
    wait_until("her files are counted", || {
        lab.cluster("usage --disk")
            .rows("disk", &["path", "user"])
            .first()
            .is_some_and(|it| it == "/shared ann")
    });
    assert_eq!(head.sh("sinfo -h -N -t drain,down"), "");

    lab.log_in("ben", "head", "touch finish").succeeded();
    await_completion(&head, &job);
}
