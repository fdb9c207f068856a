//! What apt's words mean for the user, before an installation and after one that failed.

use cluster_core::model::{
    finding::{Code, Finding},
    names::join,
};

use crate::{remote::Answer, system::packages};

const FIX_BROKEN: &str =
    "there, run `sudo apt-get --fix-broken install`, and read what it would remove";

/// The rest of each line that begins with `start`, up to its first space.
fn named<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.lines().filter_map(|line| line.strip_prefix(start)?.split(' ').next()).collect()
}

fn unknown_packages(text: &str) -> Vec<&str> {
    let without_candidate = named(text, "E: Package ").into_iter().map(|it| it.trim_matches('\''));
    named(text, "E: Unable to locate package ").into_iter().chain(without_candidate).collect()
}

fn unknown_remedy(unknown: &[&str]) -> &'static str {
    match unknown.iter().any(|name| packages::SLURM.has(name)) {
        true => {
            "check that `sudo apt-get update` works there; on Ubuntu, Slurm needs `sudo add-apt-repository universe`"
        }
        false => "check the names under `packages`, and that `sudo apt-get update` works there",
    }
}

/// For an installation that failed with `words`.
pub fn remedy(words: &str) -> String {
    format!("{}; apt's whole output is in /var/lib/cluster/apt.log", cure(words))
}

fn cure(words: &str) -> String {
    let (unknown, failed) =
        (unknown_packages(words), named(words, "dpkg: error processing package "));
    if !unknown.is_empty() {
        unknown_remedy(&unknown).into()
    } else if let Some(first) = failed.first() {
        format!(
            "{first} can't be set up: there, make `sudo dpkg --configure -a` succeed, or remove {first}"
        )
    } else if words.contains("--fix-broken") {
        FIX_BROKEN.into()
    } else if words.contains("remove is disabled") {
        "apt would remove other packages, which `cluster` never does; `cluster plan` names them"
            .into()
    } else if words.contains("Depends:") || words.contains("broken packages") {
        "a package is held, or comes from another release: see `apt-mark showhold` and the host's sources".into()
    } else if words.contains("lock") {
        "another apt has been running for 15 minutes; wait for it to finish".into()
    } else {
        "check that `sudo apt-get update` works there".into()
    }
}

/// Reads what `try_install` prints.
pub(super) fn forecast(answer: &Answer) -> Vec<Finding> {
    let (trial, mut found) = (answer.text("trial"), Vec::new());
    let removed = join(named(trial, "Remv "), " ");
    if !removed.is_empty() {
        let message = format!("apt would remove {removed} to install what the node needs");
        let remedy = format!(
            "take the package that conflicts out of the config; or, if you do not need what apt would remove, run `sudo apt-get remove {removed}` there"
        );
        found.push(Finding::error(Code::PackageConflict, message).remedy(remedy));
    }
    if trial.contains("--fix-broken") {
        let message = "apt can't install anything there, because a package lacks a dependency";
        found.push(Finding::error(Code::BrokenPackage, message).log(trial).remedy(FIX_BROKEN));
    }
    let unknown = unknown_packages(trial);
    if !unknown.is_empty() {
        let message = format!(
            "apt has no {} in its package lists, as of the last `apt-get update`",
            join(&unknown, ", ")
        );
        found
            .push(Finding::warning(Code::UnknownPackage, message).remedy(unknown_remedy(&unknown)));
    }
    let failed = join(answer.text("half-configured").lines(), ", ");
    if !failed.is_empty() {
        let message = format!(
            "{failed} could not be set up earlier; `up` continues even if that set-up fails again"
        );
        let remedy = "there, `sudo dpkg --configure -a` shows why";
        found.push(Finding::warning(Code::BrokenPackage, message).remedy(remedy));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_failure_has_its_own_remedy() {
        for (words, expected) in [
            ("E: Unable to locate package mkae", "names under `packages`"),
            ("E: Package 'slurm-wlm' has no installation candidate", "universe"),
            ("dpkg: error processing package nvidia-dkms (--configure):", "remove nvidia-dkms"),
            ("E: Unmet dependencies. Try 'apt --fix-broken install'", "--fix-broken"),
            ("E: Packages need to be removed but remove is disabled.", "never"),
            ("E: Failed to fetch http://x", "apt-get update"),
        ] {
            assert!(remedy(words).contains(expected), "{words}: {}", remedy(words));
        }
    }
}
