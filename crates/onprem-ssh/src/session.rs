//! A shell or a command for the operator, as `ssh` would give.

use std::io::ErrorKind;

use cluster_core::model::finding::{Code, Finding, Result};
use russh::ChannelMsg;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    sync::watch,
};

use crate::{
    Transfer,
    connection::{Connection, lost},
};

/// What `ssh` exits with when a signal ended the command.
const KILLED: u8 = 255;

/// The operator's terminal, which the caller has put in raw mode.
pub struct Terminal {
    pub kind: String,
    pub size: watch::Receiver<WindowSize>,
}

#[derive(Clone, Copy, Debug)]
pub struct WindowSize {
    pub columns: u16,
    pub rows: u16,
}

pub(crate) async fn run(
    connection: &Connection,
    command: Option<&str>,
    terminal: Option<Terminal>,
    Transfer { input, stdout, stderr }: &mut Transfer,
) -> Result<u8> {
    let (channel, _permit) = connection.open_session().await?;
    let (mut from_host, to_host) = channel.split();
    if let Some(Terminal { kind, size }) = &terminal {
        let WindowSize { columns, rows } = *size.borrow();
        to_host
            .request_pty(false, kind, columns.into(), rows.into(), 0, 0, &[])
            .await
            .map_err(lost)?;
    }
    match command {
        Some(command) => to_host.exec(true, command).await.map_err(lost)?,
        None => to_host.request_shell(true).await.map_err(lost)?,
    }

    // Errors on the way out need no handling: the output side sees the channel end.
    let input = async {
        while let Some(bytes) = input.next().await {
            if to_host.data(bytes.as_slice()).await.is_err() {
                return;
            }
        }
        let _ = to_host.eof().await;
    };
    let resizes = async {
        let Some(Terminal { mut size, .. }) = terminal else { return };
        while size.changed().await.is_ok() {
            let WindowSize { columns, rows } = *size.borrow();
            let _ = to_host.window_change(columns.into(), rows.into(), 0, 0).await;
        }
    };
    let feed = async {
        tokio::join!(input, resizes);
        std::future::pending().await
    };
    let output = async {
        let mut status = None;
        while let Some(message) = from_host.wait().await {
            let delivered = match message {
                ChannelMsg::Data { data } => print(tokio::io::stdout(), &stdout.pass(&data)).await,
                ChannelMsg::ExtendedData { data, .. } => {
                    print(tokio::io::stderr(), &stderr.pass(&data)).await
                }
                ChannelMsg::ExitStatus { exit_status } => {
                    status = Some(u8::try_from(exit_status).unwrap_or(KILLED));
                    Ok(true)
                }
                ChannelMsg::ExitSignal { .. } | ChannelMsg::Failure => return Ok(KILLED),
                ChannelMsg::Close => break,
                _ => Ok(true),
            };
            if !delivered? {
                return Ok(KILLED);
            }
        }
        print(tokio::io::stdout(), &stdout.rest()).await?;
        print(tokio::io::stderr(), &stderr.rest()).await?;
        status.ok_or_else(|| lost("the host stopped answering"))
    };
    tokio::select! {
        status = output => status,
        never = feed => never,
    }
}

/// Returns whether anyone still reads, which nobody does after `| head`.
pub async fn print(mut stream: impl AsyncWrite + Unpin, bytes: &[u8]) -> Result<bool> {
    match stream.write_all(bytes).await.and(stream.flush().await) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Finding::error(
            Code::OutputFailed,
            format!("can't write the command's output: {error}"),
        )),
    }
}
