//! Writes to S3 what a link has not exported yet.
//!
//! Automatic export works through a queue, and FSx's API does not show its length. An export task
//! does say when it is done, but can't run beside automatic export. Each run begins a task of its
//! own, since files may have been written after an earlier one.

use aws_sdk_fsx::types::{
    CompletionReport, DataRepositoryLifecycle, DataRepositoryTask, DataRepositoryTaskFilter,
    DataRepositoryTaskFilterName, DataRepositoryTaskLifecycle, DataRepositoryTaskType,
    FileSystemLifecycle,
};

use super::{fsx_token, links::switch};
use crate::{error::Error, existing::Lustre, prelude::*, s3_link::Link, tags::Tags, work::Work};

pub(super) struct Export<'a> {
    pub(super) api: &'a Api,
    pub(super) work: &'a Work<'a>,
    pub(super) cluster: &'a ClusterName,
    pub(super) found: &'a Lustre,
}

enum Outcome {
    UnderWay,
    Done,
    Failed(String),
}

fn is_active(task: &DataRepositoryTask) -> bool {
    use DataRepositoryTaskLifecycle::{Canceling, Executing, Pending};
    matches!(task.lifecycle(), Some(Pending | Executing | Canceling))
}

/// How many files are exported, have failed, and are there in all.
fn counts(task: &DataRepositoryTask) -> [i64; 3] {
    let counts = task.status().map(|it| [it.succeeded_count, it.failed_count, it.total_count]);
    counts.unwrap_or_default().map(Option::unwrap_or_default)
}

fn outcome(task: &DataRepositoryTask) -> Outcome {
    let [_, failed, total] = counts(task);
    if is_active(task) {
        return Outcome::UnderWay;
    } else if task.lifecycle() == Some(&DataRepositoryTaskLifecycle::Succeeded) && failed == 0 {
        return Outcome::Done;
    }
    Outcome::Failed(format!(
        "{} is {}, and {failed} of {total} files have failed\n{}",
        task.task_id().unwrap_or_default(),
        task.lifecycle().map_or("over", |it| it.as_str()),
        task.failure_details().and_then(|it| it.message()).unwrap_or_default()
    ))
}

fn deletion_by_hand(link: &Link) -> String {
    format!(
        "`aws fsx delete-data-repository-association --association-id {} --no-delete-data-in-file-system`",
        link.id()
    )
}

