//! Amounts of money, prices by time, and the calendar months that budgets are for.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Range, Sub, SubAssign},
    str::FromStr,
};

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use serde::{Deserialize, Serialize, Serializer};

const MILLION: i64 = 1_000_000;
const CENT: i64 = 10_000;
/// The month by which clouds quote their prices.
const USUAL_MONTH_HOURS: u64 = 730;
const LONGEST_MONTH_HOURS: u64 = 31 * 24;

/// An amount in whole millionths of a US dollar. It is stored as that whole number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Money(i64);

/// What something costs for as long as it exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rate {
    hourly: Money,
    /// For a calendar month of any length, as disks are billed.
    monthly: Money,
}

/// A calendar month, by UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Month {
    /// In seconds since 1970, like `end`.
    start: u64,
    end: u64,
}

impl Money {
    pub const ZERO: Self = Self(0);

    pub const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub const fn micros(self) -> i64 {
        self.0
    }

    pub fn dollars(self) -> f64 {
        self.0 as f64 / MILLION as f64
    }

    pub fn scaled(self, part: u64, whole: u64) -> Self {
        let exact = i128::from(self.0) * i128::from(part) / i128::from(whole.max(1));
        Self(exact.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }

    /// The amount with four decimals, as prices by the hour are written.
    pub fn precise(self) -> String {
        self.written(4)
    }

    /// Each of `amounts` in whole cents, so that they add up to their rounded sum.
    pub fn in_cents(amounts: &[Self]) -> Vec<Self> {
        let mut rounded: Vec<_> = amounts.iter().map(|it| it.0.div_euclid(CENT)).collect();
        let total = (amounts.iter().copied().sum::<Self>() + Self(CENT / 2)).0.div_euclid(CENT);
        let missing = usize::try_from(total - rounded.iter().sum::<i64>()).unwrap_or(0);
        let mut order = Vec::from_iter(0..amounts.len());
        order.sort_by_key(|index| -amounts[*index].0.rem_euclid(CENT));
        order.into_iter().take(missing).for_each(|index| rounded[index] += 1);
        rounded.into_iter().map(|cents| Self(cents.saturating_mul(CENT))).collect()
    }

    fn written(self, decimals: u32) -> String {
        let (unit, scale) = (10_u64.pow(6 - decimals), 10_u64.pow(decimals));
        let rounded = (self.0.unsigned_abs() + unit / 2) / unit;
        let sign = if self.0 < 0 && rounded > 0 { "-" } else { "" };
        format!("{sign}${}.{:02$}", rounded / scale, rounded % scale, decimals as usize)
    }

    /// Writes the amount in dollars, as reports have it.
    pub fn in_report<S: Serializer>(
        amount: &(impl Into<Option<Self>> + Copy),
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        (*amount).into().map(Self::dollars).serialize(serializer)
    }

    /// The exact amount in dollars, as a config has it.
    pub fn in_config(self) -> serde_json::Value {
        match self.0 % MILLION {
            0 => (self.0 / MILLION).into(),
            _ => self.written(6).trim_start_matches('$').trim_end_matches('0').into(),
        }
    }
}

/// Reads dollars, as in `500` or `$0.80`. A part of a millionth is rounded up.
impl FromStr for Money {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.strip_prefix('$').unwrap_or(text);
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits = format!("{whole}{fraction}");
        if digits.is_empty() || !digits.bytes().all(|it| it.is_ascii_digit()) {
            return Err(format!(
                "`{text}` is not an amount of US dollars; write only digits and a point, as in `1500` or `0.80`"
            ));
        }
        let (kept, rest) = fraction.split_at(fraction.len().min(6));
        let micros = format!("{whole}{kept:0<6}").parse::<i64>().ok();
        let micros = micros.filter(|it| *it <= 1000 * MILLION * MILLION);
        let micros = micros.ok_or_else(|| format!("`{text}` is more than a billion dollars"))?;
        Ok(Self(micros + i64::from(rest.bytes().any(|it| it != b'0'))))
    }
}

/// In dollars and cents, as in `$12.30`.
impl fmt::Display for Money {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.written(2))
    }
}

impl Add for Money {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sub for Money {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl AddAssign for Money {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Money {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl Sum for Money {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, Add::add)
    }
}

impl Rate {
    pub fn hourly(hourly: Money) -> Self {
        Self { hourly, ..Self::default() }
    }

    pub fn monthly(monthly: Money) -> Self {
        Self { monthly, ..Self::default() }
    }

    pub fn per_hour(self) -> Money {
        self.hourly + self.monthly.scaled(1, USUAL_MONTH_HOURS)
    }

    pub fn per_month(self) -> Money {
        self.hourly.scaled(USUAL_MONTH_HOURS, 1) + self.monthly
    }

    pub fn per_longest_month(self) -> Money {
        self.hourly.scaled(LONGEST_MONTH_HOURS, 1) + self.monthly
    }

