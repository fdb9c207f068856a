//! `cargo xtask bench`: times a build of `cluster` beside a shell script and Ansible.

mod profile;

use std::{
    cell::LazyCell,
    io::{Read, Write},
    net::TcpStream,
    num::NonZeroUsize,
    path::PathBuf,
    process::ExitCode,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{
    bed::{Campus, Cloud, Distro, Host, Lab, Machines, Root, TESTS, python, quote, wait_until},
    scenarios::{elastic, hybrid},
};

/// Of each figure that takes seconds or less, the median of so many is shown.
const REPEATS: usize = 5;
const ROUND_TRIP: Duration = Duration::from_millis(100);
pub(crate) const DISTRO: Distro = Distro::Debian13;

#[derive(clap::Args)]
pub(crate) struct Bench {
    /// The `cluster` to time
    #[arg(long)]
    binary: PathBuf,
    /// The sizes of cluster
    #[arg(long, value_delimiter = ',', default_value = "3,16,64")]
    hosts: Vec<usize>,
    /// How often to set each up; the median is shown
    #[arg(long, default_value = "3")]
    rounds: NonZeroUsize,
    /// Leave out elastic nodes
    #[arg(long)]
    pub(crate) no_aws: bool,
    /// Time only these
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// The numbers of people to add
    #[arg(long, value_delimiter = ',', default_value = "500,5000")]
    people: Vec<usize>,
    /// Also show where each change's time went
    #[arg(long)]
    profile: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Quick,
    Elastic,
    People,
    Hosts,
    Ansible,
}

fn timed(lab: &Lab, script: &str) -> f64 {
    let began = Instant::now();
    lab.run(script).succeeded();
    began.elapsed().as_secs_f64()
}

fn middle(times: impl IntoIterator<Item = f64>) -> f64 {
    let mut times = Vec::from_iter(times);
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn median(lab: &Lab, script: &str) -> f64 {
    middle((0..REPEATS).map(|_| timed(lab, script)))
}

/// On the nodes of the group `job`, one after the other.
fn from_sshd_to_job(cloud: &Cloud, controller: &Root) -> f64 {
    middle((1..=REPEATS).map(|number| {
        let name = format!("job-{number}");
        controller.as_user(&format!(
            "sbatch --wait -p job -o /dev/null -w {name} --wrap 'date +%s.%N >/var/tmp/began'"
        ));
        let node = cloud.host(&name);
        let listening =
            "journalctl -b -u ssh -o short-unix | grep -m1 'Server listening' | cut -d' ' -f1";
        let [from, to] =
            [listening, "cat /var/tmp/began"].map(|it| node.sh(it).parse::<f64>().unwrap());
        to - from
    }))
}

fn names(count: usize) -> Vec<String> {
    (1..=count).map(|number| format!("n{number}")).collect()
}

fn boot(lab: &Lab, count: usize) -> Vec<Host<'_>> {
    names(count).iter().map(|name| lab.host_running(name, DISTRO)).collect()
}

fn ssh() -> String {
    format!("{} -i .ssh/id_ed25519", Lab::SSH)
}

/// The same for all three tools, and part of their time.
fn first_job(count: usize) -> String {
    format!("{} n1 srun -N{count} true", ssh())
}

fn config(lab: &Lab, count: usize) {
    let mut hosts = names(count);
    hosts[0] += ", roles: [controller, compute]";
    lab.config(&hosts.iter().map(String::as_str).collect::<Vec<_>>(), "");
}

/// What the baselines' user would have written by hand.
fn write_slurm_files(lab: &Lab, hosts: &[Host]) {
    let nodes: String =
        hosts.iter().map(|it| format!("NodeName={} NodeAddr={}\n", it.name, it.address)).collect();
    let conf = format!(
        "ClusterName=lab\nSlurmctldHost=n1({})\nSlurmUser=slurm\nProctrackType=proctrack/linuxproc\n\
         StateSaveLocation=/var/lib/slurm/slurmctld\nSlurmdSpoolDir=/var/lib/slurm/slurmd\n\
         SlurmctldPidFile=/run/slurmctld/pid\n{nodes}PartitionName=main Nodes=ALL Default=YES\n",
        hosts[0].address
    );
    lab.run("mkdir slurm; head -c 128 /dev/urandom >slurm/munge.key").succeeded();
    lab.write("slurm/slurm.conf", &conf);
    lab.write("slurm/cgroup.conf", "CgroupPlugin=disabled\n");
    lab.write(
        "slurm/hosts",
        &hosts.iter().map(|it| format!("{} {}\n", it.address, it.name)).collect::<String>(),
    );
}

/// Bare hosts to a job, and one `sudo true` on each.
fn script(count: usize) -> (f64, f64) {
    let lab = Lab::new(DISTRO);
    let hosts = boot(&lab, count);
    write_slurm_files(&lab, &hosts);
    let (names, ssh) = (names(count).join(" "), ssh());
    let baseline = quote(&format!("{TESTS}/shell/baseline.sh"));
    let bare = timed(&lab, &format!("SSH='{ssh}' sh {baseline} {names}; {}", first_job(count)));
    (bare, median(&lab, &format!("printf '%s\\n' {names} | xargs -P0 -I@ {ssh} @ sudo true")))
}

/// Bare hosts to a job, and a run with no change. Python is installed before the clock starts.
fn ansible(count: usize) -> (f64, f64) {
    let lab = Lab::new(DISTRO);
    let hosts = boot(&lab, count);
    hosts.iter().for_each(|host| host.install("--no-install-recommends python3"));
    write_slurm_files(&lab, &hosts);
    fs_err::copy(format!("{TESTS}/bench/playbook.yaml"), lab.home.join("playbook.yaml")).unwrap();
    let python = python("bench").unwrap();
    let plugins = lab.run(&format!(
        "{} -c 'import ansible_mitogen as m; print(m.__path__[0])'",
        python.display()
    ));
    let options = ssh().replacen("ssh ", "", 1).replace(".ssh/", "/proc/self/cwd/.ssh/");
    let settings = format!(
        "[defaults]\nforks = {count}\ntimeout = 120\nstrategy = mitogen_linear\nstrategy_plugins = {}/plugins/strategy\n\
         interpreter_python = /usr/bin/python3\n[ssh_connection]\npipelining = true\nssh_args = {options}\n",
        plugins.succeeded().stdout
    );
    lab.write("ansible.cfg", &settings);
    let play = format!(
        "{} -i {}, playbook.yaml",
        python.with_file_name("ansible-playbook").display(),
        names(count).join(",")
    );
    (timed(&lab, &format!("{play}; {}", first_job(count))), timed(&lab, &play))
}

fn row(what: &str, seconds: f64, baselines: &[(&str, f64)]) {
    let beside = baselines
        .iter()
        .map(|(name, theirs)| format!("{name} {theirs:.2} s ({:.2}×)", seconds / theirs));
    println!("| {what} | {seconds:.3} s | {} |", beside.collect::<Vec<_>>().join("; "));
}

/// The seconds of one round at one size.
struct Round {
    script: f64,
    login: f64,
    bare: f64,
    again: f64,
    plan: f64,
    one_more: f64,
}

impl Bench {
    fn cluster(&self, command: &str) -> String {
        format!("{} {command}", quote(&self.binary.to_string_lossy()))
    }

    fn includes(&self, part: Part) -> bool {
        self.only.is_empty() || self.only.contains(&part)
    }

    /// Times `script`, which has one `up`.
    fn timed_change(&self, lab: &Lab, what: &str, script: &str) -> f64 {
        let idle_before = profile::idle_seconds();
        let seconds = timed(lab, script);
        if self.profile {
            let idle = profile::idle_seconds() - idle_before;
            eprintln!("{what}: {seconds:.1} s, in which each core was idle for {idle:.1} s");
            profile::print(&lab.run(&self.cluster("events --json")).succeeded().stdout);
        }
        seconds
    }

    /// Each has a home, a key and a group.
    fn add_people(&self, count: usize) -> f64 {
        let lab = Lab::new(DISTRO);
        let _hosts = boot(&lab, 2);
        config(&lab, 2);
        timed(&lab, &self.cluster("up"));
        let key = lab.make_key("person");
        let person = |number| format!("    p{number}: {{ ssh_keys: '{key}', groups: [class] }}\n");
        let people: String = (1..=count).map(person).collect();
        lab.append("cluster.yaml", &format!("users:\n  accounts:\n{people}"));
        self.timed_change(&lab, &format!("Adding {count} people"), &self.cluster("up"))
    }

    /// The baseline comes just before, since a machine's speed drifts.
    fn round(&self, count: usize) -> Round {
        let ((script, login), up) = (script(count), self.cluster("up"));
        let lab = Lab::new(DISTRO);
        let _hosts = boot(&lab, count + 1);
        config(&lab, count);
        let bare = self.timed_change(&lab, "Bare hosts", &format!("{up}; {}", first_job(count)));
        let (again, plan) = (median(&lab, &up), median(&lab, &self.cluster("plan")));
        config(&lab, count + 1);
        Round {
            script,
            login,
            bare,
            again,
            plan,
            one_more: self.timed_change(&lab, "Adding one host", &up),
        }
    }

    fn alone(&self) -> f64 {
        let lab = Lab::new(DISTRO);
        let _hosts = boot(&lab, 1);
        config(&lab, 1);
        self.timed_change(&lab, "One host alone", &self.cluster("up"))
    }

    fn quick_commands(&self) {
        let lab = Lab::new(DISTRO);
        let _hosts = boot(&lab, 3);
        config(&lab, 3);
        for command in ["--help", "validate"] {
            row(&format!("`{command}`"), median(&lab, &self.cluster(command)), &[]);
        }
        timed(&lab, &self.cluster("up"));
        let relay = std::env::current_exe().unwrap();
        let proxy = format!("Host *\n  ProxyCommand {} relay %h:%p\n", relay.display());
        lab.append(".ssh/config", &proxy);
        row("`up` with no change, 3 hosts, 100 ms away", median(&lab, &self.cluster("up")), &[]);
    }

    fn elastic_node(&self) {
        let lab = Lab::new(DISTRO);
        let cloud = Cloud::start(&lab, Machines::BareContainers);
        elastic::write_config(&lab, &[], &format!("max: {REPEATS}"), "");
        cloud.run(&self.cluster("up")).succeeded();
        let seconds = from_sshd_to_job(&cloud, &cloud.host("controller"));
        row("An elastic node, from sshd listening to the job", seconds, &[]);
    }

    fn node_beyond_link(&self) {
        let lab = Lab::new(DISTRO);
        let cloud = Cloud::start(&lab, Machines::BareContainers);
        let [head] = hybrid::hosts(&lab, &Campus::new(&lab), ["head"]);
        let group = format!("groups: {{ job: {{ instance_type: m5.large, max: {REPEATS} }} }}");
        hybrid::write_config(
            &lab,
            &["head, roles: [controller, compute]"],
            &group,
            "budget: { monthly: 900 }",
        );
        cloud.run(&self.cluster("up --yes")).succeeded();
        cloud.delay(ROUND_TRIP / 2);
        wait_until("the link is back", || {
            head.test("ping -c 1 -W 1 10.188.33.1 | grep 'time=5[0-9]\\.'")
        });
        row(
            "The same in a hybrid cluster, 50 ms from its lab",
            from_sshd_to_job(&cloud, &head),
            &[],
        );
    }

    pub(crate) fn run(&self) -> ExitCode {
        println!("| Measure | `cluster` | Beside (and `cluster` over it) |\n|---|---|---|");
        if self.includes(Part::Quick) {
            self.quick_commands();
        }
        if self.includes(Part::Elastic) && !self.no_aws {
            self.elastic_node();
            self.node_beyond_link();
        }
        let rounds = 0..self.rounds.get();
        let alone = LazyCell::new(|| middle(rounds.clone().map(|_| self.alone())));
        for &count in self.people.iter().filter(|_| self.includes(Part::People)) {
            let seconds = middle(rounds.clone().map(|_| self.add_people(count)));
            let what = format!("Adding {count} people on two hosts");
            row(&what, seconds, &[("one host alone", *alone)]);
        }
        for &count in self.hosts.iter().filter(|_| self.includes(Part::Hosts)) {
            let rounds: Vec<_> = rounds.clone().map(|_| self.round(count)).collect();
            let of = |figure: fn(&Round) -> f64| middle(rounds.iter().map(figure));
            let mut bare = vec![("script", of(|it| it.script))];
            let mut idle = vec![("`ssh sudo true`", of(|it| it.login))];
            if self.includes(Part::Ansible) {
                let (first, again) = ansible(count);
                bare.push(("Ansible", first));
                idle.push(("Ansible", again));
            }
            row(&format!("{count} bare hosts to a job"), of(|it| it.bare), &bare);
            row(&format!("`up` with no change, {count} hosts"), of(|it| it.again), &idle);
            row(&format!("`plan`, {count} hosts"), of(|it| it.plan), &idle[..1]);
            let one = [("one host alone", *alone)];
            row(&format!("Adding one host to {count}"), of(|it| it.one_more), &one);
        }
        ExitCode::SUCCESS
    }
}

/// Connects the standard streams to `address`, as over a long line. Not every kernel has netem.
pub(crate) fn relay(address: &str) -> ExitCode {
    thread::sleep(ROUND_TRIP);
    let stream = TcpStream::connect(address).unwrap();
    stream.set_nodelay(true).unwrap();
    let outward = stream.try_clone().unwrap();
    thread::spawn(move || {
        delay(std::io::stdin(), outward);
        std::process::exit(0);
    });
    delay(stream, std::io::stdout());
    ExitCode::SUCCESS
}

fn delay(mut from: impl Read + Send + 'static, mut to: impl Write) {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        let mut bytes = vec![0; 1 << 16];
        while let Ok(length @ 1..) = from.read(&mut bytes) {
            let _ = sender.send((Instant::now() + ROUND_TRIP / 2, bytes[..length].to_vec()));
        }
    });
    for (due, bytes) in receiver {
        thread::sleep(due.saturating_duration_since(Instant::now()));
        if to.write_all(&bytes).and_then(|()| to.flush()).is_err() {
            return;
        }
    }
}
