//! Forward, behind both doors: it finds a call's session, stamps ids, and records what passes.

mod flight;
mod intake;
mod routes;
mod transcript;

use std::sync::Arc;

use http::{HeaderValue, Method, StatusCode, Version};
use rollway_wire::{Body, Call, Error, Handler, Reply, Request, Response, nesting};

use self::flight::Flight;
pub use self::routes::{MODEL_PATHS, Routes};
use self::transcript::Transcript;
use crate::net::headers::{self, REQUEST_ID, SESSION_ID};
use crate::secret;
use crate::sessions::{Admission, Live, Sessions, store_error};
use crate::telemetry::{CallSpans, Tally, Tracer};

pub struct Forward {
    pub sessions: Arc<Sessions>,
    pub routes: Routes,
    pub tally: Arc<Tally>,
    pub tracer: Option<Arc<Tracer>>,
}

impl Handler<Body> for Forward {
    fn handle(self: Arc<Self>, request: Request<Body>) -> Reply {
        Box::pin(async move {
            let request_id = format!("req_{}", uuid::Uuid::new_v4().simple());
            let stamp = HeaderValue::try_from(&request_id).expect("an id is ASCII");
            let (mut spans, is_head) = (None, request.method() == Method::HEAD);
            let forwarded = self.forward(request, request_id, stamp.clone(), &mut spans).await;
            let mut response = forwarded.unwrap_or_else(|error| {
                // Healthy sessions probe: tunnels and Claude Code by HEAD, Codex for a WebSocket.
                if !is_head && error.status != StatusCode::UPGRADE_REQUIRED {
                    self.tally.refused();
                }
                spans.iter().for_each(|spans| spans.refuse(&error));
                error.into_response()
            });
            response.headers_mut().insert(REQUEST_ID, stamp);
            match spans {
                Some(spans) => spans.hand_over(response),
                None => Ok(response),
            }
        })
    }
}

impl Forward {
    /// An error is a refusal: the call went nowhere, and is not recorded.
    async fn forward(
        &self,
        request: Request<Body>,
        request_id: String,
        stamp: HeaderValue,
        spans: &mut Option<Box<CallSpans>>,
    ) -> Result<Response, Error> {
        let (mut head, body) = request.into_parts();
        let mut admission = self.authenticate(&head.headers).await?;
        let hop = self.routes.find(&head)?;
        let live = admission.live.clone();
        // Not before: tunnels and agents probe undeclared paths, which is no fault of a rollout.
        if let Some(tracer) = &self.tracer {
            *spans = CallSpans::start(tracer, &live.session, &request_id, &mut head);
        }
        let body = intake::read(&mut head, body, &mut admission).await?;

        headers::clean_request(&mut head.headers);
        secret::redact_headers(&mut head.headers);
        let session_id = live.session.id.parse().expect("a session's id is printable ASCII");
        head.headers.insert(SESSION_ID, session_id);
        head.headers.insert(REQUEST_ID, stamp);
        head.version = Version::HTTP_11;
        let call = Call::new(request_id, live.clone());
        head.extensions.insert(call.clone());

        let mut request = Request::from_parts(head, body);
        spans.iter_mut().for_each(|spans| spans.send(&live.session, &mut request));
        let flight = match self.begin(admission, call, &request, spans.clone()) {
            Ok(flight) => flight,
            Err(error) => return Err(self.note_spent_budget(&live, error).await),
        };
        Ok(flight.fly(hop.send(request)).await)
    }

    async fn authenticate(&self, headers: &http::HeaderMap) -> Result<Admission, Error> {
        for key in secret::presented(headers) {
            if let Some(live) = self.sessions.authenticate(key).await? {
                return live.admit();
            }
        }
        let message = "the session key is missing or wrong, or its session has ended; send the key \
            from `rollway session new` as `Authorization: Bearer KEY` or as `x-api-key`";
        Err(Error::new(StatusCode::UNAUTHORIZED, "wrong_key", message))
    }

    /// Stores the request before it goes anywhere: a call that cannot be recorded is not made.
    fn begin(
        &self,
        admission: Admission,
        call: Call,
        request: &Request,
        spans: Option<Box<CallSpans>>,
    ) -> Result<Arc<Flight>, Error> {
        let live = admission.live.clone();
        let mut log = live.log()?;
        live.check_open()?;
        if let Some((budget, limit)) = live.spent_budget(&log) {
            let message = format!("this session has spent its budget: {budget} is {limit}");
            return Err(Error::new(StatusCode::FORBIDDEN, budget, message));
        }
        let draft = log.draft(request.body().clone());
        nesting::check(request.body(), draft.new_bytes())?;
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let number =
            draft.begin(call.request_id(), request.method().as_str(), path).map_err(store_error)?;
        let transcript = Transcript::new(
            admission,
            call,
            number,
            request.uri().path(),
            self.tally.clone(),
            spans,
        );
        let flight = Flight::new(transcript);
        live.track(Arc::downgrade(&flight) as _);
        Ok(flight)
    }

    /// A budget that refused a call becomes the session's `end_reason`.
    async fn note_spent_budget(&self, live: &Arc<Live>, refusal: Error) -> Error {
        if refusal.status == StatusCode::FORBIDDEN {
            let (live, budget) = (live.clone(), refusal.cause);
            let noted = self.sessions.blocking(move |sessions| {
                sessions
                    .store
                    .update(&live.session, |session| session.end_reason = Some(budget.into()))
            });
            if let Err(error) = noted.await {
                return error;
            }
        }
        refusal
    }
}
