//! The script that Slurm calls for each new job.

use super::{FEATURES, prelude::*};

/// Slurm allows no other name.
pub(crate) const SUBMIT_SCRIPT: &str = "/etc/slurm/job_submit.lua";
pub(crate) const TO_RUN_OUR_RULES: &str = "list your /etc/slurm/job_submit.lua under `files`, and `lua` in `JobSubmitPlugins`; or leave both out";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Base, add)],
    slurm_options: |cluster, options| {
        if has_submit_script(&cluster.spec) {
            options.set("JobSubmitPlugins", "lua");
        }
    },
    ..Feature::NONE
};

/// Not where the site has its own script.
pub(super) fn has_submit_script(spec: &Spec) -> bool {
    !names_lua(spec) && !spec.files.contains_key(&built_in::<HostPath>(SUBMIT_SCRIPT))
}

fn names_lua(spec: &Spec) -> bool {
    spec.slurm.settings.get("JobSubmitPlugins").is_some_and(|it| it.contains("lua"))
}

/// Whether Slurm runs our rules: alone, or after a script that the config's `files` bring.
pub(crate) fn runs_our_rules(spec: &Spec) -> bool {
    names_lua(spec) == spec.files.contains_key(&built_in::<HostPath>(SUBMIT_SCRIPT))
}

/// `conf` as it is to be compared with a hand-made one, whose `lua` means another script than ours.
pub fn without_submit_script(spec: &Spec, conf: String) -> String {
    if has_submit_script(spec) {
        conf.replace("JobSubmitPlugins=lua", "JobSubmitPlugins=")
    } else {
        conf
    }
}

/// slurmctld reads it again whenever it changes.
fn add(NodeContext { spec, node, .. }: &NodeContext, resources: &mut NodeResources) {
    if has_submit_script(spec) && node.has(Role::Controller) {
        let script = Content::Text(rules(spec));
        resources.configure.push(plain_file(SUBMIT_SCRIPT, script, &[]));
    }
}

/// The site's own script, and then ours. The site's keeps its line numbers, and may end in a `return`.
pub(crate) fn after_site_script(spec: &Spec, site: &[u8]) -> Vec<u8> {
    let start = if site.starts_with(b"#") { "(function(...) --" } else { "(function(...) " };
    [start.as_bytes(), site, b"\nend)()\n", rules(spec).as_bytes()].concat()
}

fn rules(spec: &Spec) -> String {
    let of_features = FEATURES.iter().filter_map(|it| (it.submit_lua)(spec));
    let lasting = spec.lasting_paths().into_iter().map(|(partition, paths)| {
        format!(
            "[\"{partition}\"] = {{ {} }}",
            join(paths.iter().map(|it| format!("\"{it}\"")), ", ")
        )
    });
    include_str!("job-submit.lua")
        .replace("-- FEATURES\n", &join(of_features, ""))
        .replace("{ LASTING_PATHS }", &format!("{{ {} }}", join(lasting, ", ")))
}
