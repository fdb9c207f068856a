//! Ports of this machine that lead into the cluster.

use std::{net::Ipv4Addr, str::FromStr};

use cluster_core::model::finding::{Code, Finding, Level, Result};
use cluster_onprem_ssh::Stream;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::net::TcpListener;

use crate::output::Console;

/// One `-L` of `ssh`.
#[derive(Clone)]
pub(crate) struct Forward {
    pub(crate) local_port: u16,
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl FromStr for Forward {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let number = |text: &str| text.parse().map_err(|_| format!("`{text}` is not a port"));
        let (local, host, port) = match text.split(':').collect::<Vec<_>>()[..] {
            [port] => (port, "localhost", port),
            [local, port] => (local, "localhost", port),
            [local, host, port] | ["localhost" | "127.0.0.1", local, host, port] => {
                (local, host, port)
            }
            _ => {
                return Err(
                    "write PORT or PORT:HOST:PORT; only this machine can connect to the forwarded port".into()
                );
            }
        };
        Ok(Self { local_port: number(local)?, host: host.into(), port: number(port)? })
    }
}

/// On loopback. With no port, on any that is free.
pub(crate) async fn listen(port: Option<u16>) -> Result<TcpListener> {
    let port = port.unwrap_or(0);
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|error| {
        Finding::error(Code::Usage, format!("can't listen on port {port} of this machine: {error}"))
            .remedy("choose another port")
    })
}

pub(crate) fn port_of(listener: &TcpListener) -> u16 {
    listener.local_addr().map_or(0, |address| address.port())
}

/// Joins each client of `listener` to a stream from `open`. Never returns.
pub(crate) async fn relay(
    listener: &TcpListener,
    console: &Console,
    open: impl AsyncFn() -> Result<Box<dyn Stream>>,
) {
    let join = async |mut client: tokio::net::TcpStream| match open().await {
        Ok(mut stream) => {
            let _ = client.set_nodelay(true);
            // Either side may hang up at any time.
            let _ = tokio::io::copy_bidirectional(&mut client, &mut stream).await;
        }
        Err(mut finding) => {
            finding.level = Level::Warning;
            console.show_finding(&finding);
        }
    };
    let mut clients = FuturesUnordered::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => clients.extend(accepted.map(|(client, _)| join(client))),
            Some(()) = clients.next() => {}
        }
    }
}

pub(crate) async fn await_end(stream: &mut Box<dyn Stream>) {
    let _ = tokio::io::copy(stream, &mut tokio::io::sink()).await;
}
