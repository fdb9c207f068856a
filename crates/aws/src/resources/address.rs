//! The Elastic IP of the controller or the gateway.

use aws_sdk_ec2::types::{Address, DomainType, InstanceStateName, ResourceType};

use super::{Build, Removal};
use crate::{existing::state, prelude::*};

fn change(holder: &str, action: Action) -> Change {
    Change::new(holder, action, "Elastic IP")
}

fn association(address: &Address) -> Option<&str> {
    address.association_id().filter(|id| !id.is_empty())
}

impl<'a> Build<'a> {
    /// Of two, the one that is in use.
    pub(super) fn address(&self) -> Option<&'a Address> {
        let addresses = self.existing.addresses.iter().filter(|_| self.aws.first.has_elastic_ip());
        addresses.min_by_key(|address| association(address).is_none())
    }

    /// Whether the controller will get or lose it.
    pub(crate) fn moves_controller(&self) -> bool {
        let is_in_use =
            self.existing.addresses.iter().any(|address| association(address).is_some());
        is_in_use != self.aws.first.has_elastic_ip()
    }

    pub(super) async fn elastic_ip(&self) -> Result<()> {
        let (ec2, address) = (&self.api.ec2, self.address());
        let controller = self.existing.first_instance();
        let running = controller.filter(|instance| state(instance) == InstanceStateName::Running);
        let shown = running.map(|instance| instance.public_ip_address());
        if !self.aws.first.has_elastic_ip() {
            // After it lost one, it gets an ordinary address again.
            if shown == Some(None)
                && self.desired.places.main.gives_public_address(&self.aws.nodes()[0])
            {
                self.work.wait_for("controller's public address");
            }
            return Ok(());
        }
        if address.is_none() {
            let request = ec2.allocate_address().domain(DomainType::Vpc);
            let request = request.tag_specifications(self.tags("").on(ResourceType::ElasticIp));
            self.work
                .change(change(self.aws.first.name(), Action::Create), self.key_pair_id(), |_| {
                    order!(AllocateAddress, request)
                })
                .await?;
        }
        if address
            .and_then(Address::instance_id)
            .is_none_or(|id| Some(id) != controller.map(Tagged::id))
        {
            let needs = address
                .map(Tagged::id)
                .zip(running.map(Tagged::id))
                .filter(|_| self.is_connected());
            let request = ec2.associate_address().allow_reassociation(true);
            let associate = |(id, instance)| {
                order!(AssociateAddress, request.allocation_id(id).instance_id(instance))
            };
            self.work
                .change(change(self.aws.first.name(), Action::Attach), needs, associate)
                .await?;
        } else if shown != address.map(Address::public_ip) {
            self.work.wait_for("controller's Elastic IP");
        }
        Ok(())
    }
}

impl Removal<'_> {
    pub(super) async fn addresses(&self) -> Result<()> {
        let ec2 = &self.api.ec2;
        for address in self.existing.addresses.iter().filter(|address| self.removes(*address)) {
            let association = association(address);
            if association.is_some() {
                let detach =
                    |id| order!(DisassociateAddress, ec2.disassociate_address().association_id(id));
                self.work
                    .change(change(self.first_name(), Action::Detach), association, detach)
                    .await?;
            }
            let release = |id| order!(ReleaseAddress, ec2.release_address().allocation_id(id));
            self.work
                .change(
                    change(self.first_name(), Action::Remove),
                    association.is_none().then(|| address.id()),
                    release,
                )
                .await?;
        }
        Ok(())
    }

    /// Nobody knows of a spare that was never used.
    pub(crate) fn lost_addresses(&self) -> impl Iterator<Item = &str> {
        let lost = self
            .existing
            .addresses
            .iter()
            .filter(|address| self.removes(*address) && association(address).is_some());
        lost.filter_map(Address::public_ip)
    }
}
