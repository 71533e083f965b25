//! The viewer's static files, which are open to anyone, and the policy that they run under.

use axum::Router;
use axum::routing::get;
use http::header;

/// Only these files run, nothing is loaded from elsewhere, and no string can become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

/// Each file's path and content.
macro_rules! files {
    ($($name:literal)*) => {
        &[
            ("/", include_str!("assets/index.html")),
            $((concat!("/assets/", $name), include_str!(concat!("assets/", $name)))),*
        ]
    };
}

const FILES: &[(&str, &str)] = files![
    "icon.svg" "base.css" "pages.css"
    "api.js" "branches.js" "calls.js" "charts.js" "compare.js" "conversation.js" "dom.js"
    "format.js" "keys.js" "main.js" "messages.js" "rollout.js" "route.js" "sessions.js"
    "signin.js" "status.js" "summary.js" "timeline.js" "tokens.js" "vocabulary.js"
];

pub fn holds(path: &str) -> bool {
    FILES.iter().any(|(served_at, _)| *served_at == path)
}

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    FILES.iter().fold(Router::new(), |router, &(path, content)| {
        let content_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        let headers = [
            (header::CONTENT_TYPE, content_type),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        router.route(path, get(move || std::future::ready((headers, content))))
    })
}
