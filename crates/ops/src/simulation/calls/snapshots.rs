//! The calls for snapshots. The fake's store is one file on any machine, and its homes are one file too.

use super::{Host, Stop};
use crate::{
    calls,
    simulation::machine::{AWAITS_HOMES, SNAPSHOT_KEY, STORED_HOME, THESIS},
};

const ORIGINAL: &str = "/home/.cluster-snapshots";
const STAGED: &str = "/home/.cluster-restoring";

pub(super) fn answer(host: &mut Host<'_>) -> Option<Result<(), Stop>> {
    host.offer(bring_back).or_else(|| host.offer(requests)).or_else(|| host.offer(settings))
}

fn bring_back(host: &mut Host<'_>, call: &calls::bring_back::Call) -> Result<(), Stop> {
    use calls::bring_back::Call as C;
    let stored = host.run.world.machines.values().find_map(|it| it.files.get(STORED_HOME)).cloned();
    let is_needed = !host.machine().has_file(ORIGINAL);
    match call {
        C::AwaitHomes {} => host.write()?.write(AWAITS_HOMES, ""),
        C::EndAwaitingHomes {} => host.remove()?.remove(AWAITS_HOMES),
        // The key, in clear.
        C::ShowKeyCopies { .. } => host.section("key-copies", stored.map_or("", |_| "a2V5\nend")),
        C::SaveSnapshotKey {} => host.save(SNAPSHOT_KEY, "root", "600")?,
        C::ShowAllSnapshots {} => {
            if host.machine().files.get(SNAPSHOT_KEY).is_none_or(|it| it.text() != "key") {
                return host.fail("wrong password or no key found");
            }
            host.section(
                "snapshots",
                r#"[{"id":"1","time":"2026-01-01T00:00:00Z","paths":["/home"]}]"#,
            );
        }
        C::FetchDirectory { .. } if is_needed => {
            host.write()?.files.extend(stored.map(|it| (STAGED.into(), it)));
        }
        C::PlaceDirectory {} if is_needed => {
            let machine = host.write()?;
            let staged = machine.files.remove(STAGED).unwrap();
            machine.files.insert(THESIS.into(), staged);
            machine.write(ORIGINAL, "");
            host.section("restored /home", "");
        }
        C::BeginDirectory { .. } | C::FetchDirectory { .. } | C::PlaceDirectory {} => {}
    }
    Ok(())
}

fn requests(host: &mut Host<'_>, call: &calls::snapshot_requests::Call) -> Result<(), Stop> {
    use calls::snapshot_requests::Call as C;
    match call {
        C::ShowSnapshotReport {} | C::ShareSnapshotKey {} | C::RequireSnapshots {} => {}
        C::TakeSnapshotNow {}
        | C::RenewSnapshotReport {}
        | C::ShowSnapshotAnswer { .. }
        | C::ShowRealPath { .. }
        | C::ShowLeftOut { .. }
        | C::UseVersion { .. }
        | C::FetchVersion { .. } => host.not_simulated(),
    }
    Ok(())
}

fn settings(host: &mut Host<'_>, call: &calls::snapshot_settings::Call) -> Result<(), Stop> {
    use calls::snapshot_settings::Call as C;
    match call {
        C::EnterSnapshots {} => {}
        C::UseSchedule { .. } | C::UsePeer { .. } => host.not_simulated(),
    }
    Ok(())
}
