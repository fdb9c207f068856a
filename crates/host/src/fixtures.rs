//! Made-up hosts for unit tests, put through the real parsers.

#![allow(clippy::unwrap_used)]

use crate::{
    facts::{Facts, Questions},
    remote::Answer,
};

/// An Ubuntu box named `box<number>` at 192.168.1.<number>, but for the sections in `changes`.
pub fn facts_with(number: u8, changes: &[(&str, &str)]) -> Facts {
    facts_answering(number, &Questions::default(), changes)
}

pub fn facts_answering(number: u8, questions: &Questions, changes: &[(&str, &str)]) -> Facts {
    let (name, address) = (format!("box{number}"), format!("192.168.1.{number}"));
    let usual = [
        ("os", "PRETTY_NAME=\"Ubuntu 24.04.1 LTS\"\nVERSION_CODENAME=noble"),
        ("hostname", &name),
        ("boot", &name),
        ("addresses", &address),
        ("routes", "eno1 0001A8C0 00000000 0001 0 0 100 00FFFFFF"),
        ("cgroup", "cpuset cpu io memory"),
        ("cpus", "16"),
        ("memory", "MemTotal: 65536000 kB"),
        ("traits", "systemd\napt\nsshd-drop-ins"),
        (
            "slurmd",
            "NodeName=x CPUs=16 Boards=1 SocketsPerBoard=1 CoresPerSocket=8 ThreadsPerCore=2",
        ),
        ("clock", "1000"),
    ];
    Facts::parse(&Answer::of(&[changes, &usual].concat()), questions, 1000).unwrap()
}

/// Each card is its PCI bus, product and minor number.
pub fn nvidia_report(cards: &[(u8, &str, u8)]) -> String {
    let card = |(bus, product, minor): &(u8, &str, u8)| {
        format!(
            "<gpu id=\"00000000:{bus:02X}:00.0\"><product_name>{product}</product_name>\
             <uuid>GPU-{bus}</uuid><minor_number>{minor}</minor_number></gpu>"
        )
    };
    format!(
        "<?xml version=\"1.0\" ?>\n<nvidia_smi_log>{}</nvidia_smi_log>",
        cards.iter().map(card).collect::<String>()
    )
}

pub fn gpu_box(number: u8, cards: &[(u8, &str, u8)]) -> Facts {
    facts_with(number, &[("nvidia-smi", &nvidia_report(cards))])
}

pub fn plain_boxes(count: u8) -> Vec<Option<Facts>> {
    (1..=count).map(|number| Some(facts_with(number, &[]))).collect()
}
