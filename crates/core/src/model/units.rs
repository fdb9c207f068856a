//! Sizes and durations. In the config both need a unit.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// An amount of memory or storage, in the MiB that Slurm counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Size(u64);

impl Size {
    pub const fn from_mib(mib: u64) -> Self {
        Self(mib)
    }

    pub const fn mib(self) -> u64 {
        self.0
    }

    pub const fn gib(self) -> u64 {
        self.0.div_ceil(1024)
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_ascii_lowercase();
        if lower.parse::<f64>().is_ok() {
            return Err(format!("the size `{text}` has no unit: write `{text}GiB` or `{text}MiB`"));
        }
        // Slurm's users write `8G` for 8 GiB.
        let binary = if lower.ends_with(['k', 'm', 'g', 't']) { lower + "ib" } else { lower };
        let size: bytesize::ByteSize =
            binary.parse().map_err(|_| format!("`{text}` is not a size such as `8GiB`"))?;
        Ok(Self(size.as_u64().div_ceil(bytesize::MIB)))
    }
}

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Size> for String {
    fn from(size: Size) -> Self {
        size.to_string()
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}MiB", self.0)
    }
}

/// A partition's time limit. It prints as slurm.conf wants it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(into = "String")]
pub enum TimeLimit {
    Minutes(u32),
    Unlimited,
}

impl FromStr for TimeLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if ["unlimited", "infinite"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
            return Ok(Self::Unlimited);
        }
        if text.parse::<f64>().is_ok() {
            return Err(format!("the time `{text}` has no unit: write `{text}m` or `{text}h`"));
        }
        if text.ends_with('M') {
            return Err(format!("`{text}` could mean months: write a small `m` for minutes"));
        }
        let seconds = slurm_seconds(text)
            .or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs()))
            .ok_or_else(|| format!("`{text}` is not a time such as `30m`, `2d` or `2-00:00:00`"))?;
        // Slurm shows anything longer than a year as INVALID.
        match u32::try_from(seconds.div_ceil(60)) {
            Ok(minutes @ 1..=525_600) => Ok(Self::Minutes(minutes)),
            _ => {
                Err(format!("`{text}` is not between a minute and 365 days; or write `unlimited`"))
            }
        }
    }
}

/// `D-H[:M[:S]]` or `H:M:S`. Slurm's `M:S` is left out because people read it as `H:M`.
fn slurm_seconds(text: &str) -> Option<u64> {
    let number = |text: &str| text.parse::<u32>().ok().map(u64::from);
    let (days, clock, fewest_parts) = match text.split_once('-') {
        Some((days, clock)) => (number(days)?, clock, 1),
        None => (0, text, 3),
    };
    let parts = clock.split(':').map(number).collect::<Option<Vec<_>>>()?;
    let seconds: u64 = parts.iter().zip([3600, 60, 1]).map(|(part, unit)| part * unit).sum();
    (fewest_parts..=3).contains(&parts.len()).then_some(days * 86_400 + seconds)
}

impl From<TimeLimit> for String {
    fn from(limit: TimeLimit) -> Self {
        limit.to_string()
    }
}

impl fmt::Display for TimeLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Minutes(m) => write!(f, "{}-{:02}:{:02}:00", m / 1440, m / 60 % 24, m % 60),
            Self::Unlimited => f.write_str("UNLIMITED"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes() {
        for (text, mib) in [("8GiB", 8192), ("8G", 8192), ("1.5 gib", 1536), ("1GB", 954)] {
            assert_eq!(text.parse(), Ok(Size(mib)), "{text}");
        }
        assert!("8".parse::<Size>().unwrap_err().contains("no unit"));
        assert!("-1GiB".parse::<Size>().is_err());
    }

    #[test]
    fn times() {
        for (text, slurm) in [
            ("30m", "0-00:30:00"),
            ("2-00:00:00", "2-00:00:00"),
            ("36:00:00", "1-12:00:00"),
            ("1-12", "1-12:00:00"),
            ("1h 90s", "0-01:02:00"),
            ("infinite", "UNLIMITED"),
        ] {
            assert_eq!(text.parse::<TimeLimit>().unwrap().to_string(), slurm);
        }
        for text in ["30", "12:00", "0m", "3M", "2y", "soon"] {
            assert!(text.parse::<TimeLimit>().is_err(), "{text}");
        }
    }
}
