//! How to reach one host. OpenSSH itself reads ~/.ssh/config, so `Include` and `Match` work.

use std::{
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use cluster_core::{
    model::{
        finding::{Code, Finding, Result},
        names::SshKey,
    },
    spec::{Connection, HostKeyChecking, LocalPath, Login},
};
use tempfile::NamedTempFile;
use tokio::process::Command;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Stands for ~/.ssh/known_hosts in ssh's answer, which can't show a path with a space in it.
const USUAL_KNOWN_HOSTS: &str = "/usual-known-hosts";

#[derive(Debug)]
pub(crate) struct Settings {
    pub(crate) hostname: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) route: Route,
    pub(crate) connect_timeout: Duration,
    pub(crate) identity_files: Vec<PathBuf>,
    pub(crate) identities_only: bool,
    pub(crate) agent: Option<PathBuf>,
    /// What known_hosts calls the host.
    pub(crate) key_name: String,
    /// A new key is added to the first.
    pub(crate) known_hosts: Vec<PathBuf>,
    pub(crate) host_key_checking: HostKeyChecking,
    /// Where a cloud vouches for the host, these replace known_hosts.
    pub(crate) host_keys: Option<Vec<SshKey>>,
    /// It is reached through another host of the cluster.
    pub(crate) is_inner: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Route {
    Direct,
    Jump(String),
    Command(String),
}

/// Includes the user's config by way of `$HOME`; ssh alone would look in /etc/passwd.
pub(crate) struct SshConfig(NamedTempFile);

fn in_home(path: &str) -> PathBuf {
    LocalPath::new(path, Path::new("")).resolve()
}

fn unusable(why: impl std::fmt::Display) -> Finding {
    Finding::error(Code::SshSettings, format!("the SSH settings can't be read: {why}"))
}

impl SshConfig {
    pub(crate) fn new() -> Result<Self> {
        let user_config = in_home("~/.ssh/config");
        let text = format!(
            "Include \"{}\"\nInclude /etc/ssh/ssh_config\nUserKnownHostsFile {USUAL_KNOWN_HOSTS}\n",
            user_config.display()
        );
        let mut file = NamedTempFile::new().map_err(unusable)?;
        file.write_all(text.as_bytes()).map_err(unusable)?;
        Ok(Self(file))
    }

    /// `login` wins over `shared`, and that over ~/.ssh/config.
    pub(crate) async fn resolve(&self, login: &Login, shared: &Connection) -> Result<Settings> {
        let mut command = Command::new("ssh");
        command.arg("-G").arg("-F").arg(self.0.path()).stdin(Stdio::null());
        if let Some(user) = login.user.as_ref().or(shared.user.as_ref()) {
            command.args(["-l", user.as_str()]);
        }
        if let Some(port) = login.port.or(shared.port) {
            command.args(["-p", &port.to_string()]);
        }
        let output =
            command.args(["--", login.host.as_str()]).output().await.map_err(
                |error| match error.kind() {
                    ErrorKind::NotFound => unusable("`ssh` is not installed on this machine")
                        .remedy("install the package openssh-client"),
                    _ => unusable(error),
                },
            )?;
        let settings = parse(&String::from_utf8_lossy(&output.stdout), login, shared);
        settings.ok_or_else(|| {
            unusable("`ssh -G` failed")
                .log(&String::from_utf8_lossy(&output.stderr))
                .remedy("correct ~/.ssh/config")
        })
    }
}

fn parse(answer: &str, login: &Login, shared: &Connection) -> Option<Settings> {
    let all = |key: &'static str| {
        answer.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
    };
    let one = |key| all(key).next();
    let (hostname, user, port) = (one("hostname")?, one("user")?, one("port")?);
    let tokens = [
        ('h', hostname),
        ('r', user),
        ('p', port),
        ('n', login.host.as_str()),
        ('d', "~"),
        ('%', "%"),
    ];
    let expand = |text: &str| expand_tokens(text, &tokens);
    let path = |text: &str| in_home(&expand(text));

    let jump = login.jump.as_ref().or(shared.jump.as_ref()).map(|jump| jump.as_str());
    let route = match (jump.or(one("proxyjump")), one("proxycommand")) {
        _ if login.via.is_some() => Route::Direct,
        (Some("none"), _) | (None, None) => Route::Direct,
        (Some(jump), _) => Route::Jump(expand(jump)),
        (None, Some(command)) => Route::Command(expand(command)),
    };
    let given_key = login.identity_file.as_ref().or(shared.identity_file.as_ref());
    let mut known_hosts: Vec<PathBuf> = match (&shared.known_hosts, one("userknownhostsfile")?) {
        (Some(given), _) => vec![given.resolve()],
        (None, USUAL_KNOWN_HOSTS) => vec![in_home("~/.ssh/known_hosts")],
        (None, "none") => vec!["/dev/null".into()],
        (None, files) => files.split(' ').map(path).collect(),
    };
    known_hosts.extend(all("globalknownhostsfile").flat_map(|files| files.split(' ')).map(path));
    let agent_variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
    let port = port.parse().ok()?;
    Some(Settings {
        hostname: hostname.to_owned(),
        port,
        user: user.to_owned(),
        route,
        connect_timeout: one("connecttimeout")
            .and_then(|s| s.parse().ok())
            .filter(|s| *s > 0)
            .map_or(CONNECT_TIMEOUT, Duration::from_secs),
        identity_files: given_key
            .map(LocalPath::resolve)
            .into_iter()
            .chain(all("identityfile").map(path))
            .collect(),
        identities_only: one("identitiesonly") == Some("yes"),
        agent: match one("identityagent") {
            None | Some("SSH_AUTH_SOCK") => agent_variable("SSH_AUTH_SOCK"),
            Some("none") => None,
            Some(socket) => {
                socket.strip_prefix('$').map_or_else(|| Some(path(socket)), agent_variable)
            }
        },
        key_name: match one("hostkeyalias") {
            Some(alias) => alias.to_lowercase(),
            None if port == 22 => hostname.to_lowercase(),
            None => format!("[{hostname}]:{port}").to_lowercase(),
        },
        known_hosts,
        host_keys: login.host_keys.clone(),
        is_inner: login.via.is_some(),
        host_key_checking: shared.host_key_checking.unwrap_or(match one("stricthostkeychecking") {
            Some("true" | "yes") => HostKeyChecking::Strict,
            Some("false" | "no" | "accept-new") => HostKeyChecking::AcceptNew,
            _ => HostKeyChecking::Ask,
        }),
    })
}

