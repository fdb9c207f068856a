//! A lab's semester, with the commands of docs/recipes.md and docs/students.md as they are written there.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::bed::{Gpu, Lab, Output, Terminal, wait_until};

scenarios![
    Jupyter a_lab_lives_by_the_two_pages,
    SlowVm the_starter_works_as_it_is,
];

const RECIPES: &str = include_str!("../../../docs/recipes.md");
const STUDENTS: &str = include_str!("../../../docs/students.md");
/// PyTorch is too large to download for a test. This does what torchrun does first: all nodes meet at one address.
const TORCHRUN: &str = r#"#!/usr/bin/python3
import socket, sys, time
flags = dict(word[2:].split("=") for word in sys.argv[1:-1])
host, port = flags["rdzv-endpoint"].split(":")
if host == socket.gethostname():
    server = socket.create_server(("", int(port)))
    for _ in range(int(flags["nnodes"]) - 1):
        print("met", server.accept()[0].recv(99).decode(), "for", sys.argv[-1])
else:
    while (peer := socket.socket()).connect_ex((host, int(port))):
        time.sleep(0.1)
    peer.send(socket.gethostname().encode())
"#;

/// The blocks in `language` under a heading.
fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let section = page.split("\n## ").find(|it| it.starts_with(heading)).unwrap();
    let fence = format!("```{language}\n");
    let blocks = section.split(&fence).skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.map(|block| block.replace("head.example.org", "head")).collect()
}

fn merge(config: &mut Value, piece: Value) {
    match piece {
        Value::Object(entries) if config.is_object() => {
            entries.into_iter().for_each(|(key, it)| merge(&mut config[key], it))
        }
        other => *config = other,
    }
}

