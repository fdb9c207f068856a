//! The host that a backup is to be restored to, with what is left there of a controller.

use cluster_core::sites::scope::Scope;
use cluster_host::{facts, stored};

use crate::{
    prelude::*,
    session::hosts::Live,
    store::{record::Record, revisions::Revisions},
};

pub(super) struct Destination {
    /// A damaged file counts as absent.
    pub(super) live: Live,
    pub(super) has_damaged_record: bool,
    /// It is the controller of the very cluster that the backup is of.
    pub(super) is_own_controller: bool,
    /// What is left of a damaged record: the version before it, and the last config with its revision.
    pub(super) previous_record: Option<Record>,
    pub(super) last_config: Option<(u64, Spec)>,
}

fn unless_damaged<T>(read: Result<Option<T>>) -> Result<Option<T>> {
    read.or_else(|it| if it.code == Code::BadAnswer { Ok(None) } else { Err(it) })
}

impl Destination {
    /// `saved` is the backup's record.
    pub(super) async fn probe(
        remote: Remote,
        spec: &Spec,
        host: &Host,
        saved: &Record,
    ) -> Result<Self> {
        let (facts, answer) = facts::probe(&remote, spec, &Scope::default(), host).await?;
        let live = Live {
            remote,
            facts,
            manifest: unless_damaged(stored::read(&answer))?,
            record: unless_damaged(Record::read(&answer))?,
            given_ids: unless_damaged(stored::read(&answer))?,
            cloud: unless_damaged(stored::read(&answer))?,
        };
        let (mut previous_record, mut last_config) = (None, None);
        let mut is_own_controller = live.record.as_ref().is_some_and(|it| it.id == saved.id);
        let mut has_damaged_record = false;
        if live.record.is_none() && live.manifest_of(&saved.id).is_some() {
            let script = Script::of(calls::common::show_state("record.previous"))
                .call(calls::common::show_state("revisions"));
            let left = live.remote.query("reading the earlier configs", script).await?;
            // A node has the same manifest, and none of these.
            has_damaged_record = answer.section("record").or(left.section("revisions")).is_some();
            is_own_controller = has_damaged_record;
            let previous = left.section("record.previous");
            let previous = previous.map(|text| Record::parse(text, answer.section("urls")));
            previous_record = unless_damaged(previous.transpose())?.filter(|it| it.id == saved.id);
            let last = unless_damaged(stored::read::<Revisions>(&left))?;
            let last = last.and_then(|mut it| it.revisions.pop());
            last_config = last
                .filter(|it| it.number >= saved.revision)
                .and_then(|it| Some((it.number, it.spec()?)));
        }
        Ok(Self { live, has_damaged_record, is_own_controller, previous_record, last_config })
    }

    /// Its record, if that stays. A cluster that has been made anew keeps its id and its key, which its nodes have.
    pub(super) fn record(&self) -> Option<&Record> {
        let is_elsewhere = |node: &Node| node.machine.is_some() || !node.has(Role::Controller);
        self.live
            .record
            .as_ref()
            .filter(|it| self.is_own_controller || it.nodes.iter().any(is_elsewhere))
    }

    /// Whether it already controls the nodes that it will have after the restore.
    pub(super) fn is_controller(&self) -> bool {
        self.is_own_controller || self.record().is_some()
    }
}
