//! The log group that has the cluster's name.

use aws_sdk_cloudwatchlogs::types::LogGroup;

use crate::{prelude::*, resources::log_group_name};

/// With whether it is ours. Whoever ships no logs need not be allowed to look.
pub(super) async fn log_group(
    api: &Api,
    cluster: &ClusterName,
    is_needed: bool,
) -> Result<Option<(LogGroup, bool)>> {
    if api.is_steward {
        return Ok(None);
    }
    let name = log_group_name(cluster);
    let request = api.logs.describe_log_groups().log_group_name_prefix(&name);
    let found = pages!(DescribeLogGroups, request, log_groups).await;
    let found = unless(found, |why| why.is_denied() && !is_needed)?;
    let Some(group) = found.into_iter().find(|it| it.log_group_name() == Some(&name)) else {
        return Ok(None);
    };
    let arn = group.arn().unwrap_or_default().trim_end_matches(":*");
    let reply = call!(ListTagsForResource, api.logs.list_tags_for_resource().resource_arn(arn));
    let is_ours = match reply.await {
        Ok(reply) => {
            reply.tags().and_then(|it| it.get(tags::NAME)).is_some_and(|it| it == cluster.as_str())
        }
        // Then only the config can tell.
        Err(error) if error.is(Refusal::is_denied) => is_needed,
        Err(error) if error.is(Refusal::is_not_found) => return Ok(None),
        Err(error) => return Err(error),
    };
    Ok(Some((group, is_ours)))
}
