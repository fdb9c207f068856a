//! The spec checked against the account, and all that must be decided before anything is made.
//! Only reads.

mod admins;
mod images;
mod machines;
mod place;
mod quota;
mod storage;

use std::collections::HashMap;

use cluster_core::{
    finding::Finding,
    names::ClusterId,
    provider::Keyring,
    spec::{AwsSpec, Spec},
};

pub(crate) use self::{
    admins::{Admins, USER, identity_file},
    machines::{Recipe, TYPE_KEY, difference, shape},
    place::{Place, is_main},
    storage::{Wanted, volumes},
};
use crate::{api::Api, error::Result, holdings::Holdings};

pub(crate) struct Blueprint {
    pub(crate) id: ClusterId,
    pub(crate) place: Place,
    /// For each pool that has an instance to launch.
    pub(crate) recipes: HashMap<String, Recipe>,
    pub(crate) admins: Admins,
    pub(crate) findings: Vec<Finding>,
}

impl Blueprint {
    pub(crate) async fn draw(
        api: &Api,
        keyring: &dyn Keyring,
        spec: &Spec,
        aws: &AwsSpec,
        held: &Holdings,
    ) -> Result<Self> {
        let mut findings = Vec::new();
        let place = Place::choose(api, aws, spec, held, &mut findings).await?;
        let recipes = machines::recipes(api, spec, aws, held, &place, &mut findings).await?;
        findings.extend(quota::check(api, spec, aws, held, &recipes).await);
        storage::check(api, spec, held, &place, &mut findings).await?;
        let admins = Admins::read(keyring, spec, aws, held, &mut findings);
        let id = held.cluster_id().map_or_else(ClusterId::random, Ok)?;
        Ok(Self { id, place, recipes, admins, findings })
    }
}
