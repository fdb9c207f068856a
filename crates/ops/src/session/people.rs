//! People's ids across the hosts that answered.

use cluster_core::spec::Spec;
use cluster_playbook::cluster::people::{self, AccountsOnHosts, ChosenIds, GivenIds};

use super::hosts::Machine;

/// The ids that people have on the hosts, and those that they should have.
pub(crate) struct PeopleIds<'a> {
    pub(crate) accounts: AccountsOnHosts<'a>,
    pub(crate) given_ids: GivenIds,
    pub(crate) chosen_ids: ChosenIds,
}

impl<'a> PeopleIds<'a> {
    /// The controller is the first of `machines`.
    pub(crate) fn new(spec: &Spec, machines: &'a [Machine]) -> Self {
        let facts = |machine: &'a Machine| machine.live.as_ref().map(|live| &live.facts);
        let hosts = machines.iter().map(|machine| (machine.host.label(), facts(machine)));
        let accounts = AccountsOnHosts::new(&spec.users, hosts.collect());
        let given_ids =
            machines.first().and_then(|it| it.live.as_ref()?.given_ids.clone()).unwrap_or_default();
        Self {
            chosen_ids: people::choose_ids(&spec.users, &given_ids, &accounts),
            accounts,
            given_ids,
        }
    }
}
