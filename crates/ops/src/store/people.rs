//! `people.json`, which holds the ledger of people's ids.

use cluster_host::stored;
use cluster_playbook::cluster::people::GivenIds;

use crate::prelude::*;

pub(crate) async fn save_people(ledger: &GivenIds, controller: &Remote) -> Result<()> {
    let script = stored::save(Script::strict(), ledger);
    controller.query("saving people's ids", script).await.map(drop)
}
