//! Finds and reads the config file.

use std::{
    io::{self, Read},
    path::Path,
};

use cluster_core::{
    model::finding::{Code, Finding, Result},
    spec::{self, Backend, Flags, Loaded, Login, MAX_CONFIG_BYTES},
};
use cluster_playbook::features::is_reserved;

use crate::{args::Global, output::Console};

pub(crate) fn load(global: &Global, backend: Option<Backend>, console: &Console) -> Result<Loaded> {
    let path = global.config_path();
    let needs_no_file = global.hosts.is_some() && global.config.is_none();
    let text = match read(&path) {
        // The shell has just made it, for `cluster config --hosts head >cluster.yaml`.
        Ok(text) if text.is_empty() && needs_no_file => None,
        Ok(text) => Some(text),
        Err(error) if error.kind() == io::ErrorKind::NotFound && needs_no_file => None,
        Err(error) => return Err(unreadable(&path, &error)),
    };
    if let Some(text) = &text {
        console.set_source(&path, text);
    }
    let host_key_checking = global.host_key_checking;
    let flags = Flags { backend, host_key_checking, is_reserved: Some(is_reserved) };
    let hosts = global.hosts.as_ref().map(|hosts| hosts.logins.as_slice()).unwrap_or_default();
    let absolute = std::path::absolute(&path).map_err(|error| unreadable(&path, &error))?;
    Ok(spec::load(text.as_deref(), absolute.parent().unwrap_or(&absolute), hosts, &flags))
}

/// With no config and no `--hosts`, the cluster that this machine is in.
pub(crate) fn load_for_anyone(global: &Global, console: &Console) -> Result<Loaded> {
    if global.hosts.is_some() || global.config.is_some() || global.config_path().exists() {
        return load(global, global.backend, console);
    }
    if Path::new("/var/lib/cluster/manifest.json").exists() {
        return Ok(spec::load(None, "".as_ref(), &[Login::local()], &Flags::default()));
    }
    let remedy =
        "name the login node, as in `--hosts ada@head.example.org`; or name a config with `-c`";
    load(global, global.backend, console).map_err(|finding| finding.remedy(remedy))
}

/// Returns the exit status.
pub(crate) fn import(path: &Path, console: &Console) -> Result<u8> {
    let text = read(path).map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => unreadable(path, &error)
            .remedy("name the file that you gave to `pcluster create-cluster`"),
        _ => unreadable(path, &error),
    })?;
    console.set_source(path, &text);
    let imported = spec::import(&text, &path.file_stem().unwrap_or_default().to_string_lossy())?;
    Ok(console.finish_with_config(&imported))
}

fn read(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?.take(MAX_CONFIG_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_CONFIG_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", MAX_CONFIG_BYTES >> 20)));
    }
    String::from_utf8(bytes)
        .map_err(|_| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))
}

fn unreadable(path: &Path, error: &io::Error) -> Finding {
    let finding =
        Finding::error(Code::ConfigUnreadable, format!("can't read {}: {error}", path.display()));
    match error.kind() {
        io::ErrorKind::NotFound => finding.remedy(
            "write a config with `cluster init`, name a config with `-c`, or pass `--hosts a,b,c`",
        ),
        io::ErrorKind::InvalidData => finding.remedy("save it again with the encoding UTF-8"),
        _ => finding,
    }
}
