//! Every route of the control API. Only the viewer's static files are served beside these.

use axum::Json;
use serde_json::Value;

use super::api::{Api, Route};
use super::{members, pause, sessions, status, trace};
use crate::viewer::{access, calls, history, search};

#[rustfmt::skip]
pub fn routes() -> Api {
    Api(vec![
        Route::new("POST /sessions", sessions::create)
            .about("create_session", "Make a session, and get its key"),
        Route::new("GET /sessions", sessions::list)
            .about("list_sessions", "List sessions, oldest first"),
        Route::new("GET /sessions/{id}", sessions::look)
            .about("get_session", "Get a session's settings, state and counts"),
        Route::new("DELETE /sessions/{id}", sessions::delete)
            .about("delete_session", "Delete a session and its calls"),
        Route::new("POST /sessions/{id}/key", sessions::rekey)
            .about("replace_key", "Replace the key of an open session"),
        Route::new("POST /sessions/{id}/close", sessions::close)
            .about("close_session", "Revoke the key and stop the idle clock, while a grader works"),
        Route::new("POST /sessions/{id}/finish", sessions::finish)
            .about("finish_session", "End a session, and publish its trajectory"),

        Route::giving::<trace::PageAnswer, _, _>("GET /trace", trace::page)
            .about("pull_trajectories", "Get ended sessions in the order they ended, each once"),
        Route::giving::<trace::OneAnswer, _, _>("GET /trace/{id}", trace::one)
            .about("get_trajectory", "Get one trajectory, ended or open"),
        Route::new("DELETE /trace", trace::acknowledge)
            .about("acknowledge", "Delete a queue's sessions up to a cursor"),

        Route::new("POST /pause", pause::pause)
            .about("pause", "Hold calls for a weight update. Answers once the engines are idle"),
        Route::new("POST /resume", pause::resume)
            .about("resume", "Let held calls through"),
        Route::new("POST /upstreams/{name}/members", members::add_member)
            .about("add_member", "Add an engine to an upstream's pool"),
        Route::new("DELETE /upstreams/{name}/members", members::remove_member)
            .about("remove_member", "Take an engine out of an upstream's pool"),

        Route::new("GET /status", status::status)
            .about("get_status", "Get the upstreams, the sidecars, egress and counts"),
        Route::new("GET /healthz", status::health).open()
            .about("check_health", "Succeeds while the process runs"),
        Route::new("GET /readyz", status::readiness).open()
            .about("check_readiness", "Fails while calls cannot be served or recorded"),
        Route::new("GET /metrics", status::metrics).open()
            .about("get_metrics", "Get the metrics, for Prometheus"),
        Route::new("GET /openapi.json", document)
            .about("get_openapi", "Get this document"),

        Route::new("POST /viewer/tickets", access::ticket)
            .about("make_ticket", "Make a key for a link, which buys one pass"),
        Route::new("POST /viewer/passes", access::pass)
            .about("make_pass", "Make a key that is good for every GET. A ticket may ask too"),
        Route::new("GET /viewer/sessions", search::search)
            .about("search_sessions", "Filter, sort and sum up sessions"),
        Route::new("GET /viewer/sessions/{id}/calls", calls::summaries)
            .about("list_calls", "List a session's calls, without their bodies"),
        Route::new("GET /viewer/sessions/{id}/bodies", calls::bodies)
            .about("get_bodies", "Get one call's request and response"),
        Route::giving::<Json<Vec<String>>, _, _>("GET /viewer/vocabularies/{sha256}", calls::vocabulary)
            .about("get_vocabulary", "Get the bytes of each of a tokenizer's ids, in base64"),
        Route::new("GET /viewer/history", history::history)
            .about("get_history", "Get the last hour's counts of calls"),
    ])
}

async fn document() -> Json<Value> {
    Json(routes().document())
}
