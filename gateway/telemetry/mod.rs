//! What monitoring gets: Prometheus metrics, and OpenTelemetry spans when `OTEL_*` asks for them.
//!
//! Neither holds a body, an address or an error's message: only names from the config, ids, counts
//! and the fixed words for causes.

mod call;
mod collector;
mod histogram;
mod scrape;
mod settings;
mod span;
mod tally;
mod tracer;

pub use self::call::{Arrival, CallSpans};
pub use self::histogram::Histogram;
pub use self::scrape::Scraper;
pub use self::span::{Span, traced_sidecar};
pub use self::tally::{Calls, Queue, Tally, Tries};
pub use self::tracer::Tracer;
