//! The steps for disks, mounts and the roots of shares.

use std::net::Ipv4Addr;

use cluster_core::model::{change::Action, names::join};

use super::{observe::Observed, operation::Operation, plan::Step};
use crate::{
    calls,
    resource::{Format, Mount, ShareRoot},
};

/// The mode of a new share: anyone may make files there, and remove only their own.
const OPEN_MODE: &str = "1777";

/// The playbook asks for it only while the disk is blank.
pub(super) fn format(Format { disk, uuid }: &Format) -> Step {
    let resource = format!("blank disk {}", disk.serial);
    Step::of(Action::Format, resource, calls::mounts::format_disk(&disk.serial, disk.new, uuid))
}

pub(super) fn mount(mount: &Mount, observed: &Observed) -> Option<Step> {
    let Mount { source, path, kind, options, .. } = mount;
    let rest = format!(" {path} {kind} {options},x-cluster 0 0");
    let mut sources = observed.fstab.iter().filter_map(|line| line.strip_suffix(&rest));
    let is_listed = sources.any(|had| had == source || is_dns_name_for(had, source));
    (!is_listed || !observed.mounted.contains(path.as_str()))
        .then(|| Step::new(Action::Mount, path, [Operation::Mount(mount.clone())]))
}

/// Whether `had` is the Lustre file system `wanted`, by its DNS name. To mount it again would cut jobs off from it.
fn is_dns_name_for(had: &str, wanted: &str) -> bool {
    let both = had.split_once("@tcp:/").zip(wanted.split_once("@tcp:/"));
    // A mount name is unique in its region, but all file systems of the type Scratch 1 have `fsx`.
    both.is_some_and(|((host, name), (_, wanted))| {
        name == wanted && name != "fsx" && host.parse::<Ipv4Addr>().is_err()
    })
}

/// What was observed does not count if the plan mounts something there.
pub(super) fn root(root: &ShareRoot, observed: &Observed, is_remounted: bool) -> Option<Step> {
    let ShareRoot { path, mode, owner, open_if_new, open_if_imported } = root;
    let (mode, owner) = (join(mode, ""), join(owner, ""));
    let is_right = match observed.roots.get(path.as_str()) {
        _ if is_remounted => {
            mode.is_empty() && owner.is_empty() && !open_if_new && !open_if_imported
        }
        Some(found) if *open_if_imported => {
            found.mode != "755" || found.user.iter().all(|it| it != "0")
        }
        Some(found) => {
            let mut owners = owner.split(':').zip([&found.user, &found.group]);
            (mode.is_empty() || mode == found.mode)
                && owners
                    .all(|(wanted, names)| wanted.is_empty() || names.iter().any(|n| n == wanted))
                && !(*open_if_new && found.untouched)
        }
        // A mount whose server does not answer is no reason to hang on it.
        None => observed.mounted.contains(path.as_str()),
    };
    let exists = is_remounted || observed.roots.contains_key(path.as_str());
    let action = if exists { Action::Update } else { Action::Create };
    let set = match open_if_imported {
        true => calls::mounts::open_imported_directory(path, OPEN_MODE),
        false => calls::mounts::set_share_root(
            path,
            mode,
            owner,
            if *open_if_new { OPEN_MODE } else { "" },
        ),
    };
    (!is_right).then(|| Step::of(action, format!("directory {path}"), set))
}
