//! Lets an agent that speaks any of the three APIs use an upstream that speaks one.
//!
//! The codecs are in [`rollway_wire::form`]. This crate is the HTTP around them.

mod exchange;
mod tally;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use http::Method;
use rollway_wire::{Api, Error, Handler, Hop, Reply, Request, Response, aside, body, form};
use serde::Deserialize;
use serde_json::{Map, Value};

pub use rollway_wire::form::Engine;

#[derive(Clone, Copy, Debug, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// The one API that the next hop understands.
    pub speaks: Api,
    /// The server behind it, for its quirks.
    #[serde(default)]
    pub engine: Engine,
}

pub fn new(config: Config, next: Hop) -> Hop {
    Hop::new(Translate { config, next, tally: tally::Tally::default() })
}

struct Translate {
    config: Config,
    next: Hop,
    tally: tally::Tally,
}

impl Handler for Translate {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        let (path, speaks) = (request.uri().path(), self.config.speaks);
        match (request.method(), path, Api::of_path(path)) {
            (&Method::POST, _, Some(api)) if api != speaks => Box::pin(self.exchange(api, request)),
            (&Method::POST, aside::COUNT_TOKENS, _) if speaks != Api::Messages => {
                Box::pin(async move {
                    Ok(aside::token_count(
                        form::decode(Api::Messages, &request)?.estimated_tokens(),
                    ))
                })
            }
            (&Method::GET, aside::MODELS, _)
                if request.headers().contains_key(exchange::ANTHROPIC_VERSION)
                    != (speaks == Api::Messages) =>
            {
                Box::pin(self.models(request))
            }
            _ => self.next.send(request),
        }
    }

    fn status(&self) -> Map<String, Value> {
        self.tally.status()
    }

    fn check(self: Arc<Self>) -> BoxFuture<'static, Result<Vec<String>, Error>> {
        let line = format!("translates every API to {}", self.config.speaks.path());
        Box::pin(async { Ok(vec![line]) })
    }
}

impl Translate {
    async fn models(self: Arc<Self>, request: Request) -> Result<Response, Error> {
        #[derive(Deserialize)]
        struct List {
            data: Vec<Value>,
        }
        // The answer is one page, and Anthropic's own holds 20 unless asked for more.
        let target = if self.config.speaks == Api::Messages {
            "/v1/models?limit=1000"
        } else {
            aside::MODELS
        };
        let response =
            self.next.send(exchange::redirect(request, self.config.speaks, target)).await?;
        if !response.status().is_success() {
            return Ok(response);
        }
        let list: List = serde_json::from_slice(&body::collect(response.into_body()).await?)
            .map_err(|error| {
                Error::bad_gateway(
                    "malformed_reply",
                    format!("the upstream's list of models cannot be read: {error}"),
                )
            })?;
        Ok(aside::model_list(list.data))
    }
}
