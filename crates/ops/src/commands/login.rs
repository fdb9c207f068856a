//! The look-up behind `ssh`. It needs at most the controller, and no sudo.

use std::collections::BTreeSet;

use cluster_core::{
    model::names::closest,
    spec::{Login, Source},
};

use crate::{
    prelude::*,
    session::{
        Session,
        context::Context,
        hosts::controller_of,
        installed::{Installed, asleep, require_running},
    },
};

fn running(host: &Host) -> Result<Login> {
    require_running(host).map(|()| host.login.clone())
}

async fn working_route(session: &Session<'_>, login: &Login, name: &str) -> Result<Login> {
    session.connect_as(login, name.into()).await?;
    Ok(session.routes.in_place_of(login))
}

/// The way to the node named `wanted`, or to the controller.
pub async fn login(context: &Context<'_>, spec: &Spec, wanted: Option<&str>) -> Result<Login> {
    let session = &Session::new(context, spec);
    let Inventory { hosts, gateway, .. } = session.sites.find(spec).await?;
    if let Some(gateway) = gateway.filter(|it| Some(it.label().as_str()) == wanted) {
        return running(&gateway);
    }
    let controller = running(controller_of(&hosts)?)?;
    let Some(wanted) = wanted else { return Ok(controller) };
    let is_wanted = |host: &&Host| host.label() == wanted || host.login.host.as_str() == wanted;
    if let Some(host) = hosts.iter().find(is_wanted) {
        let login = running(host)?;
        if host.instance.is_none() && session.connect(host).await.is_err() {
            // Its own failure says more than the controller's would.
            let _ = Installed::among(session, spec, &hosts).await;
            return working_route(session, &login, wanted).await;
        }
        return Ok(login);
    }
    if spec.pool_nodes().any(|node| !node.is_template && node.name.as_str() == wanted) {
        return Err(asleep(wanted));
    }
    let mut names: BTreeSet<String> =
        hosts.iter().filter_map(|host| Some(host.node_name()?.to_string())).collect();
    // Only the cluster knows the names of hosts that were given by address, or by an earlier run.
    if names.len() < hosts.len() || spec.source != Source::File {
        let record = Installed::among(session, spec, &hosts).await?.record;
        if let Some(node) = record.nodes.iter().find(|node| node.name.as_str() == wanted) {
            let listed =
                hosts.iter().map(|host| &host.login).find(|login| login.is_same_place(&node.login));
            return working_route(session, listed.unwrap_or(&node.login), wanted).await;
        }
        names.extend(record.nodes.iter().map(|node| node.name.to_string()));
    }
    let remedy = match closest(wanted, names.iter().map(String::as_str)) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the nodes are {}; a command goes after `--`", join(&names, ", ")),
    };
    Err(Finding::error(Code::Usage, format!("there is no node `{wanted}`")).remedy(remedy))
}
