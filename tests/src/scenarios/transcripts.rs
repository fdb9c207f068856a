//! What users see, word for word. `UPDATE_EXPECT=1` rewrites the files in `tests/transcripts`.

use regex_lite::Regex;

use super::HEAD;
use crate::bed::{Cloud, Gpu, Lab, Machines, Output, TESTS};

scenarios![
    More help_and_mistakes,
    Debian13 life_of_a_lab,
    Api plan_on_aws,
];

/// What differs from run to run or from machine to machine, and what stands in for it.
const VARYING: &[(&str, &str)] = &[
    (r"\d{4}-\d\d-\d\d[T ][\d:.-]+(Z| UTC)?", "[TIME]"),
    (r"prices of [\d-]+", "prices of [DATE]"),
    (r"\b\d+(\.\d+)? ?m?s\b", "[DURATION]"),
    (r"operator on [\w.-]+", "operator on [HOST]"),
    (r"\b[\d.]+ ?[MG]i?B?\b", "[SIZE]"),
    (r#""(cpus|memory_mib)": [^,\n]+"#, r#""$1": [VARIES]"#),
    (
        r"\b(CPUs|Sockets|CoresPerSocket|ThreadsPerCore|RealMemory|MemSpecLimit|DefMemPerCPU|DefCpuPerGPU)=\d+",
        "$1=[N]",
    ),
    (r"/run/testbed/lab\d+/operator home", "~"),
    (r"\b[0-9a-f]{16,}\b", "[HEX]"),
    // A table's columns are as wide as its values, and its CPUs are this machine's.
    (r"(\S) {2,}", "$1  "),
    (r"  \d+ +\[SIZE\]", "  [N]  [SIZE]"),
];

struct Transcript<'a> {
    run: Box<dyn Fn(&str) -> Output + 'a>,
    text: String,
}

impl<'a> Transcript<'a> {
    fn new(run: impl Fn(&str) -> Output + 'a) -> Self {
        Self { run: Box::new(run), text: String::new() }
    }

    fn run(&mut self, commands: &[&str]) {
        for command in commands {
            let Output { status, stdout, stderr } = (self.run)(command);
            self.text += &format!("$ {command}\n");
            // Progress comes in whichever order the hosts answer.
            let messages = stderr.lines().filter(|line| !line.starts_with('['));
            self.text.extend(messages.map(|line| format!("! {line}\n")));
            self.text.extend(stdout.lines().map(|line| format!("{line}\n")));
            self.text += &format!("exit {}\n\n", status.unwrap());
        }
    }

    #[track_caller]
    fn compare(self, name: &str, varying: &[(&str, &str)]) {
        let text = varying.iter().fold(self.text, |text, (pattern, stand_in)| {
            Regex::new(pattern).unwrap().replace_all(&text, *stand_in).into_owned()
        });
        expect_test::expect_file![format!("{TESTS}/transcripts/{name}.txt")].assert_eq(&text);
    }
}

fn help_and_mistakes(lab: &Lab) {
    let mut transcript = Transcript::new(|command| lab.run(command));
    transcript.run(&["cluster --help", "cluster up --help", "cluster node --help"]);
    transcript.run(&["cluster upp", "cluster up", "cluster --json up"]);
    lab.write(
        "cluster.yaml",
        "name: My Lab\nssh:\n  hosts:\n    - { host: head, roles: [controler] }\n    - 'gpu[2-1]'\n  prot: 22\n",
    );
    transcript.run(&["cluster validate", "cluster --json validate"]);
    transcript.run(&[
        "rm cluster.yaml",
        "cluster init --hosts 'head,gpu[1-2]'",
        "cat cluster.yaml",
    ]);
    transcript.run(&["cluster validate", "cluster --json validate", "cluster up --backend aws"]);
    transcript.compare("help-and-mistakes", &[]);
}

fn life_of_a_lab(lab: &Lab) {
    let [_head, gpu1] = lab.bare_hosts(["head", "gpu1"]);
    gpu1.set_gpus(&[Gpu("RTX 3080", 0)]);
    lab.config(&[HEAD, "gpu1"], "");
    let mut transcript = Transcript::new(|command| lab.run(command));
    transcript.run(&["cluster status", "cluster plan", "cluster up", "cluster --json up"]);
    // Otherwise its timer may or may not have sampled the card by now.
    super::health::check(&gpu1);
    transcript.run(&["cluster status", "cluster --json status"]);
    lab.config(
        &[HEAD, "gpu1"],
        "packages: [make]\nslurm:\n  isolation: none\n  settings: { MaxArraySize: 5000 }",
    );
    transcript.run(&["cluster plan", "cluster --json plan --check"]);
    transcript.run(&["cluster node drain gpu1 --reason fan", "cluster node resume gpu7"]);
    transcript.run(&["cluster --json node resume gpu1", "cluster down", "cluster down --yes"]);
    transcript.compare("life-of-a-lab", VARYING);
}

fn plan_on_aws(lab: &Lab) {
    let cloud = Cloud::start(lab, Machines::None);
    super::account::config_with_everything(lab);
    let mut transcript = Transcript::new(|command| cloud.run(command));
    transcript.run(&["cluster plan", "cluster status", "cluster --json down --yes"]);
    transcript.compare("plan-on-aws", VARYING);
}
