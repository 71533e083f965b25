//! An agent as a model: each call is one turn, and the agent's words are the reply.

use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{TryFutureExt, stream};
use http::{Method, StatusCode};
use rollway_wire::form::{self, Conversation, Event, Finish, Text, Usage};
use rollway_wire::{Api, Error, Handler, Hop, Reply, Request, Response, aside, session_id};
use serde_json::json;
use tokio::process::Command;

use crate::client::Turn;
use crate::pool::{History, Lease, Pool};
use crate::protocol::{Permissions, Stop, Update};
use crate::{cause, prompt};

pub const MAX_SESSIONS: NonZeroU16 = NonZeroU16::new(8).unwrap();

pub struct Config {
    /// Gives the command for each start of the agent.
    pub command: Box<dyn Fn() -> Command + Send + Sync>,
    /// Where the agent works: an absolute path.
    pub folder: PathBuf,
    pub permissions: Permissions,
    /// For each process of the agent.
    pub max_sessions: NonZeroU16,
    pub prompt_timeout: Duration,
}

/// Starts the agent, so that a wrong command is known before any call.
pub async fn new(config: Config) -> Result<Hop, Error> {
    Ok(Hop::shared(Pool::start(config).await?))
}

impl Handler for Pool {
    fn handle(self: Arc<Self>, request: Request) -> Reply {
        Box::pin(async move {
            let path = request.uri().path();
            match (request.method(), path, Api::of_path(path)) {
                (&Method::POST, _, Some(api)) => reply(self, api, &request).await,
                (&Method::POST, aside::COUNT_TOKENS, _) => Ok(aside::token_count(
                    form::decode(Api::Messages, &request)?.estimated_tokens(),
                )),
                (&Method::GET, aside::MODELS, _) => {
                    Ok(aside::model_list(vec![json!({"id": "acp"})]))
                }
                (method, ..) => {
                    let message = format!("an ACP agent does not serve {method} {path}");
                    Err(Error::new(StatusCode::NOT_FOUND, "not_found", message))
                }
            }
        })
    }
}

async fn reply(pool: Arc<Pool>, api: Api, request: &Request) -> Result<Response, Error> {
    let (conversation, responder) = form::accept(api, request)?;
    prompt::check(&conversation)?;
    let begun = Answering::begin(pool, session_id(request).into(), conversation);
    let events = begun.map_ok(|answering| {
        stream::try_unfold(answering, |mut answering: Answering| async move {
            Ok::<_, Error>(Some((answering.next().await?, answering)))
        })
    });
    Ok(responder.respond(events.try_flatten_stream()).await)
}

/// The turn comes first, so that it is cancelled before its session goes back.
struct Answering {
    turn: Turn,
    lease: Lease,
    owner: String,
    conversation: Conversation,
    said: String,
    thought_bytes: usize,
    /// Whether a tool has run since the last text, which then starts a paragraph.
    was_interrupted: bool,
    denied: Option<Text>,
}

impl Answering {
    async fn begin(
        pool: Arc<Pool>,
        owner: String,
        conversation: Conversation,
    ) -> Result<Self, Error> {
        let limit = pool.config.prompt_timeout;
        let lease = pool.lease(&owner, &conversation.messages).await?;
        let (session, new) = (lease.session(), &conversation.messages[lease.known..]);
        let turn = session.prompt(prompt::blocks(new, session.client.takes_images)?, limit);
        let (said, thought_bytes, was_interrupted, denied) = Default::default();
        Ok(Self { turn, lease, owner, conversation, said, thought_bytes, was_interrupted, denied })
    }

    async fn next(&mut self) -> Result<Event, Error> {
        loop {
            match self.turn.next().await? {
                Update::Text(text) => {
                    let text = match std::mem::take(&mut self.was_interrupted) {
                        true => Text::join([&"\n\n".into(), &text], ""),
                        false => text,
                    };
                    self.said += &text.to_str();
                    return Ok(Event::Text(text));
                }
                Update::Thinking(text) => {
                    self.thought_bytes += text.escaped().len();
                    return Ok(Event::Thinking(text));
                }
                Update::Tool(_) => self.was_interrupted = !self.said.is_empty(),
                Update::Denied(title) => self.denied = Some(title),
                Update::Stop(stop) => return self.end(stop),
            }
        }
    }

    fn end(&mut self, stop: Stop) -> Result<Event, Error> {
        let failed = |cause, what: &str| {
            let denial = self.denied.as_ref().map(|title| {
                format!(
                    ", after it was denied permission for {:?}; see `permissions`",
                    title.to_str()
                )
            });
            Err(self.turn.error(cause, format!("the agent {what}{}", denial.unwrap_or_default())))
        };
        let finish = match stop {
            Stop::Cancelled => return failed(cause::CANCELLED, "ended its turn as `cancelled`"),
            Stop::EndTurn if self.said.trim().is_empty() => {
                return failed(cause::NO_ANSWER, "ended its turn with no answer");
            }
            Stop::EndTurn => Finish::Stop,
            Stop::MaxTokens | Stop::MaxTurnRequests => Finish::Length,
            Stop::Refusal => Finish::Filtered,
        };
        let tokens = |bytes: usize| bytes.div_ceil(4) as u64;
        let usage = Usage {
            input_tokens: self.conversation.estimated_tokens(),
            output_tokens: tokens(self.said.len() + self.thought_bytes),
            reasoning_tokens: tokens(self.thought_bytes),
            cached_tokens: 0,
        };
        // After a refusal the agent forgets the prompt, so the session is not what the caller has.
        self.lease.history = (stop != Stop::Refusal).then(|| History {
            owner: std::mem::take(&mut self.owner),
            messages: std::mem::take(&mut self.conversation.messages),
            answer: std::mem::take(&mut self.said),
        });
        Ok(Event::End { finish, usage })
    }
}
