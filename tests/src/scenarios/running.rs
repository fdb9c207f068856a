//! What Slurm calls running, free or waiting, against what is so.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::{HEAD, doctor::finds, health::check};
use crate::bed::{Gpu, Lab, Root, wait_until};

scenarios![
    Core dead_jobs_are_put_right_after_a_power_cut,
    Core a_preempted_job_saves_and_keeps_its_output,
    Core free_means_that_a_job_would_start,
    Core doctor_and_users_leave_no_false_trail,
];

fn submit(head: &Root, options: &str, script: &str) -> String {
    head.as_user(&format!("sbatch --parsable --mem=10M {options} --wrap '{script}'"))
}

fn field(head: &Root, job: &str, field: &str) -> String {
    head.sh(&format!("squeue -h -t all -j {job} -O {field}:"))
}

#[track_caller]
fn await_state(head: &Root, job: &str, state: &str) {
    wait_until(&format!("job {job} is {state}"), || field(head, job, "State") == state);
}

/// Skips Slurm's two minutes between the runs of a job.
fn run_again_now(head: &Root, node: &Root, jobs: &[String]) {
    jobs.iter().for_each(|job| await_state(head, job, "PENDING"));
    super::forget_last_runs(node);
    for job in jobs {
        head.sh(&format!("scontrol update JobId={job} StartTime=now"));
    }
}

fn dead_jobs_are_put_right_after_a_power_cut(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.config(&[HEAD, "gpu1"], "health: false");
    lab.up();
    let script = "printf \"epoch ${SLURM_RESTART_COUNT:-0}\"; exec sleep 900";
    let requeued = submit(&head, "-w gpu1 --gres=gpu:1 -c 1 -o /var/tmp/out", script);
    let failed = submit(&head, "-w head --no-requeue -o /dev/null", "exec sleep 900");
    head.as_user("setsid srun -J typed -w gpu1 --mem=10M sleep 900 </dev/null >/dev/null 2>&1 &");
    wait_until("all three run", || head.sh("squeue -h -t R | wc -l") == "3");
    let typed = head.sh("squeue -h -n typed -o %A");
    wait_until("the job has written", || gpu1.test("grep -q epoch /var/tmp/out"));
    head.sh("systemctl restart slurmctld");

    [&head, &gpu1].iter().for_each(|host| host.cut_power());
    [&gpu1, &head].iter().for_each(|host| host.power_on());
    let booted = Instant::now();
    wait_until("slurmctld answers", || head.test("scontrol ping | grep -q UP"));
    wait_until("doctor names the dead jobs", || lab.cluster("doctor").stdout.contains("lost-jobs"));
    wait_until("no dead job runs", || head.sh("squeue -h -t R").is_empty());
    assert!(booted.elapsed() < Duration::from_secs(120), "{:?}", booted.elapsed());
    await_state(&head, &failed, "NODE_FAIL");
    assert_ne!(field(&head, &typed, "State"), "PENDING");

    await_state(&head, &requeued, "PENDING");
    lab.run("cluster status").succeeded().says("it was requeued");
    run_again_now(&head, &gpu1, std::slice::from_ref(&requeued));
    wait_until("it runs again", || gpu1.test("grep -q 'epoch 1' /var/tmp/out"));
    let output = gpu1.sh("cat /var/tmp/out");
    let mark = format!("epoch 0...\n--- job {requeued} was requeued; run 2 begins on gpu1 at ");
    assert!(output.starts_with(&mark) && output.ends_with(" ---\nepoch 1"), "{output}");
    finds(lab, &[]);
}

fn a_preempted_job_saves_and_keeps_its_output(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.config(&[HEAD], "partitions: { main: { default: true }, urgent: { preempts: main } }");
    lab.up();
    // As submitit does it.
    let script =
        "trap : TERM; trap \"echo saved; exit\" USR2; echo began; while :; do sleep 0.2; done";
    let options = "--gres=gpu:1 -c 1 --signal=B:USR2@90";
    let jobs = [
        submit(&head, &format!("{options} -o /var/tmp/kept"), script),
        submit(&head, &format!("{options} -o /var/tmp/anew --open-mode=truncate"), script),
    ];
    wait_until("both have begun", || {
        head.test("grep began /var/tmp/kept && grep began /var/tmp/anew")
    });
    let urgent = submit(&head, "-p urgent --gres=gpu:2 -c 1 -o /dev/null", "true");
    await_state(&head, &urgent, "COMPLETED");
    run_again_now(&head, &head, &jobs);
    wait_until("both run again", || {
        head.test("[ $(grep -c began /var/tmp/kept) = 2 ] && [ \"$(cat /var/tmp/anew)\" = began ]")
    });
    head.run("cat /var/tmp/kept").says("saved\n").says("was requeued; run 2 begins on head");
}

