//! The text of `/metrics`. Anyone may ask for it, so it takes no lock that a call waits for, and
//! each label is a fixed word or a name from the config.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use rollway_rollout::Census;
use rollway_wire::turn::Reason;
use tokio::sync::Mutex;

use super::{Histogram, Queue, Tally, Tracer, Tries};
use crate::export::{self, Export};
use crate::sessions::Sessions;
use crate::wiring::{Wired, Wiring};

/// A census stands for this many times as long as it took, so no scraper gets 2% of a core for it.
const CENSUS_LIFE: u32 = 50;

pub struct Scraper {
    sessions: Arc<Sessions>,
    wiring: Arc<Wiring>,
    tally: Arc<Tally>,
    export: Option<Arc<Export>>,
    stored: Arc<Mutex<Option<Reading>>>,
}

/// With the time until which it stands.
type Reading = (Arc<Stored>, Instant);

/// What has to be read from the store.
struct Stored {
    census: Census,
    export: Option<export::Status>,
}

impl Scraper {
    pub fn new(
        sessions: Arc<Sessions>,
        wiring: Arc<Wiring>,
        tally: Arc<Tally>,
        export: Option<Arc<Export>>,
    ) -> Arc<Self> {
        Arc::new(Self { sessions, wiring, tally, export, stored: Arc::default() })
    }

    pub async fn scrape(&self) -> String {
        let (wiring, tally) = (self.wiring.clone(), self.tally.clone());
        let mut registry = Registry::with_prefix("rollway");
        registry.register_collector(Box::new(Scrape {
            wiring,
            tally,
            stored: self.stored().await,
        }));
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }

    /// None when the store cannot be read, which must not hide the other metrics.
    async fn stored(&self) -> Option<Arc<Stored>> {
        let mut last = self.stored.clone().lock_owned().await;
        if let Some((stored, _)) = last.clone().filter(|(_, until)| Instant::now() < *until) {
            return Some(stored);
        }
        let export = self.export.clone();
        let taken = self.sessions.blocking(move |sessions| {
            let started = Instant::now();
            let export = export.map(|export| export.status()).transpose()?;
            let stored = Arc::new(Stored { census: sessions.store.census()?, export });
            *last = Some((stored.clone(), Instant::now() + started.elapsed() * CENSUS_LIFE));
            Ok(stored)
        });
        taken.await.inspect_err(|error| tracing::warn!("cannot measure the store: {error}")).ok()
    }
}

struct Scrape {
    wiring: Arc<Wiring>,
    tally: Arc<Tally>,
    stored: Option<Arc<Stored>>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("Scrape")
    }
}

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let out = &mut Families(encoder);
        let version = [([("version", env!("CARGO_PKG_VERSION"))], Gauge(1))];
        out.labelled("build_info", "Always 1, with the gateway's version.", version)?;
        self.calls(out)?;
        self.upstreams(out)?;
        self.sidecars(out)?;
        self.stored.iter().try_for_each(|stored| store(out, stored))?;
        self.wiring.tracer.iter().try_for_each(|tracer| spans(out, tracer))
    }
}

impl Scrape {
    fn calls(&self, out: &mut Families) -> fmt::Result {
        let Tally { calls, first_token, duration, tokens: [input, output] } = &*self.tally;
        let outcomes = [
            ("ok", &calls.ok),
            ("error", &calls.error),
            ("cut", &calls.cut),
            ("cancelled", &calls.cancelled),
            ("refused", &calls.refused),
        ];
        let outcomes = outcomes.map(|(word, count)| ([("outcome", word)], counter(count)));
        out.labelled("calls", "Calls that have ended.", outcomes)?;
        out.one("calls_in_flight", "Calls under way.", Gauge(calls.in_flight.load(Relaxed)))?;
        let help = "From a call's start to the first byte of a successful reply's body.";
        out.one("time_to_first_token_seconds", help, first_token)?;
        out.one("call_duration_seconds", "From a call's start to its reply's end.", duration)?;
        let tokens =
            [([("type", "input")], counter(input)), ([("type", "output")], counter(output))];
        out.labelled("tokens", "Tokens of the calls that have ended.", tokens)
    }

