//! Makes an upstream's reply fit the conversation that it answers.

use std::sync::Arc;

use super::names::{self, mint_id};
use super::quirks::{Engine, Prefill};
use crate::Api;
use crate::form::{Conversation, Event, Message, Text, Tool};

pub struct Restorer {
    history: Vec<Arc<Message>>,
    tools: Vec<Arc<Tool>>,
    /// The prefill, if the reply's first text will repeat it.
    repeated: Option<Text>,
}

impl Restorer {
    pub fn new(api: Api, engine: Engine, conversation: &Conversation) -> Self {
        let repeats = api == Api::Chat
            && engine.quirks().prefill == Prefill::ContinuesAndRepeats
            && conversation.prefill
            && !conversation.stream;
        let repeated = conversation.messages.last().filter(|_| repeats).map(|last| last.text());
        Self { history: conversation.messages.clone(), tools: conversation.tools.clone(), repeated }
    }

    pub fn restore(&mut self, event: Event) -> Event {
        match event {
            Event::ToolCall { id, name } => {
                Event::ToolCall { id: self.unused(id), name: self.as_offered(name) }
            }
            Event::Text(text) => {
                let rest =
                    |start: Text| text.to_str().strip_prefix(&*start.to_str()).map(Text::from);
                Event::Text(self.repeated.take().and_then(rest).unwrap_or(text))
            }
            other => other,
        }
    }

    /// Some servers number each reply's calls from 0, and agents pair results with calls by id.
    fn unused(&self, id: Text) -> Text {
        let mut past = self.history.iter().flat_map(|message| message.tool_calls());
        if past.any(|call| call.id == id) { mint_id("call_") } else { id }
    }

    /// A Chat agent's names are respelled only on the way out.
    fn as_offered(&self, name: Text) -> Text {
        let tool = self.tools.iter().find(|tool| names::flat(None, &tool.name) == name);
        tool.map_or(name, |tool| tool.name.clone())
    }
}