fn expand_tokens(text: &str, tokens: &[(char, &str)]) -> String {
    let mut result = String::new();
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match tokens.iter().find(|(token, _)| c == '%' && chars.peek() == Some(token)) {
            Some((_, value)) => {
                chars.next();
                result.push_str(value);
            }
            None => result.push(c),
        }
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    const ANSWER: &str = "user me\nhostname Box.example\nport 2222\nidentityfile /keys/%h\n\
        userknownhostsfile /a /b\nglobalknownhostsfile /c\nstricthostkeychecking false\n\
        proxycommand nc %h %p 100%%\n";

    #[test]
    fn reads_what_ssh_resolved() {
        let settings = parse(ANSWER, &"box".parse().unwrap(), &Connection::default()).unwrap();
        assert_eq!(settings.key_name, "[box.example]:2222");
        assert_eq!(settings.route, Route::Command("nc Box.example 2222 100%".into()));
        assert_eq!(settings.identity_files, [Path::new("/keys/Box.example")]);
        assert_eq!(settings.known_hosts, ["/a", "/b", "/c"].map(PathBuf::from));
        assert_eq!(settings.host_key_checking, HostKeyChecking::AcceptNew);
    }

    #[test]
    fn a_host_can_opt_out_of_the_shared_jump() {
        let shared = Connection { jump: Some("gate".parse().unwrap()), ..Connection::default() };
        let mut login: Login = "box".parse().unwrap();
        assert_eq!(parse(ANSWER, &login, &shared).unwrap().route, Route::Jump("gate".into()));
        login.jump = Some("none".parse().unwrap());
        assert_eq!(parse(ANSWER, &login, &shared).unwrap().route, Route::Direct);
    }
}
