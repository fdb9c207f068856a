//! What will trip users up on a host where Slurm itself works. Does no I/O.

use super::faults::Patient;
use crate::{
    finding::{Code, Finding},
    names::join,
    spec::Role,
};

pub(super) fn of(Patient { node, facts, answer, .. }: &Patient) -> Vec<Finding> {
    let mut found = Vec::new();
    let mut warn = |code, message: &str, remedy: &str| {
        found.push(Finding::warning(code, message).remedy(remedy));
    };
    if let [installed, offered] = answer.text("munge-versions").lines().collect::<Vec<_>>()[..] {
        warn(
            Code::UpdateWaiting,
            &format!(
                "munge, which guards the cluster's key, is at {installed}, and {offered} is out"
            ),
            "there, run `sudo apt-get install munge`",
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
            "take them out of the group `docker`, and offer Apptainer or rootless Podman",
        );
    }
    for word in answer.text("pitfalls").lines().filter(|_| node.has(Role::Compute)) {
        match word {
            "slurm-conf" if !node.has(Role::Controller) => warn(
                Code::StrayConfig,
                "commands there read its own /etc/slurm/slurm.conf, and not the controller's",
                "delete that file",
            ),
            "mpich-with-pmix" => warn(
                Code::MpiBroken,
                "under this MPICH's own `mpirun`, every process is rank 0 of 1",
                "start programs with `srun --mpi=pmix`, or use Open MPI",
            ),
            "no-pmix" => warn(
                Code::MpiBroken,
                "`srun --mpi=pmix` can't load its library",
                "add `libpmix-dev` to `packages`",
            ),
            _ => {
                let Some(program) = word.strip_prefix("no-profile-") else { continue };
                warn(
                    Code::ContainersBlocked,
                    &format!("AppArmor keeps ordinary users' {program} from making namespaces"),
                    "give it an AppArmor profile with `userns,`, as its manual shows",
                );
            }
        }
    }
    found
}
