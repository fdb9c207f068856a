//! The log group in CloudWatch. Like the volumes, it is data that `down` keeps.

use std::time::SystemTime;

use aws_sdk_cloudwatchlogs::types::InputLogEvent;
use cluster_core::sites::provider::Data;

use super::{Build, Removal};
use crate::prelude::*;

/// One call takes 1 MiB, which these cannot pass together.
const LINES_AT_ONCE: usize = 250;
const LINE_BYTES: usize = 4000;

pub(crate) fn log_group_name(cluster: &ClusterName) -> String {
    format!("/cluster/{cluster}")
}

pub(crate) async fn store_lines(
    api: &Api,
    cluster: &ClusterName,
    stream: &str,
    text: &str,
) -> Result<()> {
    let (group, stream) = (log_group_name(cluster), stream.replace([':', '*'], "_"));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let event = |line: &str| {
        let event = InputLogEvent::builder().message(&line[..line.floor_char_boundary(LINE_BYTES)]);
        event.timestamp(now.try_into().ok()?).build().ok()
    };
    let events: Vec<_> = text.lines().filter(|line| !line.is_empty()).filter_map(event).collect();
    for events in events.chunks(LINES_AT_ONCE) {
        let request = api.logs.put_log_events().log_group_name(&group).log_stream_name(&stream);
        let request = request.set_log_events(Some(events.to_vec()));
        match order!(PutLogEvents, request.clone()).await {
            Err(error) if error.is(Refusal::is_not_found) => {
                let create =
                    api.logs.create_log_stream().log_group_name(&group).log_stream_name(&stream);
                unless(order!(CreateLogStream, create).await, Refusal::is_already_there)?;
                order!(PutLogEvents, request).await?;
            }
            other => other?,
        }
    }
    Ok(())
}

impl Build<'_> {
    pub(super) async fn log_group(&self) -> Result<()> {
        let Some(wanted) = &self.aws.cloudwatch_logs else { return Ok(()) };
        let (logs, name) = (&self.api.logs, log_group_name(&self.spec.name));
        let found = self.existing.log_group.as_ref().or(self.existing.borrowed_log_group.as_ref());
        if found.is_none() {
            let request =
                logs.create_log_group().log_group_name(&name).set_tags(self.tags("logs").map());
            let change = self.change(Action::Create, format!("log group {name}"));
            self.work
                .change(change, self.key_pair_id(), |_| order!(CreateLogGroup, request))
                .await?;
        }
        let days = i32::from(wanted.retention.days());
        if found.and_then(|it| it.retention_in_days()) != Some(days) {
            let request = logs.put_retention_policy().log_group_name(&name).retention_in_days(days);
            let change = self.change(Action::Update, format!("logs' retention, to {days} days"));
            self.work
                .change(change, found.map(drop), |()| order!(PutRetentionPolicy, request))
                .await?;
        }
        Ok(())
    }
}

impl Removal<'_> {
    pub(super) async fn log_group(&self) -> Result<()> {
        let name = log_group_name(self.name);
        if self.data == Data::Delete
            && self.existing.log_group.is_some()
            && !self.keep.contains(&name)
        {
            let request = self.api.logs.delete_log_group().log_group_name(&name);
            let change = self.removal(format!("log group {name}"));
            self.work.change(change, Some(()), |()| order!(DeleteLogGroup, request)).await?;
        }
        Ok(())
    }
}
