//! The steward: what the controller's own `cluster` does, with nobody watching. Slurm's power saving
//! and two timers call it. It works from the record, and only ever on elastic nodes.

mod bench;
mod program;
mod resume;
mod ship;
mod tend;

use std::{
    fs::{DirBuilder, File},
    io::Write,
    os::unix::fs::DirBuilderExt,
    time::Duration,
};

use super::{Context, Report, Run, Stopped, fleet};
use crate::{
    host::{
        remote::Remote,
        script::{self, Script},
    },
    model::{
        change::{Action, Change},
        finding::{Code, Finding, Result},
        names::NodeName,
        secret::{SecretName, digest},
    },
    playbook::steward::{DIRECTORY, DIRECTORY_PASSWORD, MATERIALS, PROGRAM, STARTER},
    sites::on_demand::OnDemand,
    spec::{CONTROLLER_NAME, LocalPath, Login, Spec},
    store::record::{Record, parse_stored},
};

pub(super) use self::{bench::findings, program::Program};
pub use self::{resume::resume, ship::ship_logs, tend::tend};

/// Only root can write there, and a boot empties it.
pub const RUN_DIRECTORY: &str = "/run/cluster";
const RECORD: &str = "/var/lib/cluster/record.json";
const URLS: &str = "/var/lib/cluster/urls.json";
/// The nodes let the controller in by its host key, so there is no further secret.
const IDENTITY: &str = "/etc/ssh/ssh_host_ed25519_key";
/// After the stamp of a refresh that failed.
const FAILED: &str = " failed";
const REST_AFTER_FAILURE: Duration = Duration::from_secs(5 * 60);

/// The recorded config, as the steward must see it.
pub fn spec() -> Result<Spec> {
    let mut spec = record()?.spec()?;
    spec.ssh.connection.identity_file = Some(LocalPath::new(IDENTITY, "/".as_ref()));
    if let Some(aws) = &mut spec.aws {
        // These are paths on an admin's machine. Here a user could make a file at one.
        aws.admin_keys.clear();
    }
    spec.scope.is_steward = true;
    make_private(RUN_DIRECTORY)?;
    Ok(spec)
}

/// Ends the machines of nodes that have been idle for long enough.
pub async fn suspend(context: &Context<'_>, spec: &Spec, names: &[String]) -> Report {
    let mut run = Run::new(context, spec);
    let _ = async {
        let cloud = run.or_stop(on_demand(context))?;
        if spec.ships_logs() {
            let shipping = ship::ship(&mut run, |name| names.iter().any(|it| it == name));
            let _ = tokio::time::timeout(Duration::from_secs(60), shipping).await;
        }
        let mut awake = run.or_stop(cloud.awake().await)?;
        awake.retain(|it| names.iter().any(|name| name == it.node.as_str()));
        for it in awake {
            let ended = cloud.end(&it.machine).await;
            run.note_end(&it.node, ended);
        }
        Ok::<_, Stopped>(())
    }
    .await;
    run.finish()
}

impl Run<'_> {
    /// When the record has gone back to `old`, so must all else that nodes are launched with.
    pub(super) async fn take_steward_back(
        &mut self,
        controller: &Remote,
        old: &Record,
    ) -> std::result::Result<(), Stopped> {
        if old.nodes.iter().all(|node| node.elastic.is_none()) {
            return Ok(());
        }
        let spec = self.or_stop(old.spec())?;
        if self.trail.has_old_materials {
            let script = Script::strict(script::APPLY).call("take_copy_back", [MATERIALS]);
            self.or_stop(controller.query("going back to the old config", script).await)?;
        }
        let entrusted = self.or_stop(on_demand(self.context))?.entrust(&spec).await;
        self.or_stop(entrusted)
    }

    fn note_end(&mut self, node: &NodeName, ended: Result<()>) {
        match ended {
            Ok(()) => {
                self.working(node.as_str(), "its instance is ended");
                self.report.changes.push(Change::new(node, Action::Remove, "instance"));
            }
            Err(finding) => self.found([finding.on(node)]),
        }
    }
}

fn failed(error: std::io::Error) -> Finding {
    Finding::error(Code::StepFailed, format!("the steward's files can't be used: {error}"))
        .remedy("run `cluster up`")
}

fn make_private(directory: &str) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(failed)
}

fn record() -> Result<Record> {
    let record: Record = parse_stored(&fs_err::read_to_string(RECORD).map_err(failed)?, "record")?;
    let urls = std::fs::read_to_string(URLS).ok().map(|text| parse_stored(&text, "urls"));
    Ok(record.with_urls(urls.transpose()?.unwrap_or_default()))
}

pub(super) fn on_demand<'a>(context: &Context<'a>) -> Result<&'a dyn OnDemand> {
    let cloud = context.provider.cloud().and_then(|cloud| cloud.on_demand());
    cloud.ok_or_else(|| Finding::error(Code::NotSupportedYet, "this backend has no elastic nodes"))
}

async fn controller(context: &Context<'_>) -> Result<Remote> {
    fleet::connect(context, &Login::local(), CONTROLLER_NAME.into()).await
}

/// Changes with all that a node is set up from.
fn stamp() -> String {
    let key = SecretName::MungeKey.path();
    let sources = [RECORD, MATERIALS, DIRECTORY_PASSWORD, key.as_str()];
    digest(sources.map(|path| digest(std::fs::read(path).unwrap_or_default())).concat())
}

/// The right to work on one thing. It ends with its process.
struct Claim(File);

impl Claim {
    fn path(name: &str) -> String {
        format!("{RUN_DIRECTORY}/{name}.lock")
    }

    /// `None` if another process has it.
    fn take(name: &str) -> Result<Option<Self>> {
        let file = fs_err::OpenOptions::new().create(true).append(true).open(Self::path(name));
        let file = file.map_err(failed)?.into_parts().0;
        Ok(file.try_lock().is_ok().then_some(Self(file)))
    }

    fn of_node(name: &NodeName) -> Result<Option<Self>> {
        Self::take(&format!("node-{name}"))
    }

    /// Whether the node was last set up from something else, or that failed a while ago.
    fn is_due(name: &NodeName, stamp: &str) -> bool {
        let path = Self::path(&format!("node-{name}"));
        let age = || std::fs::metadata(&path).ok()?.modified().ok()?.elapsed().ok();
        match std::fs::read_to_string(&path).unwrap_or_default().strip_prefix(stamp) {
            Some(FAILED) => age().is_none_or(|age| age > REST_AFTER_FAILURE),
            rest => rest.is_none(),
        }
    }

    fn note(&self, stamp: &str) -> Result<()> {
        self.0.set_len(0).and_then(|()| (&self.0).write_all(stamp.as_bytes())).map_err(failed)
    }
}
