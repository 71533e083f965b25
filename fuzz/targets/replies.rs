//! SSE framing, stream endings, usage and the three reply decoders, on what an upstream may send.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use rollway_wire::form::{self, Event, Reader};
use rollway_wire::{Api, Ending, StreamWatch, sse};

fuzz_target!(|input: &[u8]| {
    let body = Bytes::copy_from_slice(input);
    let size = 1 + crc32fast::hash(input) as usize % 23;
    let packets: Vec<_> = body.chunks(size).map(|packet| body.slice_ref(packet)).collect();
    let batches = framed(&packets);
    assert_eq!(batches.concat(), input, "framing changed the bytes");
    let events = batches.iter().flat_map(|batch| sse::events(batch));
    assert!(events.eq(sse::events(input)), "the cut changed the events");

    for api in Api::ALL {
        let whole = [body.clone()];
        assert_eq!(ending(api, &batches), ending(api, &whole), "the cut changed the ending");
        assert_eq!(read(api, &packets), read(api, &whole), "the cut changed the reply");
        for streamed in [false, true] {
            form::usage_of(api, input, streamed);
            if let Ok(recorded) = form::decode_reply(api, &body, streamed) {
                serde_json::to_vec(&recorded.answer.message).expect("its texts are valid JSON");
            }
        }
    }
});

fn framed(packets: &[Bytes]) -> Vec<Bytes> {
    let mut framer = sse::Framer::default();
    let mut batches: Vec<_> =
        packets.iter().map(|packet| framer.push(packet.clone()).unwrap()).collect();
    batches.push(framer.finish());
    batches
}

fn ending(api: Api, batches: &[Bytes]) -> Option<Ending> {
    let mut watch = StreamWatch::of_path(api.path()).unwrap();
    batches.iter().find_map(|batch| watch.see(batch)).or_else(|| watch.at_close(&batches.concat()))
}

/// The events, less the ids of tool calls, which may be minted, and how the reply failed.
fn read(api: Api, packets: &[Bytes]) -> Vec<Result<Event, &'static str>> {
    let mut reader = Reader::new(api, true, Vec::new());
    packets.iter().for_each(|packet| reader.push(packet.clone()));
    reader.close();
    let steady = |event| match event {
        Event::ToolCall { name, .. } => Event::ToolCall { id: "".into(), name },
        other => other,
    };
    let events: Vec<_> = reader.map(|event| event.map(steady).map_err(|e| e.cause)).collect();
    let last = events.iter().position(|event| matches!(event, Err(_) | Ok(Event::End { .. })));
    assert_eq!(last, Some(events.len() - 1), "a reply has one end, and it comes last");
    events
}
