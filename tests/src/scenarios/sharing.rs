//! What keeps one person from spoiling the cluster for the others.

use super::{HEAD, await_completion};
use crate::bed::{Gpu, Host, Lab, Output, quote, wait_until};

scenarios![
    Core no_one_person_fills_the_queue,
    Vm logins_get_no_card_and_a_bounded_share,
    SlowVm what_runs_outlives_the_first_rules_for_logins,
    SlowVm an_export_shows_nothing_outside_its_share,
];

const CGROUP: &str = "slurm:\n  isolation: cgroup\n";
/// Prints the devices that may be opened. With no driver behind it, such a one answers "No such device".
pub(super) const OPEN: &str = "for n in 0 1 2 -uvm; do cat /dev/nvidia$n 2>&1 | grep -q 'not permitted' || echo nvidia$n; done | xargs";

pub(super) fn as_person(host: &Host, person: &str, script: &str) -> Output {
    host.run(&format!("cd /; runuser -u {person} -- sh -ec {}", quote(script)))
}

/// With the key `person`.
fn log_in(lab: &Lab, person: &str, script: &str) -> Output {
    lab.run(&format!("{} -o BatchMode=yes -i person -l {person} head {}", Lab::SSH, quote(script)))
}

fn no_one_person_fills_the_queue(lab: &Lab) {
    let [head] = lab.hosts(["head"]);
    lab.make_key("person");
    let config = |more: &str| {
        let people = "users: { accounts: { ann: { ssh_keys: person.pub }, ben: {}, cy: {} } }";
        lab.config(&[HEAD], &format!("{people}\n{more}"));
        lab.up()
    };
    let submit = |person, options: &str| {
        as_person(&head, person, &format!("sbatch --hold -o /dev/null {options} --wrap true"))
    };
    config("");
    submit("ann", "--array=1-10000").succeeded();
    submit("ann", "--array=80002-100000:2%4").succeeded();
    submit("ann", "").exited(1).says("one person may have 20000 jobs").says("you have 20000");
    submit("ben", "--array=0-20000").exited(1).says("you have 0, and this adds 20001");
    as_person(&head, "ben", "srun true").succeeded();
    lab.run("CLUSTER_SSH__USER=ann CLUSTER_SSH__IDENTITY_FILE=person cluster shell -- true")
        .says("you have too many jobs in the queue");
    head.sh("scancel --user ann");
    wait_until("there is room again", || submit("ann", "--array=1,5-7").status == Some(0));
    // What Slurm itself refuses takes no room.
    submit("cy", "--array=1-15000 -p none").exited(1).says("nvalid partition");
    wait_until("the mended sweep is taken", || submit("cy", "--array=1-15000").status == Some(0));

    // Slurm shows the rules a new list of jobs only once a second.
    config("limits: { jobs_per_user: 8 }");
    let burst = "for n in $(seq 12); do sbatch -Q --hold -o /dev/null --wrap true || true; done";
    as_person(&head, "ben", burst).says("you have 8");
    assert_eq!(head.sh("squeue -h -u ben -t PENDING | wc -l"), "8");

    head.sh("scancel --state PENDING");
    config("slurm:\n  isolation: none\n  settings: { MaxJobCount: 100, MinJobAge: 2 }");
    let is_empty = || head.sh("squeue -h -t all").is_empty();
    head.sh("systemctl restart slurmctld");
    wait_until("the ended jobs are forgotten", is_empty);
    submit("ann", "--array=1-80").succeeded();
    submit("ann", "").exited(1).says("the queue is nearly full");
    submit("ben", "--array=1-5").succeeded();
    lab.cluster("doctor").says("nearly full, with 85 of 100 jobs; ann has 80, ben has 5");
    submit("root", "--array=1-14").succeeded();
    lab.cluster("doctor").has_errors(&["head queue-full"]);
}

#[track_caller]
pub(super) fn up_with_all_guards(lab: &Lab) {
    let run = lab.up();
    assert!(!run.findings(&["code"]).contains(&"guard-not-in-force".into()), "{run}");
}

fn vm_with_cards(lab: &Lab) -> Host<'_> {
    let [head] = lab.vms(["head"]);
    head.set_gpus(&[Gpu("GT 710", 0), Gpu("RTX 3080", 2), Gpu("RTX 3080", 1)]);
    head.sh("mknod -m 666 /dev/nvidia-uvm c 61 0");
    lab.make_key("person");
    head
}

