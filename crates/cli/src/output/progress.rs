//! Progress: on a terminal a live line for each host, and otherwise a plain line for each step.

use std::{
    collections::HashMap,
    io::{Write, stderr},
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use cluster_core::model::event::Event;
use console::style;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::printable;

const TICK: Duration = Duration::from_millis(100);

pub(super) struct Progress {
    live: Option<MultiProgress>,
    state: Mutex<State>,
    began: Instant,
}

#[derive(Default)]
struct State {
    lines: HashMap<String, ProgressBar>,
    activities: HashMap<String, String>,
    /// What is waiting to be printed while a question has the screen.
    held_back: Option<String>,
}

fn line_style(name_width: usize) -> ProgressStyle {
    let template =
        format!("{{spinner:.cyan}} {{prefix:{name_width}.bold}}  {{elapsed:>3.dim}}  {{wide_msg}}");
    ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_spinner())
}

impl Progress {
    pub(super) fn new(live: bool) -> Self {
        Self { live: live.then(MultiProgress::new), state: Mutex::default(), began: Instant::now() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn update(&self, event: &Event) {
        let (host, text) = match event {
            Event::Working { host, activity } => (host, printable(activity)),
            Event::Waiting { host } if self.live.is_some() => {
                (host, style("waiting for the others").for_stderr().dim().to_string())
            }
            Event::Finished { host, succeeded: true } => {
                (host, style("done").for_stderr().green().to_string())
            }
            Event::Finished { host, succeeded: false } => {
                (host, style("failed").for_stderr().red().to_string())
            }
            _ => return,
        };
        let mut state = self.state();
        if state.activities.insert(host.clone(), text.clone()).is_some_and(|before| before == text)
        {
            return;
        }
        let Some(live) = &self.live else {
            drop(state);
            return self
                .print(&format!("[{:5.1}s] {host}: {text}\n", self.began.elapsed().as_secs_f32()));
        };
        if !state.lines.contains_key(host) {
            let line = live.add(ProgressBar::new_spinner().with_prefix(host.clone()));
            line.enable_steady_tick(TICK);
            state.lines.insert(host.clone(), line);
            let style = line_style(state.lines.keys().map(String::len).max().unwrap_or(0));
            state.lines.values().for_each(|line| line.set_style(style.clone()));
        }
        let line = &state.lines[host];
        if matches!(event, Event::Finished { .. }) {
            line.finish_with_message(text)
        } else {
            line.set_message(text)
        }
    }

    /// Prints above the live lines.
    pub(super) fn print(&self, text: &str) {
        if let Some(held_back) = &mut self.state().held_back {
            return held_back.push_str(text);
        }
        let write = || drop(stderr().write_all(text.as_bytes()));
        self.live.as_ref().map_or_else(write, |live| live.suspend(write));
    }

    /// Leaves the screen to a question, without holding up the other hosts.
    pub(super) fn pause(&self) {
        self.state().held_back = Some(String::new());
        self.hide();
    }

    pub(super) fn resume(&self) {
        self.release_held_back();
        if let Some(live) = &self.live {
            live.set_draw_target(ProgressDrawTarget::stderr());
        }
    }

    /// Takes the live lines away; the result follows.
    pub(super) fn end(&self) {
        self.hide();
        self.release_held_back();
    }

    fn hide(&self) {
        if let Some(live) = &self.live {
            let _ = live.clear();
            live.set_draw_target(ProgressDrawTarget::hidden());
        }
    }

    fn release_held_back(&self) {
        let held_back = self.state().held_back.take();
        self.print(&held_back.unwrap_or_default());
    }
}
