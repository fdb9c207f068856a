//! munge, on every node. The key is in place before the package, so munged never runs without it.

use cluster_core::{
    model::{names::fixed, secret::SecretName},
    spec::ServiceAccount,
};
use cluster_host::resource::{Access, Account, Content, Resource, ServiceState};

use super::{NodeContext, NodeResources, drop_in, file};

pub(super) fn add_account(context: &NodeContext, resources: &mut NodeResources) {
    let id = context.cluster.ids.munge;
    let is_free = context.facts.accounts.other_owner(id, ServiceAccount::Munge).is_none();
    resources.prepare.push(Resource::Account(Account {
        name: ServiceAccount::Munge,
        id: is_free.then_some(id),
        directories: ["/etc/munge", "/var/lib/munge", "/var/log/munge", "/run/munge"]
            .map(fixed)
            .into(),
        services: vec![fixed("munge")],
    }));
}

pub(super) fn add(_: &NodeContext, resources: &mut NodeResources) {
    let key = SecretName::MungeKey;
    resources.prepare.extend([
        file(
            key.path().as_str(),
            Content::Secret(key),
            Access { owner: "munge", mode: 0o400 },
            &["munge"],
        ),
        drop_in("munge", "", ""),
    ]);
    resources.service(fixed("munge"), ServiceState::Running);
}
