//! Steps that go to a host as one call, because a cluster can have thousands of people.

use cluster_core::sites::provider::ADMIN_KEYS_DIRECTORY;

use super::{
    operation::{NewPerson, Operation, Payload},
    plan::Step,
};
use crate::{
    calls,
    resource::{Access, Membership},
    script::Script,
};

const COPY_ACCOUNT: &str = include_str!("../../shell/copy-account.sh");

pub(super) fn go_together(first: &Step, second: &Step) -> bool {
    let pair = [first, second];
    pair.iter().all(|it| new_person(it).is_some())
        || pair.iter().all(|it| key_file(it).is_some())
        || membership(first).zip(membership(second)).is_some_and(|(a, b)| a.group == b.group)
}

/// Adds the one call for `steps`, which all go together.
pub(super) fn add_to(script: Script, steps: &[Step]) -> Script {
    if let Some(Membership { group, .. }) = steps.iter().find_map(membership) {
        let people = steps.iter().filter_map(membership).map(|it| &it.person);
        return script.call(calls::people::join_group(group, people));
    }
    if steps.iter().any(|it| key_file(it).is_some()) {
        let (access, files) = (Access::ROOT_FILE, steps.iter().filter_map(key_file).flatten());
        return script.call(calls::files::manage_files(
            ADMIN_KEYS_DIRECTORY,
            access.owner,
            access.octal(),
            files,
        ));
    }
    let people = steps.iter().filter_map(new_person).map(|it| it.fields().join(":"));
    script.call(calls::people::create_people(COPY_ACCOUNT, people))
}

fn new_person(step: &Step) -> Option<&NewPerson> {
    if let [Operation::CreatePerson(person)] = &step.operations[..] { Some(person) } else { None }
}

fn membership(step: &Step) -> Option<&Membership> {
    if let [Operation::JoinGroup(it)] = &step.operations[..] { Some(it) } else { None }
}

/// The name and text of a file with SSH keys, if the step does no more than write it.
fn key_file(step: &Step) -> Option<[&str; 2]> {
    let [Operation::UseContent(Payload::Bytes(text)), Operation::ManageFile(path, access)] =
        &step.operations[..]
    else {
        return None;
    };
    let name = path.as_str().strip_prefix(ADMIN_KEYS_DIRECTORY)?.strip_prefix('/')?;
    (*access == Access::ROOT_FILE).then_some([name, str::from_utf8(text).ok()?])
}
