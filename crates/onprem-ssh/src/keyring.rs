//! Reads and makes the keys that a cloud's machines are launched with.

use std::{io::Write, os::unix::fs::DirBuilderExt, path::Path};

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::SshKey,
    },
    sites::provider::Keyring,
};
use russh::keys::{
    self, PrivateKey, PublicKey,
    ssh_key::{LineEnding, private::Ed25519Keypair},
};
use secrecy::{ExposeSecret, SecretString};

pub struct KeyFiles;

fn unusable(why: impl std::fmt::Display) -> Finding {
    Finding::error(Code::SshSettings, why.to_string())
}

fn line(key: &PublicKey) -> Result<SshKey> {
    SshKey::from_line(&key.to_openssh().map_err(unusable)?).map_err(unusable)
}

impl Keyring for KeyFiles {
    fn public_key(&self, file: &Path) -> Result<SshKey> {
        let text = fs_err::read_to_string(file).map_err(unusable)?;
        if let Ok(key) = SshKey::from_line(&text) {
            return Ok(key);
        }
        // The `.pem` files that AWS hands out come with no public half.
        let in_pem = || Some(keys::load_secret_key(file, None).ok()?.public_key().clone());
        let key = crate::auth::public_half(file).or_else(in_pem);
        line(&key.ok_or_else(|| unusable(format!("{} holds no SSH key", file.display())))?)
    }

    fn make_key(&self, file: &Path) -> Result<SshKey> {
        let (private, public) = self.throwaway_key()?;
        let write = || {
            let directory = file.parent().unwrap_or(Path::new("."));
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            // Only its owner can read it, and it appears whole or not at all.
            let mut staged = tempfile::NamedTempFile::new_in(directory)?;
            staged.write_all(private.expose_secret().as_bytes())?;
            staged.as_file().sync_all()?;
            staged.persist_noclobber(file)?;
            fs_err::write(file.with_added_extension("pub"), format!("{public}\n"))
        };
        write().map_err(|error| unusable(format!("can't write {}: {error}", file.display())))?;
        Ok(public)
    }

    fn throwaway_key(&self) -> Result<(SecretString, SshKey)> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(unusable)?;
        let key = PrivateKey::from(Ed25519Keypair::from_seed(&seed));
        let private = key.to_openssh(LineEnding::LF).map_err(unusable)?;
        Ok((private.as_str().into(), line(key.public_key())?))
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_made_key_is_private_reads_back_and_replaces_nothing() {
        let home = tempfile::tempdir().unwrap();
        let file = home.path().join(".ssh/cluster-work");
        let key = KeyFiles.make_key(&file).unwrap();
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert!(KeyFiles.make_key(&file).is_err());
        assert_eq!(KeyFiles.public_key(&file), Ok(key.clone()));
        assert_eq!(KeyFiles.public_key(&file.with_added_extension("pub")), Ok(key));
    }
}
