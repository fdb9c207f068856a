//! What will trip users up on a host where Slurm itself works. Does no I/O.

use std::collections::BTreeMap;

use cluster_playbook::{
    features::{self, CheckedOn},
    slurm,
};

use super::faults::ExaminedNode;
use crate::{prelude::*, store::record::Record};

pub(super) fn of(record: &Record, spec: &Spec, subject: &ExaminedNode) -> Vec<Finding> {
    let ExaminedNode { node, facts, answer, .. } = subject;
    let mut found = Vec::from_iter(pmix(record, spec, subject));
    found.extend(noexec_spool(subject));
    found.extend(features::guards::problems(spec, node, facts, &facts.guard_problems));
    let checks = features::checks().filter(|it| it.on == CheckedOn::EveryNode);
    found.extend(checks.flat_map(|it| (it.judge)(&subject.checked(spec), answer)));
    let mut warn = |code, message: &str, remedy: &str| {
        found.push(Finding::warning(code, message).remedy(remedy));
    };
    if let [installed, offered] = answer.text("munge-versions").lines().collect::<Vec<_>>()[..] {
        warn(
            Code::UpdateWaiting,
            &format!(
                "munge, which guards the cluster's key, is at version {installed}, and {offered} is available"
            ),
            &format!("run `cluster node upgrade {}`", node.name),
        );
    }
    let docker_users = answer.text("docker-users").split(',');
    let docker_users =
        join(docker_users.filter(|it| !["", &facts.accounts.login].contains(it)), ", ");
    if !node.gpus.is_empty() && !docker_users.is_empty() {
        warn(
            Code::LimitsBypassed,
            &format!(
                "the containers of {docker_users} see every GPU, whatever their jobs were given"
            ),
            "take these users out of the group `docker`, and offer Apptainer or rootless Podman",
        );
    }
    let shared_memory = answer.text("shared-memory").parse::<u64>().ok();
    if let Some(mib) = shared_memory
        .filter(|mib| node.has(Role::Compute) && *mib < 1024.min(facts.memory.mib() / 16))
    {
        warn(
            Code::LowLimit,
            &format!("/dev/shm holds only {mib} MiB, and PyTorch's loaders and MPI need more"),
            "there, run `sudo mount -o remount,size=50% /dev/shm`, and correct /etc/fstab",
        );
    }
    for word in answer.text("pitfalls").lines().filter(|_| node.has(Role::Compute)) {
        match word {
            "slurm-conf" if !node.has(Role::Controller) => warn(
                Code::StrayConfig,
                "Slurm's commands there read the host's own /etc/slurm/slurm.conf instead of the controller's",
                "delete that file",
            ),
            "mpich-with-pmix" => warn(
                Code::MpiBroken,
                "under this MPICH's own `mpirun`, every process is rank 0 of 1",
                "start programs with `srun --mpi=pmix`, or use Open MPI",
            ),
            "remove-ipc" => warn(
                Code::SharedMemoryRemoved,
                "when a person logs out there, logind deletes the shared memory of their running jobs",
                "take `RemoveIPC=yes` out of /etc/systemd/logind.conf and logind.conf.d, and run `cluster up`",
            ),
            "memlock" => warn(
                Code::LowLimit,
                "slurmd limits the memory that jobs may lock, which NCCL and MPI need for fast networks",
                "run `systemctl cat slurmd` there, and remove each `LimitMEMLOCK` that is not `infinity` from the files that it lists",
            ),
            _ => {
                let Some(program) = word.strip_prefix("no-profile-") else { continue };
                warn(
                    Code::ContainersBlocked,
                    &format!("AppArmor keeps ordinary users' {program} from making namespaces"),
                    "give the program an AppArmor profile with `userns,`, as its manual shows",
                );
            }
        }
    }
    found
}

fn noexec_spool(ExaminedNode { node, answer, .. }: &ExaminedNode) -> Option<Finding> {
    (node.has(Role::Compute) && answer.text("pitfalls").lines().any(|it| it == "noexec-spool"))
        .then(|| {
            let message =
                "no batch job can start: job scripts go to /var/spool, which is mounted `noexec`";
            Finding::error(Code::UserBlocked, message).remedy("mount /var/spool without `noexec`")
        })
}

fn pmix(
    record: &Record,
    spec: &Spec,
    ExaminedNode { facts, .. }: &ExaminedNode,
) -> Option<Finding> {
    let theirs = spec.slurm.settings.get("MpiDefault");
    let is_default = theirs.map_or(slurm::uses_pmix(&record.nodes), |it| it.starts_with("pmix"));
    if is_default && !facts.traits.pmix {
        let finding =
            Finding::error(Code::MpiBroken, "every `srun` fails there: PMIx's library is gone");
        return Some(
            finding
                .remedy("there, reinstall `libpmix-dev` and the `libpmix2` package that it needs"),
        );
    }
    if is_default || theirs.is_some() || !facts.traits.mpirun {
        return None;
    }
    let remedy = match hostlist::fold(
        record.nodes.iter().filter(|it| !it.has_pmix).map(|it| &it.name),
    ) {
        nodes if nodes.is_empty() => {
            "use `mpirun`, or give all nodes the same release of Slurm".into()
        }
        nodes => format!(
            "{nodes} lacked PMIx at the last `cluster up`: add `libpmix-dev` to `packages`, and run `cluster up` again"
        ),
    };
    let message = "`srun` starts an MPI program as separate programs of one rank each";
    Some(Finding::warning(Code::MpiBroken, message).remedy(remedy))
}

/// The task prolog keeps MPI off the bridges that it knows by name, and off no others.
pub(super) fn shared_addresses(examined: &[ExaminedNode]) -> Vec<Finding> {
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for ExaminedNode { node, facts, .. } in examined.iter().filter(|it| it.node.has(Role::Compute))
    {
        for address in
            facts.addresses.iter().filter(|it| !it.on_local_bridge && !it.interface.is_empty())
        {
            holders.entry((address.ip, &address.interface)).or_default().push(&node.name);
        }
    }
    let shared = holders.into_iter().filter(|(_, nodes)| nodes.len() > 1);
    let finding = |((address, interface), nodes): (_, Vec<_>)| {
        let message = format!(
            "{} all have {address} on {interface}, so MPI programs may hang",
            hostlist::fold(&nodes)
        );
        let remedy = format!("in jobs, set `OMPI_MCA_btl_tcp_if_exclude=lo,docker0,{interface}`");
        Finding::warning(Code::MpiBroken, message).remedy(remedy).on(nodes[0])
    };
    shared.map(finding).collect()
}
