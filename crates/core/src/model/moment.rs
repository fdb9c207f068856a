//! Dates as people type them.

use std::{str::FromStr, sync::LazyLock};

use jiff::{
    ToSpan,
    civil::{Date, DateTime, Time},
};
use regex_lite::Regex;

const EXAMPLES: &str =
    "write it as `2026-09-01`, `2026-09-01 14:30`, `1 Sep`, `2026-09`, `yesterday` or `7d`";
const DAYS: [&str; 8] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d.%m.%Y", "%d %b %Y", "%b %d %Y", "%d-%b-%Y"];
const EITHER_ORDER: [&str; 4] = ["%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"];
const MONTHS: [&str; 3] = ["%d %Y-%m", "%d %Y/%m", "%d %b %Y"];

/// One end of a period, such as `2026-09-01`, `yesterday` or `7d`. It is in the cluster's time zone, unless it names one.
#[derive(Clone, Debug)]
pub struct Moment(String);

/// The first instant of what was named, and the first one after it.
#[derive(Debug, PartialEq)]
pub struct Bounds {
    pub start: Instant,
    pub end: Instant,
}

/// A point in time that only the cluster can turn into seconds, since it has the clock and the time zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Instant {
    /// Seconds since 1970.
    Exact(i64),
    SecondsAgo(i64),
    /// When the cluster's clocks first show this or a later time. Summer time skips some times, and repeats others.
    Local(DateTime),
}

impl Instant {
    pub fn days_before(self, days: i64) -> Self {
        match self {
            Self::Exact(seconds) => Self::Exact(seconds - days * 86_400),
            Self::SecondsAgo(seconds) => Self::SecondsAgo(seconds + days * 86_400),
            Self::Local(time) => Self::Local(time.saturating_sub(days.days())),
        }
    }
}

/// As `seconds_at` in shell/usage.sh reads it.
impl std::fmt::Display for Instant {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Exact(seconds) => write!(f, "@{seconds}"),
            Self::SecondsAgo(seconds) => write!(f, "-{seconds}"),
            Self::Local(time) => time.strftime("%F %T").fmt(f),
        }
    }
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let moment = Self(text.trim().to_owned());
        moment
            .bounds(jiff::tz::Offset::UTC.to_datetime(jiff::Timestamp::now()).date())
            .map(|_| moment)
    }
}

impl Moment {
    pub fn bounds(&self, today: Date) -> Result<Bounds, String> {
        let instant = |at: Instant| Ok(Bounds { start: at, end: at });
        if let Ok(exact) = self.0.parse::<jiff::Timestamp>() {
            return instant(Instant::Exact(exact.as_second()));
        }
        let text = plain(&self.0);
        if text == "now" {
            return instant(Instant::SecondsAgo(0));
        }
        if let Ok(ago) =
            humantime::parse_duration(text.trim_start_matches('-').trim_end_matches(" ago"))
            && text.contains(char::is_alphabetic)
        {
            return match text.trim_matches(|c: char| c.is_ascii_digit() || "- ".contains(c)) == "m"
            {
                true => Err(format!("`{}` could mean months or minutes; write the word", self.0)),
                false => {
                    instant(Instant::SecondsAgo(ago.as_secs().min(50 * 365 * 86_400).cast_signed()))
                }
            };
        }
        let (day, clock) = match text.rsplit_once(' ').unwrap_or(("today", &text)) {
            (day, clock) if clock.contains(':') => (day, Some(clock)),
            _ => (text.as_str(), None),
        };
        let (first, next) = days(day, today).map_err(|why| format!("`{}` {why}", self.0))?;
        let Some(clock) = clock else {
            return Ok(Bounds {
                start: Instant::Local(first.into()),
                end: Instant::Local(next.into()),
            });
        };
        let time = ["%H:%M", "%H:%M:%S", "%I:%M%p"]
            .iter()
            .find_map(|form| Time::strptime(form, clock).ok());
        let time = time.ok_or_else(|| format!("`{clock}` is not a time of day such as `14:30`"))?;
        instant(Instant::Local(first.to_datetime(time)))
    }
}

/// In lower case and with single spaces. Months have three letters, and days no `th`.
fn plain(text: &str) -> String {
    static RULES: LazyLock<Vec<(Regex, &str)>> = LazyLock::new(|| {
        let rules = [
            (r"[\s,]+", " "),
            (r"(\d)t(\d)", "$1 $2"),
            (r"(\d)(st|nd|rd|th)\b", "$1"),
            (r"(\d) ([ap]m)$", "$1$2"),
            (
                r"\b(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b\.?",
                "$1",
            ),
        ];
        rules
            .into_iter()
            .filter_map(|(shape, with)| Some((Regex::new(shape).ok()?, with)))
            .collect()
    });
    let text = text
        .to_lowercase()
        .replace(['\u{a0}', '\u{3000}'], " ")
        .replace(['\u{2010}', '\u{2013}'], "-");
    RULES.iter().fold(text, |text, (shape, with)| shape.replace_all(&text, *with).into_owned())
}

