//! Copies what is new in the nodes' logs to the cloud, where it outlives them.

use cluster_core::{
    model::{event::Log, money::Month, redaction::blot_secrets},
    spec::MONTHLY_LOGS_GIB,
};

use super::files::StewardFiles;
use crate::{
    prelude::*,
    session::{OrStop, Session, logs::stored_secrets},
};

/// The month, and the bytes that were sent in it.
const SHIPPED: &str = "/var/cache/cluster-logs-sent";
/// What CloudWatch adds to each line.
const BYTES_PER_EVENT: u64 = 26;

pub(crate) async fn ship_hosts(
    session: &mut Session<'_>,
    is_wanted: impl Fn(&str) -> bool,
) -> OrStop {
    let mut hosts = session.sites.find(session.spec).await?.hosts;
    hosts.retain(|host| !host.is_off() && !host.is_waking() && is_wanted(&host.label()));
    let results = in_parallel(&hosts, async |host| ship_host(session, host).await);
    session.found(results.await.into_iter().filter_map(Result::err));
    Ok(())
}

/// A run that is cut short sends some lines twice, and loses none.
pub(super) async fn ship_host(session: &Session<'_>, host: &Host) -> Result<()> {
    let lock = StewardFiles::of(session).try_lock(&format!("logs-{}", host.label()))?;
    let (Some(machine), Some(_lock)) = (host.machine_id(), lock) else { return Ok(()) };
    let remote = session.connect(host).await?;
    let script = Script::of(calls::steward::show_new_logs())
        .then(cluster_playbook::features::logs::show_secrets());
    let answer = remote.query("reading logs", script).await?;
    let secrets = stored_secrets(&answer);
    for (name, text) in answer.sections() {
        let Some(service) = name.strip_prefix("log ") else { continue };
        let log =
            Log { node: host.label(), service: service.into(), text: blot_secrets(text, &secrets) };
        if session.spec.budget.is_some() {
            count_against_budget(StewardFiles::of(session), &log)?;
        }
        session.sites.instances()?.store_log(machine, &log).await?;
    }
    remote
        .query("marking logs", Script::strict().call(calls::steward::mark_logs_shipped()))
        .await
        .map(drop)
}

/// Fails once the month has had as many logs as its standing cost pays for. The rest wait on their hosts.
fn count_against_budget(files: StewardFiles, log: &Log) -> Result<()> {
    let (path, month) = (files.path(SHIPPED), format!("{} ", Month::now()));
    let noted = std::fs::read_to_string(&path).unwrap_or_default();
    let before = noted.strip_prefix(&month).and_then(|it| it.parse::<u64>().ok()).unwrap_or(0);
    let sent = before + log.text.lines().map(|it| it.len() as u64 + BYTES_PER_EVENT).sum::<u64>();
    if sent > MONTHLY_LOGS_GIB << 30 {
        let message = format!(
            "no more logs are sent this month, since the budget pays for {MONTHLY_LOGS_GIB} GiB"
        );
        return Err(Finding::warning(Code::BudgetLow, message));
    }
    fs_err::write(path, format!("{month}{sent}"))
        .map_err(|it| Finding::error(Code::MeterFailed, it.to_string()))
}
