//! A login to the sshd that a job runs as its owner.

use std::sync::Arc;

use cluster_core::{model::finding::Result, sites::transport::JobAccess};
use russh::{
    client::{self, Handle},
    keys::{PrivateKeyWithHashAlg, decode_secret_key},
};
use secrecy::ExposeSecret;

use crate::{Stream, connection::lost, handshake::Guard, known_hosts::KnownKeys};

/// A connection to a job's own sshd. It carries any number of streams in one step of the job.
pub struct JobSshd(Handle<Guard>);

impl JobSshd {
    /// Logs in over `stream`, which leads to that sshd.
    pub async fn log_in(stream: Box<dyn Stream>, access: &JobAccess) -> Result<Self> {
        let guard = Guard(Arc::new(KnownKeys::only(std::slice::from_ref(&access.host_key))));
        let handle = client::connect_stream(Arc::default(), stream, guard).await;
        let mut handle = handle.map_err(|why| lost(format!("{why:?}")))?;
        let key = decode_secret_key(access.user_key.expose_secret(), None).map_err(lost)?;
        let key = PrivateKeyWithHashAlg::new(Arc::new(key), None);
        match handle
            .authenticate_publickey(access.user.as_str(), key)
            .await
            .map_err(lost)?
            .success()
        {
            true => Ok(Self(handle)),
            false => Err(lost("the job's sshd refused its own key")),
        }
    }

    pub async fn socket(&self, path: &str) -> Result<Box<dyn Stream>> {
        Ok(Box::new(
            self.0.channel_open_direct_streamlocal(path).await.map_err(lost)?.into_stream(),
        ))
    }
}
