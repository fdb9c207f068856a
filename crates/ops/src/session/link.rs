//! Tries the ways between a lab and its cloud.

use std::collections::BTreeMap;

use cluster_core::spec::{LdapUri, Link, UserDirectory};

use crate::prelude::*;

/// WireGuard takes about 20 s to notice that the gateway has rebooted.
const PATIENCE_SECONDS: u64 = 30;

/// One finding for each thing that goes wrong, with all the hosts on which it does.
pub(crate) async fn try_link(link: Link, hosts: impl IntoIterator<Item = &Remote>) -> Vec<Finding> {
    let tries = in_parallel(hosts, async |host| {
        (
            host,
            host.query(
                "trying the link",
                Script::of(calls::link_checks::try_link(
                    link.gateway_address(),
                    link.mtu,
                    PATIENCE_SECONDS,
                )),
            )
            .await,
        )
    });
    let (mut findings, mut outcomes) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for (host, answer) in tries.await {
        match answer {
            Ok(answer) => {
                outcomes.entry(answer.text("link").to_owned()).or_default().push(&host.label)
            }
            Err(finding) => findings.push(finding),
        }
    }
    findings.extend(
        outcomes.iter().filter_map(|(outcome, hosts)| fault(link, outcome, &hostlist::fold(hosts))),
    );
    findings
}

/// Warns if the gateway can't connect to the user's own directory. Cloud nodes take the same way to it.
pub(crate) async fn try_directory(spec: &Spec, gateway: &Remote) -> Result<Option<Finding>> {
    let UserDirectory::Outside(directory) = &spec.users.directory else { return Ok(None) };
    let script =
        Script::of(calls::link_checks::try_servers(directory.uri.iter().map(LdapUri::server)));
    let is_reached =
        gateway.query("trying the directory", script).await?.section("reached").is_some();
    Ok((!is_reached).then(|| {
        let message = format!("the gateway can't connect to {}, so cloud nodes will probably not find your people", join(&directory.uri, " or "));
        let remedy = "the link leads only to the cluster's own hosts, so ask the directory's admins for a server that can be reached from the internet";
        Finding::warning(Code::DirectoryFailed, message).about(spec, "users.directory").remedy(remedy)
    }))
}

fn fault(Link { port, mtu, .. }: Link, outcome: &str, hosts: &str) -> Option<Finding> {
    let unblock = format!(
        "ask whoever runs the network to let UDP out to port {port}; or try another port, as in `aws: {{ gateway: {{ port: 443 }} }}`"
    );
    let (code, message, remedy) = match outcome {
        "works" => return None,
        "only-small" => (
            Code::LargePacketsLost,
            format!(
                "small packets get from {hosts} to the gateway, but packets of {mtu} bytes do not"
            ),
            format!(
                "lower `aws.gateway.mtu`, as in `mtu: {}`, and run `cluster up`",
                if mtu > 1280 { 1280 } else { mtu.saturating_sub(200).max(576) }
            ),
        ),
        "no-handshake" => (
            Code::UdpBlocked,
            format!(
                "the gateway has never answered WireGuard on {hosts}, so UDP is probably blocked"
            ),
            unblock,
        ),
        "stopped" => (
            Code::LinkDown,
            format!("the link to the cloud does not run on {hosts}"),
            "run `cluster up` with the cloud's credentials".into(),
        ),
        _ => (
            Code::LinkDown,
            format!("the gateway no longer answers {hosts} through the link"),
            format!(
                "`cluster up` brings back a gateway that is stopped or gone. If the gateway is running, {unblock}"
            ),
        ),
    };
    Some(Finding::error(code, message).remedy(remedy))
}
