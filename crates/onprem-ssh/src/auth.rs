//! Logging in: the agent and key files, then keys that need a passphrase, then a password.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use cluster_core::model::finding::{Code, Finding, Result};
use russh::{
    MethodKind, MethodSet,
    client::{AuthResult, Handle, KeyboardInteractiveAuthResponse as Interactive},
    keys::{
        self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use secrecy::{ExposeSecret, SecretString};
use tokio::{net::UnixStream, sync::Mutex};

use crate::{
    handshake::Guard,
    prompt::{PASSWORD_TRIES, Prompter, SharedPassword},
    settings::Settings,
};

/// Leaves time to touch a security key.
const ATTEMPT_DEADLINE: Duration = Duration::from_secs(60);

/// Keys whose passphrase was asked for; `None` if it was not given.
#[derive(Default)]
pub(crate) struct UnlockedKeys(Mutex<HashMap<PathBuf, Option<Arc<PrivateKey>>>>);

pub(crate) struct Login<'a> {
    handle: &'a mut Handle<Guard>,
    settings: &'a Settings,
    prompter: &'a dyn Prompter,
    /// What the server will still consider. `None` until it has refused something.
    methods: Option<MethodSet>,
    /// For the message if nothing works.
    tried: Vec<String>,
    locked_key: Option<&'a Path>,
    /// A FIDO key that the agent does not hold. Its file has no secret, so only an agent can use it.
    security_key: Option<&'a Path>,
}

/// The server hung up or fell silent, most often after too many tries.
struct Disconnected;
type Attempt = std::result::Result<bool, Disconnected>;

async fn in_time<T, E>(
    attempt: impl Future<Output = std::result::Result<T, E>>,
) -> std::result::Result<T, Disconnected> {
    tokio::time::timeout(ATTEMPT_DEADLINE, attempt)
        .await
        .map_err(|_| Disconnected)?
        .map_err(|_| Disconnected)
}

impl<'a> Login<'a> {
    pub(crate) fn new(
        handle: &'a mut Handle<Guard>,
        settings: &'a Settings,
        prompter: &'a dyn Prompter,
    ) -> Self {
        Self {
            handle,
            settings,
            prompter,
            methods: None,
            tried: Vec::new(),
            locked_key: None,
            security_key: None,
        }
    }

    /// Returns the password, if that is what worked.
    pub(crate) async fn run(
        mut self,
        keys: &UnlockedKeys,
        passwords: &SharedPassword,
    ) -> Result<Option<SecretString>> {
        match self.try_all(keys, passwords).await {
            Ok((true, password)) => Ok(password),
            Ok((false, _)) => Err(self.refused(self.handle.is_closed())),
            Err(Disconnected) => Err(self.refused(true)),
        }
    }

    async fn try_all(
        &mut self,
        keys: &UnlockedKeys,
        passwords: &SharedPassword,
    ) -> std::result::Result<(bool, Option<SecretString>), Disconnected> {
        let Settings { user, hostname, .. } = self.settings;
        if self.try_keys(keys).await? {
            return Ok((true, None));
        }
        let mut generation = 0;
        for _ in 0..PASSWORD_TRIES {
            if !self.allows(MethodKind::Password) && !self.allows(MethodKind::KeyboardInteractive) {
                break;
            }
            let question = format!("Password for {user}@{hostname}");
            let Some(password) = passwords.next(&mut generation, self.prompter, &question).await
            else {
                break;
            };
            self.tried.push("a password".into());
            if self.try_password(&password).await? {
                return Ok((true, Some(password)));
            }
        }
        Ok((false, None))
    }

    /// Some servers ask for nothing. The others answer with what they take.
    async fn try_nothing(&mut self) -> Attempt {
        let result = in_time(self.handle.authenticate_none(&self.settings.user)).await?;
        Ok(self.note(result))
    }

    /// Keys are tried without asking first, which saves a round trip.
    fn allows(&self, method: MethodKind) -> bool {
        self.methods.as_ref().map_or(method == MethodKind::PublicKey, |it| it.contains(&method))
    }

    fn note(&mut self, result: AuthResult) -> bool {
        if let AuthResult::Failure { remaining_methods, .. } = &result {
            self.methods = Some(remaining_methods.clone());
        }
        result.success()
    }

    /// Named keys go before the agent's others, since sshd allows only six tries.
    async fn try_keys(&mut self, unlocked: &UnlockedKeys) -> Attempt {
        let settings = self.settings;
        let (mut agent, mut in_agent) = match agent(settings).await {
            Some((agent, keys)) => (Some(agent), keys),
            None => (None, Vec::new()),
        };
        let mut locked = Vec::new();
        for path in settings.identity_files.iter().filter(|path| path.exists()) {
            let public = public_half(path);
            let is_security_key =
                public.as_ref().is_some_and(|key| key.algorithm().as_str().starts_with("sk-"));
            let held = public
                .and_then(|key| in_agent.iter().position(|held| held.key_data() == key.key_data()));
            let accepted = match (held.zip(agent.as_mut()), keys::load_secret_key(path, None)) {
                (Some((index, agent)), _) => {
                    self.try_agent_key(agent, in_agent.remove(index)).await?
                }
                (None, _) if is_security_key => {
                    self.security_key = self.security_key.or(Some(path));
                    false
                }
                (None, Ok(key)) => self.try_key(Arc::new(key), path).await?,
                (None, Err(keys::Error::KeyIsEncrypted)) => {
                    locked.push(path);
                    false
                }
                (None, Err(error)) => {
                    self.tried.push(format!(
                        "{} (not a private key that can be read: {error})",
                        path.display()
                    ));
                    false
                }
            };
            if accepted {
                return Ok(true);
            }
        }
        if let Some(agent) = agent.as_mut().filter(|_| !settings.identities_only) {
            for key in in_agent {
                if self.try_agent_key(agent, key).await? {
                    return Ok(true);
                }
            }
        }
        // After a key, this counts as one of sshd's few tries.
        let has_tries_to_spare = self.tried.len() == 1 && self.allows(MethodKind::Password);
        if (self.methods.is_none() || has_tries_to_spare) && self.try_nothing().await? {
            return Ok(true);
        }
        if !self.allows(MethodKind::PublicKey) {
            return Ok(false);
        }
        for path in locked {
            match unlocked.get(path, self.prompter).await {
                Some(key) if self.try_key(key.clone(), path).await? => return Ok(true),
                Some(_) => {}
                None => self.locked_key = self.locked_key.or(Some(path)),
            }
        }
        Ok(false)
    }

    /// russh would sign with SHA-1, which sshd refuses.
    async fn hash_for(
        &self,
        key: &PublicKey,
    ) -> std::result::Result<Option<HashAlg>, Disconnected> {
        if !key.algorithm().is_rsa() {
            return Ok(None);
        }
        Ok(in_time(self.handle.best_supported_rsa_hash())
            .await?
            .flatten()
            .or(Some(HashAlg::Sha512)))
    }

    async fn try_key(&mut self, key: Arc<PrivateKey>, path: &Path) -> Attempt {
        if !self.allows(MethodKind::PublicKey) {
            return Ok(false);
        }
        self.tried.push(path.display().to_string());
        let hash = self.hash_for(key.public_key()).await?;
        let key = PrivateKeyWithHashAlg::new(key, hash);
        let result =
            in_time(self.handle.authenticate_publickey_direct(&self.settings.user, key)).await?;
        Ok(self.note(result))
    }

    async fn try_agent_key(
        &mut self,
        agent: &mut AgentClient<UnixStream>,
        key: PublicKey,
    ) -> Attempt {
        if !self.allows(MethodKind::PublicKey) {
            return Ok(false);
        }
        self.tried.push("the agent".into());
        let hash = self.hash_for(&key).await?;
        let attempt =
            self.handle.authenticate_publickey_with(&self.settings.user, key, hash, agent);
        match tokio::time::timeout(ATTEMPT_DEADLINE, attempt).await.map_err(|_| Disconnected)? {
            Ok(result) => Ok(self.note(result)),
            // An agent may decline to sign, as when its security key is unplugged.
            Err(_) if !self.handle.is_closed() => Ok(false),
            Err(_) => Err(Disconnected),
        }
    }

    async fn try_password(&mut self, password: &SecretString) -> Attempt {
        let Settings { user, hostname, .. } = self.settings;
        if self.allows(MethodKind::Password) {
            let result =
                in_time(self.handle.authenticate_password(user, password.expose_secret())).await?;
            return Ok(self.note(result));
        }
        let mut reply =
            in_time(self.handle.authenticate_keyboard_interactive_start(user, None)).await?;
        let mut password = Some(password.clone());
        // Bounded, since the server decides how many rounds there are.
        for _ in 0..8 {
            let Interactive::InfoRequest { prompts, .. } = reply else { break };
            let mut answers = Vec::new();
            for prompt in prompts {
                // What comes after the password is a one-time code or the like.
                let question =
                    format!("{hostname} asks: {}", prompt.prompt.trim_end_matches([':', ' ']));
                let answer = match password.take() {
                    Some(password) => password,
                    None => self.prompter.ask_secret(&question).await.ok_or(Disconnected)?,
                };
                answers.push(answer.expose_secret().to_owned());
            }
            reply = in_time(self.handle.authenticate_keyboard_interactive_respond(answers)).await?;
        }
        Ok(matches!(reply, Interactive::Success))
    }

    fn refused(&self, hung_up: bool) -> Finding {
        let Settings { user, hostname, .. } = self.settings;
        let mut tried = self.tried.clone();
        tried.dedup();
        let tried = if tried.is_empty() {
            "there was no key to try".into()
        } else {
            format!("tried {}", tried.join(", "))
        };
        let takes_password =
            self.allows(MethodKind::Password) || self.allows(MethodKind::KeyboardInteractive);
        let security_key = self.security_key.map(|path| {
            (path, "is on a security key, which works only through ssh-agent: plug it in, and")
        });
        let locked_key =
            self.locked_key.map(|path| (path, "needs its passphrase: use a terminal, or"));
        let remedy = match security_key.or(locked_key) {
            Some((path, why)) => format!("{0} {why} run `ssh-add {0}`", path.display()),
            None if self.settings.host_keys.is_some() => {
                "name your key in `aws.identity_file`; or have an admin add it to `aws.admin_keys`, \
                 and run `cluster up`"
                    .into()
            }
            None if hung_up => {
                "the host closed the connection, perhaps after too many keys: name the right key in `ssh.identity_file`"
                    .into()
            }
            None if takes_password => format!(
                "check `ssh.user`; then run `ssh-copy-id {user}@{hostname}`, or give a password with `--ask-password`"
            ),
            None => "check `ssh.user` and `ssh.identity_file`; this host takes only keys".into(),
        };
        Finding::error(
            Code::LoginRefused,
            format!("the login as {user}@{hostname} was refused ({tried})"),
        )
        .remedy(remedy)
    }
}

async fn agent(settings: &Settings) -> Option<(AgentClient<UnixStream>, Vec<PublicKey>)> {
    let mut agent = AgentClient::connect_uds(settings.agent.as_ref()?).await.ok()?;
    let identities = in_time(agent.request_identities()).await.ok()?;
    let plain = |identity| {
        if let AgentIdentity::PublicKey { key, .. } = identity { Some(key) } else { None }
    };
    Some((agent, identities.into_iter().filter_map(plain).collect()))
}

/// Readable without the passphrase. The path may also be that of a public key.
pub(crate) fn public_half(path: &Path) -> Option<PublicKey> {
    let text = fs_err::read_to_string(path).ok()?;
    let in_private = PrivateKey::from_openssh(&text).map(|key| key.public_key().clone());
    let beside = || keys::load_public_key(path.with_added_extension("pub")).ok();
    in_private.or_else(|_| PublicKey::from_openssh(&text)).ok().or_else(beside)
}

impl UnlockedKeys {
    async fn get(&self, path: &Path, prompter: &dyn Prompter) -> Option<Arc<PrivateKey>> {
        let mut keys = self.0.lock().await;
        if let Some(key) = keys.get(path) {
            return key.clone();
        }
        let mut key = None;
        for _ in 0..PASSWORD_TRIES {
            let passphrase =
                prompter.ask_secret(&format!("Passphrase for {}", path.display())).await;
            let Some(passphrase) = passphrase.filter(|text| !text.expose_secret().is_empty())
            else {
                break;
            };
            key = keys::load_secret_key(path, Some(passphrase.expose_secret())).ok().map(Arc::new);
            if key.is_some() {
                break;
            }
        }
        keys.insert(path.to_owned(), key.clone());
        key
    }
}
