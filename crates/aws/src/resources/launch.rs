//! Launching one instance, exactly once.

use aws_sdk_ec2::{
    operation::run_instances::builders::RunInstancesFluentBuilder,
    types::{
        BlockDeviceMapping, CapacityReservationPreference, CapacityReservationSpecification,
        CapacityReservationTarget, CpuOptionsRequest, EbsBlockDevice, HttpTokensState,
        IamInstanceProfileSpecification, InstanceMarketOptionsRequest,
        InstanceMetadataEndpointState, InstanceMetadataOptionsRequest, InstanceTypeInfo,
        MarketType, Placement, ResourceType, ShutdownBehavior, VolumeType,
    },
};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::spec::CapacityReservation;

use super::{
    Build,
    elastic::await_turn,
    instance::{allow_no_capacity, give_up},
    interfaces::{efa_cards, interfaces},
    token,
    user_data::user_data,
};
use crate::{
    desired::{LaunchSettings, Place, shape},
    error,
    existing::is_live,
    prelude::*,
};

const MOST_USER_DATA: usize = 16 << 10;

#[derive(Debug)]
struct LaunchNeeds<'a> {
    key_pair_id: &'a str,
    subnet: &'a str,
    groups: Vec<String>,
    profile: Option<IamInstanceProfileSpecification>,
    placement: Option<String>,
}

impl<'a> Build<'a> {
    pub(super) async fn launch(&self, node: &AwsNode<'_>, is_free: bool) -> Result<()> {
        let name = &node.name;
        if let Some(finding) = self.ended_at_launch(node) {
            return give_up(self.work, name, finding.into());
        }
        let Some(pool_settings) = self.desired.launch_settings.get(node.pool()) else {
            // In a dry run, `desired` has said why there is none.
            let finding =
                Finding::error(Code::CloudFailed, "the node's instance ended during this run");
            return if self.work.is_dry() {
                Ok(())
            } else {
                give_up(self.work, name, finding.remedy("run the command again").into())
            };
        };
        let tried = self.work.memory().types_tried.get(name).copied().unwrap_or(0);
        // Each type is tried in a place before the next place is.
        let places = self.desired.places.choices(node);
        let types = &pool_settings.types;
        let Some(&place) = tried.checked_div(types.len()).and_then(|it| places.get(it)) else {
            return Ok(());
        };
        let kind = &types[tried % types.len()];
        let change = Change::new(
            name,
            Action::Create,
            match self.desired.places.has_own(node) {
                true => format!("instance {} in {}", join(kind.instance_type(), ""), place.zone),
                false => format!("instance {}", join(kind.instance_type(), "")),
            },
        );
        let launch_needs = self.launch_needs(node, place).filter(|_| is_free);
        match self
            .work
            .change(change, launch_needs, |launch_needs| {
                self.run(node, place, pool_settings, kind, launch_needs)
            })
            .await
        {
            Err(error)
                if error.is(|why| why.is_capacity() || why.is_quota())
                    && tried + 1 < pool_settings.types.len() * places.len() =>
            {
                self.work.memory().types_tried.insert(name.clone(), tried + 1);
                Ok(())
            }
            result => allow_no_capacity(self.work, name, result),
        }
    }

    /// EC2 can accept a launch, and end the instance before it runs. Then the next type is tried.
    fn ended_at_launch(&self, node: &AwsNode) -> Option<Finding> {
        let mut memory = self.work.memory();
        let id = memory.booting.get(&node.name)?;
        let instance = self
            .existing
            .instances
            .iter()
            .find(|instance| instance.id() == id && !is_live(instance))?;
        memory.booting.remove(&node.name);
        let reason = instance.state_reason();
        let is_capacity = reason.and_then(|reason| reason.code()).is_some_and(error::is_capacity);
        let tried = memory.types_tried.entry(node.name.clone()).or_default();
        *tried += 1;
        (!is_capacity || *tried >= node.machine.instance_type.len() * self.desired.places.choices(node).len()).then(|| {
            let code = if is_capacity { Code::NoCapacity } else { Code::CloudFailed };
            Finding::error(code, "AWS ended the node's instance while it was starting")
                .log(reason.and_then(|reason| reason.message()).unwrap_or_default())
                .remedy(match node.is_spot() {
                    true => "run the command again; if this happens again, give EC2's spot role a grant for the account's default EBS key",
                    false => "run the command again; if this happens again, check that you may use the account's default EBS key",
                })
        })
    }

