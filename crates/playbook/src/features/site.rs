//! The site's own files and hooks.

use std::collections::{BTreeSet, HashMap};

use cluster_core::{
    model::names::{HostPath, fixed, join},
    spec::{HookPhase, HookRun, Role},
};
use cluster_host::{
    resource::{Access, Content, Directory, Hook, Hooks, Resource, Service, ServiceState},
    script::Script,
};

use super::{NodeContext, NodeResources, file, settings_file};
use crate::{
    calls,
    slurm::{self, CONTROLLER_PORT},
};

/// On the root disk, so that a new machine runs its hooks anew. shell/hooks.sh has it too.
const HOOKS: &str = "/var/lib/cluster-hooks";
const BOOT_UNIT: &str = "cluster-hooks";

impl NodeContext<'_> {
    fn has_any(&self, roles: Option<&BTreeSet<Role>>) -> bool {
        roles.is_none_or(|roles| !roles.is_disjoint(&self.node.roles))
    }

    fn hooks(&self, phase: HookPhase) -> Hooks {
        let Self { cluster, node, .. } = self;
        let mut repeats = HashMap::new();
        let wanted =
            cluster.spec.hooks.of(phase).iter().filter(|hook| self.has_any(hook.roles.as_ref()));
        let wanted = wanted.filter(|hook| {
            hook.partitions.is_empty()
                || hook.partitions.iter().any(|it| node.partitions.contains(it))
        });
        let hooks = wanted.map(|hook| {
            let script = cluster.materials.get(&hook.script);
            let fingerprint = Hook::fingerprint(phase, &script, &hook.args);
            let number = repeats.entry(fingerprint.clone()).and_modify(|n| *n += 1).or_insert(1);
            Hook {
                id: format!("{fingerprint}-{number}"),
                name: hook.script.file_name(),
                script,
                args: hook.args.clone(),
                timeout: hook.timeout.0,
                every_boot: hook.run == HookRun::EveryBoot,
            }
        });
        let environment = vec![
            format!("CLUSTER_NAME={}", cluster.spec.name),
            format!("CLUSTER_NODE={}", node.name),
            format!("CLUSTER_ROLES={}", join(&node.roles, ",")),
            format!("SLURM_CONF_SERVER={}:{CONTROLLER_PORT}", cluster.controller.address),
        ];
        Hooks { phase, hooks: hooks.collect(), environment }
    }
}

/// Comes before the accounts and the packages.
pub(super) fn add_start(context: &NodeContext, resources: &mut NodeResources) {
    let hooks = context.hooks(HookPhase::Start);
    if !hooks.hooks.is_empty() || !context.hooks(HookPhase::Configured).hooks.is_empty() {
        let access = Access { owner: "root", mode: 0o700 };
        resources.prepare.push(Resource::Directory(Directory {
            path: fixed(HOOKS),
            access,
            disposable: true,
        }));
        resources.prepare.push(Resource::Hooks(hooks));
    }
    // The packages may come from a source that these add.
    resources.prepare.extend(files(context, true));
}

pub(super) fn add_files(context: &NodeContext, resources: &mut NodeResources) {
    resources.configure.extend(files(context, false));
}

fn files<'a>(context: &'a NodeContext, for_apt: bool) -> impl Iterator<Item = Resource> + 'a {
    let is_for_apt = |path: &HostPath| path.is_in("/etc/apt") || path.is_in("/usr/share/keyrings");
    let wanted = context.cluster.spec.files.iter().filter(move |(path, wanted)| {
        is_for_apt(path) == for_apt && context.has_any(wanted.roles.as_ref())
    });
    wanted.map(|(path, wanted)| {
        let cluster = context.cluster;
        let mut bytes = cluster.materials.get(&wanted.source);
        if path.as_str() == slurm::mail::SUBMIT_SCRIPT
            && context.node.has(Role::Controller)
            && (cluster.spec.limits_gpus()
                || cluster.spec.cloud_region().is_some()
                || context.shared_uids().is_some())
        {
            bytes = slurm::mail::after_site_script(&cluster.spec, &bytes).into();
        }
        let content = Content::Bytes(bytes);
        let access = Access { owner: "root", mode: wanted.mode.map_or(0o644, |mode| mode.0) };
        let is_served = slurm::is_config(path) && context.node.has(Role::Controller);
        file(path.as_str(), content, access, if is_served { &["slurmctld"] } else { &[] })
    })
}

/// Comes after every service but slurmd, so that a new node takes no job before they have run.
pub(super) fn add_configured(context: &NodeContext, resources: &mut NodeResources) {
    let [start, configured] =
        [HookPhase::Start, HookPhase::Configured].map(|phase| context.hooks(phase));
    let mut at_boot =
        start.hooks.iter().chain(&configured.hooks).filter(|hook| hook.every_boot).peekable();
    if at_boot.peek().is_some() {
        let script = Script::strict().call(calls::hooks::use_hook_environment(&start.environment));
        let script = at_boot.fold(script, |script, hook| {
            script.call(calls::hooks::run_hook_at_boot(
                &hook.id,
                hook.timeout.as_secs(),
                &hook.args,
            ))
        });
        let path = format!("{HOOKS}/at-boot");
        // What a hook leaves running, such as a FUSE mount, must outlive the unit.
        let unit = format!(
            "[Unit]\nDescription=Runs the cluster's hooks\nWants=network-online.target\n\
             After=network-online.target remote-fs.target nss-user-lookup.target cluster-mounts.service slurmctld.service\n\
             Before=slurmd.service\n\n\
             [Service]\nType=oneshot\nExecStart=/bin/sh {path}\nKillMode=process\n\n\
             [Install]\nWantedBy=multi-user.target\n"
        );
        let access = Access { owner: "root", mode: 0o600 };
        resources.configure.extend([
            file(&path, Content::Bytes(script.to_bytes().into()), access, &[]),
            settings_file(&format!("/etc/systemd/system/{BOOT_UNIT}.service"), &unit, &[]),
            Resource::Service(Service { unit: fixed(BOOT_UNIT), state: ServiceState::AtBoot }),
        ]);
    }
    if !start.hooks.is_empty() || !configured.hooks.is_empty() {
        resources.services.push(Resource::Hooks(configured));
    }
}
