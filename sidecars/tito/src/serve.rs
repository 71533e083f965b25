//! The way of a call through tito.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, stream};
use http::StatusCode;
use rollway_wire::form::{self, Conversation, Event, Role, ToolChoice};
use rollway_wire::turn::{self, Message, Reason, Turn};
use rollway_wire::{Api, Call, Error, Note, Request, Response, aside};

use crate::check::TOOLS_NOT_SHOWN;
use crate::engine::{Generation, Link};
use crate::family::Reader;
use crate::plan::Plan;
use crate::reply::Reply;
use crate::sampling::{Sampling, unrecordable};
use crate::text::Decoder;
use crate::tree::{Asked, Tree};
use crate::{Family, Tito};

/// A turn that is being sampled.
struct Pending {
    tito: Arc<Tito>,
    call: Call,
    asked: Asked,
    rerendered: bool,
    turn: Turn,
    generation: Generation,
    reply: Reply,
}

impl Tito {
    pub(crate) async fn serve(self: Arc<Self>, request: Request) -> Result<Response, Error> {
        let path = request.uri().path();
        if path == aside::MODELS {
            return self.list_models(&request).await;
        }
        let api = Api::of_path(path);
        if api.is_none() && path != aside::COUNT_TOKENS {
            let message = format!("tito cannot record {path}: use Chat, Messages or Responses");
            return Err(Error::bad_request("unrecordable", message));
        }
        let call = Call::of(&request).cloned().ok_or_else(|| {
            let message = "tito got a request that belongs to no call, so it could not record \
                           it: a sidecar in front of tito must pass x-request-id on";
            Error::new(StatusCode::INTERNAL_SERVER_ERROR, "no_session", message)
        })?;
        let Some(api) = api else { return self.count_tokens(&call, &request) };
        let retries = note_retries(&call, &request);
        let (conversation, responder) = form::accept(api, &request)?;
        self.admit(&conversation)?;
        only_turn_of(&call)?;
        let pending = self.begin(call, &request, conversation, retries)?;
        Ok(responder.respond(pending.events()).await)
    }

    /// In a shape that both SDKs read.
    async fn list_models(&self, request: &Request) -> Result<Response, Error> {
        let list = Link::new(self.next.clone(), request).look_up(aside::MODELS).await?;
        let models = list["data"].as_array().ok_or_else(|| {
            Error::bad_gateway("upstream_error", "the engine gave no list of its models")
        })?;
        Ok(aside::model_list(models.clone()))
    }

    fn count_tokens(&self, call: &Call, request: &Request) -> Result<Response, Error> {
        let conversation = form::decode(Api::Messages, request)?;
        let sampling = Sampling::settle(&conversation, [&self.set, call.session().set()])?;
        let (_, plan) = self.plan(call, &conversation, &sampling)?;
        Ok(aside::token_count(plan.prompt().len as u64))
    }

    /// Refuses what could not be recorded exactly, or not be answered as asked.
    fn admit(&self, conversation: &Conversation) -> Result<(), Error> {
        if conversation.messages.iter().any(|message| message.media().next().is_some()) {
            return Err(unrecordable("an image or a document"));
        }
        if matches!(conversation.tool_choice, Some(ToolChoice::Required | ToolChoice::Named(_))) {
            return Err(unrecordable("a `tool_choice` that forces a call"));
        }
        if conversation.prefill {
            return Err(unrecordable("a prefill (an assistant's message at the end)"));
        }
        if !conversation.tools.is_empty() && self.model.family.is_none() {
            let message = format!(
                "the request has tools, and tito cannot tell from the chat template how this \
                 model calls them: use a template with tools, or set `family` to one of {}",
                Family::names()
            );
            return Err(Error::bad_request("unknown_family", message));
        }
        if !self.shows_tools && !names_its_tools(conversation) {
            return Err(Error::bad_request("tools_not_shown", TOOLS_NOT_SHOWN));
        }
        Ok(())
    }

    fn begin(
        self: Arc<Self>,
        call: Call,
        request: &Request,
        conversation: Conversation,
        retries: u32,
    ) -> Result<Pending, Error> {
        let sampling = Sampling::settle(&conversation, [&self.set, call.session().set()])?;
        let (asked, plan) = self.plan(&call, &conversation, &sampling)?;
        let prompt = plan.prompt();
        let parent = plan.path.last();
        let known = parent.map_or(0, |parent| parent.echo_at);
        let turn = Turn {
            id: fastrand::u64(..),
            parent: parent.map(|parent| parent.turn.id),
            start: prompt.len as u64,
            setup: parent.is_none().then(|| asked.setup.clone()),
            messages: asked.messages[known..].iter().map(|message| message.whole).collect(),
            follows: call.with_state(|tree: &mut Tree| {
                tree.last_echoed(&asked, known + usize::from(parent.is_some()))
            }),
            retries,
            prompt: plan.rendered.ids,
            ..Turn::default()
        };
        let callable = conversation.tool_choice != Some(ToolChoice::None);
        let tools = if callable { conversation.tools } else { Vec::new() };
        let model = self.model.clone();
        let reader = Reader::new(model.family, tools, model.thinks, plan.rendered.opens_thinking);
        let reply = Reply::new(model, Decoder::new(sampling.stop.clone()), reader);
        let link = Link::new(self.next.clone(), request);
        let generation = Generation::new(self.clone(), link, prompt, sampling);
        Ok(Pending {
            tito: self,
            call,
            asked,
            rerendered: plan.rerendered,
            turn,
            generation,
            reply,
        })
    }

