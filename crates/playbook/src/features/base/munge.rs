//! munge, on every node. The key is in place before the package, so munged never runs without it.

use cluster_core::{model::secret::SecretName, spec::ServiceAccount};

use crate::features::prelude::*;

pub(super) fn add_account(context: &NodeContext, resources: &mut NodeResources) {
    let id = context.cluster.ids.munge;
    let is_free = context.facts.accounts.other_owner(id, ServiceAccount::Munge).is_none();
    resources.prepare.push(Resource::Account(Account {
        name: ServiceAccount::Munge,
        id: is_free.then_some(id),
        directories: ["/etc/munge", "/var/lib/munge", "/var/log/munge", "/run/munge"]
            .map(built_in)
            .into(),
        services: vec![units::MUNGE.into()],
    }));
}

pub(super) fn add(_: &NodeContext, resources: &mut NodeResources) {
    let key = SecretName::MungeKey;
    resources.prepare.extend([
        file(
            key.path().as_str(),
            Content::Secret(key),
            Access { owner: "munge", mode: 0o400 },
            &[units::MUNGE],
        ),
        drop_in(units::MUNGE, "", ""),
    ]);
    resources.service(units::MUNGE, ServiceState::Running);
}
