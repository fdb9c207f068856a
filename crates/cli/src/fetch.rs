//! Downloads for the config.

use std::{error::Error, time::Duration};

use async_trait::async_trait;
use cluster_core::{
    model::finding::{Code, Finding, Result},
    spec::{
        HttpsUrl, Region, S3Url, SecretArn,
        inputs::materials::{Fetcher, MAX_FILE_BYTES},
    },
};
use secrecy::SecretString;

use crate::backend;

pub(crate) struct Downloads {
    pub(crate) region: Option<Region>,
}

#[async_trait]
impl Fetcher for Downloads {
    async fn https(&self, url: &HttpsUrl) -> Result<Vec<u8>> {
        download(url).await.map_err(|error| {
            // The URL may hold a token.
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn Error), |error| (*error).source());
            let cause = causes.last().map(ToString::to_string).unwrap_or_default();
            Finding::error(Code::DownloadFailed, cause)
                .remedy("this machine downloads the file: check that the URL is right, and opens here with no login")
        })
    }

    async fn s3(&self, url: &S3Url) -> Result<Vec<u8>> {
        backend::object(url, self.region.as_ref()).await
    }

    async fn secret(&self, arn: &SecretArn) -> Result<SecretString> {
        backend::secret(arn).await
    }
}

async fn download(url: &HttpsUrl) -> reqwest::Result<Vec<u8>> {
    // What comes back runs as root, so no redirect may leave TLS.
    let client = reqwest::Client::builder()
        .https_only(true)
        .user_agent(concat!("cluster/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(120))
        .build()?;
    let mut reply = client.get(url.as_str()).send().await?.error_for_status()?;
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_FILE_BYTES
        && let Some(piece) = reply.chunk().await?
    {
        bytes.extend(piece);
    }
    Ok(bytes)
}
