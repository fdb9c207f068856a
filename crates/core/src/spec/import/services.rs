//! Slurm's settings, the database, the directory and custom actions.

use super::{
    source::Key,
    writer::{Writer, list, scalar},
};
use crate::{
    model::names::join,
    spec::{
        LdapSchema, Settings,
        settings::{OWNED_BY_CLUSTER, OWNED_IF_ELASTIC, OWNED_IN_PARTITION},
    },
};

fn settings<'a>(
    out: &mut Writer,
    pairs: impl IntoIterator<Item = (&'a str, Key<'a>)>,
    owned: &[(&str, &str)],
) {
    let mut accepted = Settings::default();
    out.section("settings", |out| {
        for (name, value) in pairs {
            out.set(name, value.take_if(|text| accepted.insert(name, text.into(), owned).is_ok()));
        }
    });
}

pub(super) fn partitions(out: &mut Writer, root: Key) {
    for (index, queue) in root.at("Scheduling.SlurmQueues").items().into_iter().enumerate() {
        let Some(name) = queue.at("Name").take() else { continue };
        out.map(name, |out| {
            out.set("default", (index == 0).then_some(true));
            // Slurm takes a bare number for minutes.
            let limit = queue.at("CustomSlurmSettings.MaxTime").take();
            out.set(
                "max_time",
                limit
                    .map(|it| if it.parse::<u32>().is_ok() { format!("{it}m") } else { it.into() }),
            );
            settings(out, queue.at("CustomSlurmSettings").pairs(), OWNED_IN_PARTITION);
        });
    }
}

pub(super) fn slurm(out: &mut Writer, root: Key) {
    let slurm = root.at("Scheduling.SlurmSettings");
    slurm.at("EnableMemoryBasedScheduling").is("true");
    slurm.at("QueueUpdateStrategy").is("DRAIN");
    // Such an item is a whole line about something else.
    let is_general = |item: &Key| {
        ["NodeName", "PartitionName", "NodeSet", "DownNodes"].iter().all(|it| !item.at(it).exists())
    };
    let items = slurm.at("CustomSlurmSettings").items().into_iter().filter(is_general);
    settings(out, items.flat_map(Key::pairs), &[OWNED_BY_CLUSTER, OWNED_IF_ELASTIC].concat());
}

pub(super) fn database(out: &mut Writer, database: Key) {
    let Some(uri) = database.at("Uri").take() else { return };
    let (host, port) = uri.rsplit_once(':').map_or((uri, None), |(host, port)| (host, Some(port)));
    out.set("host", Some(host));
    out.set("port", port);
    let name = database.at("DatabaseName").take();
    if name.is_none() {
        out.comment(
            "To go on with the old history, set `name` to the old cluster's, with `_` for `-`.",
        );
    }
    out.set("name", name);
    out.set("user", database.at("UserName").take());
    out.section("password", |out| out.set("secret_arn", database.at("PasswordSecretArn").take()));
}

pub(super) fn directory(out: &mut Writer, service: Key) {
    let Some(servers) = service.at("DomainAddr").take() else { return };
    let with_scheme =
        |it: &str| if it.contains("://") { it.into() } else { format!("ldaps://{it}") };
    out.set_list("uri", &servers.split(',').map(str::trim).map(with_scheme).collect::<Vec<_>>());
    let as_base = |name: &str| match name.contains(['=', '{']) {
        true => name.into(),
        false => join(name.split('.').map(|part| format!("dc={part}")), ","),
    };
    out.set("base", service.at("DomainName").take().map(as_base));
    out.set("bind_dn", service.at("DomainReadOnlyUser").take());
    out.section("bind_password", |out| {
        out.set("secret_arn", service.at("PasswordSecretArn").take())
    });
    let schema = service
        .at("AdditionalSssdConfigs.ldap_schema")
        .take_if(|it| it.parse::<LdapSchema>().is_ok());
    out.set("schema", schema.or(Some("ad")));
    let in_brackets = |it: &str| if it.starts_with('(') { it.into() } else { format!("({it})") };
    out.set("access_filter", service.at("LdapAccessFilter").take().map(in_brackets));
    service.at("LdapTlsReqCert").take_if(|it| ["hard", "demand"].contains(&it));
    if let Some(path) = service.at("LdapTlsCaCert").take() {
        out.comment("This was a path on the head node, and is now one on your own machine.");
        out.set("ca", Some(path));
    }
}

/// Each is a script with its arguments, as the inside of a `{ }`.
fn actions(holder: Key, phase: &str) -> Vec<String> {
    let action = holder.at("CustomActions").at(phase);
    let hook = |step: Key| {
        let (script, args) = (scalar(step.at("Script").take()?), step.at("Args").texts());
        Some(if args.is_empty() {
            format!("script: {script}")
        } else {
            format!("script: {script}, args: {}", list(args))
        })
    };
    [action].into_iter().chain(action.at("Sequence").items()).filter_map(hook).collect()
}

pub(super) fn hooks(out: &mut Writer, root: Key) {
    let queues = root.at("Scheduling.SlurmQueues").items();
    for (phase, key) in
        [("OnNodeStart", "on_node_start"), ("OnNodeConfigured", "on_node_configured")]
    {
        out.section(key, |out| {
            let mut write = |hooks: &[String], place: &str| {
                hooks.iter().for_each(|hook| out.line(&format!("- {{ {hook}, {place} }}")));
            };
            write(&actions(root.at("HeadNode"), phase), "roles: [controller]");
            let theirs: Vec<_> = queues.iter().map(|queue| actions(*queue, phase)).collect();
            if let Some(common) =
                theirs.first().filter(|first| theirs.iter().all(|it| it == *first))
            {
                return write(common, "roles: [compute]");
            }
            for (queue, hooks) in queues.iter().zip(&theirs) {
                write(hooks, &format!("partitions: {}", list(queue.at("Name").peek())));
            }
        });
    }
}
