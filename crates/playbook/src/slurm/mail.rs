//! The program that Slurm calls to send mail, and the script that it calls for each new job.

use cluster_core::{
    model::names::{HostPath, fixed, join},
    spec::Spec,
};

use super::conf::Options;

pub const PROGRAM: &str = "/usr/local/sbin/cluster-mail";
/// Slurm allows no other name.
pub const SUBMIT_SCRIPT: &str = "/etc/slurm/job_submit.lua";

pub(super) fn add(spec: &Spec, options: &mut Options) {
    if spec.mail.is_some() {
        options.set("MailProg", PROGRAM);
    }
    if has_submit_script(spec) {
        options.set("JobSubmitPlugins", "lua");
    }
}

/// Not where the site has its own script.
fn has_submit_script(spec: &Spec) -> bool {
    !names_lua(spec) && !spec.files.contains_key(&fixed::<HostPath>(SUBMIT_SCRIPT))
}

fn names_lua(spec: &Spec) -> bool {
    spec.slurm.settings.get("JobSubmitPlugins").is_some_and(|it| it.contains("lua"))
}

/// Whether Slurm runs our rules: alone, or after a script that the config's `files` bring.
pub fn runs_our_rules(spec: &Spec) -> bool {
    names_lua(spec) == spec.files.contains_key(&fixed::<HostPath>(SUBMIT_SCRIPT))
}

/// `conf` as it is to be compared with a hand-made one, whose `lua` means another script than ours.
pub fn without_submit_script(spec: &Spec, conf: String) -> String {
    if has_submit_script(spec) {
        conf.replace("JobSubmitPlugins=lua", "JobSubmitPlugins=")
    } else {
        conf
    }
}

/// Our script, unless the site has its own.
pub fn submit_script(spec: &Spec) -> Option<String> {
    has_submit_script(spec).then(|| rules(spec))
}

/// The site's own script, and then ours. The site's keeps its line numbers, and may end in a `return`.
pub fn after_site_script(spec: &Spec, site: &[u8]) -> Vec<u8> {
    let start = if site.starts_with(b"#") { "(function(...) --" } else { "(function(...) " };
    [start.as_bytes(), site, b"\nend)()\n", rules(spec).as_bytes()].concat()
}

fn rules(spec: &Spec) -> String {
    let people = spec.users.accounts.iter().filter(|(_, person)| person.contact.email.is_some());
    let warns_of_mail = has_submit_script(spec) && spec.slurm.settings.get("MailProg").is_none();
    let lasting = spec.lasting_paths().into_iter().map(|(partition, paths)| {
        format!(
            "[\"{partition}\"] = {{ {} }}",
            join(paths.iter().map(|it| format!("\"{it}\"")), ", ")
        )
    });
    include_str!("job-submit.lua")
        .replace("WARNS_OF_MAIL", &warns_of_mail.to_string())
        .replace("HAS_RELAY", &spec.mail.is_some().to_string())
        .replace("HAS_DOMAIN", &spec.slurm.settings.get("MailDomain").is_some().to_string())
        .replace("PEOPLE", &join(people.map(|(name, _)| format!("[\"{name}\"] = true")), ", "))
        .replace("{ LASTING_PATHS }", &format!("{{ {} }}", join(lasting, ", ")))
}
