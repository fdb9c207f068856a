//! Reads and downloads what the config refers to. That happens on the operator's machine, so
//! `plan` sees a change behind a URL, and no node needs credentials or a way out.

use std::{
    collections::{BTreeSet, HashMap},
    io::Read,
    path::Path,
    sync::Arc,
};

use async_trait::async_trait;
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use futures::{StreamExt, stream};
use indexmap::IndexMap;
use secrecy::SecretString;

use crate::{
    model::{
        finding::{Code, Finding, Level, Result},
        names::SshKey,
    },
    spec::{HttpsUrl, KeySource, LocalPath, Location, Person, PersonKey, S3Url, SecretArn, Spec},
};

pub const MAX_FILE_BYTES: usize = 8 << 20;
const MAX_TOTAL_BYTES: usize = 64 << 20;
const DOWNLOADS_AT_ONCE: usize = 8;

/// The way to what is not on the operator's machine. A download may stop once it has more than
/// [`MAX_FILE_BYTES`].
#[async_trait]
pub trait Fetcher: Send + Sync {
    async fn https(&self, url: &HttpsUrl) -> Result<Vec<u8>>;

    async fn s3(&self, url: &S3Url) -> Result<Vec<u8>>;

    async fn secret(&self, arn: &SecretArn) -> Result<SecretString>;
}

