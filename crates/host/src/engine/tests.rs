use cluster_core::model::{change::Impact, names::built_in, secret::digest};

use super::{manifest::Manifest, operation::Operation, plan::ManifestUpdate, *};
use crate::{
    remote::Answer,
    resource::{Access, Content, File, Resource, Service, ServiceState},
    script::Script,
};

const RUNNING: &str = "Id=d.service\nLoadState=loaded\nActiveState=active\nUnitFileState=enabled";

fn resources() -> [Resource; 2] {
    let content = Content::Text("new".into());
    [
        Resource::File(File {
            path: built_in("/etc/a"),
            content,
            access: Access::ROOT_FILE,
            restarts: vec![built_in("d")],
        }),
        Resource::Service(Service { unit: built_in("d"), state: ServiceState::Running }),
    ]
}

fn host(content: &str, mode: &str, marks: &str) -> Observed {
    let (path, digest) =
        (format!("/etc/a root root {mode}"), format!("{}  /etc/a", digest(content)));
    Observed::parse(&Answer::of(&[
        ("paths", &path),
        ("digests", &digest),
        ("services", RUNNING),
        ("restart-marks", marks),
    ]))
}

fn blank() -> Manifest {
    Manifest::new(built_in(&"a".repeat(32)), built_in("lab"))
}

fn plan(resources: &[Resource], manifest: &Manifest, observed: &Observed) -> Plan {
    let reference_secrets = ReferenceSecrets { controller: observed, secrets: &Secrets::default() };
    Plan::exactly(resources.iter(), manifest, observed, reference_secrets)
}

/// The shell functions that the steps call.
fn functions(plan: &Plan) -> Vec<&'static str> {
    let add =
        |script, operation: &Operation| operation.add_to(script, &Secrets::default()).unwrap();
    let script = plan.operations().fold(Script::new(), add);
    script.calls().iter().map(|it| it.function()).filter(|it| *it != "use_content").collect()
}

/// The manifest after a first run on a host that had no such file.
fn ours() -> Manifest {
    plan(&resources(), &blank(), &Observed::default()).opening_manifest.unwrap()
}

#[test]
fn a_host_that_has_it_all_gets_no_batch() {
    assert!(plan(&resources(), &ours(), &host("new", "644", "")).is_empty());
}

#[test]
fn the_restart_is_marked_before_the_change_and_outlives_a_killed_run() {
    let changed = plan(&resources(), &ours(), &host("old", "644", ""));
    assert_eq!(functions(&changed), ["mark_restart", "manage_file", "start_service"]);
    assert_eq!(
        functions(&plan(&resources(), &ours(), &host("new", "644", "d"))),
        ["start_service"]
    );
    assert_eq!(functions(&plan(&resources(), &ours(), &host("new", "600", ""))), ["manage_file"]);
}

#[test]
fn what_was_there_is_restored_and_what_we_made_is_removed() {
    let first = plan(&resources(), &blank(), &host("theirs", "644", ""));
    assert_eq!(
        functions(&first),
        ["mark_restart", "keep_original", "manage_file", "start_service"]
    );
    let settled = host("new", "644", "");
    let reverted = plan(&[], &first.opening_manifest.unwrap(), &settled);
    assert_eq!(functions(&reverted), ["stop_service", "restore_original"]);
    assert_eq!(reverted.manifest_update, ManifestUpdate::Save(blank()));
    assert_eq!(functions(&plan(&[], &ours(), &settled)), ["stop_service", "remove_file"]);
}

#[test]
fn an_identical_file_that_was_there_first_is_never_deleted() {
    let settled = host("new", "644", "");
    let manifest = plan(&resources(), &blank(), &settled).opening_manifest.unwrap();
    assert_eq!(
        functions(&Plan::removing(&manifest, &settled, &[], Vec::new())),
        ["stop_service", "restore_original"]
    );
}

#[test]
fn a_provided_package_counts_as_installed_and_a_half_installed_one_does_not() {
    let listing = "installed mawk awk (= 1), other\nhalf-configured slurmd \nconfig-files munge ";
    let observed = Observed::parse(&Answer::of(&[("packages", listing)]));
    let wanted = [Resource::Packages(["awk", "slurmd", "munge"].map(built_in).into())];
    assert_eq!(
        plan(&wanted, &blank(), &observed).changes("a")[0].resource,
        "packages slurmd, munge"
    );
}

#[test]
fn only_a_file_that_someone_else_changed_is_drift() {
    let drifts = |written: &str| {
        let observed = Observed::parse(&Answer::of(&[
            ("paths", "/etc/a root root 644"),
            ("digests", &format!("{}  /etc/a", digest("now"))),
            ("written", &format!("{}  /etc/a", digest(written))),
            ("services", RUNNING),
        ]));
        let change = plan(&resources(), &ours(), &observed).changes("a").remove(0);
        assert_eq!(change.impact, Impact::Restart);
        change.drift
    };
    assert!(drifts("new") && !drifts("now"));
}
