//! Decides, part by part, between the backup and what the hosts know that is newer.

use cluster_core::{
    model::secret::Secret,
    spec::{AccountName, Source},
};
use cluster_playbook::cluster::people::GivenIds;

use super::{Destination, survey::Survey};
use crate::{
    prelude::*,
    store::{archive::Contents, people_copy::PeopleCopy, record::Record},
};

/// What the controller is to have.
pub(super) struct Choice {
    pub(super) record: Record,
    pub(super) given_ids: GivenIds,
    /// Only the record is damaged, so no daemon stops.
    pub(super) keeps_queue: bool,
    /// Drains and reservations.
    pub(super) keeps_node_state: bool,
    pub(super) keeps_passwords: bool,
    /// The earlier configs, with their files.
    pub(super) keeps_revisions: bool,
    /// `None` if the controller keeps its own.
    pub(super) munge_key: Option<MungeKey>,
    config: ConfigOrigin,
}

pub(super) enum MungeKey {
    OfBackup,
    /// It has been replaced since the backup.
    OfNodes(Secret),
}

#[derive(Clone, Copy, PartialEq)]
enum ConfigOrigin {
    /// As far as any host knows, there is no later config.
    Newest,
    /// The backup's, with the people of this later revision.
    PeopleOf(u64),
    /// The backup's, and nothing tells whether there was a later one.
    Backup,
}

impl Choice {
    pub(super) fn new(
        destination: &Destination,
        backup: &Contents,
        survey: &Survey,
    ) -> Result<Self> {
        let copies = survey.nodes.iter().filter_map(|node| node.people.as_ref());
        let copy = copies.max_by_key(|copy| copy.revision);
        let (record, config) = choose_record(destination, backup, survey, copy)?;
        let is_own = destination.is_own_controller;
        let keeps_node_state = is_own && survey.queue.is_some();
        // One that `up` has begun anew since the backup has no passwords.
        let keeps_passwords =
            is_own && survey.directory_made.is_some_and(|at| at <= backup.made_at);
        let has_its_data = (keeps_passwords || !backup.has_passwords)
            && (destination.live.facts.traits.accounting_data || !backup.has_history);
        Ok(Self {
            record,
            given_ids: choose_given_ids(destination, backup, survey, copy),
            keeps_queue: destination.has_damaged_record && keeps_node_state && has_its_data,
            keeps_node_state,
            keeps_passwords,
            keeps_revisions: destination.record().is_some() || destination.last_config.is_some(),
            munge_key: (!destination.is_controller()).then(|| choose_key(backup, survey)),
            config,
        })
    }

    /// All that is set back, but for single jobs. `spec` is the operator's.
    pub(super) fn losses(&self, backup: &Contents, survey: &Survey, spec: &Spec) -> Vec<Loss> {
        use LossKind::{History, Jobs, Login, Node, Setting};
        let (made, revision) = (&backup.made, backup.record.revision);
        let has_own_config = spec.source != Source::HostsFlag;
        let mut losses = Vec::new();
        let mut add = |is_lost: bool, kind, message: String| {
            losses.extend(is_lost.then(|| Loss::serious(kind, message)));
        };
        let other = "replaces this cluster's queue and history with those of another cluster of the same name";
        add(self.record.id != backup.record.id, History, other.into());
        let queue = format!(
            "sets the queue and the history back to {made}, and holds the jobs that may have run since then"
        );
        add(!self.keeps_queue, History, queue);
        let unknown =
            "ends any job submitted since the backup, and brings back any that was cancelled";
        add(survey.queue.is_none(), Jobs, unknown.into());
        let drains = "undoes any drain of a node, and any reservation, made since the backup";
        add(!self.keeps_node_state, Node, drains.into());
        let passwords = format!("sets every LDAP password back to what it was at {made}");
        add(backup.has_passwords && !self.keeps_passwords, Login, passwords);
        let is_key_unknown = matches!(self.munge_key, Some(MungeKey::OfBackup))
            && !survey.unasked.is_empty()
            && survey.nodes.is_empty();
        let key = "brings back the backup's munge key, even if `rotate-key` has replaced it since";
        add(is_key_unknown, Login, key.into());
        if let ConfigOrigin::PeopleOf(newest) = self.config {
            let message = format!(
                "sets the config back from revision {newest} to {revision}, but for `users.accounts`"
            );
            add(!has_own_config, Setting, message);
        }
        let config = format!(
            "undoes any change to the config since {made}, so a person or a key removed since then may log in again"
        );
        add(self.config == ConfigOrigin::Backup && !has_own_config, Login, config);

        let known = self.record.spec().users.accounts;
        let was_locked = |name: &&AccountName| {
            self.given_ids.has_listed(name, &self.record.id)
                && known.get(*name).is_none_or(|person| person.locked)
        };
        let unlocked = spec.users.accounts.iter().filter(|(_, person)| !person.locked);
        let unlocked = join(unlocked.map(|(name, _)| name).filter(was_locked), ", ");
        let message =
            format!("unlocks {unlocked}, whom your config lists and the cluster had locked");
        add(!unlocked.is_empty(), Login, message);
        losses
    }

