//! Decides what the mock says.

use rollway_wire::form::{
    Conversation, Format, Message, Part, Role, Tool, ToolCall, ToolChoice, mint_id,
};
use serde_json::json;

use crate::example;

const QUOTED_CHARS: usize = 200;

/// Calls a tool if one is on offer, then reports its result. With no tools, quotes the user.
pub fn reply(conversation: &Conversation) -> Vec<Part> {
    let messages = || conversation.messages.iter().rev();
    // Agents add reminders of their own behind a tool's result.
    let mut since_own_turn = messages().take_while(|message| message.role != Role::Assistant);
    let result = since_own_turn.find(|message| matches!(message.role, Role::Tool { .. }));
    if let Some(tool) = tool_to_call(conversation, result.is_some()) {
        let arguments = tool.parameters.as_ref().map_or(json!({}), example::of).to_string().into();
        return vec![Part::ToolCall(ToolCall {
            id: mint_id("call_"),
            name: tool.name.clone(),
            arguments,
        })];
    }
    let said = match (result, messages().find(|message| message.role == Role::User)) {
        (Some(result), _) => format!("The tool returned: {}", quote(result)),
        (None, Some(user)) => format!("You said: {}", quote(user)),
        (None, None) => "Hello.".into(),
    };
    let text = match &conversation.format {
        Some(Format::Schema { schema, .. }) => example::of(schema).to_string(),
        Some(Format::JsonObject) => json!({"reply": said}).to_string(),
        None => said,
    };
    vec![Part::Text(text.into())]
}

fn tool_to_call(conversation: &Conversation, has_result: bool) -> Option<&Tool> {
    let mut tools = conversation.tools.iter().map(|tool| &**tool);
    match &conversation.tool_choice {
        Some(ToolChoice::None) => None,
        Some(ToolChoice::Named(name)) => tools.find(|tool| tool.name == *name),
        Some(ToolChoice::Auto) | None if has_result => None,
        _ => tools.next(),
    }
}

/// The start of a message's last text, which is where agents put the user's own words.
fn quote(message: &Message) -> String {
    message
        .texts()
        .last()
        .map(|text| text.to_str().chars().take(QUOTED_CHARS).collect())
        .unwrap_or_default()
}
