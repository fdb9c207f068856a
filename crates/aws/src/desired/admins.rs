//! Whose keys open the machines.

use std::{collections::BTreeSet, path::Path};

use cluster_core::{
    model::names::SshKey,
    sites::provider::{Admin, Keyring},
    spec::{CONTROLLER_NAME, KeySource, LocalPath},
};

use crate::prelude::*;

pub(crate) const USER: &str = "ubuntu";
/// What an admin logs in with when the config names no key that they have.
const USUAL_KEYS: [&str; 3] = ["~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa"];

pub(crate) struct Admins {
    listed: Admin,
    /// So that this run can enter what it launches, even if it could not read every listed key.
    own: BTreeSet<SshKey>,
    /// The steward logs in with the controller's host key.
    admits_controller: bool,
}

fn given_file<'a>(spec: &'a Spec, aws: &'a AwsSpec) -> Option<&'a LocalPath> {
    let (general, own) = (spec.ssh.connection.identity_file.as_ref(), aws.identity_file.as_ref());
    // In a hybrid cluster, the first is the lab's.
    if spec.is_hybrid() { own.or(general) } else { general.or(own) }
}

/// It need not exist: a second admin has a key of their own.
pub(crate) fn identity_file(spec: &Spec, aws: &AwsSpec) -> LocalPath {
    let made = || LocalPath::new(&format!("~/.ssh/cluster-{}", spec.name), Path::new(""));
    given_file(spec, aws).cloned().unwrap_or_else(made)
}

impl Admins {
    pub(super) fn read(
        keyring: &dyn Keyring,
        spec: &Spec,
        aws: &AwsSpec,
        existing: &Existing,
        findings: &mut Vec<Finding>,
    ) -> Self {
        let mut listed = Admin::new(built_in(USER));
        for source in &aws.admin_keys {
            match source {
                KeySource::Key(key) => listed.keys.extend([key.clone()]),
                KeySource::File(file) => match keyring.public_key(&file.resolve()) {
                    Ok(key) => listed.keys.extend([key]),
                    Err(cause) => {
                        listed.keys_missing = true;
                        let message =
                            format!("`admin_keys`: {}; no key is taken away", cause.message);
                        let remedy = "put the key itself in the config instead of its path, so that the config works for every admin";
                        findings
                            .push(Finding::warning(Code::AdminKeyUnread, message).remedy(remedy));
                    }
                },
            }
        }
        let file = identity_file(spec, aws).resolve();
        let identity = keyring.public_key(&file);
        if existing.key_pairs.is_empty() && (given_file(spec, aws).is_some() || file.exists()) {
            let remedy = "name an ed25519 or RSA key in `aws.identity_file`, or leave that setting out and `cluster` makes a key";
            let is_importable = |key: &SshKey| {
                ["ssh-ed25519 ", "ssh-rsa "].iter().any(|kind| key.as_str().starts_with(kind))
            };
            findings.extend(
                match &identity {
                    Ok(key) if is_importable(key) => None,
                    Ok(_) => {
                        Some(format!("EC2 does not accept the type of the key {}", file.display()))
                    }
                    Err(cause) => Some(cause.message.clone()),
                }
                .map(|message| Finding::error(Code::SshSettings, message).remedy(remedy)),
            );
        }
        let usual = USUAL_KEYS.iter().map(|file| LocalPath::new(file, Path::new("")).resolve());
        let own = match identity {
            _ if !listed.keys_missing => BTreeSet::new(),
            Ok(key) => [key].into(),
            Err(_) => usual.filter_map(|file| keyring.public_key(&file).ok()).collect(),
        };
        Self { listed, own, admits_controller: spec.has_steward() && !spec.is_hybrid() }
    }

    /// The listed keys, and that of the key pair.
    pub(crate) fn permanent(&self, existing: &Existing) -> Admin {
        let mut admin = self.listed.clone();
        let first =
            existing.key_pairs.iter().find_map(|pair| SshKey::from_line(pair.public_key()?).ok());
        admin.keys_missing |= first.is_none();
        admin.keys.extend(first);
        let controller =
            existing.instance(&built_in(CONTROLLER_NAME)).filter(|_| self.admits_controller);
        admin.keys.extend(controller.and_then(|it| it.tag(tags::HOST_KEY)?.parse().ok()));
        admin
    }

    pub(crate) fn at_launch(&self, existing: &Existing) -> BTreeSet<SshKey> {
        &self.permanent(existing).keys | &self.own
    }
}
