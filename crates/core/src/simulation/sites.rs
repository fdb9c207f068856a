//! One cluster over two sites. No config can ask for that yet.

use super::{
    faults::{assert_works, bare_lab, cloud, lab, up},
    harness::AdminDirectory,
};
use crate::{
    commands,
    session::{context::Context, report::Outcome},
    spec::Spec,
};

#[test]
fn a_lab_and_a_cloud_plan_one_cluster() {
    let directory = AdminDirectory::new();
    let mut spec = lab(&directory, 1, "");
    spec.aws = cloud(&directory, "cpu: { instance_type: m7i.large, count: 1 }").aws;
    let plan =
        async |context: &mut Context<'_>, spec: &Spec| commands::plan::plan(context, spec).await;

    let (run, report) = bare_lab().run(&spec, &plan, None);
    let report = report.unwrap();
    let changes: Vec<_> = report
        .changes
        .iter()
        .map(|it| format!("{} {} {}", it.target, it.action, it.resource))
        .collect();
    assert!(report.outcome == Outcome::Done && run.world == bare_lab(), "{report:#?}");
    for expected in
        ["cpu-1 create instance", "head start service slurmctld", "gpu1 start service slurmd"]
    {
        assert!(changes.iter().any(|it| it == expected), "{expected}: {changes:#?}");
    }

    let mut world = bare_lab().after(&spec, up);
    assert_works(&world, &["cpu-1", "gpu1", "head"]);
    assert_eq!(world.run(&spec, &plan, None).1.unwrap().changes, []);
    // Only a cloud's machines get its admin.
    let has_admin =
        ["cpu-1", "gpu1"].map(|name| world.machine(name).has_file("/etc/ssh/cluster-keys/admin"));
    assert_eq!(has_admin, [true, false]);
}
