//! The spec checked against the account, and all that must be decided before anything is made.
//! Only reads.

mod admins;
mod boundary;
mod images;
mod lustre;
mod machines;
mod place;
mod places;
mod quota;
mod reservations;
mod reserve;
mod storage;

use std::{
    collections::{BTreeSet, HashMap},
    net::Ipv4Addr,
};

use cluster_core::{model::names::ClusterId, sites::provider::Keyring};

use crate::prelude::*;

pub(crate) use self::{
    admins::{Admins, USER, identity_file},
    lustre::{deployment, wanted_lustre},
    machines::{LaunchSettings, TYPE_KEY, difference, shape},
    place::{Place, is_main},
    places::Places,
    reservations::Reservations,
    reserve::{image_shape, taken},
    storage::{Wanted, volumes},
};

pub(crate) struct Desired {
    pub(crate) id: ClusterId,
    pub(crate) places: Places,
    pub(crate) reservations: Reservations,
    /// For each pool that has an instance to launch.
    pub(crate) launch_settings: HashMap<String, LaunchSettings>,
    pub(crate) admins: Admins,
    /// What the permissions boundary must allow, if the cluster has roles.
    pub(crate) boundary: Option<serde_json::Value>,
    /// See [`taken`].
    pub(crate) taken: BTreeSet<Ipv4Addr>,
    pub(crate) findings: Vec<Finding>,
}

impl Desired {
    pub(crate) async fn draw(
        api: &Api,
        keyring: &dyn Keyring,
        spec: &Spec,
        aws: &AwsSpec,
        existing: &Existing,
    ) -> Result<Self> {
        let mut findings = Vec::new();
        let reservations = Reservations::read(api, aws).await?;
        let places = Places::choose(api, aws, spec, existing, &reservations, &mut findings).await?;
        let launch_settings =
            machines::launch_settings(api, spec, aws, existing, &places, &mut findings).await?;
        let mut boundary = None;
        if !api.is_steward {
            boundary = boundary::wanted(api, spec, aws, existing, &mut findings).await?;
            findings.extend(quota::check(api, spec, aws, existing, &launch_settings).await);
            storage::check(api, spec, existing, &places.main, &mut findings).await?;
            findings.extend(
                lustre::check(api, spec, aws, existing, &places.main, &launch_settings).await?,
            );
            findings.extend(reservations.check(api, spec, aws, &places));
            findings.extend(machines::check_spot_key(api, aws, existing).await);
        }
        if spec.has_steward() && aws.first.machine().instance_profile.is_some() {
            let note = Finding::info(
                Code::OwnProfile,
                "the controller uses your own `instance_profile`, so `cluster` gives it no rights",
            );
            findings.push(note.remedy(
                "give that profile's role the policy printed by `cluster iam-policy --controller`",
            ));
        }
        let taken = taken(api, spec, &places, existing).await?;
        let admins = Admins::read(keyring, spec, aws, existing, &mut findings);
        let id = existing.cluster_id().map_or_else(ClusterId::random, Ok)?;
        Ok(Self { id, places, reservations, launch_settings, admins, boundary, taken, findings })
    }
}
