//! The way to a lab's nodes through its controller, for an admin whose own login does not lead there.
//!
//! It is a tunnel: the admin's key stays on their machine, and the record vouches for the host keys.

use std::{
    collections::{HashMap, HashSet},
    sync::{Mutex, MutexGuard, PoisonError},
};

use cluster_core::spec::Login;

use crate::{prelude::*, store::record::Record};

#[derive(Default)]
pub(crate) struct Routes(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The way through the controller, by the login that it stands in for.
    tunnels: HashMap<Login, Login>,
    /// The logins that have failed, and whose tunnel has not.
    in_use: HashSet<Login>,
}

/// The way to `node` through `controller`. `None` until the record has its host keys.
pub(crate) fn tunnel(node: &Node, controller: &Login) -> Option<Login> {
    let sshd = node.sshd.as_ref().filter(|_| !node.has(Role::Controller))?;
    let mut login = Login::new(built_in(&node.address.to_string()));
    // Not the port of `ssh.port`, which may be one that a router forwards.
    login.port = sshd.port.or(std::num::NonZeroU16::new(22));
    (login.host_keys, login.via) =
        (Some(sshd.host_keys.clone()), Some(Box::new(controller.clone())));
    Some(login)
}

impl Routes {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes a tunnel for each node's recorded login, and for those of `hosts` that have a node's name.
    pub(crate) fn learn<'h>(
        &self,
        record: &Record,
        controller: &Login,
        hosts: impl IntoIterator<Item = &'h Host>,
    ) {
        let by_name: HashMap<_, _> = record.nodes.iter().map(|node| (&node.name, node)).collect();
        let by_host: HashMap<_, _> =
            record.nodes.iter().map(|node| (&node.login.host, node)).collect();
        let listed = hosts.into_iter().filter_map(|host| {
            let same =
                by_host.get(&host.login.host).filter(|it| it.login.is_same_place(&host.login));
            // Another login under a node's `name` is meant to replace that node.
            let named = || by_name.get(&host.node_name().filter(|_| host.name.is_none())?);
            Some((&host.login, *same.or_else(named)?))
        });
        let tunnels = &mut self.known().tunnels;
        for (login, node) in
            record.nodes.iter().map(|node| (&node.login, node)).chain(listed.collect::<Vec<_>>())
        {
            tunnels.extend(tunnel(node, controller).map(|it| (login.clone(), it)));
        }
    }

    pub(super) fn tunnel_for(&self, login: &Login) -> Option<Login> {
        self.known().tunnels.get(login).cloned()
    }

    /// The login that has worked in place of `login`, or else `login`.
    pub(crate) fn in_place_of(&self, login: &Login) -> Login {
        let known = self.known();
        known.tunnels.get(login).filter(|_| known.in_use.contains(login)).unwrap_or(login).clone()
    }

    pub(super) fn use_tunnel(&self, login: &Login) {
        self.known().in_use.insert(login.clone());
    }
}
