//! `{next}`: the unguessable loopback URL at which a process sidecar reaches the hop after it.

use std::collections::HashMap;
use std::sync::{Arc, Once, OnceLock};

use futures_util::{StreamExt, stream};
use http::{Method, StatusCode, Uri};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rollway_wire::{
    Body, Call, Error, Fields, Hop, Interruptible, Request, Response, Settled, WeightVersion, body,
};
use tokio_util::sync::CancellationToken;

use crate::net::headers::REQUEST_ID;
use crate::net::{Address, Door, Listener, Server, encoding};
use crate::secret::Secret;
use crate::telemetry::Span;

/// The calls now at the sidecar, by request id.
type Calls = Arc<Mutex<HashMap<String, Visit>>>;

/// What HTTP cannot carry through the sidecar, in either direction.
#[derive(Clone)]
struct Visit {
    call: Call,
    span: Option<Span>,
    settled: bool,
    version: Arc<OnceLock<WeightVersion>>,
    /// For a request that a pause may stop: cancelled when one does.
    paused: Option<CancellationToken>,
}

impl Visit {
    /// Whether forcing these fields on its request would undo what was decided before.
    fn contests(&self, forced: &Fields) -> bool {
        let differs =
            |(name, value): (&String, _)| forced.get(name).is_some_and(|forced| forced != value);
        self.settled && !forced.is_empty() || self.call.session().set().iter().any(differs)
    }
}

pub struct NextDoor {
    url: String,
    calls: Calls,
    _server: Server,
}

struct Onward {
    sidecar: String,
    token: Secret,
    calls: Calls,
    next: Hop,
    forced: Fields,
    warned: Once,
}

impl NextDoor {
    /// `forced` is the `set` of the hops behind.
    pub async fn open(sidecar: &str, next: Hop, forced: Fields) -> anyhow::Result<Self> {
        let listener = Listener::bind(&Address::loopback(0)).await?;
        let (token, calls) = (Secret::generate(), Calls::default());
        let url = format!("{}/{}", listener.url(), token.expose());
        let shared = Arc::new(Onward {
            sidecar: sidecar.into(),
            token,
            calls: calls.clone(),
            next,
            forced,
            warned: Once::new(),
        });
        let server = Server::on_this_runtime();
        server.serve(listener, Door::from_fn(move |request| pass_on(shared.clone(), request)));
        Ok(Self { url, calls, _server: server })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// A request that comes back with this call's `x-request-id` is part of it.
    pub fn expect(&self, request: &Request) -> Option<Expected> {
        let call = Call::of(request)?.clone();
        let request_id = call.request_id().to_owned();
        let visit = Visit {
            call,
            span: Span::of(request).cloned(),
            settled: request.extensions().get::<Settled>().is_some(),
            version: Arc::default(),
            paused: request.extensions().get::<Interruptible>().map(|_| CancellationToken::new()),
        };
        let (version, paused) = (visit.version.clone(), visit.paused.clone());
        self.calls.lock().insert(request_id.clone(), visit);
        Some(Expected { calls: self.calls.clone(), request_id, version, paused })
    }
}

async fn pass_on(shared: Arc<Onward>, request: Request<Body>) -> Result<Response, Error> {
    let Onward { token, calls, next, .. } = &*shared;
    let uri = after_token(request.uri(), token).ok_or_else(|| {
        Error::new(StatusCode::NOT_FOUND, "undeclared_path", "ask for a path under the {next} URL")
    })?;
    let mut request = encoding::whole_request(request).await?;
    *request.uri_mut() = uri;
    let request_id = request.headers().get(REQUEST_ID).and_then(|id| id.to_str().ok());
    let Some(visit) = request_id.and_then(|id| calls.lock().get(id).cloned()) else {
        if request.method() == Method::POST {
            shared.admit_unattributed()?;
        }
        return next.send(request).await;
    };
    request.extensions_mut().insert(visit.call);
    if let Some(span) = visit.span {
        span.resume(&mut request);
    }
    if visit.settled {
        request.extensions_mut().insert(Settled);
    }
    if visit.paused.is_some() {
        request.extensions_mut().insert(Interruptible);
    }
    // The hop before the sidecar continues the generation, so the sidecar must not.
    let notice = move |error: Error| match &visit.paused {
        Some(paused) if error.cause == Error::PAUSED => {
            paused.cancel();
            Error { retry: false, ..error }
        }
        _ => error,
    };
    let response = next.send(request).await.map_err(&notice)?;
    if let Some(version) = response.extensions().get::<WeightVersion>() {
        visit.version.get_or_init(|| version.clone());
    }
    Ok(response.map(|body| body.map_err(notice).boxed_unsync()))
}

impl Onward {
    fn admit_unattributed(&self) -> Result<(), Error> {
        let advice = format!(
            "the sidecar {:?} called {{next}} without its call's x-request-id; have it pass that \
             header on",
            self.sidecar
        );
        if self.calls.lock().values().any(|visit| visit.contests(&self.forced)) {
            let message =
                format!("{advice}, or the upstream's `set` would change the call's sampling");
            return Err(Error::bad_request("no_session", message));
        }
        self.warned.call_once(|| {
            tracing::warn!("{advice}, or calls lose their attempts and their pool member")
        });
        Ok(())
    }
}

fn after_token(uri: &Uri, token: &Secret) -> Option<Uri> {
    let target = uri.path_and_query()?.as_str().strip_prefix('/')?;
    let (presented, rest) = target.split_at(target.find('/')?);
    rest.parse().ok().filter(|_| token.matches(presented.as_bytes()))
}

pub struct Expected {
    calls: Calls,
    request_id: String,
    version: Arc<OnceLock<WeightVersion>>,
    paused: Option<CancellationToken>,
}

impl Expected {
    /// The sidecar's reply. Once a pause has stopped the request behind it, whatever the sidecar
    /// makes of that is replaced by the pause's own error.
    pub async fn during(
        self,
        reply: impl Future<Output = Result<Response, Error>>,
    ) -> Result<Response, Error> {
        let Some(paused) = self.paused.clone() else {
            return Ok(self.until_the_end_of(reply.await?));
        };
        let replied = paused.run_until_cancelled(reply).await.filter(|_| !paused.is_cancelled());
        let response = replied.ok_or_else(Error::paused)??.map(|body| {
            let chunks = body.into_data_stream().take_until(paused.clone().cancelled_owned());
            let end = stream::iter([()]).filter_map(move |()| {
                std::future::ready(paused.is_cancelled().then(|| Err(Error::paused())))
            });
            body::stream(chunks.chain(end))
        });
        Ok(self.until_the_end_of(response))
    }

    /// A sidecar may answer first and ask afterwards.
    fn until_the_end_of(self, mut response: Response) -> Response {
        if let Some(version) = self.version.get() {
            response.extensions_mut().insert(version.clone());
        }
        if http_body::Body::size_hint(response.body()).exact().is_some() {
            return response;
        }
        response.map(|body| body.inspect_frame(move |_| _ = &self).boxed_unsync())
    }
}

impl Drop for Expected {
    fn drop(&mut self) {
        self.calls.lock().remove(&self.request_id);
    }
}
