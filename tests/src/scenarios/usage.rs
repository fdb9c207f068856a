//! `usage`, and `status` with a long queue.

use std::time::{Duration, Instant};

use super::HEAD;
use crate::bed::{Gpu, Host, Lab, Output, wait_until};

scenarios![
    More hours_agree_with_sacct,
    Core the_history_is_private_and_mends_itself,
    SlowTimed a_long_history_and_a_long_queue,
];

/// 2026-03-01 at midnight in Tokyo.
const MARCH: u64 = 1_772_290_800;

fn up(lab: &Lab) -> Host<'_> {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    head.sh("rm -f /etc/localtime; printf 'TZ=JST-9\\n' >>/etc/environment");
    lab.config(
        &[HEAD],
        "accounting: {}\nlimits: { fairshare: true }\nusers: { accounts: { sept2: {} } }",
    );
    lab.up();
    head
}

/// Puts finished jobs of alice's into the database. `rows` selects each one's id, start, end and GPUs; each has 4 CPUs.
pub(super) fn plant(head: &Host, rows: &str) {
    let statement = format!(
        "SET sql_mode = ''; INSERT INTO lab_job_table (job_db_inx, id_job, id_user, id_assoc, \\`partition\\`, state, nodelist, nodes_alloc, time_submit, time_eligible, time_start, time_end, tres_alloc)
        WITH runs (id, began, ended, gpus) AS ({rows})
        SELECT id * 1000000 + began % 999983, id, 2001, (SELECT id_assoc FROM lab_assoc_table WHERE user = 'alice'), 'old', 3, 'head', 1, began, began, began, ended,
            CONCAT('1=4,2=1000,4=1', IF(gpus, CONCAT(',1001=', gpus, ',1002=', gpus), '')) FROM runs"
    );
    head.sh(&format!("mariadb -S /run/cluster-database/socket slurm_acct_db -e \"{statement}\""));
}

