//! `people.json`, which holds the ledger of people's ids.

use cluster_core::model::finding::Result;
use cluster_host::{remote::Remote, script::Script, stored};
use cluster_playbook::cluster::people::GivenIds;

pub(crate) async fn save_people(ledger: &GivenIds, controller: &Remote) -> Result<()> {
    let script = stored::save(Script::strict(), ledger);
    controller.query("saving people's ids", script).await.map(drop)
}
