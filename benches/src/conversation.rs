//! One agent of the load: it calls in a closed loop, checks each reply, and remembers both.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use fastrand::Rng;
use http::Method;

use crate::client::Client;
use crate::replies::Replies;
use crate::workload::Shape;
use crate::{api, text};

pub struct Call {
    /// In pieces that the calls of a conversation share.
    pub request: Vec<Bytes>,
    pub response: String,
    pub latency: Duration,
}

impl Call {
    pub fn request_len(&self) -> usize {
        self.request.iter().map(Bytes::len).sum()
    }
}

pub struct Conversation {
    pub session: String,
    pub calls: Vec<Call>,
    client: Client,
    shape: Shape,
    /// The user's messages still to send, written before the clock starts.
    questions: Vec<Bytes>,
    /// What the next request starts with.
    history: Vec<Bytes>,
}

impl Conversation {
    pub fn new(session: String, client: Client, shape: Shape, system: &str, rng: &mut Rng) -> Self {
        let mut question = || shape.api.message("user", &text::code(rng, shape.turn_bytes)).into();
        let questions = (0..shape.turns).map(|_| question()).collect();
        let history = vec![shape.api.opening(system).into()];
        Self { session, calls: Vec::new(), client, shape, questions, history }
    }

    pub async fn talk(&mut self, turns: usize, replies: &Replies) -> Result<()> {
        let Shape { api, streamed, keeps_history, .. } = self.shape;
        for question in self.questions.drain(..turns) {
            let mut request = self.history.clone();
            request.extend([question.clone(), api.closing(streamed).into()]);
            let body = request.concat().into();

            let sent = Instant::now();
            let response = self.client.call(Method::POST, api.path(), body).await?;
            let latency = sent.elapsed();

            let text =
                if streamed { api.streamed_text(&response) } else { api::whole_text(&response) };
            let text = text.with_context(|| format!("reading the reply {response:.2000}"))?;
            ensure!(replies.texts.contains(text.trim()), "the engine did not say {text:?}");
            if keeps_history {
                let echo = format!(",{},", api.message("assistant", &text));
                self.history.extend([question, echo.into()]);
            }
            self.calls.push(Call { request, response, latency });
        }
        Ok(())
    }
}
