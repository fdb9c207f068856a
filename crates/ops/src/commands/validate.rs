//! `validate`.

use cluster_core::spec::inputs::materials;
use cluster_playbook::checks;

use crate::prelude::*;

/// What can be said of `spec` with no host at hand, beyond what reading it has found.
pub async fn validate(spec: &Spec) -> Vec<Finding> {
    // The hosts might have a Slurm that is newer than any that we know.
    let settings = checks::unreadable_settings(spec).into_iter();
    let settings =
        settings.map(|it| Finding { level: Level::Warning, code: Code::UnknownOption, ..it });
    settings
        .chain(spec.missing_budget())
        .chain(checks::unknown_preempted(spec))
        .chain(materials::check(spec).await)
        .collect()
}
