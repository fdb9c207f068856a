//! What the controller says of its reservations.

use serde::Serialize;

/// Nodes that are kept for some people, or for maintenance, for a time.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reservation {
    pub name: String,
    /// Its nodes, folded into ranges.
    pub nodes: String,
    /// The people, groups and accounts that may use it, with commas.
    pub users: String,
    /// When it begins, in seconds since 1970.
    pub start: u64,
    pub end: u64,
    /// How far off its start is: 0 once it has begun.
    pub starts_in_seconds: u64,
    pub ends_in_seconds: u64,
}

/// Reads what `show_reservations` prints. Those that have ended by `now` are left out.
pub fn parse_reservations(text: &str, now: u64) -> Vec<Reservation> {
    let reservation = |line: &str| {
        let (name, fields) = line.strip_prefix("ReservationName=")?.split_once(" StartTime=")?;
        let value = |key: &str| {
            fields.split(' ').find_map(|word| word.strip_prefix(key)).filter(|it| *it != "(null)")
        };
        let (start, end): (u64, u64) =
            (fields.split(' ').next()?.parse().ok()?, value("EndTime=")?.parse().ok()?);
        Some(Reservation {
            name: name.into(),
            nodes: value("Nodes=").unwrap_or_default().into(),
            users: Vec::from_iter(["Users=", "Groups=", "Accounts="].into_iter().filter_map(value))
                .join(","),
            start,
            end,
            starts_in_seconds: start.saturating_sub(now),
            ends_in_seconds: end.checked_sub(now)?,
        })
    };
    let mut all: Vec<_> = text.lines().filter_map(reservation).collect();
    all.sort_by_key(|it| it.start);
    all
}
