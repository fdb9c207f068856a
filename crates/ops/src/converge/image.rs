//! An image for each elastic group, so that a node installs nothing as it starts.
//!
//! It is made from a machine that gets the first round of the playbook and no secret. Stopped
//! instances would start as fast, but each costs a disk all the time, and none can be a spot instance.

use cluster_core::{
    model::secret::digest,
    spec::{UserDirectory, inputs::materials::Materials},
};
use cluster_host::engine::{self, Manifest, Plan, Secrets};
use cluster_playbook::{checks, features, slurm::Config};
use futures::future::join_all;
use serde_json::json;

use super::{hosts::Hosts, proposal::UpFlags};
use crate::{
    prelude::*,
    session::{
        Session,
        first_login::first_login,
        hosts::{Live, reach},
    },
};

/// Raised when every node needs another package.
const PLAYBOOK_EDITION: u32 = 3;

/// Changes with whatever an image should hold. A node from an older one is slower, and as right.
fn recipe(spec: &Spec, materials: &Materials) -> String {
    let hooks = spec.hooks.on_node_start.iter();
    let hooks =
        hooks.filter(|hook| hook.roles.as_ref().is_none_or(|it| it.contains(&Role::Compute)));
    let hooks: Vec<_> = hooks
        .map(|hook| (digest(materials.get(&hook.script)), &hook.args, &hook.partitions))
        .collect();
    let needs = [
        !spec.storage.is_empty(),
        spec.budget.is_some(),
        spec.users.directory != UserDirectory::Files,
        spec.users.accounts.values().any(|person| person.sudo),
    ];
    let lustre = if spec.storage.values().any(|it| it.lustre().is_some()) { "lustre" } else { "" };
    digest(json!([spec.packages, hooks, needs, PLAYBOOK_EDITION]).to_string() + lustre)
}

/// The groups that `--renew-images` means: those in `names`, or with none all that are elastic.
fn chosen_groups(spec: &Spec, names: &[String]) -> Result<Vec<GroupName>> {
    let elastic: Vec<_> =
        spec.pool_nodes().filter(|it| it.is_template).map(|it| it.group.clone()).collect();
    let unknown = names.iter().find(|name| elastic.iter().all(|it| it.as_str() != *name));
    match (unknown, elastic.is_empty()) {
        (_, true) => Err(Finding::error(
            Code::Usage,
            "only elastic groups have images, and the config has none",
        )),
        (Some(name), _) => {
            Err(Finding::error(Code::Usage, format!("there is no elastic group `{name}`")).remedy(
                format!(
                    "the elastic groups are {}",
                    cluster_core::model::names::join(&elastic, ", ")
                ),
            ))
        }
        (None, _) => Ok(elastic
            .into_iter()
            .filter(|it| names.is_empty() || names.contains(&it.to_string()))
            .collect()),
    }
}

pub(crate) fn change(group: &GroupName) -> Change {
    Change::new(group, Action::Create, "image for its elastic nodes")
}

/// Which groups get a new image.
#[derive(Default)]
pub(super) struct ImageChoice {
    /// These do, even if theirs is not old.
    renewed: Vec<GroupName>,
    /// These don't, because of `--limit` or the budget.
    pub(super) left_out: Vec<GroupName>,
}

impl ImageChoice {
    pub(super) fn new(spec: &Spec, flags: &UpFlags) -> Result<Self> {
        let renewed =
            flags.renew_images.as_ref().map(|names| chosen_groups(spec, names)).transpose()?;
        let left_out = spec.pool_nodes().filter(|it| it.is_template && !flags.limit.is_empty());
        Ok(Self {
            renewed: renewed.unwrap_or_default(),
            left_out: left_out.map(|it| it.group.clone()).collect(),
        })
    }

    /// The groups whose image is missing, old, or to be renewed.
    pub(super) fn wanted(
        &self,
        spec: &Spec,
        materials: &Materials,
        inventory: &Inventory,
    ) -> Vec<GroupName> {
        let recipe = recipe(spec, materials);
        let pools = inventory.reserve.iter().flat_map(|reserve| &reserve.pools);
        let stale = pools.filter(|(group, pool)| {
            self.renewed.contains(group)
                || (pool.image.as_ref() != Some(&recipe) && !pool.must_wait_for_image)
        });
        stale.map(|(group, _)| group.clone()).filter(|it| !self.left_out.contains(it)).collect()
    }
}

/// Whether images come before Slurm is configured: to show that new storage can be mounted, or so that no job finds its reserved place taken.
pub(super) fn are_needed_early(inventory: &Inventory) -> bool {
    let mut pools = inventory.reserve.iter().flat_map(|reserve| reserve.pools.values());
    inventory.has_unfinished_storage || pools.any(|pool| pool.is_reserved)
}

pub(super) async fn make_images(session: &mut Session<'_>, hosts: &Hosts<'_>, cluster: &Cluster) {
    let groups = hosts.inputs.wanted_images(hosts.spec, &hosts.inventory);
    let templates = cluster.templates.iter().filter_map(|node| Some((node, node.group()?)));
    let shared = &*session;
    let work = templates.filter(|(_, group)| groups.contains(group)).map(async |(node, group)| {
        (node, group, Box::pin(make(shared, cluster, node, group)).await)
    });
    for (node, group, result) in join_all(work).await {
        session.finished(node.name.as_str(), result.is_ok());
        let Err(finding) = result else { continue };
        session.found([match finding.code {
            Code::NoCapacity | Code::Quota if !hosts.inputs.images.renewed.contains(group) => {
                Finding {
                    level: Level::Warning,
                    code: Code::NoImage,
                    message: format!(
                        "`{group}` has no new image, so its nodes start slowly: {}",
                        finding.message
                    ),
                    ..finding
                }
            }
            _ => finding.on(&node.name),
        }]);
    }
}

async fn make(
    session: &Session<'_>,
    cluster: &Cluster,
    node: &Node,
    group: &GroupName,
) -> Result<()> {
    let (spec, cloud, context) = (&cluster.spec, session.sites.provisioning()?, session.context);
    let inventory = session.sites.wake(spec, &[(node.name.clone(), node.address)], &[]).await?;
    let host = inventory.hosts.iter().find(|host| host.name.as_ref() == Some(&node.name));
    let Some((host, machine)) = host.and_then(|it| Some((it, it.machine_id()?))) else {
        let unknown = || Finding::error(Code::CloudFailed, "its instance did not start");
        return Err(inventory.findings.first().cloned().unwrap_or_else(unknown));
    };
    let made = async {
        first_login(session, spec, None, host).await?;
        let Live { remote, facts, .. } = reach(session, spec, host).await?;
        if let Some(finding) = checks::of_template(cluster, &session.scope, node, host, &facts)
            .into_iter()
            .find(|it| context.policy.fails(it))
        {
            return Err(finding);
        }
        let resources = features::resources_of(cluster, &Config::new(cluster), node, &facts);
        let manifest = Manifest::new(cluster.id.clone(), spec.name.clone());
        let plan =
            engine::plan_without_secrets(&remote, resources.for_image(), &manifest, Plan::adding)
                .await?;
        engine::apply(&remote, &plan, &Secrets::default(), context.operator).await.result?;
        remote
            .query("cleaning it", Script::strict().call(calls::steward::clean_for_image()))
            .await?;
        cloud.make_image(spec, group, machine, &recipe(spec, &cluster.materials)).await
    };
    let made = made.await;
    made.and(session.sites.instances()?.end(machine).await)
}
