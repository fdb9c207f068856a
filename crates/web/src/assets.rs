//! The page's files, which are part of the program.

use axum::{
    http::{StatusCode, Uri, header},
    response::{IntoResponse, Response},
};

/// The first parts of the paths at which the page shows a screen.
const SCREENS: [&str; 7] = ["", "gpus", "jobs", "nodes", "usage", "cost", "cluster"];

macro_rules! assets {
    ($($path:literal),+ $(,)?) => { &[$(($path, include_str!(concat!("../assets/", $path)))),+] };
}

const ASSETS: &[(&str, &str)] = assets![
    "icon.svg",
    "index.html",
    "style.css",
    "js/api.js",
    "js/cards.js",
    "js/changes.js",
    "js/chart.js",
    "js/format.js",
    "js/main.js",
    "js/router.js",
    "js/table.js",
    "js/token.js",
    "js/widgets.js",
    "js/screens/cluster.js",
    "js/screens/cost.js",
    "js/screens/gpus.js",
    "js/screens/job.js",
    "js/screens/jobs.js",
    "js/screens/node.js",
    "js/screens/nodes.js",
    "js/screens/usage.js",
    "vendor/preact-LICENSE",
    "vendor/preact.js",
    "vendor/uplot-LICENSE",
    "vendor/uplot.css",
    "vendor/uplot.js",
];

pub(crate) async fn serve(uri: Uri) -> Response {
    let is_screen = uri.path().split('/').nth(1).is_some_and(|it| SCREENS.contains(&it));
    let wanted = if is_screen { Some("index.html") } else { uri.path().strip_prefix("/assets/") };
    let Some((path, text)) = ASSETS.iter().find(|(path, _)| Some(*path) == wanted) else {
        return (StatusCode::NOT_FOUND, "There is no such page.\n").into_response();
    };
    let kind = match path.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "text/plain; charset=utf-8",
    };
    ([(header::CONTENT_TYPE, kind)], *text).into_response()
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_script_is_in_the_program() {
        for directory in ["js", "js/screens", "vendor"] {
            let entries =
                std::fs::read_dir(format!("{}/assets/{directory}", env!("CARGO_MANIFEST_DIR")))
                    .unwrap();
            let paths =
                entries.map(|it| format!("{directory}/{}", it.unwrap().file_name().display()));
            for path in paths.filter(|it| it.ends_with(".js")) {
                assert!(super::ASSETS.iter().any(|it| it.0 == path), "{path}");
            }
        }
    }
}
