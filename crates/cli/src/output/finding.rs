//! A finding as text.

use std::path::Path;

use cluster_core::{
    model::finding::{Finding, Level, Position},
    spec::mask_url_paths,
};
use cluster_ops::store::record::ConfigFile;
use console::{Style, measure_text_width};

use super::printable;

/// A longer line, as in a config written as JSON, is not quoted.
const MAX_QUOTED_CHARS: usize = 200;

pub(super) struct Source {
    name: String,
    lines: Vec<String>,
    pub(super) file: Option<ConfigFile>,
}

impl Source {
    pub(super) fn new(path: &Path, text: &str) -> Self {
        let lines = text.trim_start_matches('\u{feff}').lines().map(printable).collect();
        let modified = path.metadata().and_then(|it| it.modified());
        let file = modified.ok().zip(path.canonicalize().ok()).map(|(modified, path)| {
            ConfigFile::new(text, modified, &path, crate::init::has_begun(text))
        });
        Self { name: printable(&path.to_string_lossy()), lines, file }
    }

    fn quote(&self, Position { line, column }: Position) -> String {
        let mut text = format!("  --> {}:{line}:{column}\n", self.name);
        let quoted = self.lines.get((line as usize).saturating_sub(1));
        if let Some(quoted) = quoted.filter(|quoted| quoted.chars().count() <= MAX_QUOTED_CHARS) {
            let quoted = mask_url_paths(quoted);
            let before: String = quoted.chars().take((column as usize).saturating_sub(1)).collect();
            text += &format!("  | {quoted}\n  | {}^\n", " ".repeat(measure_text_width(&before)));
        }
        text
    }
}

pub(super) fn render(finding: &Finding, source: Option<&Source>) -> String {
    let style = Style::new().for_stderr().bold();
    let (word, style) = match finding.level {
        Level::Error => ("error", style.red()),
        Level::Warning => ("warning", style.yellow()),
        Level::Info => ("note", style.cyan()),
    };
    let heading = style.apply_to(format!("{word}[{}]", finding.code));
    let host =
        finding.host.as_ref().map(|host| format!("{}: ", printable(host))).unwrap_or_default();
    let mut text = format!("{heading}: {host}{}\n", printable(&finding.message));
    if let Some((position, source)) = finding.position.zip(source) {
        text += &source.quote(position);
    }
    for line in &finding.log {
        text += &format!("  | {}\n", printable(line));
    }
    if let Some(remedy) = &finding.remedy {
        text += &format!("  help: {}\n", printable(remedy));
    }
    text
}
