//! `cluster ssh`.

use cluster_core::{
    model::finding::{Code, Finding, Result},
    spec::Spec,
};
use cluster_onprem_ssh::SshConnector;
use cluster_ops::{commands, session::context::Context};

use crate::{
    forward::{self, Forward},
    output::Console,
    terminal,
};

pub(crate) struct Session<'a> {
    pub(crate) node: Option<&'a str>,
    pub(crate) words: &'a [String],
    pub(crate) forwards: &'a [Forward],
    pub(crate) has_shell: bool,
}

/// Returns the exit status of the command or shell.
pub(crate) async fn run(
    context: &Context<'_>,
    connector: &SshConnector,
    spec: &Spec,
    console: &Console,
    session: Session<'_>,
) -> Result<u8> {
    let Session { node, words, forwards, has_shell } = session;
    let command = match words {
        [] => None,
        [line] => Some(line.clone()),
        _ => Some(
            shlex::try_join(words.iter().map(String::as_str))
                .map_err(|error| Finding::error(Code::Usage, error.to_string()))?,
        ),
    };
    let login = commands::login::login(context, spec, node).await?;
    let on_host = |finding: Finding| finding.on(node.unwrap_or(login.host.as_str()));
    // Any questions are asked now, while the terminal still edits lines.
    context.connector.connect(&login).await.map_err(on_host)?;

    let mut relays = Vec::new();
    for Forward { local_port, host, port } in forwards {
        let (listener, login) = (forward::listen(Some(*local_port)).await?, &login);
        console.note(&format!(
            "Port {} of this machine is forwarded to {host}:{port} on the node.",
            forward::port_of(&listener)
        ));
        let open = async move || connector.tunnel(login, host, *port).await;
        relays.push(async move { forward::relay(&listener, console, open).await });
    }
    let relays = async {
        futures::future::join_all(relays).await;
        std::future::pending().await
    };
    let work = async {
        if has_shell {
            // A command gets a terminal too, so that Ctrl-C reaches it and `srun --pty` works.
            return terminal::lend(async |it| {
                connector.session(&login, command.as_deref(), it).await
            })
            .await;
        }
        // It ends only with the connection.
        let mut idle = connector.stream(&login, "cat").await?;
        tokio::select! {
            _ = tokio::signal::ctrl_c() => Ok(0),
            () = forward::await_end(&mut idle) => Err(Finding::error(Code::HostUnreachable, "the connection was lost")),
        }
    };
    tokio::select! {
        status = work => status.map_err(on_host),
        never = relays => never,
    }
}
