//! Admins' keys, kept where no mount can hide them.

use super::{Context, Play, settings_file};
use crate::{
    names::{fixed, join},
    provider::{ADMIN_KEYS_DIRECTORY, SSHD_DROP_IN},
    resource::{Access, Directory, Resource, Service, ServiceState},
};

pub(super) fn add(context: &Context, play: &mut Play) {
    let storage = &context.facts.storage;
    let hides_homes = context
        .mounts()
        .any(|mount| storage.places.get(&mount.path).is_some_and(|place| place.holds_homes));
    let admin = context.cluster.admin.as_ref();
    if admin.is_none() && !hides_homes {
        return;
    }
    play.prepare.push(Resource::Directory(Directory {
        path: fixed(ADMIN_KEYS_DIRECTORY),
        access: Access::ROOT_EXECUTABLE,
        disposable: true,
    }));
    if let Some(admin) = admin {
        let keys = join(admin.keys.iter().map(|key| format!("{key}\n")), "");
        play.prepare.push(settings_file(
            &format!("{ADMIN_KEYS_DIRECTORY}/{}", admin.user),
            &keys,
            &[],
        ));
    }
    // Without sshd's own list, ours would replace it. A mount over homes is then refused.
    let Some(key_files) = &storage.key_files else { return };
    // Ours first, so that sshd need not wait for a home whose server is away.
    let setting = format!(
        "AuthorizedKeysFile {ADMIN_KEYS_DIRECTORY}/%u {ADMIN_KEYS_DIRECTORY}/%u.kept {}\n",
        key_files.join(" ")
    );
    play.prepare.extend([
        settings_file(SSHD_DROP_IN, &setting, &["ssh"]),
        Resource::Service(Service { unit: fixed("ssh"), state: ServiceState::Reloaded }),
    ]);
}
