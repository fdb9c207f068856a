//! Backups in age's format, so that the `age` program opens them too.

use std::{
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
};

use age::{DecryptError, Decryptor, Encryptor, Identity, IdentityFile, ssh};

use crate::{
    model::{
        event::Operator,
        finding::{Code, Finding, Result},
        names::join,
    },
    spec::Recipient,
};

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
) -> Result<File> {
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
    let tried = match keys.is_empty() {
        true => "no private key was found".into(),
        false => format!(
            "it does not open with {}",
            join(keys.iter().map(|(path, _)| path.display()), ", ")
        ),
    };
    Err(Finding::error(Code::SourceUnreadable, format!("the backup is encrypted, and {tried}"))
        .remedy("pass `--identity FILE` with the private key for one of the keys in `backups.encrypt_to`; an SSH agent can't decrypt"))
}

enum Key {
    Open(Vec<Box<dyn Identity>>),
    Locked(ssh::EncryptedKey),
}

fn read_key(path: &Path) -> Option<Key> {
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(MAX_KEY_FILE_BYTES).read_to_end(&mut bytes).ok()?;
    match ssh::Identity::from_buffer(bytes.as_slice(), None) {
        Ok(ssh::Identity::Encrypted(key)) => Some(Key::Locked(key)),
        Ok(key) => Some(Key::Open(vec![Box::new(key)])),
        Err(_) => {
            IdentityFile::from_buffer(bytes.as_slice()).ok()?.into_identities().ok().map(Key::Open)
        }
    }
}

fn unreadable(error: impl std::fmt::Display) -> Finding {
    Finding::error(Code::SourceUnreadable, format!("the backup can't be decrypted: {error}"))
}