fn configure(lab: &Lab, users: &str) {
    let people = "ann: { ssh_keys: person.pub }, ben: { ssh_keys: person.pub }";
    let more = format!("{CGROUP}users: {{ accounts: {{ {people} }}, {users} }}");
    lab.config(&[&format!("{HEAD}, gpus: {{ exclude: [0] }}")], &more);
}

/// Starts `script` as a service does that opens a session with PAM, and waits for its output.
fn in_session(head: &Host, properties: &str, script: &str) -> String {
    head.sh(&format!(
        "systemd-run -q --wait --pipe --uid ann {properties} sh -c {}",
        quote(&script.replace('$', "$$"))
    ))
}

fn logins_get_no_card_and_a_bounded_share(lab: &Lab) {
    let head = vm_with_cards(lab);
    let pam = || head.sh("cat /etc/pam.d/common-session* /etc/bash.bashrc");
    let before = pam();
    configure(lab, "login_limits: { memory: 200MiB }");
    up_with_all_guards(lab);
    let open = |person| log_in(lab, person, OPEN).succeeded().stdout;
    assert_eq!(open("ann"), "nvidia0 nvidia-uvm");
    assert_eq!(
        lab.run(&format!("cluster ssh -- {}", quote(OPEN))).succeeded().stdout,
        "nvidia0 nvidia1 nvidia2 nvidia-uvm"
    );
    log_in(lab, "ann", "nvidia-smi").says("run `cluster shell --gpus 1`");

    let script =
        format!("({OPEN}) >/var/tmp/in-job; until [ -e /var/tmp/finish ]; do sleep 1; done");
    let submit =
        format!("sbatch --parsable --gres=gpu:1 --mem=50M -o /dev/null --wrap {}", quote(&script));
    let job = log_in(lab, "ben", &submit).succeeded().stdout;
    wait_until("the job runs", || head.test("[ -s /var/tmp/in-job ]"));
    assert_eq!(head.sh("cat /var/tmp/in-job"), "nvidia1 nvidia-uvm");
    wait_until("ben sees the card of his job", || open("ben") == "nvidia1");

    let hog = |mib| format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1");
    let script =
        format!("{}; {}; echo $?; cat /proc/self/oom_score_adj; {OPEN}", hog(50), hog(300));
    assert_eq!(log_in(lab, "ann", &script).stdout, "137\n1000\nnvidia0 nvidia-uvm");
    let cpus = "cat /sys/fs/cgroup/user.slice/user-$(id -u).slice/cpu.max /sys/fs/cgroup/user.slice/cpu.weight";
    assert_eq!(log_in(lab, "ann", cpus).stdout, "100000 100000\n20");
    head.write(
        "/etc/pam.d/cron",
        "@include common-account\n@include common-session-noninteractive\n",
    );
    assert_eq!(in_session(&head, "-p PAMName=cron", OPEN), "nvidia0 nvidia-uvm");
    head.sh("touch /var/tmp/finish");
    await_completion(&head, &job);
    wait_until("ben has lost sight of the card", || open("ben") == "nvidia0 nvidia-uvm");

    let at_screen = "-p PAMName=login -E XDG_SEAT=seat0 -E XDG_VTNR=7 -E XDG_SESSION_TYPE=x11";
    let script = format!("{OPEN}; cat /sys/fs/cgroup/user.slice/user-$(id -u).slice/memory.max");
    assert!(in_session(&head, at_screen, &script).ends_with("nvidia0 nvidia1 nvidia2\nmax"));

    // A package that brings a module of PAM has these files written anew.
    head.sh("DEBIAN_FRONTEND=noninteractive pam-auth-update --package --enable mkhomedir; grep mkhomedir /etc/pam.d/common-session");
    head.sh("DEBIAN_FRONTEND=noninteractive pam-auth-update --package --disable mkhomedir");
    lab.assert_settled();
    lab.cluster("down --yes").succeeded();
    assert_eq!(pam(), before);
    assert_eq!(head.sh("find /run/systemd/system.control -path '*user*' -type f"), "");
}

