//! The steward's output: a dated line for each event, on standard output.

use cluster_core::model::loss::Loss;
use std::time::SystemTime;

use async_trait::async_trait;
use cluster_core::model::{
    event::{Event, Operator},
    finding::{Code, Finding, Result},
    redaction::blot_secrets,
};

use super::{print_result, printable};

pub(crate) struct StewardLog;

impl StewardLog {
    fn line(host: &str, text: &str) {
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        print_result(&format!("{now} {}\n", printable(&format!("{host}: {text}"))));
    }

    pub(crate) fn finding(Finding { level, code, host, message, log, .. }: &Finding) {
        let host = host.as_deref().unwrap_or("steward");
        Self::line(host, &format!("{level:?}[{code}]: {message}"));
        blot_secrets(&log.join("\n"), &[])
            .lines()
            .for_each(|line| Self::line(host, &format!("| {line}")));
    }
}

#[async_trait]
impl Operator for StewardLog {
    fn tell(&self, event: Event) {
        match event {
            Event::Working { host, activity } => Self::line(&host, &activity),
            Event::Finished { host, succeeded } => {
                Self::line(&host, if succeeded { "done" } else { "failed" })
            }
            Event::Found(finding) => Self::finding(&finding),
            _ => {}
        }
    }

    async fn approve(&self, losses: &[Loss]) -> Result<()> {
        match losses.iter().any(|loss| loss.needs_yes) {
            true => Err(Finding::error(Code::ConfirmationNeeded, Loss::sentence(losses))),
            false => Ok(()),
        }
    }
}
