//! The `mail:` section.

use std::num::NonZeroU16;

use serde::Serialize;

use super::{
    Location, PasswordSource, Spec, outside,
    read::{Node, Reader, Section},
};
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

/// The keys that mail adds to a person.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Contact {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub email: Option<EmailAddress>,
}

impl Contact {
    pub(super) fn read(reader: &mut Reader, person: &mut Section) -> Self {
        Self { email: reader.parse(person.get("email")) }
    }
}

impl MailRelay {
    pub fn host_and_port(&self) -> (&str, u16) {
        let (host, port) = self.0.split_once(':').unwrap_or((&self.0, ""));
        (host, port.parse().unwrap_or(25))
    }
}

impl Spec {
    /// Whether the controller has anything to send: mail, chat messages or a heartbeat.
    pub fn has_outbox(&self) -> bool {
        self.mail.is_some() || !self.alerts.is_unused()
    }

    /// Who hears of faults: those whom `mail` names, or else the people with sudo, or else the sender.
    pub fn admin_addresses<'a>(&'a self, mail: &'a Mail) -> Vec<&'a EmailAddress> {
        let with_sudo = self.users.accounts.values().filter(|it| it.sudo && !it.locked);
        let choices = [
            mail.admins.iter().collect(),
            with_sudo.filter_map(|it| it.contact.email.as_ref()).collect::<Vec<_>>(),
        ];
        choices.into_iter().find(|it| !it.is_empty()).unwrap_or_else(|| vec![&mail.from])
    }
}

/// The ports on which a relay takes mail from clients, and always with TLS.
const SUBMISSION_PORTS: [u16; 2] = [465, 587];

pub(super) fn read(reader: &mut Reader, node: &Node) -> Option<Mail> {
    reader.section(Some(node), |reader, keys| {
        let relay = reader.required(node, keys, "relay", "relay: smtp.example.org");
        let from = reader.required(node, keys, "from", "from: cluster@example.org");
        let (relay, from): (Option<MailRelay>, _) = (reader.parse(relay), reader.parse(from));
        let (user, password, ca) = (keys.get("user"), keys.get("password"), keys.get("ca"));
        if user.is_some() != password.is_some() {
            reader.invalid(node, "set both `user` and `password`, or neither");
        }
        let needs_tls = password.is_some() || ca.is_some();
        let is_usual =
            relay.as_ref().is_some_and(|it| SUBMISSION_PORTS.contains(&it.host_and_port().1));
        let tls = keys.get("tls").map_or(needs_tls || is_usual, |node| reader.flag(Some(node)));
        if needs_tls && !tls {
            reader.invalid(node, "`password` and `ca` do not go with `tls: false`");
        }
        let (admins, user) = (reader.list(keys.get("admins")), reader.parse(user));
        let (password, ca) = (outside::password(reader, password), outside::location(reader, ca));
        Some(Mail { relay: relay?, from: from?, admins, user, password, tls, ca })
    })
}
