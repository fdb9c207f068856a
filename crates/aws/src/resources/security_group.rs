//! The security group: SSH from the allowed networks, and all else only from its own members.

use aws_sdk_ec2::types::{
    IpPermission, IpRange, PrefixListId, ResourceType, SecurityGroup, UserIdGroupPair,
};
use cluster_core::spec::SshSource;

use super::{Build, Removal};
use crate::{prelude::*, tags::Tags};

const SSH: i32 = 22;
pub(super) const ANY_PROTOCOL: &str = "-1";

fn ssh_from(source: &str) -> IpPermission {
    let rule = IpPermission::builder().ip_protocol("tcp").from_port(SSH).to_port(SSH);
    match source.starts_with("pl-") {
        true => {
            rule.prefix_list_ids(PrefixListId::builder().prefix_list_id(source).build()).build()
        }
        false => rule.ip_ranges(IpRange::builder().cidr_ip(source).build()).build(),
    }
}

fn all_from(group: &str) -> IpPermission {
    let pair = UserIdGroupPair::builder().group_id(group).build();
    IpPermission::builder().ip_protocol(ANY_PROTOCOL).user_id_group_pairs(pair).build()
}

fn admits_members(rules: &[IpPermission], group: &str) -> bool {
    let wide = rules.iter().filter(|rule| rule.ip_protocol() == Some(ANY_PROTOCOL));
    wide.flat_map(IpPermission::user_id_group_pairs).any(|pair| pair.group_id() == Some(group))
}

fn ssh_sources(group: &SecurityGroup) -> Vec<&str> {
    let is_ssh = |rule: &&IpPermission| {
        rule.ip_protocol() == Some("tcp")
            && rule.from_port() == Some(SSH)
            && rule.to_port() == Some(SSH)
    };
    let rules = || group.ip_permissions().iter().filter(is_ssh);
    let networks = rules().flat_map(IpPermission::ip_ranges).filter_map(IpRange::cidr_ip);
    networks
        .chain(
            rules()
                .flat_map(IpPermission::prefix_list_ids)
                .filter_map(PrefixListId::prefix_list_id),
        )
        .collect()
}

impl<'a> Build<'a> {
    pub(super) fn group(&self) -> Option<&'a SecurityGroup> {
        self.existing.groups.iter().find(|group| group.vpc_id() == self.vpc())
    }

    pub(super) async fn security_group(&self) -> Result<()> {
        let (ec2, work, group) = (&self.api.ec2, self.work, self.group());
        let id = group.map(Tagged::id);
        if group.is_none() {
            let request =
                ec2.create_security_group().group_name(self.unique_name(self.spec.name.as_str()));
            let request = request.description(format!("The Slurm cluster {}", self.spec.name));
            let request = request.tag_specifications(self.tags("").on(ResourceType::SecurityGroup));
            let create = |vpc| order!(CreateSecurityGroup, request.vpc_id(vpc));
            work.change(
                self.change(Action::Create, "security group"),
                self.key_pair_id().and(self.vpc()),
                create,
            )
            .await?;
        }
        // One rule a call, since one that exists already fails the whole call.
        let admit = |id, rule| {
            order!(
                AuthorizeSecurityGroupIngress,
                ec2.authorize_security_group_ingress().group_id(id).ip_permissions(rule)
            )
        };
        if !group.is_some_and(|group| admits_members(group.ip_permissions(), group.id())) {
            let change = self.change(Action::Create, "rule for traffic between the nodes");
            work.change(change, id, |id| admit(id, all_from(id))).await?;
        }
        let has_efa = self.aws.groups.values().any(|group| group.efa);
        if has_efa
            && !group.is_some_and(|group| admits_members(group.ip_permissions_egress(), group.id()))
        {
            let request = ec2.authorize_security_group_egress();
            let allow = |id| {
                order!(
                    AuthorizeSecurityGroupEgress,
                    request.group_id(id).ip_permissions(all_from(id))
                )
            };
            work.change(self.change(Action::Create, "outbound rule for EFA"), id, allow).await?;
        }
        let present = group.map(ssh_sources).unwrap_or_default();
        let wanted: Vec<_> = self.aws.ssh_allowed_cidrs.iter().map(SshSource::to_string).collect();
        let rule =
            |action, source: &str| self.change(action, format!("rule for SSH from {source}"));
        for source in wanted.iter().filter(|source| !present.contains(&source.as_str())) {
            work.change(rule(Action::Create, source), id, |id| admit(id, ssh_from(source))).await?;
        }
        for source in
            present.into_iter().filter(|source| !wanted.iter().any(|wanted| wanted == source))
        {
            let request = ec2.revoke_security_group_ingress().ip_permissions(ssh_from(source));
            work.change(rule(Action::Remove, source), id, |id| {
                order!(RevokeSecurityGroupIngress, request.group_id(id))
            })
            .await?;
        }
        Ok(())
    }

    /// Comes before what it tells of. See [`tags::USES`].
    pub(super) async fn note_use(&self, group: &str, id: &str, value: &str) -> Result<()> {
        if value.split(' ').all(|part| self.existing.uses().any(|noted| noted == (id, part))) {
            return Ok(());
        }
        let tag = Tags::none().with(&format!("{}{id}", tags::USES), value);
        order!(CreateTags, self.api.ec2.create_tags().resources(group).set_tags(tag.ec2())).await
    }
}

impl Removal<'_> {
    pub(super) async fn security_groups(&self) -> Result<()> {
        for group in self.existing.groups.iter().filter(|group| self.removes(*group)) {
            let request = self.api.ec2.delete_security_group().group_id(group.id());
            let needs = self.has_left(group.vpc_id()).then(|| group.id());
            self.work
                .change(self.removal("security group"), needs, |_| {
                    order!(DeleteSecurityGroup, request)
                })
                .await?;
        }
        Ok(())
    }

    /// Drops the notes on what the cluster has let go of.
    pub(super) async fn notes(&self) -> Result<()> {
        let Some(group) = self.existing.groups.iter().find(|group| !self.removes(*group)) else {
            return Ok(());
        };
        for (id, _) in self.existing.uses().filter(|(id, _)| !self.keep.contains(*id)) {
            let is_used = self.our_mount_targets().any(|(found, _)| found.about.id() == id)
                || self
                    .existing
                    .borrowed_volumes
                    .iter()
                    .any(|volume| volume.id() == id && self.holder(volume).is_some());
            let request = self.api.ec2.delete_tags().resources(group.id());
            let request = request.tags(tags::key_only(&format!("{}{id}", tags::USES)));
            let change = Change::new(self.name, Action::Update, "security group's tags");
            self.work
                .change(change, (!is_used).then_some(id), |_| order!(DeleteTags, request))
                .await?;
        }
        Ok(())
    }
}
