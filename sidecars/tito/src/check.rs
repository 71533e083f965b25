//! Proves a set-up for `rollway check`, before a run depends on it.

use std::sync::Arc;

use rollway_wire::form::Conversation;
use rollway_wire::{Error, Fields, Request};

use crate::engine::{Generation, Link, Prompt};
use crate::model::{Context, probe};
use crate::sampling::Sampling;
use crate::{History, Tito};

pub const TOOLS_NOT_SHOWN: &str = "the chat template does not show the model the tools of a \
    request: name one that does with `template`, or describe each by name in the system text";

/// Where tokenizers tend to differ: digits, runs of space, code, other scripts, accents.
const TEXT: &str = "Say 'hi'. It's 1234567 + 8.9!\n\n\tfn main() {  }\r\n naïve Ωμέγα 水 🦀";
const TOKENS: u64 = 8;

impl Tito {
    pub(crate) async fn prove(self: Arc<Self>) -> Result<Vec<String>, Error> {
        let link = Link::new(self.next.clone(), &Request::default());
        let mut sampling = Sampling::settle(&Conversation::default(), [&self.set, &Fields::new()])?;
        sampling.max_tokens = Some(TOKENS);
        let (model, engine) = (&self.model, self.engine.name());
        let context = Context { tools: &[], arguments: &sampling.template_arguments };
        let text = model.template.render(&model.vocab, &[probe::user(TEXT)], context)?;
        let ours = model.vocab.encode(&text)?;
        let theirs = self.engine.tokenize(&link, sampling.model.as_deref(), &text).await?;
        agree(&ours, &theirs)?;

        let prompt = Prompt::default().with(&ours);
        let mut generation = Generation::new(self.clone(), link.clone(), prompt, sampling);
        while generation.advance().await?.is_none() {}

        let mut findings = vec![
            format!("the tokenizer agrees with {engine} on a prompt of {} tokens", ours.len()),
            format!(
                "{engine} gave {} token ids with a logprob each, recorded as {}",
                generation.ids.len(),
                self.identity.logprob_kind
            ),
        ];
        if let Some(length) = self.engine.context_length(&link).await? {
            findings.push(format!("the context holds {length} tokens"));
        }
        findings.push(match self.history {
            History::Append => "the chat template can be appended to".into(),
            History::Rerender => "the chat template is rendered whole for each call".into(),
        });
        findings.push(match model.family {
            None => "no tool calls are known for this template, so a call with tools is refused \
                     unless `family` is set"
                .into(),
            Some(_) if !self.shows_tools => format!("warning: {TOOLS_NOT_SHOWN}"),
            Some(family) => format!("tool calls are read as family {}", serde_json::json!(family)),
        });
        Ok(findings)
    }
}

fn agree(ours: &[u32], theirs: &[u32]) -> Result<(), Error> {
    if ours == theirs {
        return Ok(());
    }
    let at = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
    let near = |ids: &[u32]| ids[at..].iter().take(4).copied().collect::<Vec<_>>();
    let message = format!(
        "the tokenizer is not the engine's: from token {at} of a test prompt it gives {:?}, and the \
         engine {:?}. Name the tokenizer of the model that the engine serves",
        near(ours),
        near(theirs)
    );
    Err(Error::bad_gateway("tokenizer_mismatch", message))
}
