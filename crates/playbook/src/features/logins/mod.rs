//! What people's logins may use: no card that is for jobs, and a bounded share of memory and CPU.
//!
//! The rules are set on each person's slice while the host runs. A drop-in for all slices would
//! bind the admins too, and would end the processes that are over a limit when it is first read.

use cluster_core::{
    model::units::Size,
    spec::{Isolation, LoginLimits},
};

use super::prelude::*;

const UNIT: UnitName = UnitName("cluster-logins");
const WATCH: &str = "/usr/local/sbin/cluster-logins";
const LIFT: &str = "/usr/local/sbin/cluster-logins-stop";
const HOOK: &str = "/usr/local/sbin/cluster-login-hook";
/// logins.sh has it too.
const LIMITS: &str = "/etc/slurm/cluster-login-limits";
const HINT: &str = "/etc/slurm/cluster-login-hint";
const SESSION: &str = "/etc/pam.d/common-session";
const SESSION_WITHOUT_TERMINAL: &str = "/etc/pam.d/common-session-noninteractive";

pub(super) const FEATURE: Feature = Feature {
    resources: &[(Stage::Base, add)],
    packages: |it| needed([(packages::PAM_SYSTEMD, it.guards_logins())]),
    paths: &[WATCH, LIFT, HOOK, SESSION, SESSION_WITHOUT_TERMINAL, "/etc/bash.bashrc"],
    leftovers: &["/run/cluster-guards"],
    restrictions: &[
        Restriction { path: HINT, loss: "takes the GPUs from logins that are in no job" },
        Restriction { path: LIMITS, loss: "limits the memory and CPUs of each person's logins" },
    ],
    not_in_force,
    ..Feature::NONE
};

fn not_in_force(spec: &Spec) -> Option<Finding> {
    let wanted = [
        (!spec.users.gpus_outside_jobs, "any GPU"),
        (spec.users.login_limits != LoginLimits::Off, "any amount of memory and CPU"),
    ];
    let open = join(wanted.iter().filter(|(is_wanted, _)| *is_wanted).map(|it| it.1), " and ");
    (spec.slurm.isolation == Isolation::None && !open.is_empty()).then(|| {
        let message = format!("with `slurm.isolation: none`, a login can use {open}");
        Finding::info(Code::GuardNotInForce, message).remedy(
            "if that is meant, set `gpus_outside_jobs: true` and `login_limits: false` under `users`",
        )
    })
}

impl NodeContext<'_> {
    fn guards_logins(&self) -> bool {
        self.spec.slurm.isolation == Isolation::Cgroup
            && (self.keeps_cards_for_jobs() || self.spec.users.login_limits != LoginLimits::Off)
    }

    fn keeps_cards_for_jobs(&self) -> bool {
        !self.spec.users.gpus_outside_jobs && self.node.usable_gpus().next().is_some()
    }
}

/// A quarter of the node, but enough for an editor's server and a compiler, and not for a data set.
fn usual_share(memory: Size, cpus: u64) -> (Size, u64) {
    let quarter = |all: u64, least: u64, most| (all / 4).clamp(least.min(all.div_ceil(2)), most);
    (Size::from_mib(quarter(memory.mib(), 4096, 16_384)), quarter(cpus, 2, 8))
}

fn add(context @ NodeContext { spec, node, .. }: &NodeContext, resources: &mut NodeResources) {
    if !context.guards_logins() {
        return;
    }
    if let LoginLimits::Each { memory, cpus } = spec.users.login_limits {
        let usual = usual_share(node.memory, node.cpus.total());
        let (memory, cpus) =
            (memory.unwrap_or(usual.0), cpus.map_or(usual.1, |it| it.get().into()));
        let text = format!("memory_mib={}\ncpus={cpus}\n", memory.mib());
        resources.configure.push(settings_file(LIMITS, &text, &[UNIT]));
    }
    let mut script = Script::new();
    if context.keeps_cards_for_jobs() {
        let offered = join(slurm::slurm_order(node).iter().map(|it| it.minor), " ");
        let excluded = join(node.gpus.iter().filter(|it| it.excluded).map(|it| it.minor), " ");
        script = script.call(calls::login_devices::use_cards(&node.name, offered, excluded));
        resources.configure.extend([
            plain_file(HINT, Content::Text(include_str!("hint.sh").into()), &[]),
            // bash reads it for `ssh NODE COMMAND` too, and has no directory for drop-ins.
            first_lines("/etc/bash.bashrc", [format!("[ ! -r {HINT} ] || . {HINT}")]),
        ]);
    }
    let unit = format!(
        "[Unit]\nDescription=Bounds what people's logins may use\nAfter=systemd-logind.service\n\
         Before=systemd-user-sessions.service cron.service atd.service\nStartLimitIntervalSec=0\n\n\
         [Service]\nType=notify\nNotifyAccess=all\nExecStart={WATCH}\nExecStopPost={LIFT}\n\
         Restart=on-failure\nRestartSec=5\nRuntimeDirectory=cluster-logins\n\n\
         [Install]\nWantedBy=multi-user.target\n"
    );
    // cron and atd get a session from logind, and with it a place in the person's slice.
    let for_cron = [only_for("in cron:atd"), "session optional pam_systemd.so".into()];
    resources.configure.extend([
        program(WATCH, script.clone().call(calls::logins::watch_logins()), &[UNIT]),
        program(HOOK, script.call(calls::logins::guard_login()), &[]),
        program(LIFT, calls::lift_login_rules::lift_login_rules(), &[]),
        unit_file(UNIT, &unit),
        first_lines(SESSION, call_hook()),
        first_lines(SESSION_WITHOUT_TERMINAL, call_hook().into_iter().chain(for_cron)),
    ]);
    resources.service(UNIT, ServiceState::Running);
}

/// A hook that fails, or has gone missing, keeps nobody out.
fn call_hook() -> [String; 2] {
    let hook = format!("/bin/sh -c [test ! -x {HOOK} || exec {HOOK}]");
    [
        // These stay in the session of whoever runs them.
        only_for("notin sudo:sudo-i:su:su-l:polkit-1"),
        format!("session optional pam_exec.so quiet stdout type=open_session {hook}"),
    ]
}

/// Skips PAM's next line for other services, and for the system's accounts.
fn only_for(services: &str) -> String {
    format!(
        "session [success=ignore default=1] pam_succeed_if.so quiet uid >= 1000 service {services}"
    )
}

fn first_lines(path: &str, lines: impl IntoIterator<Item = String>) -> Resource {
    Resource::Block(Block { path: built_in(path), lines: Vec::from_iter(lines) })
}

mod calls {
    use crate::calls::*;

    cluster_host::calls! {
        lift_login_rules in "lift-login-rules.sh" {
            lift_login_rules();
        }
        login_devices in "login-devices.sh" needs [job_cards, logins] {
            use_cards(node, offered, excluded);
        }
        logins in "logins.sh" needs [lift_login_rules, login_devices] {
            watch_logins();
            guard_login();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_gets_a_quarter_of_the_node_within_bounds() {
        let share = |gib: u64, cpus| {
            let (memory, cpus) = usual_share(Size::from_mib(gib * 1024), cpus);
            (memory.gib(), cpus)
        };
        assert_eq!([share(2, 1), share(4, 2), share(8, 4)], [(1, 1), (2, 1), (4, 2)]);
        assert_eq!([share(32, 16), share(512, 128)], [(8, 4), (16, 8)]);
    }
}