impl Export<'_> {
    /// Whether S3 has all the files of `links`.
    pub(super) async fn before_deleting<'l>(
        &self,
        links: impl IntoIterator<Item = &'l Link>,
    ) -> Result<bool> {
        // What has failed for good can export nothing.
        let can_export = |link: &&Link| {
            link.exports()
                && !link.is(DataRepositoryLifecycle::Deleting)
                && !link.is(DataRepositoryLifecycle::Failed)
                && !self.found.is(FileSystemLifecycle::Failed)
        };
        let links: Vec<_> = links.into_iter().filter(can_export).collect();
        let foreign = links.iter().find(|it| !it.belongs_to(self.cluster));
        if let Some(link) = foreign.filter(|_| !self.work.is_dry()) {
            let message = format!(
                "the file system is kept, because a link that `cluster` did not make may still be exporting {}",
                self.subject(link)
            );
            let remedy = format!(
                "once the link's AgeOfOldestQueuedMessage in CloudWatch is 0, run {}, and then the command again",
                deletion_by_hand(link)
            );
            return Err(Finding::error(Code::CloudFailed, message).remedy(remedy).into());
        }
        let mut is_paused = true;
        for link in &links {
            is_paused &= self.pause(link).await?;
        }
        if !is_paused && !self.work.is_dry() {
            return Ok(false);
        }
        for link in links {
            match self.run_task(link).await? {
                Outcome::Done => {}
                Outcome::UnderWay if self.work.is_dry() => {}
                Outcome::UnderWay => return Ok(false),
                Outcome::Failed(why) => return Err(self.failure(link, &why).into()),
            }
        }
        Ok(true)
    }

    /// Exports what was written while automatic export was off. Returns whether that can go on again.
    pub(super) async fn catch_up(&self, link: &Link) -> Result<bool> {
        if self.work.has_given_up(link.id()) {
            return Ok(true);
        }
        let outcome = self.run_task(link).await?;
        if let Outcome::Failed(why) = &outcome {
            let message = format!(
                "files that were written while automatic export was off may be missing from the export of {}",
                self.subject(link)
            );
            let remedy = "check the bucket's policy; a file is exported when it next changes";
            self.work.give_up(
                link.id(),
                Finding::warning(Code::CloudFailed, message).log(why).remedy(remedy),
            );
        }
        Ok(!matches!(outcome, Outcome::UnderWay))
    }

    fn subject(&self, link: &Link) -> String {
        let directory = format!("{}/{}", self.found.share(), link.directory());
        format!("{} to {}", directory.trim_end_matches('/'), link.url())
    }

    fn failure(&self, link: &Link, why: &str) -> Finding {
        let message = format!(
            "the export of {} has failed, so the file system and its links are kept",
            self.subject(link)
        );
        Finding::error(Code::CloudFailed, message).log(why).remedy(format!(
            "check that the bucket exists and that its policy lets FSx write, then run the command again; \
             an export task with a report, in the FSx console, names the files. \
             To keep the link, run `cluster up` with it in the config, which turns automatic export on again. \
             To go on without these files in S3, first run {}",
            deletion_by_hand(link)
        ))
    }

    /// Whether automatic export is off.
    async fn pause(&self, link: &Link) -> Result<bool> {
        if !link.is_at_rest() {
            self.work.wait_long_for(&format!("link to {}, which takes minutes", link.url()));
            return Ok(false);
        } else if !link.auto_exports() {
            return Ok(true);
        }
        if link.tag(crate::tags::EXPORTS).is_some() || self.work.is_dry() {
            switch(self.api, self.work, self.found, link, (link.auto_imports(), false)).await?;
        } else {
            // Version 0.2.0 made it. Without the tag, a later run would not know that it exports.
            let request = self
                .api
                .fsx
                .tag_resource()
                .set_tags(Tags::none().with(crate::tags::EXPORTS, "yes").fsx());
            let change =
                Change::new(self.found.share(), Action::Update, format!("link to {}", link.url()));
            let tag = |arn| order!(TagLustre, request.resource_arn(arn));
            self.work.change(change, link.0.resource_arn(), tag).await?;
        }
        Ok(false)
    }

    async fn run_task(&self, link: &Link) -> Result<Outcome> {
        let tasks = if self.work.is_dry() { Vec::new() } else { self.tasks().await? };
        let begun = self.work.memory().exports.get(link.id()).cloned();
        if let Some(task) = tasks.iter().find(|it| begun.is_some() && it.task_id == begun) {
            if is_active(task) {
                let ([done, _, total], subject) = (counts(task), self.subject(link));
                self.work.wait_counting(format!("export of {subject} ({done} of {total} files)"));
            }
            return Ok(outcome(task));
        }
        // A file system runs one task at a time.
        if let Some(task) = tasks.iter().find(|it| is_active(it)) {
            let ([done, _, total], share) = (counts(task), self.found.share());
            self.work.wait_counting(format!("earlier task of {share} ({done} of {total} files)"));
            return Ok(Outcome::UnderWay);
        }
        let change =
            Change::new(self.found.share(), Action::Start, format!("export to {}", link.url()));
        match self.work.change(change, Some(link.id()), |_| self.begin_task(link)).await {
            Err(Error::Aws(why)) if why.code == "BadRequest" => Ok(Outcome::Failed(why.message)),
            sent => sent.map(|()| Outcome::UnderWay),
        }
    }

    async fn tasks(&self) -> Result<Vec<DataRepositoryTask>> {
        let which = DataRepositoryTaskFilter::builder()
            .name(DataRepositoryTaskFilterName::FileSystemId)
            .values(self.found.about.id());
        let request = self.api.fsx.describe_data_repository_tasks().filters(which.build());
        pages!(DescribeDataRepositoryTasks, request, data_repository_tasks).await
    }

    async fn begin_task(&self, link: &Link) -> Result<()> {
        let directory = link.directory();
        let ours = link.pairs().filter(|(key, _)| [tags::NAME, tags::ID].contains(key));
        let request = self
            .api
            .fsx
            .create_data_repository_task()
            .client_request_token(fsx_token(&[link.id(), &self.work.salt()?]))
            .r#type(DataRepositoryTaskType::Export)
            .file_system_id(self.found.about.id())
            .set_paths((!directory.is_empty()).then(|| vec![directory.to_owned()]))
            .report(CompletionReport::builder().enabled(false).build())
            .set_tags(ours.fold(Tags::none(), |tags, (key, value)| tags.with(key, value)).fsx());
        let task = call!(CreateDataRepositoryTask, request).await?.data_repository_task;
        self.work
            .memory()
            .exports
            .extend(task.and_then(|it| Some((link.id().to_owned(), it.task_id?))));
        Ok(())
    }
}
