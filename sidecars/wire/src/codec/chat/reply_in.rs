//! Reads a Chat reply.

use super::request_in;
use crate::codec::piece::{self, Piece};
use crate::codec::reader::Progress;
use crate::codec::sequencer::CallDelta;
use crate::form::{Event, Finish, Part};
use crate::json::{Node, Object, Parsed};

pub fn whole(body: &Object, progress: &mut Progress) -> Parsed<()> {
    let choices = body.need("choices")?;
    let choice = choices.list()?.next().ok_or_else(|| choices.invalid("is empty"))?.object()?;
    progress.usage.add(body.get("usage"));
    delta(&choice.need("message")?.object()?, progress, true)?;
    progress.finish.get_or_insert(Finish::Stop);
    finish(&choice, progress)
}

pub fn chunk(chunk: &Object, progress: &mut Progress) -> Parsed<()> {
    progress.usage.add(chunk.get("usage"));
    for choice in chunk.items("choices")? {
        let choice = choice.object()?;
        if choice.filled("index").is_some() {
            continue;
        }
        progress.usage.add(choice.get("usage"));
        if let Some(piece) = choice.get("delta") {
            delta(&piece.object()?, progress, false)?;
        }
        finish(&choice, progress)?;
    }
    Ok(())
}

fn delta(delta: &Object, progress: &mut Progress, whole: bool) -> Parsed<()> {
    let parts = &mut progress.parts;
    if let Some(thinking) = request_in::thinking(delta) {
        parts.say(Event::Thinking(thinking));
    }
    progress.details.add(delta)?;
    // Agents take a reply's last block for its answer, so no seal follows text that ends one.
    if (!progress.spoke || parts.has_calls() || delta.filled("tool_calls").is_some())
        && let Some(seal) = progress.details.seal()
    {
        parts.say(Event::Seal(seal));
    }
    progress.spoke |= delta.filled("content").is_some();
    match delta.get("content") {
        Some(text) if text.is_string() => parts.say(Event::Text(text.text()?)),
        blocks => {
            for part in Piece::default().content(blocks, request_in::block)? {
                match part {
                    Part::Text(text) => parts.say(Event::Text(text)),
                    Part::Thinking { text, .. } => parts.say(Event::Thinking(text)),
                    _ => {}
                }
            }
        }
    }
    if let Some(refusal) = delta.filled("refusal") {
        parts.say(Event::Text(refusal.text()?));
        progress.finish = Some(Finish::Filtered);
    }
    for (place, call) in (0..).zip(delta.items("tool_calls")?) {
        let call = call.object()?;
        // An index such as -1 says no more than none.
        let index =
            if whole { Some(place) } else { call.get("index").and_then(|at| at.count().ok()) };
        let mut piece = CallDelta { index, id: call.text_or_empty("id")?, ..CallDelta::default() };
        if let Some(function) = call.maybe("function", Node::object)? {
            piece = of_function(&function, piece)?;
        } else if let Some(custom) = call.maybe("custom", Node::object)? {
            piece.name = custom.text_or_empty("name")?;
            let input = custom.filled("input").map(Node::text).transpose()?;
            piece.arguments = input.as_ref().map(piece::custom_arguments).unwrap_or_default();
        }
        parts.call(piece)?;
    }
    // The form that `tool_calls` replaced.
    match delta.filled("function_call") {
        Some(function) if delta.filled("tool_calls").is_none() => {
            parts.call(of_function(&function.object()?, CallDelta::default())?)
        }
        _ => Ok(()),
    }
}

fn of_function(function: &Object, place: CallDelta) -> Parsed<CallDelta> {
    let arguments = piece::arguments(function.get("arguments"));
    Ok(CallDelta { name: function.text_or_empty("name")?, arguments, ..place })
}

fn finish(choice: &Object, progress: &mut Progress) -> Parsed<()> {
    let Some(reason) = choice.filled("finish_reason") else { return Ok(()) };
    // vLLM and SGLang each name the stop string that they met.
    let met =
        || ["stop_reason", "matched_stop"].iter().find_map(|name| choice.get(name)?.text().ok());
    let finish = match &*reason.word()?.to_ascii_lowercase() {
        "length" | "max_tokens" | "model_length" | "repetition" => Finish::Length,
        "content_filter" => Finish::Filtered,
        failed @ ("abort" | "error" | "insufficient_system_resource") => {
            return Err(reason.invalid(format_args!("is `{failed}`")));
        }
        // SGLang's words for a reply that it ended because the model's numbers broke.
        "stop" if met().is_some_and(|met| &met == "NaN happened") => {
            return Err(reason.invalid("is `stop`, but the model gave NaN"));
        }
        "stop" => met().map_or(Finish::Stop, Finish::StopSequence),
        _ => Finish::Stop,
    };
    // A later, plainer reason does not undo one that says the reply is not whole.
    if progress.finish.as_ref().is_none_or(|earlier| *earlier == Finish::Stop) {
        progress.finish = Some(finish);
    }
    Ok(())
}
