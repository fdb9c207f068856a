//! The key exchange, and the decision whether the host is who it should be.

use std::{net::IpAddr, sync::Arc, time::Duration};

use cluster_core::{
    model::finding::{Code, Finding, Result},
    spec::HostKeyChecking,
};
use russh::{
    client::{self, Handle},
    keys::{Algorithm, HashAlg, PublicKey, PublicKeyOrCertificate},
};

use crate::{
    connection::Connection,
    dial::{self, Stream},
    known_hosts::{KnownKeys, Verdict},
    prompt::Prompter,
    settings::{Route, Settings},
};

/// A host that has vanished is given up after about a minute.
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(10);
const KEEPALIVES_MISSED: usize = 5;

/// Lets the handshake go on only with a key that is on file.
pub(crate) struct Guard(pub(crate) Arc<KnownKeys>);

#[derive(Debug)]
pub(crate) enum Refusal {
    Key(Box<PublicKey>),
    Network(String),
}

impl From<russh::Error> for Refusal {
    fn from(error: russh::Error) -> Self {
        Self::Network(error.to_string())
    }
}

impl From<std::io::Error> for Refusal {
    fn from(error: std::io::Error) -> Self {
        Self::Network(error.to_string())
    }
}

impl client::Handler for Guard {
    type Error = Refusal;

    async fn check_server_key(
        &mut self,
        shown: &PublicKeyOrCertificate,
    ) -> std::result::Result<bool, Refusal> {
        // We ask for no certificates.
        let PublicKeyOrCertificate::PublicKey { key, .. } = shown else { return Ok(false) };
        match self.0.judge(key) {
            Verdict::Trusted => Ok(true),
            _ => Err(Refusal::Key(Box::new(key.clone()))),
        }
    }
}

/// A new key is settled between two attempts, so that no deadline runs while the operator reads.
pub(crate) async fn open(
    settings: &Settings,
    via: Option<&Connection>,
    prompter: &dyn Prompter,
) -> Result<(Handle<Guard>, Option<IpAddr>)> {
    if let Some(keys) = &settings.host_keys {
        let known = Arc::new(KnownKeys::only(keys));
        return attempt(settings, via, known)
            .await
            .map_err(|refusal| explain_pinned_key(refusal, settings));
    }
    let known = Arc::new(KnownKeys::read(&settings.known_hosts, &settings.key_name)?);
    let key = match attempt(settings, via, known.clone()).await {
        Err(Refusal::Key(key)) if known.judge(&key) == Verdict::Unknown => *key,
        other => return other.map_err(|refusal| explain(refusal, settings, &known)),
    };
    approve(&key, settings, prompter).await?;
    let mut known = KnownKeys::default();
    known.remember(key, &settings.known_hosts[0], &settings.key_name).map_err(|error| {
        Finding::error(Code::SshSettings, format!("the host key can't be saved: {error}"))
    })?;
    let known = Arc::new(known);
    attempt(settings, via, known.clone())
        .await
        .map_err(|refusal| explain(refusal, settings, &known))
}

async fn attempt(
    settings: &Settings,
    via: Option<&Connection>,
    known: Arc<KnownKeys>,
) -> std::result::Result<(Handle<Guard>, Option<IpAddr>), Refusal> {
    let mut config = client::Config::default();
    config.keepalive_interval = Some(KEEPALIVE_INTERVAL);
    config.keepalive_max = KEEPALIVES_MISSED;
    let types = config.preferred.key.to_mut();
    types.retain(|algorithm| *algorithm != Algorithm::Rsa { hash: None });
    types.sort_by_key(|algorithm| !known.has_type(algorithm));

    let Settings { hostname, port, .. } = settings;
    let shake = async {
        let (stream, address): (Box<dyn Stream>, _) = match (via, &settings.route) {
            (Some(jump), _) => (jump.tunnel(hostname, *port).await?, hostname.parse().ok()),
            (None, Route::Command(command)) => (dial::through_command(command)?, None),
            (None, _) => dial::direct(hostname, *port)
                .await
                .map(|(stream, address)| (stream, Some(address)))?,
        };
        Ok((client::connect_stream(Arc::new(config), stream, Guard(known)).await?, address))
    };
    let late =
        |_| Err(Refusal::Network(format!("no answer in {} s", settings.connect_timeout.as_secs())));
    tokio::time::timeout(settings.connect_timeout, shake).await.unwrap_or_else(late)
}