fn what_runs_outlives_the_first_rules_for_logins(lab: &Lab) {
    let head = vm_with_cards(lab);
    configure(lab, "gpus_outside_jobs: true, login_limits: false");
    lab.up();
    // A file that can be opened takes the card's place for a moment.
    head.sh("mv /dev/nvidia1 /dev/card; mknod -m 666 /dev/nvidia1 c 1 3");
    let work = "exec 3</dev/nvidia1; { head -c 160M /dev/zero; sleep infinity; } | tail >/dev/null";
    log_in(lab, "ann", &format!("setsid sh -c {} >/dev/null 2>&1 </dev/null &", quote(work)));
    wait_until("the work has its memory", || head.test("[ $(ps -o rss= -C tail) -gt 160000 ]"));
    head.sh("mount --bind /dev/card /dev/nvidia1");

    configure(lab, "login_limits: { memory: 150MiB }");
    let losses = [
        "takes the GPUs from logins that are in no job on head",
        "limits the memory and CPUs of each person's logins on head",
    ];
    assert_eq!(lab.cluster("plan").rows("losses", &["message"]), losses);
    for command in ["up", "up", "doctor"] {
        let run = lab.cluster(command).succeeded();
        run.says("the logins of ann can still use the GPUs").says("of ann have no limits yet");
    }
    assert_eq!(log_in(lab, "ben", OPEN).stdout, "nvidia0 nvidia-uvm");
    head.sh("pkill -u ann -x tail && pkill -u ann -x sleep");
    wait_until("the rules are in force", || head.sh("cat /run/cluster-guards/*").is_empty());
    assert_eq!(log_in(lab, "ann", OPEN).stdout, "nvidia0 nvidia-uvm");

    head.configure_sshd("UsePAM no\n");
    log_in(lab, "ben", "setsid sleep infinity >/dev/null 2>&1 </dev/null &").succeeded();
    wait_until("the login is noticed", || !head.sh("cat /run/cluster-guards/*").is_empty());
    lab.cluster("doctor").says("of ben, which ssh started").says("UsePAM yes");

    head.configure_sshd("");
    configure(lab, "gpus_outside_jobs: true, login_limits: false");
    lab.up();
    assert_eq!(log_in(lab, "ann", OPEN).stdout, "nvidia0 nvidia1 nvidia2 nvidia-uvm");
}

/// Opens a file of the share by its handle, with another inode and generation put in.
const OPEN_BY_NUMBER: &str = r#"
import ctypes, os, struct, sys
own, other = (struct.pack("=II", *map(int, it.split(":"))) for it in sys.argv[1:])
libc = ctypes.CDLL(None, use_errno=True)
handle = ctypes.create_string_buffer(struct.pack("=I", 128), 136)
assert libc.name_to_handle_at(-100, b"/shared/own", handle, ctypes.byref(ctypes.c_int()), 0) == 0
assert own in handle.raw
changed = handle.raw.replace(own, other)
# The client keeps the inode's number beside the server's handle.
changed = changed[:12] + other[:4] + changed[16:]
file = libc.open_by_handle_at(os.open("/shared", os.O_RDONLY), changed, os.O_RDONLY)
print(os.read(file, 100).decode() if file >= 0 else os.strerror(ctypes.get_errno()))
"#;

fn an_export_shows_nothing_outside_its_share(lab: &Lab) {
    let [head, node] = lab.vms(["head", "node"]);
    lab.config(&["head, roles: controller", "node"], "storage: { /shared: {} }");
    lab.up();
    // As version 0.2.0 exported it.
    let exports = "/etc/exports.d/cluster.exports";
    head.sh(&format!("sed -i s/,subtree_check/,no_subtree_check/g {exports}; exportfs -r"));
    head.sh("printf outside >/srv/other; touch /shared/own; mkdir -m 777 /shared/a /shared/b");
    let number =
        |path| head.sh(&format!("echo $(stat -c %i {path}):$(lsattr -v {path} | cut -d' ' -f1)"));
    node.write("/root/open.py", OPEN_BY_NUMBER);
    let open = format!("python3 /root/open.py {} {}", number("/shared/own"), number("/srv/other"));
    assert_eq!(node.sh(&open), "outside");

    let script = "echo one; until [ -e /var/tmp/finish ]; do echo more; sleep 1; done; echo last";
    let job =
        head.as_user(&format!("sbatch --parsable -o /shared/a/out --wrap 'set -e; {script}'"));
    wait_until("the job writes", || head.test("[ -s /shared/a/out ]"));
    lab.up();
    assert_eq!(
        node.sh(&format!("echo 2 >/proc/sys/vm/drop_caches; {open} 2>&1")),
        "Stale file handle"
    );
    // The check makes a file's handle depend on its directory.
    head.sh("mv /shared/a/out /shared/b; echo 2 >/proc/sys/vm/drop_caches");
    node.as_user(
        "exec 3>/shared/a/own; mv /shared/a/own /shared/b; echo moved >&3; sync /shared/b/own",
    );
    node.sh("touch /var/tmp/finish");
    await_completion(&head, &job);
    assert_eq!(head.sh("tail -qn 1 /shared/b/out /shared/b/own"), "last\nmoved");
}
