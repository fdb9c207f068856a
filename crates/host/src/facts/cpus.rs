//! The layout of a host's processors, as Slurm counts it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cpus {
    pub sockets: u16,
    pub cores_per_socket: u16,
    pub threads_per_core: u16,
}

impl Cpus {
    /// Reads the node line of `slurmd -C`, which is what Slurm will check a config against.
    pub(crate) fn from_slurmd(output: &str) -> Option<Self> {
        let number = |key| slurmd_number(output, key);
        Some(Self {
            sockets: number("Boards=")?.checked_mul(number("SocketsPerBoard=")?)?,
            cores_per_socket: number("CoresPerSocket=")?,
            threads_per_core: number("ThreadsPerCore=")?,
        })
    }

    /// The layout with the efficiency cores, if `slurmd -C` has left any out. It has no switch to
    /// show that, so this follows its arithmetic from the kernel's counts.
    pub(crate) fn with_efficiency_cores(output: &str, online: u32, cores: usize) -> Option<Self> {
        let (seen, online) = (Self::from_slurmd(output)?, u16::try_from(online).ok()?);
        // Efficiency cores never have a second thread.
        let cores = if seen.threads_per_core == 1 { online } else { u16::try_from(cores).ok()? };
        let threads_per_core = online.checked_div(cores).filter(|threads| *threads > 0)?;
        (seen.sockets == 1 && slurmd_number(output, "CPUs=")? < online).then_some(Self {
            sockets: 1,
            cores_per_socket: cores,
            threads_per_core,
        })
    }

    /// Stands in until Slurm is installed.
    pub fn estimate(online: u32) -> Self {
        let cores_per_socket = u16::try_from(online).unwrap_or(u16::MAX).max(1);
        Self { sockets: 1, cores_per_socket, threads_per_core: 1 }
    }

    pub fn cores(self) -> u64 {
        u64::from(self.sockets) * u64::from(self.cores_per_socket)
    }

    pub fn total(self) -> u64 {
        self.cores() * u64::from(self.threads_per_core)
    }
}

fn slurmd_number(output: &str, key: &str) -> Option<u16> {
    let value = output.split_whitespace().find_map(|word| word.strip_prefix(key))?;
    value.parse().ok().filter(|count| *count > 0)
}
