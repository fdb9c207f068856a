//! What runs on a host outside Slurm, and would suffer from a reboot or from a reload of systemd.

use std::collections::BTreeSet;

use crate::prelude::*;

/// The Docker containers of one host that a reload of systemd takes their GPUs from.
pub(crate) struct GpuContainers {
    host: String,
    names: Vec<String>,
}

/// The people who are logged in to one host.
pub(crate) struct Logins {
    host: String,
    people: BTreeSet<String>,
}

/// Asks each host. One that fails here is reported by the change that follows.
async fn ask<'a>(
    hosts: impl IntoIterator<Item = &'a Remote>,
    doing: &str,
    question: calls::bystanders::Call,
) -> Vec<(String, Answer)> {
    let answers = in_parallel(hosts, async |host| {
        let answer = host.query(doing, question.clone()).await;
        Some((host.label.clone(), answer.ok()?))
    });
    answers.await.into_iter().flatten().collect()
}

pub(crate) async fn gpu_containers<'a>(
    hosts: impl IntoIterator<Item = &'a Remote>,
) -> Vec<GpuContainers> {
    let answers =
        ask(hosts, "looking for containers", calls::bystanders::show_gpu_containers()).await;
    let all = answers.into_iter().map(|(host, answer)| GpuContainers {
        host,
        names: answer.text("gpu-containers").lines().map(str::to_owned).collect(),
    });
    all.filter(|it| !it.names.is_empty()).collect()
}

pub(crate) async fn logins<'a>(hosts: impl IntoIterator<Item = &'a Remote>) -> Vec<Logins> {
    let answers = ask(hosts, "looking who is logged in", calls::bystanders::show_logins()).await;
    let all = answers.into_iter().map(|(host, answer)| Logins { host, people: people(&answer) });
    all.filter(|it| !it.people.is_empty()).collect()
}

/// Reads what `show_logins` prints.
fn people(answer: &Answer) -> BTreeSet<String> {
    let person = |line: &str| {
        let value = |key: &str| line.split(' ').find_map(|word| word.strip_prefix(key));
        let name = value("Name=")?;
        let is_a_run = name == answer.text("admin")
            && value("Remote=") == Some("yes")
            && value("TTY=").is_none_or(str::is_empty);
        (value("Class=")?.starts_with("user") && !is_a_run).then(|| name.to_owned())
    };
    answer.text("logins").lines().filter_map(person).collect()
}

impl GpuContainers {
    pub(crate) fn loss(&self) -> Loss {
        let (host, names) = (&self.host, join(&self.names, " "));
        let message = format!("takes the GPUs from the Docker containers {names} on {host}");
        Loss::serious(LossKind::Jobs, message)
            .covering(self.names.iter().map(|name| format!("container {name} on {host}")))
    }

    /// Says why, and what to do about it.
    pub(crate) fn warning(&self) -> Finding {
        let names = join(&self.names, " ");
        let message = format!(
            "these changes make systemd reload, which takes the GPUs away from the Docker containers {names}"
        );
        Finding::warning(Code::ContainersLoseGpus, message)
            .remedy(format!(
                "let the containers finish first; or afterwards run `docker restart {names}` there"
            ))
            .on(&self.host)
    }
}

impl Logins {
    /// `when` ends the sentence, as in "by rebooting it".
    pub(crate) fn loss(&self, when: &str, needs_yes: bool) -> Loss {
        let (host, people) = (&self.host, join(&self.people, ", "));
        Loss::new(LossKind::Login, format!("logs {people} out of {host} {when}"), needs_yes)
            .covering(self.people.iter().map(|name| format!("login {name} on {host}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_peoples_own_sessions_count() {
        let sessions = "Name=gdm TTY=tty1 Remote=no Class=greeter\nName=lab TTY= Remote=yes Class=user\n\
            Name=bob TTY= Remote=no Class=manager\nName=ada TTY= Remote=yes Class=user\n";
        let found = |more: &str| {
            let text = format!("{sessions}{more}");
            join(people(&Answer::of(&[("admin", "lab"), ("logins", &text)])), " ")
        };
        assert_eq!(found(""), "ada");
        assert_eq!(found("Name=lab TTY=tty2 Remote=no Class=user"), "ada lab");
    }
}
