//! Reads a Messages reply.

use super::request_in;
use crate::codec::names::Issuer;
use crate::codec::reader::Progress;
use crate::codec::sequencer::CallDelta;
use crate::form::{Event, Finish, Text, ToolCall};
use crate::json::{Node, Object, Parsed};

pub fn whole(message: &Object, progress: &mut Progress) -> Parsed<()> {
    for (index, content) in (0..).zip(message.need("content")?.list()?) {
        block(index, &content.object()?, progress)?;
    }
    progress.usage.add(message.get("usage"));
    finish(message, progress)
}

pub fn event(event: &Object, progress: &mut Progress) -> Parsed<()> {
    let index = || event.need("index")?.count();
    match event.kind()? {
        "message_start" => progress.usage.add(event.need("message")?.object()?.get("usage")),
        "content_block_start" => {
            block(index()?, &event.need("content_block")?.object()?, progress)?
        }
        "content_block_delta" => delta(index()?, &event.need("delta")?.object()?, progress)?,
        "message_delta" => {
            progress.usage.add(event.get("usage"));
            finish(&event.need("delta")?.object()?, progress)?;
        }
        "message_stop" => progress.ended = true,
        _ => {}
    }
    Ok(())
}

fn block(index: u64, block: &Object, progress: &mut Progress) -> Parsed<()> {
    match block.kind()? {
        "text" => progress.parts.say(Event::Text(block.text_or_empty("text")?)),
        "thinking" => {
            progress.parts.say(Event::Thinking(block.text_or_empty("thinking")?));
            seal(Issuer::SIGNATURE, &block.text_or_empty("signature")?, progress);
        }
        "redacted_thinking" => seal(Issuer::REDACTED, &block.text("data")?, progress),
        "tool_use" => {
            let ToolCall { id, name, arguments } = request_in::tool_call(block)?;
            // A stream opens the block with an empty input, and the deltas replace it.
            let arguments =
                if block.filled("input").is_some() { arguments } else { Text::default() };
            progress.streamed_items.insert(index);
            progress.parts.call(CallDelta { index: Some(index), id, name, arguments })?;
        }
        _ => {}
    }
    Ok(())
}

fn delta(index: u64, delta: &Object, progress: &mut Progress) -> Parsed<()> {
    match delta.kind()? {
        "text_delta" => progress.parts.say(Event::Text(delta.text("text")?)),
        "thinking_delta" => progress.parts.say(Event::Thinking(delta.text("thinking")?)),
        "signature_delta" => seal(Issuer::SIGNATURE, &delta.text("signature")?, progress),
        // The server's own tools have such deltas too.
        "input_json_delta" if progress.streamed_items.contains(&index) => {
            let arguments = delta.text("partial_json")?;
            progress.parts.call(CallDelta {
                index: Some(index),
                arguments,
                ..CallDelta::default()
            })?;
        }
        _ => {}
    }
    Ok(())
}

fn seal(issuer: Issuer, seal: &Text, progress: &mut Progress) {
    if let Some(seal) = issuer.mark(seal) {
        progress.parts.say(Event::Seal(seal));
    }
}

fn finish(holder: &Object, progress: &mut Progress) -> Parsed<()> {
    let Some(reason) = holder.maybe("stop_reason", Node::word)? else { return Ok(()) };
    progress.finish = Some(match reason {
        "max_tokens" | "model_context_window_exceeded" | "server_timeout" => Finish::Length,
        "stop_sequence" => Finish::StopSequence(holder.text_or_empty("stop_sequence")?),
        "refusal" => Finish::Filtered,
        _ => Finish::Stop,
    });
    Ok(())
}
