//! The uid and gid of the munge and slurm accounts.

use cluster_core::{
    model::finding::{Code, Finding},
    spec::{AccountId, ServiceAccount, ServiceIds, Spec},
};
use cluster_host::facts::Facts;

use super::{ProbedHost, Reference};

/// Systems hand out ids upward from 100 and downward from 999, so the middle stays free longest.
const SPARE: std::ops::RangeInclusive<u32> = 600..=800;

/// `None` if a finding says why there are none.
pub(super) fn choose(
    reference: &Reference,
    hosts: &[ProbedHost],
    found: &mut Vec<Finding>,
) -> Option<ServiceIds> {
    let mut choose = |account, not| match reference.record {
        Some(record) => keep(reference.spec, account, record.ids.of(account), found),
        None => choose_first(reference.spec, hosts, account, not, found),
    };
    let slurm = choose(ServiceAccount::Slurm, reference.spec.ids.munge);
    let munge = choose(ServiceAccount::Munge, slurm);
    Some(ServiceIds { slurm: slurm?, munge: munge? })
}

fn keep(
    spec: &Spec,
    account: ServiceAccount,
    id: AccountId,
    found: &mut Vec<Finding>,
) -> Option<AccountId> {
    if spec.ids.of(account).is_some_and(|pinned| pinned != id) {
        let message = format!("`ids.{account}` can't change: this cluster was made with {id}");
        let remedy = format!("remove `ids.{account}`, or run `cluster down` first");
        found.push(Finding::error(Code::RefusedChange, message).remedy(remedy));
        return None;
    }
    Some(id)
}

fn choose_first(
    spec: &Spec,
    hosts: &[ProbedHost],
    account: ServiceAccount,
    not: Option<AccountId>,
    found: &mut Vec<Finding>,
) -> Option<AccountId> {
    let owners = |id| {
        hosts.iter().filter_map(move |probed| {
            Some((probed.host.label(), probed.facts?.accounts.other_owner(id, account)?))
        })
    };
    if let Some(id) = spec.ids.of(account) {
        let before = found.len();
        found.extend(owners(id).map(|(host, owner)| {
            let message = format!("`ids.{account}` is {id}, but {owner} already has that id");
            Finding::error(Code::IdCollision, message)
                .remedy(format!("remove `ids.{account}` and `cluster` chooses a free id"))
                .on(host)
        }));
        return (found.len() == before).then_some(id);
    }
    let usual = ServiceIds::USUAL.of(account);
    let mut candidates = std::iter::once(usual).chain(SPARE.rev().map(AccountId));
    let chosen = candidates.find(|id| Some(*id) != not && owners(*id).next().is_none());
    match (chosen, owners(usual).next()) {
        (Some(id), Some((host, owner))) => found.push(Finding::info(
            Code::IdChosen,
            format!(
                "`{account}` gets the id {id} everywhere, because {owner} has {usual} on {host}"
            ),
        )),
        (Some(_), None) => {}
        (None, _) => found.push(
            Finding::error(
                Code::IdCollision,
                format!("no id for `{account}` is free on every host"),
            )
            .remedy(format!("name an id in `ids.{account}`")),
        ),
    }
    chosen
}

/// Whether one host can take the cluster's ids.
pub(super) fn check(ids: ServiceIds, facts: &Facts, found: &mut Vec<Finding>) {
    for account in ServiceAccount::ALL {
        let id = ids.of(account);
        if let Some(owner) = facts.accounts.other_owner(id, account) {
            let message = format!("{owner} has {id}, the id of `{account}` in this cluster");
            found.push(match account {
                ServiceAccount::Munge => Finding::warning(Code::IdCollision, message)
                    .remedy("you need to do nothing: munge works with another id on this host"),
                ServiceAccount::Slurm => Finding::error(Code::IdCollision, message)
                    .remedy("give that account another id; Slurm needs the same id on every node"),
            });
        } else if let Some(old) = facts.accounts.uid_of(account).filter(|old| *old != id.0) {
            found.push(renumbering(facts, account, old, id));
        }
    }
}

fn renumbering(facts: &Facts, account: ServiceAccount, old: u32, id: AccountId) -> Finding {
    let change = format!("`{account}` must change from uid {old} to {id}");
    let pin = format!("set `ids: {{ {account}: {old} }}`");
    if !facts.accounts.is_local(account) {
        let message = format!("{change}, but the account comes from a directory service");
        Finding::error(Code::AccountInUse, message).remedy(pin)
    } else if let Some(process) = facts.accounts.foreign_process(account) {
        let message = format!("{change}, but the account is running `{process}`");
        Finding::error(Code::AccountInUse, message)
            .remedy(format!("end the account's processes, or {pin}"))
    } else {
        let message = format!(
            "{change}; its files in its home and in {account}'s directories get the new uid too"
        );
        Finding::info(Code::AccountRenumbered, message)
    }
}
