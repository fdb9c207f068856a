//! The one layer through which values reach a shell.
//!
//! A script is a few files of functions from `shell/`, then calls to them with quoted arguments.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::secret::Secret;

const ENVIRONMENT: &str = include_str!("../shell/environment.sh");
const COMMON: &str = include_str!("../shell/common.sh");
/// The line between a script's functions and its calls.
pub const CALLS: &str = "# The calls:\n";
pub const PROBE: &str = concat!(
    include_str!("../shell/disks.sh"),
    include_str!("../shell/probe.sh"),
    include_str!("../shell/probe-storage.sh"),
    include_str!("../shell/probe-driver.sh"),
    include_str!("../shell/kernels.sh"),
    include_str!("../shell/program.sh"),
);
pub const OBSERVE: &str = concat!(
    include_str!("../shell/disks.sh"),
    include_str!("../shell/observe.sh"),
    include_str!("../shell/sessions.sh"),
    include_str!("../shell/hooks.sh"),
);
pub const HOOKS: &str = include_str!("../shell/hooks.sh");
pub const INSPECT: &str = include_str!("../shell/inspect.sh");
pub const LOCK: &str = include_str!("../shell/lock.sh");
pub const CLAIMS: &str =
    concat!(include_str!("../shell/lock.sh"), include_str!("../shell/claims.sh"));
pub const BYSTANDERS: &str =
    concat!(include_str!("../shell/disks.sh"), include_str!("../shell/bystanders.sh"));
pub const SLURM: &str =
    concat!(include_str!("../shell/disks.sh"), include_str!("../shell/slurm.sh"));
pub const STATUS: &str = concat!(
    include_str!("../shell/disks.sh"),
    include_str!("../shell/slurm.sh"),
    include_str!("../shell/scheduling.sh"),
);
pub const JOB_RECORDS: &str = concat!(
    include_str!("../shell/slurm.sh"),
    include_str!("../shell/scheduling.sh"),
    include_str!("../shell/job-records.sh"),
);
pub const GPU_HISTORY: &str =
    concat!(include_str!("../shell/slurm.sh"), include_str!("../shell/gpu-history.sh"));
pub const VERIFY: &str =
    concat!(include_str!("../shell/slurm.sh"), include_str!("../shell/verify.sh"));
pub const PREFLIGHT: &str =
    concat!(include_str!("../shell/services.sh"), include_str!("../shell/preflight.sh"));
pub const APPLY: &str = concat!(
    include_str!("../shell/batch.sh"),
    include_str!("../shell/files.sh"),
    include_str!("../shell/accounts.sh"),
    include_str!("../shell/packages.sh"),
    include_str!("../shell/services.sh"),
    include_str!("../shell/disks.sh"),
    include_str!("../shell/mounts.sh"),
    include_str!("../shell/move-homes.sh"),
    include_str!("../shell/arrival.sh"),
    include_str!("../shell/people.sh"),
    include_str!("../shell/sessions.sh"),
    include_str!("../shell/renumber.sh"),
    include_str!("../shell/hooks.sh"),
    include_str!("../shell/take-back.sh"),
    include_str!("../shell/adopt.sh"),
    include_str!("../shell/backup.sh"),
    include_str!("../shell/backup-accounts.sh"),
    include_str!("../shell/restore.sh"),
    include_str!("../shell/spending.sh"),
    include_str!("../shell/program.sh"),
    include_str!("../shell/link-checks.sh"),
);
pub const MOVE_HOMES: &str = concat!(
    include_str!("../shell/batch.sh"),
    include_str!("../shell/files.sh"),
    include_str!("../shell/services.sh"),
    include_str!("../shell/disks.sh"),
    include_str!("../shell/mounts.sh"),
    include_str!("../shell/move-homes.sh"),
);
pub const TRY_ADDRESSES: &str = include_str!("../shell/try-addresses.sh");
pub const LINK: &str = include_str!("../shell/link-checks.sh");
pub const SCHEDULED_BACKUP: &str = concat!(
    include_str!("../shell/batch.sh"),
    include_str!("../shell/services.sh"),
    include_str!("../shell/backup.sh"),
    include_str!("../shell/scheduled-backup.sh"),
);
pub const HEALTH: &str = concat!(
    include_str!("../shell/disks.sh"),
    include_str!("../shell/health.sh"),
    include_str!("../shell/health-gpus.sh"),
    include_str!("../shell/lost-jobs.sh"),
);
pub const HELD_UPDATES: &str = include_str!("../shell/held-updates.sh");
pub const UPGRADE: &str = concat!(
    include_str!("../shell/batch.sh"),
    include_str!("../shell/packages.sh"),
    include_str!("../shell/services.sh"),
    include_str!("../shell/kernels.sh"),
    include_str!("../shell/upgrade.sh"),
);
pub const CLOUD_STORAGE: &str =
    concat!(include_str!("../shell/disks.sh"), include_str!("../shell/cloud-storage.sh"));
