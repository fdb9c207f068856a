//! What AWS's refusals mean: whether to try again, and what to tell the user.

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use cluster_core::model::finding::{Code, Finding};

use crate::calls::Call;

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Debug)]
pub(crate) enum Error {
    Aws(Refusal),
    Other(Finding),
}

#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) call: Call,
    /// AWS's, or one of the three below.
    pub(crate) code: String,
    pub(crate) message: String,
    is_server_error: bool,
}

const NO_CREDENTIALS: &str = "NoCredentials";
const NO_REPLY: &str = "NoReply";
const NOT_SENT: &str = "NotSent";

const THROTTLING: &[&str] =
    &["RequestLimitExceeded", "Throttling", "ThrottlingException", "TooManyRequests"];
const CAPACITY: &[&str] = &[
    "ReservationCapacityExceeded",
    "Server.SpotInstanceTermination",
    "SpotMaxPriceTooLow",
    "Unsupported",
    "UnfulfillableCapacity",
    "UnsupportedAvailabilityZone",
];
const EXPIRED: &[&str] = &["ExpiredToken", "ExpiredTokenException", "RequestExpired"];
const BAD_CREDENTIALS: &[&str] = &[
    "AuthFailure",
    "InvalidClientTokenId",
    "InvalidSignatureException",
    "SignatureDoesNotMatch",
    "UnrecognizedClientException",
];
const DENIED: &[&str] = &["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
const ALREADY_THERE: &[&str] = &[
    "EntityAlreadyExists",
    "FileSystemAlreadyExists",
    "Gateway.NotAttached",
    "IdempotentParameterMismatch",
    "IncorrectModificationState",
    "InvalidSubnet.Conflict",
    "MountTargetConflict",
    "Resource.AlreadyAssociated",
    "ResourceAlreadyExistsException",
    "RouteAlreadyExists",
];
const NOT_YET: &[&str] = &[
    "ConcurrentModification",
    "DataRepositoryTaskExecuting",
    "DeleteConflict",
    "DependencyViolation",
    "IncorrectFileSystemLifeCycleState",
    "IncorrectInstanceState",
    "IncorrectMountTargetState",
    "IncorrectState",
    "InvalidInstanceID",
    "OperationAbortedException",
];

impl Refusal {
    pub(crate) fn new<E>(call: Call, error: &SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let first: &(dyn std::error::Error + 'static) = error;
        let causes: Vec<_> = std::iter::successors(Some(first), |error| error.source()).collect();
        let code = match error {
            _ if causes.iter().any(|cause| cause.is::<CredentialsError>()) => NO_CREDENTIALS,
            SdkError::ServiceError(_) => error.code().unwrap_or("an unnamed error"),
            SdkError::ConstructionFailure(_) => NOT_SENT,
            _ => NO_REPLY,
        };
        let last_cause = || causes.last().map(ToString::to_string).unwrap_or_default();
        Self {
            call,
            code: code.to_owned(),
            message: error.message().map_or_else(last_cause, str::to_owned),
            is_server_error: error
                .raw_response()
                .is_some_and(|reply| reply.status().is_server_error()),
        }
    }

    fn is(&self, codes: &[&str]) -> bool {
        codes.contains(&self.code.as_str())
    }

    pub(crate) fn is_throttling(&self) -> bool {
        self.is(THROTTLING) && !self.is_too_soon()
    }

    /// EFS has changed this file system's throughput mode in the last 24 hours.
    pub(crate) fn is_too_soon(&self) -> bool {
        self.call == Call::UpdateFileSystem && self.code == "TooManyRequests"
    }

    /// Nobody knows whether it took effect.
    pub(crate) fn is_unclear(&self) -> bool {
        self.code == NO_REPLY
            || (self.is_server_error && !self.is_throttling() && !self.is_capacity())
    }

    pub(crate) fn is_capacity(&self) -> bool {
        is_capacity(&self.code)
    }

    pub(crate) fn is_quota(&self) -> bool {
        (self.code.ends_with("LimitExceeded") && !self.is_throttling())
            || self.code.ends_with("FreeAddressesInSubnet")
            || self.code == "MaxSpotInstanceCountExceeded"
    }

    pub(crate) fn is_denied(&self) -> bool {
        self.is(DENIED)
    }

    /// An earlier try, of this run or another, seems to have done it.
    pub(crate) fn is_already_there(&self) -> bool {
        self.is(ALREADY_THERE)
            || self.code.ends_with(".Duplicate")
            || (self.call == Call::CreateServiceLinkedRole && self.code == "InvalidInput")
            || (self.call == Call::AttachVolume && self.code == "VolumeInUse")
            || (self.call == Call::AddRoleToInstanceProfile && self.code == "LimitExceeded")
    }

    /// Either it is gone, or this call does not know of it yet.
    pub(crate) fn is_not_found(&self) -> bool {
        self.code.ends_with("NotFound")
            || self.is(&[
                "NoSuchEntity",
                "InvalidPlacementGroup.Unknown",
                "InvalidAMIID.Unavailable",
                "ResourceNotFoundException",
            ])
            || (self.call == Call::ReleaseAddress && self.code == "AuthFailure")
    }

    /// Something else must finish first.
    pub(crate) fn is_early(&self) -> bool {
        let lacks_profile = ["iam instance profile", "no associated iam roles"]
            .iter()
            .any(|words| self.message.to_lowercase().contains(words));
        self.is(NOT_YET)
            || self.code.ends_with("InUse")
            || self.is_not_found()
            || (self.code == "InvalidParameterValue" && lacks_profile)
    }

    pub(crate) fn finding(&self) -> Finding {
        let Self { call, code, message, .. } = self;
        let action = call.action();
        let (kind, what, remedy) = if code == NO_CREDENTIALS {
            let remedy = "run `aws login`, `aws sso login` or `aws configure`, or set AWS_PROFILE";
            (Code::Credentials, "there are no usable AWS credentials".into(), remedy.into())
        } else if self.is(EXPIRED) {
            let remedy = "renew them, for example with `aws login` or `aws sso login`; and check this machine's clock";
            (Code::Credentials, "your AWS credentials have expired".into(), remedy.into())
        } else if self.is(BAD_CREDENTIALS) {
            let remedy = "check AWS_PROFILE and its keys, that the region is enabled, and this machine's clock";
            (Code::Credentials, "AWS does not accept your credentials".into(), remedy.into())
        } else if self.is_denied() {
            let remedy = "give the output of `cluster iam-policy` to whoever runs the account";
            (Code::AccessDenied, format!("you are not allowed {action}"), remedy.into())
        } else if self.is(&["OptInRequired", "PendingVerification", "Blocked"]) {
            let remedy = "see AWS's message above; a new account can take hours to be verified";
            (Code::AccessDenied, format!("this account can't use {action} yet"), remedy.into())
        } else if code == "FreeTierRestrictionError" || message.contains("Free Tier") {
            let remedy = "use m7i-flex.large or c7i-flex.large; for other types and for GPUs, upgrade to the paid plan \
                under Billing in the AWS console";
            (
                Code::Quota,
                "the account is on AWS's free plan, which does not include this".into(),
                remedy.into(),
            )
        } else if code == "ReservationCapacityExceeded" {
            let remedy =
                "see what else runs in the reservation; no on-demand instance is launched instead";
            (Code::NoCapacity, "the capacity reservation is full".into(), remedy.into())
        } else if self.is(&["IncorrectModificationState", "VolumeModificationRateExceeded"]) {
            let remedy = "try again later; AWS allows one change at a time, and four in 24 hours";
            (Code::RefusedChange, "the volume has been changed too recently".into(), remedy.into())
        } else if self.is_capacity() {
            let remedy = "try again later; list fallbacks, as in `instance_type: [g6.xlarge, g5.xlarge]`; \
                or give the group more `zones`";
            (
                Code::NoCapacity,
                "AWS has no room for this in the zone at the moment".into(),
                remedy.into(),
            )
        } else if self.is_quota() {
            let remedy = "remove what you no longer use, or ask for more under Service Quotas in the AWS console";
            (
                Code::Quota,
                format!("the account's limit on {} is reached", quota(code)),
                remedy.into(),
            )
        } else if *call == Call::RunInstances && code == "InvalidIPAddress.InUse" {
            let remedy = "run `cluster up`, which gives it another";
            (Code::NoAddress, "something else has taken its address".into(), remedy.into())
        } else if code == NO_REPLY {
            let remedy = "check your network, the region's name and AWS_ENDPOINT_URL, then run the command again";
            (Code::CloudFailed, format!("AWS did not answer {action}"), remedy.into())
        } else {
            let remedy = String::from(
                "fix the problem that AWS reports, then run the command again; the command continues where it stopped",
            );
            (Code::CloudFailed, format!("AWS refused {action}"), remedy)
        };
        Finding::error(kind, what).log(&format!("{code}: {message}")).remedy(remedy)
    }
}

pub(crate) fn is_capacity(code: &str) -> bool {
    CAPACITY.contains(&code) || (code.contains("Insufficient") && code.ends_with("Capacity"))
}

fn quota(code: &str) -> &'static str {
    match code.trim_end_matches("LimitExceeded") {
        "Vcpu" => "vCPUs of this instance family (for GPUs it starts at 0)",
        "MaxSpotInstanceCountExceeded" => {
            "vCPUs of spot instances of this family (for GPUs it starts at 0)"
        }
        "Service" => "FSx storage",
        "Instance" => "instances",
        "Address" => "Elastic IP addresses",
        "Vpc" => "VPCs",
        "InternetGateway" => "internet gateways",
        "Volume" => "EBS storage",
        "FileSystem" => "EFS file systems",
        "SecurityGroup" => "security groups",
        "RulesPerSecurityGroup" => "rules in a security group",
        "NetworkInterface" => "network interfaces",
        name if name.ends_with("InSubnet") => "addresses in the subnet",
        _ => "this kind of resource",
    }
}

impl Error {
    pub(crate) fn is(&self, test: impl Fn(&Refusal) -> bool) -> bool {
        matches!(self, Self::Aws(refusal) if test(refusal))
    }
}

/// Takes the refusals that pass `test` for an empty reply.
pub(crate) fn unless<T: Default>(result: Result<T>, test: impl Fn(&Refusal) -> bool) -> Result<T> {
    result.or_else(|error| if error.is(test) { Ok(T::default()) } else { Err(error) })
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Other(finding)
    }
}

