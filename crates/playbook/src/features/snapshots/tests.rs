use std::{
    io::Write,
    process::{Command, Stdio},
};

use cluster_core::{
    fixtures::{SSH_KEY, spec_with},
    spec::KeptDays,
};
use cluster_host::fixtures::{any_call_in, facts_with};

use super::*;
use crate::fixtures::{assess, cluster_of};

/// What the store keeps of snapshots that arrive at these seconds, if it is thinned after each.
fn kept(settings: &Snapshots, arrivals: impl Iterator<Item = u64>) -> Vec<u64> {
    let [newest, days, weeks, months] = thinning(settings);
    let steps = "cd \"$(mktemp -d)\"; : >all
        for time in $times; do
            echo \"$time $time\" >>all
            outdated_snapshots <all | sed 's/.*/& &/' | grep -vxFf - all >rest
            mv rest all
        done
        cut -d' ' -f1 all; rm -r \"$PWD\"";
    let steps = format!("times='{}'; {steps}", join(arrivals, " "));
    let script = Script::of(calls::store::use_thinning(newest, days, weeks, months))
        .call(any_call_in(&calls::store::FILE, "eval", [steps]));
    let mut shell =
        Command::new("sh").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    shell.stdin.take().unwrap().write_all(&script.to_bytes()).unwrap();
    let output = String::from_utf8(shell.wait_with_output().unwrap().stdout).unwrap();
    output.lines().map(|it| it.parse().unwrap()).collect()
}

#[test]
fn a_years_snapshots_thin_out_and_reach_back_as_far_as_keep_says() {
    let days = Vec::from_iter(
        kept(&Snapshots::default(), (0..365).map(|it| it * DAY + 60))
            .into_iter()
            .map(|it| 364 - it / DAY),
    );
    let expected = [
        196, 168, 140, 112, 84, 56, 49, 42, 35, 28, 21, 14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2,
        1, 0,
    ];
    assert_eq!(days, expected);
    let brief = Snapshots { keep: KeptDays(5), ..Snapshots::default() };
    assert_eq!(kept(&brief, (0..40).map(|it| it * DAY)).len(), 6);
}

#[test]
fn neither_a_flood_nor_a_leap_of_the_clock_pushes_old_snapshots_out() {
    let old = (0..10).map(|it| it * DAY);
    let flood = (0..100).map(|it| 9 * DAY + 100 + it);
    let left = kept(&Snapshots::default(), old.clone().chain(flood).chain([9000 * DAY]));
    assert_eq!(left[..10], Vec::from_iter(old));
    assert_eq!(left.len(), 13);
}

fn with_room(number: u8, gib: u64, traits: &str) -> Option<Facts> {
    let disks = format!("1 4096 ext4 1\n1 1048576 ext4 {}", gib << 10);
    let traits = format!("systemd apt {traits}");
    Some(facts_with(number, &[("tmp", &disks), ("traits", &traits), ("host-keys", SSH_KEY)]))
}

#[test]
fn the_roomiest_other_node_is_chosen_and_stays_chosen() {
    let spec = spec_with("box2, box3", "");
    let target = |cluster: &Cluster| join(&cluster.safekeeping.snapshots_on, "");
    let first =
        cluster_of(&spec, &[with_room(1, 9000, ""), with_room(2, 100, ""), with_room(3, 900, "")]);
    assert_eq!(
        (target(&first), join(&first.safekeeping.backups_on, "")),
        ("box3".into(), "box3".into())
    );
    let while_off =
        assess(&spec, &[with_room(1, 9, ""), with_room(2, 9000, ""), None], Some(&first));
    assert_eq!(target(&while_off.cluster.unwrap()), "box3");
    let after_down =
        [with_room(1, 9, ""), with_room(2, 0, "stored-snapshots:7"), with_room(3, 900, "")];
    assert_eq!(target(&cluster_of(&spec, &after_down)), "box2");
    assert_eq!(
        target(&cluster_of(
            &spec,
            &[with_room(1, 9, ""), with_room(2, 0, ""), with_room(3, 0, "")]
        )),
        ""
    );
    // The backup that a restore begins from can be older than a change of `to`.
    let restoring = [
        with_room(1, 9, "awaits-homes"),
        with_room(2, 9, "stored-snapshots:8"),
        with_room(3, 9, "stored-snapshots:7"),
    ];
    assert_eq!(target(&assess(&spec, &restoring, Some(&first)).cluster.unwrap()), "box2");
}
