//! Brings a cluster into line with its spec, or tells what that would change.

mod addresses;
mod adopt;
mod configure;
mod consent;
mod costs;
pub(crate) mod departures;
pub(crate) mod elastic;
pub(crate) mod gateway;
mod guards;
pub(crate) mod hosts;
pub(crate) mod image;
pub(crate) mod inputs;
mod install_program;
mod losses;
pub(crate) mod machines;
mod old_cloud;
pub(crate) mod outside;
mod preflight;
mod prepare;
pub(crate) mod preview;
mod program;
pub(crate) mod proposal;
mod queue;
pub(crate) mod removal;
pub(crate) mod rollback;
mod safekeeping;
mod target;
pub(crate) mod test_jobs;
mod verify;

use cluster_host::facts::Contents;

use self::{hosts::Hosts, rollback::RollbackLog, target::Target};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        disruption::{Disruption, drain_and_wait},
        hosts::Machine,
    },
    store::{people::save_people, record::Record},
};

/// Makes the changes, and proves that the nodes work. Needs the lock.
pub(crate) async fn converge(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    log: &mut RollbackLog,
) -> OrStop {
    // The boxes keep a debug build within a thread's stack.
    let target = Box::pin(consent::approved_target(session, hosts, log)).await?;
    let departures = departures::find_departures(session, hosts, &target.cluster).await;
    session.approve(consent::departing_containers(&departures).await).await?;
    let record = &mut hosts.record.clone().map_or_else(|| Record::new(&target.cluster), Ok)?;
    let before = hosts.record.clone();

    let mut target = Box::pin(prepare::prepare_all(session, hosts, log, target, record)).await?;
    Box::pin(safekeeping::finish_restore(session, hosts, &target)).await?;
    equip_controller(session, hosts, &mut target, record).await?;
    let disruption = clear_jobs(session, hosts, &target).await?;
    configure::configure(session, hosts, log, &target, record).await?;
    target.others.retain(|member| hosts.is_live(member));
    adopt::commit_adoption(session, log)?;
    departures::clean_departed(session, hosts, &departures, &target.cluster, record).await;
    disruption.mark(&mut session.report.changes);

    let_jobs_start(session, hosts, &target).await?;
    let verified = verify::verify(session, &target, &mut record.unverified).await;
    let verified = session.reported(verified);
    hosts.save_record(session, record, &target.controller.remote).await?;
    safekeeping::share_key(session, before.as_ref(), &target).await;
    guards::report_guards(session, hosts, &target).await;
    session.found(safekeeping::encryption_note(before.as_ref(), &target.cluster, hosts));
    target.finish(session);
    verified?;
    if !image::are_needed_early(&hosts.inventory) {
        image::make_images(session, hosts, &target.cluster).await;
    }
    Ok(())
}

/// Leaves what must be there before the record has the new config: people's ids, `cluster` itself, prices and the database.
async fn equip_controller(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &mut Target,
    record: &Record,
) -> OrStop {
    let controller = &target.controller.remote;
    // Only now, when the homes that an earlier cluster left are in sight.
    if target.cluster.roster.given_ids != hosts.given_ids {
        save_people(&target.cluster.roster.given_ids, controller).await?;
    }
    note_used_disks(session, &hosts.machines).await?;
    session.found(missing_shares(&target.cluster));
    // Before the record changes its format, or the steward could end no instance.
    install_program::install_programs(session, hosts, target).await?;
    target.others.retain(|member| hosts.is_live(member));
    if !hosts.spec.is_hybrid() {
        costs::hand_over_prices(session, hosts, controller, record).await?;
    }
    outside::add_database(session, controller, &target.cluster, hosts.inputs).await
}

/// Asks once more, and gets the jobs out of the way that the new config would harm. Returns where it has drained.
async fn clear_jobs(
    session: &mut Session<'_>,
    hosts: &mut Hosts<'_>,
    target: &Target,
) -> OrStop<Disruption> {
    let (_, disruption) = consent::approve_losses(session, hosts, target).await?;
    drain_and_wait(session, &target.controller.remote, &disruption).await?;
    Box::pin(old_cloud::remove_old_cloud(session, hosts, &target.controller.remote)).await?;
    queue::hold_jobs_of_shared_uids(session, hosts, target).await?;
    queue::free_jobs_of_departing_nodes(hosts, target).await?;
    Ok(disruption)
}

/// Opens the elastic nodes again, and has the new budget judge the jobs that wait.
async fn let_jobs_start(session: &mut Session<'_>, hosts: &Hosts<'_>, target: &Target) -> OrStop {
    let controller = &target.controller.remote;
    elastic::reopen_elastic(session, hosts, &target.cluster, controller).await?;
    if hosts.spec.is_hybrid() || hosts.spec.budget.is_some() {
        costs::start_meter(session, hosts, controller).await?;
    }
    queue::free_jobs_of_budget(hosts, target).await
}

/// Before a disk is shared, its cloud learns that it is not blank any more.
async fn note_used_disks(session: &Session<'_>, machines: &[Machine]) -> OrStop {
    for Machine { host, live, .. } in machines {
        let Some((live, cloud)) = live.as_ref().zip(session.sites.control_of(host).cloud()) else {
            continue;
        };
        for (disk, contents) in live.facts.storage.disks.values() {
            if disk.new && matches!(contents, Contents::FileSystem { .. }) {
                cloud.note_disk_used(&disk.serial).await?;
            }
        }
    }
    Ok(())
}

fn missing_shares(cluster: &Cluster) -> Vec<Finding> {
    let message = |path| format!("{path} is left out: its server is not ready");
    cluster.missing_shares().map(|it| Finding::error(Code::ShareUnavailable, message(it))).collect()
}