    /// Says what is newer than the backup, and stays.
    pub(super) fn notes(&self, backup: &Contents) -> Vec<Finding> {
        let kept = [
            (self.keeps_queue, "the queue and the job history, since only the record was damaged"),
            (self.keeps_node_state, "drains and reservations"),
            (self.keeps_passwords, "the LDAP passwords"),
            (self.record.revision > backup.record.revision, "the list of people"),
            (matches!(self.munge_key, Some(MungeKey::OfNodes(_))), "the nodes' munge key"),
        ];
        let kept = join(kept.iter().filter(|it| it.0).map(|it| it.1), "; ");
        let message = format!("these are newer than the backup, and stay as they are: {kept}");
        Vec::from_iter((!kept.is_empty()).then(|| Finding::info(Code::Kept, message)))
    }
}

fn choose_record(
    destination: &Destination,
    backup: &Contents,
    survey: &Survey,
    copy: Option<&PeopleCopy>,
) -> Result<(Record, ConfigOrigin)> {
    if let Some(present) = destination.record() {
        return Ok((present.clone(), ConfigOrigin::Newest));
    }
    let previous = destination.previous_record.as_ref();
    let previous = previous.filter(|it| it.revision >= backup.record.revision);
    let mut record = previous.unwrap_or(&backup.record).clone();
    if let Some((revision, spec)) = &destination.last_config {
        if *revision > record.revision {
            record.take_config(spec, *revision)?;
        }
        return Ok((record, ConfigOrigin::Newest));
    }
    let mut spec = record.spec();
    if let Some(copy) = copy {
        if copy.revision <= record.revision {
            return Ok((record, ConfigOrigin::Newest));
        } else if let Some(spec) = copy.applied_to(&spec) {
            record.take_config(&spec, copy.revision + 1)?;
            return Ok((record, ConfigOrigin::PeopleOf(copy.revision)));
        }
    }
    // The nodes of an older release have no copy, but their own accounts show who is locked.
    let is_locked =
        |name: &AccountName| survey.nodes.iter().any(|it| it.locked.contains(name.as_str()));
    let mut has_changed = false;
    for (_, person) in spec.users.accounts.iter_mut().filter(|(name, _)| is_locked(name)) {
        has_changed |= !std::mem::replace(&mut person.locked, true);
    }
    if has_changed || copy.is_some() {
        record.take_config(&spec, copy.map_or(record.revision, |it| it.revision) + 1)?;
    }
    Ok((record, ConfigOrigin::Backup))
}

/// Every id that anyone is known to have been given.
fn choose_given_ids(
    destination: &Destination,
    backup: &Contents,
    survey: &Survey,
    copy: Option<&PeopleCopy>,
) -> GivenIds {
    let copy = copy.filter(|it| it.revision >= backup.record.revision);
    let newer_copy = copy.filter(|it| it.revision > backup.record.revision);
    let own = destination.live.given_ids.as_ref();
    let mut given_ids = GivenIds::default();
    let newest_first = [
        own,
        newer_copy.map(|it| &it.ledger),
        backup.given_ids.as_ref(),
        copy.map(|it| &it.ledger),
    ];
    newest_first.into_iter().flatten().for_each(|older| given_ids.add_missing(older));
    let has_lost_own =
        own.is_none() && (backup.given_ids.is_some() || !destination.is_controller());
    if has_lost_own && copy.is_none() {
        for (name, uid, gid) in survey.nodes.iter().flat_map(|node| &node.homes) {
            given_ids.add_owner_of_home(name, *uid, *gid);
        }
        given_ids.skip_unknown_ids();
    }
    given_ids
}

/// A node that was off when the key was replaced has an older one, so only a later time counts.
fn choose_key(backup: &Contents, survey: &Survey) -> MungeKey {
    let keys = survey.nodes.iter().filter_map(|node| node.munge_key.as_ref());
    let later =
        keys.filter(|(at, key)| *at >= backup.made_at && key.expose() != backup.munge_key.expose());
    later
        .max_by_key(|(at, _)| *at)
        .map_or(MungeKey::OfBackup, |(_, key)| MungeKey::OfNodes(Secret::new(key.expose())))
}
