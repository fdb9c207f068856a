//! Made-up configs for unit tests.

use proptest::test_runner::{Config as ProptestConfig, RngSeed};

use crate::{
    model::names::{MachineId, NodeName},
    sites::billing::{BilledMachine, Purpose},
    spec::{self, Flags, Spec},
};

pub const SSH_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIHVaIBKwxJi/MDJG4iyU5MjgBFnW8Y2XeCqrUtJ2ziGT";

/// `box1` is the controller and computes; `hosts` are further entries, and `more` further keys.
pub fn spec_with(hosts: &str, more: &str) -> Spec {
    let text = format!(
        "name: lab\nssh:\n  hosts: [{{host: box1, roles: [controller, compute]}}, {hosts}]\n{more}"
    );
    let loaded = spec::load(Some(&text), "/".as_ref(), &[], &Flags::default());
    loaded.spec.unwrap_or_else(|| panic!("{:?}", loaded.findings))
}

/// The same `cases` cases in every run.
pub fn cases(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// A machine that is on, and not set up yet.
pub fn billed_machine(
    id: MachineId,
    node: NodeName,
    kind: String,
    purpose: Purpose,
    launched: u64,
) -> BilledMachine {
    BilledMachine {
        id,
        node,
        kind,
        purpose,
        launched,
        is_on: true,
        is_ready: false,
        spot_rate: None,
    }
}
