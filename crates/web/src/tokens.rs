//! The secrets that let a tab in. Every user of this machine can reach loopback.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cluster_core::model::finding::{Code, Finding, Result};
use secrecy::{ExposeSecret, SecretString};
use subtle::ConstantTimeEq;
use tokio::time::Instant;

const TICKET_LIFE: Duration = Duration::from_secs(60);
/// By this, the page tells a ticket from a token.
const TICKET_PREFIX: &str = "once-";

pub(crate) struct Tokens {
    printed: SecretString,
    /// It goes on the browser's command line, and can be exchanged once.
    ticket: SecretString,
    for_ticket: SecretString,
    ticket_state: Mutex<Ticket>,
}

#[derive(Clone, Copy, PartialEq)]
enum Ticket {
    Open { until: Instant },
    Exchanged,
    Void,
}

fn random(prefix: &str) -> Result<SecretString> {
    let mut bytes = [0; 24];
    getrandom::fill(&mut bytes)
        .map_err(|why| Finding::error(Code::StepFailed, format!("can't make a token: {why}")))?;
    Ok(format!("{prefix}{}", hex::encode(bytes)).into())
}

fn is_same(secret: &SecretString, given: &str) -> bool {
    secret.expose_secret().as_bytes().ct_eq(given.as_bytes()).into()
}

impl Tokens {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            printed: random("")?,
            ticket: random(TICKET_PREFIX)?,
            for_ticket: random("")?,
            ticket_state: Mutex::new(Ticket::Void),
        })
    }

    fn ticket_state(&self) -> MutexGuard<'_, Ticket> {
        self.ticket_state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn printed(&self) -> &SecretString {
        &self.printed
    }

    pub(crate) fn issue_ticket(&self) -> &SecretString {
        *self.ticket_state() = Ticket::Open { until: Instant::now() + TICKET_LIFE };
        &self.ticket
    }

    pub(crate) fn admits(&self, token: &str) -> bool {
        is_same(&self.printed, token)
            || (*self.ticket_state() == Ticket::Exchanged && is_same(&self.for_ticket, token))
    }

    /// A second use shuts the first user out too, who may have read the ticket in `ps`.
    pub(crate) fn exchange(&self, ticket: &str) -> Option<&SecretString> {
        let mut state = is_same(&self.ticket, ticket).then(|| self.ticket_state())?;
        let is_open = matches!(*state, Ticket::Open { until } if Instant::now() < until);
        *state = if is_open { Ticket::Exchanged } else { Ticket::Void };
        is_open.then_some(&self.for_ticket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_ticket_works_once_and_for_a_minute() {
        let tokens = Tokens::new().unwrap();
        let ticket = tokens.issue_ticket().expose_secret();
        assert!(
            !tokens.admits(ticket) && !tokens.admits("") && tokens.exchange("once-0").is_none()
        );
        let token = tokens.exchange(ticket).unwrap().expose_secret();
        assert!(tokens.admits(token));
        assert!(tokens.exchange(ticket).is_none() && !tokens.admits(token));
        assert!(tokens.admits(tokens.printed().expose_secret()));

        tokens.issue_ticket();
        tokio::time::advance(TICKET_LIFE).await;
        assert!(tokens.exchange(ticket).is_none() && !tokens.admits(token));
    }
}
