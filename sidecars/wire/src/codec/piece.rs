//! What a request's codec tells the [`Decoder`](super::Decoder), and what the three share.

use std::sync::Arc;

use bytes::Bytes;

use crate::form::{
    Conversation, Losses, Media, MediaKind, Message, Part, Role, Source, Text, Tool, ToolCall,
    ToolKind,
};
use crate::json::{self, Doc, Json, Node, Object, Parsed};

/// How one API lays out a request.
pub struct Grammar {
    pub system: Option<Section>,
    pub messages: Section,
    pub tools: Section,
    /// Whether one reply comes back as several messages.
    pub splits_replies: bool,
    /// Whether a last message of the assistant's is the start of the reply.
    pub prefills: bool,
    /// Reads all the other fields.
    pub settings: fn(&Object, &mut Conversation) -> Parsed<()>,
}

impl Grammar {
    pub fn sections(&self) -> impl Iterator<Item = (usize, &Section)> {
        let sections = [self.system.as_ref(), Some(&self.messages), Some(&self.tools)];
        sections.into_iter().enumerate().filter_map(|(at, section)| Some((at, section?)))
    }
}

/// A top-level field that holds a list of pieces.
pub struct Section {
    pub name: &'static str,
    /// Whether one string may stand for the list.
    pub takes_string: bool,
    pub read: fn(Node, &mut Piece) -> Parsed<()>,
}

impl Section {
    pub fn decode(&self, raw: Bytes, index: Option<usize>) -> Parsed<Piece> {
        let name = index.map_or_else(|| self.name.into(), |at| format!("{}[{at}]", self.name));
        let mut piece = Piece::default();
        (self.read)(Doc::named(raw, name).root(), &mut piece)?;
        Ok(piece)
    }
}

/// What one system block, message or tool adds to a conversation.
#[derive(Default)]
pub struct Piece {
    pub messages: Vec<Arc<Message>>,
    pub tools: Vec<Arc<Tool>>,
    /// The types of the tools that the API's own server would run.
    pub hosted: Vec<String>,
    pub losses: Losses,
}

/// Reads one block of content into parts.
pub type Block = fn(&Object, &mut Vec<Part>, &mut Piece) -> Parsed<()>;

impl Piece {
    /// A tool's result counts even when it is empty.
    pub fn say(&mut self, role: Role, parts: Vec<Part>) {
        if !parts.is_empty() || role != Role::System {
            self.messages.push(Arc::new(Message::new(role, parts)));
        }
    }

    /// Content that is absent, a string, or a list of blocks.
    pub fn content(&mut self, content: Option<Node>, block: Block) -> Parsed<Vec<Part>> {
        let mut parts = Vec::new();
        match content {
            None => {}
            Some(text) if text.is_string() => push_text(&mut parts, text.text()?),
            Some(list) if list.is_list() => {
                list.list()?.try_for_each(|item| block(&item.object()?, &mut parts, self))?;
            }
            Some(other) => return Err(other.invalid("must be a string or a list")),
        }
        Ok(parts)
    }

    /// Leaves a mark in place of `what`, for readers of a call that was not translated.
    pub fn refuse(&mut self, parts: &mut Vec<Part>, what: &str) {
        self.losses.refuse(what);
        parts.push(Part::Text(format!("[{what}]").into()));
    }

    pub fn drop_hosted(&mut self, kind: &str) {
        self.losses.drop(&format!("tool {kind}"));
        self.hosted.push(kind.into());
    }

    pub fn drop_fields(&mut self, object: &Object, names: &[&str]) {
        let present = names.iter().filter(|name| object.filled(name).is_some());
        present.for_each(|name| self.losses.drop(name));
    }
}

pub fn push_text(parts: &mut Vec<Part>, text: Text) {
    if !text.is_empty() {
        parts.push(Part::Text(text));
    }
}

pub fn role(message: &Object) -> Parsed<Role> {
    let role = message.need("role")?;
    match role.word()? {
        "system" | "developer" => Ok(Role::System),
        "user" => Ok(Role::User),
        "assistant" => Ok(Role::Assistant),
        other => Err(role.invalid(format_args!("is `{other}`, which is no role of this API"))),
    }
}

/// A function as any of the APIs declares it, with its schema under `schema`.
pub fn function(declared: &Object, schema: &str) -> Parsed<Tool> {
    let own_name = declared.text("name")?;
    Ok(Tool {
        name: own_name.clone(),
        description: declared.maybe("description", Node::text)?,
        parameters: declared.maybe(schema, Node::object)?.map(|schema| schema.node.json()),
        strict: declared.maybe("strict", Node::flag)?,
        own_name,
        ..Tool::default()
    })
}

/// An OpenAI tool that takes raw text. A model can only be told its grammar, not held to it.
pub fn custom_tool(declared: &Object) -> Parsed<Tool> {
    let mut about = vec![Text::from("The tool's whole input, as raw text.")];
    if let Some(format) = declared.maybe("format", Node::object)? {
        let grammar = format.maybe("grammar", Node::object)?.unwrap_or(format);
        if let Some(definition) = grammar.maybe("definition", Node::text)? {
            let syntax = grammar.text_or_empty("syntax")?;
            about.extend([format!("It must match this {syntax} grammar:").into(), definition]);
        }
    }
    let parameters = json::built(|schema| {
        schema.kind("object").object("properties", |properties| {
            properties.object("input", |input| {
                input.kind("string").field("description", Text::join(&about, "\n"));
            });
        });
        schema.field("required", &["input"][..]);
    });
    let function = function(declared, "parameters")?;
    Ok(Tool { parameters: Some(parameters), kind: ToolKind::Custom, ..function })
}

pub fn custom_arguments(input: &Text) -> Text {
    let arguments = json::built(|arguments| {
        arguments.field("input", input);
    });
    arguments.to_text()
}

/// The raw text in a call of a custom tool. A model that skipped the wrapper meant all it wrote.
pub fn custom_input(call: &ToolCall) -> Text {
    let input = |arguments: Json| {
        let doc = Doc::named(arguments.into_bytes(), String::new());
        doc.root().object().ok()?.text("input").ok()
    };
    Json::object_in(&call.arguments).and_then(input).unwrap_or_else(|| call.arguments.clone())
}

/// Arguments should be a string, and some senders give the object itself.
pub fn arguments(node: Option<Node>) -> Text {
    node.map(|node| node.text().unwrap_or_else(|_| node.json().to_text())).unwrap_or_default()
}

pub fn image(url: Text, detail: Option<Text>) -> Part {
    Part::Media(Media { kind: MediaKind::Image { detail }, source: Source::of_url(url) })
}

/// An OpenAI file. None if it is named by an id, which only its own server knows.
pub fn file(file: &Object) -> Parsed<Option<Part>> {
    let source = match (file.maybe("file_data", Node::text)?, file.maybe("file_url", Node::text)?) {
        (Some(data), _) => match Source::of_url(data) {
            Source::Url(data) => Source::Base64 { media_type: "application/pdf".into(), data },
            inline => inline,
        },
        (None, Some(url)) => Source::of_url(url),
        (None, None) => return Ok(None),
    };
    let kind = MediaKind::Document { name: file.maybe("filename", Node::text)? };
    Ok(Some(Part::Media(Media { kind, source })))
}
