//! The conditions of a rule, and how far a request is from meeting them.

use std::fmt;
use std::num::NonZeroUsize;

use rollway_wire::Api;
use rollway_wire::form::{Conversation, Message, Role, Text};
use serde::Deserialize;

const SHOWN_CHARS: usize = 200;
/// The distance of a condition that has nothing in common with the request.
const FAR: usize = 100;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct When {
    user: Option<String>,
    system: Option<String>,
    tool_result: Option<String>,
    model: Option<String>,
    offers: Option<String>,
    turn: Option<NonZeroUsize>,
    api: Option<Api>,
}

/// What conditions look at in a request.
pub struct Asked {
    user: String,
    system: String,
    /// None unless a tool has answered since the assistant's last turn.
    tool_result: Option<String>,
    model: String,
    tools: Vec<String>,
    turn: usize,
    api: Api,
}

pub struct Unmet {
    key: &'static str,
    wanted: String,
    found: String,
    pub distance: usize,
}

impl Asked {
    pub fn of(api: Api, conversation: &Conversation) -> Self {
        let messages = &conversation.messages;
        let text_of = |messages: &[std::sync::Arc<Message>], has: fn(&Role) -> bool| {
            let chosen: Vec<_> = messages.iter().filter(|message| has(&message.role)).collect();
            let texts = chosen.iter().flat_map(|message| message.texts());
            (!chosen.is_empty()).then(|| Text::join(texts, "\n\n").to_string())
        };
        // Agents send reminders as messages of their own, so the user's turn can be several.
        let inputs: Vec<_> = messages.split(|message| message.role == Role::Assistant).collect();
        let user = inputs.iter().rev().find_map(|input| text_of(input, |role| *role == Role::User));
        let latest = inputs.last().copied().unwrap_or_default();
        Self {
            user: user.unwrap_or_default(),
            system: text_of(messages, |role| *role == Role::System).unwrap_or_default(),
            tool_result: text_of(latest, |role| matches!(role, Role::Tool { .. })),
            model: conversation.model.clone().unwrap_or_default().to_string(),
            tools: conversation.tools.iter().map(|tool| tool.name.to_string()).collect(),
            turn: inputs.len(),
            api,
        }
    }
}

impl When {
    pub fn unmet(&self, asked: &Asked) -> Vec<Unmet> {
        let texts = [
            ("user", &self.user, Some(&asked.user)),
            ("system", &self.system, Some(&asked.system)),
            ("tool_result", &self.tool_result, asked.tool_result.as_ref()),
            ("model", &self.model, Some(&asked.model)),
        ];
        let mut unmet: Vec<_> = texts
            .into_iter()
            .filter_map(|(key, wanted, found)| lacking(key, wanted.as_ref()?, found))
            .collect();
        let mut differs =
            |key, wanted, found| unmet.push(Unmet { key, wanted, found, distance: FAR });
        if let Some(tool) = self.offers.as_ref().filter(|tool| !asked.tools.contains(tool)) {
            differs("offers", format!("{tool:?}"), format!("{:?}", asked.tools));
        }
        if let Some(turn) = self.turn.filter(|turn| turn.get() != asked.turn) {
            differs("turn", turn.to_string(), asked.turn.to_string());
        }
        if let Some(api) = self.api.filter(|api| *api != asked.api) {
            differs("api", api.path().into(), asked.api.path().into());
        }
        unmet
    }
}

fn lacking(key: &'static str, wanted: &str, found: Option<&String>) -> Option<Unmet> {
    if found.is_some_and(|found| found.contains(wanted)) {
        return None;
    }
    // The end, which is where agents put the user's own words.
    let end = found
        .map(|text| &text[text.char_indices().nth_back(SHOWN_CHARS).map_or(0, |(at, _)| at)..]);
    let (haystack, needle) = (end.unwrap_or_default().to_lowercase(), wanted.to_lowercase());
    let words = || needle.split_whitespace();
    let absent = words().filter(|word| !haystack.contains(word)).count();
    Some(Unmet {
        key,
        wanted: format!("{wanted:?}"),
        found: end.map_or("none".into(), |end| format!("{end:?}")),
        distance: FAR * (1 + absent) / (1 + words().count()),
    })
}

impl fmt::Display for Unmet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { key, wanted, found, .. } = self;
        write!(formatter, "its `{key}` wants {wanted}, and the request has {found}")
    }
}