#[derive(Debug, Default)]
pub struct Materials(HashMap<Location, Arc<[u8]>>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Purpose {
    Hook,
    File,
    Keys,
    Certificates,
}

/// What is wrong with the local files that `spec` names. One that is missing only gets a warning,
/// since a config can be checked where they are not.
pub async fn check(spec: &Spec) -> Vec<Finding> {
    let (_, mut findings) = Materials::gather(spec, None, &Materials::default()).await;
    findings.retain(|finding| finding.code != Code::DownloadFailed);
    for finding in findings.iter_mut().filter(|finding| finding.code == Code::SourceUnreadable) {
        finding.level = Level::Warning;
    }
    findings
}

impl Materials {
    /// What `known` has is not read again.
    pub async fn gather(
        spec: &Spec,
        fetcher: Option<&dyn Fetcher>,
        known: &Self,
    ) -> (Self, Vec<Finding>) {
        let fetches = stream::iter(wanted(spec)).map(async |(location, purposes)| {
            let bytes = match known.0.get(&location) {
                Some(bytes) => Ok(bytes.to_vec()),
                None => fetch(&location, fetcher).await,
            };
            (location, purposes, bytes)
        });
        let mut fetches = std::pin::pin!(fetches.buffered(DOWNLOADS_AT_ONCE));
        let (mut materials, mut findings, mut total) = (Self::default(), Vec::new(), 0);
        while let Some((location, purposes, bytes)) = fetches.next().await {
            let Ok(bytes) = bytes.map_err(|finding| findings.push(finding)) else { continue };
            total += bytes.len();
            if bytes.len() > MAX_FILE_BYTES || total > MAX_TOTAL_BYTES {
                let (each, all) = (MAX_FILE_BYTES >> 20, MAX_TOTAL_BYTES >> 20);
                let message = format!(
                    "{location} is too large: a file can have {each} MiB, and all files together {all} MiB"
                );
                findings.push(
                    Finding::error(Code::UnfitContent, message)
                        .remedy("download the file in a hook instead"),
                );
                break;
            }
            findings
                .extend(purposes.iter().filter_map(|purpose| judge(&location, *purpose, &bytes)));
            materials.0.insert(location, bytes.into());
        }
        (materials, findings)
    }

    pub fn insert(&mut self, path: LocalPath, bytes: Vec<u8>) {
        self.0.insert(Location::Path(path), bytes.into());
    }

    pub fn paths(spec: &Spec) -> impl Iterator<Item = LocalPath> {
        wanted(spec).into_keys().filter_map(|location| match location {
            Location::Path(path) => Some(path),
            _ => None,
        })
    }

    /// For the steward, which can't reach the operator's files.
    pub fn stored(&self, spec: &Spec) -> Vec<u8> {
        let entries =
            wanted(spec).into_keys().map(|it| (stored_name(&it), BASE64.encode(self.get(&it))));
        serde_json::json!(entries.collect::<IndexMap<_, _>>()).to_string().into_bytes()
    }

    /// `None` if `stored` was made for another config.
    pub fn from_stored(spec: &Spec, stored: &[u8]) -> Option<Self> {
        let stored: HashMap<String, String> = serde_json::from_slice(stored).ok()?;
        let entry = |location| {
            let bytes = BASE64.decode(stored.get(&stored_name(&location))?).ok()?;
            Some((location, bytes.into()))
        };
        wanted(spec).into_keys().map(entry).collect::<Option<_>>().map(Self)
    }

    /// Empty for what was not gathered; a run stops before it would use that.
    pub fn get(&self, location: &Location) -> Arc<[u8]> {
        self.0.get(location).cloned().unwrap_or_default()
    }

    pub fn keys(&self, source: &PersonKey) -> Vec<SshKey> {
        let location = match source {
            PersonKey::Local(KeySource::Key(key)) => return vec![key.clone()],
            PersonKey::Local(KeySource::File(path)) => Location::Path(path.clone()),
            PersonKey::Url(url) => Location::Https(url.clone()),
        };
        keys(&self.get(&location)).unwrap_or_default()
    }
}

fn stored_name(location: &Location) -> String {
    serde_json::json!(location).to_string()
}

fn wanted(spec: &Spec) -> IndexMap<Location, BTreeSet<Purpose>> {
    let mut wanted = IndexMap::<_, BTreeSet<_>>::new();
    let mut want = |location, purpose| wanted.entry(location).or_default().extend([purpose]);
    spec.hooks.all().for_each(|hook| want(hook.script.clone(), Purpose::Hook));
    spec.files.values().for_each(|file| want(file.source.clone(), Purpose::File));
    let unlocked = spec.users.accounts.values().filter(|person| !person.locked);
    for url in unlocked.clone().flat_map(Person::key_urls) {
        want(Location::Https(url.clone()), Purpose::Keys);
    }
    for source in unlocked.flat_map(Person::local_keys) {
        if let KeySource::File(path) = source {
            want(Location::Path(path.clone()), Purpose::Keys);
        }
    }
    spec.authorities().for_each(|location| want(location, Purpose::Certificates));
    wanted
}

async fn fetch(location: &Location, fetcher: Option<&dyn Fetcher>) -> Result<Vec<u8>> {
    let download = match (location, fetcher) {
        (Location::Path(path), _) => return read(&path.resolve()),
        (Location::Https(url), Some(fetcher)) => fetcher.https(url).await,
        (Location::S3(url), Some(fetcher)) => fetcher.s3(url).await,
        (_, None) => Err(Finding::error(Code::DownloadFailed, "this program can't download files")),
    };
    download.map_err(|cause| Finding {
        message: format!("can't download {location}: {}", cause.message),
        code: Code::DownloadFailed,
        ..cause
    })
}

/// Stops just past the limit.
pub fn read(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = MAX_FILE_BYTES as u64 + 1;
    let read = std::fs::File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|error| {
        Finding::error(Code::SourceUnreadable, format!("can't read {}: {error}", path.display()))
            .remedy("a relative path is taken from the config's directory")
    })
}

fn keys(bytes: &[u8]) -> std::result::Result<Vec<SshKey>, String> {
    let text = String::from_utf8_lossy(bytes);
    if text.contains("PRIVATE KEY") {
        return Err("is a private key; name the `.pub` file".into());
    }
    if text.trim_start().starts_with('<') {
        return Err(
            "is a web page; GitHub has a person's keys at https://github.com/NAME.keys".into()
        );
    }
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let keys = lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(
        |(line, number)| {
            SshKey::from_line(line).map_err(|_| {
                format!("has no public key in line {number}, or not as `ssh-keygen` writes one")
            })
        },
    );
    let keys: Vec<_> = keys.collect::<std::result::Result<_, _>>()?;
    if keys.is_empty() { Err("holds no key".into()) } else { Ok(keys) }
}

