//! `shell`, from a student's own machine.

use super::HEAD;
use crate::bed::{Gpu, Host, Lab, Output, Terminal, quote, wait_until};

scenarios![
    Core a_job_outlives_its_connection,
    Core a_program_gets_what_salloc_gives,
    Debian13 the_status_is_the_commands_own,
];

fn a_job_outlives_its_connection(lab: &Lab) {
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.run("ssh-keygen -y -f .ssh/id_ed25519 >key.pub; mkdir elsewhere").succeeded();
    lab.config(&[HEAD, "gpu1"], "users: { accounts: { ada: { ssh_keys: key.pub } } }\npartitions: { main: { max_time: 1h } }");
    lab.up();
    let line =
        |arguments: &str| format!("cd elsewhere; cluster shell --hosts ada@head {arguments}");
    let shell = |arguments: &str| lab.run(&line(arguments));
    let start = |arguments: &str| {
        lab.write("log", "");
        Output::start(
            &mut lab
                .command(&line(&format!("{arguments} >../log 2>&1")).replacen("; ", "; exec ", 1)),
            "",
        )
    };
    let await_log =
        |text: &str| wait_until(&format!("the log says {text}"), || lab.read("log").contains(text));
    let interrupt = |run: std::process::Child| {
        lab.run(&format!("kill -INT {}", run.id())).succeeded();
        Output::finish(run)
    };
    let jobs = || head.sh("squeue -h -o %T");

    let run = Output::of(
        &mut lab.command(&line(
            "-- 'cat; echo $(hostname) $CUDA_VISIBLE_DEVICES; echo oops >&2; exit 7'",
        )),
        "input\n",
    );
    assert_eq!(run.exited(7).says("oops").says("has ended").stdout, "input\ngpu1 0");
    assert_eq!(jobs(), "");
    assert_eq!(
        shell(&format!("--gpus 0 -- echo {} 'a\\nb'", quote("it's $HOME"))).succeeded().stdout,
        "it's $HOME a\\nb"
    );
    shell("--gpus 2").exited(1).says("no node has what it asks for");
    shell("--time 2h").exited(1).says("more time than the partition allows");
    shell("--jupyter").exited(1).says("Jupyter is not installed");
    assert_eq!(jobs(), "");

    let holder =
        head.as_user("sbatch --parsable --gres=gpu:1 -t 30 -o /dev/null --wrap 'sleep 600'");
    let waiting = start("-- true");
    await_log("waits: what it asks for is in use");
    lab.run("cluster status")
        .succeeded()
        .says("what it asks for is in use")
        .says("GPUs: 0 of 1 free");
    interrupt(waiting).exited(130);
    assert_eq!(jobs(), "RUNNING");
    head.sh(&format!("scancel {holder}"));

    // The connection drops, and then the laptop goes too.
    let terminal = Terminal::run(lab, &line(""));
    terminal.wait_for("ada@gpu1");
    terminal.type_line("kept=card$CUDA_VISIBLE_DEVICES; echo before $kept");
    terminal.wait_for("before card0");
    head.sh("pkill -u ada sshd");
    wait_until("it has joined again", || {
        head.sh("squeue -h -s -o %i").lines().any(|it| it.ends_with(".1"))
    });
    drop(terminal);
    let job = head.sh("squeue -h -o %A");
    assert_eq!(shell("-- printenv SLURM_JOB_ID").succeeded().says("Joined").stdout, job);
    let terminal = Terminal::run(lab, &line(""));
    terminal.wait_for("before card0");
    terminal.type_line("echo after $kept");
    terminal.wait_for("after card0");
    terminal.type_line("exit 3");
    terminal.wait_for_all(&["has ended", "status 3"]);
    assert_eq!(
        jobs() + &gpu1.sh("find /tmp /var/spool/cluster-job-tmp/ -name 'cluster-shell*'"),
        ""
    );
    drop(terminal);
    Terminal::run(lab, &line("-- 'echo quick$((1 + 1)); exit 4'"))
        .wait_for_all(&["quick2", "status 4"]);

    // With no terminal, a command goes on too. Ctrl-C ends it.
    let mut run = start(
        "-- 'echo begun; until [ -e /var/tmp/go ]; do echo x; sleep 0.1; done; seq 100000; touch /var/tmp/ended'",
    );
    await_log("begun");
    run.kill().unwrap();
    run.wait().unwrap();
    wait_until("it has logged out", || !head.test("pgrep -u ada sshd"));
    gpu1.sh("touch /var/tmp/go");
    wait_until("the job has ended", || jobs().is_empty());
    gpu1.sh("[ -e /var/tmp/ended ]");
    let run = start("-- 'echo begun; sleep 600'");
    await_log("begun");
    interrupt(run).exited(130);
    wait_until("the job has ended", || jobs().is_empty());

    let editor = start("--code --no-open --yes");
    await_log("code --remote ssh-remote+cluster-job /home/ada");
    assert!(lab.read(".ssh/config").starts_with("Include cluster-job/config\n\nHost head"));
    let inside = lab.run("ssh -F .ssh/cluster-job/config -o BatchMode=yes cluster-job 'echo $(hostname) $CUDA_VISIBLE_DEVICES'");
    assert_eq!(inside.succeeded().stdout, "gpu1 0");
    shell("--end").succeeded().says("ends your job");
    Output::finish(editor).succeeded();
    assert_eq!(jobs(), "");
    shell("--end").succeeded().says("You have no job");
}

