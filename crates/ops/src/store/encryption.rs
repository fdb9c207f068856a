//! Backups in age's format, so that the `age` program opens them too.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use age::{DecryptError, Decryptor, Encryptor, Identity, IdentityFile, ssh};
use cluster_core::{model::event::Operator, spec::Recipient};

use crate::prelude::*;

const MAGIC: &[u8] = b"age-encryption.org/";
const MAX_KEY_FILE_BYTES: u64 = 1 << 20;

/// Copies `plain` to `sink`, so that only `keys` can open it.
pub(super) fn encrypt(plain: &mut File, sink: &mut File, keys: &[Recipient]) -> io::Result<()> {
    let keys: Vec<_> = keys.iter().filter_map(Recipient::for_age).collect();
    let encryptor = Encryptor::with_recipients(keys.iter().map(|key| key.as_ref() as _))
        .map_err(io::Error::other)?;
    let mut writer = encryptor.wrap_output(sink)?;
    plain.rewind()?;
    io::copy(plain, &mut writer)?;
    writer.finish().map(drop)
}

/// `file` itself, or if it is encrypted a nameless copy that one of `key_files` has opened.
pub(crate) async fn decrypted(
    mut file: File,
    key_files: &[PathBuf],
    operator: &dyn Operator,
) -> Result<File, Undecrypted> {
    let mut start = Vec::new();
    (&file)
        .take(MAGIC.len() as u64)
        .read_to_end(&mut start)
        .and_then(|_| file.rewind())
        .map_err(unreadable)?;
    if start != MAGIC {
        return Ok(file);
    }
    let mut keys: Vec<_> =
        key_files.iter().filter_map(|path| Some((path, read_key(path)?))).collect();
    // Nobody is asked for a passphrase that is not needed.
    keys.sort_by_key(|(_, key)| matches!(key, Key::Locked(_)));
    for (path, key) in &keys {
        let unlocked;
        let identities: Vec<&dyn Identity> = match key {
            Key::Open(identities) => identities.iter().map(AsRef::as_ref).collect(),
            Key::Locked(key) => {
                let passphrase =
                    operator.ask_passphrase(&format!("Passphrase for {}", path.display())).await;
                let Some(key) = passphrase.and_then(|it| key.decrypt(it).ok()) else { continue };
                unlocked = ssh::Identity::from(key);
                vec![&unlocked]
            }
        };
        file.rewind().map_err(unreadable)?;
        match Decryptor::new(BufReader::new(&file))
            .and_then(|it| it.decrypt(identities.into_iter()))
        {
            Err(DecryptError::NoMatchingKeys | DecryptError::DecryptionFailed) => {}
            Err(error) => return Err(unreadable(error)),
            Ok(mut reader) => {
                let mut plain = tempfile::tempfile().map_err(unreadable)?;
                io::copy(&mut reader, &mut plain)
                    .and_then(|_| plain.rewind())
                    .map_err(unreadable)?;
                return Ok(plain);
            }
        }
    }
    Err(Undecrypted::NoKey(keys.into_iter().map(|(path, _)| path.clone()).collect()))
}

pub(crate) enum Undecrypted {
    /// None of these private keys opens it.
    NoKey(Vec<PathBuf>),
    Damaged(String),
}

impl Undecrypted {
    /// Messages call the backup `name`.
    pub(crate) fn finding(self, name: &str) -> Finding {
        let error = |why: String| {
            Finding::error(Code::SourceUnreadable, format!("can't use {name}: {why}"))
        };
        let tried = match self {
            Self::Damaged(why) => return error(format!("it is not a whole backup ({why})")),
            Self::NoKey(tried) if tried.is_empty() => "no private key was found".into(),
            Self::NoKey(tried) => {
                format!("it does not open with {}", join(tried.iter().map(|it| it.display()), ", "))
            }
        };
        error(format!("it is encrypted, and {tried}"))
            .remedy("pass `--identity FILE` with a private key that it was encrypted for; an SSH agent can't decrypt")
    }
}

/// The public key of the private SSH key at `path`, if age can decrypt with that. Needs no passphrase.
pub(crate) fn public_half(path: &Path) -> Option<Recipient> {
    let identity = ssh::Identity::from_buffer(read_small(path)?.as_slice(), None).ok()?;
    ssh::Recipient::try_from(identity).ok()?.to_string().parse().ok()
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_KEY_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

enum Key {
    Open(Vec<Box<dyn Identity>>),
    Locked(ssh::EncryptedKey),
}

fn read_key(path: &Path) -> Option<Key> {
    let bytes = read_small(path)?;
    match ssh::Identity::from_buffer(bytes.as_slice(), None) {
        Ok(ssh::Identity::Encrypted(key)) => Some(Key::Locked(key)),
        Ok(key) => Some(Key::Open(vec![Box::new(key)])),
        Err(_) => {
            IdentityFile::from_buffer(bytes.as_slice()).ok()?.into_identities().ok().map(Key::Open)
        }
    }
}

fn unreadable(error: impl std::fmt::Display) -> Undecrypted {
    Undecrypted::Damaged(error.to_string())
}
