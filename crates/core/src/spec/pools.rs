//! What the other crates need to know of a cloud's section of the config, in terms that fit any cloud.

use std::collections::HashMap;

use super::{
    AwsNode, AwsSpec, Backing, Group, GroupName, Host, Life, LocalPath, Login, Spec,
    instance::DATA_DIRECTORY,
};
use crate::model::{
    names::{Feature, HostPath, NodeName, PartitionName, built_in},
    units::Size,
};

/// A node of an elastic group, or the machine from which the group's image is made.
pub struct PoolNode<'a> {
    pub name: NodeName,
    pub group: &'a GroupName,
    pub is_template: bool,
    /// Its place among its group's nodes, from 0.
    pub position: usize,
    pub features: &'a [Feature],
    pub partitions: &'a [PartitionName],
}

impl Spec {
    /// The elastic nodes and their templates, in the order of the groups.
    pub fn pool_nodes(&self) -> impl Iterator<Item = PoolNode<'_>> {
        let nodes =
            self.aws.iter().flat_map(|aws| aws.nodes_that_live(&[Life::Elastic, Life::Template]));
        nodes.filter_map(|node| {
            let (position, AwsNode { name, group, life, .. }) = (node.position(), node);
            let (group, Group { features, partitions, .. }) = group?;
            Some(PoolNode {
                name,
                group,
                is_template: life == Life::Template,
                position,
                features,
                partitions,
            })
        })
    }

    /// The listed hosts, and at least one made-up host of each group.
    pub fn sample_hosts(&self) -> Vec<Host> {
        let samples = self.aws.iter().flat_map(AwsSpec::samples);
        let samples = samples.map(|node| node.host(Login::new(built_in("any"))));
        self.ssh.hosts.iter().cloned().chain(samples).collect()
    }

    /// The elastic nodes that `new` drops, or launches as another kind of machine.
    pub fn elastic_nodes_changed_by(&self, new: &Self) -> Vec<NodeName> {
        let launches = |spec: &Self| -> HashMap<_, _> {
            let nodes = spec.aws.iter().flat_map(|aws| aws.nodes_that_live(&[Life::Elastic]));
            let launch = |node: AwsNode| {
                let group = node.group.map(|(_, it)| {
                    let place =
                        it.places().into_iter().cycle().nth(node.position()).map(String::from);
                    (it.efa, it.placement_group, place, it.capacity_reservation.clone())
                });
                (node.name.clone(), (node.machine.clone(), node.is_spot(), group))
            };
            nodes.map(launch).collect()
        };
        let new = launches(new);
        launches(self)
            .into_iter()
            .filter(|(name, was)| new.get(name) != Some(was))
            .map(|it| it.0)
            .collect()
    }

    fn group_named(&self, name: &str) -> Option<(&GroupName, &Group)> {
        self.aws.as_ref()?.groups.iter().find(|(it, _)| it.as_str() == name)
    }

    /// The group, if it has several zones and no job may span them.
    pub fn zone_bound_group(&self, group: &str) -> Option<&GroupName> {
        let (name, group) = self.group_named(group)?;
        ((group.efa || group.placement_group) && group.places().len() > 1).then_some(name)
    }

    /// Where the group's nodes mount the disks that come and go with a machine, and their model.
    pub fn scratch_of(&self, group: &str) -> Option<(&HostPath, &'static str)> {
        Some((self.group_named(group)?.1.scratch.as_ref()?, "Amazon EC2 NVMe Instance Storage"))
    }

    /// The mount points of the cloud's volumes that have a size in the config, with each one's server.
    pub fn volume_sizes(&self) -> Vec<(Option<&NodeName>, &str, Size)> {
        let data = self
            .aws
            .iter()
            .filter(|_| !self.is_hybrid())
            .map(|aws| (None, DATA_DIRECTORY, aws.first.data_volume()));
        let shares = self.storage.iter().filter_map(|(path, share)| match &share.backing {
            Some(Backing::Ebs(ebs)) => Some((share.server.as_ref(), path.as_str(), ebs.size?)),
            _ => None,
        });
        data.chain(shares).collect()
    }

    pub fn cloud_admin_keys(&self) -> impl Iterator<Item = &super::KeySource> {
        self.aws.iter().flat_map(|aws| &aws.admin_keys)
    }

    /// Whether the system of the controller or the gateway is the user's choice, and so unknown until it runs.
    pub fn steward_has_own_image(&self) -> bool {
        self.aws.as_ref().is_some_and(|aws| aws.first.machine().ami.is_some())
    }

    /// This recorded config as the steward must see it. It logs in with `identity`.
    pub fn for_steward(mut self, identity: &str) -> Self {
        self.ssh.connection.identity_file = Some(LocalPath::new(identity, "/".as_ref()));
        if let Some(aws) = &mut self.aws {
            // These are paths on an admin's machine. Here a user could make a file at one.
            aws.admin_keys.clear();
        }
        self.is_for_steward = true;
        self
    }
}
