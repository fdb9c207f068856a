//! Slurm's side of mail: the program that it calls, and the warning for mail that can't arrive.

use super::conf::Options;
use crate::{
    model::names::{HostPath, fixed, join},
    spec::Spec,
};

pub(crate) const PROGRAM: &str = "/usr/local/sbin/cluster-mail";
/// Slurm allows no other name.
pub(crate) const SUBMIT_SCRIPT: &str = "/etc/slurm/job_submit.lua";

pub(super) fn add(spec: &Spec, options: &mut Options) {
    if spec.mail.is_some() {
        options.set("MailProg", PROGRAM);
    }
    if has_submit_script(spec) {
        options.set("JobSubmitPlugins", "lua");
    }
}

/// Not where the site has its own script, or sends mail in its own way.
fn has_submit_script(spec: &Spec) -> bool {
    let settings = &spec.slurm.settings;
    settings.get("MailProg").is_none()
        && settings.get("JobSubmitPlugins").is_none_or(|it| !it.contains("lua"))
        && !spec.files.contains_key(&fixed::<HostPath>(SUBMIT_SCRIPT))
}

/// `conf` as it is to be compared with a hand-made one, whose `lua` means another script than ours.
pub(crate) fn without_submit_script(spec: &Spec, conf: String) -> String {
    if has_submit_script(spec) {
        conf.replace("JobSubmitPlugins=lua", "JobSubmitPlugins=")
    } else {
        conf
    }
}

/// The script that tells people, as they submit a job, that its mail would go nowhere.
pub(crate) fn submit_script(spec: &Spec) -> Option<String> {
    let people = spec.users.accounts.iter().filter(|(_, person)| person.email.is_some());
    let script = include_str!("job-submit.lua")
        .replace("HAS_RELAY", &spec.mail.is_some().to_string())
        .replace("HAS_DOMAIN", &spec.slurm.settings.get("MailDomain").is_some().to_string())
        .replace("PEOPLE", &join(people.map(|(name, _)| format!("[\"{name}\"] = true")), ", "));
    has_submit_script(spec).then_some(script)
}
