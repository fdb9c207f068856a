//! Each module of core uses only those below it, and only `spec` knows AWS.

#![allow(clippy::unwrap_used)]

use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// From the top. docs/architecture.md has the same list.
const LAYERS: [&str; 15] = [
    "commands",
    "autoscale",
    "converge",
    "session",
    "store",
    "engine",
    "spending",
    "checks",
    "playbook",
    "slurm",
    "cluster",
    "host",
    "sites",
    "spec",
    "model",
];
const ONLY_FOR_TESTS: [&str; 3] = ["fixtures.rs", "properties.rs", "simulation"];

/// Each file under `directory`, with its code less comments, texts and tests.
fn sources(directory: &Path) -> Vec<(PathBuf, String)> {
    let noise = Regex::new(r#"//.*|'\\?"'|(?s:r\#".*?"\#|"(?:\\.|[^"\\])*")"#).unwrap();
    let paths = fs_err::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.to_str().unwrap() {
        _ if path.is_dir() => sources(&path),
        name if name.ends_with("tests.rs") || !name.ends_with(".rs") => Vec::new(),
        _ => {
            let text = fs_err::read_to_string(&path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            vec![(path, noise.replace_all(code, "").into_owned())]
        }
    };
    paths.flat_map(read).collect()
}

/// The modules that `code` names after `crate::`, also in braces.
fn used_modules(code: &str) -> Vec<&str> {
    let mut modules = Vec::new();
    for (start, _) in code.match_indices("crate::") {
        let rest = &code[start + "crate::".len()..];
        let (mut depth, mut starts) = (0, vec![0]);
        for (index, character) in rest.char_indices().take_while(|_| rest.starts_with('{')) {
            depth += i32::from(character == '{') - i32::from(character == '}');
            match (depth, character) {
                (0, _) => break,
                (1, '{' | ',') => starts.push(index + 1),
                _ => {}
            }
        }
        let words = starts.into_iter().filter_map(|at| {
            rest[at..].trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next()
        });
        modules.extend(words.filter(|word| !word.is_empty()));
    }
    modules
}

#[test]
fn the_reader_of_paths_sees_into_braces() {
    assert_eq!(used_modules("use crate::{a::{x, y},\n b};\ncrate::c::d()"), ["a", "b", "c"]);
}

#[test]
fn the_folders_are_the_layers_of_the_picture() {
    let entries =
        fs_err::read_dir("src").unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let mut folders: Vec<_> =
        entries.filter(|it| it != "lib.rs" && !ONLY_FOR_TESTS.contains(&it.as_str())).collect();
    folders.sort_by_key(|folder| LAYERS.iter().position(|layer| layer == folder));
    assert_eq!(folders, LAYERS);

    let page = fs_err::read_to_string("../../docs/architecture.md").unwrap();
    let drawn = page
        .lines()
        .filter_map(|line| line.strip_prefix("│ ")?.split(' ').next()?.strip_suffix('/'));
    assert_eq!(Vec::from_iter(drawn), LAYERS);
}

#[test]
fn a_layer_uses_only_those_below_it() {
    for (index, layer) in LAYERS.iter().enumerate() {
        for (path, code) in sources(&Path::new("src").join(layer)) {
            for module in used_modules(&code) {
                assert!(LAYERS[index..].contains(&module), "{} uses `{module}`", path.display());
            }
            let is_top = path.parent().unwrap().ends_with(layer) && path.ends_with("mod.rs");
            let leaves = code.contains("super::super") || (is_top && code.contains("super::"));
            assert!(!leaves, "{} must name other layers from `crate::`", path.display());
        }
    }
}

#[test]
fn only_the_config_knows_aws() {
    let word = Regex::new(r"\b(aws|Aws\w*|Efs|Ebs|S3\w*|Life|InstanceType)\b").unwrap();
    for layer in LAYERS.iter().filter(|layer| **layer != "spec") {
        for (path, code) in sources(&Path::new("src").join(layer)) {
            assert_eq!(word.find(&code).map(|it| it.as_str()), None, "in {}", path.display());
        }
    }
}
