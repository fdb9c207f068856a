//! The NVIDIA driver: installing it, and keeping automatic updates off it.

mod apt_sources;

use cluster_core::spec::GpuDriver;

use super::prelude::*;

/// Regular expressions for the starts of the driver's packages, as unattended-upgrades takes them.
pub const PACKAGES: &str = ".*nvidia|libcuda|libnvcuvid|libnvoptix|libxnvctrl|cuda-drivers";
const KERNEL_PACKAGES: &str = "linux-image|linux-headers|linux-modules|linux-generic";
const HOLD: &str = "/etc/apt/apt.conf.d/51cluster-hold";
const SOURCES: &str = "/etc/apt/sources.list.d/cluster-nvidia.sources";
pub(super) const LIST_UPDATES: &str = "/usr/local/sbin/cluster-held-updates";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Tools, add)],
    paths: &[HOLD, SOURCES, LIST_UPDATES],
    grants: |spec, grants| {
        if !spec.ssh.gpu_driver.is_left_alone() {
            // Under the hosts' section, since a config that lacks this is no less like the cluster's.
            grants.add(
                "ssh",
                LossKind::Setting,
                "lets automatic updates replace",
                "the NVIDIA driver",
            );
        }
    },
    checks: &[Check { on: CheckedOn::EveryNode, ask, judge }],
    ..Feature::NONE
};

/// The expression for the packages that are held on `node`, if any are.
pub fn held_packages(spec: &Spec, node: &Node, facts: &Facts) -> Option<String> {
    let has_cards = node.has(Role::Compute) && !facts.gpus.cards.is_empty();
    let is_held = has_cards && !spec.ssh.gpu_driver.is_left_alone();
    is_held.then(|| match facts.driver.installed.iter().any(|it| is_prebuilt(it)) {
        true => format!("{PACKAGES}|{KERNEL_PACKAGES}"),
        false => PACKAGES.into(),
    })
}

/// Whether the kernel is held with the driver, or will be once that is installed.
pub fn holds_kernel(cluster: &Cluster, node: &Node, facts: &Facts) -> bool {
    let mut new = cluster.new_drivers.get(&node.name).into_iter().flatten();
    new.any(|it| is_prebuilt(it.as_str()))
        || held_packages(&cluster.spec, node, facts).is_some_and(|it| it.ends_with(KERNEL_PACKAGES))
}

/// Such a module fits one kernel, and the next kernel's comes with the next driver.
fn is_prebuilt(package: &str) -> bool {
    package.starts_with("linux-modules-nvidia-")
}

/// Comes after the other packages, so that their check beforehand is not put off by a new source.
fn add(NodeContext { cluster, node, facts, .. }: &NodeContext, resources: &mut NodeResources) {
    let Some(held) = held_packages(&cluster.spec, node, facts) else { return };
    let rules = join(
        held.split('|').map(|it| format!("Unattended-Upgrade::Package-Blacklist:: \"{it}\";\n")),
        "",
    );
    resources.configure.extend([
        settings_file(HOLD, &rules, &[]),
        program(LIST_UPDATES, calls::held_updates::held_updates(held), &[]),
    ]);
    let new = cluster.new_drivers.get(&node.name).filter(|it| !it.is_empty());
    let is_ours = new.is_some() || facts.driver.has_our_sources;
    let sources = apt_sources::missing_sources(&facts.driver.sources);
    if cluster.spec.ssh.gpu_driver == GpuDriver::Install
        && is_ours
        && !facts.is_ubuntu
        && !sources.is_empty()
    {
        resources.prepare.push(settings_file(SOURCES, &sources, &[]));
    }
    resources.prepare.extend(new.cloned().map(Resource::Driver));
}

fn ask(CheckedNode { spec, node, facts, .. }: &CheckedNode) -> Option<Script> {
    let held = held_packages(spec, node, facts).map(calls::held_updates::show_held_updates);
    let exposed =
        node.usable_gpus().next().map(|_| calls::held_updates::show_exposed_driver(PACKAGES));
    Some(Script::new().call_each(held).call_each(exposed))
}

fn judge(subject: &CheckedNode, answer: &Answer) -> Vec<Finding> {
    let held = Vec::from_iter(answer.text("held-updates").split(','));
    let waiting = waiting_updates(subject.node.name.as_str(), &held);
    exposed_driver(subject, answer).into_iter().chain(waiting).collect()
}

fn exposed_driver(CheckedNode { host, .. }: &CheckedNode, answer: &Answer) -> Option<Finding> {
    let package = answer.text("exposed-driver").lines().next()?;
    let remedy = match host.instance {
        None => "set `ssh.gpu_driver: hold`, and run `cluster up`",
        Some(_) => {
            "add a file for /etc/apt/apt.conf.d to `files`, with `Unattended-Upgrade::Package-Blacklist:: \".*nvidia\";`"
        }
    };
    let message = format!(
        "automatic updates can replace its NVIDIA driver ({package}), and then every new GPU job fails"
    );
    Some(Finding::warning(Code::DriverNotHeld, message).remedy(remedy))
}

/// For the held packages of `nodes` that have an update waiting.
pub fn waiting_updates<T: AsRef<str>>(nodes: &str, packages: &[T]) -> Option<Finding> {
    let names = join(packages.iter().map(AsRef::as_ref), ", ");
    let finding = match packages.iter().any(|it| it.as_ref().starts_with("linux-")) {
        _ if names.is_empty() => return None,
        true => Finding::warning(
            Code::UpdateWaiting,
            format!(
                "security updates wait, because the kernel is held at its version together with the GPU driver: {names}"
            ),
        ),
        false => Finding::warning(
            Code::UpdateWaiting,
            format!(
                "the GPU driver is held at its version and has updates waiting, which may be security updates: {names}"
            ),
        ),
    };
    let quote = if nodes.contains('[') { "'" } else { "" };
    Some(finding.remedy(format!("run `cluster node upgrade {quote}{nodes}{quote}`")).on(nodes))
}

pub mod calls {
    cluster_host::calls! {
        held_updates in "held-updates.sh" {
            held_updates(pattern);
            show_held_updates(pattern) -> "held-updates";
            show_exposed_driver(pattern);
        }
    }
}
