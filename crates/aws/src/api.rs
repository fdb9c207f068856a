//! The SDK's clients, and the sending of one call. The SDK's own retries are off, because it
//! would repeat a create that has no token.

use std::time::Duration;

use aws_config::{BehaviorVersion, retry::RetryConfig, timeout::TimeoutConfig};
use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
    types::Filter,
};
use backon::{BackoffBuilder, ExponentialBuilder};
use cluster_core::{
    model::finding::{Code, Finding},
    spec::Region,
};

use crate::{
    bill::Clock,
    calls::Call,
    error::{Error, Refusal, Result},
    prices::list_region,
};

/// Throttling is waited out for about five minutes.
const THROTTLED_TRIES: usize = 35;
const UNCLEAR_TRIES: usize = 6;

pub(crate) struct Api {
    pub(crate) region: Region,
    pub(crate) ec2: aws_sdk_ec2::Client,
    pub(crate) efs: aws_sdk_efs::Client,
    pub(crate) fsx: aws_sdk_fsx::Client,
    pub(crate) iam: aws_sdk_iam::Client,
    pub(crate) logs: aws_sdk_cloudwatchlogs::Client,
    pub(crate) pricing: aws_sdk_pricing::Client,
    pub(crate) clock: Clock,
    pub(crate) quotas: aws_sdk_servicequotas::Client,
    /// It has the controller's few rights, and shares them with other processes.
    pub(crate) is_steward: bool,
}

pub(crate) async fn settings(region: Option<&str>) -> aws_config::SdkConfig {
    loader(region).load().await
}

pub(crate) fn loader(region: Option<&str>) -> aws_config::ConfigLoader {
    let timeouts = TimeoutConfig::builder()
        .connect_timeout(Duration::from_secs(10))
        .operation_attempt_timeout(Duration::from_secs(60));
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .retry_config(RetryConfig::disabled())
        .timeout_config(timeouts.build());
    if let Some(region) = region {
        loader = loader.region(aws_config::Region::new(region.to_owned()));
    }
    loader
}

impl Api {
    /// With no `region`, the SDK's own settings decide.
    pub(crate) async fn new(region: Option<&Region>) -> Result<Self> {
        let config = settings(region.map(Region::as_str)).await;
        let region = config.region().and_then(|region| region.as_ref().parse().ok());
        let region = region.ok_or_else(|| {
            Finding::error(Code::Usage, "no region is set")
                .remedy("pass `--region us-east-1` or the like")
        })?;
        let clock = Clock::default();
        let ec2 = aws_sdk_ec2::config::Builder::from(&config).interceptor(clock.clone());
        let pricing = aws_sdk_pricing::config::Builder::from(&config)
            .region(aws_config::Region::new(list_region(&region)));
        Ok(Self {
            region,
            clock,
            ec2: aws_sdk_ec2::Client::from_conf(ec2.build()),
            pricing: aws_sdk_pricing::Client::from_conf(pricing.build()),
            efs: aws_sdk_efs::Client::new(&config),
            fsx: aws_sdk_fsx::Client::new(&config),
            iam: aws_sdk_iam::Client::new(&config),
            logs: aws_sdk_cloudwatchlogs::Client::new(&config),
            is_steward: false,
            quotas: aws_sdk_servicequotas::Client::new(&config),
        })
    }
}

/// The second field of an ARN.
pub(crate) fn partition(region: &Region) -> &'static str {
    match region.as_str() {
        name if name.starts_with("cn-") => "aws-cn",
        name if name.starts_with("us-gov-") => "aws-us-gov",
        _ => "aws",
    }
}

pub(crate) async fn send<T, E, F>(call: Call, request: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = std::result::Result<T, SdkError<E, HttpResponse>>>,
    E: ProvideErrorMetadata + std::error::Error + 'static,
{
    let mut delays = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(8))
        .with_max_times(THROTTLED_TRIES)
        .with_jitter()
        .build();
    let mut unclear = 0;
    loop {
        tracing::debug!(action = call.action());
        let refusal = match Box::pin(request()).await {
            Ok(reply) => return Ok(reply),
            Err(error) => Refusal::new(call, &error),
        };
        tracing::debug!(?refusal);
        unclear += usize::from(refusal.is_unclear());
        let again = refusal.is_throttling()
            || (refusal.is_unclear() && !call.duplicates() && unclear < UNCLEAR_TRIES);
        match delays.next().filter(|_| again) {
            Some(delay) => tokio::time::sleep(delay).await,
            None => return Err(Error::Aws(refusal)),
        }
    }
}

/// Sends a request, as a future.
macro_rules! call {
    ($call:ident, $request:expr) => {{
        let request = $request;
        $crate::api::send($crate::calls::Call::$call, move || request.clone().send())
    }};
}

/// The same, for a change whose reply tells nothing.
macro_rules! order {
    ($call:ident, $request:expr) => {
        futures::TryFutureExt::map_ok($crate::api::call!($call, $request), drop)
    };
}

/// The `$items` of every page. A page can be empty and not be the last.
macro_rules! pages {
    ($call:ident, $request:expr, $items:ident) => {
        $crate::api::pages!($call, $request, $items, next_token => set_next_token)
    };
    ($call:ident, $request:expr, $items:ident, $next:ident => $set:ident) => {{
        let request = $request;
        async move {
            let (mut items, mut token) = (Vec::new(), None);
            loop {
                let page = $crate::api::call!($call, request.clone().$set(token)).await?;
                items.extend_from_slice(page.$items());
                token = page.$next.filter(|token| !token.is_empty());
                if token.is_none() {
                    return $crate::error::Result::Ok(items);
                }
            }
        }
    }};
}
pub(crate) use {call, order, pages};

/// Unlike a list of ids, a filter is no error when one of them is gone.
pub(crate) fn filter<T: ToString>(name: &str, values: impl IntoIterator<Item = T>) -> Filter {
    let values = values.into_iter().map(|value| value.to_string());
    Filter::builder().name(name).set_values(Some(values.collect())).build()
}
