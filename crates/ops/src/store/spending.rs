//! The ledger's files in `/var/lib/cluster/spending`, as an admin's command reads and writes them.

use std::io::Read;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::money::Month;
use cluster_host::stored;

use crate::{
    prelude::*,
    spending::{
        ledger::{Ledger, Line},
        tariff::Tariff,
    },
};

pub(crate) const DIRECTORY: &str = "/var/lib/cluster/spending";

/// What the controller has of its spending.
#[derive(Clone)]
pub(crate) struct StoredSpending {
    /// The controller's clock.
    pub(crate) now: u64,
    pub(crate) tariff: Option<Tariff>,
    /// `Ok(None)` if there is none.
    pub(crate) ledger: Result<Option<Ledger>>,
    /// It comes from a backup, and lacks what was spent since.
    pub(crate) is_restored: bool,
}

/// The refusal of a ledger that can't be counted on. `what` is as in "is missing".
pub(crate) fn unusable(what: &str) -> Finding {
    Finding::error(Code::MeterFailed, format!("the spending ledger in {DIRECTORY} {what}")).remedy(
        "look up this month's cost in AWS's billing console, and run `cluster up --assume-spent DOLLARS`",
    )
}

pub(crate) fn restored() -> Finding {
    unusable("comes from a backup, and lacks what was spent since")
}

pub(crate) fn parse_ledger(text: &str) -> Result<Ledger> {
    stored::parse(text).map_err(|finding| match finding.code {
        Code::BadAnswer => unusable("is damaged").log(&finding.log.join("\n")),
        _ => finding,
    })
}

/// Reads the first `bytes` of a month's file.
pub(crate) fn parse_lines(file: &[u8], bytes: u64, month: Month) -> Result<Vec<Line>> {
    let counted = usize::try_from(bytes).ok().and_then(|it| file.get(..it));
    let counted = counted.ok_or_else(|| unusable(&format!("lacks a part of {month}")))?;
    let lines = serde_json::Deserializer::from_slice(counted)
        .into_iter()
        .collect::<serde_json::Result<_>>();
    lines.map_err(|error| unusable(&format!("is damaged in {month}")).log(&error.to_string()))
}

impl StoredSpending {
    pub(crate) async fn fetch(controller: &Remote) -> Result<Self> {
        let script = Script::of(calls::spending::show_spending());
        Ok(Self::read(&controller.query("reading the ledger", script).await?))
    }

    /// With the lines of `month`.
    pub(crate) async fn fetch_with_month(
        controller: &Remote,
        month: Month,
    ) -> Result<(Self, Result<Vec<Line>>)> {
        let script =
            Script::of(calls::spending::show_spending()).call(calls::spending::show_month(month));
        let answer = controller.query("reading the ledger", script).await?;
        let (books, mut file) = (Self::read(&answer), Vec::new());
        let totals = books.ledger.iter().flatten().find_map(|it| it.months.get(&month));
        let bytes = totals.map_or(0, |it| it.bytes);
        // A file that can't be unpacked is one that lacks a part.
        let packed = BASE64.decode(answer.text("month")).unwrap_or_default();
        let _ = flate2::read::GzDecoder::new(packed.as_slice())
            .take(bytes.min(1 << 30))
            .read_to_end(&mut file);
        Ok((books, parse_lines(&file, bytes, month)))
    }

    fn read(answer: &Answer) -> Self {
        Self {
            now: answer.text("now").parse().unwrap_or(0),
            // `up` writes a damaged one anew.
            tariff: stored::read(answer).ok().flatten(),
            ledger: answer.section("spending/ledger").map(parse_ledger).transpose(),
            is_restored: answer.section("restored").is_some(),
        }
    }
}

/// Saves the tariff, and a `new_ledger` if one is begun. `assumed` is left for the meter's next look.
pub(crate) async fn save(
    controller: &Remote,
    tariff: &Tariff,
    new_ledger: Option<&Ledger>,
    assumed: Option<Money>,
) -> Result<()> {
    let files = [
        ("tariff.json", Some(stored::text(tariff))),
        ("ledger.json", new_ledger.map(stored::text)),
        ("assumed", assumed.map(|it| it.micros().to_string())),
    ];
    let files = files.into_iter().filter_map(|(name, text)| Some((name, text?)));
    let script = files.fold(Script::strict(), |it, (name, text)| {
        it.content(text).call(calls::spending::save_spending(name))
    });
    controller.query("saving the prices", script).await.map(drop)
}
