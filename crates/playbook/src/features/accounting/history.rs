//! What goes with a private history: the public part of it for everyone, and the repair of lost records.

use cluster_host::names::ACCOUNT;

use super::calls;
use crate::{features::prelude::*, slurm::job_records::HISTORY_FIELDS};

pub(super) const SERVER: &str = "/usr/local/sbin/cluster-history";
const SOCKET: UnitName = UnitName("cluster-history.socket");
pub(super) const MENDER: &str = "/usr/local/sbin/cluster-mend-history";
pub(super) const NOTES: &str = "/var/lib/cluster-history";
/// Those that `usage` adds up.
const USAGE_FIELDS: &str = "JobIDRaw,User,Partition,ElapsedRaw,AllocTRES,Start,End,DBIndex";

/// Beyond the hours, no more than `squeue` shows everyone.
fn public_fields(spec: &Spec) -> String {
    let hidden = spec.slurm.settings.get("PrivateData").unwrap_or_default().to_lowercase();
    match hidden.contains("job") || hidden.contains("all") {
        true => USAGE_FIELDS.into(),
        false => format!("{USAGE_FIELDS},{HISTORY_FIELDS},WorkDir,StdOut,StdErr"),
    }
}

/// On every node, so that `usage` is right wherever it runs. The socket is a file, and has no port.
pub(super) fn add_server(context: &NodeContext, resources: &mut NodeResources) {
    let spec = context.spec;
    let socket = format!(
        "[Unit]\nDescription=The public part of the job history\n\n\
         [Socket]\nListenStream=/run/{SOCKET}\nAccept=yes\nRemoveOnStop=yes\nMaxConnectionsPerSource=16\n\
         TriggerLimitIntervalSec=0\n\n[Install]\nWantedBy=sockets.target\n"
    );
    let service = format!(
        "[Unit]\nDescription=Answers a question about the job history\nCollectMode=inactive-or-failed\n\n\
         [Service]\nUser=slurm\nExecStart={SERVER}\nStandardInput=socket\nStandardError=journal\n\
         RuntimeMaxSec=120\nNoNewPrivileges=yes\nLogLevelMax=notice\n"
    );
    resources.configure.extend([
        program(SERVER, calls::history::serve_history(public_fields(spec)), &[]),
        settings_file("/etc/systemd/system/cluster-history@.service", &service, &[]),
        unit_file(SOCKET, &socket),
    ]);
    resources.service(SOCKET, ServiceState::Running);
}

pub(super) fn add_mender(context: &NodeContext, resources: &mut NodeResources) {
    let Some(database) = context.database() else { return };
    let spec = context.spec;
    let script = Script::of(calls::mend_history::note_jobs());
    let script = match &database.server {
        None => script.call(calls::inspect::use_own_database(super::SOCKET)),
        Some(it) => script
            .call(calls::inspect::use_stored_password())
            .call(calls::inspect::use_database(&it.host, it.port, &it.user, it.tls)),
    };
    // Where associations are enforced, a new one would let its owner submit jobs.
    let account = (!spec.has_limits() && !super::site_enforces(spec)).then_some(ACCOUNT);
    let script = script
        .call(calls::mend_history::use_history(&database.name, &spec.name))
        .call(calls::mend_history::end_lost_jobs())
        .call(calls::mend_history::end_restored_jobs(slurm::state_directory(&spec.name)))
        .call(calls::mend_history::give_jobs_to_owners(account));
    resources
        .configure
        .extend([disposable_directory(NOTES, "root", 0o700), program(MENDER, script, &[])]);
    let service =
        format!("ExecStart={MENDER}\nTimeoutStartSec=15min\nNice=10\nLogLevelMax=notice\n");
    let timer = Timer {
        unit: UnitName("cluster-mend-history.timer"),
        description: "Mends the job history",
        has_start_limit: false,
        order: "",
        service: &service,
        first_after_seconds: 10,
        repeat: Repeat::SecondsAfterEnd(30),
    };
    timer.add_to(resources);
}
