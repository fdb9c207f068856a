//! The JSON files that a release leaves on hosts. Each has its own format number, and is read whole
//! or not at all.

use cluster_core::model::finding::{Code, Finding, Result, bad_answer};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{remote::Answer, script::Script};
use crate::calls;

/// A file `/var/lib/cluster/NAME.json`.
pub trait Stored: Serialize {
    const NAME: &'static str;
    /// The newest format that this release reads, and the one that it writes. Raise it with any new
    /// key: the first release drops the keys that it does not know.
    const FORMAT: u32;

    /// The oldest format that has all of this value's keys.
    fn format(&self) -> u32 {
        Self::FORMAT
    }
}

/// The text of the file. A value with a `format` of its own keeps that.
pub fn text<T: Stored>(value: &T) -> String {
    let mut file = serde_json::Map::from_iter([("format".into(), json!(value.format()))]);
    if let Value::Object(keys) = json!(value) {
        file.extend(keys);
    }
    format!("{:#}\n", Value::Object(file))
}

/// Adds to `script` the saving of `value`, where everyone can read it.
pub fn save<T: Stored>(script: Script, value: &T) -> Script {
    script.content(text(value)).call(calls::batch::save_state(T::NAME))
}

/// Reads the section that `show_state` printed. `None` if the host has no such file.
pub fn read<T: Stored + DeserializeOwned>(answer: &Answer) -> Result<Option<T>> {
    answer.section(T::NAME).map(parse).transpose()
}

/// Refuses a newer format, and any key that would be lost if the value were saved again.
pub fn parse<T: Stored + DeserializeOwned>(text: &str) -> Result<T> {
    let damaged = |why: &str| bad_answer(&format!("/var/lib/cluster/{}.json", T::NAME), why);
    let mut file: serde_json::Map<_, _> =
        serde_json::from_str(text).map_err(|it| damaged(&it.to_string()))?;
    let format = file.get("format").and_then(Value::as_u64);
    let format = format.ok_or_else(|| damaged("it has no `format`"))?;
    if format > T::FORMAT.into() {
        let (name, newest) = (T::NAME, T::FORMAT);
        return Err(newer(format!(
            "the {name} has format {format}, but this program knows only formats up to {newest}"
        )));
    }
    let value = T::deserialize(&file).map_err(|it| damaged(&it.to_string()))?;
    file.shift_remove("format");
    match lost_key(&Value::Object(file), &json!(value)) {
        Some(key) => Err(newer(format!(
            "the {} has the key `{key}`, which this program does not know",
            T::NAME
        ))),
        None => Ok(value),
    }
}

/// The refusal of something that a later release wrote.
pub fn newer(message: String) -> Finding {
    Finding::error(Code::NewerFormat, message).remedy("use a newer `cluster`")
}

/// The path of the first key that `stored` has and `kept` lacks, as in `nodes.0.rack`.
fn lost_key(stored: &Value, kept: &Value) -> Option<String> {
    match stored {
        Value::Object(entries) => entries.iter().find_map(|(key, value)| match kept.get(key) {
            Some(kept) => Some(format!("{key}.{}", lost_key(value, kept)?)),
            None => Some(key.clone()),
        }),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("{index}.{}", lost_key(item, kept.get(index)?)?))
        }),
        _ => None,
    }
}