pub const SPENDING: &str = concat!(
    include_str!("../shell/batch.sh"),
    include_str!("../shell/files.sh"),
    include_str!("../shell/spending.sh"),
);
pub const BUDGET: &str = include_str!("../shell/budget.sh");
pub const TRAFFIC: &str = include_str!("../shell/traffic.sh");
pub const WINDOWS: &str = include_str!("../shell/windows.sh");
pub const SPOT_NOTICE: &str = include_str!("../shell/spot-notice.sh");
pub const PROGRAM: &str = include_str!("../shell/program.sh");
pub const EXEC: &str = include_str!("../shell/exec.sh");
pub const USAGE: &str =
    concat!(include_str!("../shell/job-records.sh"), include_str!("../shell/usage.sh"));
pub const LOGS: &str = include_str!("../shell/logs.sh");
pub const STEWARD: &str =
    concat!(include_str!("../shell/logs.sh"), include_str!("../shell/steward.sh"));
pub const DOCTOR: &str = concat!(
    include_str!("../shell/disks.sh"),
    include_str!("../shell/slurm.sh"),
    include_str!("../shell/inspect.sh"),
    include_str!("../shell/services.sh"),
    include_str!("../shell/preflight.sh"),
    include_str!("../shell/held-updates.sh"),
    include_str!("../shell/doctor.sh"),
    include_str!("../shell/doctor-paths.sh"),
    include_str!("../shell/doctor-users.sh"),
    include_str!("../shell/lost-jobs.sh"),
);

