//! The key pair: the first thing made and the last removed.

use aws_sdk_ec2::{primitives::Blob, types::ResourceType};

use super::{Build, Removal};
use crate::{desired::identity_file, prelude::*};

impl Build<'_> {
    pub(super) async fn key_pair(&self) -> Result<()> {
        if self.key_pair_id().is_some() {
            return Ok(());
        }
        let file = identity_file(self.spec, self.aws).resolve();
        let change = self.change(Action::Create, format!("key pair from {}", file.display()));
        let import = |()| async move {
            // Imported, since a key that EC2 made would be lost with its reply.
            let key = if file.exists() {
                self.keyring.public_key(&file)?
            } else {
                self.keyring.make_key(&file)?
            };
            let request =
                self.api.ec2.import_key_pair().key_name(format!("cluster-{}", self.spec.name));
            let request = request.public_key_material(Blob::new(key.as_str()));
            order!(
                ImportKeyPair,
                request.tag_specifications(self.tags("").on(ResourceType::KeyPair))
            )
            .await
        };
        self.work.change(change, Some(()), import).await
    }
}

impl Removal<'_> {
    pub(super) async fn key_pairs(&self) -> Result<()> {
        let Existing {
            vpcs,
            subnets,
            gateways,
            groups,
            addresses,
            placement_groups,
            roles,
            profiles,
            images,
            ..
        } = self.existing;
        let left = [
            vpcs.iter().filter(|it| !self.is_kept_for_lustre(it.id())).count(),
            subnets.iter().filter(|it| !self.is_kept_for_lustre(it.id())).count(),
            gateways.iter().filter(|it| !self.is_kept_for_lustre(it.id())).count(),
            groups.iter().filter(|it| !self.is_kept_for_lustre(it.id())).count(),
            addresses.len(),
            placement_groups.len(),
            roles.len(),
            profiles.len(),
            images.len(),
        ];
        let is_last = left == [0; 9] && self.existing.present_instances().next().is_none();
        for pair in self
            .existing
            .key_pairs
            .iter()
            .filter(|pair| self.keep.is_empty() && self.removes(*pair))
        {
            let request = self.api.ec2.delete_key_pair().key_pair_id(pair.id());
            let needs = is_last.then(|| pair.id());
            self.work
                .change(self.removal("key pair"), needs, |_| order!(DeleteKeyPair, request))
                .await?;
        }
        Ok(())
    }
}
