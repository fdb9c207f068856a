//! The operator's own SSH keys, to which a backup is encrypted and with which it is opened.

use std::path::PathBuf;

use cluster_core::spec::{LocalPath, Recipient};

use cluster_playbook::cluster::Safekeeping;

use super::encryption::public_half;
use crate::prelude::*;

const DIRECTORY: &str = "~/.ssh";
const USUAL: [&str; 2] = ["id_ed25519", "id_rsa"];

/// The private keys that age can use: the config's and the usual ones, or else any in `~/.ssh`.
pub(crate) fn files(spec: Option<&Spec>, controller: Option<&Host>) -> Vec<PathBuf> {
    let directory = LocalPath::new(DIRECTORY, "".as_ref()).resolve();
    let of_login = controller.and_then(|it| it.login.identity_file.as_ref());
    let of_config = spec.and_then(|it| it.ssh.connection.identity_file.as_ref());
    let named = of_login.into_iter().chain(of_config).map(LocalPath::resolve);
    let usable = |paths: Vec<PathBuf>| {
        let paths = indexmap::IndexSet::<_>::from_iter(paths).into_iter();
        Vec::from_iter(paths.filter(|path| path.is_file() && public_half(path).is_some()))
    };
    let found = usable(named.chain(USUAL.map(|name| directory.join(name))).collect());
    if !found.is_empty() {
        return found;
    }
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut others = Vec::from_iter(entries.map(|entry| entry.path()));
    others.sort();
    usable(others)
}

/// The keys with which the operator logs in to this machine. One with options is a program's, and does not count.
pub(crate) fn of_logins() -> Vec<Recipient> {
    let path = LocalPath::new(DIRECTORY, "".as_ref()).resolve().join("authorized_keys");
    let text = std::fs::read_to_string(path).unwrap_or_default();
    text.lines().filter(|it| it.starts_with("ssh-")).filter_map(|it| it.parse().ok()).collect()
}

/// What the operator, whose keys are `files`, should know about who can open the backups and the snapshots.
pub(crate) fn doubt(spec: &Spec, kept: &Safekeeping, files: &[PathBuf]) -> Option<Finding> {
    if !Safekeeping::takes_admin_keys(spec) {
        return None;
    }
    if kept.admin_keys.is_empty() {
        let message = "the backups and the snapshots' key are not encrypted, since no admin has had a key that can decrypt: \
            an ed25519 or RSA key in a file, on a machine outside the cluster. Only root on their nodes can read them";
        let remedy = "make a key on your own computer with `ssh-keygen -t ed25519`, and run `cluster up` there; \
            or list a public key in `backups.encrypt_to`";
        return Some(Finding::info(Code::NotProtected, message).remedy(remedy));
    }
    let mut own = files.iter().filter_map(|path| public_half(path));
    (!own.any(|key| kept.admin_keys.iter().any(|it| it.key == key))).then(|| {
        let holders = indexmap::IndexSet::<_>::from_iter(kept.admin_keys.iter().map(|it| &it.holder));
        let message = format!("no key on this machine opens the backups and the snapshots; the keys of {} do", join(holders, ", "));
        Finding::info(Code::NotProtected, message)
            .remedy("your key is added when you next apply a changed config; or list all the admins' keys in `backups.encrypt_to`")
    })
}
