//! Asks the hosts what has happened since the backup, and whether the cluster has a controller elsewhere.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::{names::ClusterId, secret::Secret};
use cluster_host::{engine::Manifest, facts::parse_entries, stored};
use cluster_playbook::slurm::{CONTROLLER_PORT, JobState};

use super::Destination;
use crate::{
    prelude::*,
    session::{Session, installed::host_of},
    store::{
        archive::{Contents, MIN_KEY_BYTES},
        people_copy::PeopleCopy,
    },
};

/// What the hosts know at one moment.
#[derive(Default)]
pub(super) struct Survey {
    /// `None` unless the destination's slurmctld answers.
    pub(super) queue: Option<Vec<QueuedJob>>,
    /// When the destination's LDAP directory was begun, if that answers.
    pub(super) directory_made: Option<u64>,
    /// The hosts that belong to the cluster, the destination among them.
    pub(super) nodes: Vec<NodeReport>,
    /// The compute nodes that did not answer.
    pub(super) unasked: BTreeSet<String>,
    /// Where another controller of the cluster is.
    other_controller: Option<String>,
}

/// One job, or one task of an array.
pub(super) struct QueuedJob {
    /// As in `7` or `7_3`.
    pub(super) name: String,
    pub(super) id: u32,
    /// The id that `sbatch` printed.
    pub(super) submitted_as: u32,
    /// `None` while it waits.
    pub(super) start: Option<u64>,
    pub(super) hold: Option<Hold>,
}

/// Who may release a job.
#[derive(Clone, Copy)]
pub(super) enum Hold {
    Admin,
    Owner,
}

#[derive(Default)]
pub(super) struct NodeReport {
    /// Empty unless it runs jobs.
    pub(super) name: String,
    /// Each job that has processes there, with the start of its oldest step.
    pub(super) jobs: BTreeMap<u32, u64>,
    /// The batch jobs that have begun there since the backup. `None` if its log can't tell.
    pub(super) launches: Option<BTreeSet<u32>>,
    /// The steps that have ended there since the backup: each one's job, and when.
    pub(super) ends: Vec<(u32, u64)>,
    /// With the time at which the node got it.
    pub(super) munge_key: Option<(u64, Secret)>,
    pub(super) people: Option<PeopleCopy>,
    /// The name, uid and gid of each.
    pub(super) homes: Vec<(String, u32, Option<u32>)>,
    /// The local accounts that `up` has locked.
    pub(super) locked: BTreeSet<String>,
}

impl QueuedJob {
    fn parse(line: &str) -> Option<Self> {
        let [name, id, array, state, start, priority, reason] =
            Vec::from_iter(line.splitn(7, '|'))[..]
        else {
            return None;
        };
        let id = id.parse().ok()?;
        (JobState::of(state) != JobState::Completing).then(|| Self {
            name: name.into(),
            id,
            submitted_as: array.parse().unwrap_or(id),
            start: (JobState::of(state) != JobState::Pending)
                .then(|| start.parse().unwrap_or(u64::MAX)),
            hold: (priority == "0")
                .then(|| if reason.trim() == "JobHeldAdmin" { Hold::Admin } else { Hold::Owner }),
        })
    }
}

impl NodeReport {
    /// `None` for a host that is not in the cluster `id`.
    fn parse(answer: &Answer, id: &ClusterId) -> Option<Self> {
        stored::read::<Manifest>(answer).ok()?.filter(|it| it.cluster_id == *id)?;
        let mut jobs = BTreeMap::new();
        for (job, start) in answer.text("steps").lines().filter_map(|it| it.split_once(' ')) {
            if let Some((job, start)) = job.parse().ok().zip(start.parse::<u64>().ok()) {
                jobs.entry(job).and_modify(|it: &mut u64| *it = start.min(*it)).or_insert(start);
            }
        }
        let munge_key = || {
            let (time, key) = answer.text("munge-key").split_once('\n')?;
            let key = BASE64.decode(key).ok().filter(|key| key.len() >= MIN_KEY_BYTES)?;
            Some((time.parse().ok()?, Secret::new(key)))
        };
        let ids = |text: &str| text.lines().filter_map(|id| id.parse().ok()).collect();
        let ends = answer.text("ended-jobs").lines().zip(answer.text("end-times").lines());
        let ends = ends.filter_map(|(job, time)| job.parse().ok().zip(time.parse().ok()));
        let people = stored::read::<PeopleCopy>(answer).ok().flatten();
        Some(Self {
            name: answer.text("name").into(),
            jobs,
            launches: answer.section("launches").map(ids),
            ends: ends.collect(),
            munge_key: munge_key(),
            people: people.filter(|it| it.cluster_id == *id),
            homes: parse_entries(answer.text("homes"))
                .into_iter()
                .map(|it| (it.name, it.id, it.group))
                .collect(),
            locked: answer.text("locked").lines().map(str::to_owned).collect(),
        })
    }
}

