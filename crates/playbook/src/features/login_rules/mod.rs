//! Who may log in where over SSH. Only sshd's PAM file changes, so a desktop's logins are as they were.

use cluster_core::spec::ComputeLogin;
use cluster_host::script;

use super::prelude::*;

const GATE: &str = "/etc/slurm/cluster-login-gate";
/// sshd's usual session without pam_systemd, which would move it out of the job, and give it a way out too.
const SESSION_IN_JOB: [&str; 7] = [
    "session required pam_loginuid.so",
    "session optional pam_keyinit.so force revoke",
    "session optional pam_umask.so",
    "session required pam_limits.so",
    "session required pam_env.so",
    "session optional pam_env.so envfile=/etc/default/locale",
    "session [default=done] pam_unix.so",
];

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Base, add)],
    packages: |it| needed([(packages::PAM_SLURM_ADOPT, it.login_rule() == ComputeLogin::InJob)]),
    paths: &["/etc/pam.d/sshd"],
    slurm_options: |cluster, options| {
        if cluster.spec.users.compute_login == ComputeLogin::InJob {
            // Gives each job the step that SSH sessions join.
            options.set("PrologFlags", "contain");
        }
    },
    grants: |spec, grants| {
        if spec.users.compute_login != ComputeLogin::Any {
            // Under the hosts' section, since a config that lacks this is no less like the cluster's.
            grants.add("ssh", LossKind::Limit, "opens", "the compute nodes to people with no job");
        }
    },
    ..Feature::NONE
};

impl NodeContext<'_> {
    fn login_rule(&self) -> ComputeLogin {
        let only_computes = self.node.roles.iter().all(|role| *role == Role::Compute);
        if only_computes { self.spec.users.compute_login } else { ComputeLogin::Any }
    }
}

/// A gate that has gone missing must not keep the admin out.
fn ask_gate(options: &str, question: &str) -> String {
    format!("pam_exec.so {options} /bin/sh -c [test ! -x {GATE} || exec {GATE}{question}]")
}

fn add(context: &NodeContext, resources: &mut NodeResources) {
    let NodeContext { cluster, node, .. } = context;
    let mut lines = Vec::new();
    if context.login_rule() != ComputeLogin::Any {
        let gate =
            include_str!("login-gate.sh").replace("@NODE@", &script::quote(node.name.as_str()));
        resources.configure.push(executable(GATE, gate, &[]));
        lines.push(format!("account requisite {}", ask_gate("quiet stdout", "")));
    }
    if cluster.spec.users.outside().is_some() && context.makes(&cluster.spec.homes()) {
        resources.configure.push(Resource::Homes(cluster.spec.homes()));
        lines.push("session optional pam_mkhomedir.so silent umask=0077".into());
    }
    if context.login_rule() == ComputeLogin::InJob {
        let skip_for_admins = |kind, count: usize| {
            format!(
                "{kind} [success={count} default=ignore] {}",
                ask_gate("quiet quiet_log", " is-admin")
            )
        };
        lines.extend([
            skip_for_admins("account", 1),
            format!(
                "account requisite pam_slurm_adopt.so nodename={} action_adopt_failure=deny action_generic_failure=deny",
                node.name
            ),
            skip_for_admins("session", SESSION_IN_JOB.len() + 1),
            format!("session requisite {}", ask_gate("quiet stdout", " is-confined")),
        ]);
        lines.extend(SESSION_IN_JOB.map(String::from));
    }
    if !lines.is_empty() {
        resources
            .configure
            .push(Resource::Block(Block { path: built_in("/etc/pam.d/sshd"), lines }));
    }
}
