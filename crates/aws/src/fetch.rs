//! Objects in S3 and secrets in Secrets Manager, read with the operator's credentials.

use std::sync::OnceLock;

use aws_sdk_s3::{
    config::{Builder, Region},
    error::SdkError,
};
use cluster_core::{
    finding::{Code, Finding, Result},
    materials::MAX_FILE_BYTES,
    spec::{self, S3Url, SecretArn},
};
use futures::TryFutureExt;
use secrecy::SecretString;

use crate::{
    api::{call, loader, send, settings},
    calls::Call,
};

/// It is asked when no region is set, and says where the bucket is.
const ANY_REGION: &str = "us-east-1";

/// Downloads an object that is open to all, with no credentials.
pub(crate) async fn public_object(
    bucket: &str,
    region: &'static str,
    key: &str,
) -> Result<Vec<u8>> {
    let settings = loader(Some(region)).no_credentials().load().await;
    let request = aws_sdk_s3::Client::new(&settings).get_object().bucket(bucket).key(key);
    let failed =
        |why: String| Finding::error(Code::SourceUnreadable, format!("can't read {key}")).log(&why);
    let reply =
        request.send().await.map_err(|error| failed(error.into_service_error().to_string()))?;
    Ok(reply.body.collect().await.map_err(|error| failed(error.to_string()))?.to_vec())
}

/// Downloads an object from S3. `region` is a guess at the bucket's.
pub async fn object(url: &S3Url, region: Option<&spec::Region>) -> Result<Vec<u8>> {
    let settings = settings(region.map(spec::Region::as_str)).await;
    let (bucket, key) = url.bucket_and_key();
    let elsewhere = OnceLock::new();
    let note_region = |error: &SdkError<_, _>| {
        let reply: Option<&aws_sdk_s3::config::http::HttpResponse> = error.raw_response();
        let region = reply.and_then(|reply| reply.headers().get("x-amz-bucket-region"));
        region.inspect(|region| drop(elsewhere.set(Region::new((*region).to_owned()))));
    };
    let get = async |region: Region| {
        let client = aws_sdk_s3::Client::from_conf(Builder::from(&settings).region(region).build());
        let request = client.get_object().bucket(bucket).key(key);
        send(Call::GetObject, || request.clone().send().inspect_err(note_region)).await
    };
    let first = get(settings.region().cloned().unwrap_or(Region::from_static(ANY_REGION))).await;
    let mut body = match elsewhere.get().filter(|_| first.is_err()) {
        Some(region) => get(region.clone()).await?.body,
        None => first?.body,
    };
    let broken = |error: aws_sdk_s3::primitives::ByteStreamError| {
        Finding::error(Code::CloudFailed, error.to_string())
    };
    let mut bytes = Vec::new();
    while bytes.len() <= MAX_FILE_BYTES
        && let Some(piece) = body.try_next().await.map_err(broken)?
    {
        bytes.extend(piece);
    }
    Ok(bytes)
}

/// Reads a secret from Secrets Manager.
pub async fn secret(arn: &SecretArn) -> Result<SecretString> {
    let client = aws_sdk_secretsmanager::Client::new(&settings(Some(arn.region())).await);
    let reply = call!(GetSecretValue, client.get_secret_value().secret_id(arn.as_str())).await?;
    let binary = || Finding::error(Code::UnfitContent, "the secret is binary, not text");
    reply.secret_string.map(Into::into).ok_or_else(binary)
}
