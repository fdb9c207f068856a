//! Brings the page's port out of the sandbox.

use std::{
    net::{Ipv4Addr, TcpListener, TcpStream},
    os::fd::OwnedFd,
    process::{Command, ExitCode},
};

use anyhow::{Context, Result};

/// Runs outside the sandbox. What it returns takes the sandbox's process id, and joins the port to the same one in the lab.
pub(crate) fn offer_port(port: u16) -> Result<impl FnOnce(u32)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))
        .with_context(|| format!("can't listen on port {port}; pass `--port`"))?;
    let join = move |client: TcpStream, sandbox: u32| {
        let mut relay = Command::new("nsenter");
        relay
            .arg(format!("--net=/proc/{sandbox}/root/run/netns/lab0"))
            .arg(std::env::current_exe()?);
        relay
            .args(["join", &port.to_string()])
            .stdin(OwnedFd::from(client.try_clone()?))
            .stdout(OwnedFd::from(client))
            .status()
    };
    Ok(move |sandbox| {
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|client| drop(std::thread::spawn(move || join(client, sandbox))))
        });
    })
}

/// Joins the standard streams to a port on loopback.
pub(crate) fn join(port: u16) -> Result<ExitCode> {
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    let mut outward = server.try_clone()?;
    std::thread::spawn(move || {
        let _ = std::io::copy(&mut std::io::stdin(), &mut outward);
        std::process::exit(0);
    });
    // Rust's own standard output would hold back a last line that has no end.
    std::io::copy(
        &mut server,
        &mut std::fs::File::from(
            std::os::fd::AsFd::as_fd(&std::io::stdout()).try_clone_to_owned()?,
        ),
    )?;
    Ok(ExitCode::SUCCESS)
}
