//! Reads a Responses reply.

use super::request_in;
use crate::codec::names::Issuer;
use crate::codec::piece::Piece;
use crate::codec::reader::Progress;
use crate::codec::sequencer::CallDelta;
use crate::form::{Event, Finish, Message, Role, Text, ToolCall};
use crate::json::{Node, Object, Parsed};

pub fn whole(response: &Object, progress: &mut Progress) -> Parsed<()> {
    response.need("output")?;
    end(response, progress)
}

pub fn event(event: &Object, progress: &mut Progress) -> Parsed<()> {
    let kind = event.kind()?;
    let index = event.maybe("output_index", Node::count)?.unwrap_or(progress.done_items);
    let piece = event.filled("delta").and_then(|delta| delta.text().ok());
    match (kind.strip_prefix("response.").unwrap_or_default(), piece) {
        ("output_text.delta" | "refusal.delta", Some(piece)) => say(index, piece, progress),
        ("reasoning_text.delta" | "reasoning_summary_text.delta", Some(piece)) => {
            progress.parts.say(Event::Thinking(piece));
        }
        ("function_call_arguments.delta", Some(arguments)) => {
            progress.parts.call(CallDelta {
                index: Some(index),
                arguments,
                ..CallDelta::default()
            })?;
        }
        (other, _) => return step(other, index, event, progress),
    }
    progress.streamed_items.insert(index);
    Ok(())
}

/// Two messages in a row are two paragraphs.
fn say(index: u64, text: Text, progress: &mut Progress) {
    if progress.text_item.replace(index).is_some_and(|last| index.checked_sub(1) == Some(last)) {
        progress.parts.say(Event::Text("\n\n".into()));
    }
    progress.parts.say(Event::Text(text));
}

fn step(kind: &str, index: u64, event: &Object, progress: &mut Progress) -> Parsed<()> {
    match kind {
        "reasoning_summary_part.added" if event.filled("summary_index").is_some() => {
            progress.parts.say(Event::Thinking("\n\n".into()));
        }
        "output_item.added" => {
            if let Some(ToolCall { id, name, .. }) =
                request_in::tool_call(&event.need("item")?.object()?)?
            {
                progress.parts.call(CallDelta {
                    index: Some(index),
                    id,
                    name,
                    arguments: Text::default(),
                })?;
            }
        }
        "output_item.done" => item(index, &event.need("item")?.object()?, progress)?,
        "completed" | "incomplete" => end(&event.need("response")?.object()?, progress)?,
        _ => {}
    }
    Ok(())
}

/// Takes from a finished item whatever has not come as deltas.
fn item(index: u64, item: &Object, progress: &mut Progress) -> Parsed<()> {
    progress.done_items += 1;
    let unsaid = progress.streamed_items.insert(index);
    match (item.kind()?, request_in::tool_call(item)?) {
        (_, Some(ToolCall { id, name, arguments })) => {
            let arguments = if unsaid { arguments } else { Text::default() };
            progress.parts.call(CallDelta { index: Some(index), id, name, arguments })?;
        }
        ("message", _) if unsaid => {
            let parts = Piece::default().content(item.get("content"), request_in::block)?;
            say(index, Message::new(Role::Assistant, parts).text(), progress);
        }
        ("reasoning", _) => {
            if unsaid {
                progress.parts.say(Event::Thinking(request_in::thinking(item)?));
            }
            if let Some(seal) = Issuer::ENCRYPTED.mark(&item.text_or_empty("encrypted_content")?) {
                progress.parts.say(Event::Seal(seal));
            }
        }
        _ => {}
    }
    Ok(())
}

fn end(response: &Object, progress: &mut Progress) -> Parsed<()> {
    for (index, output) in (0..).zip(response.items("output")?).skip(progress.done_items as usize) {
        item(index, &output.object()?, progress)?;
    }
    progress.id = response.maybe("id", Node::text)?;
    progress.usage.add(response.get("usage"));
    let reason = response
        .maybe("incomplete_details", Node::object)?
        .and_then(|details| details.get("reason"));
    progress.finish = Some(match response.maybe("status", Node::word)? {
        None | Some("completed") => Finish::Stop,
        Some("incomplete") if reason.map(Node::word).transpose()? == Some("content_filter") => {
            Finish::Filtered
        }
        Some("incomplete") => Finish::Length,
        Some(other) => return Err(response.need("status")?.invalid(format_args!("is `{other}`"))),
    });
    progress.ended = true;
    Ok(())
}
