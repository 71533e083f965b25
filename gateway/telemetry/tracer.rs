//! A trace for each session, and the queue in which ended spans wait for the collector.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use opentelemetry::trace::{SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId};
use opentelemetry::{InstrumentationScope, Key, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{
    BatchSpanProcessor, Config, SamplingDecision, ShouldSample, SpanData, SpanProcessor,
};
use rollway_rollout::Session;

use super::collector::Collector;
use super::settings::{self, Settings};
use crate::egress::Policy;

/// The most that a collector can add to an exit.
const FLUSH_WITHIN: Duration = Duration::from_secs(2);

static ANY_TRACER: AtomicBool = AtomicBool::new(false);

/// All that a hook costs in a process that sends no spans.
pub(super) fn is_on() -> bool {
    ANY_TRACER.load(Relaxed)
}

pub struct Tracer {
    sampler: Box<dyn ShouldSample>,
    /// Bounded: when it is full, a span is dropped.
    queue: BatchSpanProcessor,
    scope: InstrumentationScope,
    pub(super) ended: AtomicU64,
    pub(super) exported: Arc<AtomicU64>,
}

impl Tracer {
    /// `OTEL_*` is often set for a whole machine, so a value that we cannot use stops no rollout.
    pub async fn from_env(policy: &Arc<Policy>) -> Option<Arc<Self>> {
        settings::hide_credentials();
        let made = async {
            let Some(settings) = Settings::read(settings::variable)? else { return Ok(None) };
            let policy = policy.clone();
            let start = move || Collector::new(&settings, &policy).map(Self::new);
            tokio::task::spawn_blocking(start).await?.map(Some)
        };
        made.await.inspect_err(|error| tracing::warn!("no spans are sent: {error:#}")).ok()?
    }

    fn new(collector: Collector) -> Arc<Self> {
        let Config { sampler, resource, .. } = Config::default();
        let version = env!("CARGO_PKG_VERSION");
        let mut ours =
            Resource::builder().with_attribute(KeyValue::new("service.version", version));
        let name = resource.get(&Key::new("service.name"));
        if name.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
            ours = ours.with_service_name("rollway");
        }
        let exported = collector.exported.clone();
        let mut queue = BatchSpanProcessor::builder(collector).build();
        queue.set_resource(&ours.build());
        let scope = InstrumentationScope::builder("rollway").with_version(version).build();
        ANY_TRACER.store(true, Relaxed);
        Arc::new(Self { sampler, queue, scope, ended: 0.into(), exported })
    }

    /// The session's own span. Its ids follow from what is stored, so every gateway finds the same.
    pub(super) fn root_of(&self, session: &Session) -> SpanContext {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&session.started_at.as_microsecond().to_le_bytes());
        let mut digest = hasher.update(session.id.as_bytes()).finalize_xof();
        let (mut trace, mut span) = ([0; 16], [0; 8]);
        digest.fill(&mut trace);
        digest.fill(&mut span);
        let (trace, span) = (TraceId::from_bytes(trace), SpanId::from_bytes(span));
        let sampling =
            self.sampler.should_sample(None, trace, "session", &SpanKind::Internal, &[], &[]);
        let sampled = sampling.decision == SamplingDecision::RecordAndSample;
        let flags = TraceFlags::default().with_sampled(sampled);
        SpanContext::new(trace, span, flags, false, Default::default())
    }

    /// Sends the root span. `meta` stays out of it: it may hold anything.
    pub fn session_ended(&self, session: &Session) {
        let mut root = self.start(self.root_of(session), SpanId::INVALID, "session".into());
        root.start_time = session.started_at.try_into().unwrap_or(root.start_time);
        let count = |name, count: u64| Some(KeyValue::new(name, count as i64));
        let counts = &session.counts;
        let attributes = [
            Some(KeyValue::new("session.id", session.id.clone())),
            Some(KeyValue::new("rollway.queue", session.queue.clone())),
            session.group.clone().map(|group| KeyValue::new("rollway.group", group)),
            Some(KeyValue::new("rollway.state", session.state.to_string())),
            session.end_reason.clone().map(|reason| KeyValue::new("rollway.end_reason", reason)),
            session.reward.map(|reward| KeyValue::new("rollway.reward", reward)),
            session.agent_exit.map(|code| KeyValue::new("rollway.agent_exit", i64::from(code))),
            count("rollway.calls", counts.calls),
            count("rollway.failed_calls", counts.failed_calls),
            count("rollway.input_tokens", counts.input_tokens),
            count("rollway.output_tokens", counts.output_tokens),
        ];
        root.attributes.extend(attributes.into_iter().flatten());
        self.end(root);
    }

    pub(super) fn start(&self, context: SpanContext, parent: SpanId, name: String) -> SpanData {
        let now = SystemTime::now();
        SpanData {
            span_context: context,
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: now,
            end_time: now,
            attributes: Vec::new(),
            dropped_attributes_count: 0,
            events: Default::default(),
            links: Default::default(),
            status: Status::Unset,
            instrumentation_scope: self.scope.clone(),
        }
    }

    pub(super) fn end(&self, mut span: SpanData) {
        if span.span_context.is_sampled() {
            span.end_time = SystemTime::now();
            self.ended.fetch_add(1, Relaxed);
            self.queue.on_end(span);
        }
    }

    /// Sends what is queued, and nothing afterwards.
    pub async fn flush(self: Arc<Self>) {
        // Not on the runtime's threads, which an exit waits for: a look-up in DNS can outlast the limit.
        let (done, flushed) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || done.send(self.queue.shutdown_with_timeout(FLUSH_WITHIN)));
        if !matches!(tokio::time::timeout(FLUSH_WITHIN, flushed).await, Ok(Ok(Ok(())))) {
            tracing::warn!("the collector did not take the last spans within {FLUSH_WITHIN:?}");
        }
    }
}
