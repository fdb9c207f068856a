//! One cluster over two sites, with no link between them.

use cluster_core::spec::SiteId;

use super::{
    faults::{bare_lab, cloud, lab},
    harness::AdminDirectory,
};
use crate::{
    commands,
    prelude::*,
    session::{Session, context::Context, first_login::first_logins, report::Outcome},
};

#[test]
fn a_lab_and_a_cloud_plan_one_cluster() {
    let directory = AdminDirectory::new();
    let mut spec = lab(&directory, 1, "");
    spec.aws = cloud(&directory, "cpu: { instance_type: m7i.large, count: 1 }").aws;
    let plan = async |context: &mut Context<'_>, spec: &Spec| {
        commands::plan::plan(context, spec, &Default::default()).await.with(())
    };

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

    // Once the cloud has made its machine, one controller has the nodes of both sites.
    let create_and_plan = async |context: &mut Context<'_>, spec: &Spec| {
        let mut inventory =
            context.other_sites[0].control().cloud().unwrap().create(spec).await.unwrap();
        inventory.hosts.iter_mut().for_each(|host| host.site = SiteId(1));
        assert!(first_logins(&mut Session::new(context, spec), spec, &mut inventory).await.is_ok());
        plan(context, spec).await
    };
    let report = bare_lab().run(&spec, &create_and_plan, None).1.unwrap();
    assert_eq!(report.outcome, Outcome::Done, "{:?}", report.findings);
    let targets_of = |resource: &str| {
        let changes =
            report.changes.iter().filter(|it| it.resource == resource && it.action != Action::Stop);
        Vec::from_iter(changes.map(|it| it.target.as_str()))
    };
    assert_eq!(targets_of("service slurmctld"), ["head"]);
    assert_eq!(targets_of("service slurmd"), ["head", "gpu1", "cpu-1"]);
    // Only a cloud's machines get its admin.
    assert_eq!(targets_of("file /etc/ssh/cluster-keys/admin"), ["cpu-1"]);
}
