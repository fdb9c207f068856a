//! The end of a job's output. It is read with its owner's rights, and never with root's.

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use cluster_playbook::slurm::{JobDescription, JobId};
use serde::Serialize;

use super::find;
use crate::{
    prelude::*,
    session::{Session, context::Context, installed::Installed},
};

const MOST_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum JobStream {
    /// That of `--output`.
    Stdout,
    /// That of `--error`, or else the same.
    Stderr,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct JobOutput {
    pub path: String,
    pub host: String,
    pub bytes: u64,
    /// Whether the file has more than `text`.
    pub is_cut: bool,
    /// Its last 64 KiB, with any control codes that they hold.
    pub text: String,
}

/// Reads the end of a batch job's output, on its first node unless the file is on a share.
pub async fn job_output(
    context: &Context<'_>,
    spec: &Spec,
    id: &JobId,
    stream: JobStream,
) -> Result<JobOutput> {
    let session = Session::new(context, spec);
    let controller = session.connect_to_slurm().await?;
    let job = find(&controller, id).await?;
    let errors = job.stderr.as_ref().filter(|_| stream == JobStream::Stderr);
    let Some(path) = errors.or(job.stdout.as_ref()) else {
        return Err(refusal(match job.record.started {
            Some(_) => "this is not a batch job, so its output goes to whoever started it",
            None => "the job has not run, so it has no output",
        }));
    };
    let Some(node) = node_with(&session, &job, path).await else {
        return read(&controller, &job, path).await;
    };
    match session.connect(&node).await {
        Ok(node) => read(&node, &job, path).await,
        // The two may share the directory in a way that the config does not know.
        Err(unreachable) => read(&controller, &job, path).await.map_err(|_| unreachable),
    }
}

/// The node that has the file on a disk of its own. `None` if the controller has it, or no other host is known.
async fn node_with(session: &Session<'_>, job: &JobDescription, path: &str) -> Option<Host> {
    let hosts = session.sites.find(session.spec).await.ok()?.hosts;
    let Installed { record, nodes, .. } =
        Installed::among(session, session.spec, &hosts).await.ok()?;
    let is_shared =
        record.spec().storage.keys().any(|it| std::path::Path::new(path).starts_with(it.as_str()));
    let mut others = nodes.into_iter().skip(1).map(|(_, host)| host);
    others.find(|host| !is_shared && !host.is_off() && Some(host.label()) == job.script_node)
}

fn refusal(message: impl Into<String>) -> Finding {
    Finding::error(Code::Usage, message)
}

async fn read(host: &Remote, job: &JobDescription, path: &str) -> Result<JobOutput> {
    let user = &job.record.user;
    let script = Script::of(calls::job_records::show_output(user, path, MOST_BYTES));
    let answer = host.query("reading a job's output", script).await?;
    let bytes = BASE64.decode(answer.text("output")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let (verdict, text) = text.split_once('\n').unwrap_or_default();
    let bytes: u64 = verdict.parse().map_err(|_| match verdict {
        "root" => refusal("the job belongs to root, and no output is read as root"),
        "not-owner" => refusal(format!("only {user} and the admins can see this job's output")),
        "missing" => refusal(format!("{} has no file {path}", host.label)),
        "denied" => refusal(format!("{user} may not read {path}")),
        "special" => refusal(format!("{path} is not a regular file")),
        _ => refusal(format!("{path} could not be read as {user} within 10 s")),
    })?;
    let is_cut = bytes > MOST_BYTES;
    let text = text
        .split_once('\n')
        .filter(|(_, rest)| is_cut && !rest.is_empty())
        .map_or(text, |(_, rest)| rest);
    Ok(JobOutput { path: path.into(), host: host.label.clone(), bytes, is_cut, text: text.into() })
}
