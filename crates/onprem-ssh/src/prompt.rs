//! Questions for the operator, asked as seldom as possible.

use async_trait::async_trait;
use secrecy::SecretString;
use tokio::sync::Mutex;

/// Someone who can be asked while a login is under way. Both methods return `None` when there is
/// nobody.
#[async_trait]
pub trait Prompter: Send + Sync {
    async fn ask_secret(&self, question: &str) -> Option<SecretString>;

    /// Asks whether to trust something, such as a new host key.
    async fn ask_yes_or_no(&self, question: &str) -> Option<bool>;
}

#[derive(Default)]
pub struct Passwords {
    pub login: Option<SecretString>,
    pub sudo: Option<SecretString>,
}

/// How often one host is sent a password before we give up, as with `ssh` and `sudo`.
pub(crate) const PASSWORD_TRIES: usize = 3;

/// A lab's hosts mostly share a password, so each tries the one typed last before asking anew.
#[derive(Default)]
pub(crate) struct SharedPassword(Mutex<(u32, Option<SecretString>)>);

impl SharedPassword {
    pub(crate) fn new(given: Option<SecretString>) -> Self {
        Self(Mutex::new((1, given)))
    }

    /// A password that the caller has not tried. `tried` starts at 0, and keeps track of that.
    pub(crate) async fn next(
        &self,
        tried: &mut u32,
        prompter: &dyn Prompter,
        question: &str,
    ) -> Option<SecretString> {
        let mut latest = self.0.lock().await;
        if latest.1.is_none() || latest.0 == *tried {
            *latest = (latest.0 + 1, Some(prompter.ask_secret(question).await?));
        }
        *tried = latest.0;
        latest.1.clone()
    }
}
