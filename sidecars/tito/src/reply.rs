//! Turns a generation into the events of a reply, and notes the turn before the last of them.

use std::sync::Arc;

use rollway_wire::Error;
use rollway_wire::form::{Event, Finish, Message, Part, Role, Text, ToolCall, Usage, mint_id};
use rollway_wire::turn::{self, Turn};

use crate::engine::{End, Generation};
use crate::family::{Piece, Reader};
use crate::model::Model;
use crate::text::Decoder;
use crate::tree::digest;

/// What the agent is told of the sampled ids.
pub struct Reply {
    model: Arc<Model>,
    decoder: Decoder,
    reader: Reader,
    /// How many of the generation's ids have been read.
    read: usize,
    reasoning_tokens: u64,
    thinking: String,
    text: String,
    calls: Vec<ToolCall>,
}

impl Reply {
    pub fn new(model: Arc<Model>, decoder: Decoder, reader: Reader) -> Self {
        let (read, reasoning_tokens, thinking, text, calls) = Default::default();
        Self { model, decoder, reader, read, reasoning_tokens, thinking, text, calls }
    }

    /// Waits for more tokens and adds their events. Says how the reply ends, if it does.
    pub async fn advance(
        &mut self,
        generation: &mut Generation,
        events: &mut Vec<Event>,
    ) -> Result<Option<Finish>, Error> {
        let end = generation.advance().await?;
        let mut pieces = Vec::new();
        let finish = self.take(&generation.ids, end, &mut pieces);
        if let Some(finish) = &finish {
            generation.end_at(self.read).await?;
            self.reader.push(&self.decoder.finish(), &mut pieces);
            self.reader.finish(*finish == Finish::Stop, &mut pieces);
        }
        pieces.into_iter().for_each(|piece| self.tell(piece, events));
        Ok(finish)
    }

    /// Reads up to the token that ends the reply. Whatever an engine sampled after it is not kept.
    fn take(&mut self, ids: &[u32], end: Option<End>, pieces: &mut Vec<Piece>) -> Option<Finish> {
        let mut text = String::new();
        while let Some(&id) = ids.get(self.read) {
            if self.model.stop_ids.contains(&id) {
                self.read += 1;
                return Some(Finish::Stop);
            }
            // The engine can know of end tokens that the tokenizer's files do not name.
            let may_be_end = self.read + 1 == ids.len() && self.model.vocab.is_control(id);
            if may_be_end && end.is_none() {
                break;
            }
            self.read += 1;
            let bytes = self.model.vocab.bytes(id);
            if may_be_end && end == Some(End::Stop) && !self.decoder.stops_at(bytes) {
                break;
            }
            text.clear();
            let stop = self.decoder.push(bytes, &mut text).map(Text::from);
            self.reader.push(&text, pieces);
            self.reasoning_tokens += u64::from(self.reader.is_thinking());
            if let Some(stop) = stop {
                return Some(Finish::StopSequence(stop));
            }
        }
        end.map(|end| if end == End::Stop { Finish::Stop } else { Finish::Length })
    }

    fn tell(&mut self, piece: Piece, events: &mut Vec<Event>) {
        match piece {
            Piece::Thinking(text) => {
                self.thinking.push_str(&text);
                events.push(Event::Thinking(text.into()));
            }
            Piece::Text(text) => {
                self.text.push_str(&text);
                events.push(Event::Text(text.into()));
            }
            Piece::Call(call) => {
                let id = call.id.map_or_else(|| mint_id("call_"), Text::from);
                let (name, arguments) = (Text::from(call.name), Text::from(call.arguments));
                events.push(Event::ToolCall { id: id.clone(), name: name.clone() });
                events.push(Event::Arguments(arguments.clone()));
                self.calls.push(ToolCall { id, name, arguments });
            }
        }
    }

    /// Fills in what was sampled.
    pub fn complete(self, generation: Generation, finish: &Finish, turn: &mut Turn) -> Usage {
        turn.set_finish(match finish {
            Finish::Length => turn::Finish::Length,
            Finish::StopSequence(_) => turn::Finish::StopSequence,
            _ if self.calls.is_empty() => turn::Finish::Stop,
            _ => turn::Finish::ToolCalls,
        });
        let thinking = Part::Thinking { text: self.thinking.into(), seal: None };
        let parts = [thinking, Part::Text(self.text.into())].into_iter();
        let parts = parts.chain(self.calls.into_iter().map(Part::ToolCall)).collect();
        turn.reply = digest::marks(&Message::new(Role::Assistant, parts));
        turn.versions = generation.versions;
        turn.sampling = serde_json::Value::from(generation.parameters).to_string();
        (turn.sampled, turn.logprobs) = (generation.ids, generation.logprobs);
        Usage {
            input_tokens: turn.start,
            output_tokens: self.read as u64,
            cached_tokens: 0,
            reasoning_tokens: self.reasoning_tokens,
        }
    }
}
