//! Gives out a reply as a model would: a token at a time, where a token is a word.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use rollway_wire::Error;
use rollway_wire::form::{Answer, Conversation, Event, Finish, Part, Text, Usage};

/// The events of a reply of `parts`, cut off at the request's token limit.
pub fn tokens(parts: Vec<Part>, conversation: &Conversation) -> Vec<Event> {
    let mut usage = Usage { input_tokens: conversation.estimated_tokens(), ..Usage::default() };
    let mut events = Vec::new();
    let mut finish = Finish::Stop;
    for event in Answer::new(parts, Finish::Stop, usage).into_events().into_iter().flat_map(words) {
        if matches!(event, Event::End { .. }) {
            break;
        }
        if conversation.sampling.max_tokens == Some(usage.output_tokens) {
            finish = Finish::Length;
            break;
        }
        usage.output_tokens += 1;
        events.push(event);
    }
    events.push(Event::End { finish, usage });
    events
}

fn words(event: Event) -> Vec<Event> {
    let (text, wrap): (_, fn(Text) -> Event) = match &event {
        Event::Text(text) => (text, Event::Text),
        Event::Thinking(text) => (text, Event::Thinking),
        Event::Arguments(text) => (text, Event::Arguments),
        _ => return vec![event],
    };
    text.to_str().split_inclusive(' ').map(|word| wrap(word.into())).collect()
}

pub fn spaced(events: Vec<Event>, gap: Duration) -> impl Stream<Item = Result<Event, Error>> {
    let paced = stream::iter(events).then(move |event| async move {
        if !gap.is_zero() && !matches!(event, Event::End { .. }) {
            tokio::time::sleep(gap).await;
        }
        event
    });
    stream::iter([Event::Start]).chain(paced).map(Ok)
}
