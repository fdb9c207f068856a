//! The page of `cluster web`, and the server behind it.
//!
//! A request only names a question. One loop for each question asks the cluster, and every tab gets
//! that loop's last answer.

mod answers;
mod assets;
mod changes;
mod connector;
mod guards;
mod questions;
mod reply;
mod routes;
mod tokens;

use cluster_core::model::loss::Loss;
use std::{net::Ipv4Addr, sync::Arc};

use async_trait::async_trait;
use cluster_core::{
    model::{
        event::{Event, Operator},
        finding::{Code, Finding, Result},
    },
    spec::Spec,
};
use cluster_ops::{
    commands::{self, viewer::Viewer},
    session::{context::Context, report::Report},
};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use tokio::{net::TcpListener, sync::mpsc};

use crate::{
    answers::Answers, changes::Order, connector::Reconnecting, questions::Question, tokens::Tokens,
};

/// The changes that may wait for the one that is being made.
const WAITING_CHANGES: usize = 16;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The port on loopback. `None` for any that is free.
    pub port: Option<u16>,
    /// Whether the page may change jobs and nodes.
    pub allows_changes: bool,
}

/// The page's addresses.
pub struct Addresses {
    pub port: u16,
    /// The one to print. It works until the server ends.
    pub lasting: SecretString,
    /// The one for a browser's command line, which other users can read. It works once, within a minute.
    pub single_use: SecretString,
}

/// The program that serves the page, on the machine of the person who runs it.
pub trait Launcher {
    /// Is told once, when the page is ready.
    fn announce(&self, addresses: &Addresses, viewer: &Viewer);

    /// The runs that were made from this machine, the newest first; or the one with the id `run`, with its events.
    fn runs(&self, run: Option<&str>) -> Result<serde_json::Value>;

    /// Notes that a change begins, such as `node drain`. What it returns is given the change's report.
    fn begin_change(&self, command: &str) -> Box<dyn FnOnce(&Report) + '_>;
}

#[derive(Serialize)]
struct Permissions {
    #[serde(flatten)]
    viewer: Viewer,
    allows_changes: bool,
}

struct Server {
    /// The only `Host` that is answered.
    authority: String,
    tokens: Tokens,
    permissions: Permissions,
    answers: Answers,
    orders: mpsc::Sender<Order>,
}

/// The page shows findings by itself, and has asked before it sends a change.
struct PageOperator;

#[async_trait]
impl Operator for PageOperator {
    fn tell(&self, _: Event) {}

    async fn approve(&self, _: &[Loss]) -> Result<()> {
        Ok(())
    }
}

/// Serves the page on loopback. It returns only if it can't begin.
pub async fn serve(
    given: &Context<'_>,
    spec: &Spec,
    settings: &Settings,
    launcher: &dyn Launcher,
) -> Result<()> {
    let (listener, port) = listen(settings.port.unwrap_or(0)).await?;
    // Browsers leave HTTP's own port out.
    let authority = if port == 80 { "127.0.0.1".into() } else { format!("127.0.0.1:{port}") };
    let viewer = commands::viewer::viewer(given, spec).await?;
    let connector = Reconnecting::new(given.connector, viewer.is_admin);
    let mut context = Context::new(given.provider, &connector, &PageOperator);
    (context.fetcher, context.who) = (given.fetcher, given.who.clone());
    context.other_sites.clone_from(&given.other_sites);

    let ((answers, new_questions), (orders, new_orders)) =
        (Answers::new(), mpsc::channel(WAITING_CHANGES));
    let permissions = Permissions { viewer, allows_changes: settings.allows_changes };
    let server =
        Arc::new(Server { authority, tokens: Tokens::new()?, permissions, answers, orders });
    let serving = async {
        // A host that is in no cluster is reported here, and the first screen need not wait.
        if let Some(finding) =
            server.answers.get(Question::Status).await.reply.finding(Code::NoCluster)
        {
            return Err(finding);
        }
        let address = |token: &SecretString| {
            format!("http://{}/#{}", server.authority, token.expose_secret()).into()
        };
        let addresses = Addresses {
            port,
            lasting: address(server.tokens.printed()),
            single_use: address(server.tokens.issue_ticket()),
        };
        launcher.announce(&addresses, &server.permissions.viewer);
        let served = axum::serve(listener, routes::all(server.clone())).await;
        served.map_err(|error| {
            Finding::error(Code::StepFailed, format!("can't serve the page: {error}"))
        })
    };
    tokio::select! {
        served = serving => served,
        () = server.answers.keep_fresh(new_questions, async |it| it.ask(&context, spec, launcher).await) => Ok(()),
        () = changes::carry_out(new_orders, &context, spec, launcher, &server.answers) => Ok(()),
    }
}

/// Returns the listener, and the port that it got.
async fn listen(port: u16) -> Result<(TcpListener, u16)> {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    bound
        .and_then(|listener| listener.local_addr().map(|address| (listener, address.port())))
        .map_err(|error| {
            Finding::error(
                Code::Usage,
                format!("can't listen on port {port} of this machine: {error}"),
            )
            .remedy("choose another port with `--port`")
        })
}
