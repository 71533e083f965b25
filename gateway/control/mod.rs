//! The control API, for trainers and operators.

mod api;
pub mod extract;
mod members;
mod operation;
mod pause;
mod routes;
mod sessions;
mod status;
pub mod token;
mod trace;

use std::sync::Arc;

use axum::response::IntoResponse;
use http::StatusCode;
use rollway_wire::Error;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub use self::pause::Pauses;
pub use self::routes::routes;
pub use self::trace::{JSON_LINES, NEXT_CURSOR, in_background};
use crate::export::Export;
use crate::net::{Door, boxed, reply_cut};
use crate::secret::{self, Secret};
use crate::sessions::Sessions;
use crate::telemetry::{Scraper, Tally};
use crate::viewer::{self, Viewer};
use crate::wiring::Wiring;

pub struct Control {
    pub sessions: Arc<Sessions>,
    /// None when a data folder is read with no gateway.
    pub running: Option<Running>,
    pub session_url: Option<String>,
    /// Ends long polls.
    pub draining: CancellationToken,
}

pub struct Running {
    pub wiring: Arc<Wiring>,
    pub tally: Arc<Tally>,
    pub pauses: Arc<Pauses>,
    pub scraper: Arc<Scraper>,
    pub export: Option<Arc<Export>>,
    /// The variables that hold this gateway's secrets.
    pub withheld: Vec<String>,
}

pub type State = axum::extract::State<Arc<Control>>;
pub type Answer<T> = Result<T, Refusal>;

/// How many sessions were deleted.
#[derive(serde::Serialize, schemars::JsonSchema)]
pub struct Deleted {
    deleted: usize,
}

pub struct Refusal(Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> axum::response::Response {
        let message = secret::redact_message(&self.0.message);
        Error { message, ..self.0 }.to_http().map(Into::into)
    }
}

pub fn bad_request(message: impl ToString) -> Refusal {
    Error::bad_request("bad_request", message.to_string()).into()
}

pub fn not_found(message: impl ToString) -> Refusal {
    Error::new(StatusCode::NOT_FOUND, "not_found", message.to_string()).into()
}

impl Control {
    /// For a data folder with no gateway.
    pub fn of_folder(data: &std::path::Path) -> anyhow::Result<Self> {
        let sessions = Sessions::new(rollway_rollout::Store::open_existing(data)?);
        Ok(Self { sessions, running: None, session_url: None, draining: CancellationToken::new() })
    }

    /// With no token, for a caller in this process.
    pub fn door(self, token: Option<Secret>) -> Door {
        let control = Arc::new(self);
        let viewer = Viewer::start(&control);
        let api = routes();
        let open_paths = api.open_paths();
        let router = api
            .into_router()
            .merge(viewer::assets::routes())
            .layer(axum::Extension(viewer.clone()))
            .fallback(async || {
                not_found("the control API has no such path; GET /openapi.json lists them, and agents call the other port")
            })
            .method_not_allowed_fallback(async || {
                Refusal(Error::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "wrong_method",
                    "this path takes another method; GET /openapi.json lists them",
                ))
            })
            .with_state(control);
        Door::from_fn(move |request| {
            let holds =
                |token: &Secret| secret::presented(request.headers()).any(|key| token.matches(key));
            let allowed = open_paths.contains(&request.uri().path())
                || token.as_ref().is_none_or(holds)
                || viewer.access.admits(&request);
            let answered = allowed.then(|| router.clone().oneshot(request));
            async move {
                let message = "the admin token is missing or wrong; send ROLLWAY_ADMIN_TOKEN, or the \
                    content of `admin-token` in the gateway's data folder, as `Authorization: Bearer TOKEN`";
                let refusal = || Error::new(StatusCode::UNAUTHORIZED, "wrong_token", message);
                let Ok(response) = answered.ok_or_else(refusal)?.await;
                Ok(response.map(|body| boxed(body, reply_cut)))
            }
        })
    }

    fn running(&self) -> Answer<&Running> {
        self.running.as_ref().ok_or_else(|| not_found("no gateway is running"))
    }
}
