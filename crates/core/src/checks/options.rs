//! Options in `settings` that the controller's Slurm no longer has.

use crate::{
    finding::{Code, Finding},
    slurm::Version,
    spec::Spec,
};

/// By the first release without them that we support, from Slurm's `read_config.c`. Each has what
/// took its place, if anything did.
const DROPPED: [(Version, &str, &str); 9] = [
    (Version(22, 5), "FastSchedule", "`SlurmdParameters: config_overrides`"),
    (Version(22, 5), "AccountingStoreJobComment", "`AccountingStoreFlags: job_comment`"),
    (Version(22, 5), "SallocDefaultCommand", "`LaunchParameters: use_interactive_step`"),
    (Version(22, 5), "MemLimitEnforce", "`slurm.isolation`"),
    (
        Version(22, 5),
        "AccountingStorageLoc DefaultStorageHost DefaultStorageLoc DefaultStoragePass \
         DefaultStoragePort DefaultStorageType DefaultStorageUser",
        "`accounting`",
    ),
    (
        Version(22, 5),
        "CacheGroups CheckpointType ChosLoc JobCheckpointDir Layouts MsgAggregationParams \
         SchedulerPort SchedulerRootFilter",
        "",
    ),
    (Version(23, 2), "SlurmctldPlugstack", ""),
    (
        Version(23, 11),
        "ExtSensorsFreq ExtSensorsType JobCredentialPrivateKey JobCredentialPublicCertificate",
        "",
    ),
    (Version(24, 5), "CoreSpecPlugin PowerParameters PowerPlugin", ""),
];

pub(super) fn dropped(spec: &Spec, slurm: Version) -> Vec<Finding> {
    let finding = |(key, _): (&str, &str)| {
        let (.., successor) = DROPPED.iter().find(|(since, names, _)| {
            slurm >= *since && names.split(' ').any(|name| name.eq_ignore_ascii_case(key))
        })?;
        let remedy = match *successor {
            "" => "remove it".to_owned(),
            successor => format!("remove it; its work is done by {successor}"),
        };
        let finding =
            Finding::error(Code::OptionDropped, format!("Slurm {slurm} has no `{key}` any more"));
        Some(finding.remedy(remedy).about(spec, &format!("slurm.settings.{key}")))
    };
    spec.slurm.settings.iter().filter_map(finding).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::spec_with;

    #[test]
    fn an_option_is_refused_from_the_release_that_dropped_it() {
        let spec = spec_with("", "slurm:\n  settings:\n    fastschedule: 1\n    PowerPlugin: x");
        let lines = |slurm| -> Vec<_> {
            dropped(&spec, slurm).iter().map(|it| it.position.unwrap().line).collect()
        };
        assert_eq!((lines(Version(23, 11)), lines(Version(24, 11))), (vec![6], vec![6, 7]));
    }
}
