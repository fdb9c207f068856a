//! From what `shell` is asked for to the options of `sbatch`. Does no I/O.

use cluster_core::model::{
    names::{GpuType, PartitionName},
    units::{Size, TimeLimit},
};
use cluster_playbook::slurm;

const USUAL_MINUTES: u32 = 4 * 60;

/// What `shell` is asked for. What is `None` is chosen to fit the cluster.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ShellRequest {
    /// How many GPUs: by default one, if the partition has any.
    pub gpus: Option<u32>,
    pub gpu_type: Option<GpuType>,
    pub cpus: Option<u32>,
    pub memory: Option<Size>,
    /// For how long: by default four hours, or as long as the partition allows.
    pub time: Option<TimeLimit>,
    /// Where: by default the default partition, or the first with GPUs if that has none.
    pub partition: Option<PartitionName>,
}

/// One line of `show_partitions`. A partition has one for each kind of node.
struct Offer<'a> {
    partition: &'a str,
    is_default: bool,
    minutes: Option<u32>,
    resources: &'a str,
}

fn offer(line: &str) -> Option<Offer<'_>> {
    let [name, "up", time, resources] = line.split(' ').collect::<Vec<_>>()[..] else {
        return None;
    };
    let minutes = slurm::seconds(time).and_then(|it| u32::try_from(it / 60).ok());
    Some(Offer {
        partition: name.trim_end_matches('*'),
        is_default: name.ends_with('*'),
        minutes,
        resources,
    })
}

impl ShellRequest {
    /// Whether it leaves everything open, so that any job will do.
    pub fn is_blank(&self) -> bool {
        *self == Self::default()
    }

    /// `partitions` is what `show_partitions` printed.
    pub(super) fn options(&self, partitions: &str) -> Vec<String> {
        let kind =
            self.gpu_type.as_ref().map_or_else(|| "gpu:".into(), |kind| format!("gpu:{kind}:"));
        let has_gpus = |offer: &Offer| offer.resources.contains(&kind);
        let mut offers: Vec<_> = partitions.lines().filter_map(offer).collect();
        offers
            .retain(|it| self.partition.as_ref().is_none_or(|name| name.as_str() == it.partition));
        let chosen =
            offers.iter().min_by_key(|it| (self.gpus != Some(0) && !has_gpus(it), !it.is_default));
        let gpus =
            self.gpus.unwrap_or((self.gpu_type.is_some() || chosen.is_some_and(has_gpus)).into());
        let usual =
            chosen.and_then(|it| it.minutes).map_or(USUAL_MINUTES, |it| it.min(USUAL_MINUTES));
        let partition =
            self.partition.as_ref().map(PartitionName::as_str).or(chosen.map(|it| it.partition));
        let options = [
            partition.map(|it| format!("--partition={it}")),
            (gpus > 0).then(|| format!("--gres={kind}{gpus}")),
            self.cpus.map(|it| format!("--cpus-per-task={it}")),
            self.memory.map(|it| format!("--mem={}M", it.mib())),
            Some(format!("--time={}", self.time.unwrap_or(TimeLimit::Minutes(usual)))),
        ];
        options.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use cluster_core::model::names::built_in;

    use super::*;

    #[test]
    fn the_defaults_fit_the_cluster() {
        let offers = "cpu* up infinite (null)\nold down infinite gpu:k80:1\ndebug up 30:00 gpu:t4:1\nbig up 2-00:00:00 gpu:a100:8(S:0)";
        let options = |request: ShellRequest, offers| request.options(offers).join(" ");
        let blank = ShellRequest::default;
        assert_eq!(options(blank(), offers), "--partition=debug --gres=gpu:1 --time=0-00:30:00");
        assert_eq!(
            options(blank(), "cpu* up infinite (null)"),
            "--partition=cpu --time=0-04:00:00"
        );
        assert_eq!(
            options(ShellRequest { gpus: Some(0), ..blank() }, offers),
            "--partition=cpu --time=0-04:00:00"
        );
        assert_eq!(
            options(ShellRequest { gpu_type: Some(built_in("a100")), ..blank() }, offers),
            "--partition=big --gres=gpu:a100:1 --time=0-04:00:00"
        );
    }
}
