//! The `mail:` section.

use std::num::NonZeroU16;

use serde::Serialize;

use super::{Location, PasswordSource, Spec};
use crate::model::names::{checked_text, is_word};

checked_text!(EmailAddress, "a mail address such as `ada@example.org`", |text| {
    text.split_once('@').is_some_and(|(name, domain)| {
        is_word(name.trim_start_matches('_'), 64, "-_.+='") && is_word(domain, 253, "-.")
    })
});
checked_text!(
    MailRelay,
    "a mail server such as `smtp.example.org` or `smtp.example.org:587`",
    |text| {
        let (host, port) = text.split_once(':').unwrap_or((text, "25"));
        is_word(host, 253, "-_.") && port.parse::<NonZeroU16>().is_ok()
    }
);
checked_text!(MailUser, "a user name with no space or quote in it", |text| {
    is_word(text.trim_start_matches('_'), 256, "-_.+@/=\\")
});

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Mail {
    pub relay: MailRelay,
    pub from: EmailAddress,
    /// Who hears of faults, if the config names them.
    pub admins: Vec<EmailAddress>,
    pub user: Option<MailUser>,
    pub password: Option<PasswordSource>,
    pub tls: bool,
    /// The authorities to trust. `None` trusts what the system does.
    pub ca: Option<Location>,
}

impl MailRelay {
    pub fn host_and_port(&self) -> (&str, u16) {
        let (host, port) = self.0.split_once(':').unwrap_or((&self.0, ""));
        (host, port.parse().unwrap_or(25))
    }
}

impl Spec {
    /// Who hears of faults: those whom `mail` names, or else the people with sudo, or else the sender.
    pub fn admin_addresses<'a>(&'a self, mail: &'a Mail) -> Vec<&'a EmailAddress> {
        let with_sudo = self.users.accounts.values().filter(|it| it.sudo && !it.locked);
        let choices = [
            mail.admins.iter().collect(),
            with_sudo.filter_map(|it| it.email.as_ref()).collect::<Vec<_>>(),
        ];
        choices.into_iter().find(|it| !it.is_empty()).unwrap_or_else(|| vec![&mail.from])
    }
}
