//! The steps for hooks. A host has a directory for each, named after its fingerprint.

use std::collections::BTreeMap;

use cluster_core::model::change::Action;

use super::{
    operation::{Operation, call},
    plan::Step,
};
use crate::{
    calls,
    remote::Answer,
    resource::{Hook, Hooks},
    script::Script,
};

/// The hooks that a host knows, by "phase/fingerprint".
#[derive(Default)]
pub(super) struct StoredHooks(BTreeMap<String, StoredHook>);

struct StoredHook {
    name: String,
    succeeded: bool,
    ran_this_boot: bool,
}

impl StoredHooks {
    pub(super) fn parse(answer: &Answer) -> Self {
        let found = |line: &str| {
            let [id, state, name] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            let (succeeded, ran_this_boot) = (state != "tried", state == "current");
            let is_ours = id.chars().all(|c| c.is_ascii_alphanumeric() || "/_-".contains(c));
            is_ours.then(|| {
                (id.to_owned(), StoredHook { name: name.into(), succeeded, ran_this_boot })
            })
        };
        Self(answer.text("hooks").lines().filter_map(found).collect())
    }
}

pub(super) fn steps(Hooks { phase, hooks, environment }: &Hooks, known: &StoredHooks) -> Vec<Step> {
    let is_stale =
        |id: &String| id.starts_with(&phase.to_string()) && hooks.iter().all(|hook| hook.id != *id);
    let mut stale: Vec<_> = known.0.iter().filter(|(id, _)| is_stale(id)).collect();
    // All go first, so that a hook which comes back after a failed run is not taken for done.
    let mut forget =
        (!stale.is_empty()).then(|| call(calls::hooks::forget_hooks(stale.iter().map(|it| it.0))));
    let mut steps = Vec::new();
    for hook in hooks {
        let earlier = |found: &(&String, &StoredHook)| found.1.name == hook.name;
        let why = match known.0.get(&hook.id) {
            Some(found) if !found.succeeded => " (did not finish last time)",
            Some(found) if hook.every_boot && !found.ran_this_boot => {
                " (has not run since the boot)"
            }
            Some(_) => continue,
            None => match stale.iter().position(earlier).map(|index| stale.remove(index)) {
                Some((id, _)) if Hook::has_same_script(id, &hook.id) => " (arguments changed)",
                Some(_) => " (script changed)",
                None => "",
            },
        };
        let run = Script::of(calls::hooks::use_hook_environment(environment))
            .content(&hook.script)
            .call(calls::hooks::store_hook(&hook.id, &hook.name))
            .call(calls::hooks::run_hook(&hook.id, hook.timeout.as_secs(), &hook.args));
        steps.push(Step {
            action: Action::Run,
            resource: format!("hook {phase} {}{why}", hook.name),
            operations: forget.take().into_iter().chain([Operation::RunHook(run)]).collect(),
        });
    }
    let removals = stale.iter().map(|(id, found)| Step {
        action: Action::Remove,
        resource: format!("hook {phase} {}", found.name),
        operations: vec![call(calls::hooks::forget_hooks([id]))],
    });
    removals.chain(steps).collect()
}
