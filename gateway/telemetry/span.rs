//! A span under way, and how it travels: in a request's extensions, and as `traceparent`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body::{Frame, SizeHint};
use http_body_util::BodyExt;
use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{KeyValue, Value};
use opentelemetry_sdk::trace::{IdGenerator, RandomIdGenerator, SpanData};
use parking_lot::Mutex;
use rollway_wire::{Body, Error, Fields, Handler, Hop, Reply, Request, Response};

use super::tracer::{Tracer, is_on};

const TRACEPARENT: HeaderName = HeaderName::from_static("traceparent");

/// It ends when its last handle is dropped. Each child holds one, so none outlasts its parent.
#[derive(Clone)]
pub struct Span {
    open: Arc<Open>,
    /// The parent that children name: this span, or one that a sidecar made under it.
    id: SpanId,
}

struct Open {
    tracer: Arc<Tracer>,
    trace: TraceId,
    data: Mutex<Option<SpanData>>,
    _parent: Option<Span>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.data.get_mut().take().into_iter().for_each(|data| self.tracer.end(data));
    }
}

impl Span {
    /// The span that a request is part of. None when its session is not traced.
    pub fn of<B>(request: &http::Request<B>) -> Option<&Self> {
        is_on().then(|| request.extensions().get())?
    }

    pub(super) fn under_root(tracer: &Arc<Tracer>, root: &SpanContext, name: &str) -> Self {
        Self::start(tracer, root.trace_id(), root.span_id(), None, name.into())
    }

    pub fn child(&self, name: impl Into<String>) -> Self {
        Self::start(&self.open.tracer, self.open.trace, self.id, Some(self.clone()), name.into())
    }

    fn start(
        tracer: &Arc<Tracer>,
        trace: TraceId,
        parent_id: SpanId,
        _parent: Option<Self>,
        name: String,
    ) -> Self {
        let id = RandomIdGenerator::default().new_span_id();
        let context = SpanContext::new(trace, id, TraceFlags::SAMPLED, false, Default::default());
        let data = Some(tracer.start(context, parent_id, name)).into();
        Self { open: Arc::new(Open { tracer: tracer.clone(), trace, data, _parent }), id }
    }

    /// One try at `upstream`, after `earlier` others.
    pub fn attempt(&self, upstream: &str, method: &http::Method, earlier: u32) -> Self {
        let span = self.child(format!("attempt {upstream}"));
        span.edit(|data| data.span_kind = SpanKind::Client);
        span.set("rollway.upstream", upstream.to_owned());
        span.set_method(method);
        if earlier > 0 {
            span.set("http.request.resend_count", i64::from(earlier));
        }
        span
    }

    pub(super) fn edit(&self, change: impl FnOnce(&mut SpanData)) {
        self.open.data.lock().as_mut().map(change);
    }

    pub(super) fn set(&self, name: &'static str, value: impl Into<Value>) {
        self.edit(|data| data.attributes.push(KeyValue::new(name, value)));
    }

    /// An agent can make up a method, of any length.
    pub(super) fn set_method(&self, method: &http::Method) {
        let known = ["POST", "GET", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
        let name = known.into_iter().find(|known| method == known);
        self.set("http.request.method", name.unwrap_or("_OTHER"));
    }

    pub fn answered(&self, status: StatusCode) {
        self.set("http.response.status_code", i64::from(status.as_u16()));
        if status.as_u16() >= 400 {
            self.fail_as(status.as_str().to_owned().into());
        }
    }

    /// Takes a fixed word, since an error's message can quote an upstream or a request.
    pub fn fail(&self, cause: &'static str) {
        self.fail_as(cause.into());
    }

    /// The first failure is the one that explains the others.
    fn fail_as(&self, kind: Value) {
        self.edit(|data| {
            if data.status == Status::Unset {
                data.status = Status::error(kind.to_string());
                data.attributes.push(KeyValue::new("error.type", kind));
            }
        });
    }

    pub fn stamp(&self, headers: &mut HeaderMap) {
        stamp(headers, self.open.trace, self.id, TraceFlags::SAMPLED);
    }

    /// Makes this the parent of whatever is done for `request`.
    pub(super) fn enter(&self, request: &mut Request) {
        self.stamp(request.headers_mut());
        request.extensions_mut().insert(self.clone());
    }

    /// For a request that came back from this span's process, which may have added spans of its own.
    pub fn resume(mut self, request: &mut Request) {
        if let Some(theirs) = named_in(request.headers())
            && theirs.trace_id() == self.open.trace
        {
            self.id = theirs.span_id();
        }
        self.enter(request);
    }

    /// Keeps the span open to the end of the reply's body.
    pub fn cover(self, replied: Result<Response, Error>) -> Result<Response, Error> {
        let response = replied.inspect_err(|error| self.fail(error.cause))?;
        Ok(response.map(|body| Covered { body, span: Some(self) }.boxed_unsync()))
    }
}

pub(super) fn stamp(headers: &mut HeaderMap, trace: TraceId, span: SpanId, flags: TraceFlags) {
    let value = format!("00-{trace}-{span}-{:02x}", flags.to_u8());
    headers.insert(TRACEPARENT, HeaderValue::try_from(value).expect("hex digits are ASCII"));
}

/// The span that `traceparent` names.
pub(super) fn named_in(headers: &HeaderMap) -> Option<SpanContext> {
    let mut fields = headers.get(TRACEPARENT)?.to_str().ok()?.split('-').skip(1);
    let trace = TraceId::from_hex(fields.next().filter(|hex| hex.len() == 32)?).ok()?;
    let span = SpanId::from_hex(fields.next().filter(|hex| hex.len() == 16)?).ok()?;
    let flags = TraceFlags::new(u8::from_str_radix(fields.next()?, 16).ok()?);
    Some(SpanContext::new(trace, span, flags, true, Default::default()))
        .filter(SpanContext::is_valid)
}

struct Covered {
    body: Body,
    span: Option<Span>,
}

impl http_body::Body for Covered {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(cx));
        match &frame {
            Some(Ok(_)) => {}
            Some(Err(error)) => _ = self.span.take().inspect(|span| span.fail(error.cause)),
            None => self.span = None,
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// `sidecar`, with a span around each of its calls.
pub fn traced_sidecar(name: &str, kind: &'static str, sidecar: Hop) -> Hop {
    Hop::new(Traced { name: name.into(), kind, sidecar })
}

struct Traced {
    name: Arc<str>,
    kind: &'static str,
    sidecar: Hop,
}

impl Handler for Traced {
    fn handle(self: Arc<Self>, mut request: Request) -> Reply {
        let Some(parent) = Span::of(&request) else { return self.sidecar.send(request) };
        let span = parent.child(format!("sidecar {}", self.name));
        span.set("rollway.sidecar", self.name.clone());
        span.set("rollway.sidecar.kind", self.kind);
        span.enter(&mut request);
        let reply = self.sidecar.send(request);
        Box::pin(async move {
            let replied = reply.await.inspect(|response| span.answered(response.status()));
            span.cover(replied)
        })
    }

    fn status(&self) -> Fields {
        self.sidecar.status()
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        Box::pin(async move { self.sidecar.check().await })
    }
}