fn describe(key: &PublicKey) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}

async fn approve(key: &PublicKey, settings: &Settings, prompter: &dyn Prompter) -> Result<()> {
    let (name, key) = (&settings.key_name, describe(key));
    let approved = match settings.host_key_checking {
        HostKeyChecking::AcceptNew => Some(true),
        HostKeyChecking::Ask => {
            prompter.ask_yes_or_no(&format!("{name} is new. Trust its key, {key}?")).await
        }
        _ => None,
    };
    if approved == Some(true) {
        return Ok(());
    }
    let message =
        format!("{name} is not in {}; its key is {key}", settings.known_hosts[0].display());
    Err(Finding::error(Code::HostKeyUnknown, message).remedy(
        "log in once with `ssh` to check the key, or pass `--host-key-checking accept-new`",
    ))
}

fn explain_pinned_key(refusal: Refusal, settings: &Settings) -> Finding {
    match refusal {
        Refusal::Key(key) => {
            let message = format!(
                "{} shows the host key {}, which is not the key in the instance's tags",
                settings.hostname,
                describe(&key)
            );
            Finding::error(Code::HostKeyChanged, message)
                .remedy("only if you replaced the key yourself, put the new one in the tag `cluster:host-key`")
        }
        Refusal::Network(_) if settings.is_inner => explain(
            refusal,
            settings,
            &KnownKeys::default(),
        )
        .remedy(
            "reboot it in the EC2 console; or terminate it there, and `cluster up` makes a new one",
        ),
        Refusal::Network(_) => explain(refusal, settings, &KnownKeys::default()).remedy(
            "check that `aws.ssh_allowed_cidrs` holds your public address, or the address of `aws.jump`; \
             after you change the list, run `cluster up`",
        ),
    }
}

fn explain(refusal: Refusal, settings: &Settings, known: &KnownKeys) -> Finding {
    let Settings { hostname, port, key_name, .. } = settings;
    let key = match refusal {
        Refusal::Key(key) => key,
        Refusal::Network(why) if why.contains("Too many open files") => {
            return Finding::error(
                Code::HostUnreachable,
                "this machine allows no more connections",
            )
            .remedy("raise `ulimit -Hn` above the number of hosts, or use `--limit`");
        }
        Refusal::Network(why) => {
            let through = if let Route::Jump(jump) = &settings.route {
                format!(" through {jump}")
            } else {
                String::new()
            };
            return Finding::error(
                Code::HostUnreachable,
                format!("can't reach {hostname} port {port}{through}: {why}"),
            )
            .remedy("check the name, that the machine is on, and that `ssh` reaches it");
        }
    };
    let shown = describe(&key);
    match known.judge(&key) {
        Verdict::Revoked(file) => Finding::error(
            Code::HostKeyRevoked,
            format!("the host key of {key_name}, {shown}, is revoked in {}", file.display()),
        )
        .remedy("give the host a new key"),
        verdict => {
            let file =
                if let Verdict::Changed(file) = verdict { file } else { &settings.known_hosts[0] };
            let file = file.to_string_lossy();
            let command =
                shlex::try_join(["ssh-keygen", "-f", &file, "-R", key_name]).unwrap_or_default();
            let message = format!(
                "the host key of {key_name} has changed, to {shown}; another machine may be answering for it"
            );
            Finding::error(Code::HostKeyChanged, message)
                .remedy(format!("only if you know that the host was reinstalled, run `{command}`"))
        }
    }
}
