//! Each folder uses only those below it in the picture of docs/architecture.md, and only `spec` knows AWS.

#![allow(clippy::unwrap_used)]

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use regex_lite::Regex;

/// Each crate of the picture with its folders, from the top.
fn picture() -> Vec<(String, Vec<String>)> {
    let page = fs_err::read_to_string("../../docs/architecture.md").unwrap();
    let block = page.split("```text\n").nth(1).unwrap().split("```").next().unwrap();
    let mut crates: Vec<(String, Vec<String>)> = Vec::new();
    for word in block.lines().filter_map(|line| line.split_whitespace().next()) {
        match word.strip_suffix('/') {
            Some(folder) => crates.last_mut().unwrap().1.push(folder.into()),
            None => crates.push((word.into(), Vec::new())),
        }
    }
    crates
}

/// Each drawn folder's path, and the folders above it in its crate.
fn layers() -> Vec<(PathBuf, Vec<String>)> {
    let mut layers = Vec::new();
    for (name, folders) in picture() {
        for (index, folder) in folders.iter().enumerate() {
            layers.push((format!("../{name}/src/{folder}").into(), folders[..index].into()));
        }
    }
    layers
}

fn folders_in(directory: &str) -> BTreeSet<String> {
    let entries = fs_err::read_dir(directory).unwrap().map(Result::unwrap);
    let folders = entries.filter(|it| it.path().is_dir());
    folders.map(|it| it.file_name().into_string().unwrap()).collect()
}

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
fn the_picture_has_every_crate_and_folder() {
    assert_eq!(folders_in(".."), picture().into_iter().map(|(name, _)| name).collect());
    for (name, drawn) in picture().into_iter().filter(|(_, folders)| !folders.is_empty()) {
        let mut folders = folders_in(&format!("../{name}/src"));
        // It is only for tests.
        folders.remove("simulation");
        assert_eq!(folders, BTreeSet::from_iter(drawn), "in {name}");
    }
}

#[test]
fn a_folder_uses_only_those_below_it() {
    for (layer, above) in layers() {
        for (path, code) in sources(&layer) {
            for module in used_modules(&code) {
                assert!(!above.iter().any(|it| it == module), "{} uses `{module}`", path.display());
            }
            let is_top = path == layer.join("mod.rs");
            let leaves = code.contains("super::super") || (is_top && code.contains("super::"));
            assert!(!leaves, "{} must name other layers from `crate::`", path.display());
        }
    }
}

#[test]
fn only_the_config_knows_aws() {
    let word = Regex::new(r"\b(aws|Aws\w*|Efs|Ebs|S3\w*|Life|InstanceType)\b").unwrap();
    for (layer, _) in layers().iter().filter(|(layer, _)| !layer.ends_with("spec")) {
        for (path, code) in sources(layer) {
            assert_eq!(word.find(&code).map(|it| it.as_str()), None, "in {}", path.display());
        }
    }
}
