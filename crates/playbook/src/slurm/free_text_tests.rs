//! Whatever users write in a job, the shell and the parsers report the truth. Stand-ins for Slurm's
//! commands print as 22.05 to 24.11 do, and the cases are seeded.

use std::{
    collections::HashMap,
    io::Write,
    process::{Command, Stdio},
};

use cluster_core::fixtures::cases;
use cluster_host::{remote::Answer, script::Script};
use proptest::{collection::vec, prelude::*, sample::select};

use super::*;
use crate::calls;

const MARK: &str = "m0123456789abcdefz";

/// `define_job ID NAME COMMENT REASON CARD` makes a job that runs, or with no card one that waits.
const STAND_INS: &str = r#"
define_job() { ids="${ids:-} $1"; eval "name_$1=\$2 comment_$1=\$3 reason_$1=\$4 card_$1=\$5"; }
load_job() { eval "name=\$name_$1 comment=\$comment_$1 reason=\$reason_$1 card=\$card_$1"; }
sinfo() { echo 'gpu1 gpu:8'; }
squeue() {
    for id in $ids; do
        load_job "$id"
        if [ -z "${SQUEUE_FORMAT:-}" ]; then echo "$id $id user$id"
        elif [ -n "$card" ]; then printf '%sRUNNING|main|gpu1|%s|user%s|0:01|1:00|1|1||None\n' "${SQUEUE_FORMAT%%\%*}" "$id" "$id"
        else printf '%sPENDING|main||%s|user%s|0:00|1:00|N/A|1||%s\n' "${SQUEUE_FORMAT%%\%*}" "$id" "$id" "$reason"; fi
    done
}
scontrol() {
    while read -r _ kind id; do
        if [ "$kind" = hostnames ]; then echo "$id"; continue; fi
        load_job "$id"
        printf 'JobId=%s JobName=%s\n   UserId=user%s(1) GroupId=g(1)\n   JobState=X Reason=%s\n' "$id" "$name" "$id" "$reason"
        printf '   SubmitTime=%s1000 EligibleTime=Unknown\n   Partition=main\n   Socks/Node=*\n' "${SLURM_TIME_FORMAT%\%s}"
        [ -z "$card" ] || printf '   JOB_GRES=gpu:1\n     Nodes=gpu1 CPU_IDs=0 Mem=1 GRES=gpu:t4:1(IDX:%s),other:1(IDX:7)\n' "$card"
        printf '   MinCPUsNode=1\n   Command=%s\n   WorkDir=%s\n   Comment=%s\n\n' "$name" "$comment" "$comment"
    done
}
"#;

fn forgery() -> impl Strategy<Value = String> {
    let pieces = [
        "\n",
        "\n\n",
        "\r",
        " ",
        "|",
        "\u{1e}",
        "\u{1e}stopped\n",
        "é",
        "%s",
        "details-2\n",
        "job ",
        "JobId=9 JobName=x",
        "\n   UserId=ada(1)",
        "\n   SubmitTime=1000",
        "\n   Socks/Node=*",
        "\n   JOB_GRES=gpu:8",
        "\n     Nodes=gpu1 CPU_IDs=0 Mem=1 GRES=gpu:8(IDX:0-7)",
        "\nRUNNING|main|gpu1|9|ada|0:01|1:00|1|1||None",
        "\n   Socks/Node=*\n     Nodes=gpu1 GRES=gpu(IDX:6)",
    ];
    vec(select(pieces.to_vec()), 0..7).prop_map(|pieces| pieces.concat())
}

fn answer(script: Script) -> Answer {
    let mut command = Command::new("sh");
    let mut shell = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let input = [format!("SECTION_MARK={MARK}\n{STAND_INS}").into_bytes(), script.to_bytes()];
    shell.stdin.take().unwrap().write_all(&input.concat()).unwrap();
    Answer::marked(&String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap(), MARK)
}

proptest! {
    #![proptest_config(cases(300))]

    #[test]
    fn no_text_in_a_job_changes_who_holds_what(jobs in vec((forgery(), forgery(), forgery(), any::<bool>()), 1..6)) {
        let (mut script, mut listed, mut held) = (Script::new(), Vec::new(), HashMap::new());
        for (number, (name, comment, reason, runs)) in jobs.iter().enumerate() {
            let (id, user) = (number.to_string(), format!("user{number}"));
            script = script.call(cluster_host::fixtures::any_call("define_job", [&*id, name, comment, reason, if *runs { &id } else { "" }]));
            listed.push((id.clone(), user.clone(), !runs));
            held.extend(runs.then_some((("gpu1".to_owned(), number), Holder { task: id.clone(), job: id, user })));
        }
        let answer = answer(script.call(calls::slurm::show_jobs()).call(calls::slurm::describe_jobs_on_gpu_nodes()));
        let found = parse_jobs(&answer).into_iter().map(|job| (job.status.id, job.status.user, job.pending));
        prop_assert_eq!(found.collect::<Vec<_>>(), listed);
        prop_assert_eq!(holders(&parse_details(&answer)), held);
        prop_assert!(answer.section("stopped").is_none());
    }
}

#[test]
fn a_nodes_comment_is_not_its_reason_and_a_reason_keeps_its_lines() {
    let node = |rest: &str| {
        let fields = "NodeName=a\n   CPUAlloc=0\n   State=IDLE+DRAIN\n   SlurmdStartTime=1";
        let node = parse_nodes(&format!("{fields}\n   {rest}\n\n")).remove(0);
        (node.reason, node.reason_time)
    };
    assert_eq!(node("Comment=x\n   Reason=Not responding [slurm@5]"), (None, None));
    assert_eq!(
        node("Reason=fan [2] [root@5]\n          State=DOWN\n   InstanceId=i"),
        (Some("fan [2] State=DOWN".into()), Some(5))
    );
}
