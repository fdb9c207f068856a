//! Options in `settings` that the controller's Slurm would not read, known before it is installed.

use cluster_core::{
    model::{
        finding::{Code, Finding},
        names::closest,
        slurm_version::Version,
    },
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
    (Version(24, 5), "CoreSpecPlugin PowerParameters PowerPlugin SchedulerAuth", ""),
];

/// Each line has the first release that we support with these options, the kind of their values,
/// and their names. They are those of Slurm's `read_config.c` in 22.05.8, 23.11.4 and 24.11.5.
const OPTIONS: &str = include_str!("options.txt");
const PARTITION_OPTIONS: &str = include_str!("partition-options.txt");
/// A later release has options that those lists lack, so it is left to judge for itself.
pub(super) const NEWEST_LISTED: Version = Version(24, 11);

struct SlurmOption {
    name: &'static str,
    since: Version,
    kind: &'static str,
}

fn listed(list: &'static str) -> impl Iterator<Item = SlurmOption> {
    list.lines().flat_map(|line| {
        let mut words = line.split(' ');
        let start = words.next().and_then(Version::find).zip(words.next());
        words.filter_map(move |name| start.map(|(since, kind)| SlurmOption { name, since, kind }))
    })
}

/// The settings that Slurm `slurm` can't read: unknown ones, and those with the wrong kind of value.
pub(super) fn unreadable(spec: &Spec, slurm: Version) -> Vec<Finding> {
    let partitions = spec.partitions.iter().map(|(name, partition)| {
        (format!("partitions.{name}.settings"), &partition.settings, PARTITION_OPTIONS)
    });
    let sections =
        [("slurm.settings".into(), &spec.slurm.settings, OPTIONS)].into_iter().chain(partitions);
    let mut found = Vec::new();
    for (place, settings, list) in sections.filter(|_| slurm <= NEWEST_LISTED) {
        found.extend(settings.iter().filter_map(|(key, value)| {
            let (problem, remedy) = problem(key, value, list, slurm)?;
            let finding =
                Finding::error(Code::ConfigRejected, format!("`{key}` in `{place}` {problem}"));
            Some(finding.remedy(remedy).about(spec, &format!("{place}.{key}")))
        }));
    }
    found
}

fn problem(key: &str, value: &str, list: &'static str, slurm: Version) -> Option<(String, String)> {
    let find = |list| listed(list).find(|it| it.name.eq_ignore_ascii_case(key));
    let is_one_of = |words: &str| words.split(' ').any(|word| word.eq_ignore_ascii_case(value));
    let Some(SlurmOption { since, kind, .. }) = find(list) else {
        let is_dropped =
            DROPPED.iter().flat_map(|it| it.1.split(' ')).any(|it| it.eq_ignore_ascii_case(key));
        let remedy = match (find(OPTIONS), find(PARTITION_OPTIONS)) {
            _ if is_dropped && list == OPTIONS => return None,
            (Some(_), _) => "move it to `slurm.settings`".into(),
            (_, Some(_)) => "move it to a partition's `settings`".into(),
            _ => match closest(key, listed(list).map(|it| it.name)) {
                Some(name) => format!("did you mean `{name}`?"),
                None => "`man slurm.conf` lists the options".into(),
            },
        };
        return Some(("is not an option that Slurm has there".into(), remedy));
    };
    let digits = value.strip_suffix(['k', 'K']).unwrap_or(value);
    let is_number =
        digits.parse::<u64>().is_ok() || value.starts_with("0x") || is_one_of("UNLIMITED INFINITE");
    match kind {
        _ if since > slurm => Some((format!("is too new for Slurm {slurm}"), "remove it".into())),
        "number" if !is_number => Some((
            format!("is `{value}`"),
            "write a whole number with no unit, or `UNLIMITED`".into(),
        )),
        "yes/no" if !is_one_of("yes no true false up down 1 0") => {
            Some((format!("is `{value}`"), "write `yes` or `no`".into()))
        }
        _ => None,
    }
}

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
    use cluster_core::fixtures::spec_with;

    use super::*;

    #[test]
    fn what_slurm_can_not_read_is_named_with_a_way_out() {
        let remedies = |more: &str, slurm| -> Vec<_> {
            unreadable(&spec_with("", more), slurm).into_iter().filter_map(|it| it.remedy).collect()
        };
        let general = |setting: &str| {
            remedies(&format!("slurm: {{ settings: {{ {setting} }} }}"), Version(22, 5))
        };
        assert_eq!(general("PremptType: x"), ["did you mean `PreemptType`?"]);
        assert_eq!(general("AllowGroups: x"), ["move it to a partition's `settings`"]);
        assert_eq!(general("MaxBatchRequeue: 3"), ["remove it"]);
        assert_eq!(
            general("DefMemPerCPU: 4G"),
            ["write a whole number with no unit, or `UNLIMITED`"]
        );
        assert_eq!(general("UsePAM: on"), ["write `yes` or `no`"]);
        assert_eq!(
            general("maxarraysize: 10k, UsePAM: YES, KillWait: infinite, FastSchedule: 1"),
            [""; 0]
        );
        let partition = "partitions: { p: { settings: { DefaultTme: 5 } } }";
        assert_eq!(remedies(partition, NEWEST_LISTED), ["did you mean `DefaultTime`?"]);
        assert_eq!(remedies(partition, Version(25, 5)), [""; 0]);
    }

    #[test]
    fn an_option_is_refused_from_the_release_that_dropped_it() {
        let spec = spec_with("", "slurm:\n  settings:\n    fastschedule: 1\n    PowerPlugin: x");
        let lines = |slurm| -> Vec<_> {
            dropped(&spec, slurm).iter().map(|it| it.position.unwrap().line).collect()
        };
        assert_eq!((lines(Version(23, 11)), lines(Version(24, 11))), (vec![6], vec![6, 7]));
    }
}
