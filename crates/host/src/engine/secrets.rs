//! The secrets that a run must copy. They live on the controller, or where the config says, and
//! are put nowhere on the operator's machine but in memory.

use std::collections::{BTreeMap, BTreeSet};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::model::{
    finding::{Code, Finding, Result, bad_answer},
    secret::{Secret, SecretName},
};

use super::{
    operation::{Operation, Payload},
    plan::Plan,
};
use crate::{calls, remote::Remote, resource::PasswordName, script::Script, stored};

#[derive(Default)]
pub struct Secrets {
    kept: BTreeMap<SecretName, Secret>,
    passwords: BTreeMap<PasswordName, Password>,
}

struct Password {
    plain: Secret,
    written: Secret,
}

impl Secrets {
    /// `written` is the password as the file that holds it needs it.
    pub fn add_password(&mut self, name: PasswordName, plain: Secret, written: Secret) {
        self.passwords.insert(name, Password { plain, written });
    }

    /// Reads those that `plans` copy, first making and storing any that the controller lacks.
    pub async fn load<'a>(
        &mut self,
        controller: &Remote,
        controller_plan: &Plan,
        plans: impl Iterator<Item = &'a Plan>,
    ) -> Result<()> {
        let secret = |operation: &Operation| match operation {
            Operation::UseContent(Payload::Secret(name)) => Some(*name),
            _ => None,
        };
        let names: BTreeSet<_> = plans.flat_map(Plan::operations).filter_map(secret).collect();
        for name in names {
            let mut script = Script::strict();
            // Or a later run would take the new secret for one that was there before us.
            if let Some(manifest) = &controller_plan.opening_manifest {
                script = stored::save(script, manifest);
            }
            let script = script
                .secret_content(&name.generate()?)
                .call(calls::files::ensure_secret(name.path()));
            let answer = controller.query(&format!("reading {}", name.path()), script).await?;
            let bytes = answer.section("secret").and_then(|text| BASE64.decode(text).ok());
            let bytes = bytes.ok_or_else(|| bad_answer("secret", "").on(&controller.label))?;
            self.kept.insert(name, Secret::new(bytes));
        }
        Ok(())
    }

    pub(super) fn get(&self, name: SecretName) -> Result<&Secret> {
        self.kept.get(&name).ok_or_else(unread)
    }

    pub fn password(&self, name: PasswordName) -> Result<&Secret> {
        self.passwords.get(&name).map(|password| &password.plain).ok_or_else(unread)
    }

    /// The file that is `text`, then the password and a line end.
    pub(super) fn ending_in(&self, text: &str, name: PasswordName) -> Result<Secret> {
        let password = self.passwords.get(&name).ok_or_else(unread)?;
        Ok(Secret::new([text.as_bytes(), password.written.expose(), b"\n"].concat()))
    }
}

fn unread() -> Finding {
    Finding::error(Code::StepFailed, "a secret was needed before it was read")
}