impl From<Error> for Finding {
    fn from(error: Error) -> Self {
        match error {
            Error::Aws(refusal) => refusal.finding(),
            Error::Other(finding) => finding,
        }
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn refusal(code: &str, is_server_error: bool) -> Refusal {
        Refusal {
            call: Call::RunInstances,
            code: code.into(),
            message: String::new(),
            is_server_error,
        }
    }

    #[test]
    fn server_errors_with_a_clear_meaning_are_not_retried_as_unclear() {
        assert!(refusal("InternalError", true).is_unclear());
        assert!(!refusal("InsufficientInstanceCapacity", true).is_unclear());
        let throttled = refusal("RequestLimitExceeded", true);
        assert!(throttled.is_throttling() && !throttled.is_unclear() && !throttled.is_quota());
    }

    #[test]
    fn each_kind_has_its_code() {
        for (code, kind) in [
            ("VcpuLimitExceeded", Code::Quota),
            ("InsufficientFreeAddressesInSubnet", Code::Quota),
            ("MaxSpotInstanceCountExceeded", Code::Quota),
            ("ReservationCapacityExceeded", Code::NoCapacity),
            ("Unsupported", Code::NoCapacity),
            ("Server.SpotInstanceTermination", Code::NoCapacity),
            ("ExpiredToken", Code::Credentials),
            ("UnauthorizedOperation", Code::AccessDenied),
            ("InvalidIPAddress.InUse", Code::NoAddress),
            ("Anything", Code::CloudFailed),
        ] {
            assert_eq!(refusal(code, false).finding().code, kind, "{code}");
        }
    }
}
