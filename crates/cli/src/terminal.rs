//! Lends the operator's terminal to a session on a host.

use std::io::{IsTerminal, stdin, stdout};

use cluster_onprem_ssh::{Terminal, WindowSize};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
};

pub(crate) fn is_at_hand() -> bool {
    stdin().is_terminal() && stdout().is_terminal()
}

/// Runs `session` with the terminal, if there is one.
pub(crate) async fn lend<T>(session: impl AsyncFnOnce(Option<Terminal>) -> T) -> T {
    let raw_mode = is_at_hand().then(RawMode::enter).flatten();
    let terminal = raw_mode.as_ref().map(|_| Terminal {
        kind: std::env::var("TERM").unwrap_or_else(|_| "xterm".into()),
        size: watch_window(),
    });
    session(terminal).await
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
