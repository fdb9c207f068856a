//! The operator's own SSH keys, to which a backup is encrypted and with which it is opened.

use std::path::PathBuf;

use cluster_core::spec::LocalPath;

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
