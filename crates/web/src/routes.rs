//! The server's paths. docs/web.md lists them.

use std::{str::FromStr, sync::Arc};

use axum::{
    Json, Router,
    extract::{FromRequestParts, Path, Query, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{get, post},
};
use cluster_core::model::finding::{Code, Finding};
use cluster_ops::{
    commands::jobs::{change::JobChange, output::JobStream},
    session::logs::log_services,
};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::oneshot;

use crate::{Server, assets, changes::Change, guards, questions::Question, reply::Reply};

const MOST_DAYS: u16 = 366;
const LONGEST_REASON: usize = 200;

/// A request's reply, or the reason why it was refused.
type Handled = Result<Response, Box<Reply>>;

pub(crate) fn all(server: Arc<Server>) -> Router {
    let fixed = |question: Question| get(async move |tab: Tab| tab.ask(question).await);
    let data = Router::new()
        .route("/session", get(async |tab: Tab| Reply::of(Ok(&tab.server.permissions))))
        .route("/status", fixed(Question::Status))
        .route("/jobs", fixed(Question::QueuedJobs))
        .route("/ended-jobs", fixed(Question::EndedJobs))
        .route(
            "/jobs/{id}",
            get(async |tab: Tab, Path(id): Path<String>| tab.ask(Question::Job(parse(&id)?)).await),
        )
        .route("/jobs/{id}/{part}", get(part_of_job).post(change_job))
        .route("/nodes/{name}/logs/{service}", get(log))
        .route("/nodes/{name}/drain", post(drain))
        .route(
            "/nodes/{name}/resume",
            post(async |tab: Tab, Path(name): Path<String>| {
                tab.order(Change::Resume(parse(&name)?)).await
            }),
        )
        .route("/usage", get(usage))
        .route("/usage/disk", fixed(Question::DiskUsage))
        .route("/cost", get(cost))
        .route("/doctor", fixed(Question::Doctor).post(examine_again))
        .route("/config", fixed(Question::Config(None)))
        .route("/revisions", fixed(Question::Revisions))
        .route(
            "/revisions/{number}",
            get(async |tab: Tab, Path(number): Path<u64>| {
                tab.ask(Question::Config(Some(number))).await
            }),
        )
        .route("/runs", fixed(Question::Runs(None)))
        .route(
            "/runs/{id}",
            get(async |tab: Tab, Path(id): Path<String>| tab.ask(Question::Runs(Some(id))).await),
        )
        .fallback(async || unknown_path().into_response())
        .layer(from_fn_with_state(server.clone(), guards::with_token));
    Router::new()
        .route("/api/token", post(exchange_ticket))
        .nest("/api", data)
        .fallback(get(assets::serve))
        .layer(from_fn_with_state(server.clone(), guards::own_site_only))
        .with_state(server)
}

struct Tab {
    server: Arc<Server>,
    /// The `ETag` of the answer that it has.
    known: Option<String>,
}

impl FromRequestParts<Arc<Server>> for Tab {
    type Rejection = std::convert::Infallible;

    async fn from_request_parts(
        parts: &mut Parts,
        server: &Arc<Server>,
    ) -> Result<Self, Self::Rejection> {
        let known = parts.headers.get(header::IF_NONE_MATCH).and_then(|it| it.to_str().ok());
        Ok(Self { server: server.clone(), known: known.map(String::from) })
    }
}

impl Tab {
    async fn ask(self, question: Question) -> Handled {
        let viewer = &self.server.permissions.viewer;
        if question.is_for_admins() && !viewer.is_admin {
            let message =
                format!("this is for admins, and {} has no sudo on the controller", viewer.user);
            return Err(guards::forbidden(message, "ask an admin").into());
        }
        let answer = self.server.answers.get(question).await;
        let age = [(header::AGE, answer.given_at.elapsed().as_secs().to_string())];
        Ok(
            match answer.reply.status.is_success()
                && self.known.as_ref() == Some(&answer.reply.etag)
            {
                true => (StatusCode::NOT_MODIFIED, age).into_response(),
                false => (age, answer.reply).into_response(),
            },
        )
    }

    async fn order(self, change: Change) -> Handled {
        if !self.server.permissions.allows_changes {
            return Err(guards::forbidden(
                "this page is read-only",
                "to allow changes, run `cluster web --allow-changes`",
            )
            .into());
        }
        let busy = || refusal(StatusCode::TOO_MANY_REQUESTS, "too many changes are waiting");
        let (sender, reply) = oneshot::channel();
        self.server.orders.try_send((change, sender)).map_err(|_| busy())?;
        Ok(reply.await.map_err(|_| busy())?.into_response())
    }
}

impl IntoResponse for Box<Reply> {
    fn into_response(self) -> Response {
        (*self).into_response()
    }
}

fn refusal(status: StatusCode, message: impl Into<String>) -> Box<Reply> {
    Reply::refusal(status, Finding::error(Code::Usage, message)).into()
}

fn unknown_path() -> Box<Reply> {
    refusal(StatusCode::NOT_FOUND, "there is no such path")
}

fn parse<T: FromStr<Err = String>>(text: &str) -> Result<T, Box<Reply>> {
    text.parse().map_err(|why: String| refusal(StatusCode::BAD_REQUEST, why))
}

async fn exchange_ticket(State(server): State<Arc<Server>>, headers: HeaderMap) -> Reply {
    let token = server.tokens.exchange(guards::bearer(&headers));
    token.map_or_else(guards::unauthorized, |it| {
        Reply::of(Ok(json!({ "token": it.expose_secret() })))
    })
}

async fn part_of_job(tab: Tab, Path((id, part)): Path<(String, String)>) -> Handled {
    let id = parse(&id)?;
    tab.ask(match part.as_str() {
        "gpus" => Question::GpuUse(id),
        "stdout" => Question::Output(id, JobStream::Stdout),
        "stderr" => Question::Output(id, JobStream::Stderr),
        _ => return Err(unknown_path()),
    })
    .await
}

async fn change_job(tab: Tab, Path((id, verb)): Path<(String, String)>) -> Handled {
    let change = match verb.as_str() {
        "cancel" => JobChange::Cancel,
        "hold" => JobChange::Hold,
        "release" => JobChange::Release,
        _ => return Err(unknown_path()),
    };
    tab.order(Change::Job(parse(&id)?, change)).await
}

async fn log(tab: Tab, Path((name, service)): Path<(String, String)>) -> Handled {
    let service = log_services().find(|it| *it == service).ok_or_else(unknown_path)?;
    tab.ask(Question::Log(parse(&name)?, service)).await
}

#[derive(Deserialize)]
struct Drain {
    reason: Option<String>,
}

async fn drain(tab: Tab, Path(name): Path<String>, body: Option<Json<Drain>>) -> Handled {
    let reason = body.and_then(|it| it.0.reason).filter(|it| !it.trim().is_empty());
    if reason.as_ref().is_some_and(|it| it.chars().count() > LONGEST_REASON) {
        return Err(refusal(
            StatusCode::BAD_REQUEST,
            format!("a reason can have at most {LONGEST_REASON} characters"),
        ));
    }
    tab.order(Change::Drain(parse(&name)?, reason)).await
}

#[derive(Deserialize)]
struct Usage {
    by: Option<String>,
    days: Option<u16>,
}

async fn usage(tab: Tab, Query(Usage { by, days }): Query<Usage>) -> Handled {
    let days = Some(days.unwrap_or(30)).filter(|it| (1..=MOST_DAYS).contains(it));
    let days = days.ok_or_else(|| {
        refusal(StatusCode::BAD_REQUEST, format!("`days` must be from 1 to {MOST_DAYS}"))
    })?;
    tab.ask(Question::Usage(parse(by.as_deref().unwrap_or("user"))?, days)).await
}

#[derive(Deserialize)]
struct Cost {
    by: Option<String>,
    month: Option<String>,
}

async fn cost(tab: Tab, Query(Cost { by, month }): Query<Cost>) -> Handled {
    let month = month.filter(|it| !it.is_empty()).map(|it| parse(&it)).transpose()?;
    tab.ask(Question::Cost(parse(by.as_deref().unwrap_or("user"))?, month)).await
}

async fn examine_again(tab: Tab) -> Handled {
    tab.server.answers.renew(|it| *it == Question::Doctor);
    tab.ask(Question::Doctor).await
}