fn free_means_that_a_job_would_start(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.config(&[HEAD], "");
    lab.up();
    // A default job then takes one CPU, on any machine that runs this test.
    head.sh("scontrol update PartitionName=main JobDefaults=DefCpuPerGPU=1");
    let cards = || lab.cluster("status").succeeded().json()["nodes"][0]["cards"].take();
    let says = |text: &str| lab.run("cluster status").succeeded().says(text);
    let metric = |start: &str| {
        let metrics = lab.run("cluster metrics").succeeded().stdout;
        let lines = metrics.lines().filter(|it| it.starts_with(start));
        lines.map(|it| it.rsplit("user=").next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(cards()[0]["free"], true);

    head.sh("scontrol update PartitionName=main State=DOWN");
    says("0 of 2 free").says("the node's partition is closed");
    head.sh("scontrol update PartitionName=main State=UP");
    let hog = head.as_user("sbatch --parsable --mem=0 -o /dev/null --wrap 'sleep 900'");
    await_state(&head, &hog, "RUNNING");
    says("0 of 2 free").says("Not free: 2 GPUs on head, since the node has too");
    assert!(metric("cluster_gpu_free").iter().all(|it| it.ends_with(" 0")));

    let waiting = [(); 3].map(|()| submit(&head, "-w head -o /dev/null", "true"));
    // An update makes the scheduler run.
    wait_until("Slurm has looked at them", || {
        head.sh("scontrol update PartitionName=main State=UP");
        waiting.iter().all(|job| field(&head, job, "Reason") != "None")
    });
    let status = says("is in use").stdout;
    assert!(!status.contains("reservation") && !status.contains("out of service"), "{status}");
    head.sh(&format!("scancel {hog}"));
    wait_until("the queue is empty", || head.sh("squeue -h").is_empty());

    let stray = head.as_user("setsid sleep 900 >/dev/null 2>&1 & echo $!");
    head.sh(&format!(
        "printf '01 0 9000\\n02 96 [N/A]\\n' >/etc/stand-in-use
        printf '{stray}, GPU-stand-in-01, 8000\\n{stray}, GPU-stand-in-02, [N/A]\\n' >/etc/stand-in-apps"
    ));
    check(&head);
    says("0 of 2 free").says("a process outside Slurm uses the card");
    let second = cards()[1].take();
    assert_eq!((&second["use_percent"], &second["memory_used_mib"]), (&96.into(), &Value::Null));
    finds(lab, &["head gpu-occupied", "head gpu-occupied"])
        .says(&format!("sleep of alice (pid {stray}"));

    let warning = format!("alice's process sleep (pid {stray}) is in no job, but has 8000 MiB");
    let step = "srun --gres=gpu:1 sh -c 'until grep -q warning /var/tmp/said; do sleep 0.1; done; echo data' 2>/var/tmp/said";
    assert_eq!(head.as_user(step), "data");
    head.run("cat /var/tmp/said").says(&warning);
    head.sh("systemctl stop cluster-health.timer");
    check(&head);
    let sampled = head.sh("date +%s");
    wait_until("the sample is in the past", || head.sh("date +%s") != sampled);
    let job = submit(&head, "--gres=gpu:1 -o /var/tmp/out", "echo began; sleep 900");
    wait_until("the job has begun", || head.test("grep began /var/tmp/out"));
    head.run("cat /var/tmp/out").says(&warning);
    assert_eq!((&cards()[0]["job"], &cards()[0]["use_percent"]), (&job.into(), &Value::Null));
    check(&head);
    let [of_nobody, of_job] = [8000_u64, 1000].map(|mib| mib << 20);
    assert_eq!(
        metric("cluster_gpu_memory_used_bytes"),
        [format!("\"\"}} {of_nobody}"), format!("\"alice\"}} {of_job}")]
    );
}

fn doctor_and_users_leave_no_false_trail(lab: &Lab) {
    let hosts = lab.hosts(["head", "gpu1", "gpu2"]);
    let [head, gpu1, _] = &hosts;
    lab.config(&["head, roles: controller", "gpu1", "gpu2, name: other"], "accounting: {}");
    lab.up();
    let errors =
        || hosts.each_ref().map(|it| it.sh("cat /var/log/slurm/*.log | grep error: || true"));
    let before = errors();
    finds(lab, &[]);
    assert_eq!(errors(), before);

    assert_eq!(head.as_user("srun --tmp=100M -w gpu1 hostname"), "gpu1");
    head.run_as_user("srun --tmp=900T true").exited(1);

    check(gpu1);
    for host in &hosts {
        let locks = "find /run/cluster* /var/lib/cluster* /var/lib/slurm -name '*.lock' -readable";
        assert_eq!(host.run_as_user(locks).stdout, "");
    }
    gpu1.run_as_user("flock -n /run/cluster-health/disk1.lock true").says("Permission denied");

    let key = gpu1.sh("sha256sum /etc/munge/munge.key");
    head.sh("rm /var/lib/cluster/manifest.json");
    lab.cluster("rotate-key --yes").exited(2).says("no key was changed");
    assert_eq!(gpu1.sh("sha256sum /etc/munge/munge.key"), key);
}
