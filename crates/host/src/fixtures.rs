//! Made-up hosts for unit tests, put through the real parsers.

#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use crate::{
    call::{Call, Promise, ShellFile},
    calls,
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

/// A call that no `calls!` declares.
pub struct AnyCall(&'static ShellFile, &'static str, Vec<String>);

impl Call for AnyCall {
    fn file(&self) -> &'static ShellFile {
        self.0
    }

    fn function(&self) -> &'static str {
        self.1
    }

    fn arguments(&self) -> Vec<&str> {
        self.2.iter().map(String::as_str).collect()
    }

    fn promise(&self) -> Promise {
        Promise::Sections(&[])
    }
}

pub fn any_call(function: &'static str, arguments: impl IntoIterator<Item: ToString>) -> AnyCall {
    any_call_in(&calls::common::FILE, function, arguments)
}

pub fn any_call_in(
    file: &'static ShellFile,
    function: &'static str,
    arguments: impl IntoIterator<Item: ToString>,
) -> AnyCall {
    AnyCall(file, function, arguments.into_iter().map(|it| it.to_string()).collect())
}

fn functions_in(text: &str) -> impl Iterator<Item = &str> {
    let names = text.lines().filter_map(|line| Some(line.split_once("() ")?.0));
    names.filter(|name| name.chars().all(|it| it.is_ascii_lowercase() || it == '_'))
}

/// The text of each file of functions under `directory`. A program's file begins with `#!`.
fn shell_files(directory: &Path) -> Vec<String> {
    let read = |path: PathBuf| match path.extension() {
        _ if path.ends_with("node_modules") => Vec::new(),
        _ if path.is_dir() => shell_files(&path),
        Some(it) if it == "sh" => vec![std::fs::read_to_string(path).unwrap()],
        _ => Vec::new(),
    };
    let paths = std::fs::read_dir(directory).unwrap().map(|it| it.unwrap().path());
    paths.flat_map(read).filter(|text| !text.starts_with("#!")).collect()
}

/// Panics unless `file` has `functions` and prints `sections`, and `needs` names every file that it uses.
pub fn check_shell_file(file: &'static ShellFile, functions: &[&str], sections: &[&str]) {
    static ALL: LazyLock<Vec<String>> = LazyLock::new(|| shell_files("..".as_ref()));
    for function in functions {
        assert!(
            functions_in(file.text).any(|it| it == *function),
            "{} lacks {function}",
            file.name
        );
    }
    for section in sections {
        assert!(file.text.contains(&format!("section {section}")), "nothing prints {section}");
    }
    let mut files = vec![&calls::common::FILE];
    file.add_to(&mut files);
    let known: BTreeSet<_> = files.iter().flat_map(|it| functions_in(it.text)).collect();
    let code = file.text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let words: BTreeSet<_> = code.flat_map(|line| line.split([' ', '(', ')', ';'])).collect();
    for function in ALL.iter().filter(|it| *it != file.text).flat_map(|it| functions_in(it)) {
        assert!(functions_in(file.text).all(|it| it != function), "two files define {function}");
        // A name of one word may be any other word too.
        let is_missing =
            function.contains('_') && words.contains(function) && !known.contains(function);
        let is_awk_variable = file.text.contains(&format!(" {function} = "));
        assert!(
            !is_missing || is_awk_variable,
            "{} calls {function}, and does not name its file",
            file.name
        );
    }
}
