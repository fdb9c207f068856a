//! Reads a backup on this machine, to learn what it is of and to prove that it is whole.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::{self, BufReader, Read, Seek},
    time::SystemTime,
};

use cluster_core::{
    model::secret::{Secret, digest},
    spec::UserDirectory,
};
use cluster_host::stored::{self, Stored};
use cluster_playbook::{cluster::people::GivenIds, features};
use flate2::read::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::record::Record;
use crate::prelude::*;

const TOP: &str = "cluster-backup/";
const MAX_FILE_BYTES: u64 = 64 << 20;
/// munged refuses a shorter key.
pub(crate) const MIN_KEY_BYTES: usize = 32;
const QUEUE: &str = "state/job_state";
/// Begins `job_state` in every supported release. A version, the time and the next job's id follow.
pub(crate) const QUEUE_MAGIC: &[u8] = b"\0\0\0\x11PROTOCOL_VERSION\0";
const QUEUE_HEADER_BYTES: u64 = QUEUE_MAGIC.len() as u64 + 14;

/// The content of `backup.json`.
#[derive(Serialize, Deserialize)]
pub(super) struct Label {
    made: String,
}

impl Stored for Label {
    const NAME: &'static str = "backup";
    const FORMAT: u32 = features::backups::FORMAT;
}

/// What a whole backup holds. Has no `Debug`, because of the key.
pub(crate) struct Contents {
    /// When it was made, in words.
    pub(crate) made: String,
    /// The same in seconds since 1970.
    pub(crate) made_at: u64,
    /// When slurmctld saved the queue. In a backup of an older release, that can be minutes earlier.
    pub(crate) queue_at: u64,
    pub(crate) last_job_id: u32,
    pub(crate) record: Record,
    pub(crate) given_ids: Option<GivenIds>,
    pub(crate) munge_key: Secret,
    pub(crate) has_history: bool,
    pub(crate) has_passwords: bool,
}

/// The name of every entry, and the bytes that the checks need.
#[derive(Default)]
struct Entries {
    names: BTreeSet<String>,
    bytes: BTreeMap<String, Vec<u8>>,
}

impl Entries {
    fn read(file: &File) -> io::Result<Self> {
        let mut archive = tar::Archive::new(MultiGzDecoder::new(BufReader::new(file)));
        let mut all = Self::default();
        let inside = |path: &[u8]| Some(str::from_utf8(path).ok()?.strip_prefix(TOP)?.to_owned());
        for entry in archive.entries()? {
            let entry = entry?;
            let Some(name) = inside(&entry.path_bytes()) else { continue };
            let limit = match name.as_str() {
                queue if queue.starts_with(QUEUE) => QUEUE_HEADER_BYTES,
                small if !small.contains('/') || small.starts_with("sources/") => MAX_FILE_BYTES,
                _ => 0,
            };
            let linked = entry.link_name_bytes().and_then(|it| all.bytes.get(&inside(&it)?));
            let mut bytes = linked.cloned().unwrap_or_default();
            if limit > 0 && !entry.header().entry_type().is_dir() {
                entry.take(limit).read_to_end(&mut bytes)?;
                all.bytes.insert(name.clone(), bytes);
            }
            all.names.insert(name);
        }
        // gzip's checksum comes last.
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(all)
    }

    fn text(&self, name: &str) -> Option<String> {
        self.bytes.get(name).map(|bytes| String::from_utf8_lossy(bytes).into_owned())
    }
}

/// Reads `file`, which is not encrypted, to its end, and rewinds it. Messages call it `name`.
pub(crate) fn inspect(mut file: &File, name: &str) -> Result<Contents> {
    let broken = |why: &str| {
        let message = format!("can't use {name}: it is not a whole backup ({why})");
        Finding::error(Code::SourceUnreadable, message)
    };
    let entries = file.rewind().and_then(|()| Entries::read(file));
    let entries = entries.and_then(|it| file.rewind().map(|()| it));
    let entries = entries.map_err(|error| broken(&error.to_string()))?;
    let lacks = |part: &str| broken(&format!("it has no {part}"));
    let damaged = |part: &'static str| {
        move |finding: Finding| match finding.code {
            Code::NewerFormat => finding,
            _ => broken(&format!("its {part} is damaged")),
        }
    };

    let label = entries.text("backup.json").ok_or_else(|| lacks("backup.json"))?;
    let Label { made } = stored::parse(&label).map_err(damaged("backup.json"))?;
    let record = entries.text("record.json").ok_or_else(|| lacks("record.json"))?;
    let record = Record::parse(&record, entries.text("urls.json").as_deref())
        .map_err(damaged("record.json or urls.json"))?;
    let given_ids = entries.text("people.json").map(|text| stored::parse(&text)).transpose();
    let given_ids = given_ids.map_err(damaged("people.json"))?;
    let munge_key = entries.bytes.get("munge.key").filter(|key| key.len() >= MIN_KEY_BYTES);
    let munge_key = Secret::new(munge_key.ok_or_else(|| lacks("munge key"))?.clone());
    let mut sources =
        entries.bytes.iter().filter_map(|(name, it)| Some((name.strip_prefix("sources/")?, it)));
    if sources.any(|(name, bytes)| !name.starts_with('.') && digest(bytes) != name) {
        return Err(broken("a file that the config refers to is damaged"));
    }

    let spec = record.spec();
    let has_history = entries.names.contains("accounting/ibdata1");
    if !has_history && spec.accounting.is_some() && spec.database_server().is_none() {
        return Err(lacks("job history"));
    }
    let has_passwords = entries.names.contains("directory/data.mdb");
    if !has_passwords && spec.users.directory == UserDirectory::Ldap {
        return Err(lacks("LDAP directory"));
    }

    let made_at = humantime::parse_rfc3339_weak(made.trim_end_matches(" UTC")).ok();
    let made_at = made_at.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
    let made_at = made_at.ok_or_else(|| broken("its backup.json is damaged"))?.as_secs();
    // An older release could take a backup before slurmctld had saved any queue.
    let (queue_at, last_job_id) = match entries.bytes.get(QUEUE) {
        Some(header) => queue_header(header).ok_or_else(|| broken("its queue is damaged"))?,
        None => (made_at, 0),
    };
    Ok(Contents {
        made,
        made_at,
        queue_at,
        last_job_id,
        record,
        given_ids,
        munge_key,
        has_history,
        has_passwords,
    })
}

fn queue_header(bytes: &[u8]) -> Option<(u64, u32)> {
    let (time, rest) = bytes.strip_prefix(QUEUE_MAGIC)?.get(2..)?.split_first_chunk()?;
    Some((u64::from_be_bytes(*time), u32::from_be_bytes(*rest.first_chunk()?).saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn inspected(bytes: &[u8]) -> Result<Contents> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).unwrap();
        inspect(&file, "it")
    }

    #[test]
    fn a_released_backup_is_whole_until_any_part_of_it_changes() {
        for format in ["1", "2"] {
            let mut bytes = fs_err::read(format!("formats/{format}/backup.tar.gz")).unwrap();
            let contents = inspected(&bytes).unwrap_or_else(|it| panic!("{it:?}"));
            assert!(contents.has_history && contents.has_passwords && contents.last_job_id > 0);
            assert!(contents.queue_at.abs_diff(contents.made_at) < 600);
            assert!(inspected(&bytes[..bytes.len() - 1]).is_err());
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            assert!(inspected(&bytes).is_err());
        }
    }
}