    fn upstreams(&self, out: &mut Families) -> fmt::Result {
        let tries = |count: fn(&Tries) -> &AtomicU64| {
            self.each("upstream", move |hop| Some(counter(count(&hop.upstream.as_ref()?.tries))))
        };
        out.labelled("attempts", "Tries at an upstream.", tries(|tries| &tries.made))?;
        let help = "Tries that got an error status or no reply.";
        out.labelled("attempt_failures", help, tries(|tries| &tries.failed))?;
        out.labelled("retries", "Tries that were made again.", tries(|tries| &tries.retried))?;

        fn queue(hop: &Wired) -> Option<&Queue> {
            hop.queue.as_deref()
        }
        let waits = self.each("upstream", |hop| Some(&queue(hop)?.wait));
        let help = "The wait of each request that a pause or a concurrency cap held.";
        out.labelled("queue_wait_seconds", help, waits)?;
        let lengths = self.each("upstream", |hop| Some(Gauge(queue(hop)?.length.load(Relaxed))));
        out.labelled("queue_length", "Requests that a pause or a concurrency cap holds.", lengths)?;
        let paused =
            self.each("upstream", |hop| Some(Gauge(queue(hop)?.paused.load(Relaxed).into())));
        out.labelled("paused", "1 during a pause for a weight update.", paused)
    }

    fn sidecars(&self, out: &mut Families) -> fmt::Result {
        let restarts = self.each("sidecar", |hop| Some(Counter(hop.process.as_ref()?.restarts())));
        out.labelled("sidecar_restarts", "Restarts of a supervised process.", restarts)?;
        let up = self.each("sidecar", |hop| Some(Gauge(hop.process.as_ref()?.is_running().into())));
        out.labelled("sidecar_up", "1 while a supervised process is running.", up)?;

        let titos = self.wiring.hops.iter().filter(|(_, hop)| hop.kind == "tito");
        let forks = titos.flat_map(|(name, tito)| {
            let status = tito.hop.status();
            Reason::all().map(move |reason| {
                let count = status["forks"][reason.words()].as_u64().unwrap_or(0);
                ([("sidecar", name.as_str()), ("reason", reason.words())], Counter(count))
            })
        });
        out.labelled("forks", "Turns for which tito started a new branch.", forks)
    }

    /// A sample for each hop that has one, with the hop's name as `label`.
    fn each<'a, S>(
        &'a self,
        label: &'a str,
        sample: impl Fn(&'a Wired) -> Option<S>,
    ) -> impl Iterator<Item = (Labels<'a, 1>, S)> {
        let hops = self.wiring.hops.iter();
        hops.filter_map(move |(name, hop)| Some(([(label, name.as_str())], sample(hop)?)))
    }
}

fn store(out: &mut Families, Stored { census, export }: &Stored) -> fmt::Result {
    out.one("sessions_open", "Sessions that have not ended.", Gauge(census.open))?;
    let help = "Ended sessions that no trainer has acknowledged yet.";
    out.one("trajectories_pending", help, Gauge(census.ended))?;
    out.one("store_size_bytes", "The size of the index and the logs.", Gauge(census.bytes))?;
    let Some(export) = export else { return Ok(()) };
    out.one("export_pending", "Ended sessions that the export lacks.", Gauge(export.pending()))?;
    let help = "1 from a failed try at the export until a batch has gone.";
    out.one("export_failing", help, Gauge(export.is_failing().into()))
}

fn spans(out: &mut Families, tracer: &Tracer) -> fmt::Result {
    out.one("spans_ended", "Spans that were put up for export.", counter(&tracer.ended))?;
    out.one("spans_exported", "Spans that the collector took.", counter(&tracer.exported))
}

type Labels<'a, const N: usize> = [(&'a str, &'a str); N];

struct Families<'a>(DescriptorEncoder<'a>);

impl Families<'_> {
    fn one<S: Sample>(&mut self, name: &str, help: &str, sample: S) -> fmt::Result {
        sample.write(self.0.encode_descriptor(name, help, None, S::TYPE)?)
    }

    fn labelled<'a, S: Sample, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a, N>, S)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, S::TYPE)?;
        for (labels, sample) in samples {
            sample.write(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

trait Sample {
    const TYPE: MetricType;

    fn write(self, encoder: MetricEncoder) -> fmt::Result;
}

struct Counter(u64);
struct Gauge(u64);

fn counter(count: &AtomicU64) -> Counter {
    Counter(count.load(Relaxed))
}

impl Sample for Counter {
    const TYPE: MetricType = MetricType::Counter;

    fn write(self, mut encoder: MetricEncoder) -> fmt::Result {
        encoder.encode_counter::<NoLabelSet, _, u64>(&self.0, None)
    }
}

impl Sample for Gauge {
    const TYPE: MetricType = MetricType::Gauge;

    fn write(self, mut encoder: MetricEncoder) -> fmt::Result {
        encoder.encode_gauge(&self.0)
    }
}

impl Sample for &Histogram {
    const TYPE: MetricType = MetricType::Histogram;

    fn write(self, encoder: MetricEncoder) -> fmt::Result {
        self.encode(encoder)
    }
}
