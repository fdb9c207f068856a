//! Guards keep people from harming each other. One that is not in force is named.

use super::{FEATURES, prelude::*};

/// Those that the config keeps from working.
pub fn not_in_force(spec: &Spec) -> Vec<Finding> {
    FEATURES.iter().filter_map(|it| (it.not_in_force)(spec)).collect()
}

/// Those that do not work on one node. `text` is its section `guard-problems`.
pub fn problems(spec: &Spec, node: &Node, facts: &Facts, text: &str) -> Vec<Finding> {
    let problem = |line: &str| {
        let (message, remedy) = line.split_once('\t')?;
        Some(Finding::warning(Code::GuardNotInForce, message).remedy(remedy))
    };
    let foreseen = FEATURES.iter().flat_map(|it| (it.not_in_force_on)(spec, node, facts));
    foreseen.chain(text.lines().filter_map(problem)).collect()
}

pub fn restrictions() -> impl Iterator<Item = &'static Restriction> {
    FEATURES.iter().flat_map(|it| it.restrictions)
}
