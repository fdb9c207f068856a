//! What sshd is told: where keys are that no mount can hide, and who is locked out.

use cluster_core::sites::provider::{ADMIN_KEYS_DIRECTORY, SSHD_DROP_IN};

use crate::features::prelude::*;

pub(super) fn add(context: &NodeContext, resources: &mut NodeResources) {
    let storage = &context.facts.storage;
    let hides_homes = context
        .mounts()
        .any(|mount| storage.places.get(&mount.path).is_some_and(|place| place.holds_homes));
    let is_of_cloud = context.node.machine.is_some() || context.node.elastic.is_some();
    let admin = context.cluster.admin.as_ref().filter(|_| is_of_cloud);
    let members = &context.cluster.roster.members;
    let has_outside_people = context.spec.users.outside().is_some();
    if admin.is_none() && !hides_homes && members.is_empty() && !has_outside_people {
        return;
    }
    resources.prepare.push(disposable_directory(ADMIN_KEYS_DIRECTORY, "root", 0o755));
    if let Some(admin) = admin {
        let keys = join(admin.keys.iter().map(|key| format!("{key}\n")), "");
        resources.prepare.push(settings_file(
            &format!("{ADMIN_KEYS_DIRECTORY}/{}", admin.user),
            &keys,
            &[],
        ));
    }
    let mut setting = String::new();
    // Without sshd's own list, ours would replace it. A mount over homes is then refused.
    if let Some(key_files) = &storage.key_files {
        let ours =
            ["%u", "%u.kept", "%u+listed"].map(|name| format!("{ADMIN_KEYS_DIRECTORY}/{name}"));
        // Ours first, so that sshd need not wait for a home whose server is away.
        setting += &format!("AuthorizedKeysFile {} {}\n", ours.join(" "), key_files.join(" "));
    }
    // This holds at once, whatever a cache says and whatever keys they have in their home.
    let locked = members.iter().filter(|member| context.is_locked(member));
    // To sshd, an `@` would begin the client's address, and `?` is any one character.
    let patterns = locked.map(|member| member.name.as_str().replace('@', "?"));
    setting.extend(patterns.map(|pattern| format!("DenyUsers {pattern}\n")));
    if has_outside_people && !context.facts.traits.other_key_command {
        // The admin of a cloud's machine keeps EC2 Instance Connect.
        let exception = join(admin.map(|admin| format!(",!{}", admin.user)), "");
        setting += &format!(
            "Match User *{exception}\n  AuthorizedKeysCommand /usr/bin/sss_ssh_authorizedkeys\n  \
             AuthorizedKeysCommandUser nobody\n"
        );
    }
    resources.prepare.extend([
        settings_file(SSHD_DROP_IN, &setting, &[units::SSHD]),
        service(units::SSHD, ServiceState::Reloaded),
    ]);
}
