//! The entries that apt needs for the driver on Debian.

use std::collections::{BTreeMap, BTreeSet};

use cluster_core::model::names::join;

/// The parts of Debian's archive that the driver is spread over.
const COMPONENTS: [&str; 3] = ["contrib", "non-free", "non-free-firmware"];

/// One suite of one archive. apt refuses a second entry for it with other options.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Archive<'a> {
    uri: &'a str,
    suite: &'a str,
    /// Each is a field of the deb822 format.
    options: Vec<String>,
}

/// Entries for the driver's components, from each of the host's own archives that lacks them.
pub(super) fn missing_sources(files: &[String]) -> String {
    let mut components = BTreeMap::<_, BTreeSet<_>>::new();
    for file in files {
        let lines = file.lines().filter_map(one_line_entry);
        for (archive, listed) in lines.chain(file.split("\n\n").flat_map(deb822_entries)) {
            components.entry(archive).or_default().extend(listed);
        }
    }
    let entry = |(Archive { uri, suite, options }, listed): (Archive, BTreeSet<&str>)| {
        let missing = join(COMPONENTS.iter().filter(|it| !listed.contains(*it)), " ");
        let options = join(options.iter().map(|it| format!("{it}\n")), "");
        (listed.contains("main") && !missing.is_empty() && !uri.starts_with("cdrom:")).then(|| {
            format!("\nTypes: deb\nURIs: {uri}\nSuites: {suite}\nComponents: {missing}\n{options}")
        })
    };
    join(components.into_iter().filter_map(entry), "")
}

fn one_line_entry(line: &str) -> Option<(Archive<'_>, Vec<&str>)> {
    let rest =
        line.split('#').next()?.trim().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim();
    let (options, rest) =
        rest.strip_prefix('[').and_then(|it| it.split_once(']')).unwrap_or(("", rest));
    let options = options.split_whitespace().filter_map(|it| option(it.split_once('=')?));
    let mut words = rest.split_whitespace();
    Some((
        Archive { uri: words.next()?, suite: words.next()?, options: options.collect() },
        words.collect(),
    ))
}

fn deb822_entries(stanza: &str) -> Vec<(Archive<'_>, Vec<&str>)> {
    let fields = || stanza.lines().filter_map(|line| line.split_once(':'));
    let words = |key: &'static str| {
        let values = fields().filter(move |(name, _)| name.eq_ignore_ascii_case(key));
        values.flat_map(|(_, value)| value.split_whitespace())
    };
    let is_used = words("Types").any(|it| it == "deb") && words("Enabled").all(|it| it != "no");
    let pairs = words("URIs")
        .filter(|_| is_used)
        .flat_map(|uri| words("Suites").map(move |suite| (uri, suite)));
    let archive =
        |(uri, suite)| Archive { uri, suite, options: fields().filter_map(option).collect() };
    pairs.map(|it| (archive(it), words("Components").collect())).collect()
}

fn option((key, value): (&str, &str)) -> Option<String> {
    let key = ["Signed-By", "Trusted"].into_iter().find(|it| it.eq_ignore_ascii_case(key))?;
    Some(format!("{key}: {}", value.trim().replace(',', " ")))
}

#[cfg(test)]
mod tests {
    use super::missing_sources;

    #[test]
    fn only_what_an_archive_lacks_is_added_with_its_key() {
        let list = "deb cdrom:[x]/ trixie main\n# deb http://old trixie main\ndeb-src http://a trixie main\n\
            deb [signed-by=/k arch=amd64] http://a trixie main non-free-firmware # usual\ndeb file:/flat ./";
        let sources = "Types: deb deb-src\nURIs: http://b\nSuites: trixie-security\nComponents: main contrib\nSigned-By: /k\n\n\
            Types: deb\nURIs: http://c\nSuites: trixie\nComponents: main\nEnabled: no";
        assert_eq!(
            missing_sources(&[list.into(), sources.into()]),
            "\nTypes: deb\nURIs: http://a\nSuites: trixie\nComponents: contrib non-free\nSigned-By: /k\n\
             \nTypes: deb\nURIs: http://b\nSuites: trixie-security\nComponents: non-free non-free-firmware\nSigned-By: /k\n"
        );
        assert_eq!(
            missing_sources(
                &["deb http://a trixie main contrib non-free non-free-firmware".into()]
            ),
            ""
        );
    }
}
