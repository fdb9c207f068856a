//! The one layer through which values reach a shell.
//!
//! A script is a list of calls. Its text is the files that those need, and then the calls with
//! quoted arguments.

use std::sync::Arc;

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::{model::secret::Secret, sites::transport::Input};

use crate::{
    call::{Call, Promise},
    calls,
};

const ENVIRONMENT: &str = include_str!("../shell/environment.sh");
/// The line between a script's functions and its calls.
pub const CALLS: &str = "# The calls:\n";

pub fn quote(text: &str) -> String {
    // A NUL is all that the quoter refuses, and only a host's own answer could hold one.
    shlex::try_quote(&text.replace('\0', "")).unwrap_or_default().into_owned()
}

#[derive(Clone, Default)]
pub struct Script {
    calls: Vec<Arc<dyn Call>>,
    is_strict: bool,
    keeps_environment: bool,
}

pub struct SentScript {
    pub script: Script,
    /// What begins each section of the answer.
    pub mark: String,
    /// With this, the script runs in a subshell. If it succeeds, the shell ends both of its streams
    /// with this line, and is as it was.
    pub(crate) end: Option<String>,
}

impl Script {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn of(call: impl Call) -> Self {
        Self::new().call(call)
    }

    /// Ends at the first command that fails.
    pub fn strict() -> Self {
        Self::new().strictly()
    }

    #[must_use]
    pub fn strictly(self) -> Self {
        Self { is_strict: true, ..self }
    }

    /// Keeps the variables, directory and umask of the login.
    pub fn in_users_environment() -> Self {
        Self { keeps_environment: true, ..Self::new() }
    }

    #[must_use]
    pub fn call(mut self, call: impl Call) -> Self {
        self.calls.push(Arc::new(call));
        self
    }

    #[must_use]
    pub fn call_each(self, calls: impl IntoIterator<Item: Call>) -> Self {
        calls.into_iter().fold(self, Self::call)
    }

    #[must_use]
    pub fn then(mut self, other: Self) -> Self {
        self.calls.extend(other.calls);
        self
    }

    /// Sets what the next function that writes a file will write.
    #[must_use]
    pub fn content(self, bytes: impl AsRef<[u8]>) -> Self {
        self.call(calls::common::use_content(BASE64.encode(bytes)))
    }

    /// As [`Self::content`]. Shell functions and `printf` start no process, so no process list
    /// shows the secret.
    #[must_use]
    pub fn secret_content(self, secret: &Secret) -> Self {
        self.content(secret.expose())
    }

    pub fn calls(&self) -> &[Arc<dyn Call>] {
        &self.calls
    }

    /// The sections that its answer has if it succeeds.
    pub fn promised_sections(&self) -> impl Iterator<Item = &'static str> {
        let promises = self.calls.iter().map_while(|call| match call.promise() {
            Promise::Sections(sections) => Some(sections),
            Promise::MayExit => None,
        });
        promises.flatten().copied()
    }

    fn words(&self) -> impl Iterator<Item = (&str, Vec<&str>)> {
        self.calls.iter().map(|call| (call.function(), call.arguments()))
    }

    fn text(&self, common: &str) -> String {
        let mut files = vec![&calls::common::FILE];
        self.calls.iter().for_each(|call| call.file().add_to(&mut files));
        let environment = if self.keeps_environment { "" } else { ENVIRONMENT };
        let mut text = [environment, common].concat();
        text.extend(files[1..].iter().map(|file| file.text));
        text.extend([CALLS].into_iter().chain(self.is_strict.then_some("set -e\n")));
        for (function, arguments) in self.words() {
            text += function;
            text.extend(arguments.into_iter().flat_map(|it| [" ".into(), quote(it)]));
            text.push('\n');
        }
        text
    }

    /// A line that makes any login shell, fish and tcsh too, run this with its own standard input.
    pub fn into_command_line(self) -> String {
        format!("sh -c 'eval \"$(echo {} | base64 -d)\"'", BASE64.encode(self.text("")))
    }

    /// The braces make the shell read all of it first: a script cut short runs not at all, and no
    /// command can swallow the rest. The real standard input stays open as descriptor 3.
    pub fn to_bytes(&self) -> Vec<u8> {
        format!("{{\n{}exit 0\n}} 3<&0 </dev/null\n", self.text(calls::common::FILE.text)).into()
    }
}

impl PartialEq for Script {
    fn eq(&self, other: &Self) -> bool {
        self.words().eq(other.words())
    }
}

/// Leaves out the arguments, which can hold a secret.
impl std::fmt::Debug for Script {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.calls.iter().map(|it| it.function())).finish()
    }
}

impl<C: Call> From<C> for Script {
    fn from(call: C) -> Self {
        Self::of(call)
    }
}

impl Input for SentScript {
    fn to_bytes(&self) -> Vec<u8> {
        let mark = format!("SECTION_MARK={}\n", self.mark);
        let Some(end) = self.end.as_deref().map(quote) else {
            return [mark.into_bytes(), self.script.to_bytes()].concat();
        };
        // A `||` on the subshell would turn `set -e` off.
        let after = format!("s=$?; [ $s = 0 ] || exit $s; echo {end}; echo {end} >&2");
        let text = self.script.text(calls::common::FILE.text);
        format!("{mark}{{ (\n{text}exit 0\n) </dev/null; {after}; }}\n").into()
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::Write,
        process::{Command, Stdio},
    };

    use super::*;
    use crate::fixtures::{any_call, any_call_in};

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
        let script = Script::of(any_call("printf", ["<%s>"].into_iter().chain(texts)));
        let expected: String = texts.iter().map(|text| format!("<{text}>")).collect();
        assert_eq!(run(&script.to_bytes()), expected);
    }

    #[test]
    fn a_shell_goes_on_unchanged_until_a_script_fails() {
        let scripts = [
            Script::strict().call(any_call("eval", ["x=1; echo one"])),
            Script::of(any_call("eval", ["echo \"x is $x\"; false; echo two"])),
            Script::strict().call(any_call("eval", ["false; echo three"])),
            Script::of(any_call("echo", ["four"])),
        ];
        let input = scripts
            .map(|script| {
                SentScript { script, mark: "m".into(), end: Some("end".into()) }.to_bytes()
            })
            .concat();
        assert_eq!(run(&input), "one\nend\nx is \ntwo\nend\n");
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
            let output = run(
                &Script::of(any_call_in(&calls::packages::FILE, "eval", [stand_in])).to_bytes()
            );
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
                run(&Script::of(any_call_in(&calls::mounts::FILE, "eval", [stand_in])).to_bytes()),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_script_cut_short_does_nothing() {
        let script =
            Script::of(any_call("echo", ["ran"])).call(any_call("echo", ["also"])).to_bytes();
        assert_eq!(run(&script), "ran\nalso\n");
        assert_eq!(run(&script[..script.len() - 30]), "");
    }
}
