//! A model that needs no key, GPU or network. It speaks Chat, Messages and Responses.

mod decide;
mod example;
mod pace;
mod script;
mod tokens;

use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use rollway_wire::{Api, Call, Error, Handler, Hop, Mode, Reply, Request, Response, aside, form};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use self::script::Script;
pub use self::tokens::TokenConfig;

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Script(#[from] script::ScriptError),
    #[error(transparent)]
    Tokens(#[from] tokens::SetupError),
}

#[derive(Clone, Debug, Default, Deserialize, schemars::JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The pause before each token of a reply.
    pub token_gap_ms: u64,
    /// A file of rules that say what to answer.
    pub script: Option<std::path::PathBuf>,
    /// Makes it a token engine too, as vLLM and SGLang are.
    pub tokens: Option<TokenConfig>,
}

impl Config {
    /// With its relative paths starting from `folder`.
    #[must_use]
    pub fn relative_to(mut self, folder: &std::path::Path) -> Self {
        self.script = self.script.map(|script| folder.join(script));
        if let Some(tokens) = &mut self.tokens {
            tokens.tokenizer = folder.join(&tokens.tokenizer);
        }
        self
    }
}

pub fn new(config: Config) -> Result<Hop, SetupError> {
    let token_gap = Duration::from_millis(config.token_gap_ms);
    let engine = config.tokens.map(|tokens| tokens::Engine::new(tokens, token_gap)).transpose()?;
    let script = config.script.as_deref().map(Script::load).transpose()?;
    Ok(Hop::new(Mock { token_gap, script, engine }))
}

struct Mock {
    token_gap: Duration,
    script: Option<Script>,
    engine: Option<tokens::Engine>,
}

impl Handler for Mock {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        if let Some(call) = Call::of(&request) {
            call.remarks().mode = Some(Mode::Mock);
        }
        Box::pin(async move {
            if let Some(response) = self.engine.as_ref().and_then(|engine| engine.serve(&request)) {
                return Ok(response);
            }
            let path = request.uri().path();
            match (request.method(), path, Api::of_path(path)) {
                (&Method::POST, _, Some(api)) => self.reply(api, &request).await,
                (&Method::POST, aside::COUNT_TOKENS, _) => Ok(aside::token_count(
                    form::decode(Api::Messages, &request)?.estimated_tokens(),
                )),
                (&Method::GET, aside::MODELS, _) => {
                    Ok(aside::model_list(vec![json!({"id": "mock"})]))
                }
                (&Method::GET, "/health", _) => Ok(aside::json_response("{}")),
                (method, ..) => {
                    let message = format!("the mock does not serve {method} {path}");
                    Err(Error::new(StatusCode::NOT_FOUND, "not_found", message))
                }
            }
        })
    }

    fn status(&self) -> Map<String, Value> {
        Map::from_iter([("mode".into(), json!(Mode::Mock))])
    }
}

impl Mock {
    async fn reply(&self, api: Api, request: &Request) -> Result<Response, Error> {
        if let Some(script) = &self.script {
            return script.reply(api, request, self.token_gap).await;
        }
        let (conversation, responder) = form::accept(api, request)?;
        let events = pace::tokens(decide::reply(&conversation), &conversation);
        Ok(responder.respond(pace::spaced(events, self.token_gap)).await)
    }
}
