//! Reads what each of the cloud's machines has sent, and tells it how much more it may send.

use std::time::Duration;

use cluster_core::model::secret::digest;
use serde_json::Value;

use super::{
    files::StewardFiles,
    gateway::{Order, client::GatewayClient},
    in_time,
    ledger_files::OpenLedger,
    meter::terms,
};
use crate::{
    prelude::*,
    session::Session,
    spending::{
        ledger::Ledger,
        tariff::Tariff,
        traffic::{Allowance, Limits, Sender},
    },
};

/// One machine that hangs must not hold up the traffic of the others.
const DEADLINE: Duration = Duration::from_secs(10);
const LATE: &str = "its traffic could not be read in time";

pub(super) async fn renew(session: &mut Session<'_>, ledger: &Ledger, tariff: &Tariff) {
    let senders = &ledger.traffic.senders;
    if senders.is_empty() {
        return;
    }
    let Some(inventory) = session.tolerate(session.sites.find(session.spec).await) else { return };
    let hosts = inventory.hosts.iter().filter(|it| !it.is_off() && !it.is_waking());
    let hosts =
        hosts.filter_map(|it| Some((it, it.machine_id().filter(|id| senders.contains_key(id))?)));
    let reached = in_parallel(hosts, async |(host, id)| {
        in_time(host, DEADLINE, LATE, read(session, host, tariff))
            .await
            .map(|(remote, sender)| (host, id, remote, sender))
    });
    let reached = reached.await;
    session.found(reached.iter().filter_map(|it| it.as_ref().err().cloned()));
    let reached = Vec::from_iter(reached.into_iter().flatten());
    let readings = reached.iter().filter_map(|(_, id, _, it)| Some(((*id).clone(), it.clone()?)));
    let renewed = note_readings(session, readings.collect()).await;
    let Some(renewed) = session.tolerate(renewed) else { return };

    let due = reached.iter().filter_map(|(host, id, remote, sender)| {
        Some((*host, remote, sender.as_ref()?, &renewed.iter().find(|(it, _)| it == *id)?.1))
    });
    let told = in_parallel(due, async |(host, remote, sender, limits)| {
        let script = limits.iter().fold(Script::strict(), |script, (channel, limit)| {
            script.call(calls::traffic::set_limit(sender.counter.clone(), channel, limit))
        });
        in_time(host, DEADLINE, LATE, remote.query("renewing its allowance of traffic", script))
            .await
    });
    let told = told.await;
    session.found(told.into_iter().filter_map(Result::err));
}

/// The reading is `None` for a machine that does not count yet.
async fn read(
    session: &Session<'_>,
    host: &Host,
    tariff: &Tariff,
) -> Result<(Remote, Option<Sender>)> {
    let (remote, free) = (session.connect(host).await?, join(&tariff.free_networks, ", "));
    let script = Script::of(calls::traffic::show_traffic(digest(&free), &free));
    let sender = parse(&remote.query("reading its traffic", script).await?);
    Ok((remote, sender))
}

fn parse(answer: &Answer) -> Option<Sender> {
    let listed: Value = serde_json::from_str(answer.section("quotas")?).ok()?;
    let allowance = |entry: &Value| {
        let quota = entry.get("quota")?;
        let allowance =
            Allowance { used: quota["used"].as_u64()?, limit: quota["bytes"].as_u64()? };
        Some((quota["name"].as_str()?.parse().ok()?, allowance))
    };
    let allowances = listed["nftables"].as_array()?.iter().filter_map(allowance).collect();
    Some(Sender { counter: answer.section("counter")?.into(), allowances })
}

/// The new limits are in the ledger before any machine hears of them.
pub(super) async fn note_readings(
    session: &Session<'_>,
    readings: Vec<(MachineId, Sender)>,
) -> Result<Vec<(MachineId, Limits)>> {
    if let Some(gateway) = GatewayClient::of(session) {
        return gateway.ask(&Order::Traffic(readings)).await;
    }
    let renew = |ledger: &mut Ledger, tariff: &Tariff| {
        terms(session.spec, tariff).map(|it| ledger.renew_allowances(it, readings))
    };
    Ok(OpenLedger::amend(StewardFiles::of(session), renew).await?.flatten().unwrap_or_default())
}
