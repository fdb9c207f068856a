//! The month's sum, as a lab's controller keeps it once the cloud and its ledger are gone.

use cluster_core::model::{money::Month, names::ClusterName};
use cluster_host::stored::{self, Stored};
use serde::{Deserialize, Serialize};

use crate::prelude::*;

#[derive(Serialize, Deserialize)]
struct SpentCopy {
    name: ClusterName,
    month: Month,
    spent: Money,
}

impl Stored for SpentCopy {
    const NAME: &'static str = "spent";
    const FORMAT: u32 = 1;
}

/// What the cluster `name` has spent in this month, if the controller has a copy of that.
pub(crate) async fn fetch(controller: &Remote, name: &ClusterName) -> Result<Option<Money>> {
    let script = Script::of(calls::common::show_state(SpentCopy::NAME));
    let answer = controller.query("reading the month's spending", script).await?;
    let copy = stored::read::<SpentCopy>(&answer)?;
    Ok(copy.filter(|it| it.name == *name && it.month == Month::now()).map(|it| it.spent))
}

/// Raises the copy to `spent`. Returns what it then says.
pub(crate) async fn raise(controller: &Remote, name: &ClusterName, spent: Money) -> Result<Money> {
    // One that is damaged is written anew.
    let spent = fetch(controller, name).await.ok().flatten().map_or(spent, |it| it.max(spent));
    let copy = SpentCopy { name: name.clone(), month: Month::now(), spent };
    let script = stored::save(Script::strict(), &copy);
    controller.query("noting the month's spending", script).await.map(|_| spent)
}
