//! `cluster ssh`.

use std::io::{IsTerminal, stdin, stdout};

use cluster_core::{
    finding::{Code, Finding, Result},
    run::{self, Context},
    spec::Spec,
};
use cluster_onprem_ssh::{SshConnector, Terminal, WindowSize};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

/// Returns the exit status of the command or shell.
pub(crate) async fn run(
    context: &Context<'_>,
    connector: &SshConnector,
    spec: &Spec,
    node: Option<&str>,
    words: &[String],
) -> Result<u8> {
    let command = match words {
        [] => None,
        [line] => Some(line.clone()),
        _ => Some(
            shlex::try_join(words.iter().map(String::as_str))
                .map_err(|error| Finding::error(Code::Usage, error.to_string()))?,
        ),
    };
    let login = run::login(context, spec, node).await?;
    let on_host = |finding: Finding| finding.on(node.unwrap_or(login.host.as_str()));
    // Any questions are asked now, while the terminal still edits lines.
    context.connector.connect(&login).await.map_err(on_host)?;

    // A command gets a terminal too, so that Ctrl-C reaches it and `srun --pty` works.
    let raw_mode = (stdin().is_terminal() && stdout().is_terminal()).then(RawMode::enter).flatten();
    let terminal = raw_mode.as_ref().map(|_| Terminal {
        kind: std::env::var("TERM").unwrap_or_else(|_| "xterm".into()),
        size: watch_window(),
    });
    connector.session(&login, command.as_deref(), terminal).await.map_err(on_host)
}

fn watch_window() -> watch::Receiver<WindowSize> {
    let measure = || {
        let (rows, columns) = console::Term::stdout().size();
        WindowSize { columns, rows }
    };
    let (sender, receiver) = watch::channel(measure());
    if let Ok(mut changes) = signal(SignalKind::window_change()) {
        tokio::spawn(async move {
            while changes.recv().await.is_some() && sender.send(measure()).is_ok() {}
        });
    }
    receiver
}

/// Passes every key on, until it is dropped.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let before = termios::tcgetattr(stdin()).ok()?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
