//! The passwords that the config refers to. No message here holds one.

use secrecy::{ExposeSecret, SecretString};

use super::materials::{self, Fetcher};
use crate::{
    model::{
        finding::{Code, Finding, Result},
        secret::Secret,
    },
    spec::{AlertUrl, PasswordSource, SecretUrl},
};

const MAX_PASSWORD_BYTES: usize = 1024;

/// `whose` is as in "the database's".
pub async fn read(
    whose: &str,
    source: &PasswordSource,
    fetcher: Option<&dyn Fetcher>,
) -> Result<Secret> {
    find(source, fetcher).await.map_err(|cause| about(&format!("{whose} password"), cause))
}

/// `key` is the config's, as in "alerts.webhook".
pub async fn read_url(key: &str, url: &AlertUrl, fetcher: Option<&dyn Fetcher>) -> Result<Secret> {
    let found = match url {
        AlertUrl::Given(url) => return Ok(Secret::new(url.expose())),
        AlertUrl::Elsewhere(source) => find(source, fetcher).await,
    };
    let url = found.and_then(|text| {
        let url = String::from_utf8_lossy(text.expose()).trim().parse::<SecretUrl>();
        url.map_err(|why| Finding::error(Code::UnfitContent, why))
    });
    url.map(|it| Secret::new(it.expose())).map_err(|cause| about(&format!("`{key}`"), cause))
}

fn about(what: &str, cause: Finding) -> Finding {
    Finding { message: format!("{what}: {}", cause.message), ..cause }
}

async fn find(source: &PasswordSource, fetcher: Option<&dyn Fetcher>) -> Result<Secret> {
    let missing = |why: String| Finding::error(Code::SourceUnreadable, why);
    let text = match (source, fetcher) {
        (PasswordSource::Env(name), _) => {
            std::env::var(name.as_str()).map(Into::into).map_err(|_| {
                missing(format!("the variable {} is not set", name.as_str()))
                    .remedy("`export` the variable first")
            })
        }
        (PasswordSource::File(path), _) => materials::read(&path.resolve()).and_then(|bytes| {
            let text = String::from_utf8(bytes).map(Into::into);
            text.map_err(|_| missing("its file is not UTF-8 text".into()))
        }),
        (PasswordSource::SecretArn(arn), Some(fetcher)) => fetcher.secret(arn).await,
        (PasswordSource::SecretArn(_), None) => {
            Err(missing("this program can't read AWS secrets".into()))
        }
    };
    let may_be_json = !matches!(source, PasswordSource::Env(_));
    extract(&text?, may_be_json).map_err(|why| Finding::error(Code::UnfitContent, why))
}

fn extract(text: &SecretString, may_be_json: bool) -> std::result::Result<Secret, &'static str> {
    let text = text.expose_secret().trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    let json = serde_json::from_str::<serde_json::Map<_, _>>(text).ok().filter(|_| may_be_json);
    let password = match &json {
        Some(json) => json.get("password").and_then(|value| value.as_str()),
        None => Some(text),
    };
    match password.ok_or("it is JSON with no text under \"password\"")? {
        "" => Err("it is empty"),
        text if text.len() > MAX_PASSWORD_BYTES => Err("it is longer than 1024 bytes"),
        text if text.contains(char::is_control) => Err("it has several lines, or a control code"),
        text => Ok(Secret::new(text)),
    }
}

/// As a value in slurmdbd.conf.
pub fn for_slurm(password: &Secret) -> Result<Secret> {
    let text = String::from_utf8_lossy(password.expose()).replace('\\', "\\\\").replace('#', "\\#");
    if !text.contains('"') {
        Ok(Secret::new(format!("\"{text}\"")))
    } else if !text.starts_with('"') && !text.contains(char::is_whitespace) {
        Ok(Secret::new(text))
    } else {
        let message =
            "Slurm can't read a password that begins with `\"`, or has both `\"` and a space";
        Err(Finding::error(Code::UnfitContent, message)
            .remedy("give the database user another password"))
    }
}

/// As a value in sssd.conf.
pub fn for_sssd(password: &Secret) -> Result<Secret> {
    let bytes = password.expose();
    (bytes == bytes.trim_ascii()).then(|| Secret::new(bytes)).ok_or_else(|| {
        Finding::error(
            Code::UnfitContent,
            "SSSD can't read a password that begins or ends with a space",
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_is_plain_or_json() {
        let read = |text: &str| extract(&text.into(), true).map(|it| it.expose().to_vec());
        for text in [" a#b", "\u{feff} a#b\r\n", r#"{"username": "x", "password": " a#b"}"#] {
            assert_eq!(read(text), Ok(b" a#b".to_vec()), "{text}");
        }
        assert_eq!(read("1234"), Ok(b"1234".to_vec()));
        for text in ["", "a\nb", r#"{"pass": "a"}"#] {
            assert!(read(text).is_err(), "{text}");
        }
    }

    #[test]
    fn slurm_gets_it_whole_or_not_at_all() {
        let written =
            |text: &str| for_slurm(&Secret::new(text)).ok().map(|it| it.expose().to_vec());
        assert_eq!(written(r"a #\"), Some(br#""a \#\\""#.to_vec()));
        assert_eq!(written("a\"b"), Some(b"a\"b".to_vec()));
        assert_eq!(written("\"a\""), None);
        assert_eq!(written("a\" b"), None);
    }
}
