//! Whether FSx can link to the buckets, which it would tell only once the file system is billed.

use cluster_core::spec::S3Link;

use crate::{
    existing::Lustre,
    fetch::{self, Bucket},
    prelude::*,
};

const WITHOUT: &str =
    "give the link `auto_import: false`; then it shows the objects that are there when it is made";

/// Leaves out the links that are made already, unless they are to begin importing.
pub(super) async fn check(
    api: &Api,
    wanted: &[S3Link],
    found: Option<&Lustre>,
) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for link in wanted {
        let made = found.and_then(|it| it.link_for(link));
        if made.is_none_or(|it| link.auto_import && !it.auto_imports()) {
            findings.extend(check_link(api.region.as_str(), link).await?);
        }
    }
    Ok(findings)
}

async fn check_link(here: &str, link: &S3Link) -> Result<Option<Finding>> {
    let name = link.url.bucket();
    let (code, message, remedy) = match fetch::bucket(name, here).await? {
        Bucket::Missing => (
            Code::NotInAccount,
            format!("there is no bucket `{name}`"),
            "correct the link's `url`, or make the bucket".into(),
        ),
        Bucket::Closed => (
            Code::AccessDenied,
            format!("you are not allowed to list the bucket `{name}`"),
            "check the link's `url` and the bucket's policy; `cluster iam-policy` prints the rights that you need".into(),
        ),
        Bucket::Open { .. } if !link.auto_import => return Ok(None),
        Bucket::Open { region } if region != here => (
            Code::Unsuitable,
            format!("the bucket `{name}` is in {region}, and FSx follows changes only in a bucket in {here}"),
            WITHOUT.into(),
        ),
        Bucket::Open { .. } if fetch::may_read_notifications(name, here).await? => return Ok(None),
        Bucket::Open { .. } => (
            Code::AccessDenied,
            format!("you are not allowed to read the notifications of the bucket `{name}`, by which FSx follows its changes"),
            format!("if the bucket is yours, get the rights that `cluster iam-policy` prints; otherwise {WITHOUT}"),
        ),
    };
    Ok(Some(Finding::error(code, message).remedy(remedy)))
}
