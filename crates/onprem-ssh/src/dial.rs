//! A stream of bytes to a host's sshd.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    process::Stdio,
    time::{Duration, Instant},
};

use futures::{FutureExt, StreamExt, future::select_ok, stream::FuturesUnordered};
use mdns_sd::{HostnameResolutionEvent, ServiceDaemon};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    process::Command,
};

const MDNS_WAIT_MILLIS: u64 = 4000;
/// An address that does not answer holds the next one up for only this long.
const HEAD_START: Duration = Duration::from_millis(300);
/// sshd refuses connections while it reloads, as it may for the batch of a run that was just killed.
const RELOAD_TIME: Duration = Duration::from_secs(1);

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Stream for T {}

pub(crate) async fn direct(host: &str, port: u16) -> io::Result<(Box<dyn Stream>, IpAddr)> {
    let deadline = Instant::now() + RELOAD_TIME;
    loop {
        match connect(host, port).await {
            Err(error)
                if error.kind() == io::ErrorKind::ConnectionRefused
                    && Instant::now() < deadline =>
            {
                tokio::time::sleep(RELOAD_TIME / 10).await;
            }
            result => return result,
        }
    }
}

async fn connect(host: &str, port: u16) -> io::Result<(Box<dyn Stream>, IpAddr)> {
    let mut addresses = resolve(host).await?;
    addresses.sort_by_key(IpAddr::is_ipv6);
    let attempt = async |(address, turn): (IpAddr, u32)| {
        tokio::time::sleep(HEAD_START * turn).await;
        let stream = TcpStream::connect(SocketAddr::new(address, port)).await?;
        stream.set_nodelay(true)?;
        Ok((Box::new(stream) as Box<dyn Stream>, address))
    };
    let mut attempts: FuturesUnordered<_> = addresses.into_iter().zip(0..).map(attempt).collect();
    let mut first_error = None;
    while let Some(result) = attempts.next().await {
        match result {
            Ok(connected) => return Ok(connected),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(unknown_name))
}

fn unknown_name() -> io::Error {
    io::Error::new(io::ErrorKind::NotFound, "the name is not known")
}

async fn resolve(host: &str) -> io::Result<Vec<IpAddr>> {
    let system = async {
        let found = tokio::net::lookup_host((host, 0)).await.map_err(|_| unknown_name())?;
        Ok(found.map(|address| address.ip()).collect())
    };
    let name = host.trim_end_matches('.').to_lowercase();
    if !name.ends_with(".local") {
        return system.await;
    }
    // Servers and WSL often have no mDNS resolver, and their DNS can take long to say no.
    Ok(select_ok([system.boxed(), multicast(name).boxed()]).await?.0)
}

async fn multicast(name: String) -> io::Result<Vec<IpAddr>> {
    struct Daemon(ServiceDaemon);
    impl Drop for Daemon {
        fn drop(&mut self) {
            let _ = self.0.shutdown();
        }
    }

    // /etc/hosts and a resolver that works get the first word.
    tokio::time::sleep(HEAD_START).await;
    let daemon = Daemon(ServiceDaemon::new().map_err(io::Error::other)?);
    let events = daemon
        .0
        .resolve_hostname(&format!("{name}."), Some(MDNS_WAIT_MILLIS))
        .map_err(io::Error::other)?;
    while let Ok(event) = events.recv_async().await {
        match event {
            HostnameResolutionEvent::AddressesFound(_, found) => {
                // The IPv6 answers are mostly link-local, and the cluster needs IPv4 anyway.
                let addresses: Vec<_> =
                    found.iter().map(|ip| ip.to_ip_addr()).filter(IpAddr::is_ipv4).collect();
                if !addresses.is_empty() {
                    return Ok(addresses);
                }
            }
            HostnameResolutionEvent::SearchTimeout(_) => break,
            _ => {}
        }
    }
    Err(unknown_name())
}

/// For `ProxyCommand`. The command ends when its input closes.
pub(crate) fn through_command(command: &str) -> io::Result<Box<dyn Stream>> {
    let mut child = Command::new("sh")
        .args(["-c", command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let pipes = child.stdout.take().zip(child.stdin.take());
    let (output, input) = pipes.ok_or_else(|| io::Error::other("the ProxyCommand has no pipes"))?;
    Ok(Box::new(tokio::io::join(output, input)))
}
