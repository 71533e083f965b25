//! Learns a template's habits by rendering small conversations with it.

use std::sync::{Arc, LazyLock};

use rollway_wire::form::{Message, Part, Role, Tool, ToolCall};
use rollway_wire::{Error, Fields};
use serde_json::json;

use super::{Context, Model};
use crate::SetupError;

const TOOL: &str = "probe_tool";

pub fn user(text: &str) -> Arc<Message> {
    says(Role::User, text)
}

fn says(role: Role, text: &str) -> Arc<Message> {
    Arc::new(Message::new(role, vec![Part::Text(text.into())]))
}

/// One tool, or none.
pub fn tools(any: bool) -> &'static [Arc<Tool>] {
    static TOOLS: LazyLock<[Arc<Tool>; 1]> = LazyLock::new(|| {
        let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}});
        [Arc::new(Tool {
            name: TOOL.into(),
            description: Some("Does nothing.".into()),
            parameters: Some((&schema).into()),
            ..Tool::default()
        })]
    });
    if any { &*TOOLS } else { &[] }
}

/// A reply and the answer to it: in words, or by a tool call.
fn exchange(by_tool: bool) -> Vec<Arc<Message>> {
    if !by_tool {
        return vec![says(Role::Assistant, "Reply"), user("Answer")];
    }
    let (id, arguments) = ("call00001", r#"{"text": "a"}"#.into());
    let call = Part::ToolCall(ToolCall { id: id.into(), name: TOOL.into(), arguments });
    let result = says(Role::Tool { call_id: id.into(), failed: false }, "Answer");
    vec![Arc::new(Message::new(Role::Assistant, vec![call])), result]
}

impl Model {
    pub(super) fn learn_habits(&mut self) -> Result<(), SetupError> {
        self.try_out(&[user("Question")], false).map_err(|error| SetupError(error.message))?;
        let mut with_call = [vec![user("Question")], exchange(true)].concat();
        self.template.arguments_as_text = self.try_out(&with_call, true).is_err();
        let said = [Part::Thinking { text: "Hm".into(), seal: None }, Part::Text("So".into())];
        Arc::make_mut(&mut with_call[1]).parts.splice(..0, said);
        self.template.text_or_thinking = self.try_out(&with_call, true).is_err();

        let late_system = [vec![user("Question")], exchange(false), vec![says(Role::System, "§")]];
        self.template.system_anywhere = true;
        self.template.system_anywhere = self
            .try_out(&late_system.concat(), false)
            .is_ok_and(|text| text.split_once("Answer").is_some_and(|(_, end)| end.contains('§')));

        // Harmony's closer also ends each message within one reply, so it must not stop the model.
        let context = Context { tools: &[], arguments: &Fields::new() };
        let after = self.text_after(&exchange(false), context).unwrap_or_default();
        let closer = self.vocab.leading_control(&after);
        if let Some(closer) = closer.filter(|_| self.family != Some(crate::Family::Harmony)) {
            self.stop_ids.extend(self.vocab.id(closer));
            self.closers.push(closer.into());
        }
        self.stop_ids.sort_unstable();
        self.stop_ids.dedup();
        if self.stop_ids.is_empty() {
            let fix = "set `eos_token` in tokenizer_config.json";
            return Err(SetupError(format!("no token is known to end the model's turn: {fix}")));
        }
        Ok(())
    }

    /// Whether the model is told of the tools at all. Some published templates leave them out.
    pub fn shows_tools(&self) -> bool {
        self.try_out(&[user("Question")], true).is_ok_and(|text| text.contains(TOOL))
    }

    /// Proves that what is appended after a reply is how the template itself ends that prompt.
    pub fn prove_appending(&self) -> Result<(), SetupError> {
        let history = [user("Question"), says(Role::Assistant, "Earlier"), user("Again")];
        for by_tool in [false, true].into_iter().filter(|by_tool| !by_tool || self.family.is_some())
        {
            let context = Context { tools: tools(by_tool), arguments: &Fields::new() };
            let new = exchange(by_tool);
            let whole = self.try_out(&[&history[..], &new].concat(), by_tool);
            let problem = match (whole, self.text_after(&new, context)) {
                (Ok(whole), Ok(after)) if whole.ends_with(&after) && after.contains("Answer") => {
                    continue;
                }
                (Err(error), _) | (_, Err(error)) => error.message,
                _ => "it drops a message, or renders one by what came long before it".into(),
            };
            return Err(SetupError(format!(
                "the chat template cannot be appended to ({problem}): set `history = \
                 \"rerender\"`, or name another with `template`"
            )));
        }
        Ok(())
    }

    fn try_out(&self, messages: &[Arc<Message>], with_tools: bool) -> Result<String, Error> {
        let context = Context { tools: tools(with_tools), arguments: &Fields::new() };
        self.template.render(&self.vocab, messages, context)
    }
}
