//! The files that the steward reads and keeps on the controller.

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    time::Duration,
};

use cluster_core::{
    model::secret::{SecretName, digest},
    sites::on_demand::RUN_DIRECTORY,
    spec::inputs::materials::Materials,
};
use cluster_host::stored;
use cluster_playbook::{
    cluster::link::{CloudNote, GatewayCopy, cloud_spec},
    features::{
        gateway,
        steward::{DIRECTORY, DIRECTORY_PASSWORD, MATERIALS},
    },
};

use crate::{converge::inputs::Inputs, prelude::*, session::Session, store::record::Record};

const RECORD: &str = "/var/lib/cluster/record.json";
const URLS: &str = "/var/lib/cluster/urls.json";
const CLOUD_NOTE: &str = "/var/lib/cluster/cloud.json";
const LAB_HEARD: &str = "/run/cluster/lab-heard";
const FAILED_LOGS: &str = "/var/log/cluster-failed";
/// The nodes let the controller in by its host key, so there is no further secret.
const IDENTITY: &str = "/etc/ssh/ssh_host_ed25519_key";
/// Follows the digest of a set-up that failed.
const FAILED: &str = " failed";
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5 * 60);
/// So many launches in a row in which no node could be set up pause their group.
pub(super) const FAILURES_ALLOWED: usize = 3;

/// The controller's file system, by its root.
#[derive(Clone, Copy)]
pub(crate) struct StewardFiles<'a>(pub(crate) &'a Path);

/// The right to work on one thing. It ends with its process.
pub(super) struct FileLock(File);

impl<'a> StewardFiles<'a> {
    pub(super) fn of(session: &Session<'a>) -> Self {
        Self(&session.context.controller_root)
    }

    pub(super) fn path(self, absolute: &str) -> PathBuf {
        self.0.join(absolute.trim_start_matches('/'))
    }

