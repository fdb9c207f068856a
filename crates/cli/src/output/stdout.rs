//! Standard output. A result that could not be written makes the command fail.

use std::{
    io::{self, ErrorKind, Write, stderr, stdout},
    sync::OnceLock,
};

use cluster_core::model::finding::{Code, Finding};

use super::finding;

static FAILURE: OnceLock<io::Error> = OnceLock::new();

/// A failure is no reason to stop halfway through a change, so it is kept for the end.
pub(super) fn print_result(text: &str) {
    note(stdout().write_all(text.as_bytes()).and_then(|()| stdout().flush()));
}

pub(super) fn note(written: io::Result<()>) {
    if let Err(error) = written {
        FAILURE.get_or_init(|| error);
    }
}

/// For a command that does nothing but print, and never ends by itself.
pub(super) fn exit_if_failed() {
    if FAILURE.get().is_some() {
        std::process::exit(exit_status(0).into());
    }
}

/// `status`, unless the result is lost. A reader that has gone away, as after `| head`, wanted no more.
pub(crate) fn exit_status(status: u8) -> u8 {
    let Some(error) = FAILURE.get().filter(|it| it.kind() != ErrorKind::BrokenPipe) else {
        return status;
    };
    let finding = Finding::error(Code::OutputFailed, format!("can't write the result: {error}"));
    let _ = stderr().write_all(finding::render(&finding, None).as_bytes());
    1
}