fn a_lab_lives_by_the_two_pages(lab: &Lab) {
    lab.share_a_directory();
    let [head, gpu1] = lab.hosts(["head", "gpu1"]);
    head.set_gpus(&[Gpu("RTX 3080", 0)]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    head.offer_jupyter();
    lab.write("server.pem", &lab.make_certificate("127.0.0.1"));
    lab.run("ssh-keygen -y -f .ssh/id_ed25519 >ADAS_LOGIN.keys; cp .ssh/id_ed25519 ada; mkdir laptop; cluster init --hosts head").succeeded();
    let mut server = lab.command(
        "exec openssl s_server -WWW -accept 127.0.0.1:8443 -cert server.pem >server.log 2>&1",
    );
    let mut server = server.stdin(Stdio::piped()).spawn().unwrap();
    wait_until("it listens", || lab.run("ss -ltn | grep -q :8443").status == Some(0));

    let edit = |change: &dyn Fn(&mut Value)| {
        let mut config = serde_saphyr::from_str(&lab.read("cluster.yaml")).unwrap();
        change(&mut config);
        lab.write("cluster.yaml", &config.to_string().replace("github.com", "127.0.0.1:8443"));
    };
    let recipe = |heading: &str| {
        for piece in blocks(RECIPES, heading, "yaml") {
            edit(&|config| merge(config, serde_saphyr::from_str(&piece).unwrap()));
        }
        lab.run(&format!(
            "export SSL_CERT_FILE=ca.pem\n{}",
            blocks(RECIPES, heading, "sh").concat()
        ))
        .succeeded()
    };
    let as_ada = |script: &str| lab.log_in("ada", "head", &format!("set -e\n{script}"));
    // What the commands print, and then what their jobs did.
    let lesson = |heading: &str| {
        let wait = "until [ -z \"$(squeue -h --me)\" ]; do sleep 0.5; done; find . -name 'slurm-*.out' -maxdepth 1 -exec cat {} ';' -delete";
        as_ada(&format!("{}\n{wait}", blocks(STUDENTS, heading, "sh")[0])).succeeded()
    };

    // Containers can neither confine jobs nor use NFS.
    edit(&|it| {
        merge(
            it,
            json!({ "storage": null, "slurm": { "isolation": "none" }, "users": { "home": "/srv/common/home" } }),
        )
    });
    recipe("A new box").says("gpu1");
    recipe("Software for everyone");
    recipe("A person joins");

    lesson("Your first job").says("GPU 0: NVIDIA GeForce RTX 3080").says("GPUs: ");
    lesson("Many runs at once").says("seed 1").says("seed 4");
    lesson("MPI").says("process 1 of 2");
    lesson("Python environments");
    head.write("/srv/common/home/ada/.venv/bin/torchrun", TORCHRUN);
    head.sh("chmod 755 /srv/common/home/ada/.venv/bin/torchrun");
    lesson("PyTorch on several nodes").says("for train.py");
    lesson("Work on a GPU yourself").says("GPU 0: NVIDIA").says("has ended");

    let jupyter = blocks(STUDENTS, "Jupyter and VS Code", "sh")[0]
        .lines()
        .next()
        .unwrap()
        .split(" #")
        .next()
        .unwrap()
        .to_owned();
    let open = || {
        lab.write("url", "");
        let mut run = Output::start(
            &mut lab.command(&format!("cd laptop; exec {jupyter} --no-open --port 8899 >../url")),
            "",
        );
        wait_until("it prints the address", || {
            run.try_wait().unwrap().is_some() || lab.read("url").ends_with('\n')
        });
        assert!(
            lab.read("url").starts_with("http://127.0.0.1:8899/?token="),
            "{}",
            Output::finish(run)
        );
        run
    };
    let mut first = open();
    let token = lab.read("url").trim().rsplit('=').next().unwrap().to_owned();
    let ask = |path: &str| {
        lab.run(&format!("python3 -c 'import sys, urllib.request as web; print(web.urlopen(sys.argv[1], timeout=60).read().decode())' 'http://127.0.0.1:8899/{path}'"))
    };
    let contents = format!("api/contents?token={token}");
    ask(&contents).succeeded().says("hello.sh");
    ask("api/contents").exited(1).says("403");
    let node = if head.sh("squeue -h -o %N") == "head" { &head } else { &gpu1 };
    node.run_as_user("ls /var/spool/cluster-job-tmp/[0-9]*/").exited(2).says("Permission denied");
    assert!(!node.sh("ps -eww -o args").contains(&token), "the token is in a process list");
    assert_eq!(
        node.sh("awk '$4 == \"0A\" && $8 == '$(id -u ada) /proc/net/tcp*"),
        "",
        "it listens on a port"
    );
    head.sh("pkill --oldest -u ada sshd");
    wait_until("it has joined again", || ask(&contents).status == Some(0));
    first.kill().unwrap();
    first.wait().unwrap();
    let second = open();
    ask(&contents).succeeded();
    lab.run(&format!("kill -INT {}", second.id())).succeeded();
    Output::finish(second).succeeded().says("Joined job").says("has ended");

    recipe("A partition for short tests");
    as_ada("srun -p debug --gres=gpu:1 -t 5 true").succeeded();
    as_ada("sbatch -p debug -N2 --gres=gpu:1 -t 5 --wrap true").exited(1);
    recipe("A reservation for a deadline");
    head.as_user("sbatch -w gpu1 -t 60 --gres=gpu:1 -o /dev/null --wrap true");
    wait_until("Slurm has looked at it", || !head.sh("squeue -h -o %r").contains("None"));
    lesson("Why a job waits").says("RESERVATION").says("has begun").says("alice").says("reserv");
    as_ada("srun --reservation=deadline -t 5 hostname").succeeded().says("gpu1");
    head.sh("scancel -u alice");

    gpu1.publish("stand-in", "1", "");
    gpu1.install("stand-in");
    gpu1.publish("stand-in", "2", "");
    lab.run("cluster ssh -- sudo scontrol delete reservation deadline").succeeded();
    recipe("Patching").says("packages stand-in");
    recipe("Who used what").says("ada");
    assert!(lab.read("usage.csv").contains("\nada,"));
    gpu1.cut_power();
    edit(&|it| drop(it["ssh"]["hosts"].as_array_mut().unwrap().pop()));
    recipe("A dead box");
    assert_eq!(head.sh("sinfo -h -o %N | sort -u"), "head");
    edit(&|it| it["users"]["accounts"] = json!({}));
    recipe("A person leaves").says("locks ada");
    as_ada("true").exited(255);
    server.kill().unwrap();
    server.wait().unwrap();
}

fn the_starter_works_as_it_is(lab: &Lab) {
    let [_head, node] = lab.vms(["head", "node"]);
    node.set_gpus(&[Gpu("RTX 3080", 0), Gpu("RTX 3080", 1)]);
    lab.run("cluster init --hosts head,node").succeeded();
    lab.up();
    lab.assert_settled();
    let job = lab.run(
        "cluster ssh -- 'cd /shared; cluster shell -- true; srun -w node touch made; ls made'",
    );
    job.succeeded().says("made");
    let terminal = Terminal::run(lab, "cluster shell");
    terminal.wait_for("lab@node");
    terminal.type_line("exit");
    terminal.wait_for("status 0");
    // With no driver behind it, a device that may be opened answers "No such device".
    let opened = lab.run("cluster shell -- 'cat /dev/nvidia0 /dev/nvidia1'");
    opened.says("nvidia0: No such device").says("nvidia1: Operation not permitted");
    wait_until("the jobs are in the history", || {
        lab.cluster("usage").rows("usage", &["user", "jobs"]).contains(&"lab 4".into())
    });

    // The student of docs/lab.md.
    lab.make_key("ada");
    let with_ada = "  accounts:\n    ada: { ssh_keys: [ada.pub] }";
    lab.write("cluster.yaml", &lab.read("cluster.yaml").replace("  accounts:", with_ada));
    lab.up();
    let job = "sbatch --wait --gres=gpu:1 --time=10 --wrap 'nvidia-smi -L'; cat slurm-*.out; pwd";
    lab.log_in("ada", "head", job).succeeded().says("RTX 3080").says("/shared/home/ada");
}
