//! What is generated from the command line's own definition.

use std::path::Path;

use clap::{Arg, Command, CommandFactory, ValueEnum};
use cluster_core::model::{
    finding::{Code, Finding, Result},
    names::join,
};

use crate::args::Args;

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Page {
    Cli,
    Config,
}

/// Completions would offer the hidden commands too.
fn public_commands() -> Command {
    let all = Args::command();
    let bare = Command::new("cluster").version(env!("CARGO_PKG_VERSION")).args(all.get_arguments());
    bare.subcommands(all.get_subcommands().filter(|it| !it.is_hide_set()).cloned())
}

pub(crate) fn completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut public_commands(), "cluster", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Empty if the pages go into a directory.
pub(crate) fn man(into: Option<&Path>) -> Result<String> {
    let mut page = Vec::new();
    let written = match into {
        Some(path) => fs_err::create_dir_all(path)
            .and_then(|()| clap_mangen::generate_to(Args::command(), path)),
        None => clap_mangen::Man::new(Args::command()).render(&mut page),
    };
    written.map_err(|error| Finding::error(Code::StepFailed, error.to_string()))?;
    Ok(String::from_utf8_lossy(&page).into_owned())
}

pub(crate) fn reference(page: Page) -> String {
    if let Page::Config = page {
        return cluster_core::spec::reference();
    }
    let top = public_commands();
    let commands = join(top.get_subcommands().map(|it| section("cluster", it)), "");
    format!(
        "# Command reference\n\n<!-- Written by `cargo xtask codegen` from crates/cli/src/args. -->\n\n\
         [commands.md](commands.md) has the exit statuses and the JSON.\n\n## Flags of every command\n{}{commands}",
        table(&top)
    )
}

fn section(above: &str, command: &Command) -> String {
    let name = format!("{above} {}", command.get_name());
    if command.has_subcommands() {
        return join(command.get_subcommands().map(|it| section(&name, it)), "");
    }
    let examples = join(command.get_after_help().map(|it| format!("\n```text\n{it}\n```\n")), "");
    format!("\n## `{name}`\n\n{}.\n{examples}{}", join(command.get_about(), ""), table(command))
}

fn table(command: &Command) -> String {
    let row = |argument: &Arg| {
        let names = argument.get_value_names().map(|names| join(names, " "));
        let value = argument
            .get_action()
            .takes_values()
            .then(|| names.unwrap_or(argument.get_id().as_str().to_uppercase()));
        let flags = [
            argument.get_short().map(|it| format!("-{it},")),
            argument.get_long().map(|it| format!("--{it}")),
        ];
        let dashes = argument.is_last_set().then(|| "--".to_owned());
        let mut meaning = join(argument.get_help(), "");
        let choices = argument.get_possible_values();
        if value.is_some() && !choices.is_empty() {
            meaning += &format!(" (one of {})", join(choices.iter().map(|it| it.get_name()), ", "));
        }
        let usage = join(flags.into_iter().chain([dashes, value]).flatten(), " ");
        format!("| `{}` | {} |\n", usage.replace('|', "\\|"), meaning.trim().replace('|', "\\|"))
    };
    match join(command.get_arguments().map(row), "") {
        rows if rows.is_empty() => rows,
        rows => format!("\n| | |\n|---|---|\n{rows}"),
    }
}
