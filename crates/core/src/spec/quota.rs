//! The key `quota`, which a share, a person and `users` can have.

use std::str::FromStr;

use serde::{Serialize, Serializer};

use super::Spec;
use crate::model::units::Size;

/// No disk has more.
const MOST: Size = Size::from_mib(1 << 36);

/// What one person may have on a disk. With no such key, the limit follows the free space.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Quota {
    None,
    Fixed(Size),
}

impl Quota {
    pub fn size(self) -> Option<Size> {
        match self {
            Self::None => None,
            Self::Fixed(size) => Some(size),
        }
    }
}

impl FromStr for Quota {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if ["none", "false"].iter().any(|it| text.eq_ignore_ascii_case(it)) {
            return Ok(Self::None);
        }
        if text == "0" {
            return Err("a quota of `0` allows no file; for no limit, write `none`".into());
        }
        match text.parse::<Size>().map_err(|why| format!("{why}; for no limit, write `none`"))? {
            size if size.mib() == 0 => {
                Err(format!("a quota of `{text}` allows no file; for no limit, write `none`"))
            }
            size if size > MOST => {
                Err(format!("no disk holds `{text}`; for no limit, write `none`"))
            }
            size => Ok(Self::Fixed(size)),
        }
    }
}

impl Serialize for Quota {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::None => serializer.serialize_str("none"),
            Self::Fixed(size) => size.serialize(serializer),
        }
    }
}

impl Spec {
    pub fn has_fixed_quota(&self) -> bool {
        let people = self.users.accounts.values().map(|it| it.quota);
        let all = self.storage.values().map(|it| it.quota).chain(people).chain([self.users.quota]);
        all.flatten().any(|it| it.size().is_some())
    }
}
