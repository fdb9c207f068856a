//! Copies what is new in the nodes' logs to the cloud, where it outlives them.

use super::{Claim, on_demand};
use crate::{
    host::script::{self, Script},
    model::{event::Log, finding::Result, redaction::blot_secrets},
    run::{
        Context, Report, Run, Stopped,
        fleet::{self, in_parallel},
        logs::stored_secrets,
    },
    spec::{Host, Spec},
};

pub async fn ship_logs(context: &Context<'_>, spec: &Spec) -> Report {
    let mut run = Run::new(context, spec);
    let _ = ship(&mut run, |_| true).await;
    run.finish()
}

pub(super) async fn ship(
    run: &mut Run<'_>,
    is_wanted: impl Fn(&str) -> bool,
) -> std::result::Result<(), Stopped> {
    let context = run.context;
    let mut hosts = run.or_stop(context.provider.find(run.spec).await)?.hosts;
    hosts.retain(|host| !host.is_off() && !host.is_waking() && is_wanted(&host.label()));
    let results = in_parallel(&hosts, async |host| ship_host(context, host).await);
    run.found(results.await.into_iter().filter_map(Result::err));
    Ok(())
}

/// A run that is cut short sends some lines twice, and loses none.
pub(super) async fn ship_host(context: &Context<'_>, host: &Host) -> Result<()> {
    let claim = Claim::take(&format!("logs-{}", host.label()))?;
    let (Some(machine), Some(_claim)) = (host.machine_id(), claim) else { return Ok(()) };
    let remote = fleet::connect(context, &host.login, host.label()).await?;
    let script = Script::new(script::STEWARD).run("show_new_logs").run("show_secrets");
    let answer = remote.query("reading logs", script).await?;
    let secrets = stored_secrets(&answer);
    for (name, text) in answer.sections() {
        let Some(service) = name.strip_prefix("log ") else { continue };
        let log =
            Log { node: host.label(), service: service.into(), text: blot_secrets(text, &secrets) };
        on_demand(context)?.store_log(machine, &log).await?;
    }
    remote
        .query("marking logs", Script::strict(script::STEWARD).run("mark_logs_shipped"))
        .await
        .map(drop)
}