/// The first day of a day, a month or a year, and the first one after it.
fn days(text: &str, today: Date) -> Result<(Date, Date), String> {
    let read = |text: &str, forms: &[&str]| -> Vec<Date> {
        let dates = forms.iter().filter_map(|form| Date::strptime(form, text).ok());
        dates.filter(|date| (1971..2200).contains(&date.year())).collect()
    };
    let dated = |text: &str| {
        let day = read(text, &DAYS).pop().map(|it| (it, 1.day()));
        let month = || read(&format!("1 {text}"), &MONTHS).pop().map(|it| (it, 1.month()));
        day.or_else(month)
            .or_else(|| read(&format!("{text}-1-1"), &DAYS[..1]).pop().map(|it| (it, 1.year())))
    };
    // With no year, it is the latest one that is not far ahead.
    let undated = || {
        let years = [1, 0, -1].map(|offset| today.year() + offset);
        let mut found = years.iter().filter_map(|year| dated(&format!("{text} {year}")));
        found.find(|(first, _)| *first < today.saturating_add(14.days()))
    };
    let mut either = read(text, &EITHER_ORDER);
    either.dedup();
    let (first, length) = match (text, either.as_slice()) {
        ("today", _) => (today, 1.day()),
        ("yesterday", _) => (today.saturating_sub(1.day()), 1.day()),
        ("tomorrow", _) => (today.saturating_add(1.day()), 1.day()),
        ("this month", _) => (today.first_of_month(), 1.month()),
        ("last month", _) => (today.first_of_month().saturating_sub(1.month()), 1.month()),
        (_, [one, other]) => {
            return Err(format!("could be {one} or {other}; write it in that form"));
        }
        (_, [only]) => (*only, 1.day()),
        _ => dated(text).or_else(undated).filter(|_| !text.is_empty()).ok_or_else(|| {
            match text.split('-').count() == 3 && text.find('-') == Some(4) {
                true => "is not a date that exists, from 1971 on".to_owned(),
                false => format!("is not a date that exists, or not in a known form; {EXAMPLES}"),
            }
        })?,
    };
    Ok((first, first.saturating_add(length)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let bounds = Moment(text.into()).bounds(jiff::civil::date(2026, 3, 10));
        bounds.map_or_else(
            |why| why,
            |it| format!("{} to {}", it.start, it.end).replace(" 00:00:00", ""),
        )
    }

    #[test]
    fn a_day_is_the_same_however_it_is_typed() {
        for text in [
            "2026-02-13",
            "2026-2-13",
            "2026/02/13",
            "20260213",
            "13.2.2026",
            "13 Feb 2026",
            "February 13th, 2026",
            "13-FEB-2026",
            "13/2/2026",
            "2/13/2026",
            "Feb. 13",
            "13\u{a0}february",
        ] {
            assert_eq!(read(text), "2026-02-13 to 2026-02-14", "{text}");
        }
    }

    #[test]
    fn other_moments() {
        for (text, expected) in [
            ("2025-12", "2025-12-01 to 2026-01-01"),
            ("Sept", "2025-09-01 to 2025-10-01"),
            ("2025", "2025-01-01 to 2026-01-01"),
            ("last month", "2026-02-01 to 2026-03-01"),
            ("yesterday", "2026-03-09 to 2026-03-10"),
            ("2026-02-13T14:30", "2026-02-13 14:30:00 to 2026-02-13 14:30:00"),
            ("2:30 PM", "2026-03-10 14:30:00 to 2026-03-10 14:30:00"),
            ("1970-01-02T00:00:00Z", "@86400 to @86400"),
            ("2 days ago", "-172800 to -172800"),
        ] {
            assert_eq!(read(text), expected, "{text}");
        }
    }

    #[test]
    fn a_doubtful_date_is_refused_with_the_reason() {
        for (text, reason) in [
            ("03/04/2026", "could be 2026-04-03 or 2026-03-04"),
            ("2026-02-30", "not a date that exists"),
            ("1/2/26", "not in a known form"),
            ("3m", "months or minutes"),
            ("today 25:00", "not a time of day"),
            ("", "not in a known form"),
        ] {
            assert!(read(text).contains(reason), "{text}: {}", read(text));
        }
    }
}
