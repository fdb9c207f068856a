//! A node as its users find it. Root can do much that they can't. Does no I/O.

use std::net::Ipv4Addr;

use cluster_core::spec::UserDirectory;

use super::{faults::ExaminedNode, paths};
use crate::prelude::*;

/// `known` is what has been found so far. What it would make fail, or hang, is not tried.
pub(super) fn script(
    spec: &Spec,
    examined: &[ExaminedNode],
    index: usize,
    known: &[Finding],
) -> Script {
    let node = examined[index].node;
    let has_error = |on: &[usize], codes: &[Code]| {
        let is_there = |it: &&Finding| {
            on.iter().any(|at| it.host.as_deref() == Some(examined[*at].node.name.as_str()))
        };
        known
            .iter()
            .filter(is_there)
            .any(|it| it.is_error() && (codes.is_empty() || codes.contains(&it.code)))
    };
    let mut script = Script::of(calls::doctor_users::try_scratch());
    let is_cut_off = known.iter().any(|it| it.code == Code::LargePacketsLost);
    let has_stray_config = known
        .iter()
        .any(|it| it.code == Code::StrayConfig && it.host.as_deref() == Some(node.name.as_str()));
    if !has_error(&[0, index], &[]) && !is_cut_off && !has_stray_config {
        script = script.call(calls::doctor_users::try_slurm_commands());
    }
    let devices: Vec<_> =
        node.usable_gpus().map(|gpu| format!("/dev/nvidia{}", gpu.minor)).collect();
    if !devices.is_empty() && !has_error(&[index], &[Code::GpuDriver, Code::GpuMissing]) {
        script = script.call(calls::doctor_users::try_gpus(devices));
    }
    // An outside directory's people get their homes at their first login.
    let has_homes = matches!(spec.users.directory, UserDirectory::Files | UserDirectory::Ldap);
    if has_homes && !has_error(&[0, index], &[Code::MountBroken, Code::DaemonStopped]) {
        let people = spec.users.accounts.iter().filter(|(_, person)| !person.locked);
        script = script.call(calls::doctor_users::try_people(people.map(|(name, _)| name)));
    }
    script.call(calls::doctor_users::show_names(
        names(examined, index).into_iter().map(|(name, _)| name),
    ))
}

/// The names that jobs on the node look up, with what they must find. Gloo, for one, offers its
/// peers the address of the host's own name.
fn names<'a>(examined: &[ExaminedNode<'a>], index: usize) -> Vec<(&'a str, Ipv4Addr)> {
    let own = examined[index].node;
    let nodes =
        paths::peers(examined, index).into_iter().map(|peer| examined[peer].node).chain([own]);
    let hostname = own.hostname.as_str();
    let is_taken =
        hostname == "localhost" || examined.iter().any(|it| it.node.name.as_str() == hostname);
    let hostname = (own.has(Role::Compute) && !is_taken).then_some((hostname, own.address));
    nodes.map(|node| (node.name.as_str(), node.address)).chain(hostname).collect()
}

pub(super) fn findings(examined: &[ExaminedNode], index: usize, answer: &Answer) -> Vec<Finding> {
    let failures = answer
        .sections()
        .filter_map(|(name, words)| Some(failure(name.strip_prefix("failed ")?).log(words)));
    let names = names(examined, index);
    let wrong_name = answer.text("names").lines().find_map(|line| {
        let mut words = line.split_whitespace();
        let (name, found) = (words.next()?, words.next().unwrap_or("nothing"));
        let (_, address) = names.iter().find(|(known, it)| *known == name && it.to_string() != found)?;
        let message = format!("for users there, the name `{name}` leads to {found} instead of {address}");
        let remedy = "run `cluster up`; if that does not help, check /etc/hosts there, which must be readable by every user";
        Some(Finding::error(Code::WrongAddress, message).remedy(remedy))
    });
    failures.chain(wrong_name).map(|it| it.on(&examined[index].node.name)).collect()
}

/// `label` is as in shell/doctor-users.sh.
fn failure(label: &str) -> Finding {
    let (kind, subject) = label.split_once(' ').unwrap_or((label, ""));
    let error =
        |what: &str| Finding::error(Code::UserBlocked, format!("an ordinary user can't {what}"));
    match kind {
        "scratch" => error(&format!("write in {subject}")).remedy(format!("there, run `sudo chmod 1777 {subject}`")),
        // People may be in the group that the devices have.
        "device" => Finding::warning(Code::UserBlocked, format!("not every user may open {subject}"))
            .remedy("there, run `sudo chmod 666 /dev/nvidia*`, and look for `NVreg_DeviceFileMode` in /etc/modprobe.d"),
        "gpus" => error("list its GPUs").remedy("there, `nvidia-smi -L` must work without sudo"),
        "account" => Finding::error(Code::UserBlocked, format!("`{subject}` has no account there")).remedy("run `cluster up`"),
        "home" => Finding::warning(Code::UserBlocked, format!("`{subject}` can't write in their home"))
            .remedy("make the user the owner of their home with `chown`; if the home is missing, `cluster up` creates it"),
        "munge" => error("get a munge credential").remedy("run `cluster up`"),
        _ => error("use Slurm's commands").remedy("fix the problems that are shown above"),
    }
}
