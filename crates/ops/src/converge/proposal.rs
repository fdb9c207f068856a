//! What `up` and `plan` work out before they touch a host.

use std::collections::BTreeSet;

use cluster_core::sites::provider::Proposal;
use cluster_playbook::checks;

use super::{costs, image::ImageChoice, inputs::Inputs, program::Program};
use crate::{
    prelude::*,
    session::{
        OrStop, Session,
        hosts::{completed_spec, controller_of},
        installed::{Installed, require_known},
    },
    store::own_keys,
};

#[derive(Clone, Debug, Default)]
pub struct UpFlags {
    /// The only nodes that are touched, besides the controller. Empty for all.
    pub limit: Vec<String>,
    pub adopt: bool,
    /// The elastic groups that get a new image, even if theirs is not old. Empty for all.
    pub renew_images: Option<Vec<String>>,
    /// Whether a run that fails removes what it created.
    pub roll_back: bool,
    pub end_jobs: bool,
    /// The least that this month is taken to have cost. It mends a ledger that is lost or damaged.
    pub assume_spent: Option<Money>,
    /// For a run of `restore`: the private keys that it was given.
    pub restoring_with: Option<Vec<std::path::PathBuf>>,
}

/// The spec that a run aims at, and what its sites would do for that.
pub(crate) struct DesiredState {
    pub(crate) spec: Spec,
    pub(crate) inputs: Inputs,
    pub(crate) proposal: Proposal,
}

/// Gathers the inputs and asks the sites for their plans. Changes nothing.
pub(crate) async fn propose(session: &mut Session<'_>, flags: &UpFlags) -> OrStop<DesiredState> {
    session.report_or_stop(session.sites.check(session.spec).await)?;
    let spec = completed_spec(session).await?;
    (session.scope.adopt, session.ends_jobs) = (flags.adopt, flags.end_jobs);
    session.report.cluster = Some(spec.name.clone());
    // Before a cloud makes anything that costs money.
    session.report_or_stop(checks::unknown_preempted(&spec))?;
    let mut images = ImageChoice::new(&spec, flags)?;
    let inputs = Inputs::gather(session, &spec).await;
    let inputs = session.reported(inputs);
    let mut proposal = session.sites.plan(&spec).await?;
    let architecture = architecture_of_steward(&proposal.inventory);
    let program = Program::chosen(&spec, session.context.own_program.as_deref());
    let steward = program.as_ref().filter(|_| spec.has_steward());
    let unfit = steward.and_then(|it| it.unfit_for_steward(&spec, architecture));
    session.report_or_stop(proposal.inventory.findings.iter().cloned().chain(unfit))?;
    // Otherwise the controller's own release is asked, before anything changes.
    if !proposal.changes.is_empty() {
        session.report_or_stop(checks::unreadable_settings(&spec))?;
    }
    proposal.inventory.hosts.retain(|host| !host.is_waking());
    if !flags.limit.is_empty() {
        session.scope.limit = Some(limit(session, &spec, &proposal, &flags.limit).await?);
        let note = Finding::info(Code::LeftOut, "`--limit` leaves the other nodes as they are");
        session
            .found([note.remedy("run `cluster up` without it soon, so that all have one config")]);
    }
    let inputs = inputs?;
    let wanted = images.wanted(&spec, &inputs.materials, &proposal.inventory);
    let costs = costs::price(session, &spec, &proposal, wanted, flags.assume_spent).await?;
    images.left_out.extend(costs.iter().flat_map(|it| it.without_image.clone()));
    let own_keys = match session.context.has_admins_keys {
        true => own_keys::files(Some(&spec), controller_of(&proposal.inventory.hosts).ok()),
        false => Vec::new(),
    };
    let restoring_with = flags.restoring_with.clone();
    let inputs = Inputs { program, costs, images, own_keys, restoring_with, ..inputs };
    Ok(DesiredState { spec, inputs, proposal })
}

fn architecture_of_steward(inventory: &Inventory) -> Option<&str> {
    let controller = || inventory.hosts.iter().find(|host| host.roles.contains(&Role::Controller));
    inventory.gateway.as_ref().or_else(controller)?.instance.as_ref()?.architecture.as_deref()
}

/// All that the hosts in `--limit` are called.
async fn limit(
    session: &Session<'_>,
    spec: &Spec,
    proposal: &Proposal,
    wanted: &[String],
) -> Result<BTreeSet<String>> {
    let hosts = &proposal.inventory.hosts;
    let recorded =
        Installed::among(session, spec, hosts).await.map(|it| it.hosts()).unwrap_or_default();
    let aliases = |host: &Host| {
        let twin =
            hosts.iter().chain(&recorded).filter(|other| other.login.is_same_place(&host.login));
        twin.map(Host::label).chain([host.login.host.to_string()]).collect::<Vec<_>>()
    };
    let mut groups: Vec<_> = hosts.iter().chain(&recorded).map(aliases).collect();
    groups.extend(proposal.surplus.iter().map(|name| vec![name.to_string()]));
    require_known(wanted, &Vec::from_iter(BTreeSet::from_iter(groups.concat())))?;
    let is_wanted = |names: &&Vec<String>| names.iter().any(|name| wanted.contains(name));
    let limit: BTreeSet<_> = groups.iter().filter(is_wanted).flatten().cloned().collect();
    let controller = controller_of(hosts).map(Host::label).unwrap_or_default();
    let nodes: BTreeSet<_> = groups.iter().flatten().filter(|name| **name != controller).collect();
    let outside = proposal.changes.iter().map(|change| &change.target);
    let outside: BTreeSet<_> =
        outside.filter(|name| nodes.contains(name) && !limit.contains(*name)).collect();
    if outside.is_empty() {
        return Ok(limit);
    }
    let message = format!("the config also changes the machines of {}", hostlist::fold(outside));
    Err(Finding::error(Code::RefusedChange, message)
        .remedy("add them to `--limit`, or leave it out"))
}
