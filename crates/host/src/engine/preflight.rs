//! Finds what would make a plan fail halfway, or harm something, before its first change.

use cluster_core::model::{
    change::Action,
    finding::{Code, Finding, Level, Result},
    names::PackageName,
};

use super::{
    Plan, apply, apt,
    operation::{Operation, Payload},
    plan::Step,
};
use crate::{
    calls,
    remote::{Answer, Remote},
    script::Script,
    system::{
        UnitName,
        units::{MUNGE, SLURMCTLD, SLURMD, SLURMDBD},
    },
};

const PORTS: [(UnitName, &str); 3] = [(SLURMCTLD, "6817"), (SLURMD, "6818"), (SLURMDBD, "6819")];

/// `programs` are those that the config has Slurm run on this host. A plan with nothing to do
/// costs no round trip.
pub async fn preflight(remote: &Remote, plan: &Plan, programs: &[&str]) -> Result<Vec<Finding>> {
    if plan.steps.is_empty() {
        return Ok(Vec::new());
    }
    let answer = remote.query("checking the changes", script(plan, programs)).await?;
    Ok(findings(plan, &answer).into_iter().map(|it| it.on(&remote.label)).collect())
}

fn script(plan: &Plan, programs: &[&str]) -> Script {
    let written = || plan.steps.iter().filter_map(Step::written_file);
    let started: Vec<_> = plan.steps.iter().filter_map(Step::started_unit).collect();
    let mut script = Script::of(calls::preflight::check_writable(written()))
        .call(calls::preflight::check_parents());
    if !started.is_empty() {
        script = script.call(calls::preflight::check_masks(started));
    }
    for (unit, port) in PORTS.into_iter().filter(|(unit, _)| plan.starts(*unit)) {
        script = script.call(calls::preflight::check_port(unit, port));
    }
    if plan.starts(SLURMCTLD) {
        script = script.call(calls::preflight::check_state_disk());
    }
    if let Some(packages) = unprepared_install(plan) {
        script = script.call(calls::preflight::try_install(packages));
    }
    // A package or a hook may bring them.
    if !plan.installs() {
        let is_written = |path: &&&str| written().any(|it| it.as_str() == **path);
        script = script.call(calls::preflight::check_programs(
            programs.iter().filter(|path| !is_written(path)),
        ));
    }
    let slurm_conf =
        plan.steps.iter().find(|it| it.operations.contains(&Operation::CheckSlurmConf));
    if let Some(Payload::Bytes(text)) = slurm_conf.and_then(Step::payload) {
        script = script.call(calls::preflight::try_slurm_conf(String::from_utf8_lossy(text)));
    }
    script
}

/// The packages that the plan installs, unless a hook or a file for apt comes first and may change
/// what apt does.
fn unprepared_install(plan: &Plan) -> Option<&[PackageName]> {
    let is_for_apt = |step: &Step| step.written_file().is_some_and(|it| it.is_in("/etc/apt"));
    let mut steps =
        plan.steps.iter().take_while(|step| step.action != Action::Run && !is_for_apt(step));
    steps.find_map(Step::installed_packages)
}

fn findings(plan: &Plan, answer: &Answer) -> Vec<Finding> {
    let lines = |section| indexmap::IndexSet::<_>::from_iter(answer.text(section).lines());
    let mut found =
        check_parents(answer, if plan.starts(MUNGE) { Level::Error } else { Level::Warning });
    if answer.section("apt-is-busy").is_none() {
        found.extend(apt::forecast(answer));
    }
    found.extend(answer.section("rejected").map(|words| apply::unreadable_config().log(words)));
    found.extend(answer.section("unsaveable-state").map(|words| {
        Finding::error(Code::DiskFull, "a restart of slurmctld would lose jobs")
            .log(words)
            .remedy("fix the disk that holds Slurm's state, and run the command again")
    }));
    found.extend(lines("masked").into_iter().map(|unit| {
        Finding::error(Code::ServiceMasked, format!("{unit} is masked, so it can't be started"))
            .remedy(format!("there, run `sudo systemctl unmask {unit}`"))
    }));
    let ports =
        answer.sections().filter_map(|(name, _)| name.strip_prefix("port ")?.split_once(' '));
    found.extend(ports.map(|(port, unit)| {
        let message = format!("another program listens on port {port}, which {unit} needs");
        Finding::error(Code::PortInUse, message).remedy(format!(
            "there, `sudo ss -ltnp sport = {port}` shows the program; stop that program"
        ))
    }));
    found.extend(lines("unwritable").into_iter().map(|path| {
        Finding::error(Code::NotWritable, format!("not even root can write {path}")).remedy(format!(
            "there, see whether it is immutable (`lsattr -d {path}`), on a read-only disk (`findmnt -T {path}`), or of the wrong kind (`ls -ld {path}`)"
        ))
    }));
    found.extend(lines("missing-programs").into_iter().map(|path| {
        let message =
            format!("`slurm.settings` tells Slurm to run {path}, which is not a program there");
        Finding::warning(Code::MissingProgram, message)
            .remedy("add it to `files`, with `mode: 755`")
    }));
    found
}

/// Reads what the shell function of this name prints. These directories are the system's, so
/// `up` does not change them.
pub fn check_parents(answer: &Answer, level: Level) -> Vec<Finding> {
    let finding = |line: &str| {
        let [path, owner, mode] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        let message = format!(
            "munge and Slurm can't work under {path}, which has the owner {owner} and the mode {mode}"
        );
        let remedy = format!("there, run `sudo chown root {path} && sudo chmod a+x,go-w {path}`");
        Some(Finding::new(level, Code::UnsafeDirectory, message).remedy(remedy))
    };
    answer.text("unsafe-parents").lines().filter_map(finding).collect()
}
