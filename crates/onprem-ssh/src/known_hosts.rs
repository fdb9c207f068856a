//! known_hosts files: plain, hashed, wildcard and negated names, and revoked keys.

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use cluster_core::model::{
    finding::{Code, Finding, Result},
    names::SshKey,
};
use hmac::{Hmac, KeyInit, Mac};
use russh::keys::{
    Algorithm, PublicKey,
    ssh_key::known_hosts::{Entry, HostPatterns, Marker},
};
use wildmatch::WildMatch;

/// What the files say of one host.
#[derive(Default)]
pub(crate) struct KnownKeys {
    /// Each with the file that has it.
    trusted: Vec<(PublicKey, PathBuf)>,
    revoked: Vec<(PublicKey, PathBuf)>,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Verdict<'a> {
    Trusted,
    Unknown,
    Changed(&'a Path),
    Revoked(&'a Path),
}

impl KnownKeys {
    pub(crate) fn read(files: &[PathBuf], name: &str) -> Result<Self> {
        let mut keys = Self::default();
        for file in files {
            match fs_err::read(file) {
                Ok(bytes) => keys.add_lines(&String::from_utf8_lossy(&bytes), file, name),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                // Taking it for empty would turn a changed key into a new one.
                Err(error) => return Err(Finding::error(Code::SshSettings, error.to_string())),
            }
        }
        Ok(keys)
    }

    /// Only `keys`, whatever any file says.
    pub(crate) fn only(keys: &[SshKey]) -> Self {
        let keys = keys.iter().filter_map(|key| PublicKey::from_openssh(key.as_str()).ok());
        Self { trusted: keys.map(|key| (key, PathBuf::new())).collect(), revoked: Vec::new() }
    }

    fn add_lines(&mut self, text: &str, file: &Path, name: &str) {
        let lines = text
            .trim_start_matches('\u{feff}')
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        // Reading a key takes far longer than this, and a file may have thousands.
        let lines = lines.filter(|line| {
            let first = line.split_whitespace().next().unwrap_or_default();
            first.contains(['@', '|', '*', '?']) || first.to_lowercase().contains(name)
        });
        // As in OpenSSH, a line that can't be read is skipped.
        for entry in lines.filter_map(|line| line.parse::<Entry>().ok()) {
            let list = match entry.marker() {
                _ if !matches(entry.host_patterns(), name) => continue,
                None => &mut self.trusted,
                Some(Marker::Revoked) => &mut self.revoked,
                Some(_) => continue,
            };
            list.push((entry.public_key().clone(), file.to_owned()));
        }
    }

    /// A known host that shows a key of another type counts as changed, or an impostor would only
    /// need to pick a type that is not on file.
    pub(crate) fn judge(&self, key: &PublicKey) -> Verdict<'_> {
        let is_it = |(known, _): &&(PublicKey, PathBuf)| known.key_data() == key.key_data();
        if let Some((_, file)) = self.revoked.iter().find(is_it) {
            Verdict::Revoked(file)
        } else if self.trusted.iter().any(|known| is_it(&known)) {
            Verdict::Trusted
        } else {
            self.trusted.first().map_or(Verdict::Unknown, |(_, file)| Verdict::Changed(file))
        }
    }

    pub(crate) fn has_type(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        let mut known = self.trusted.iter().map(|(key, _)| key.algorithm());
        known.any(|known| known == *algorithm || (is_rsa(&known) && is_rsa(algorithm)))
    }

    /// Trusts `key` from now on.
    pub(crate) fn remember(
        &mut self,
        key: PublicKey,
        file: &Path,
        name: &str,
    ) -> std::io::Result<()> {
        file.parent().map(fs_err::create_dir_all).transpose()?;
        let mut known_hosts = fs_err::OpenOptions::new().create(true).append(true).open(file)?;
        let unfinished_line = fs_err::read(file)?.last().is_some_and(|byte| *byte != b'\n');
        let key_text =
            PublicKey::from(key.key_data().clone()).to_openssh().map_err(std::io::Error::other)?;
        let line = format!("{}{name} {key_text}\n", if unfinished_line { "\n" } else { "" });
        known_hosts.write_all(line.as_bytes())?;
        self.trusted.push((key, file.to_owned()));
        Ok(())
    }
}

fn matches(patterns: &HostPatterns, name: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => Hmac::<sha1::Sha1>::new_from_slice(salt)
            .is_ok_and(|mac| mac.chain_update(name).verify_slice(hash).is_ok()),
        HostPatterns::Patterns(patterns) => {
            let fits = |pattern: &str| WildMatch::new(&pattern.to_lowercase()).matches(name);
            let mut negated = patterns.iter().filter_map(|pattern| pattern.strip_prefix('!'));
            patterns.iter().any(|pattern| fits(pattern)) && !negated.any(fits)
        }
    }
}

#[cfg(test)]
mod tests {
    use russh::keys::ssh_key::public::Ed25519PublicKey;

    use super::*;

    fn key(seed: u8) -> PublicKey {
        Ed25519PublicKey([seed; 32]).into()
    }

    /// `A` and `B` stand for two keys. The host shows A.
    fn verdict(text: &str, name: &str) -> String {
        let text = text
            .replace(" A", &format!(" {}", key(1).to_string()))
            .replace(" B\n", &format!(" {}\n", key(2).to_string()));
        let mut keys = KnownKeys::default();
        keys.add_lines(&text, Path::new("f"), name);
        format!("{:?}", keys.judge(&key(1)))
    }

    #[test]
    fn patterns() {
        assert_eq!(verdict("x,GPU?.lab\t A comment\r\n", "gpu1.lab"), "Trusted");
        assert_eq!(verdict("*.lab,!gpu1.lab A", "gpu1.lab"), "Unknown");
        assert_eq!(verdict("gpu1 A", "[gpu1]:2222"), "Unknown");
        assert_eq!(verdict("[gpu1]:2222 A", "[gpu1]:2222"), "Trusted");
        assert_eq!(verdict("#x,gpu1 A\nnonsense", "gpu1"), "Unknown");
    }

    #[test]
    fn changed_stale_and_revoked_keys() {
        assert_eq!(verdict("gpu1 B\n", "gpu1"), "Changed(\"f\")");
        assert_eq!(verdict("gpu1 A\ngpu1 B\n", "gpu1"), "Trusted");
        assert_eq!(verdict("gpu1 A\n@revoked * A", "gpu1"), "Revoked(\"f\")");
        assert_eq!(verdict("@cert-authority * A", "gpu1"), "Unknown");
    }

    #[test]
    fn a_new_key_never_joins_an_unfinished_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), format!("old {}", key(2).to_string())).unwrap();
        KnownKeys::default().remember(key(1), file.path(), "new").unwrap();
        let read = |name| KnownKeys::read(&[file.path().to_owned()], name).unwrap();
        assert_eq!(read("old").judge(&key(2)), Verdict::Trusted);
        assert_eq!(read("new").judge(&key(1)), Verdict::Trusted);
    }
}
