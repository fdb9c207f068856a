//! What keeps other sites and other users of this machine out. This process can be root on every node.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use cluster_core::model::finding::{Code, Finding};

use crate::{Server, reply::Reply};

/// Only the page's own files run, and no script can turn text into markup.
const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const HEADERS: [(&str, &str); 7] = [
    ("content-security-policy", CONTENT_POLICY),
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, browsers would send `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

pub(crate) fn forbidden(message: impl Into<String>, remedy: &str) -> Reply {
    Reply::refusal(StatusCode::FORBIDDEN, Finding::error(Code::Usage, message).remedy(remedy))
}

pub(crate) fn unauthorized() -> Reply {
    let finding = Finding::error(
        Code::Usage,
        "the token in the address is missing, or is not this run's token",
    )
    .remedy("open the whole address that `cluster web` printed");
    Reply::refusal(StatusCode::UNAUTHORIZED, finding)
}

pub(crate) fn bearer(headers: &HeaderMap) -> &str {
    let value = headers.get(header::AUTHORIZATION).and_then(|it| it.to_str().ok());
    value.and_then(|it| it.strip_prefix("Bearer ")).unwrap_or_default()
}

/// For every route.
pub(crate) async fn own_site_only(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match refusal_of_other_site(&request, &server.authority) {
        Some(refusal) => refusal.into_response(),
        None => next.run(request).await,
    };
    let headers = HEADERS
        .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
    response.headers_mut().extend(headers);
    response
}

/// A site that has pointed its own name at loopback sends that name as `Host`.
fn refusal_of_other_site(request: &Request, authority: &str) -> Option<Reply> {
    let origin = format!("http://{authority}");
    let is_only = |name, value: &str| request.headers().get_all(name).iter().eq([value]);
    let only_reads = [Method::GET, Method::HEAD].contains(request.method());
    let needs_origin = !only_reads || request.headers().contains_key(header::ORIGIN);
    let remedy = "open the address that `cluster web` printed; a forwarded port needs the same number at both ends";
    if !is_only(header::HOST, authority) {
        return Some(forbidden(format!("this server answers only as {authority}"), remedy));
    }
    (needs_origin && !is_only(header::ORIGIN, &origin))
        .then(|| forbidden(format!("the request's `Origin` is not {origin}"), remedy))
}

/// For all data. The token is no cookie, since every port of this machine would get that.
pub(crate) async fn with_token(
    State(server): State<Arc<Server>>,
    request: Request,
    next: Next,
) -> Response {
    match server.tokens.admits(bearer(request.headers())) {
        true => next.run(request).await,
        false => unauthorized().into_response(),
    }
}
