//! Text that has been checked to be safe wherever we write it.

use std::{fmt, str::FromStr};

/// Defines a string type whose every value passed `$valid`.
#[macro_export]
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $rule:literal, $valid:expr) => {
        #[doc = concat!("Text that is ", $rule, ".")]
        ///
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                let valid: fn(&str) -> bool = $valid;
                if valid(&text) { Ok(Self(text)) } else { Err(format!("`{text}` is not {}", $rule)) }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                text.to_owned().try_into()
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub use checked_text;

/// A letter or digit, then letters, digits and `others`.
pub fn is_word(text: &str, max_length: usize, others: &str) -> bool {
    text.len() <= max_length
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// As [`is_word`], and any visible character beyond ASCII counts as a letter.
fn is_word_of_any_script(text: &str, max_length: usize, others: &str) -> bool {
    let is_letter = |c: char| !c.is_ascii() && !c.is_whitespace() && !c.is_control();
    text.len() <= max_length && is_word(&text.replace(is_letter, "a"), max_length, others)
}

/// A name of a user or a group. A machine's account in a Windows domain ends in `$`.
pub fn is_account_name(text: &str, others: &str) -> bool {
    let text = text.strip_suffix('$').unwrap_or(text);
    text.len() <= 128 && is_word_of_any_script(text.trim_start_matches('_'), 128, others)
}

fn is_slurm_keyword(text: &str) -> bool {
    ["all", "default"].iter().any(|word| text.eq_ignore_ascii_case(word))
}

fn is_lower_case(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_uppercase())
}

checked_text!(
    /// Slurm lowercases it silently, and its database allows 40 characters.
    ClusterName,
    "a cluster name: use up to 40 lower-case letters, digits, `-` and `_`",
    |text| is_word(text, 40, "-_") && is_lower_case(text)
);
checked_text!(
    /// Random, so that two clusters with one name can be told apart.
    ClusterId,
    "a cluster id",
    |text| text.len() == 32 && text.chars().all(|c| c.is_ascii_hexdigit())
);
checked_text!(
    NodeName,
    "a node name: use up to 63 letters, digits, `-` and `_`, and not `all`, `default` or `localhost`",
    |text| is_word(text, 63, "-_")
        && !is_slurm_keyword(text)
        && !text.eq_ignore_ascii_case("localhost")
);
checked_text!(
    /// What `hostname -s` prints.
    ShortHostName,
    "a host name of letters, digits, `-` and `_`",
    |text| is_word(text, 64, "-_")
);
checked_text!(
    /// A DNS name, an address or an alias from ~/.ssh/config.
    HostName,
    "a host name or address",
    |text| is_word(text, 253, "-_.") || text.parse::<std::net::Ipv6Addr>().is_ok()
);
checked_text!(
    /// Winbind writes a domain's account as `DOMAIN\name`, or with `+`.
    UserName,
    "a user name that can be written here: set `User` for the host in ~/.ssh/config instead",
    |text| is_account_name(text, "-_.@+\\") && !text.ends_with('\\')
);
checked_text!(
    /// One or more `[user@]host[:port]`, separated by commas, as for `ssh -J`.
    Jump,
    "a jump host: write `[user@]host[:port]`, with commas between hops",
    |text| text.split(',').all(|hop| is_word(hop.trim_start_matches('['), 400, "-_.@:[]"))
);
checked_text!(
    PartitionName,
    "a partition name: use up to 63 letters, digits, `-` and `_`, and not `default`",
    |text| is_word(text, 63, "-_") && !text.eq_ignore_ascii_case("default")
);
checked_text!(Feature, "a feature: use up to 63 letters, digits, `-`, `_` and `.`", |text| {
    is_word(text, 63, "-_.")
});
checked_text!(
    /// apt reads a trailing `-` as "remove this".
    PackageName,
    "an apt package name: use lower-case letters, digits, `+`, `-` and `.`, one package per item",
    |text| is_word(text, 200, "+-.") && is_lower_case(text) && !text.ends_with('-')
);
checked_text!(
    /// The `rtx3080` of `--gres=gpu:rtx3080:1`.
    GpuType,
    "a GPU type",
    |text| is_word(text, 63, "_-.")
);
checked_text!(GpuUuid, "a GPU UUID", |text| text.starts_with("GPU-") && is_word(text, 63, "-"));
checked_text!(
    /// A systemd service, without `.service`, or a timer or a socket, with its suffix.
    Unit,
    "a service name",
    |text| is_word(text.strip_suffix(".timer").or(text.strip_suffix(".socket")).unwrap_or(text), 100, "-_")
);
checked_text!(
    /// An absolute path on a host.
    HostPath,
    "an absolute path of letters, digits, `-`, `_`, `.`, `+` and `@`",
    |text| text.len() < 4096
        && text.strip_prefix('/').is_some_and(|rest| {
            // A home and a file of keys are named after an account, which can end in `$`.
            let account = rest.strip_suffix("$+listed").or(rest.strip_suffix('$'));
            let mut parts = account.unwrap_or(rest).split('/');
            parts.all(|part| is_word_of_any_script(part.trim_start_matches(['.', '_']), 200, "-_.+@"))
        })
);
checked_text!(
    /// What a cloud calls one machine. A replacement has the same name and another id.
    MachineId,
    "a machine's id",
    |text| is_word(text, 100, "-_")
);
checked_text!(DiskSerial, "a disk's serial, as `lsblk -do NAME,SERIAL` shows it", |text| {
    is_word(text, 100, "-_.:")
});
checked_text!(FileSystemUuid, "a file system's UUID", |text| is_word(text, 36, "-"));
checked_text!(
    /// A public key's type and its base64, with no comment.
    SshKey,
    "an SSH public key",
    |text| text.split(' ').count() == 2
        && is_word(text, 16_384, " -@.+/=")
        && ssh_key::PublicKey::from_openssh(text).is_ok()
);

checked_text!(LinkKey, "a WireGuard public key", |text| {
    text.len() == 44 && text.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
});

impl ClusterId {
    pub fn random() -> crate::model::finding::Result<Self> {
        Ok(built_in(&hex::encode(crate::model::secret::random::<16>()?)))
    }
}

impl HostPath {
    /// Whether it is `directory`, or lies in it.
    pub fn is_in(&self, directory: impl AsRef<str>) -> bool {
        std::path::Path::new(&self.0).starts_with(directory.as_ref())
    }
}

impl SshKey {
    pub fn from_line(line: &str) -> Result<Self, String> {
        let words = line.trim_start_matches('\u{feff}').split_whitespace();
        join(words.take(2), " ").parse().map_err(|_| {
            "this is not a whole SSH public key; copy the one line of its `.pub` file".to_owned()
        })
    }
}

impl FileSystemUuid {
    /// Known before the disk is formatted, so that one plan can both format and mount it.
    pub fn derived(cluster: &ClusterId, disk: &DiskSerial) -> Self {
        let hex = crate::model::secret::digest(format!("{cluster}{disk}"));
        Self(join([0..8, 8..12, 12..16, 16..20, 20..32].map(|part| &hex[part]), "-"))
    }
}

/// Converts text that is written in our source.
///
/// # Panics
/// If the text is not valid, which the tests of its caller show.
pub fn built_in<T: FromStr<Err = String>>(text: &str) -> T {
    text.parse().unwrap_or_else(|error| panic!("a built-in name is wrong: {error}"))
}

pub fn join<T: fmt::Display>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

pub fn closest<'a>(text: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let text = text.to_lowercase();
    let scored =
        candidates.into_iter().map(|c| (strsim::jaro_winkler(&text, &c.to_lowercase()), c));
    scored.filter(|(score, _)| *score > 0.8).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, c)| c)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_with_a_meaning_to_a_shell_slurm_or_apt_is_refused() {
        for text in ["", "a b", "a\nb", "-oProxyCommand=x", "a;b", "$(x)", "a=b", "a#", "a\u{a0}"] {
            assert!(text.parse::<NodeName>().is_err(), "{text}");
            assert!(text.parse::<HostName>().is_err(), "{text}");
            assert!(text.parse::<UserName>().is_err(), "{text}");
            assert!(text.parse::<Jump>().is_err(), "{text}");
            assert!(text.parse::<PackageName>().is_err(), "{text}");
        }
        assert!("ALL".parse::<NodeName>().is_err());
        assert!("sudo-".parse::<PackageName>().is_err());
        assert!("/etc/../root".parse::<HostPath>().is_err());
        assert!("/".parse::<HostPath>().is_err());
    }

    #[test]
    fn ordinary_names_pass() {
        assert!("g++".parse::<PackageName>().is_ok());
        assert!("2001:db8::1".parse::<HostName>().is_ok());
        assert!("me@gate.example.org:2222,inner".parse::<Jump>().is_ok());
        assert!("all".parse::<PartitionName>().is_ok());
        for name in ["Ann.Lee", "ann@uni.edu", "pc$", "3d", "josé", "李明", "UNI\\ann"] {
            assert!(name.parse::<UserName>().is_ok(), "{name}");
        }
    }

    #[test]
    fn suggests_only_near_words() {
        assert_eq!(closest("partitons", ["packages", "partitions"]), Some("partitions"));
        assert_eq!(closest("zebra", ["packages", "partitions"]), None);
    }
}
