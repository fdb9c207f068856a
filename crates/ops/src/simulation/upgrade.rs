//! apt's upgrades on a fake host, and `node upgrade` under every fault.

use cluster_core::{model::names::join, spec::Spec};

use super::{
    faults::{assert_works, bare_lab, case, lab, up, with_job},
    harness::{AdminDirectory, Case},
    machine::{Machine, REBOOT_REQUEST},
    shell::Call,
    world::World,
};
use crate::{commands, session::context::Context};

impl Machine {
    pub(super) fn answer_for_apt(&self, call: &mut Call) -> bool {
        match call.function.as_str() {
            "show_slurm_version" => call.section(
                "slurm-version",
                if self.updates.contains("slurmd") { "old" } else { "new" },
            ),
            "list_updates" => {
                call.section(
                    "upgrade-trial",
                    join(self.updates.iter().map(|it| format!("Inst {it}")), "\n"),
                );
                call.section("slurm-packages", "slurmd");
                call.section("slurm-offered", "24.11.5");
                self.show_reboot_due(call);
            }
            // The fake hosts have no cards.
            "probe_handmade_gpus" => {}
            _ => return false,
        }
        true
    }

    pub(super) fn upgrade(&mut self, call: &mut Call) -> bool {
        match call.function.as_str() {
            "update_lists" => {}
            "upgrade_slurm" => drop(self.updates.remove("slurmd")),
            "upgrade_packages" => {
                let had_kernel = self.updates.remove("kernel");
                // No slurmd passes the controller's.
                self.updates.retain(|it| *it == "slurmd" && call.arguments[0] == "old");
                if had_kernel {
                    self.write(REBOOT_REQUEST, "");
                }
                self.show_reboot_due(call);
            }
            _ => return false,
        }
        true
    }

    fn show_reboot_due(&self, call: &mut Call) {
        if self.has_file(REBOOT_REQUEST) {
            call.section("reboot-due", "");
        }
    }
}

#[test]
fn node_upgrade() {
    let spec = lab(&AdminDirectory::new(), 2, "");
    let mut world = with_job(with_job(bare_lab().after(&spec, up), "gpu2"), "head");
    world.machines.values_mut().for_each(|it| it.updates = ["slurmd", "kernel"].into());
    let command = async |context: &mut Context<'_>, spec: &Spec| {
        context.options.all_nodes = true;
        commands::upgrade::upgrade_nodes(context, spec, &[]).await
    };
    let done = |world: &World| {
        assert_works(world, &["gpu1", "gpu2", "head"]);
        assert!(world.machines.values().all(|it| it.updates.is_empty() && it.boots == 1));
    };
    world.try_every_fault(&spec, &command, |run, _| {
        assert!(
            run.unlocked_changes.iter().all(|it| !it.contains("upgrade_")),
            "{:?}",
            run.unlocked_changes
        );
    });
    Case { locks: false, ..case(world, &spec, command, &done) }.survives_every_fault();
}
