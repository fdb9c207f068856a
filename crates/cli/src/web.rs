//! `web`: the terminal's side of the page.

use cluster_core::{
    model::{finding::Result, names::ClusterName},
    spec::{Route, Spec},
};
use cluster_ops::{
    commands::viewer::Viewer,
    session::{
        context::Context,
        report::{Outcome, Report},
    },
};
use cluster_web::{Addresses, Launcher, Settings};
use secrecy::ExposeSecret;
use serde_json::{Value, json};

use crate::{
    journal::{self, Journal},
    output::{Console, printable},
};

const MOST_RUNS: usize = 100;

#[derive(clap::Args)]
pub(crate) struct Flags {
    /// The port to listen on, at 127.0.0.1 [default: any free port]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Only print the address, and open no browser
    #[arg(long)]
    no_open: bool,
    /// Let the page cancel, hold and release jobs, and drain and resume nodes
    #[arg(long)]
    allow_changes: bool,
}

struct Terminal<'a> {
    console: &'a Console,
    flags: &'a Flags,
    cluster: &'a ClusterName,
    /// This machine is one of the cluster's, and so is unlikely to have a browser.
    is_in_cluster: bool,
}

/// Serves the page until Ctrl-C.
pub(crate) async fn run(
    context: &Context<'_>,
    spec: &Spec,
    flags: &Flags,
    console: &Console,
) -> Result<u8> {
    let settings = Settings { port: flags.port, allows_changes: flags.allow_changes };
    let is_in_cluster = spec.ssh.hosts.first().is_some_and(|it| it.login.route() == Route::Local);
    let terminal = Terminal { console, flags, cluster: &spec.name, is_in_cluster };
    tokio::select! {
        served = cluster_web::serve(context, spec, &settings, &terminal) => served.map(|()| 0),
        _ = tokio::signal::ctrl_c() => Ok(0),
    }
}

impl Launcher for Terminal<'_> {
    fn announce(&self, addresses: &Addresses, viewer: &Viewer) {
        let url = addresses.lasting.expose_secret();
        self.console
            .show_result(url, &json!({ "outcome": Outcome::Done, "findings": [], "url": url }));
        let rights = if self.flags.allow_changes { "see and change" } else { "see" };
        self.console.note(&format!(
            "Anyone who has this address, and can connect to 127.0.0.1 on this machine, can {rights} the same things as {}. Ctrl-C stops the server.",
            printable(&viewer.user)
        ));
        let port = addresses.port;
        if self.is_in_cluster {
            self.console.note(&format!(
                "To open this address on your own machine, first run there: ssh -N -L {port}:127.0.0.1:{port} THIS_HOST"
            ));
        } else if !self.flags.no_open {
            // The address has been printed, for where there is no browser.
            let _ = open::that_detached(addresses.single_use.expose_secret());
        }
    }

    fn runs(&self, run: Option<&str>) -> Result<Value> {
        let mut runs = journal::read(self.cluster, run, run.is_none())?;
        if run.is_some() {
            return Ok(json!(runs.last()));
        }
        runs.iter_mut().for_each(|run| run.events.clear());
        Ok(json!(Vec::from_iter(runs.iter().rev().take(MOST_RUNS))))
    }

    fn begin_change(&self, command: &str) -> Box<dyn FnOnce(&Report) + '_> {
        let command = format!("web: {command}");
        let journal = Journal::begin(self.cluster, &command);
        Box::new(move |report| {
            journal.inspect(|journal| journal.end_with(report));
            let error = report.errors().next();
            let outcome = error.map_or("done", |it| &it.message);
            self.console.note(&printable(&format!("{command}: {outcome}")));
        })
    }
}
