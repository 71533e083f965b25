//! Renders a conversation with the model's own chat template.

use std::collections::HashSet;
use std::sync::Arc;

use minijinja::value::Serde;
use minijinja::{Environment, Value};
use rollway_wire::form::{Message, Role, Text, Tool, ToolCall, plain_roles};
use rollway_wire::{Error, Fields};

use super::files::Files;
use super::{Vocab, jinja};
use crate::SetupError;
use crate::family::THINK;

const PLAIN: &str = "chat_template";
const WITH_TOOLS: &str = "tool_use";

pub struct Template {
    jinja: Environment<'static>,
    /// The names that it takes from outside.
    variables: HashSet<String>,
    /// The name of the template for requests with tools.
    with_tools: &'static str,
    named_tokens: Fields,
    /// It wants a tool call's arguments as JSON text, where most want an object.
    pub arguments_as_text: bool,
    /// It renders a later system message in its place, where some refuse, drop or move one.
    pub system_anywhere: bool,
    /// It refuses a message that has text, thinking and a tool call.
    pub text_or_thinking: bool,
}

/// What a template is given beside the messages.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub tools: &'a [Arc<Tool>],
    pub arguments: &'a Fields,
}

impl Template {
    pub fn new(files: &Files) -> Result<Self, SetupError> {
        let broken = |error| SetupError(format!("the chat template does not compile: {error}"));
        let mut jinja = jinja::environment().map_err(broken)?;
        jinja.add_template_owned(PLAIN, jinja::prepare(&files.template)).map_err(broken)?;
        if let Some(source) = &files.tool_template {
            jinja.add_template_owned(WITH_TOOLS, jinja::prepare(source)).map_err(broken)?;
        }
        let templates = jinja.templates();
        let variables = templates.flat_map(|(_, one)| one.undeclared_variables(false)).collect();
        Ok(Self {
            jinja,
            variables,
            with_tools: if files.tool_template.is_some() { WITH_TOOLS } else { PLAIN },
            named_tokens: files.named_tokens.clone(),
            arguments_as_text: false,
            system_anywhere: false,
            text_or_thinking: false,
        })
    }

    pub fn reads(&self, variable: &str) -> bool {
        self.variables.contains(variable)
    }

    /// The prompt for the next reply, as guarded text.
    pub fn render(
        &self,
        vocab: &Vocab,
        messages: &[Arc<Message>],
        context: Context,
    ) -> Result<String, Error> {
        let data = Data { vocab, template: self };
        self.render_values(&data, data.messages(messages), context)
    }

    /// The same, with `stand_in` in place of the message at `at`. Its texts are not guarded.
    pub fn render_around(
        &self,
        vocab: &Vocab,
        messages: &[Arc<Message>],
        (at, stand_in): (usize, &str),
        context: Context,
    ) -> Result<String, Error> {
        let data = Data { vocab, template: self };
        let mut values = data.messages(messages);
        values[at] = data.stand_in(&messages[at], stand_in);
        self.render_values(&data, values, context)
    }

    fn render_values(
        &self,
        data: &Data,
        messages: Vec<Value>,
        context: Context,
    ) -> Result<String, Error> {
        let tools = context.tools.iter().map(|tool| data.tool(tool));
        let tools = tools.collect::<Result<Vec<_>, _>>()?;
        let name = if tools.is_empty() { PLAIN } else { self.with_tools };
        let named = self.named_tokens.iter().map(|(name, text)| (&**name, Serde(text).into()));
        let given = context.arguments.iter().map(|(name, value)| (&**name, data.json(value)));
        let variables = named.chain(given).chain([
            ("messages", messages.into_iter().collect()),
            ("tools", (!tools.is_empty()).then(|| Value::from_iter(tools)).into()),
            ("documents", Value::from(())),
            ("add_generation_prompt", true.into()),
        ]);
        let template = self.jinja.get_template(name).expect("it was added at the start");
        template.render(Value::from_pairs(variables)).map_err(|error| {
            let message = format!("the model's chat template refuses this request: {error}");
            Error::bad_request("template_refused", message)
        })
    }
}

/// Turns the neutral form into the Chat-shaped values that templates read, with all text guarded.
struct Data<'a> {
    vocab: &'a Vocab,
    template: &'a Template,
}

