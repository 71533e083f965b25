//! Samples one reply, over as many requests as it takes.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use rollway_wire::turn::Span;
use rollway_wire::{Body, Error, Fields, WeightVersion, form, sse};

use super::{Engine, Failure, Finish, Length, Link, Output, Prompt, inexact, llama, sglang, vllm};
use crate::Tito;
use crate::sampling::Sampling;

/// An engine that aborts every request is asked again for about five minutes.
const MAX_FRUITLESS: u32 = 300;
const LONGEST_WAIT: Duration = Duration::from_secs(1);
/// No context is this long, so an engine that goes past it is broken.
const MAX_SAMPLED: usize = 4 << 20;
/// What vLLM and SGLang report until a trainer names a version.
const UNNAMED_VERSION: &str = "default";

/// The engine's context length, once it has been asked. It may not have said.
#[derive(Default)]
pub struct ContextLength(Mutex<Option<Option<u64>>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Stop,
    Length,
}

pub struct Generation {
    tito: Arc<Tito>,
    link: Link,
    prompt: Prompt,
    sampling: Sampling,
    request: Option<Streaming>,
    /// The engine refused the length that was asked for, so it gets the rest of its context.
    refused_length: bool,
    /// Aborts since the last token.
    fruitless: u32,
    /// The parameters of the request that sampled the first token.
    pub parameters: Fields,
    pub ids: Vec<u32>,
    pub logprobs: Vec<f64>,
    pub versions: Vec<Span>,
}

struct Streaming {
    body: Body,
    framer: sse::Framer,
    /// The list of ids in the request.
    sent: Bytes,
    /// How many tokens earlier requests sampled.
    offset: usize,
    output: Output,
    trainers_version: Option<Arc<str>>,
}

impl Generation {
    pub fn new(tito: Arc<Tito>, link: Link, prompt: Prompt, sampling: Sampling) -> Self {
        let (parameters, ids, logprobs, versions) = Default::default();
        let (request, refused_length, fruitless) = Default::default();
        Self {
            tito,
            link,
            prompt,
            sampling,
            request,
            refused_length,
            fruitless,
            parameters,
            ids,
            logprobs,
            versions,
        }
    }

    /// Waits for the engine, and adds what it sent to `ids` and `logprobs`.
    pub async fn advance(&mut self) -> Result<Option<End>, Error> {
        let before = self.ids.len();
        let finish = match self.request.is_some() {
            true => self.read().await,
            false => self.ask().await,
        };
        if self.ids.len() > before {
            self.fruitless = 0;
        }
        if !matches!(finish, Ok(None)) {
            self.close_request();
        }
        let spent = self.sampling.max_tokens.is_some_and(|most| self.ids.len() as u64 >= most);
        let finish = match finish {
            Ok(finish) => finish,
            Err(Failure::TooLong(limit)) => return self.too_long(limit),
            // The next request waits in the gateway until the trainer resumes.
            Err(Failure::Other(error)) if error.cause == Error::PAUSED => {
                return Ok(spent.then_some(End::Length));
            }
            Err(Failure::Other(error)) => return Err(error),
        };
        match finish {
            _ if self.ids.len() > MAX_SAMPLED => Err(inexact("tokens without end")),
            None => Ok(None),
            Some(Finish::Stop | Finish::Length) if self.ids.is_empty() => {
                Err(inexact("no token ids"))
            }
            Some(Finish::Stop) => Ok(Some(End::Stop)),
            Some(_) if spent => Ok(Some(End::Length)),
            Some(Finish::Length) => {
                // The context is full. The engine may have a longer one by the next call.
                self.tito.context.0.lock().take();
                Ok(Some(End::Length))
            }
            Some(Finish::Interrupted) if self.ids.len() > before => Ok(None),
            Some(Finish::Interrupted) => self.back_off().await.map(|()| None),
        }
    }

    /// Keeps the first `length` tokens, and drops any request that goes on past them.
    pub async fn end_at(&mut self, length: usize) -> Result<(), Error> {
        // The event with the finish reason names the weights, and may come by itself.
        while self.request.is_some() && self.ids.len() == length {
            self.advance().await?;
        }
        self.close_request();
        self.ids.truncate(length);
        self.logprobs.truncate(length);
        self.versions.iter_mut().for_each(|span| span.end = span.end.min(length as u64));
        self.versions.retain(|span| span.start < span.end);
        Ok(())
    }

    async fn ask(&mut self) -> Result<Option<Finish>, Failure> {
        let Some(length) = self.length().await? else { return Ok(Some(Finish::Length)) };
        let (tito, offset) = (self.tito.clone(), self.ids.len());
        let mut sampling = self.sampling.clone();
        // The same seed would repeat the same random numbers in each request of the reply.
        if let Some(seed) = sampling.parameters.get_mut("seed") {
            *seed = seed.as_i64().unwrap_or_default().wrapping_add(offset as i64).into();
        }
        let parameters = tito.engine.parameters(&sampling, &tito.model.stop_ids, length);
        if offset == 0 {
            self.parameters = parameters.clone();
        }
        let (prompt, model) = (self.prompt.with(&self.ids), sampling.model.as_deref());
        let (path, (body, sent)) = match tito.engine {
            Engine::Vllm => (vllm::PATH, vllm::request(&prompt, model, parameters)),
            Engine::Sglang => (sglang::PATH, sglang::request(&prompt, parameters)),
            Engine::LlamaCpp => {
                let step = llama::step(&self.link, &tito.model.vocab, &prompt, model, parameters);
                let (output, version) = step.await?;
                self.ids.extend(&output.ids);
                self.logprobs.extend(&output.logprobs);
                self.add_versions(offset, &output, version.as_deref());
                return Ok(output.finish);
            }
        };
        let response = self.link.post(path, body).await?;
        if !sse::is_stream(response.headers()) {
            return Err(inexact("no stream of events").into());
        }
        let trainers_version = response.extensions().get().map(|v: &WeightVersion| v.0.clone());
        let (framer, output) = Default::default();
        let body = response.into_body();
        self.request = Some(Streaming { body, framer, sent, offset, output, trainers_version });
        Ok(None)
    }

