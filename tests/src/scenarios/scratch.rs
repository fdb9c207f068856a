//! A job's files on its node: its own /tmp and /dev/shm, and `$SCRATCH`.

use super::{HEAD, await_completion, end_job, start_job};
use crate::bed::{Lab, wait_until};

scenarios![
    Core each_job_has_its_own_tmp_and_older_jobs_go_on,
    More scratch_is_cleaned_by_age_and_for_room,
];

const TIDY: &str = "systemctl start cluster-tidy-scratch";

fn each_job_has_its_own_tmp_and_older_jobs_go_on(lab: &Lab) {
    let [head, node] = lab.hosts(["head", "node"]);
    let old_way = "slurm:\n  isolation: none\n  settings: { JobContainerType: job_container/none }";
    lab.config(&[HEAD, "node"], old_way);
    lab.up();
    // It has no step on `node` while the guard begins.
    let script = "srun touch /tmp/kept; touch started; until [ -e go ]; do sleep 0.1; done; srun ls /tmp/kept";
    let older = head.as_user(&format!("sbatch --parsable -N2 -o out --wrap '{script}'"));
    wait_until("the job runs", || head.test("[ -e /var/tmp/started ]"));

    lab.config(&[HEAD, "node"], "");
    lab.cluster("plan").says("gives each job that starts later an empty /tmp and /dev/shm");
    lab.up();
    node.sh(&format!("systemctl restart slurmd; {TIDY}"));
    head.sh("touch /var/tmp/go");
    await_completion(&head, &older);
    assert_eq!(head.sh("cat /var/tmp/out"), "/tmp/kept\n/tmp/kept");

    let script = "ls -A /dev/shm; [ ! -e /tmp/kept ]; touch /tmp/a /dev/shm/a $SLURM_TMPDIR/a $SCRATCH/data; \
        srun ls /tmp/a /dev/shm/a $SLURM_TMPDIR/a; echo $SCRATCH; stat -c %a $SCRATCH";
    head.write("/var/tmp/job", &format!("#!/bin/sh -e\n{script}\n"));
    let job = head.as_user("sbatch --parsable --wait -w node -o /var/tmp/out job");
    assert_eq!(
        node.sh("cat /var/tmp/out"),
        format!("/dev/shm/a\n/tmp/a\n/tmp/job-{job}/a\n/var/lib/cluster-scratch/alice\n700")
    );
    wait_until("the jobs' files are gone", || {
        node.sh(&format!(
            "{TIDY}; find /tmp /dev/shm /var/spool/cluster-job-tmp/ -name a -o -name .ns"
        ))
        .is_empty()
    });
    assert_eq!(head.as_user("srun -w node sh -c 'ls $SCRATCH'"), "data");
    assert_eq!(head.as_user("SCRATCH=/own srun printenv SCRATCH"), "/own");
    lab.run("cluster shell --gpus 0 -- 'touch $SLURM_TMPDIR/a $SCRATCH/a'").succeeded();

    for place in ["/dev/shm/work", "/var/../tmp/work"] {
        head.run_as_user(&format!("sbatch -D {place} job")).exited(1).says("its own empty /tmp");
    }
    assert_eq!(
        head.as_user("sbatch -Q --wait -w head -o /tmp/out --wrap 'echo kept'; cat /tmp/out"),
        "kept"
    );
    let in_login = head.as_user("sh -lc 'echo $SCRATCH'");
    assert_eq!(in_login, "/var/lib/cluster-scratch/alice");
    head.run_as_user("cd /tmp; srun true").succeeded().says("works in its own empty /tmp");
    lab.assert_settled();
}

fn scratch_is_cleaned_by_age_and_for_room(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.install("--no-install-recommends libfaketime");
    head.sh("mkdir /nvme; mount -t tmpfs -o size=2G small /nvme; mkdir /nvme/theirs; touch -d 2001-01-01 /nvme/theirs/old");
    lab.config(&[HEAD], "");
    lab.up();

    // A job's files can't move while it runs.
    let job = start_job(&head, &head);
    lab.write(
        "cluster.yaml",
        &lab.read("cluster.yaml").replace("ssh:\n", "ssh:\n  scratch: /nvme\n"),
    );
    lab.up().says("in the old place until the node is empty");
    end_job(&head, &head, &job);
    wait_until("the node has changed over", || {
        head.test(&format!("{TIDY}; [ ! -s /run/cluster-guards/scratch ] && scontrol show slurmd"))
    });
    let places =
        "srun sh -c 'echo $SCRATCH; findmnt -no SOURCE -T $SLURM_TMPDIR | tail -n 1 | cut -c-5'";
    assert_eq!(head.as_user(places), "/nvme/cluster-scratch/alice\nsmall");

    let make = "cd /nvme/cluster-scratch/alice; for name in 'first\nset' second third; do \
        mkdir \"$name\"; fallocate -l 400M \"$name/data\"; ln -s /nvme/theirs \"$name/link\"; done";
    head.as_user(make);
    let left = || head.sh("cd /nvme/cluster-scratch/alice; ls -Aq | xargs");
    let tidy_in = |days: u32| {
        let clock =
            format!("LD_PRELOAD=$(echo /usr/lib/*/faketime/libfaketime.so.1) FAKETIME=+{days}d");
        // Only `date` gets the clock, since munge would refuse it.
        head.write("/usr/local/bin/date", &format!("#!/bin/sh\n{clock} exec /bin/date \"$@\"\n"));
        head.sh(&format!("chmod +x /usr/local/bin/date; rm -f /nvme/cluster-scratch/.jobs/.tidied; {TIDY}; rm /usr/local/bin/date"));
    };
    head.sh("touch -a -d '+1 day' /nvme/cluster-scratch/alice/second/data; touch -a -d '+5 days' /nvme/cluster-scratch/alice/third/data");
    wait_until("no job runs", || head.sh("squeue -h").is_empty());
    tidy_in(29);
    assert_eq!(left(), "first?set second third");

    // Whoever has a job there loses nothing.
    let job = start_job(&head, &head);
    head.sh(&format!("fallocate -l 700M /nvme/theirs/large; {TIDY}"));
    assert_eq!(left(), "first?set second third");
    end_job(&head, &head, &job);
    head.sh(TIDY);
    assert_eq!(left(), "second third");
    tidy_in(33);
    assert_eq!(left(), "third");
    assert_eq!(head.sh("ls /nvme/theirs | xargs"), "large old");
}
