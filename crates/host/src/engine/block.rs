//! Our block in /etc/hosts, or in another file that is not ours. Taking it out gives back the file
//! byte for byte, but for a missing final newline.

use cluster_core::model::{names::join, secret::digest};

use crate::resource::HostNames;

const BEGIN: &str = "# BEGIN cluster: written by `cluster up`";
const END: &str = "# END cluster";
/// Put before a line that gave one of the host's own names a loopback address.
const DISABLED: &str = "#cluster# ";

pub(super) fn without_block(file: &[u8]) -> Vec<u8> {
    let mut lines: Vec<&[u8]> = file.split_inclusive(|byte| *byte == b'\n').collect();
    let is = |line: &[u8], marker: &str| line.trim_ascii_end() == marker.as_bytes();
    // With a marker missing, what follows may be the admin's, so it stays.
    while let Some(end) = lines.iter().position(|line| is(line, END)) {
        let begin = lines[..end].iter().rposition(|line| is(line, BEGIN));
        lines.drain(begin.unwrap_or(end)..=end);
    }
    lines.retain(|line| !is(line, BEGIN));
    let restored =
        lines.into_iter().map(|line| line.strip_prefix(DISABLED.as_bytes()).unwrap_or(line));
    restored.flatten().copied().collect()
}

pub(super) fn with_first_lines(file: &[u8], lines: &[String]) -> Vec<u8> {
    [format!("{BEGIN}\n{}\n{END}\n", lines.join("\n")).into_bytes(), without_block(file)].concat()
}

/// The file as it should be, up to where the common lines begin.
pub(super) fn head(outside: &[u8], wanted: &HostNames) -> Vec<u8> {
    let mut result = Vec::new();
    let mut block = indexmap::IndexSet::new();
    for line in outside.split_inclusive(|byte| *byte == b'\n') {
        if let Some(replacements) = move_off_loopback(&String::from_utf8_lossy(line), wanted) {
            result.extend(DISABLED.as_bytes());
            block.extend(replacements);
        }
        result.extend(line);
    }
    if !result.is_empty() && !result.ends_with(b"\n") {
        result.push(b'\n');
    }
    block.extend(wanted.own_lines.iter().cloned());
    block.shift_remove(&format!("{} {}", wanted.own_address, wanted.own_names.join(" ")));
    result
        .extend(format!("{BEGIN}\n{}", join(block.iter().map(|it| format!("{it}\n")), "")).bytes());
    result
}

pub(super) fn tail() -> Vec<u8> {
    format!("{END}\n").into_bytes()
}

/// What is kept of a file with names, which for thousands of hosts would fill the memory.
pub(super) struct NamesFile {
    /// Without our block.
    pub(super) outside: Vec<u8>,
    /// `None` if it is as it should be.
    pub(super) stale_digest: Option<String>,
}

impl NamesFile {
    pub(super) fn new(file: &[u8], wanted: &HostNames) -> Self {
        let start = file.strip_suffix(&*tail());
        let start = start.and_then(|rest| rest.strip_suffix(wanted.common_lines.as_bytes()));
        let outside = match start {
            Some(start) => without_block(&[start, &tail()].concat()),
            None => without_block(file),
        };
        let is_right = start == Some(&head(&outside, wanted));
        Self { outside, stale_digest: (!is_right).then(|| digest(file)) }
    }
}

/// The lines that take the place of `line`, if it must go.
fn move_off_loopback(line: &str, wanted: &HostNames) -> Option<Vec<String>> {
    let mut words = line.split('#').next()?.split_whitespace();
    let address = words
        .next()
        .filter(|word| word.parse().is_ok_and(|ip: std::net::IpAddr| ip.is_loopback()))?;
    // The full name goes along and stays first, so that `hostname -f` answers as before.
    let is_own = |name: &&str| {
        let short = name.split('.').next().unwrap_or_default();
        wanted.own_names.iter().any(|own| own.eq_ignore_ascii_case(short))
    };
    let (own, others): (Vec<&str>, Vec<&str>) = words.partition(is_own);
    if own.is_empty() {
        return None;
    }
    let mut lines = vec![format!("{} {}", wanted.own_address, join(own, " "))];
    lines.extend((!others.is_empty()).then(|| format!("{address} {}", join(others, " "))));
    Some(lines)
}

#[cfg(test)]
mod tests {
    use cluster_core::model::names::built_in;

    use super::*;

    fn with_block(file: &[u8], wanted: &HostNames) -> Vec<u8> {
        let start = head(&NamesFile::new(file, wanted).outside, wanted);
        let new = [start, wanted.common_lines.as_bytes().into(), tail()].concat();
        assert_eq!(NamesFile::new(file, wanted).stale_digest.is_none(), new == file);
        new
    }

    fn wanted() -> HostNames {
        HostNames {
            path: built_in("/etc/hosts"),
            common_lines: "10.0.0.1 head\n10.0.0.2 gpu1\n".into(),
            own_lines: Vec::new(),
            own_address: [10, 0, 0, 2].into(),
            own_names: vec!["gpu1".into()],
        }
    }

    #[test]
    fn own_names_leave_loopback_and_localhost_stays() {
        let file =
            b"127.0.0.1 localhost GPU1\n127.0.1.1\tgpu1.lab.example gpu1 # ours\n10.9.9.9 nas\n";
        let expected = "#cluster# 127.0.0.1 localhost GPU1\n\
            #cluster# 127.0.1.1\tgpu1.lab.example gpu1 # ours\n\
            10.9.9.9 nas\n\
            # BEGIN cluster: written by `cluster up`\n\
            10.0.0.2 GPU1\n127.0.0.1 localhost\n10.0.0.2 gpu1.lab.example gpu1\n10.0.0.1 head\n10.0.0.2 gpu1\n\
            # END cluster\n";
        assert_eq!(String::from_utf8(with_block(file, &wanted())).unwrap(), expected);
    }

    #[test]
    fn is_repeatable_and_reversible_for_any_bytes() {
        let file = b"# caf\xe9\r\n127.0.1.1 gpu1\r\n\n::1 ip6-localhost\n";
        let once = with_block(file, &wanted());
        assert_eq!(with_block(&once, &wanted()), once);
        assert_eq!(without_block(&once), file);
    }

    #[test]
    fn a_lost_end_marker_costs_none_of_the_admins_lines() {
        let file = format!("{BEGIN}\n10.0.0.1 head\n10.9.9.9 nas\n");
        assert_eq!(
            without_block(&with_block(file.as_bytes(), &wanted())),
            b"10.0.0.1 head\n10.9.9.9 nas\n"
        );
    }
}