    fn plan(
        &self,
        call: &Call,
        conversation: &Conversation,
        sampling: &Sampling,
    ) -> Result<(Asked, Plan), Error> {
        // An argument that the template never reads must not start a new sample when it changes.
        let mut arguments = sampling.template_arguments.clone();
        arguments.retain(|name, _| self.model.template.reads(name));
        let (path, asked) = call.with_state(|tree: &mut Tree| {
            let asked = tree.read(conversation, &arguments, &self.identity)?;
            Ok::<_, Error>((tree.path(&asked), asked))
        })?;
        Ok((asked, Plan::new(&self.model, self.history, conversation, &arguments, path)?))
    }
}

impl Pending {
    fn events(self) -> impl Stream<Item = Result<Event, Error>> + Send {
        // Boxed, since the state is moved once for each token.
        let batches = stream::unfold(Some((Box::new(self), true)), |state| async move {
            let (mut pending, first) = state?;
            let mut events = Vec::new();
            // An engine can still refuse the prompt under a 200, so only a token starts the reply.
            let finish = loop {
                match pending.reply.advance(&mut pending.generation, &mut events).await {
                    Err(error) => return Some((vec![Err(error)], None)),
                    Ok(None) if pending.generation.ids.is_empty() => {}
                    Ok(finish) => break finish,
                }
            };
            let next = match finish {
                Some(finish) => {
                    match pending.note(finish) {
                        Ok(end) => events.push(end),
                        Err(error) => return Some((vec![Err(error)], None)),
                    }
                    None
                }
                None => Some((pending, false)),
            };
            let events = first.then_some(Event::Start).into_iter().chain(events);
            Some((events.map(Ok).collect(), next))
        });
        batches.flat_map(stream::iter)
    }

    /// Notes the turn, and gives the reply's last event.
    fn note(self, finish: form::Finish) -> Result<Event, Error> {
        only_turn_of(&self.call)?;
        let mut turn = self.turn;
        let usage = self.reply.complete(self.generation, &finish, &mut turn);
        turn.fork = self.call.with_state(|tree: &mut Tree| tree.fork(&turn, &self.asked));
        if let Some(fork) = &mut turn.fork {
            let again = fork.reason() == Reason::AskedAgain;
            if self.rerendered && !again {
                *fork = Reason::Rerendered.into();
            }
            // A marked retry takes the place of the reply that was lost.
            if !(again && turn.retries > 0) {
                self.tito.forks[&fork.reason()].fetch_add(1, std::sync::atomic::Ordering::Relaxed);
            }
        }
        self.call.note::<Tree>(turn.encode_to_vec());
        Ok(Event::End { finish, usage })
    }
}

/// Whether the system text names each tool on offer.
fn names_its_tools(conversation: &Conversation) -> bool {
    let system = conversation.messages.iter().filter(|message| message.role == Role::System);
    let texts: Vec<_> =
        system.flat_map(|message| message.texts()).map(|text| text.to_str()).collect();
    let is_named = |name: &str| texts.iter().any(|text| text.contains(name));
    conversation.tools.iter().all(|tool| is_named(&tool.name.to_str()))
}

/// How many tries the agent's SDK says came before this one. Even a retry that fails shows that
/// the agent never got the reply before it.
fn note_retries(call: &Call, request: &Request) -> u32 {
    let count = request.headers().get("x-stainless-retry-count");
    let count: u32 = count.and_then(|count| count.to_str().ok()?.parse().ok()).unwrap_or(0);
    if count > 0 {
        let note = Note { topic: turn::RETRY_TOPIC.into(), data: count.to_string().into() };
        call.remarks().notes.push(note);
    }
    count
}

/// Of two replies in one call, nothing tells which one the agent was given.
fn only_turn_of(call: &Call) -> Result<(), Error> {
    if call.remarks().notes.iter().any(|note| note.topic == turn::TOPIC) {
        let message = "a sidecar asked tito for a second reply in one call, and only the reply that \
                       the agent gets may be trained on: have it ask once";
        return Err(Error::bad_request("unrecordable", message));
    }
    Ok(())
}