    /// None when the reply so far has filled the context.
    async fn length(&mut self) -> Result<Option<Length>, Error> {
        let known = *self.tito.context.0.lock();
        let limit = match known {
            Some(limit) => limit,
            None => {
                let limit = self.tito.engine.context_length(&self.link).await?;
                *self.tito.context.0.lock().insert(limit)
            }
        };
        let sampled = self.ids.len() as u64;
        let room = limit.map(|limit| limit.saturating_sub(self.prompt.len as u64 + sampled));
        if room == Some(0) && sampled > 0 {
            return Ok(None);
        }
        // A prompt that seems too long is still sent: the engine has the last word on that.
        let room = room.filter(|&room| room > 0);
        Ok(Some(match self.sampling.max_tokens.map(|most| most - sampled) {
            Some(left) if room.is_none_or(|room| left <= room && !self.refused_length) => {
                Length::AtMost(left)
            }
            left => Length::ToTheEnd(room.map(|room| room.min(left.unwrap_or(room)))),
        }))
    }

    async fn read(&mut self) -> Result<Option<Finish>, Failure> {
        let Some(request) = &mut self.request else { return Ok(None) };
        let frame = request.body.frame().await.transpose()?;
        let batch = match &frame {
            Some(frame) => request.framer.push(frame.data_ref().cloned().unwrap_or_default())?,
            None => request.framer.finish(),
        };
        let output = &mut request.output;
        for event in sse::events(&batch) {
            match self.tito.engine {
                _ if output.finish.is_some() || event.data.trim_ascii() == b"[DONE]" => break,
                Engine::Sglang => {
                    sglang::read(&event.data, self.prompt.len + request.offset, output)?;
                }
                _ => vllm::read(&event.data, &request.sent, output)?,
            }
        }
        let taken = self.ids.len() - request.offset;
        self.ids.extend(&output.ids[taken..]);
        self.logprobs.extend(&output.logprobs[taken..]);
        match (output.finish, frame) {
            // Read to its end, the connection can be used again.
            (Some(_), Some(_)) => while let Some(Ok(_)) = request.body.frame().await {},
            (None, None) => {
                let message = "the engine's reply broke off before its finish reason";
                return Err(Error::bad_gateway("engine_cut", message).retryable().into());
            }
            _ => {}
        }
        Ok(output.finish)
    }

    fn close_request(&mut self) {
        if let Some(request) = self.request.take() {
            self.add_versions(request.offset, &request.output, request.trainers_version.as_deref());
        }
    }

    fn add_versions(&mut self, offset: usize, output: &Output, trainers: Option<&str>) {
        let named = output.versions.iter().any(|span| span.version != UNNAMED_VERSION);
        let whole = trainers.filter(|_| !named).map(|version| {
            vec![Span { start: 0, end: output.ids.len() as u64, version: version.into() }]
        });
        for span in whole.as_ref().unwrap_or(&output.versions) {
            let place = |at: u64| at.min(output.ids.len() as u64) + offset as u64;
            let (start, end) = (place(span.start), place(span.end));
            match self.versions.last_mut() {
                _ if start >= end || span.version == UNNAMED_VERSION => {}
                Some(last) if last.end == start && last.version == span.version => last.end = end,
                _ => self.versions.push(Span { start, end, version: span.version.clone() }),
            }
        }
    }

    /// Asks again for what is left of the context, if anything is.
    fn too_long(&mut self, limit: Option<u64>) -> Result<Option<End>, Error> {
        *self.tito.context.0.lock() = limit.map(Some);
        let used = (self.prompt.len + self.ids.len()) as u64;
        if limit.is_some_and(|limit| used < limit) && !self.refused_length {
            self.refused_length = true;
            return Ok(None);
        }
        match self.ids.is_empty() {
            true => {
                // The engine may keep a little of its context back, and agents subtract these.
                let limit = limit.unwrap_or(used).min(used.saturating_sub(1));
                Err(form::context_overflow(used, limit))
            }
            false => Ok(Some(End::Length)),
        }
    }

    async fn back_off(&mut self) -> Result<(), Error> {
        self.fruitless += 1;
        if self.fruitless > MAX_FRUITLESS {
            let message = format!("the engine aborted {MAX_FRUITLESS} requests in a row");
            return Err(Error::bad_gateway("engine_aborts", message).retryable());
        }
        let wait = Duration::from_millis(20) * (self.fruitless - 1).pow(2);
        tokio::time::sleep(wait.min(LONGEST_WAIT)).await;
        Ok(())
    }
}
