//! What EC2 can tell of an instance that does not answer.

use aws_sdk_ec2::types::{Instance, InstanceStateName as State};
use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_core::sites::instances::Diagnostics;

use crate::{
    existing::{instances, is_live, state},
    prelude::*,
};

async fn newest(api: &Api, cluster: &ClusterName, node: &NodeName) -> Result<Option<Instance>> {
    let named = instances(api, filter(&format!("tag:{}", tags::NODE), [node])).await?.into_iter();
    Ok(named.filter(|it| it.belongs_to(cluster)).max_by_key(|it| (is_live(it), it.launch_time)))
}

pub(crate) async fn has_ended(api: &Api, cluster: &ClusterName, node: &NodeName) -> Result<bool> {
    let instance = newest(api, cluster, node).await?;
    Ok(instance.is_some_and(|it| !matches!(state(&it), State::Pending | State::Running)))
}

pub(crate) async fn of(api: &Api, cluster: &ClusterName, node: &NodeName) -> Result<Diagnostics> {
    let mut diagnostics = Diagnostics::default();
    let Some(instance) = &newest(api, cluster, node).await? else { return Ok(diagnostics) };
    diagnostics.state = state(instance).to_string();
    diagnostics.reason =
        instance.state_reason().and_then(|it| it.message.clone()).filter(|it| !it.is_empty());
    // Only Nitro has the newest output. Others have what was saved at the last change of state.
    for latest in [true, false] {
        let request = api.ec2.get_console_output().instance_id(instance.id()).latest(latest);
        let output = call!(GetConsoleOutput, request).await.ok().and_then(|reply| reply.output);
        if let Some(bytes) =
            output.and_then(|text| BASE64.decode(text).ok()).filter(|it| !it.is_empty())
        {
            diagnostics.console = String::from_utf8_lossy(&bytes).into_owned();
            break;
        }
    }
    Ok(diagnostics)
}
