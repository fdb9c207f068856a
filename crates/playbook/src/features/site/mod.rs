//! The site's own files and hooks.

use std::collections::{BTreeSet, HashMap};

use cluster_core::spec::{HookPhase, HookRun};

use super::{prelude::*, submit_script};
use crate::{calls, slurm::CONTROLLER_PORT};

/// On the root disk, so that a new machine runs its hooks anew. hooks.sh has it too.
const HOOKS: &str = "/var/lib/cluster-hooks";
const BOOT_UNIT: UnitName = UnitName("cluster-hooks");

pub(super) const FEATURE: Feature = Feature {
    resources: &[
        (Stage::Start, add_start),
        (Stage::Base, add_files),
        (Stage::Hooks, add_configured),
    ],
    paths: &[HOOKS],
    logs: &[Log { rank: 30, name: "hooks", source: LogSource::Hooks(HOOKS) }],
    grants,
    ..Feature::NONE
};

fn grants(spec: &Spec, grants: &mut Grants) {
    // These count as one section, since they often come and go together.
    let section = "files, hooks and slurm";
    for path in spec.files.keys() {
        grants.add(section, LossKind::Data, "takes back the file", path);
    }
    for hook in spec.hooks.all() {
        grants.add(section, LossKind::Setting, "drops the hook", hook.script.file_name());
    }
    for (key, _) in spec.slurm.settings.iter() {
        grants.add(section, LossKind::Setting, "drops the setting", key);
    }
}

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

fn add_start(context: &NodeContext, resources: &mut NodeResources) {
    let hooks = context.hooks(HookPhase::Start);
    if !hooks.hooks.is_empty() || !context.hooks(HookPhase::Configured).hooks.is_empty() {
        resources.prepare.push(disposable_directory(HOOKS, "root", 0o700));
        resources.prepare.push(Resource::Hooks(hooks));
    }
    // The packages may come from a source that these add.
    resources.prepare.extend(files(context, true));
}

fn add_files(context: &NodeContext, resources: &mut NodeResources) {
    resources.configure.extend(files(context, false));
}

fn files<'a>(context: &'a NodeContext, for_apt: bool) -> impl Iterator<Item = Resource> + 'a {
    let is_for_apt = |path: &HostPath| path.is_in("/etc/apt") || path.is_in("/usr/share/keyrings");
    let wanted = context.spec.files.iter().filter(move |(path, wanted)| {
        is_for_apt(path) == for_apt && context.has_any(wanted.roles.as_ref())
    });
    wanted.map(|(path, wanted)| {
        let cluster = context.cluster;
        let mut bytes = cluster.materials.get(&wanted.source);
        if path.as_str() == submit_script::SUBMIT_SCRIPT
            && context.node.has(Role::Controller)
            && (cluster.spec.limits_gpus()
                || cluster.spec.cloud_region().is_some()
                || context.shared_uids().is_some())
        {
            bytes = submit_script::after_site_script(&cluster.spec, &bytes).into();
        }
        let content = Content::Bytes(bytes);
        let access = Access { owner: "root", mode: wanted.mode.map_or(0o644, |mode| mode.0) };
        let is_served = slurm::is_config(path) && context.node.has(Role::Controller);
        file(path.as_str(), content, access, if is_served { &[units::SLURMCTLD] } else { &[] })
    })
}

fn add_configured(context: &NodeContext, resources: &mut NodeResources) {
    let [start, configured] =
        [HookPhase::Start, HookPhase::Configured].map(|phase| context.hooks(phase));
    let mut at_boot =
        start.hooks.iter().chain(&configured.hooks).filter(|hook| hook.every_boot).peekable();
    if at_boot.peek().is_some() {
        let script = Script::strict().call(calls::hooks::use_hook_environment(&start.environment));
        let run =
            |it: &Hook| calls::hooks::run_hook_at_boot(&it.id, it.timeout.as_secs(), &it.args);
        let script = script.call_each(at_boot.map(run));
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
            settings_file(&BOOT_UNIT.path(), &unit, &[]),
            service(BOOT_UNIT, ServiceState::AtBoot),
        ]);
    }
    if !start.hooks.is_empty() || !configured.hooks.is_empty() {
        resources.services.push(Resource::Hooks(configured));
    }
}
