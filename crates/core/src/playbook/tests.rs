use super::*;
use crate::fixtures::*;

fn play_of(changes: &[(&str, &str)]) -> Play {
    let facts = facts_with(1, changes);
    let cluster = cluster_of(&spec_with("", "packages: [make, munge]"), &[Some(facts.clone())]);
    play(&cluster, &Config::new(&cluster), &cluster.controller, &facts)
}

fn packages_and_services(play: &Play) -> String {
    let names = play.all().flat_map(|resource| match resource {
        Resource::Packages(names) => names.iter().map(ToString::to_string).collect(),
        Resource::Service(service) => vec![format!("{}.service", service.unit)],
        _ => Vec::new(),
    });
    crate::names::join(names, " ")
}

#[test]
fn a_time_daemon_that_is_there_is_used() {
    assert_eq!(
        packages_and_services(&play_of(&[])),
        "munge slurm-wlm logrotate systemd-timesyncd make \
         munge.service systemd-timesyncd.service slurmctld.service slurmd.service"
    );
    assert_eq!(
        packages_and_services(&play_of(&[("time-daemon", "chrony")])),
        "munge slurm-wlm logrotate make munge.service chrony.service slurmctld.service slurmd.service"
    );
}

#[test]
fn what_installing_reveals_does_not_change_the_first_round() {
    let measured = "Boards=1 SocketsPerBoard=2 CoresPerSocket=4 ThreadsPerCore=2";
    let (before, after) = (play_of(&[]), play_of(&[("slurmd", measured)]));
    assert_eq!(before.prepare, after.prepare);
    assert_ne!(before.configure, after.configure);
    assert!(matches!(before.prepare.last(), Some(Resource::Packages(_))));
}
