//! Reads the `mail:` section.

use super::{outside, reader::Reader, yaml::Node};
use crate::spec::{Mail, MailRelay};

/// The ports on which a relay takes mail from clients, and always with TLS.
const SUBMISSION_PORTS: [u16; 2] = [465, 587];

pub(super) fn mail(reader: &mut Reader, node: &Node) -> Option<Mail> {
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
