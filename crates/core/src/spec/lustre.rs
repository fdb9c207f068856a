//! The `lustre` section of a share.

use std::path::Path;

use serde::Serialize;

use super::{
    FileSystemId, keywords,
    read::{Entry, Node, Reader, Value, items},
};
use crate::model::{
    names::{built_in, checked_text, is_word, join},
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

/// FSx's own limit.
const MAX_LINKS: usize = 8;

pub(super) fn read(reader: &mut Reader, entry: &Entry) -> Lustre {
    let reported = reader.findings.len();
    let lustre = reader.section(Some(entry.value), |reader, keys| Lustre {
        id: reader.parse(keys.get("id")),
        size: reader.parse_with(keys.get("size"), size),
        kind: reader.parse(keys.get("type")),
        throughput: reader.parse_with(keys.get("throughput"), throughput),
        compression: reader.flag(keys.get("compression")),
        s3: items(keys.get("s3")).iter().filter_map(|it| link(reader, it)).collect(),
    });
    let overlap = |(index, one): (usize, &S3Link)| {
        let nested = |a: &str, b: &str| Path::new(a).starts_with(b) || Path::new(b).starts_with(a);
        lustre.s3[..index].iter().any(|it| {
            nested(it.path.as_str(), one.path.as_str()) || nested(it.url.as_str(), one.url.as_str())
        })
    };
    let mistake = match &lustre {
        _ if reader.findings.len() > reported => return lustre,
        Lustre { id: Some(id), .. }
            if lustre != Lustre { id: Some(id.clone()), ..Lustre::default() } =>
        {
            "a file system named by `id` is used as it is, so it takes no other key".into()
        }
        Lustre { id: None, size: None, .. } => "`lustre` needs a `size` or an `id`".into(),
        Lustre { kind: Some(LustreType::Scratch), throughput: Some(_), .. } => {
            "only `persistent` takes `throughput`".into()
        }
        Lustre { s3, .. } if s3.len() > MAX_LINKS => {
            format!("a file system can have at most {MAX_LINKS} links to S3")
        }
        Lustre { s3, .. } if s3.iter().enumerate().any(overlap) => {
            "two links to S3 overlap; give each a `path` and a `url` that is not inside another's"
                .into()
        }
        _ => return lustre,
    };
    reader.invalid(entry.key_node, mistake);
    lustre
}

fn size(text: &str) -> Result<Size, String> {
    let gib = text.parse::<Size>()?.gib();
    match Lustre::size_for(gib) {
        sold if sold == gib => Ok(Size::from_mib(gib << 10)),
        sold => Err(format!(
            "a Lustre file system has 1200GiB or a multiple of 2400GiB; the next size above `{text}` is {sold}GiB"
        )),
    }
}

fn throughput(text: &str) -> Result<u16, String> {
    let known = text.parse().ok().filter(|it| Lustre::THROUGHPUTS.contains(it));
    known.ok_or_else(|| format!("`{text}` is not one of {}", join(Lustre::THROUGHPUTS, ", ")))
}

fn link(reader: &mut Reader, node: &Node) -> Option<S3Link> {
    let url = |text: &str| text.trim_end_matches('/').parse();
    if !matches!(node.value, Value::Map(_)) {
        return Some(S3Link {
            url: reader.parse_with(Some(node), url)?,
            path: built_in("/"),
            export: false,
            auto_import: true,
        });
    }
    reader.section(Some(node), |reader, keys| {
        let given = reader.required(node, keys, "url", "url: s3://datasets");
        let path = reader
            .parse_with(keys.get("path"), |text| format!("/{}", text.trim_matches('/')).parse());
        let export = reader.flag(keys.get("export"));
        let auto_import = keys.get("auto_import").is_none_or(|it| reader.flag(Some(it)));
        Some(S3Link {
            url: reader.parse_with(given, url)?,
            path: path.unwrap_or_else(|| built_in("/")),
            export,
            auto_import,
        })
    })
}
