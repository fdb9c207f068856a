//! The config's URLs, and the arguments of its hooks. Any of them can hold a token, and everyone can read the record, so the
//! record has a numbered placeholder for each, and only root can read what they stand for.

use std::collections::BTreeMap;

use cluster_core::spec::SECTIONS_WITH_URLS;
use cluster_host::stored::Stored;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// No such host can exist.
const PLACEHOLDER: &str = "https://withheld.invalid/";

/// The content of `urls.json`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct WithheldUrls {
    urls: BTreeMap<u64, String>,
}

impl Stored for WithheldUrls {
    const NAME: &'static str = "urls";
    const FORMAT: u32 = 1;
}

impl std::fmt::Debug for WithheldUrls {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.urls.keys()).finish()
    }
}

impl WithheldUrls {
    pub(crate) fn is_empty(&self) -> bool {
        self.urls.is_empty()
    }

    /// `config` with placeholders. A URL keeps its number, so that a run which is killed between
    /// saving this and saving the record leaves the two in agreement.
    pub(crate) fn withhold(&mut self, mut config: Value) -> Value {
        for url in urls_in(&mut config).into_iter().filter(|url| number(url).is_none()) {
            let known =
                self.urls.iter().find(|(_, known)| *known == url).map(|(number, _)| *number);
            let number = known.unwrap_or(self.urls.keys().last().map_or(1, |last| last + 1));
            self.urls.insert(number, std::mem::replace(url, format!("{PLACEHOLDER}{number}")));
        }
        config
    }

    /// `config` with the URLs that are known here in place of their placeholders.
    pub(crate) fn restore(&self, mut config: Value) -> Value {
        for url in urls_in(&mut config) {
            if let Some(whole) = number(url).and_then(|number| self.urls.get(&number)) {
                url.clone_from(whole);
            }
        }
        config
    }

    /// Forgets those that `config` does not use.
    pub(crate) fn keep_only(&mut self, config: &Value) {
        let used = placeholders(config);
        self.urls.retain(|number, _| used.contains(number));
    }
}

pub(crate) fn placeholders(config: &Value) -> Vec<u64> {
    urls_in(&mut config.clone()).into_iter().filter_map(|url| number(url)).collect()
}

fn number(url: &str) -> Option<u64> {
    url.strip_prefix(PLACEHOLDER)?.parse().ok()
}

fn urls_in(config: &mut Value) -> Vec<&mut String> {
    let sections = config.as_object_mut().into_iter().flatten();
    let mut open: Vec<_> = sections
        .filter(|(key, _)| SECTIONS_WITH_URLS.contains(&key.as_str()))
        .map(|(key, value)| (key == "hooks", false, value))
        .collect();
    let is_url = |text: &str| ["https://", "http://"].iter().any(|it| text.starts_with(it));
    let mut urls = Vec::new();
    while let Some((in_hooks, is_argument, value)) = open.pop() {
        match value {
            Value::String(text) if is_argument || is_url(text) => urls.push(text),
            Value::Array(items) => {
                open.extend(items.iter_mut().map(|it| (in_hooks, is_argument, it)))
            }
            Value::Object(entries) => {
                open.extend(
                    entries.iter_mut().map(|(key, it)| (in_hooks, in_hooks && key == "args", it)),
                );
            }
            _ => {}
        }
    }
    urls
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_argument_of_a_hook_is_withheld() {
        let hook = json!({ "script": "a.sh", "args": ["--token", "s3cret", "", "s3cret"] });
        let config = json!({ "hooks": { "on_node_start": [hook] } });
        let mut urls = WithheldUrls::default();
        let withheld = urls.withhold(config.clone());
        assert_eq!(placeholders(&withheld).len(), 4);
        assert_eq!(urls.restore(withheld), config);
    }

    #[test]
    fn urls_leave_the_config_and_come_back() {
        let (a, b) = ("https://a.org/s3cret/a.sh", "https://b.org/b?token=s3cret");
        let config = json!({ "hooks": [{ "script": a, "args": [b] }], "files": { "/f": a } });
        let mut urls = WithheldUrls::default();
        let first = urls.withhold(config.clone());
        assert!(!format!("{first} {urls:?}").contains("s3cret"));
        assert_eq!(urls.withhold(config.clone()), first);

        // The old config still opens after a new one's URLs are saved.
        let second = urls.withhold(json!({ "hooks": ["https://c.org/c", b] }));
        assert_eq!(urls.restore(first), config);
        urls.keep_only(&second);
        assert_eq!(urls.urls.values().collect::<Vec<_>>(), [b, "https://c.org/c"]);
    }
}