    fn launch_needs(&self, node: &AwsNode, place: &'a Place) -> Option<LaunchNeeds<'a>> {
        let placement = self.placement_name(node, place);
        let is_placed = placement.as_ref().is_none_or(|name| self.has_placement_group(name));
        Some(LaunchNeeds {
            key_pair_id: self.key_pair_id().filter(|_| is_placed)?,
            subnet: if node.is_gateway() {
                self.connected_gateway_subnet()?
            } else {
                self.subnet(place)?
            },
            groups: self.security_groups(node)?,
            profile: self.profile(node)?,
            placement: placement.or(self
                .desired
                .reservations
                .placement_group(node)
                .map(String::from)),
        })
    }

    async fn run(
        &self,
        node: &AwsNode<'_>,
        place: &Place,
        pool_settings: &LaunchSettings,
        kind: &InstanceTypeInfo,
        launch_needs: LaunchNeeds<'_>,
    ) -> Result<()> {
        let (key_pair_id, name) = (launch_needs.key_pair_id, &node.name);
        let request = self.request(node, place, pool_settings, kind, launch_needs)?;
        for attempt in 0_u32.. {
            // The key pair's id is in it, so that a cluster made anew does not meet its old tokens.
            let salt = self.work.memory().salt.clone().unwrap_or_default();
            let zone = if self.desired.places.has_own(node) { place.zone.as_str() } else { "" };
            let token = token(&[
                &format!("{key_pair_id}{salt}{zone}"),
                name.as_str(),
                &join(kind.instance_type(), ""),
                &attempt.to_string(),
            ]);
            if self.existing.instances.iter().any(|old| old.client_token() == Some(&token)) {
                continue;
            }
            if self.api.is_steward {
                await_turn().await?;
            }
            match call!(RunInstances, request.clone().client_token(token)).await {
                Ok(reply) => {
                    if let Some(instance) =
                        reply.instances().iter().find(|instance| is_live(instance))
                    {
                        self.work.memory().booting.insert(name.clone(), instance.id().to_owned());
                        break;
                    }
                }
                Err(error) if error.is(|why| why.code == "IdempotentInstanceTerminated") => {}
                // An earlier run's instance gets time to show. If none does, that one is long gone.
                Err(error) if error.is(Refusal::is_already_there) && self.has_waited_for(name) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn has_waited_for(&self, node: &NodeName) -> bool {
        let taken = &mut self.work.memory().token_taken;
        let has_waited = taken.contains(node);
        taken.push(node.clone());
        has_waited
    }

    fn request(
        &self,
        node: &AwsNode,
        place: &Place,
        pool_settings: &LaunchSettings,
        kind: &InstanceTypeInfo,
        launch_needs: LaunchNeeds,
    ) -> Result<RunInstancesFluentBuilder> {
        let (private, public) = self.keyring.throwaway_key()?;
        let admins = self.desired.admins.at_launch(self.existing);
        let user_data = user_data(self.spec, node, &private, &public, admins.iter());
        if user_data.len() > MOST_USER_DATA {
            let finding = Finding::error(
                Code::Unsuitable,
                "`admin_keys` do not fit in EC2's 16 KiB of user-data",
            );
            return Err(finding
                .remedy("list fewer keys, or use ed25519 keys, which are short")
                .into());
        }
        let address = self.work.memory().addresses.get(&node.name).copied();
        let prepared =
            self.desired.image(node, self.existing).filter(|_| node.life == Life::Elastic);
        let prepared_gib = prepared
            .iter()
            .flat_map(|it| it.block_device_mappings())
            .find_map(|it| it.ebs()?.volume_size());
        let interfaces = interfaces(
            efa_cards(kind, node),
            launch_needs.subnet,
            &launch_needs.groups,
            address,
            place.gives_public_address(node),
        );
        let root = EbsBlockDevice::builder()
            .volume_size(
                prepared_gib.unwrap_or(i32::try_from(pool_settings.root_gib).unwrap_or(i32::MAX)),
            )
            .volume_type(VolumeType::Gp3)
            .encrypted(true)
            .delete_on_termination(true);
        let metadata = InstanceMetadataOptionsRequest::builder()
            .http_endpoint(InstanceMetadataEndpointState::Enabled)
            .http_tokens(HttpTokensState::Required)
            .http_put_response_hop_limit(1);
        let threaded = kind.v_cpu_info().filter(|cpus| cpus.default_threads_per_core() > Some(1));
        let one_thread = threaded.filter(|_| !node.machine.hyperthreading).map(|cpus| {
            CpuOptionsRequest::builder()
                .set_core_count(cpus.default_cores())
                .threads_per_core(1)
                .build()
        });
        let mut tags = self.tags(node.name.as_str()).with(tags::NODE, &node.name);
        if let Some(life) = tags::of_life(node.life) {
            tags = tags.with(tags::ELASTIC, life);
        }
        // A spot instance is launched once, and ended when AWS wants it back.
        let block = self.desired.reservations.is_block(node).then_some(MarketType::CapacityBlock);
        let market = block.or(node.is_spot().then_some(MarketType::Spot));
        let market =
            market.map(|it| InstanceMarketOptionsRequest::builder().market_type(it).build());
        let own_tags = tags
            .clone()
            .with(tags::SHAPE, shape(node, place))
            .with(tags::ATTACHED, self.attached(node))
            .with(tags::LAUNCH_KEY, public);
        Ok(self
            .api
            .ec2
            .run_instances()
            .min_count(1)
            .max_count(1)
            .image_id(prepared.map_or(&*pool_settings.image, Tagged::id))
            .set_instance_market_options(market)
            .set_capacity_reservation_specification(node.reservation().map(reserved_only))
            .set_instance_initiated_shutdown_behavior(
                (node.life != Life::Always).then_some(ShutdownBehavior::Terminate),
            )
            .set_instance_type(kind.instance_type().cloned())
            .set_key_name(self.existing.key_pairs.first().and_then(|pair| pair.key_name.clone()))
            .set_network_interfaces(Some(interfaces))
            .block_device_mappings(
                BlockDeviceMapping::builder()
                    .device_name(&pool_settings.root_device)
                    .ebs(root.build())
                    .build(),
            )
            .metadata_options(metadata.build())
            .set_cpu_options(one_thread)
            .set_credit_specification(self.credits_at_launch(kind.instance_type()))
            .set_iam_instance_profile(launch_needs.profile)
            .set_placement(
                launch_needs.placement.map(|name| Placement::builder().group_name(name).build()),
            )
            .user_data(BASE64.encode(user_data))
            .tag_specifications(own_tags.on(ResourceType::Instance))
            .tag_specifications(tags.on(ResourceType::Volume))
            .tag_specifications(tags.on(ResourceType::NetworkInterface)))
    }
}

/// With a resource group alone, EC2 would launch on demand once that is full.
fn reserved_only(reservation: &CapacityReservation) -> CapacityReservationSpecification {
    let (specification, target) =
        (CapacityReservationSpecification::builder(), CapacityReservationTarget::builder());
    match reservation.is_group() {
        true => specification
            .capacity_reservation_preference(
                CapacityReservationPreference::CapacityReservationsOnly,
            )
            .capacity_reservation_target(
                target.capacity_reservation_resource_group_arn(reservation.as_str()).build(),
            ),
        false => specification.capacity_reservation_target(
            target.capacity_reservation_id(reservation.as_str()).build(),
        ),
    }
    .build()
}