pub fn quote(text: &str) -> String {
    // A NUL is all that the quoter refuses, and only a host's own answer could hold one.
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

/// Has no `Debug`, because it can hold a secret.
pub struct Script {
    environment: &'static str,
    functions: &'static str,
    calls: String,
}

impl Script {
    pub fn new(functions: &'static str) -> Self {
        Self { environment: ENVIRONMENT, functions, calls: String::new() }
    }

    /// Keeps the variables, directory and umask of the login.
    pub fn in_users_environment(functions: &'static str) -> Self {
        Self { environment: "", ..Self::new(functions) }
    }

    /// A line that makes any login shell, fish and tcsh too, run this with its own standard input.
    pub fn into_command_line(self) -> String {
        let Self { environment, functions, calls } = self;
        let text = BASE64.encode(format!("{environment}{functions}{calls}"));
        format!("sh -c 'eval \"$(echo {text} | base64 -d)\"'")
    }

    /// Ends at the first command that fails.
    pub fn strict(functions: &'static str) -> Self {
        Self::new(functions).call("set", ["-e"])
    }

    #[must_use]
    pub fn call<T: AsRef<str>>(
        mut self,
        function: &'static str,
        arguments: impl IntoIterator<Item = T>,
    ) -> Self {
        self.calls.push_str(function);
        for argument in arguments {
            self.calls.push(' ');
            self.calls.push_str(&quote(argument.as_ref()));
        }
        self.calls.push('\n');
        self
    }

    #[must_use]
    pub fn run(self, function: &'static str) -> Self {
        self.call::<&str>(function, [])
    }

    /// Sets what the next function that writes a file will write.
    #[must_use]
    pub fn content(self, bytes: impl AsRef<[u8]>) -> Self {
        self.call("use_content", [BASE64.encode(bytes)])
    }

    /// As [`Self::content`]. Shell functions and `printf` start no process, so no process list
    /// shows the secret.
    #[must_use]
    pub fn secret_content(self, secret: &Secret) -> Self {
        self.content(secret.expose())
    }

    /// The braces make the shell read all of it first: a script cut short runs not at all, and no
    /// command can swallow the rest. The real standard input stays open as descriptor 3.
    pub fn into_bytes(self) -> Vec<u8> {
        let Self { environment, functions, calls } = self;
        format!("{{\n{environment}{COMMON}{functions}{CALLS}{calls}exit 0\n}} 3<&0 </dev/null\n")
            .into_bytes()
    }

    /// As [`Self::into_bytes`], in a subshell. If it succeeds, the shell ends both of its streams
    /// with the line `end`, and is as it was. A `||` on the subshell would turn `set -e` off.
    pub fn into_repeatable(self, end: &str) -> Vec<u8> {
        let (Self { environment, functions, calls }, end) = (self, quote(end));
        let after = format!("s=$?; [ $s = 0 ] || exit $s; echo {end}; echo {end} >&2");
        format!("{{ (\n{environment}{COMMON}{functions}{CALLS}{calls}exit 0\n) </dev/null; {after}; }}\n")
            .into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;

    fn run(script: &[u8]) -> String {
        let mut command = Command::new("sh");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(script).unwrap();
        String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap()
    }

    #[test]
    fn any_text_arrives_as_that_text() {
        let texts =
            ["", "a b", "it's", "$(echo x) `y` $HOME", "\\n\"", "a\n}\nb", "*", "日本語", "~"];
        let script = Script::new("show() { printf '<%s>' \"$@\"; }\n").call("show", texts);
        let expected: String = texts.iter().map(|text| format!("<{text}>")).collect();
        assert_eq!(run(&script.into_bytes()), expected);
    }

    #[test]
    fn a_shell_goes_on_unchanged_until_a_script_fails() {
        let scripts = [
            Script::strict("x=1\n").call("echo", ["one"]),
            Script::new("echo \"x is $x\"\n").run("false").call("echo", ["two"]),
            Script::strict("").run("false").call("echo", ["three"]),
            Script::new("").call("echo", ["four"]),
        ];
        let input = scripts.map(|script| script.into_repeatable("end")).concat();
        assert_eq!(run(&input), "one\nend\nx is \ntwo\nend\n");
    }

    #[test]
    fn the_lock_hears_a_release_that_comes_with_a_heartbeat() {
        let script = format!("{LOCK}printf 'alive\\ndone\\n' | {{ next_line 60; next_line 60; }}");
        assert_eq!(run(script.as_bytes()), "alive\ndone\n");
    }

    #[test]
    fn each_way_in_which_apt_names_a_taken_lock_is_waited_out() {
        for words in [
            "E: Could not get lock /var/lib/apt/lists/lock. It is held by process 7 (apt-get)",
            "E: Unable to acquire the dpkg frontend lock (/var/lib/dpkg/lock-frontend)",
            "dpkg: error: dpkg frontend lock was locked by another process with pid 7",
        ] {
            let stand_in = format!(
                "log=$(mktemp); sleep() {{ :; }}; apt() {{ [ \"${{noted:-}}\" ] || ! echo '{words}'; }}
                patiently apt && echo done; rm \"$log\""
            );
            let output = run(&Script::new(APPLY).call("eval", [stand_in]).into_bytes());
            assert!(
                output.ends_with("waiting for another apt to finish\ndone\n"),
                "{words}: {output}"
            );
        }
    }

    #[test]
    fn any_network_file_system_is_remote() {
        for (kind, expected) in [
            ("nfs4 hard", "yes"),
            ("lustre flock", "yes"),
            ("fuse.x _netdev", "yes"),
            ("ext4 nofail", "no"),
            ("none bind", "no"),
        ] {
            let stand_in = format!(
                "our_fstab_line() {{ echo 'a /a {kind},x-cluster 0 0'; }}; is_remote /a && printf yes || printf no"
            );
            assert_eq!(
                run(&Script::new(APPLY).call("eval", [stand_in]).into_bytes()),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_script_cut_short_does_nothing() {
        let script = Script::new("").call("echo", ["ran"]).call("echo", ["also"]).into_bytes();
        assert_eq!(run(&script), "ran\nalso\n");
        assert_eq!(run(&script[..script.len() - 30]), "");
    }
}
