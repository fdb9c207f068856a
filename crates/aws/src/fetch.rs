//! Buckets and objects in S3, and secrets in Secrets Manager, read with the operator's credentials.

use std::{
    sync::OnceLock,
    time::{Duration, SystemTime},
};

use aws_sdk_s3::{
    config::{Builder, Region, http::HttpResponse},
    error::SdkError,
};
use cluster_core::{
    model::finding::Result,
    spec::{self, S3Url, SecretArn, inputs::materials::MAX_FILE_BYTES},
};
use futures::TryFutureExt;
use secrecy::SecretString;

use crate::{
    api::{loader, send, settings},
    calls::Call,
    error,
    prelude::*,
};

/// It is asked when no region is set, and says where the bucket is.
const ANY_REGION: &str = "us-east-1";

/// For what a command can do without.
const SHORT_WAIT: Duration = Duration::from_secs(5);

/// What S3 tells the operator of a bucket.
pub(crate) enum Bucket {
    Missing,
    Closed,
    Open { region: String },
}

fn region_in(reply: &HttpResponse) -> Option<String> {
    reply.headers().get("x-amz-bucket-region").map(str::to_owned)
}

async fn public_client(region: &str) -> aws_sdk_s3::Client {
    aws_sdk_s3::Client::new(&loader(Some(region)).no_credentials().load().await)
}

/// When an object that is open to all was last written.
pub(crate) async fn public_date(bucket: &str, region: &str, key: &str) -> Option<SystemTime> {
    let request = public_client(region).await.head_object().bucket(bucket).key(key);
    let reply = tokio::time::timeout(SHORT_WAIT, Box::pin(request.send())).await.ok()?.ok()?;
    reply.last_modified?.try_into().ok()
}

/// Asks in `region` first.
pub(crate) async fn bucket(name: &str, region: &str) -> error::Result<Bucket> {
    let (mut region, mut may_move) = (region.to_owned(), true);
    loop {
        let client = aws_sdk_s3::Client::new(&settings(Some(&region)).await);
        // The reply to a HEAD has no body, and so no error code.
        let head = || async {
            let error = match client.head_bucket().bucket(name).send().await {
                Ok(_) => return Ok((Bucket::Open { region: region.clone() }, None)),
                Err(error) => error,
            };
            let reply = error.raw_response();
            let moved = reply.and_then(region_in).filter(|it| may_move && *it != region);
            match reply.map(|it| it.status().as_u16()) {
                Some(404) => Ok((Bucket::Missing, None)),
                status if status == Some(403) || moved.is_some() => Ok((Bucket::Closed, moved)),
                _ => Err(error),
            }
        };
        match send(Call::HeadBucket, head).await? {
            (_, Some(moved)) => (region, may_move) = (moved, false),
            (bucket, None) => return Ok(bucket),
        }
    }
}

/// As a rule, only the bucket's owner may.
pub(crate) async fn may_read_notifications(bucket: &str, region: &str) -> error::Result<bool> {
    let client = aws_sdk_s3::Client::new(&settings(Some(region)).await);
    let request = client.get_bucket_notification_configuration().bucket(bucket);
    unless(call!(GetBucketNotification, request).await.map(|_| true), error::Refusal::is_denied)
}

/// Downloads an object that is open to all, with no credentials.
pub(crate) async fn public_object(
    bucket: &str,
    region: &'static str,
    key: &str,
) -> Result<Vec<u8>> {
    let request = public_client(region).await.get_object().bucket(bucket).key(key);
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
    let note_region = |error: &SdkError<_, HttpResponse>| {
        if let Some(region) = error.raw_response().and_then(region_in) {
            drop(elsewhere.set(Region::new(region)));
        }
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

pub async fn secret(arn: &SecretArn) -> Result<SecretString> {
    let client = aws_sdk_secretsmanager::Client::new(&settings(Some(arn.region())).await);
    let reply = call!(GetSecretValue, client.get_secret_value().secret_id(arn.as_str())).await?;
    let binary = || Finding::error(Code::UnfitContent, "the secret is binary, not text");
    reply.secret_string.map(Into::into).ok_or_else(binary)
}
