//! The `lustre` section of a share.

use serde::Serialize;

use super::{FileSystemId, keywords};
use crate::model::{
    names::{checked_text, is_word},
    units::Size,
};

keywords!(
    /// Whether FSx keeps a second copy of the files.
    #[derive(Default)]
    LustreType { #[default] Persistent = "persistent", Scratch = "scratch" }
);

checked_text!(
    S3Directory,
    "a bucket or a directory in one, such as `s3://datasets/images`",
    |text| {
        text.strip_prefix("s3://").is_some_and(|rest| {
            let (bucket, keys) = rest.split_once('/').unwrap_or((rest, ""));
            is_word(bucket, 63, "-.")
                && keys.len() <= 1024
                && !keys.contains(|c: char| c.is_control() || "*?$".contains(c))
        })
    }
);
checked_text!(LustrePath, "a directory of the file system, such as `/` or `/images`", |text| {
    text == "/" || text.parse::<crate::model::names::HostPath>().is_ok()
});
checked_text!(
    /// As `mount` takes it.
    LustreLocation,
    "a Lustre file system such as `10.0.0.5@tcp:/abcdefgh`",
    |text| text.split_once("@tcp:/").is_some_and(|(host, name)| is_word(host, 253, "-.") && is_word(name, 8, "-_"))
);

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Lustre {
    /// A file system that is only borrowed. Then nothing else is set.
    pub id: Option<FileSystemId>,
    pub size: Option<Size>,
    #[serde(rename = "type")]
    pub kind: Option<LustreType>,
    /// For a persistent one, its MB a second for each TiB.
    pub throughput: Option<u16>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compression: bool,
    /// The directories that show what is in S3.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub s3: Vec<S3Link>,
}

/// A directory of a Lustre file system that follows one in S3.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct S3Link {
    /// The bucket, or a directory in it.
    pub url: S3Directory,
    /// Where in the file system it shows.
    pub path: LustrePath,
    /// Whether new and changed files are written back to S3.
    pub export: bool,
    /// Whether objects that are added or changed later show too.
    #[serde(skip_serializing_if = "Clone::clone")]
    pub auto_import: bool,
}

impl S3Directory {
    pub fn bucket(&self) -> &str {
        self.as_str().split('/').nth(2).unwrap_or_default()
    }
}

impl Lustre {
    /// The choices for [`Self::throughput`]. The first is the default.
    pub const THROUGHPUTS: [u16; 4] = [125, 250, 500, 1000];

    /// The smallest size that FSx sells which has room for `gib`.
    pub(super) fn size_for(gib: u64) -> u64 {
        if gib <= 1200 { 1200 } else { gib.next_multiple_of(2400) }
    }
}
