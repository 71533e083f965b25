//! The spans that Forward makes for a call: `tunnel`, `forward`, and the one of the GenAI conventions.

use std::sync::Arc;
use std::time::SystemTime;

use http::request::Parts;
use http::{Extensions, StatusCode};
use opentelemetry::trace::{Link, SpanKind};
use rollway_rollout::{Outcome, Reply, Session};
use rollway_wire::{Api, Error, Request, Response, form, sse};
use serde::Deserialize;

use super::span::{self, Span};
use super::tracer::{Tracer, is_on};

const MAX_MODEL_BYTES: usize = 128;

/// When a call's gRPC stream reached the gateway. Its session, and so its trace, is known later.
#[derive(Clone, Copy)]
pub struct Arrival(Option<SystemTime>);

impl Arrival {
    pub fn now() -> Self {
        Self(is_on().then(SystemTime::now))
    }

    pub fn note_in(self, extensions: &mut Extensions) {
        if self.0.is_some() {
            extensions.insert(self);
        }
    }
}

#[derive(Clone)]
pub struct CallSpans {
    tunnel: Option<Span>,
    forward: Span,
    /// For a call that asks a model for something.
    inference: Option<Span>,
}

impl CallSpans {
    /// For a request whose path the config declares.
    ///
    /// None when the sampler leaves the session out, which `traceparent` then tells the engines.
    pub fn start(
        tracer: &Arc<Tracer>,
        session: &Session,
        request_id: &str,
        head: &mut Parts,
    ) -> Option<Box<Self>> {
        // An agent is not trusted to choose the trace, or whether there is one.
        let (root, agents) = (tracer.root_of(session), span::named_in(&head.headers));
        head.headers.remove("tracestate");
        if !root.is_sampled() {
            span::stamp(&mut head.headers, root.trace_id(), root.span_id(), root.trace_flags());
            return None;
        }
        let tunnel = head.extensions.get().and_then(|Arrival(at)| *at).map(|arrived| {
            let tunnel = Span::under_root(tracer, &root, "tunnel");
            tunnel.edit(|data| (data.span_kind, data.start_time) = (SpanKind::Server, arrived));
            tunnel.set("rpc.system.name", "grpc");
            tunnel
        });
        let forward = match &tunnel {
            Some(tunnel) => tunnel.child("forward"),
            None => Span::under_root(tracer, &root, "forward"),
        };
        forward.edit(|data| {
            data.span_kind = if tunnel.is_some() { SpanKind::Internal } else { SpanKind::Server };
            data.links.links.extend(agents.map(Link::with_context));
        });
        forward.set("session.id", session.id.clone());
        forward.set("rollway.request_id", request_id.to_owned());
        forward.set_method(&head.method);
        forward.set("http.route", head.uri.path().to_owned());
        Some(Box::new(Self { tunnel, forward, inference: None }))
    }

    /// The request is whole, and about to go to the first hop.
    pub fn send(&mut self, session: &Session, request: &mut Request) {
        self.inference = operation_of(request.uri().path()).map(|(operation, provider)| {
            let asked: Named = serde_json::from_slice(request.body()).unwrap_or_default();
            let (stream, model) = (asked.stream, asked.model());
            let name = model.as_ref().map_or(operation.into(), |it| format!("{operation} {it}"));
            let span = self.forward.child(name);
            span.edit(|data| data.span_kind = SpanKind::Client);
            span.set("gen_ai.operation.name", operation);
            span.set("gen_ai.provider.name", provider);
            span.set("gen_ai.conversation.id", session.id.clone());
            model.into_iter().for_each(|model| span.set("gen_ai.request.model", model));
            if stream == Some(true) {
                span.set("gen_ai.request.stream", true);
            }
            span
        });
        self.inference.as_ref().unwrap_or(&self.forward).enter(request);
    }

    pub fn refuse(&self, error: &Error) {
        self.forward.set("rollway.outcome", "refused");
        self.fail(error.cause);
        self.forward.answered(error.status);
    }

    pub fn fail(&self, cause: &'static str) {
        self.inference.iter().chain([&self.forward]).for_each(|span| span.fail(cause));
    }

    pub fn end(&self, api: Api, reply: &Reply) {
        let word = match reply.outcome {
            Outcome::Ok => "ok",
            Outcome::Error => "error",
            Outcome::Cut => "cut",
            Outcome::Cancelled => "cancelled",
        };
        self.forward.set("rollway.outcome", word);
        let status = reply.status.and_then(|code| StatusCode::from_u16(code).ok());
        for span in self.inference.iter().chain([&self.forward]) {
            status.inspect(|&status| span.answered(status));
        }
        if reply.outcome.is_failure() {
            self.fail(word);
        }
        self.inference.iter().for_each(|span| describe_reply(span, api, reply));
    }

    /// The tunnel's span lasts until the reply has left through it.
    pub fn hand_over(self, response: Response) -> Result<Response, Error> {
        match self.tunnel {
            Some(tunnel) => tunnel.cover(Ok(response)),
            None => Ok(response),
        }
    }
}

/// The conventions' operation, and the provider whose API it is.
fn operation_of(path: &str) -> Option<(&'static str, &'static str)> {
    match (Api::of_path(path), path) {
        (Some(Api::Messages), _) => Some(("chat", "anthropic")),
        (Some(_), _) => Some(("chat", "openai")),
        (None, "/v1/completions") => Some(("text_completion", "openai")),
        (None, "/v1/embeddings") => Some(("embeddings", "openai")),
        _ => None,
    }
}

fn describe_reply(span: &Span, api: Api, reply: &Reply) {
    if !matches!(reply.status, Some(200..300)) {
        return;
    }
    let streamed = reply.is_stream();
    if let Some(waited) = reply.first_byte_us.filter(|_| streamed) {
        span.set("gen_ai.response.time_to_first_chunk", waited as f64 / 1e6);
    }
    let opening: Option<Named> = match streamed {
        true => sse::events(&reply.body).find_map(|event| serde_json::from_slice(&event.data).ok()),
        false => serde_json::from_slice(&reply.body).ok(),
    };
    if let Some(model) = opening.and_then(Named::model) {
        span.set("gen_ai.response.model", model);
    }
    let Some(usage) = form::usage_of(api, &reply.body, streamed) else { return };
    span.set("gen_ai.usage.input_tokens", usage.input_tokens as i64);
    span.set("gen_ai.usage.output_tokens", usage.output_tokens as i64);
    let parts = [
        ("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens),
        ("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens),
    ];
    for (name, count) in parts.into_iter().filter(|(_, count)| *count > 0) {
        span.set(name, count as i64);
    }
}

/// All that is read of a request, a reply or its first event.
#[derive(Default, Deserialize)]
struct Named {
    model: Option<String>,
    stream: Option<bool>,
    /// Messages and Responses wrap the reply in their first event.
    #[serde(alias = "response")]
    message: Option<Box<Named>>,
}

impl Named {
    /// Only what looks like a name, so that the field carries no prose and no URL into a span.
    fn model(self) -> Option<String> {
        self.model.or(self.message.and_then(|inner| inner.model)).filter(|name| {
            let is_word = name.bytes().all(|byte| byte.is_ascii_graphic()) && !name.contains("://");
            is_word && (1..=MAX_MODEL_BYTES).contains(&name.len())
        })
    }
}