impl Data<'_> {
    fn messages(&self, messages: &[Arc<Message>]) -> Vec<Value> {
        match self.template.system_anywhere {
            true => messages.iter().map(|message| self.message(message)).collect(),
            false => plain_roles(messages).iter().map(|message| self.message(message)).collect(),
        }
    }

    fn message(&self, message: &Message) -> Value {
        let (role, spared) = match message.role {
            Role::System => ("system", &[][..]),
            Role::User => ("user", &[][..]),
            Role::Tool { .. } => ("tool", &[][..]),
            // Templates look for thinking that an assistant's text holds.
            Role::Assistant => ("assistant", &[THINK.open, THINK.close][..]),
        };
        let content = Value::from(self.vocab.guard(&message.text().to_str(), spared));
        let mut fields = vec![("role", role.into()), ("content", content)];
        if let Role::Tool { call_id, .. } = &message.role {
            fields.push(("tool_call_id", self.text(call_id)));
        }
        let crowded = self.template.text_or_thinking
            && message.texts().next().is_some()
            && message.tool_calls().next().is_some();
        if message.thoughts().next().is_some() && !crowded {
            let thinking = self.text(&message.thinking());
            fields.extend([("reasoning_content", thinking.clone()), ("thinking", thinking)]);
        }
        fields.extend(self.tool_calls(message, |call| self.arguments(&call.arguments)));
        Value::from_pairs(fields)
    }

    /// An assistant's message with the same tool calls by name, and `text` for all that it says.
    fn stand_in(&self, message: &Message, text: &str) -> Value {
        let calls = self.tool_calls(message, |_| match self.template.arguments_as_text {
            true => text.into(),
            false => Value::from_pairs([("text", text)]),
        });
        let fields = [("role", "assistant".into()), ("content", text.into())];
        Value::from_pairs(fields.into_iter().chain(calls))
    }

    fn tool_calls(
        &self,
        message: &Message,
        arguments: impl Fn(&ToolCall) -> Value,
    ) -> Option<(&'static str, Value)> {
        message.tool_calls().next()?;
        let calls = message.tool_calls().map(|call| {
            let function = [("name", self.text(&call.name)), ("arguments", arguments(call))];
            Value::from_pairs([
                ("id", self.text(&call.id)),
                ("type", "function".into()),
                ("function", Value::from_pairs(function)),
            ])
        });
        Some(("tool_calls", calls.collect()))
    }

    fn arguments(&self, arguments: &Text) -> Value {
        match serde_json::from_str::<serde_json::Value>(&arguments.to_str()) {
            _ if self.template.arguments_as_text => self.text(arguments),
            Ok(object) if object.is_object() => self.json(&object),
            _ if arguments.is_empty() => self.json(&Fields::new().into()),
            _ => self.text(arguments),
        }
    }

    fn tool(&self, tool: &Tool) -> Result<Value, Error> {
        let mut function = vec![("name", self.text(&tool.name))];
        function.extend(tool.description.iter().map(|text| ("description", self.text(text))));
        if let Some(schema) = &tool.parameters {
            let schema = schema.parse().map_err(|error| {
                let message = format!("cannot read the schema of the tool {}: {error}", tool.name);
                Error::bad_request("invalid_request", message)
            })?;
            function.push(("parameters", self.json(&schema)));
        }
        function.extend(tool.strict.map(|strict| ("strict", strict.into())));
        let function = Value::from_pairs(function);
        Ok(Value::from_pairs([("type", "function".into()), ("function", function)]))
    }

    fn text(&self, text: &Text) -> Value {
        self.string(&text.to_str())
    }

    fn string(&self, text: &str) -> Value {
        self.vocab.guard(text, &[]).into()
    }

    fn json(&self, json: &serde_json::Value) -> Value {
        match json {
            serde_json::Value::String(text) => self.string(text),
            serde_json::Value::Array(items) => items.iter().map(|item| self.json(item)).collect(),
            serde_json::Value::Object(fields) => Value::from_pairs(
                fields.iter().map(|(name, value)| (self.string(name), self.json(value))),
            ),
            scalar => Serde(scalar).into(),
        }
    }
}
