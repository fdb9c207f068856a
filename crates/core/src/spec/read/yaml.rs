//! YAML as a tree of text with positions. The only module that knows the parser.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_saphyr::{Location, Spanned};

use crate::model::finding::{Code, Finding, Position};

pub(crate) struct Node {
    pub(crate) value: Value,
    pub(crate) position: Position,
}

pub(crate) enum Value {
    Null,
    /// As written: `1.10` and `no` stay what they are.
    Text(String),
    List(Vec<Node>),
    Map(Vec<(Node, Node)>),
}

impl Node {
    pub(crate) fn has_key(&self, name: &str) -> bool {
        let is_it =
            |(key, _): &(Node, Node)| matches!(&key.value, Value::Text(text) if text == name);
        matches!(&self.value, Value::Map(pairs) if pairs.iter().any(is_it))
    }
}

pub(crate) fn parse(text: &str) -> Result<Node, Finding> {
    let text = text.trim_start_matches('\u{feff}');
    let options = serde_saphyr::options! {
        with_snippet: false,
        strict_booleans: true,
        budget: serde_saphyr::budget! { max_nodes: 1_000_000, max_events: 2_000_000 },
    };
    match serde_saphyr::from_str_with_options::<Spanned<Raw>>(text, options) {
        Ok(root) => Ok(into_node(root, text)),
        Err(error) => Err(syntax_finding(&error, text)),
    }
}

fn syntax_finding(error: &serde_saphyr::Error, text: &str) -> Finding {
    let rendered = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let message = rendered.rsplit_once(" at line ").map_or(&*rendered, |(message, _)| message);
    let mut finding =
        Finding::error(Code::ConfigSyntax, format!("this is not valid YAML: {message}"));
    finding.position = error.location().map(position);
    let line = finding.position.and_then(|at| text.lines().nth(at.line as usize - 1));
    let line = line.unwrap_or_default();
    // The parser can stumble a line after the cause.
    let is_near = |at: Position| (at.line as usize).saturating_sub(2)..at.line as usize;
    let odd_space = text.lines().enumerate().find(|(index, line)| {
        finding.position.is_some_and(|at| is_near(at).contains(index))
            && line.contains(['\u{3000}', '\u{a0}'])
    });
    if line.starts_with("```") {
        finding.remedy("remove the ``` lines, which came with the text when it was copied")
    } else if line.contains('\t') {
        finding.remedy("indent with spaces; YAML does not allow tabs")
    } else if let Some((index, _)) = odd_space {
        let number = index + 1;
        finding.remedy(format!("line {number} has a wide or non-breaking space; use plain spaces"))
    } else if line.matches('[').count() > 1 || (line.contains('{') && line.contains('[')) {
        finding.remedy("inside [ ] or { }, put a host range in quotes: \"gpu[1-2]\"")
    } else {
        finding.remedy("check the indentation, and that each `:` has a space after it")
    }
}

fn position(location: Location) -> Position {
    let from_one = |number: u64| u32::try_from(number).unwrap_or(u32::MAX).max(1);
    Position { line: from_one(location.line()), column: from_one(location.column()) }
}

fn into_node(raw: Spanned<Raw>, source: &str) -> Node {
    let value = match raw.value {
        Raw::Null => Value::Null,
        Raw::Text(text) => Value::Text(text),
        Raw::Typed(printed) => {
            Value::Text(spelling(raw.defined, source).map_or(printed, Into::into))
        }
        Raw::List(items) => Value::List(items.into_iter().map(|n| into_node(n, source)).collect()),
        Raw::Map(pairs) => Value::Map(
            pairs.into_iter().map(|(k, v)| (into_node(k, source), into_node(v, source))).collect(),
        ),
    };
    Node { value, position: position(raw.referenced) }
}

fn spelling(location: Location, source: &str) -> Option<&str> {
    let start = usize::try_from(location.span().byte_offset()?).ok()?;
    let length = usize::try_from(location.span().byte_len()?).ok()?;
    source.get(start..start + length)
}

enum Raw {
    Null,
    Text(String),
    /// A scalar that the parser took for a number or a boolean.
    Typed(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<Raw>, Spanned<Raw>)>),
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("text, a list or keys with values")
    }

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Raw, E> {
        Ok(Raw::Typed(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Raw, E> {
        Ok(Raw::Typed(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Raw, E> {
        Ok(Raw::Typed(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Raw, E> {
        Ok(Raw::Typed(value.to_string()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Raw, A::Error> {
        let items = std::iter::from_fn(|| list.next_element().transpose());
        items.collect::<Result<_, _>>().map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Raw, A::Error> {
        let pairs = std::iter::from_fn(|| map.next_entry().transpose());
        pairs.collect::<Result<_, _>>().map(Raw::Map)
    }
}
