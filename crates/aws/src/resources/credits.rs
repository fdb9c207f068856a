//! The CPU credits of burstable instances. With `unlimited`, the default of most types, a busy
//! instance costs more than its price, so a budget needs `standard`.

use aws_sdk_ec2::types::{
    CreditSpecificationRequest, InstanceCreditSpecificationRequest, InstanceStateName as State,
    InstanceType,
};

use super::Build;
use crate::{existing::state, prelude::*};

const STANDARD: &str = "standard";
/// What one DescribeInstanceCreditSpecifications takes.
const MOST_IDS: usize = 1000;

impl Build<'_> {
    fn caps_credits(&self, kind: Option<&InstanceType>) -> bool {
        let generation = kind.and_then(|it| it.as_str().strip_prefix('t'));
        self.spec.budget.is_some() && generation.is_some_and(|it| it.starts_with(char::is_numeric))
    }

    pub(super) fn credits_at_launch(
        &self,
        kind: Option<&InstanceType>,
    ) -> Option<CreditSpecificationRequest> {
        self.caps_credits(kind)
            .then(|| CreditSpecificationRequest::builder().cpu_credits(STANDARD).build())
    }

    /// For the instances that were launched without a budget, or as another type.
    pub(super) async fn cpu_credits(&self) -> Result<()> {
        let ec2 = &self.api.ec2;
        let burstable: Vec<_> = (self.existing.live_instances())
            .filter(|it| self.caps_credits(it.instance_type()))
            .filter(|it| matches!(state(it), State::Running | State::Stopped))
            .collect();
        for instances in burstable.chunks(MOST_IDS) {
            let ids = instances.iter().map(|it| it.id().to_owned()).collect();
            let request = ec2.describe_instance_credit_specifications().set_instance_ids(Some(ids));
            let found = pages!(
                DescribeInstanceCreditSpecifications,
                request,
                instance_credit_specifications
            );
            let mut found = unless(found.await, Refusal::is_not_found)?;
            found.retain(|it| it.cpu_credits() != Some(STANDARD));
            for instance in instances {
                if found.iter().any(|it| it.instance_id() == Some(instance.id())) {
                    let change = Change::new(
                        instance.tag(tags::NODE).unwrap_or_default(),
                        Action::Update,
                        "CPU credits, to standard",
                    );
                    self.work.change(change, Some(instance.id()), |id| self.cap(id)).await?;
                }
            }
        }
        Ok(())
    }

    async fn cap(&self, id: &str) -> Result<()> {
        let wanted = InstanceCreditSpecificationRequest::builder().instance_id(id);
        let request = (self.api.ec2.modify_instance_credit_specification())
            .instance_credit_specifications(wanted.cpu_credits(STANDARD).build());
        let reply = call!(ModifyInstanceCreditSpecification, request).await?;
        let Some(failed) = reply.unsuccessful_instance_credit_specifications().first() else {
            return Ok(());
        };
        let finding =
            Finding::error(Code::CloudFailed, format!("AWS did not limit the CPU credits of {id}"));
        let why = failed.error().and_then(|it| it.message()).unwrap_or_default();
        Err(finding.log(why).remedy("run the command again").into())
    }
}
