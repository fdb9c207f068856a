//! Chromium in a lab's network, driven by WebDriver.

use std::{
    path::Path,
    process::{Child, Stdio},
};

use base64::{Engine as _, engine::general_purpose::STANDARD as BASE64};
use serde_json::{Value, json};

use super::{Lab, Output, distro::cache, wait_until};

/// Each lab has a loopback of its own.
const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --lang=en-GB";
/// The test bed runs as root, and Chromium starts as root only with this. It loads only the product's page.
const AS_ROOT: &str = "--no-sandbox";

pub(crate) struct Browser<'a> {
    lab: &'a Lab,
    driver: Child,
    session: String,
}

impl<'a> Browser<'a> {
    pub(crate) const TAB: &'static str = "\u{e004}";
    pub(crate) const ENTER: &'static str = "\u{e007}";
    pub(crate) const ESCAPE: &'static str = "\u{e00c}";

    pub(crate) fn start(lab: &'a Lab) -> Self {
        let mut command = lab.command("exec chromedriver --port=9515");
        let driver = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let mut browser = Self { lab, driver, session: String::new() };
        wait_until("chromedriver listens", || {
            lab.run(&format!("curl -s {DRIVER}/status")).status == Some(0)
        });
        let flags = Vec::from_iter(FLAGS.split(' ').chain([AS_ROOT]));
        let wanted = json!({ "goog:chromeOptions": { "args": flags }, "goog:loggingPrefs": { "browser": "WARNING" } });
        let session = browser.order("", &json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.session = format!("/{}", session["sessionId"].as_str().unwrap());
        browser.resize(1440, 900);
        browser
    }

    fn try_order(&self, path: &str, body: &Value) -> Result<Value, Value> {
        let mut curl = self.lab.command(&format!(
            "curl -sS -m 200 --data-binary @- {DRIVER}/session{}{path}",
            self.session
        ));
        let value = Output::of(&mut curl, &body.to_string()).succeeded().json()["value"].take();
        if value.get("error").is_some() { Err(value["message"].clone()) } else { Ok(value) }
    }

    #[track_caller]
    fn order(&self, path: &str, body: &Value) -> Value {
        self.try_order(path, body).unwrap_or_else(|why| panic!("{path} {body}: {why}"))
    }

    #[track_caller]
    pub(crate) fn devtools(&self, command: &str, parameters: &Value) -> Value {
        self.order("/goog/cdp/execute", &json!({ "cmd": command, "params": parameters }))
    }

    pub(crate) fn resize(&self, width: u16, height: u16) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", &size);
    }

    pub(crate) fn open(&self, url: &str) {
        self.order("/url", &json!({ "url": url }));
    }

    pub(crate) fn reload(&self) {
        self.order("/refresh", &json!({}));
    }

    /// Further orders go to it.
    pub(crate) fn open_window(&self, url: &str) {
        let handle = self.order("/window/new", &json!({ "type": "window" }))["handle"].take();
        self.order("/window", &json!({ "handle": handle }));
        self.open(url);
    }

    /// The value of a JavaScript expression, or of its promise.
    #[track_caller]
    pub(crate) fn evaluate(&self, expression: &str) -> Value {
        self.order(
            "/execute/sync",
            &json!({ "script": format!("return {expression}"), "args": [] }),
        )
    }

    /// With each run of white space as one space.
    pub(crate) fn text(&self) -> String {
        self.evaluate(r"document.body.innerText.replace(/\s+/g, ' ')").as_str().unwrap().into()
    }

    /// Returns the text that had them all.
    #[track_caller]
    pub(crate) fn wait_for(&self, texts: &[&str]) -> String {
        let mut shown = String::new();
        wait_until(&format!("the page shows {texts:?}"), || {
            shown = self.text();
            texts.iter().all(|it| shown.contains(it))
        });
        shown
    }

    #[track_caller]
    pub(crate) fn wait_until(&self, expression: &str) {
        wait_until(expression, || self.evaluate(&format!("Boolean({expression})")) == true);
    }

    /// Waits for the first element at `xpath`, which may be drawn anew at any moment.
    #[track_caller]
    fn with_element(&self, xpath: &str, action: &str, body: &Value) {
        wait_until(&format!("{xpath} takes a {action}"), || {
            let found = self.try_order("/element", &json!({ "using": "xpath", "value": xpath }));
            let id = found
                .ok()
                .and_then(|it| Some(it.as_object()?.values().next()?.as_str()?.to_owned()));
            id.is_some_and(|id| self.try_order(&format!("/element/{id}/{action}"), body).is_ok())
        });
    }

    /// Clicks the last link, button or option with this text. A dialog comes last.
    #[track_caller]
    pub(crate) fn click(&self, text: &str) {
        let xpath = format!(
            "((//a | //button | //option | //summary)[normalize-space() = '{text}'])[last()]"
        );
        self.with_element(&xpath, "click", &json!({}));
    }

    /// Types into the page's last field.
    #[track_caller]
    pub(crate) fn type_text(&self, text: &str) {
        self.with_element("(//input)[last()]", "value", &json!({ "text": text }));
    }

    pub(crate) fn press(&self, keys: &[&str]) {
        let strokes = keys
            .iter()
            .flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({ "type": kind, "value": key })));
        let keyboard =
            json!({ "type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes) });
        self.order("/actions", &json!({ "actions": [keyboard] }));
    }

    /// What the console has said since the last call, but for requests that failed.
    pub(crate) fn complaints(&self) -> Vec<String> {
        let log = self.order("/se/log", &json!({ "type": "browser" }));
        let entries = log.as_array().unwrap().iter().filter(|it| it["source"] != "network");
        entries.map(|it| it["message"].as_str().unwrap().to_owned()).collect()
    }

    pub(crate) fn save_screenshot(&self, path: &Path) {
        let image = self.devtools("Page.captureScreenshot", &json!({}));
        fs_err::write(path, BASE64.decode(image["data"].as_str().unwrap()).unwrap()).unwrap();
    }

    /// Keeps a picture in the cache for a person to look at, and asserts what holds for every screen.
    #[track_caller]
    pub(crate) fn look(&self, name: &str) {
        let directory = cache().join("screenshots");
        fs_err::create_dir_all(&directory).unwrap();
        self.save_screenshot(&directory.join(format!("{name}.png")));
        assert_eq!(self.complaints(), [""; 0]);
        assert_eq!(
            self.evaluate("document.documentElement.scrollWidth <= innerWidth"),
            true,
            "{name}"
        );
        // A log may hold any word.
        let text = "[...document.querySelectorAll('pre')].reduce((text, log) => text.replace(log.innerText, ''), document.body.innerText)";
        let slips = self.evaluate(&format!(r"{text}.match(/.*(undefined|NaN|null|\[object).*/g)"));
        assert_eq!(slips, Value::Null, "{name}");
    }
}

impl Drop for Browser<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({ "script": "return location.href + '\\n' + document.body.innerText", "args": [] });
            let log = self
                .try_order("/se/log", &json!({ "type": "browser" }))
                .unwrap_or_default()
                .to_string();
            eprintln!(
                "----- the page\n{:.4000}\n{log:.2000}",
                self.try_order("/execute/sync", &script).unwrap_or_default().to_string()
            );
        }
        self.lab.run(&format!("curl -s -m 20 -X DELETE {DRIVER}/session{}", self.session));
        let _ = self.driver.kill();
        let _ = self.driver.wait();
    }
}
