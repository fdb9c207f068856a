//! The gateway's end. It goes by its own copy of the config, and trusts the lab with nothing that costs money.

use std::time::Duration;

use serde_json::{Value, json};

use super::{CloudInventory, Order};
use crate::{
    autoscale::{
        admission::launch_machines,
        allowances::note_readings,
        end_machine,
        files::StewardFiles,
        meter::{look, note_delivered},
    },
    prelude::*,
    session::{OrStop, Session},
};

/// A node ends itself first, and more cleanly. This is for one that can't.
const AFTER_THE_WATCHDOG: Duration = Duration::from_secs(60);

/// Carries out one order of the lab's.
pub(crate) async fn answer(session: &mut Session<'_>, order: &str) -> Result<Value> {
    let unknown = |error| {
        Finding::error(Code::Usage, format!("the gateway does not understand the request: {error}"))
    };
    let order: Order = serde_json::from_str(order).map_err(unknown)?;
    let (instances, files) = (session.sites.instances()?, StewardFiles::of(session));
    Ok(match order {
        Order::Look(queue) => {
            let look = look(session, queue).await;
            // With a budget and no working meter, a lab that talks must not keep its nodes either.
            if look.is_ok() || session.spec.budget.is_none() {
                files.note_lab_heard()?;
            }
            json!(look?)
        }
        Order::Launch { nodes: names, mut jobs } => {
            let nodes = files.gateway_copy()?.nodes;
            let listed = |name: &NodeName| {
                nodes.iter().find(|it| it.name == *name).ok_or_else(|| unlisted(name))
            };
            let wanted = names.iter().map(listed).collect::<Result<Vec<_>>>()?;
            // A group decides the price.
            for (name, group) in jobs.iter_mut().flat_map(|job| &mut job.nodes) {
                group.clone_from(listed(name)?.group().ok_or_else(|| unlisted(name))?);
            }
            json!(
                launch_machines(session, &wanted, jobs)
                    .await?
                    .try_map(|it| Ok(CloudInventory::from(it)))
            )
        }
        Order::Delivered(leases) => json!(note_delivered(session, leases).await?),
        Order::Traffic(readings) => json!(note_readings(session, readings).await?),
        Order::Find => json!(CloudInventory::from(session.sites.find(session.spec).await?)),
        Order::ElasticInstances => json!(instances.elastic_instances().await?),
        // The role lets these three touch only the cluster's elastic nodes.
        Order::End(machine) => json!(instances.end(&machine).await?),
        Order::HostKeyMade(machine, key) => {
            json!(instances.note_host_key(&machine, &key).await?)
        }
        Order::LaunchKeyGone(machine) => {
            json!(instances.note_launch_key_gone(&machine).await?)
        }
        Order::HasEnded(node) => json!(instances.has_ended(&node).await?),
        Order::Diagnostics(node) => json!(instances.diagnostics(&node).await?),
        Order::StoreLog(machine, log) => json!(instances.store_log(&machine, &log).await?),
    })
}

fn unlisted(name: &NodeName) -> Finding {
    Finding::error(Code::AccessDenied, format!("the gateway's config has no node `{name}`"))
        .remedy("run `cluster up` with the cloud's credentials")
}

/// What the gateway does by itself: it counts, and ends the nodes that are out of money or have lost their lab.
pub(crate) async fn tend_gateway(session: &mut Session<'_>) -> OrStop {
    let (files, spec) = (StewardFiles::of(session), session.spec);
    let mut ending: Vec<(NodeName, MachineId, &str)> = Vec::new();
    match look(session, None).await {
        Ok(look) => {
            let overdue =
                look.iter().filter(|_| spec.budget.is_some()).flat_map(|it| it.ledger.overdue());
            ending.extend(overdue.filter_map(|it| {
                Some((it.period.node.clone(), it.period.id.clone()?, "its lease has run out"))
            }));
        }
        Err(finding) => session.found([finding]),
    }
    let silence = files.silence_of_lab()?;
    if silence > AFTER_THE_WATCHDOG {
        let instances = session.sites.instances()?;
        for instance in instances.elastic_instances().await? {
            let group = spec.pool_nodes().find(|it| it.name == instance.node).map(|it| it.group);
            let patience =
                group.and_then(|it| spec.elastic_settings(it)).map(|it| it.orphan_timeout.0);
            if silence > patience.unwrap_or_default() + AFTER_THE_WATCHDOG {
                ending.push((instance.node, instance.machine, "the lab has fallen silent"));
            }
        }
    }
    for (node, machine, why) in ending {
        session.working(node.as_str(), &format!("ending its instance, since {why}"));
        end_machine(session, &node, &machine).await?;
    }
    Ok(())
}
