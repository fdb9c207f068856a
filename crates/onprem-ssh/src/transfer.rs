//! How much of a command's input and output has passed, so that a caller can go on after a drop.

use std::convert::Infallible;

use tokio::io::{AsyncReadExt, Stdin};

const INPUT_BYTES: usize = 256 << 10;

pub struct Transfer {
    pub(crate) input: Input,
    pub(crate) stdout: Count,
    pub(crate) stderr: Count,
}

pub(crate) struct Input {
    /// It keeps a read that is under way.
    stdin: Stdin,
    has_had_some: bool,
}

/// The bytes of one stream that follow a mark.
pub(crate) struct Count {
    /// Empty once it has come.
    mark: Vec<u8>,
    held: Vec<u8>,
    bytes: u64,
}

impl Transfer {
    /// The command prints `mark` once on each stream, where the count is to begin. The mark is not shown.
    pub fn counting_from(mark: &str) -> Self {
        let input = Input { stdin: tokio::io::stdin(), has_had_some: false };
        Self { input, stdout: Count::after(mark), stderr: Count::after(mark) }
    }

    pub fn received(&self) -> [u64; 2] {
        [self.stdout.bytes, self.stderr.bytes]
    }

    pub fn had_input(&self) -> bool {
        self.input.has_had_some
    }

    /// Keeps [`Self::had_input`] true to the facts after the session has ended.
    pub async fn watch_input(&mut self) -> Infallible {
        self.input.next().await;
        std::future::pending().await
    }
}

impl Input {
    pub(crate) async fn next(&mut self) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(INPUT_BYTES);
        self.stdin.read_buf(&mut bytes).await.ok().filter(|count| *count > 0)?;
        self.has_had_some = true;
        Some(bytes)
    }
}

impl Count {
    fn after(mark: &str) -> Self {
        Self { mark: mark.into(), held: Vec::new(), bytes: 0 }
    }

    /// What to show now that `data` has come.
    pub(crate) fn pass(&mut self, data: &[u8]) -> Vec<u8> {
        self.held.extend(data);
        let mut start = 0;
        if !self.mark.is_empty() {
            let found = self.held.windows(self.mark.len()).position(|it| it == self.mark);
            let Some(found) = found else { return Vec::new() };
            self.held.drain(found..found + self.mark.len());
            self.mark.clear();
            start = found;
        }
        self.bytes += (self.held.len() - start) as u64;
        self.rest()
    }

    /// What has waited for a mark that did not come.
    pub(crate) fn rest(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_the_login_shell_prints_is_shown_and_not_counted() {
        let mut count = super::Count::after("mark\n");
        let shown = ["hello\nma", "rk\nab", "mark\n"].map(|it| count.pass(it.as_bytes())).concat();
        assert_eq!((shown.as_slice(), count.bytes), (b"hello\nabmark\n".as_slice(), 7));
    }
}
