//! Reads the features' passwords from where the config says.

use cluster_core::{
    model::secret::Secret,
    spec::inputs::{materials::Fetcher, passwords},
};
use cluster_host::engine::Secrets;

use super::{DIRECTORY_PASSWORD, FEATURES, prelude::*};

/// With why some could not be read.
pub async fn read(spec: &Spec, fetcher: Option<&dyn Fetcher>) -> (Secrets, Vec<Finding>) {
    let (mut secrets, mut findings) = (Secrets::default(), Vec::new());
    for feature in FEATURES {
        for Password { name, source, quote, .. } in feature.passwords {
            let plain = match source(spec) {
                None => continue,
                Some(Source::Password(whose, it)) => passwords::read(whose, it, fetcher).await,
                Some(Source::Url(key, url)) => passwords::read_url(key, url, fetcher).await,
            };
            let quote = quote.unwrap_or(|it| Ok(Secret::new(it.expose())));
            match plain.and_then(|plain| Ok((quote(&plain)?, plain))) {
                Ok((written, plain)) => secrets.add_password(*name, plain, written),
                Err(finding) => findings.push(finding),
            }
        }
    }
    (secrets, findings)
}

/// The steward has only the directory's password, from the file in which it keeps that.
pub fn of_steward(file: Option<&[u8]>) -> Secrets {
    let mut secrets = Secrets::default();
    if let Some(bytes) = file {
        let secret = || Secret::new(bytes.strip_suffix(b"\n").unwrap_or(bytes).to_vec());
        secrets.add_password(DIRECTORY_PASSWORD, secret(), secret());
    }
    secrets
}
