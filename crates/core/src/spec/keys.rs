//! What each key means, for editors and for the manual. A test holds `keys.txt` to the reader.
//!
//! There a heading is a title and the places where its keys may stand. A line is a key, its kind,
//! its meaning and what changing it does. `*` is a name of the user's choosing.

use serde_json::{Map, Value, json};

use crate::model::names::join;

const INTRODUCTION: &str = "\
# Config reference

<!-- Written by `cargo xtask codegen` from crates/core/src/spec/keys.txt. -->

This page lists every key of the config. [config.md](config.md) explains how the file is read.

A dot in a key means nesting: `limits.fairshare` is written `limits: { fairshare: true }`. `NAME` stands
for a name that you choose. Under *Takes*, `flag` means `true` or `false`, and `keys` means a section
with more keys in it.

The column *Change* says what `up` does when you change the key on a running cluster:

| Change | What happens |
|---|---|
| Live | The change is applied, and no Slurm daemon restarts. |
| Restart | slurmctld and every slurmd restart. Running jobs continue. |
| Asks | `up` asks you before it makes the change. |
| Waits | The change would end jobs, so `up` first [waits for those jobs](operations.md#changing-it). |
| Replaces | `up` asks, waits for the jobs, and replaces the group's instances with new ones. For the controller, see [aws.md](aws.md#changing-instances). |
| Refused | `up` stops, and says what to do. |

Some keys can be set both directly under `aws` and for the controller or a group. If you set both,
lists are joined. For a single value, the value of the controller or the group is used.
";

struct Topic {
    title: &'static str,
    /// The top of the file is the empty one.
    places: Vec<&'static str>,
    keys: Vec<Key>,
}

struct Key {
    name: &'static str,
    kind: &'static str,
    meaning: &'static str,
    change: &'static str,
}

fn topics() -> Vec<Topic> {
    let key = |line: &'static str| {
        let [name, kind, meaning, change] =
            line.split('|').map(str::trim).collect::<Vec<_>>().try_into().ok()?;
        Some(Key { name, kind, meaning, change })
    };
    let topic = |block: &'static str| {
        let (heading, lines) = block.split_once('\n')?;
        let (title, places) = heading.strip_prefix("# ")?.split_once(':')?;
        Some(Topic {
            title,
            places: places.trim().split(' ').collect(),
            keys: lines.lines().filter_map(key).collect(),
        })
    };
    include_str!("keys.txt").split("\n\n").filter_map(topic).collect()
}

/// The keys right under `place`, each with its whole path.
fn under<'t>(topics: &'t [Topic], place: &str) -> Vec<(String, &'t Key)> {
    let all = topics.iter().flat_map(|topic| {
        let paths =
            |key: &'t Key| topic.places.iter().map(move |at| (format!("{at}.{}", key.name), key));
        topic.keys.iter().flat_map(paths)
    });
    let all = all.map(|(path, key)| (path.trim_start_matches('.').to_owned(), key));
    all.filter(|(path, _)| path.rsplit_once('.').map_or("", |(above, _)| above) == place).collect()
}

fn last_name(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}

fn section(topics: &[Topic], place: &str) -> Value {
    let mut properties = Map::new();
    for (path, key) in under(topics, place) {
        let (is_list, kinds) =
            key.kind.strip_prefix("list of ").map_or((false, key.kind), |it| (true, it));
        let mut forms: Vec<_> = kinds
            .split(" or ")
            .map(|kind| match kind {
                "keys" => section(topics, &path),
                // The reader takes any scalar as it is spelt.
                "text" => json!({ "type": ["string", "number", "boolean"] }),
                "number" => json!({ "type": "integer", "minimum": 0 }),
                "flag" => json!({ "enum": [true, false, "yes", "no"] }),
                words => json!({ "enum": words.split('/').collect::<Vec<_>>() }),
            })
            .collect();
        if is_list {
            forms.push(json!({ "type": "array", "items": { "anyOf": forms } }));
        }
        forms.push(json!({ "type": "null" }));
        properties.insert(
            last_name(&path).into(),
            json!({ "description": without_links(key.meaning), "anyOf": forms }),
        );
    }
    let others = properties.remove("*").unwrap_or(json!(false));
    json!({ "type": "object", "properties": properties, "additionalProperties": others })
}

fn without_links(text: &str) -> String {
    let link = regex_lite::Regex::new(r"\[([^\[\]]*)\]\([^)]*\)");
    link.map_or_else(|_| text.into(), |link| link.replace_all(text, "$1").into_owned())
}

/// A JSON Schema of the config. It knows the keys, and `validate` the rest.
pub fn schema() -> Value {
    let mut schema = json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": "cluster.yaml", "required": ["name"] });
    if let (Some(schema), Value::Object(top)) = (schema.as_object_mut(), section(&topics(), "")) {
        schema.extend(top);
    }
    schema
}

pub fn reference() -> String {
    let shown = |path: &str| format!("`{}`", path.replace('*', "NAME"));
    let mut page = INTRODUCTION.to_owned();
    for Topic { title, places, keys } in topics() {
        page += &format!("\n## {title}\n\n");
        if places != [""] {
            page += &format!("Under {}.\n\n", join(places.iter().map(|it| shown(it)), " or "));
        }
        page += "| Key | Takes | Meaning | Change |\n|---|---|---|---|\n";
        for Key { name, kind, meaning, change } in keys {
            page += &format!(
                "| {} | {} | {meaning} | {change} |\n",
                shown(name),
                kind.replace('/', ", ")
            );
        }
    }
    page
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeSet, path::Path};

    use super::*;
    use crate::{model::finding::Code, spec::read::read};

    /// The reader names the keys of a section when it meets one that it does not know.
    fn keys_read_at(place: &str) -> BTreeSet<String> {
        let nest = |inner: Value, name: &str| match name {
            "*" if place.starts_with("storage") || place.starts_with("files") => {
                json!({ "/x": inner })
            }
            "*" => json!({ "x": inner }),
            name => json!({ name: inner }),
        };
        let file =
            place.rsplit('.').filter(|it| !it.is_empty()).fold(json!({ "0123456789": 1 }), nest);
        let findings = read(Some(&file.to_string()), Path::new(""), &[], None).findings;
        let unknown = findings.iter().find(|it| it.code == Code::UnknownKey);
        let listed = unknown.and_then(|it| it.remedy.as_ref()?.split_once("the keys here are "));
        listed.iter().flat_map(|(_, keys)| keys.split(", ")).map(String::from).collect()
    }

    #[test]
    fn the_table_has_exactly_the_readers_keys() {
        let (topics, mut places, mut checked) = (topics(), vec![String::new()], 0);
        while let Some(place) = places.pop() {
            let keys = under(&topics, &place);
            let names: BTreeSet<_> =
                keys.iter().map(|(path, _)| last_name(path).to_owned()).collect();
            // A password's keys are not listed, since what stands there may be the password.
            if !names.contains("*") && !names.contains("secret_arn") {
                assert_eq!(names, keys_read_at(&place), "at `{place}`");
                checked += 1;
            }
            places.extend(
                keys.into_iter()
                    .filter(|(_, key)| key.kind.ends_with("keys"))
                    .map(|(path, _)| path),
            );
        }
        assert!(checked > 20, "{checked}");
        let lines = include_str!("keys.txt").lines().filter(|it| it.contains('|')).count();
        assert_eq!(topics.iter().map(|it| it.keys.len()).sum::<usize>(), lines);
    }
}
