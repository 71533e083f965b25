//! Whether to try again, and when. A request that may have run is repeated only if that is harmless.

use std::time::{Duration, Instant, SystemTime};

use http::{HeaderMap, Method, header};
use rollway_wire::Response;

use super::transport::Failure;
use crate::wait::Backoff;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT: Duration = Duration::from_secs(8);

pub(super) struct Retries {
    left: u32,
    deadline: Instant,
    harmless: bool,
    met_stale: bool,
    backoff: Option<Backoff>,
}

impl Retries {
    pub fn new(method: &Method, count: u32, budget: Duration) -> Self {
        let (deadline, harmless) = (Instant::now() + budget, method.is_safe());
        Self { left: count, deadline, harmless, met_stale: false, backoff: None }
    }

    /// The wait before another try, if there is to be one. A pool may have a member `elsewhere`.
    pub fn after(
        &mut self,
        tried: &Result<Response, Failure>,
        elsewhere: bool,
    ) -> Option<Duration> {
        let asked_wait = match tried {
            Err(Failure::Stale) => {
                return (!std::mem::replace(&mut self.met_stale, true)).then_some(Duration::ZERO);
            }
            Err(Failure::Connect(_)) => None,
            Err(Failure::Broken(_)) if self.harmless => None,
            Err(_) => return None,
            Ok(response) => {
                let status = response.status().as_u16();
                let worth_it =
                    matches!(status, 429 | 503) || self.harmless && matches!(status, 502 | 504);
                let refused =
                    response.headers().get("x-should-retry").is_some_and(|value| value == "false");
                if !worth_it || refused {
                    return None;
                }
                retry_after(response.headers())
            }
        };
        // Each such try ejects a member, so these end by themselves.
        if elsewhere && Instant::now() < self.deadline {
            return Some(Duration::ZERO);
        }
        self.left = self.left.checked_sub(1)?;
        let backoff = self.backoff.get_or_insert_with(|| Backoff::new(FIRST_WAIT, LONGEST_WAIT));
        let wait = backoff.next_wait().max(asked_wait.unwrap_or_default());
        (wait <= self.deadline.saturating_duration_since(Instant::now())).then_some(wait)
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name, per_second: f64| {
        Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? / per_second).ok()
    };
    let name = header::RETRY_AFTER.as_str();
    let date =
        || httpdate::parse_http_date(text(name)?).ok()?.duration_since(SystemTime::now()).ok();
    number("retry-after-ms", 1000.0).or_else(|| number(name, 1.0)).or_else(date)
}