/// One machine with two cards, on which Ada can log in.
fn lab_of_ada(lab: &Lab) -> Host<'_> {
    let [head] = lab.hosts(["head"]);
    head.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.run("ssh-keygen -y -f .ssh/id_ed25519 >key.pub; mkdir elsewhere").succeeded();
    lab.config(&[HEAD], "users: { accounts: { ada: { ssh_keys: key.pub } } }");
    lab.up();
    head
}

fn a_program_gets_what_salloc_gives(lab: &Lab) {
    let head = lab_of_ada(lab);
    // What activating an environment does, and a start-up file that puts conda's base first.
    head.sh(r#"cd /home/ada; mkdir -p project venv/bin base/bin
        for it in venv base; do printf '#!/bin/sh\necho python of %s\n' $it >$it/bin/python3; chmod +x $it/bin/python3; done
        echo 'export PATH=~/base/bin:$PATH CONDA_PREFIX=~/base; greet() { echo hello $1; }' >>.bashrc; chown -R ada: ."#);
    let terminal = Terminal::run(lab, &format!("{} -i .ssh/id_ed25519 ada@head", Lab::SSH));
    let enter = |line: &str, expected: &str| {
        terminal.type_line(line);
        terminal.wait_for(expected)
    };
    let run = |line: &str| {
        terminal.type_line(&format!("{line}; echo $? >~/status"));
        wait_until(&format!("`{line}` has ended"), || head.test("[ -s /home/ada/status ]"));
        assert_eq!(
            head.sh("cat /home/ada/status; rm /home/ada/status"),
            "0",
            "{}",
            terminal.screen()
        );
    };
    terminal.wait_for("ada@head");
    run(
        "export VIRTUAL_ENV=~/venv CONDA_PREFIX=~/mine PATH=~/venv/bin:$PATH name=a task=b SQUEUE_USERS=root",
    );
    run("cluster shell --gpus 2 -- 'env >terminal'");
    run("cluster shell --gpus 2 -- env | cat >pipe");
    run("salloc --gres=gpu:2 srun --interactive --preserve-env --pty sh -c 'env >salloc'");
    let variables = |file: &str, pattern: &str| {
        head.sh(&format!(
            "grep -E '^({pattern})' /home/ada/{file} | sort | sed -E 's/(ID|_TIME|TMPDIR)=.*/\\1/'"
        ))
    };
    let all = "SLURM|SRUN|CUDA|PATH=|PWD=|VIRTUAL|CONDA|name=|task=|SQUEUE|TMUX|ENVIRONMENT";
    assert_eq!(variables("terminal", all), variables("pipe", all));
    let telling = "SLURM_(NTASKS|NPROCS|MEM|NNODES|JOB_NAME|CPU_BIND|CPUS_|GPUS_ON)|CUDA|PATH=|name=|task=|SQUEUE|ENVIRONMENT";
    assert_eq!(variables("pipe", telling), variables("salloc", telling));

    // With its own `--mem` too, which Slurm would pass on to a job that has the default.
    for (flags, inner) in [("", "--mem=10M"), ("--mem 20M", "")] {
        run("clear");
        enter(&format!("cluster shell --gpus 0 {flags}"), "(venv) ada@head");
        enter("python3; greet $CONDA_PREFIX", "python of venv\nhello /home/ada/mine");
        run(&format!("sbatch {inner} -o inner --wrap 'srun echo it runs'"));
        enter("exit", "has ended");
        wait_until("the inner job has ended", || head.sh("squeue -h").is_empty());
        assert_eq!(head.sh("cat /home/ada/inner; rm /home/ada/inner"), "it runs");
    }

    // What the node's check has found on the job's card.
    let stray = head.as_user("setsid sleep 900 >/dev/null 2>&1 & echo $!");
    head.sh(&format!("echo '{stray}, GPU-stand-in-01, 10' >/etc/stand-in-apps"));
    super::health::check(&head);
    run("cluster shell --gpus 2 -- true 2>&1 | grep -q 'is in no job'");
    run("clear");
    enter("cluster shell --gpus 2", "is in no job");
    enter("exit", "has ended");
    head.sh(&format!("kill {stray}; rm /etc/stand-in-apps"));

    // A command that joins a job has its caller's directory and variables, and not the job's.
    run("clear");
    enter("cluster shell -t 4", "reaches its time limit in 4 min");
    run("cd project; later=yes cluster shell -- 'echo $later $PWD $SLURM_NTASKS >../joined'");
    assert_eq!(head.sh("cat /home/ada/joined"), "yes /home/ada/project");
    run("clear");
    enter("exit", "has ended");
}

fn the_status_is_the_commands_own(lab: &Lab) {
    let head = lab_of_ada(lab);
    let shell = "cd elsewhere; cluster shell --hosts ada@head";
    let gated = |gate: &str, rest: &str| {
        format!(
            "{shell} -- 'echo begun$((1 + 1)); until rm /var/tmp/{gate} 2>/dev/null; do sleep 0.1; done; {rest}'"
        )
    };
    let open = |gate: &str| head.sh(&format!("runuser -u ada touch /var/tmp/{gate}"));
    let await_no_job = || wait_until("the job has ended", || head.sh("squeue -h").is_empty());
    let end_while_link_is_down = |gate: &str| {
        head.sh("systemctl stop 'ssh.*'; pkill -u ada sshd");
        open(gate);
        await_no_job();
        head.sh("systemctl reset-failed; systemctl start ssh");
    };

    let on_full_disk = "runuser -l ada -c 'cluster shell -- echo lost >/dev/full'";
    head.run(on_full_disk).exited(1).says("No space left");
    await_no_job();

    // A second terminal takes the screen.
    let terminal = Terminal::run(lab, &gated("a", "echo trained$((2 + 2)); exit 5"));
    terminal.wait_for("begun2");
    terminal.tmux(&format!("new-window -d sh -c {}", quote(shell)));
    terminal.wait_for("Waiting here for the command to end");
    open("a");
    terminal.wait_for_all(&["trained4", "status 5"]);
    drop(terminal);
    await_no_job();

    let terminal = Terminal::run(lab, &gated("b", "echo trained$((2 + 2))"));
    terminal.wait_for("begun2");
    end_while_link_is_down("b");
    terminal.wait_for_all(&["trained4", "status 0"]);
    drop(terminal);

    // A job that is ended leaves its last screen, and no success.
    let terminal = Terminal::run(lab, &format!("{shell} -t 2 -- sleep 600"));
    terminal.wait_for("reaches its time limit in 2 min");
    head.sh("scancel -u ada");
    terminal.wait_for_all(&["was cancelled", "status 143"]);
    drop(terminal);
    await_no_job();

    // In a pipe, each byte comes once, whatever the login shell prints first.
    head.sh("sed -i '1i echo welcome' /home/ada/.bashrc");
    let piped = |rest: &str, input: &str| {
        lab.write("log", "");
        let run = Output::start(&mut lab.command(&format!("{} >../log", gated("c", rest))), input);
        wait_until("it has begun", || lab.read("log").contains("begun2"));
        end_while_link_is_down("c");
        Output::finish(run)
    };
    piped("seq 300000; echo oops >&2; exit 6", "").exited(6).says("oops");
    let numbers: String = (1..=300_000).map(|it| format!("{it}\n")).collect();
    assert!(lab.read("log") == format!("welcome\nbegun2\n{numbers}"));
    assert_eq!(head.sh("find /tmp /dev/shm -name 'cluster-result*'"), "");
    piped("cat", "data").exited(1).says("may not have had all of its input");
}
