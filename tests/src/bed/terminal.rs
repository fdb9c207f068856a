//! The operator at a real terminal, by way of tmux.

use super::{Lab, quote, wait_until};

pub(crate) struct Terminal<'a>(&'a Lab);

impl<'a> Terminal<'a> {
    /// Runs `command`, and then shows "status N".
    pub(crate) fn run(lab: &'a Lab, command: &str) -> Self {
        let terminal = Self(lab);
        let script = format!("trap : INT; {command}; echo status $?; read -r _");
        terminal
            .tmux(&format!("new-session -d -x 100 -y 60 sh -c {} >/dev/null 2>&1", quote(&script)));
        terminal
    }

    pub(crate) fn tmux(&self, arguments: &str) -> String {
        self.0.run(&format!("tmux -f /dev/null -S \"$TMPDIR/tmux\" {arguments}")).succeeded().stdout
    }

    pub(crate) fn screen(&self) -> String {
        self.tmux("capture-pane -p -J")
    }

    /// Returns the screen that showed it.
    #[track_caller]
    pub(crate) fn wait_for(&self, text: &str) -> String {
        self.wait_for_all(&[text])
    }

    /// On one screen, since a look can fall in the middle of a redraw.
    #[track_caller]
    pub(crate) fn wait_for_all(&self, texts: &[&str]) -> String {
        let mut screen = String::new();
        wait_until(&format!("the terminal shows {texts:?}"), || {
            screen = self.screen();
            let has_ended = screen.lines().any(|line| line.starts_with("status "));
            let is_shown = texts.iter().all(|text| screen.contains(text));
            assert!(is_shown || !has_ended, "it ended without {texts:?}:\n{screen}");
            is_shown
        });
        screen
    }

    pub(crate) fn type_line(&self, line: &str) {
        self.tmux(&format!("send-keys -l {} ';' send-keys Enter", quote(line)));
    }

    /// A password prompt drops what was typed before echo went off, so this waits for that too.
    #[track_caller]
    pub(crate) fn answer_in_secret(&self, question: &str, answer: &str) {
        self.wait_for(question);
        let device = self.tmux("display-message -p '#{pane_tty}'");
        wait_until("echo is off", || {
            self.0.run(&format!("stty -a -F {device}")).stdout.contains("-echo ")
        });
        self.type_line(answer);
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        self.0.run("tmux -S \"$TMPDIR/tmux\" kill-server; rm -f \"$TMPDIR/tmux\"");
    }
}