impl Survey {
    /// `listed` are the hosts of the config. Only the destination must answer.
    pub(super) async fn take(
        session: &Session<'_>,
        listed: &[Host],
        destination: &Destination,
        backup: &Contents,
    ) -> Result<Self> {
        let (remote, doing) = (&destination.live.remote, "asking what is newer than the backup");
        session.working(&remote.label, doing);
        let record = destination.record().unwrap_or(&backup.record);
        let own_addresses = destination.live.facts.addresses.iter().map(|it| it.ip.to_string());
        let own_addresses = Vec::from_iter(own_addresses.filter(|_| destination.is_controller()));
        let arguments = [record.spec().homes().to_string(), backup.queue_at.to_string()];
        let script = || {
            Script::of(calls::common::show_state("manifest"))
                .call(calls::common::show_state("people-copy"))
                .call(calls::restore_survey::survey_node(&arguments[0], &arguments[1]))
                .call(calls::restore_survey::ping_controller(&own_addresses))
        };
        let recorded = record.nodes.iter().filter(|node| !node.has(Role::Controller));
        let mut hosts: Vec<_> = recorded.filter_map(|node| host_of(node, listed)).collect();
        let is_new = |host: &&Host| {
            !host.roles.contains(&Role::Controller)
                && hosts.iter().all(|it| !it.login.is_same_place(&host.login))
        };
        hosts.extend(Vec::from_iter(listed.iter().filter(is_new).cloned()));
        hosts.retain(|host| !host.is_off());
        let of_nodes = in_parallel(&hosts, async |host| {
            session.connect(host).await?.query(doing, script()).await
        });
        let own = remote.query(doing, script().call(calls::restore_survey::survey_controller()));
        let old = old_controller(session, destination, backup);
        let (own, of_nodes, old) = tokio::join!(biased; own, of_nodes, Box::pin(old));
        let own = own?;

        let mut survey = Self {
            queue: own.section("queue").map(|it| it.lines().filter_map(QueuedJob::parse).collect()),
            directory_made: own.text("directory-made").parse().ok(),
            other_controller: old,
            ..Self::default()
        };
        for answer in of_nodes.iter().flatten().chain([&own]) {
            let Some(report) = NodeReport::parse(answer, &record.id) else { continue };
            let controller = answer.section("controller").map(|address| format!("at {address}"));
            survey.other_controller = survey.other_controller.take().or(controller);
            survey.nodes.push(report);
        }
        let silent = hosts.iter().zip(&of_nodes).filter(|(_, answer)| answer.is_err());
        let silent = silent.filter(|(host, _)| host.roles.contains(&Role::Compute));
        survey.unasked = silent
            .map(|(host, _)| host.label())
            .filter(|name| survey.nodes.iter().all(|it| it.name != *name))
            .collect();
        Ok(survey)
    }

    /// Takes in what the nodes say once slurmctld has stopped.
    pub(super) fn catch_up(&mut self, later: Self) {
        let has_started = |job: &QueuedJob| {
            job.start.is_none() && later.nodes.iter().any(|node| node.jobs.contains_key(&job.id))
        };
        self.queue.iter_mut().for_each(|queue| queue.retain(|job| !has_started(job)));
        (self.nodes, self.unasked) = (later.nodes, later.unasked);
    }

    /// Two controllers would fight over the nodes, and end each other's jobs.
    pub(super) fn refusal(&self, backup: &Contents) -> Option<Finding> {
        let (name, place) = (&backup.record.name, self.other_controller.as_ref()?);
        let message = format!(
            "the cluster `{name}` still has its controller {place}, and a restore here would take its nodes away"
        );
        let remedy = "to try the backup, run `cluster restore --check`, which changes nothing. To replace that \
            controller, first switch it off, or run `sudo systemctl disable --now slurmctld` there";
        Some(Finding::error(Code::ControllerAlive, message).remedy(remedy))
    }
}

/// Where the backup's own controller is, if that is another machine and has not been retired.
async fn old_controller(
    session: &Session<'_>,
    destination: &Destination,
    backup: &Contents,
) -> Option<String> {
    let is_lent = |node: &&Node| node.has(Role::Controller) && node.machine.is_none();
    let old = backup.record.nodes.iter().find(is_lent).filter(|_| !destination.is_controller())?;
    let facts = &destination.live.facts;
    let over_ssh = async {
        let host = Host::new(old.login.clone(), []);
        let Ok(remote) = session.connect(&host).await else {
            // So that the next look tries again.
            session.disconnect(&host).await;
            return None;
        };
        let script = Script::of(calls::common::show_state("manifest"));
        let answer = remote.query(
            "looking for slurmctld",
            script.call(calls::restore_survey::show_controller_role()),
        );
        let answer = answer.await.ok()?;
        let manifest = stored::read::<Manifest>(&answer).ok()??;
        let is_it = manifest.cluster_id == backup.record.id && answer.text("boot") != facts.boot_id;
        is_it.then(|| answer.section("controls").is_some())
    };
    let has_moved_here = facts.addresses.iter().any(|it| it.ip == old.address);
    let by_port = async { !has_moved_here && is_listening(&destination.live.remote, old).await };
    let (over_ssh, by_port) = tokio::join!(biased; over_ssh, by_port);
    over_ssh.unwrap_or(by_port).then(|| format!("`{}` at {}", old.name, old.address))
}

async fn is_listening(from: &Remote, controller: &Node) -> bool {
    let answer = from.query(
        "looking for slurmctld",
        Script::of(calls::restore_survey::try_port(controller.address, CONTROLLER_PORT)),
    );
    answer.await.is_ok_and(|it| it.section("open").is_some())
}
