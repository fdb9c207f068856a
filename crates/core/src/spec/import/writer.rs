//! YAML with comments, in which any text stays that text.

use crate::model::names::{is_word, join};

#[derive(Default)]
pub(super) struct Writer {
    pub(super) text: String,
    /// What costs money or lets someone in, and is not as it was.
    pub(super) warnings: Vec<String>,
    depth: usize,
}

pub(super) fn scalar(text: &str) -> String {
    let is_plain =
        is_word(text.trim_start_matches('/'), 200, "-_./") && !text.eq_ignore_ascii_case("null");
    if is_plain {
        return text.into();
    }
    // JSON leaves these as they are, and YAML refuses them or ends a line there.
    let escape = |c: char| match c {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' => {
            format!("\\u{:04x}", c as u32)
        }
        _ => c.into(),
    };
    serde_json::json!(text).to_string().chars().map(escape).collect()
}

pub(super) fn list<T: AsRef<str>>(items: impl IntoIterator<Item = T>) -> String {
    format!("[{}]", join(items.into_iter().map(|it| scalar(it.as_ref())), ", "))
}

impl Writer {
    pub(super) fn line(&mut self, text: &str) {
        self.text += format!("{}{text}", "  ".repeat(self.depth)).trim_end();
        self.text.push('\n');
    }

    pub(super) fn comment(&mut self, text: &str) {
        let is_line_end = |c: char| c.is_control() || ['\u{2028}', '\u{2029}'].contains(&c);
        self.line(&format!("# {}", text.replace(is_line_end, " ")));
    }

    /// A comment that is a warning too.
    pub(super) fn warn(&mut self, text: impl Into<String>) {
        let text = text.into().replace(char::is_control, " ");
        self.comment(&text);
        self.warnings.push(text);
    }

    /// Like the next, it writes nothing for nothing.
    pub(super) fn set(&mut self, key: &str, value: Option<impl ToString>) {
        if let Some(value) = value {
            self.line(&format!("{}: {}", scalar(key), scalar(&value.to_string())));
        }
    }

    pub(super) fn set_list<T: AsRef<str>>(&mut self, key: &str, items: &[T]) {
        if !items.is_empty() {
            self.line(&format!("{key}: {}", list(items)));
        }
    }

    /// `{}` if `fill` writes nothing.
    pub(super) fn map(&mut self, key: &str, fill: impl FnOnce(&mut Self)) {
        let before = self.text.len();
        self.section(key, fill);
        if self.text.len() == before {
            self.line(&format!("{}: {{}}", scalar(key)));
        }
    }

    /// Left out if `fill` writes nothing.
    pub(super) fn section(&mut self, key: &str, fill: impl FnOnce(&mut Self)) {
        let mut inner = Self { depth: self.depth + 1, ..Self::default() };
        fill(&mut inner);
        self.warnings.append(&mut inner.warnings);
        if !inner.text.is_empty() {
            if self.depth == 0 {
                self.line("");
            }
            self.line(&format!("{}:", scalar(key)));
            self.text += &inner.text;
        }
    }
}