    fn make_private(self, directory: &str) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(self.path(directory)).map_err(failed)
    }

    /// The recorded config, or on a gateway its copy, as the steward must see it.
    pub(crate) fn spec(self) -> Result<Spec> {
        let spec = match self.path(gateway::COPY).exists() {
            true => {
                let GatewayCopy { config, seconds_for_hooks, admin_keys, .. } =
                    self.gateway_copy()?;
                cloud_spec(&config)?
                    .for_steward(IDENTITY)
                    .for_gateway(Duration::from_secs(seconds_for_hooks), &admin_keys)
            }
            false => self.record()?.spec().for_steward(IDENTITY),
        };
        self.make_private(RUN_DIRECTORY)?;
        Ok(spec)
    }

    pub(super) fn record(self) -> Result<Record> {
        let record = fs_err::read_to_string(self.path(RECORD)).map_err(failed)?;
        Record::parse(&record, std::fs::read_to_string(self.path(URLS)).ok().as_deref())
    }

    pub(super) fn gateway_copy(self) -> Result<GatewayCopy> {
        stored::parse(&fs_err::read_to_string(self.path(gateway::COPY)).map_err(failed)?)
    }

    pub(super) fn cloud_note(self) -> Result<CloudNote> {
        stored::parse(&fs_err::read_to_string(self.path(CLOUD_NOTE)).map_err(failed)?)
    }

    /// Notes on a gateway that the lab's steward is at work.
    pub(super) fn note_lab_heard(self) -> Result<()> {
        fs_err::write(self.path(LAB_HEARD), "heard\n").map_err(failed)
    }

    /// The time since then. After a boot it counts from the first time that it is asked for.
    pub(super) fn silence_of_lab(self) -> Result<Duration> {
        if !self.path(LAB_HEARD).exists() {
            self.note_lab_heard()?;
        }
        let heard = fs_err::metadata(self.path(LAB_HEARD)).and_then(|it| it.modified());
        Ok(heard.map_err(failed)?.elapsed().unwrap_or_default())
    }

    /// The hooks, files and password that the last `up` left for the steward.
    pub(super) fn inputs(self, spec: &Spec) -> Result<Inputs> {
        let materials =
            Materials::from_stored(spec, &fs_err::read(self.path(MATERIALS)).map_err(failed)?);
        let unfinished =
            || Finding::error(Code::UnfinishedRun, "the last `cluster up` did not finish");
        let password = std::fs::read(self.path(DIRECTORY_PASSWORD)).ok();
        Ok(Inputs::new(
            materials.ok_or_else(unfinished)?,
            cluster_playbook::features::passwords::of_steward(password.as_deref()),
        ))
    }

    /// A digest of all that a node is set up from.
    pub(super) fn set_up_digest(self) -> String {
        let key = SecretName::MungeKey.path();
        let sources = [RECORD, MATERIALS, DIRECTORY_PASSWORD, key.as_str()];
        digest(
            sources.map(|path| digest(std::fs::read(self.path(path)).unwrap_or_default())).concat(),
        )
    }

    fn lock_path(self, name: &str) -> PathBuf {
        self.path(RUN_DIRECTORY).join(format!("{name}.lock"))
    }

    /// Takes the lock `name`. `None` if another process has it.
    pub(super) fn try_lock(self, name: &str) -> Result<Option<FileLock>> {
        let file = fs_err::OpenOptions::new().create(true).append(true).open(self.lock_path(name));
        let file = file.map_err(failed)?.into_parts().0;
        Ok(file.try_lock().is_ok().then_some(FileLock(file)))
    }

    pub(super) fn try_lock_node(self, name: &NodeName) -> Result<Option<FileLock>> {
        self.try_lock(&format!("node-{name}"))
    }

    /// Whether the node was last set up from something else than `digest`, or that failed a while ago.
    pub(super) fn is_due(self, name: &NodeName, digest: &str) -> bool {
        let path = self.lock_path(&format!("node-{name}"));
        let age = || std::fs::metadata(&path).ok()?.modified().ok()?.elapsed().ok();
        match std::fs::read_to_string(&path).unwrap_or_default().strip_prefix(digest) {
            Some(FAILED) => age().is_none_or(|age| age > REST_AFTER_FAILURE),
            rest => rest.is_none(),
        }
    }

    /// Notes how a launch ended, and returns whether the group is to be paused. After a pause it gets
    /// as many tries again.
    pub(super) fn count_launch(self, group: &GroupName, succeeded: bool) -> Result<bool> {
        let path = self.path(DIRECTORY).join(format!("failures-{group}"));
        let earlier =
            std::fs::read_to_string(&path).ok().and_then(|it| it.parse().ok()).unwrap_or(0);
        let failures: usize = if succeeded { 0 } else { earlier + 1 };
        fs_err::write(path, (failures % FAILURES_ALLOWED).to_string()).map_err(failed)?;
        Ok(failures >= FAILURES_ALLOWED)
    }

    /// Keeps the logs of a node's last failure.
    pub(super) fn keep_failure(self, node: &str, logs: &str) -> Result<()> {
        self.make_private(FAILED_LOGS)?;
        fs_err::write(self.path(FAILED_LOGS).join(node), logs).map_err(failed)
    }
}

impl FileLock {
    /// Notes in a node's lock what it was set up from, and whether that worked.
    pub(super) fn note_set_up(&self, digest: &str, succeeded: bool) -> Result<()> {
        self.forget_set_up()?;
        let end = if succeeded { "" } else { FAILED };
        write!(&self.0, "{digest}{end}").map_err(failed)
    }

    pub(super) fn forget_set_up(&self) -> Result<()> {
        self.0.set_len(0).map_err(failed)
    }
}

fn failed(error: std::io::Error) -> Finding {
    Finding::error(
        Code::StepFailed,
        format!("the files of the steward (which launches elastic nodes) can't be used: {error}"),
    )
    .remedy("run `cluster up`")
}
