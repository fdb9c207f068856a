//! The secrets that a run must copy. They live on the controller, and nowhere on the operator's
//! machine but in memory.

use std::collections::{BTreeMap, BTreeSet};

use super::plan::{Call, Plan};
use crate::{
    finding::{Code, Finding, Result},
    record,
    remote::{Remote, bad_answer},
    script::{self, Script},
    secret::{Secret, SecretName},
};

#[derive(Default)]
pub(crate) struct Secrets(BTreeMap<SecretName, Secret>);

impl Secrets {
    /// Reads those that `plans` copy, first making and storing any that the controller lacks.
    pub(crate) async fn load<'a>(
        controller: &Remote,
        controller_plan: &Plan,
        plans: impl Iterator<Item = &'a Plan>,
    ) -> Result<Self> {
        let calls = plans.flat_map(|plan| &plan.steps).flat_map(|step| &step.calls);
        let names: BTreeSet<_> = calls
            .filter_map(|call| if let Call::Secret(name) = call { Some(*name) } else { None })
            .collect();
        let mut secrets = BTreeMap::new();
        for name in names {
            let mut script = Script::new(script::APPLY).call("set", ["-e"]);
            // Or a later run would take the new secret for one that was there before us.
            if let Some(manifest) = &controller_plan.opening_manifest {
                script = record::store(script, "manifest", manifest);
            }
            let script =
                script.secret_content(&Secret::generate()?).call("ensure_secret", [name.path()]);
            let answer = controller.query(&format!("reading {}", name.path()), script).await?;
            let text = answer
                .section("secret")
                .ok_or_else(|| bad_answer("secret", "").on(&controller.label))?;
            secrets.insert(name, Secret::from_base64(text));
        }
        Ok(Self(secrets))
    }

    pub(super) fn get(&self, name: SecretName) -> Result<&Secret> {
        let missing = || {
            Finding::error(
                Code::StepFailed,
                format!("{} was not read from the controller", name.path()),
            )
        };
        self.0.get(&name).ok_or_else(missing)
    }
}
