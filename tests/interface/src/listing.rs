//! The public items of the libraries, one on each line, and which differences break their users.
//!
//! Removing or changing a line is a break. Two more kinds of line catch the additions that are:
//! `complete T` says that users can list all of T, in a `match`, a struct literal or an `impl`, and
//! `part T: x` names each variant, field or required method that they then have to list.

use std::{collections::BTreeSet, fmt, path::PathBuf};

use anyhow::Result;
use regex_lite::Regex;
use serde_json::Value;

/// Marker traits that vary with the compiler, and the lack of a trait, which is no promise.
const LEFT_OUT: &str = r"^impl(<.*>)? (!|(Freeze|UnsafeUnpin|(Ref)?UnwindSafe) )";

pub(crate) struct Listing(BTreeSet<String>);

impl Listing {
    pub(crate) fn parse(text: &str) -> Self {
        // The line of the `impl` is the promise. Its method reads differently when it is derived.
        let is_serde =
            |line: &&str| line.contains("::serialize<") || line.contains("::deserialize<");
        Self(text.lines().filter(|line| !is_serde(line)).map(str::to_owned).collect())
    }

    pub(crate) fn from_rustdoc(files: &[PathBuf]) -> Result<Self> {
        let (modules, left_out) = (Regex::new(r"\b([a-z_0-9]+::)+")?, Regex::new(LEFT_OUT)?);
        let mut lines = BTreeSet::new();
        for file in files {
            let index = serde_json::from_slice::<Value>(&std::fs::read(file)?)?["index"].take();
            let builder = public_api::Builder::from_rustdoc_json(file);
            let api = builder.omit_blanket_impls(true).include_function_parameter_names(false);
            for item in api.build()?.items() {
                let line = without_modules(&modules, &item.to_string());
                lines.extend(part_lines(&index, &index[item.id().0.to_string()], &line));
                lines.extend((!left_out.is_match(&line)).then_some(line));
            }
        }
        Ok(Self::parse(&Self(lines).to_string()))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// What breaks code that was written against `self`, when it is built with `later`.
    pub(crate) fn breaks_in(&self, later: &Self) -> Vec<String> {
        let gone = self.0.difference(&later.0).filter(|line| !line.starts_with("part "));
        let added = later.0.difference(&self.0).filter(|line| {
            let owner = line.strip_prefix("part ").and_then(|rest| rest.split_once(": "));
            owner.is_some_and(|(owner, _)| self.0.contains(&format!("complete {owner}")))
        });
        gone.map(|line| format!("- {line}")).chain(added.map(|line| format!("+ {line}"))).collect()
    }
}

impl fmt::Display for Listing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

/// Keeps only the item's own path. The types that it mentions may move between private modules.
fn without_modules(modules: &Regex, line: &str) -> String {
    let own_path = modules.find(line).filter(|_| !line.starts_with("impl"));
    let (head, rest) = line.split_at(own_path.map_or(0, |found| found.end()));
    format!("{head}{}", modules.replace_all(rest, ""))
}

/// The `complete` and `part` lines of `item`, whose own line is `line`.
fn part_lines(index: &Value, item: &Value, line: &str) -> Vec<String> {
    let inner = &item["inner"];
    let (fields, variant) =
        (&inner["struct"]["kind"]["plain"], &inner["variant"]["kind"]["struct"]);
    let lists = [
        &inner["enum"]["variants"],
        &inner["trait"]["items"],
        &fields["fields"],
        &variant["fields"],
    ];
    let is_open = line.contains("#[non_exhaustive]") || fields["has_stripped_fields"] == true;
    let Some(ids) = lists.into_iter().find_map(Value::as_array).filter(|_| !is_open) else {
        return Vec::new();
    };
    let owner = line.split([' ', '<']).find(|word| word.contains("::")).unwrap_or(line);
    let owner = owner.trim_end_matches(':');
    let parts = ids.iter().map(|id| &index[id.to_string()]);
    let required = parts.filter(|part| part["inner"]["function"]["has_body"] != true);
    let names = required.filter_map(|part| part["name"].as_str());
    names.map(|name| format!("part {owner}: {name}")).chain([format!("complete {owner}")]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_breaks_users_is_reported() {
        let released = Listing::parse("pub fn a::f(u8)\ncomplete a::T\npart a::T: x\npart a::T: y");
        let grown = "pub fn a::f(u8)\npub fn a::g()\ncomplete a::T\npart a::T: x\npart a::U: z";
        assert_eq!(released.breaks_in(&Listing::parse(grown)), [""; 0]);
        let derived = Listing::parse("pub fn a::T::serialize<__S>(&self, __S)");
        assert_eq!(
            derived.breaks_in(&Listing::parse("pub fn a::T::serialize<S>(&self, S)")),
            [""; 0]
        );
        let broken = Listing::parse("pub fn a::f(u16)\ncomplete a::T\npart a::T: z");
        assert_eq!(released.breaks_in(&broken), ["- pub fn a::f(u8)", "+ part a::T: z"]);
    }
}
