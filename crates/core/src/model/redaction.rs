//! Takes secrets out of logs.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

const BLOT: &str = "[secret]";

/// Takes out `secrets`, and whatever looks like one.
pub fn blot_secrets(text: &str, secrets: &[String]) -> String {
    static SHAPES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
        let shapes = [
            r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY-----.*?(?:-----END [A-Z ]*PRIVATE KEY-----|$)",
            r#"(?i)((?:pass(?:word|wd|phrase)?|secret|token|authtok|api_?key|access_?key|signature)["']?[ \t]*[=:][ \t]*)(?:"[^"\n]*"|'[^'\n]*'|[^\s&]+)"#,
            r"(?i)(--(?:password|token|secret)[ \t]+|bearer[ \t]+)\S+",
            r"(://[^/\s:@]*:)[^/\s]+@",
            r"()\b(?:(?:AKIA|ASIA)[A-Z0-9]{16}|(?:ghp|hf|glpat)[_-][A-Za-z0-9_-]{20,})",
            r"()[A-Za-z0-9+/]{64,}=*",
        ];
        shapes.iter().filter_map(|shape| Regex::new(shape).ok()).collect()
    });
    let known = secrets.iter().filter(|secret| secret.len() >= 4);
    let text = known.fold(text.to_owned(), |text, secret| text.replace(secret, BLOT));
    SHAPES
        .iter()
        .fold(text, |text, shape| shape.replace_all(&text, format!("${{1}}{BLOT}")).into_owned())
}

/// Takes out of a config's text what [`blot_secrets`] does, and all of each URL but its host.
pub fn blot_config(text: &str) -> String {
    static URL: LazyLock<Option<Regex>> =
        LazyLock::new(|| Regex::new(r#"(https?://)(?:[^/\s]*@)?([^/?\s"']+)[/?][^\s"']*"#).ok());
    let text = URL.as_ref().map(|it| it.replace_all(text, format!("$1$2/{BLOT}")));
    blot_secrets(&text.unwrap_or_default(), &[])
}

/// Takes all of them out of a config in its stored form, since nothing tells which are secret.
pub fn blot_hook_arguments(config: &mut Value) {
    let phases = config.get_mut("hooks").and_then(Value::as_object_mut).into_iter().flatten();
    let hooks = phases.filter_map(|(_, hooks)| hooks.as_array_mut()).flatten();
    let arguments = hooks.filter_map(|hook| hook.get_mut("args")?.as_array_mut()).flatten();
    arguments.for_each(|argument| *argument = BLOT.into());
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_configs_urls_keep_only_their_host() {
        let text = "webhook: https://me:pw@chat.example/T1/B2?x=y\nargs: [--token t0]\nname: lab";
        assert_eq!(
            super::blot_config(text),
            "webhook: https://chat.example/[secret]\nargs: [--token [secret]\nname: lab"
        );
    }

    #[test]
    fn secrets_go_and_the_rest_stays() {
        let text = "a hunter2 b\nDB_PASSWORD='x y' ok\ncurl --token t0 https://me:pw@h/p\nAKIAABCDEFGHIJKLMNOP\n\
            -----BEGIN OPENSSH PRIVATE KEY-----\nabc\n-----END OPENSSH PRIVATE KEY-----\nerror: Invalid credential";
        let expected = "a [secret] b\nDB_PASSWORD=[secret] ok\ncurl --token [secret] https://me:[secret]h/p\n[secret]\n\
            [secret]\nerror: Invalid credential";
        assert_eq!(super::blot_secrets(text, &["hunter2".into()]), expected);
        assert_eq!(super::blot_secrets(&"Ab1/".repeat(16), &[]), "[secret]");
    }
}
