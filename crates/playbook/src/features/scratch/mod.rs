//! A job's files on its node: its own /tmp and /dev/shm, and its owner's `$SCRATCH`.

use cluster_core::model::slurm_version::Version;

use super::prelude::*;
use crate::slurm::{CONTROLLER_PORT, SPOOL_DIRECTORY};

/// A link to the directory that holds each job's /tmp. With it, one job_container.conf fits all nodes.
pub(super) const JOBS: &str = "/var/spool/cluster-job-tmp";
const PREPARE: &str = "/usr/local/sbin/cluster-job-files";
const AFTER_START: &str = "/usr/local/sbin/cluster-older-jobs";
const CLEAR: &str = "/usr/local/sbin/cluster-job-files-stop";
const TIDY: &str = "/usr/local/sbin/cluster-tidy-scratch";
const PROFILE: &str = "/etc/profile.d/cluster-scratch.sh";
const CONFIG: &str = "/etc/slurm/job_container.conf";
const OPTION: &str = "JobContainerType";
/// Where a site has made it, and it is no share.
const USUAL_PLACE: &str = "/scratch";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Base, add_config), (Stage::Compute, add)],
    paths: &[JOBS, PREPARE, CLEAR, AFTER_START, TIDY, PROFILE],
    leftovers: &[JOBS],
    slurm_options: |cluster, options| {
        if gives_jobs_own_tmp(&cluster.spec) {
            options.set(OPTION, "job_container/tmpfs");
            options.set("PrologFlags", "contain");
        }
    },
    submit_lua: |spec| gives_jobs_own_tmp(spec).then(|| include_str!("own-tmp.lua").into()),
    restrictions: &[Restriction {
        path: AFTER_START,
        loss: "gives each job that starts later an empty /tmp and /dev/shm, which are deleted with it,",
    }],
    not_in_force_on: |spec, node, facts| Vec::from_iter(on_system_disk(spec, node, facts)),
    ..Feature::NONE
};

/// As after a typing mistake.
fn on_system_disk(spec: &Spec, node: &Node, facts: &Facts) -> Option<Finding> {
    let place =
        spec.ssh.scratch.as_ref().filter(|_| node.has(Role::Compute) && node.machine.is_none())?;
    (facts.storage.mount_of(place.as_str())?.0 == "/").then(|| {
        let message = format!("jobs' local files in {place} share the system's disk, since no other disk is mounted there");
        Finding::info(Code::GuardNotInForce, message).remedy("if that is not meant, check `ssh.scratch`")
    })
}

/// Not where the site has its own way.
pub(super) fn gives_jobs_own_tmp(spec: &Spec) -> bool {
    spec.slurm.settings.get(OPTION).is_none()
        && !spec.files.contains_key(&built_in::<HostPath>(CONFIG))
}

/// It comes before slurm.conf, which names its plugin.
fn add_config(
    NodeContext { cluster, spec, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    if !node.has(Role::Controller) || !gives_jobs_own_tmp(spec) {
        return;
    }
    // With it, a running job sees what is mounted later. slurmd dies of two options on one line.
    let shared = if cluster.oldest_slurm() >= Version(23, 11) { "Shared=true\n" } else { "" };
    let text = format!("AutoBasePath=true\n{shared}BasePath={JOBS}\n");
    resources.configure.push(settings_file(CONFIG, &text, &[units::SLURMCTLD]));
}

impl NodeContext<'_> {
    /// The config's place for local files.
    fn named_scratch(&self) -> Option<&HostPath> {
        match self.node.cloud_group() {
            Some(group) => self.spec.scratch_of(group).map(|(path, _)| path),
            None => self.spec.ssh.scratch.as_ref(),
        }
    }
}

fn add(
    context @ NodeContext { cluster, spec, node, .. }: &NodeContext,
    resources: &mut NodeResources,
) {
    resources.configure.push(plain_file(
        PROFILE,
        Content::Text(include_str!("profile.sh").into()),
        &[],
    ));
    if !node.has(Role::Compute) {
        return;
    }
    let controller = format!("{}:{CONTROLLER_PORT}", cluster.controller.address);
    let usual = built_in::<HostPath>(USUAL_PLACE);
    let is_shared = spec.storage.keys().any(|it| it.is_in(&usual) || usual.is_in(it));
    let settings = Script::of(calls::job_files::use_job_files(
        &node.name,
        controller,
        JOBS,
        context.named_scratch().map_or("", HostPath::as_str),
        if is_shared { "" } else { USUAL_PLACE },
    ));
    let mut prepare = settings.clone().call(calls::job_files::prepare_job_files());
    let mut lines = format!("[Service]\nExecStartPre=-{PREPARE}\nExecStopPost=-{CLEAR}\n");
    if gives_jobs_own_tmp(spec) {
        prepare = prepare.call(calls::older_jobs::find_older_jobs(SPOOL_DIRECTORY));
        let again = settings.clone().call(calls::older_jobs::keep_older_jobs_after_start());
        resources.configure.push(program(AFTER_START, again, &[]));
        lines += &format!("ExecStartPost=-{AFTER_START}\n");
    }
    let clear = settings.clone().call(calls::job_files::clear_job_files());
    let tidy = settings
        .call(calls::older_jobs::forget_older_jobs())
        .call(calls::job_files::move_job_files_when_idle())
        .call(calls::tidy_scratch::tidy_scratch());
    let drop_in = format!("{}.d/cluster-job-files.conf", units::SLURMD.path());
    resources.configure.extend([
        program(PREPARE, prepare, &[units::SLURMD]),
        program(CLEAR, clear, &[]),
        program(TIDY, tidy, &[]),
        settings_file(&drop_in, &lines, &[units::SLURMD]),
    ]);
    let timer = Timer {
        unit: UnitName("cluster-tidy-scratch.timer"),
        description: "Deletes what is unused in people's scratch directories",
        has_start_limit: false,
        order: "",
        service: &format!("ExecStart={TIDY}\nLogLevelMax=notice\n{IDLE_PRIORITY}"),
        first_after_seconds: 60,
        repeat: Repeat::SecondsAfterEnd(60),
    };
    timer.add_to(resources);
}

mod calls {
    cluster_host::calls! {
        job_files in "job-files.sh" {
            use_job_files(node, controller, link, named, usual);
            prepare_job_files();
            clear_job_files();
            move_job_files_when_idle();
        }
        older_jobs in "older-jobs.sh" needs [job_files] {
            find_older_jobs(spool);
            keep_older_jobs_after_start();
            forget_older_jobs();
        }
        tidy_scratch in "tidy-scratch.sh" needs [job_files] {
            tidy_scratch();
        }
    }
}
