//! The console's files, which are built into the program. They hold no record, so they need no token.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

/// Gives each file's path on the listener, its media type and its text.
macro_rules! files {
    ($($media_type:literal: $($name:literal)+;)+) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("../../console/index.html")),
            $($((
                concat!("/console/", $name),
                concat!($media_type, "; charset=utf-8"),
                include_str!(concat!("../../console/", $name)),
            ),)+)+
        ]
    };
}

const FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml": "icon.svg";
    "text/css": "base.css" "views.css";
    "text/javascript": "api.js" "chart.js" "dom.js" "format.js" "list.js" "main.js" "overview.js"
        "parts.js" "record.js" "resolve.js" "response.js" "scan.js" "search.js" "story.js" "unknown.js";
};

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let mut router = Router::new();
    for &(path, media_type, text) in FILES {
        router =
            router.route(path, get(move || async move { ([(CONTENT_TYPE, media_type)], text) }));
    }
    router
}