fn judge(location: &Location, purpose: Purpose, bytes: &[u8]) -> Option<Finding> {
    let unfit =
        |level, what: &str| Finding::new(level, Code::UnfitContent, format!("{location} {what}"));
    let text = String::from_utf8_lossy(bytes);
    let is_script = text.trim_start_matches('\u{feff}').starts_with("#!");
    let level = match purpose {
        Purpose::Keys => return keys(bytes).err().map(|why| unfit(Level::Error, &why)),
        Purpose::Certificates
            if text.contains("-----BEGIN CERTIFICATE-----") && !text.contains("PRIVATE KEY") =>
        {
            return None;
        }
        Purpose::Certificates => {
            return Some(unfit(
                Level::Error,
                "must hold certificates in the PEM format, and no key",
            ));
        }
        Purpose::File if !is_script => return None,
        Purpose::File => Level::Warning,
        Purpose::Hook => Level::Error,
    };
    let start: String = text.trim_start().chars().take(14).collect::<String>().to_lowercase();
    // An installer can be a script with an archive after it.
    let lines = if bytes.contains(&0) { text.split_inclusive('\n').next()? } else { &text };
    let (what, remedy) = if bytes.starts_with(b"\x7fELF") {
        return None;
    } else if bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff") {
        ("is saved as UTF-16", "save it as UTF-8, with LF line ends")
    } else if start.starts_with("<!doctype html") || start.starts_with("<html") {
        ("is a web page, not a script", "use the link to the raw file")
    } else if lines.contains("\r\n") {
        (
            "has CRLF (Windows) line ends, which no shell reads",
            "save it with LF line ends, or run `dos2unix` on it",
        )
    } else if text.starts_with('\u{feff}') {
        (
            "begins with a byte order mark, which hides its first line",
            "save it as UTF-8 without a BOM",
        )
    } else {
        return None;
    };
    Some(unfit(level, what).remedy(remedy))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::names::built_in;

    #[test]
    fn a_script_that_can_not_run_is_named_with_its_cause() {
        let location = Location::Https(built_in("https://example.org/a.sh?token=secret"));
        let verdict = |purpose, bytes: &[u8]| judge(&location, purpose, bytes).map(|it| it.message);
        for (bytes, cause) in [
            (b"#!/bin/sh\ntrue\r\n".as_slice(), "has CRLF"),
            (b"\xef\xbb\xbf#!/bin/sh\n", "begins with a byte order mark"),
            (b"\xff\xfe#\0!\0", "is saved as UTF-16"),
            (b"\n\n<!DOCTYPE html>\r\n", "is a web page"),
        ] {
            let message = verdict(Purpose::Hook, bytes).unwrap();
            assert!(message.starts_with(&format!("https://example.org/a.sh {cause}")), "{message}");
        }
        assert_eq!(verdict(Purpose::Hook, b"#!/bin/sh\nexit\n\x1f\x8b\0\r\n"), None);
        assert_eq!(verdict(Purpose::File, b"a,b\r\n"), None);
        assert!(verdict(Purpose::File, b"#!/bin/sh\r\n").is_some());
    }

    #[test]
    fn a_file_of_keys_is_read_as_people_save_it() {
        let key = crate::fixtures::SSH_KEY;
        let saved = format!("\u{feff}# laptop\r\n{key} me@laptop\r\n\r\n  {key}");
        assert_eq!(keys(saved.as_bytes()), Ok(vec![built_in(key), built_in(key)]));
        assert!(keys(format!("{key}\n{}", &key[..40]).as_bytes()).unwrap_err().contains("line 2"));
        assert!(keys(format!("from=\"a\" {key}").as_bytes()).is_err());
        assert!(keys(b"").is_err());
    }
}
