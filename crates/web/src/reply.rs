//! A JSON document with its status, ready to be sent to any number of tabs.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::{
    body::Bytes,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use cluster_core::model::finding::{Code, Finding, Policy, Result};
use cluster_ops::session::report::Report;
use serde::Serialize;

#[derive(Clone)]
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    pub(crate) etag: String,
    body: Bytes,
    first_error: Option<Finding>,
}

impl Reply {
    pub(crate) fn new(status: StatusCode, document: &impl Serialize) -> Self {
        let body = Bytes::from(serde_json::to_vec(document).unwrap_or_default());
        let mut hasher = DefaultHasher::new();
        body.hash(&mut hasher);
        Self { status, etag: format!("\"{:x}\"", hasher.finish()), body, first_error: None }
    }

    /// A report with one error, as `--json` would print it.
    pub(crate) fn refusal(status: StatusCode, finding: Finding) -> Self {
        Self { status, ..Self::of_report(&Report::of(vec![finding], &Policy::default())) }
    }

    pub(crate) fn of_report(report: &Report<impl Serialize>) -> Self {
        let first_error = report.errors().next().cloned();
        let status = match first_error.as_ref().map(|it| it.code) {
            _ if report.is_done() => StatusCode::OK,
            Some(Code::Usage | Code::NoHistory) => StatusCode::UNPROCESSABLE_ENTITY,
            _ => StatusCode::BAD_GATEWAY,
        };
        Self { first_error, ..Self::new(status, report) }
    }

    pub(crate) fn of(result: Result<impl Serialize>) -> Self {
        match result {
            Ok(document) => Self::new(StatusCode::OK, &document),
            Err(finding) => Self::of_report(&Report::of(vec![finding], &Policy::default())),
        }
    }

    /// Its first error, if that has `code`.
    pub(crate) fn finding(self, code: Code) -> Option<Finding> {
        self.first_error.filter(|it| it.code == code)
    }
}

impl IntoResponse for Reply {
    fn into_response(self) -> Response {
        let headers = [(header::CONTENT_TYPE, "application/json"), (header::ETAG, &self.etag)];
        (self.status, headers, self.body).into_response()
    }
}
