//! What stays the same of a call from one run to the next, though its dates, ids and paths change.
//! It tells an agent's main conversation from its titles, probes and sub-agents.

use bytes::Bytes;
use rollway_wire::Api;
use rollway_wire::form::{Conversation, Decoder, Message, Role, Text};
use xxhash_rust::xxh3::xxh3_64;

/// How much of a system prompt is compared.
const SYSTEM_WORDS: usize = 256;
/// In tenths. Two system prompts that are less alike belong to different jobs.
const SAME_JOB: usize = 5;

#[derive(Default)]
pub struct Shape {
    /// The method, the path and the query.
    target: String,
    body: u64,
    streams: bool,
    model: u64,
    tools: Option<u64>,
    /// Sorted, and with none that holds a digit.
    system_words: Vec<u64>,
    /// The user's last words before the first reply.
    pub task: Option<u64>,
    /// The last reply, as the agent sent it back. It was replayed, so it is the same in each run.
    pub echo: Option<u64>,
    turns: usize,
    latest: Option<u64>,
}

/// How alike two calls are. The fields are in the order of their weight.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    /// Whether the one's reply can answer the other.
    pub fits: bool,
    target: bool,
    echo: bool,
    system_tenths: usize,
    tools: bool,
    model: bool,
    task: bool,
    turns: bool,
    latest: bool,
    body: bool,
}

impl Shape {
    pub fn of(target: &str, body: &Bytes) -> Self {
        let path = target.strip_prefix("POST ").and_then(|rest| rest.split('?').next());
        let api = path.and_then(Api::of_path);
        let conversation = api.and_then(|api| Decoder::default().decode(api, body).ok());
        let shape = conversation.as_ref().map(Self::of_conversation).unwrap_or_default();
        Self { target: target.into(), body: xxh3_64(body), ..shape }
    }

    fn of_conversation(conversation: &Conversation) -> Self {
        let messages = || conversation.messages.iter().map(|message| &**message);
        let replies = || messages().filter(|message| message.role == Role::Assistant);
        let opening = messages().take_while(|message| message.role != Role::Assistant);
        let last_words = |message: &Message| message.texts().last().map(hash);

        let system = messages().take_while(|message| message.role == Role::System);
        let system = Text::join(system.flat_map(Message::texts), " ").to_string();
        let words = system.split_whitespace().filter(|word| !word.contains(char::is_numeric));
        let mut system_words: Vec<_> =
            words.take(SYSTEM_WORDS).map(|word| xxh3_64(word.as_bytes())).collect();
        system_words.sort_unstable();
        system_words.dedup();

        let echo = replies().next_back().map(|reply| match reply.tool_calls().next() {
            Some(call) => hash(&call.id),
            None => hash(&reply.text()),
        });
        let names = conversation.tools.iter().map(|tool| hash(&tool.name));
        Self {
            target: String::new(),
            body: 0,
            streams: conversation.stream,
            model: conversation.model.as_ref().map_or(0, hash),
            tools: names.reduce(u64::wrapping_add),
            system_words,
            task: opening.filter(|message| message.role == Role::User).last().and_then(last_words),
            echo: conversation.previous_response_id.as_ref().map(hash).or(echo),
            turns: replies().count(),
            latest: messages().next_back().and_then(last_words),
        }
    }

    pub fn likeness(&self, other: &Self) -> Likeness {
        let in_both = |word: &&u64| other.system_words.binary_search(word).is_ok();
        let shared = self.system_words.iter().filter(in_both).count();
        let all = self.system_words.len() + other.system_words.len() - shared;
        let system_tenths = (10 * shared).checked_div(all).unwrap_or(10);
        let (target, echo) = (self.target == other.target, self.echo == other.echo);
        let (model, task) = (self.model == other.model, self.task == other.task);
        let same_form = target
            && self.streams == other.streams
            && self.tools.is_some() == other.tools.is_some()
            && self.echo.is_some() == other.echo.is_some();
        let signs = [system_tenths >= SAME_JOB, model, task, echo && self.echo.is_some()];
        Likeness {
            fits: same_form && signs.into_iter().filter(|&sign| sign).count() >= 2,
            target,
            echo,
            system_tenths,
            tools: self.tools == other.tools,
            model,
            task,
            turns: self.turns == other.turns,
            latest: self.latest == other.latest,
            body: self.body == other.body,
        }
    }
}

fn hash(text: &Text) -> u64 {
    xxh3_64(text.to_str().trim().as_bytes())
}