    pub fn times(self, count: u64) -> Self {
        Self { hourly: self.hourly.scaled(count, 1), monthly: self.monthly.scaled(count, 1) }
    }

    /// A rate that is below neither of the two.
    pub fn at_least(self, other: Self) -> Self {
        Self { hourly: self.hourly.max(other.hourly), monthly: self.monthly.max(other.monthly) }
    }

    /// The cost of the part of `time` that is in `month`. The costs of adjoining times add up exactly.
    pub fn cost(self, month: Month, time: Range<u64>) -> Money {
        let until = |at: u64| {
            let seconds = at.clamp(month.start, month.end) - month.start;
            self.hourly.scaled(seconds, 3600)
                + self.monthly.scaled(seconds, month.end - month.start)
        };
        until(time.end.max(time.start)) - until(time.start)
    }
}

impl Add for Rate {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { hourly: self.hourly + other.hourly, monthly: self.monthly + other.monthly }
    }
}

impl Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::default(), Add::add)
    }
}

impl Month {
    /// The first moment of the year 9000. Later ones count as that.
    const LAST: u64 = 221_845_392_000;

    /// The month of a moment, which is in seconds since 1970.
    pub fn of(moment: u64) -> Self {
        let moment = moment.min(Self::LAST);
        let date = date_of(moment);
        let start = (moment / 86_400 + 1 - date.day() as u64) * 86_400;
        Self { start, end: start + date.days_in_month() as u64 * 86_400 }
    }

    pub fn now() -> Self {
        Self::of(seconds_since_1970())
    }

    pub fn seconds(self) -> Range<u64> {
        self.start..self.end
    }

    pub fn next(self) -> Self {
        Self::of(self.end)
    }

    /// The months that `time` has a part in, and at least the one that it begins in.
    pub fn all_in(time: &Range<u64>) -> impl Iterator<Item = Self> + use<> {
        let end = time.end.min(Self::LAST);
        std::iter::successors(Some(Self::of(time.start)), move |it| {
            (it.end < end).then(|| it.next())
        })
    }
}

/// The day of a moment, by UTC.
pub fn date_of(moment: u64) -> Date {
    let moment = Timestamp::from_second(moment.min(Month::LAST) as i64).unwrap_or_default();
    TimeZone::UTC.to_datetime(moment).date()
}

pub fn seconds_since_1970() -> u64 {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

impl FromStr for Month {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let month = || {
            let (year, month) = text.split_once('-')?;
            let first = Date::new(year.parse().ok()?, month.parse().ok()?, 1).ok()?;
            let start = TimeZone::UTC.to_timestamp(first.into()).ok()?.as_second();
            u64::try_from(start).ok().filter(|it| *it < Self::LAST).map(Self::of)
        };
        month().ok_or_else(|| format!("`{text}` is not a month such as `2026-09`"))
    }
}

impl TryFrom<String> for Month {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Month> for String {
    fn from(month: Month) -> Self {
        month.to_string()
    }
}

impl fmt::Display for Month {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        date_of(self.start).strftime("%Y-%m").fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_are_read_exactly() {
        for (text, micros) in
            [("500", 500_000_000), ("$0.8048", 804_800), (".5", 500_000), ("0.0000000001", 1)]
        {
            assert_eq!(text.parse(), Ok(Money(micros)), "{text}");
        }
        for text in ["", "$", "-5", "1,000", "1e3", "5k", ".inf", "1.2.3", "€5", "99999999999"] {
            assert!(text.parse::<Money>().is_err(), "{text}");
        }
        assert_eq!(
            [Money(1), Money(5 * MILLION)].map(|it| it.in_config().to_string()),
            ["\"0.000001\"", "5"]
        );
        assert_eq!([Money(-1), Money(-12_345_000)].map(|it| it.to_string()), ["$0.00", "-$12.35"]);
    }

    #[test]
    fn rounded_rows_add_up() {
        let rows = Money::in_cents(&[Money(4000), Money(4500), Money(4000)]);
        assert_eq!(rows, [Money(0), Money(CENT), Money(0)]);
    }

    #[test]
    fn a_disk_costs_the_same_in_every_month_and_parts_add_up() {
        let rate = Rate::monthly(Money(80_000)) + Rate::hourly(Money(7));
        for (text, hours) in [("2028-02", 696), ("2026-12", 744)] {
            let month: Month = text.parse().unwrap();
            let (whole, cut) = (month.seconds(), month.start + 12_345);
            assert_eq!(rate.cost(month, 0..u64::MAX), Money(80_000 + 7 * hours));
            assert_eq!(
                rate.cost(month, 0..cut) + rate.cost(month, cut..whole.end),
                rate.cost(month, whole)
            );
            assert_eq!(Month::of(month.end - 1).to_string(), text);
        }
        assert!(
            ["2026-13", "2026", "26-09", "2026-09-01"]
                .iter()
                .all(|it| it.parse::<Month>().is_err())
        );
    }
}
