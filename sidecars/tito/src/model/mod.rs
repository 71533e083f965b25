//! A model as tito knows it: its tokenizer, its template and its family.

pub mod files;
mod jinja;
pub mod probe;
mod python_json;
mod template;
mod vocab;

use std::path::Path;
use std::sync::Arc;

use rollway_wire::Error;
use rollway_wire::form::Message;

use self::files::Files;
pub use self::template::Context;
use self::template::Template;
use self::vocab::SENTINEL;
pub use self::vocab::Vocab;
use crate::family::{Family, THINK};
use crate::{Config, SetupError};

pub struct Model {
    pub vocab: Vocab,
    pub template: Template,
    /// None when the template's way of calling tools is not known.
    pub family: Option<Family>,
    /// The tokens with which the model ends its turn.
    pub stop_ids: Vec<u32>,
    /// Whether a reply can start with a block of thinking.
    pub thinks: bool,
    /// What can follow the last thing that an assistant's message says.
    closers: Vec<String>,
    pub tokenizer_sha256: String,
    pub template_sha256: String,
}

/// The part of a prompt that one turn adds.
pub struct Rendered {
    pub ids: Vec<u32>,
    /// The prompt leaves the model inside a block of thinking.
    pub opens_thinking: bool,
}

impl Model {
    pub fn load(folder: &Path, config: &Config) -> Result<Self, SetupError> {
        let own_template = config.template.as_ref().map(|path| config.folder.join(path));
        let files = Files::read(folder, own_template.as_deref())?;
        let source = files.templates();
        let template = Template::new(&files)?;
        let vocab = Vocab::new(files.tokenizer, &source)?;
        let family = config.family.or_else(|| Family::of_template(&source));
        let eos = files.named_tokens.get("eos_token").and_then(|token| token.as_str());
        let stops = family.map_or(&[][..], |family| family.row().stops).iter().copied().chain(eos);
        let mut model = Self {
            stop_ids: stops
                .clone()
                .filter_map(|token| vocab.id(token))
                .chain(files.eos_ids)
                .collect(),
            closers: stops.map(String::from).collect(),
            thinks: source.contains("think>") || vocab.id(THINK.close).is_some(),
            tokenizer_sha256: files.tokenizer_sha256,
            template_sha256: files::sha256(&source),
            vocab,
            template,
            family,
        };
        model.learn_habits()?;
        Ok(model)
    }

    /// A whole prompt, as Transformers gives it.
    pub fn render(&self, messages: &[Arc<Message>], context: Context) -> Result<Rendered, Error> {
        self.encode(&self.template.render(&self.vocab, messages, context)?)
    }

    /// What follows a sampled reply in the next prompt. `messages` starts with the reply's echo.
    pub fn render_after(
        &self,
        last_sampled: Option<u32>,
        messages: &[Arc<Message>],
        context: Context,
    ) -> Result<Rendered, Error> {
        let text = self.text_after(messages, context)?;
        let mut rendered = self.encode(&text)?;
        let closer = self.vocab.leading_control(&text).and_then(|token| self.vocab.id(token));
        if let (Some(last), Some(closer)) = (last_sampled, closer)
            && self.closes_as(last, closer)
            && let Some(at) = rendered.ids.iter().position(|&id| id == closer)
        {
            rendered.ids.drain(..=at);
        }
        Ok(rendered)
    }

    /// Whether a reply that ends in `last` needs no `closer`.
    fn closes_as(&self, last: u32, closer: u32) -> bool {
        let stand_ins = self.family.map_or(&[][..], |family| family.row().close_alike);
        last == closer || stand_ins.iter().any(|token| self.vocab.id(token) == Some(last))
    }

    /// Renders the new messages behind a tiny conversation that stands in for the history, and
    /// cuts where its reply ends. So the cost is that of the new messages alone.
    fn text_after(&self, messages: &[Arc<Message>], context: Context) -> Result<String, Error> {
        let context = Context { tools: probe::tools(!context.tools.is_empty()), ..context };
        let all: Vec<_> = std::iter::once(probe::user("?")).chain(messages.to_vec()).collect();
        let mut text = self.template.render_around(&self.vocab, &all, (1, SENTINEL), context)?;
        let end = text.rfind(SENTINEL).map(|at| at + SENTINEL.len()).and_then(|said| {
            if messages[0].tool_calls().next().is_none() {
                return Some(said);
            }
            let closers = self.closers.iter().filter_map(|closer| text[said..].find(closer));
            Some(said + closers.min()?)
        });
        let end = end.ok_or_else(|| {
            let message = "cannot find where an assistant's message ends in the chat template: \
                           set `history = \"rerender\"`";
            Error::bad_request("template_refused", message)
        })?;
        Ok(text.split_off(end))
    }

    fn encode(&self, text: &str) -> Result<Rendered, Error> {
        let opens_thinking = text.trim_end().ends_with(THINK.open);
        Ok(Rendered { ids: self.vocab.encode(text)?, opens_thinking })
    }
}