fn hours_agree_with_sacct(lab: &Lab) {
    let head = up(lab);
    // In hours from the start of March: across each end of its first day, outside it, and jobs with two runs.
    let runs = [
        (900, -2, 1, 2),
        (901, 20, 21, 1),
        (901, 23, 30, 1),
        (902, -9, -8, 8),
        (903, 3, 4, 1),
        (903, 5, 7, 1),
        (904, 10, 11, 0),
    ];
    let at = |hours: i64| MARCH.cast_signed() + hours * 3600;
    plant(
        &head,
        &runs
            .map(|(id, began, ended, gpus)| {
                format!("SELECT {id}, {}, {}, {gpus}", at(began), at(ended))
            })
            .join(" UNION "),
    );
    let day = |by: &str| {
        lab.cluster(&format!("usage --since '1 March 2026' --until 2026-03-01 --by {by}"))
            .succeeded()
            .rows("usage", &[by, "gpu_hours", "cpu_hours", "jobs"])
    };
    assert_eq!(day("user"), ["alice 7.0 28.0 4"]);
    assert_eq!(day("partition"), ["old 7.0 28.0 4"]);
    assert_eq!(day("gpu"), ["rtx3080 7.0 24.0 3", "none 0.0 4.0 1"]);
    let days = lab.cluster("usage --since 2026-02-27 --until 2026-03-02 --by day").succeeded();
    assert_eq!(
        days.rows("usage", &["day", "gpu_hours", "jobs"]),
        ["2026-02-27 0.0 0", "2026-02-28 12.0 2", "2026-03-01 7.0 4", "2026-03-02 6.0 1"]
    );
    lab.run("cluster usage --since 2026-02 --until 2026-02")
        .succeeded()
        .says("From 2026-02-01 00:00 to 2026-03-01 00:00")
        .says("12.00");
    lab.run("cluster usage --since 03/04/2026").exited(2).says("could be 2026-04-03 or 2026-03-04");
    lab.run("cluster usage --since 2026-04-01 --until 2026-03-01")
        .exited(2)
        .says("before `--until`");

    // Summer time skips the midnight of 9 March 2025 here, and repeats that of 2 November. Samoa had no 30 December 2011.
    head.install("tzdata");
    let period = |zone: &str, options: &str| {
        let usage = head
            .run_as_user(&format!("TZ={zone} cluster --json usage {options}"))
            .succeeded()
            .json();
        ["since", "until"].map(|end| usage["period"][end].as_str().unwrap().to_owned()).join(" ")
    };
    for (options, expected) in [
        (
            "--since 2025-03-09 --until 2025-03-09",
            "2025-03-09T01:00:00-04:00 2025-03-10T00:00:00-04:00",
        ),
        (
            "--since 2025-03-08 --until 2025-03-08",
            "2025-03-08T00:00:00-05:00 2025-03-09T01:00:00-04:00",
        ),
        ("--until 2025-04-07 --by day", "2025-03-09T01:00:00-04:00 2025-04-08T00:00:00-04:00"),
        (
            "--since '2025-03-09 00:30' --until 2025-11-01",
            "2025-03-09T01:00:00-04:00 2025-11-02T00:00:00-04:00",
        ),
        (
            "--since 2025-11-02 --until 2025-11-02",
            "2025-11-02T00:00:00-04:00 2025-11-03T00:00:00-05:00",
        ),
    ] {
        assert_eq!(period("America/Havana", options), expected, "{options}");
    }
    assert_eq!(
        period("Pacific/Apia", "--since 2011-12-30 --until 2011-12-31"),
        "2011-12-31T00:00:00+14:00 2012-01-01T00:00:00+14:00"
    );

    // Real jobs: an array, one that is requeued and waits, and one that still runs.
    let submit = |options: &str| {
        head.sh(&format!("cd /; runuser -u sept2 -- sbatch --parsable -o /dev/null {options}"))
    };
    submit("--wait --array=1-3 --gres=gpu:1 --wrap 'sleep 1'");
    let [requeued, running] = [(); 2].map(|()| submit("--gres=gpu:1 --wrap 'sleep 600'"));
    wait_until("both have run for a while", || {
        head.sh(&format!("sacct -XnP -j {requeued},{running} -o elapsedraw"))
            .lines()
            .filter(|it| *it > "1")
            .count()
            == 2
    });
    head.sh(&format!("scontrol requeuehold {requeued}"));
    // Slurm 22.05 lists a job that has started up to five seconds late.
    wait_until("both runs are recorded", || {
        let states = head.sh("sacct -DXn -u sept2 -S now-1hours -o state");
        states.contains("REQUEUED") && states.contains("RUNNING")
    });
    let by_sacct = || {
        head.sh("sacct -DXnP -u sept2 -S now-1hours -o elapsedraw")
            .lines()
            .map(|it| it.parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let (before, ours, after) =
        (by_sacct(), lab.cluster("usage --since 1h").succeeded().json(), by_sacct());
    let row = &ours["usage"][0];
    let seconds = (row["gpu_hours"].as_f64().unwrap() * 3600.0).round();
    assert!(
        row["user"] == "sept2" && row["jobs"] == 5 && before - 1.0 <= seconds && seconds <= after,
        "{before} {ours} {after}"
    );
    let csv = head.as_user("cluster usage --csv");
    assert!(csv.starts_with("user,gpu_hours,cpu_hours,jobs\n'sept2,0.00"), "{csv}");

    head.sh("systemctl stop slurmdbd");
    lab.run("cluster usage").exited(1).says("`sacct` failed");
}

fn the_history_is_private_and_mends_itself(lab: &Lab) {
    let [head, login] = lab.hosts(["head", "login"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.config(&[HEAD, "login, roles: [login]"], "accounting: {}");
    lab.up();
    let mend =
        || head.sh("systemctl start cluster-mend-history; systemctl start cluster-mend-history");

    // Her account is newer than the last `up`.
    head.sh("useradd -u 2002 late");
    let late = |script: &str| head.sh(&format!("cd /; runuser -u late -- {script}"));
    late("sbatch --wait --export=TOKEN=hush1 -o /dev/null --wrap '/usr/bin/srun /bin/echo hush2'");
    head.as_user("srun true");
    wait_until("each sees her own job", || {
        mend();
        late("sacct -nP -o submitline").contains("hush1")
            && head.as_user("sacct -nP -o submitline").contains("srun true")
    });
    let seen =
        head.as_user("sacct -a -P -o user,submitline; squeue -t all -o %all; scontrol show jobs");
    assert!(seen.contains("alice|srun true") && !seen.contains("hush"), "{seen}");
    let ask = "perl -MIO::Socket::UNIX -e '$s = IO::Socket::UNIX->new(\"/run/cluster-history.socket\"); print $s \"%s @ARGV\"; shutdown $s, 1; print <$s>' --";
    assert!(head.as_user(&format!("{ask} --format=User")).contains("late"));
    for options in [
        "--format=User,SubmitLine",
        "--format=User,Sub",
        "--format=all",
        "--format=User --json",
        "--duplicates",
    ] {
        assert_eq!(head.as_user(&format!("{ask} {options}")), "\0\x0077", "{options}");
    }
    for host in [&head, &login] {
        let people = host.run_as_user("cluster --json usage").succeeded().rows("usage", &["user"]);
        assert!(
            ["late", "alice"].iter().all(|name| people.iter().any(|it| it == name)),
            "{people:?}"
        );
        host.as_user("cluster status");
    }

    // slurmctld dies while it has the only word of a job's end.
    let submit = |script: &str| {
        head.as_user(&format!("sbatch --parsable --gres=gpu:1 -o /dev/null --wrap '{script}'"))
    };
    let [lost, running] =
        ["until [ -e /var/tmp/finish ]; do sleep 0.1; done; exit 3", "sleep 600"].map(submit);
    let record =
        |job: &str| head.sh(&format!("SLURM_TIME_FORMAT=%s sacct -nXP -j {job} -o state,end%20"));
    wait_until("both are recorded", || {
        [&lost, &running].iter().all(|job| record(job).starts_with("RUNNING"))
    });
    head.sh("systemctl stop slurmdbd; touch /var/tmp/finish");
    let in_queue =
        || head.sh(&format!("SLURM_TIME_FORMAT=%s squeue -h -t all -j {lost} -o '%T|%e'"));
    wait_until("it has ended, and slurmctld has saved that", || {
        in_queue().starts_with("FAILED")
            && head.test(&format!("[ $(stat -c %Y /var/lib/slurm/state-lab/job_state) -gt {} ] || ! scontrol update JobId={running} Comment=save", &in_queue()[7..]))
    });
    let truth = in_queue();
    head.sh(
        "systemctl kill -s KILL slurmctld; systemctl start slurmdbd; systemctl restart slurmctld",
    );
    // And one from before there was any note of it: its step ended after an hour.
    plant(&head, &format!("SELECT 900, {MARCH}, 0, 1"));
    let sql = |text: &str| {
        head.sh(&format!("mariadb -NS /run/cluster-database/socket slurm_acct_db -e \"SET sql_mode = ''; {text}\""))
    };
    sql(&format!(
        "INSERT INTO lab_step_table (job_db_inx, id_step, state, time_start, time_end) SELECT job_db_inx, 0, 3, {MARCH}, {MARCH} + 3600 FROM lab_job_table WHERE id_job = 900"
    ));
    wait_until("the records are mended", || {
        mend();
        head.test("sacct") && record(&lost) == truth
    });
    assert!(record(&running).starts_with("RUNNING"));
    head.run("sacctmgr show runaway").says("No runaway jobs");
    let old = lab.cluster("usage --since 2026-02 --until 2026-11").succeeded();
    assert_eq!(old.rows("usage", &["user", "gpu_hours"]), ["alice 1.0"]);
    assert_eq!(sql(&format!("SELECT hourly_rollup <= {MARCH} FROM lab_last_ran_table")), "1");
}

fn a_long_history_and_a_long_queue(lab: &Lab) {
    let head = up(lab);
    let timed = |command: &str, limit: u64| -> Output {
        let began = Instant::now();
        let output = lab.run(command).succeeded();
        println!("{command}: {:.2?}", began.elapsed());
        assert!(began.elapsed() < Duration::from_secs(limit));
        output
    };
    plant(
        &head,
        &format!(
            "SELECT 10000 + seq, {MARCH} + seq * 60, {MARCH} + seq * 60 + 3600, 1 FROM seq_1_to_200000"
        ),
    );
    let usage = timed("cluster --json usage --since 2026-03 --until 2026-08", 10);
    assert_eq!(usage.rows("usage", &["gpu_hours", "jobs"]), ["200000.0 200000"]);

    head.as_user(
        "seq 5000 | xargs -P 2 -I{} sbatch -Q -t 60 --gres=gpu:1 -o /dev/null --wrap 'sleep 600'",
    );
    let status = timed("cluster status", 1).says("4998 jobs");
    assert!(status.stdout.lines().count() < 24, "{status}");
    assert!(lab.run("cluster status --all").stdout.lines().count() > 5000);
}
