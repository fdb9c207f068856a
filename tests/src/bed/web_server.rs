//! A running `cluster web`, and requests to it that no browser would make.

use std::{
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use serde_json::Value;

use super::{Lab, quote};

pub(crate) struct WebServer<'a> {
    lab: &'a Lab,
    pub(crate) process: Child,
    /// As it was printed.
    pub(crate) url: String,
    pub(crate) origin: String,
    pub(crate) token: String,
}

impl<'a> WebServer<'a> {
    /// `command` must end in `exec cluster web`.
    #[track_caller]
    pub(crate) fn start(lab: &'a Lab, mut command: Command) -> Self {
        let log = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(lab.home.join("web.log"))
            .unwrap();
        let mut process = command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(log.into_file())
            .spawn()
            .unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next();
        let url = url
            .unwrap_or_else(|| panic!("it printed no address:\n{}", lab.read("web.log")))
            .unwrap();
        let (origin, token) = url.split_once("/#").unwrap();
        Self { lab, process, origin: origin.into(), token: token.into(), url }
    }

    /// Runs curl with only `options`, and returns the status and the body.
    pub(crate) fn curl(&self, options: &str, path: &str) -> (u16, String) {
        let address = quote(&format!("{}{path}", self.origin));
        let output = self
            .lab
            .run(&format!("curl -sS -g --path-as-is -w '\\n%{{http_code}}' {options} {address}"))
            .succeeded()
            .stdout;
        let (body, status) = output.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.into())
    }

    pub(crate) fn with_token(&self) -> String {
        format!("-H 'Authorization: Bearer {}'", self.token)
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        self.curl(&self.with_token(), &format!("/api/{path}"))
    }

    #[track_caller]
    pub(crate) fn json(&self, path: &str) -> Value {
        let (status, body) = self.get(path);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    /// As the page does.
    pub(crate) fn post(&self, path: &str) -> (u16, String) {
        self.curl(
            &format!("-X POST {} -H 'Origin: {}'", self.with_token(), self.origin),
            &format!("/api/{path}"),
        )
    }
}

impl Drop for WebServer<'_> {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
