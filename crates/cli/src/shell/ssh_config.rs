//! The entry in the user's SSH config by which an editor reaches their job.

use std::{
    io::{self, ErrorKind, Write},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
};

use cluster_core::{
    model::finding::{Code, Finding, Result},
    sites::transport::JobAccess,
};
use secrecy::ExposeSecret;

use crate::output::Console;

pub(super) const HOST: &str = "cluster-job";
/// A relative path here is taken from ~/.ssh.
const INCLUDE: &str = "Include cluster-job/config";

fn ssh_directory() -> PathBuf {
    std::env::home_dir().unwrap_or_default().join(".ssh")
}

fn failed(error: io::Error) -> Finding {
    Finding::error(
        Code::SshSettings,
        format!("can't write in {}: {error}", ssh_directory().display()),
    )
}

/// Whole or not at all, and for its owner alone.
fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(content)?;
    file.persist(path).map(drop).map_err(Into::into)
}

/// Returns the path of the entry's own file.
pub(super) fn write(port: u16, access: &JobAccess) -> Result<PathBuf> {
    let directory = ssh_directory().join(HOST);
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).map_err(failed)?;
    let path = |name: &str| directory.join(name).display().to_string().replace('%', "%%");
    let entry = format!(
        "# Written by `cluster shell --code`, for as long as that runs.\nHost {HOST}\n  HostName 127.0.0.1\n  Port {port}\n  User {}\n  \
         IdentityFile \"{}\"\n  IdentitiesOnly yes\n  UserKnownHostsFile \"{}\"\n  HostKeyAlias {HOST}\n  ProxyJump none\n  ControlPath none\n",
        access.user,
        path("key"),
        path("known_hosts")
    );
    let known = format!("{HOST} {}\n", access.host_key);
    for (name, text) in
        [("key", access.user_key.expose_secret()), ("known_hosts", &known), ("config", &entry)]
    {
        replace(&directory.join(name), text.as_bytes()).map_err(failed)?;
    }
    Ok(directory.join("config"))
}

/// Has ~/.ssh/config read the entry, if the user agrees. Returns whether it does.
pub(super) async fn include(console: &Console) -> Result<bool> {
    let path = ssh_directory().join("config");
    // It may be a link into the user's dotfiles.
    let path = path.canonicalize().unwrap_or(path);
    let old = match std::fs::read(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        other => other.map_err(failed)?,
    };
    if String::from_utf8_lossy(&old).lines().any(|line| line.trim() == INCLUDE) {
        return Ok(true);
    }
    if !old.is_empty()
        && !console
            .agrees_to(&format!("This puts the line `{INCLUDE}` at the top of ~/.ssh/config."))
            .await
    {
        console.note(&format!("Put the line `{INCLUDE}` at the top of ~/.ssh/config, or pass `--yes` to let `cluster` add it."));
        return Ok(false);
    }
    replace(&path, &[INCLUDE.as_bytes(), b"\n\n", &old].concat()).map_err(failed)?;
    Ok(true)
}
