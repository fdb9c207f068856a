//! A slurm.conf that someone else wrote, and what ours lacks of it.

use std::collections::HashSet;

use crate::model::{hostlist, names::HostPath};

/// Where things are and who runs them. Ours differ, and nobody will miss theirs.
const PLUMBING: &str = "ClusterName SlurmctldHost ControlMachine ControlAddr SlurmUser SlurmdUser \
    SlurmctldPidFile SlurmdPidFile SlurmctldLogFile SlurmdLogFile SlurmdSpoolDir StateSaveLocation";
/// Of a node's line, since they are measured.
const MEASURED: &str = "NodeAddr NodeHostname CPUs Procs Boards Sockets SocketsPerBoard \
    CoresPerSocket ThreadsPerCore RealMemory Gres State Nodes";

/// Each line as its pairs.
pub(crate) struct Handmade(Vec<Vec<(String, String)>>);

fn is_among(key: &str, keys: &str) -> bool {
    keys.split(' ').any(|known| known.eq_ignore_ascii_case(key))
}

impl Handmade {
    pub(crate) fn parse(text: &str) -> Self {
        let pairs = |line: &str| {
            let words =
                shlex::split(line.split('#').next().unwrap_or_default()).unwrap_or_default();
            let words = words.join("\n").replace("\n=", "=").replace("=\n", "=");
            let pairs = words.lines().filter_map(|word| word.split_once('='));
            pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
        };
        Self(text.replace("\\\n", " ").lines().map(pairs).collect())
    }

    pub(crate) fn state_directory(&self) -> Option<HostPath> {
        let mut pairs = self.0.iter().flatten().rev();
        let (_, path) = pairs.find(|(key, _)| is_among(key, "StateSaveLocation"))?;
        path.trim_end_matches('/').parse().ok()
    }

    /// Each setting, node and partition, in words that can be compared.
    fn items(&self) -> Vec<String> {
        let mut items = Vec::new();
        for pairs in &self.0 {
            let written = |(key, value): &(String, String)| format!("{key}={value}");
            match pairs.split_first() {
                Some(((kind, names), rest)) if is_among(kind, "NodeName PartitionName") => {
                    let names = hostlist::split(names).into_iter();
                    for name in names.flat_map(|names| hostlist::expand(names).unwrap_or_default())
                    {
                        items.extend((name != "DEFAULT").then(|| format!("{kind}={name}")));
                        let own = rest.iter().filter(|(key, _)| !is_among(key, MEASURED));
                        items.extend(own.map(|pair| format!("{kind}={name} {}", written(pair))));
                    }
                }
                _ => items
                    .extend(pairs.iter().filter(|(key, _)| !is_among(key, PLUMBING)).map(written)),
            }
        }
        items
    }

    pub(crate) fn lacking_in(&self, ours: &str) -> Vec<String> {
        let ours: HashSet<_> =
            Self::parse(ours).items().iter().map(|it| it.to_lowercase()).collect();
        self.items().into_iter().filter(|item| !ours.contains(&item.to_lowercase())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_ours_lacks_is_listed_and_plumbing_is_not() {
        let theirs = Handmade::parse(
            "StateSaveLocation=/var/spool/x/\r\nreturntoservice=2 # ok\nProlog = /a\n#Epilog=/b\n\
             NodeName=n[1-2] CPUs=4 \\\n Weight=3\nPartitionName=debug Nodes=ALL MaxTime=60",
        );
        assert_eq!(theirs.state_directory().unwrap().as_str(), "/var/spool/x");
        assert_eq!(
            theirs.lacking_in("ReturnToService=2\nNodeName=n1 CPUs=2\nPartitionName=debug"),
            [
                "Prolog=/a",
                "NodeName=n1 Weight=3",
                "NodeName=n2",
                "NodeName=n2 Weight=3",
                "PartitionName=debug MaxTime=60"
            ]
        );
    }
}
