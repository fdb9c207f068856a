//! Steps that go to a host as one call, because each would rewrite the same large files.

use super::{operation::Operation, plan::Step};
use crate::host::script::Script;

const COPY_ACCOUNT: &str = include_str!("../../shell/copy-account.sh");

pub(super) fn go_together(first: &Step, second: &Step) -> bool {
    match (&first.operations[..], &second.operations[..]) {
        ([Operation::CreatePerson(_)], [Operation::CreatePerson(_)]) => true,
        ([Operation::JoinGroup(first)], [Operation::JoinGroup(second)]) => {
            first.group == second.group
        }
        _ => false,
    }
}

/// Adds the one call for `steps`, which all go together.
pub(super) fn add_to(script: Script, steps: &[Step]) -> Script {
    let (mut people, mut members, mut group) = (Vec::new(), Vec::new(), None);
    for operation in steps.iter().flat_map(|step| &step.operations) {
        match operation {
            Operation::CreatePerson(person) => people.push(person.fields().join(":")),
            Operation::JoinGroup(membership) => {
                group = Some(&membership.group);
                members.push(&membership.person);
            }
            _ => {}
        }
    }
    match group {
        Some(group) => script.call("join_group", [group].into_iter().chain(members)),
        None => script.call("create_people", [COPY_ACCOUNT.to_owned()].into_iter().chain(people)),
    }
}
