//! The three request codecs, on what an agent may send. A zero byte parts a session's requests.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use rollway_wire::Api;
use rollway_wire::form::{self, Decoder, Engine, Losses};
use serde_json::value::RawValue;

const ENGINES: [Engine; 6] = {
    use Engine::*;
    [Generic, OpenAi, OpenRouter, Vllm, Sglang, LlamaCpp]
};

fuzz_target!(|input: &[u8]| {
    let mut session = Decoder::default();
    for (body, api) in input.split(|&byte| byte == 0).flat_map(|body| Api::ALL.map(|a| (body, a))) {
        let body = Bytes::copy_from_slice(body);
        let alone = Decoder::default().decode(api, &body).ok();
        assert_eq!(session.decode(api, &body).ok(), alone, "the session's memory changed it");
        let Some(conversation) = alone else { continue };
        let body = body.strip_prefix("\u{FEFF}".as_bytes()).unwrap_or(&body);
        assert!(is_json(body), "what is not JSON was taken");
        for upstream in Api::ALL {
            let engine = ENGINES[body.len() % ENGINES.len()];
            let sent = form::encode(upstream, engine, &conversation, &mut Losses::default());
            assert!(is_json(&sent), "{upstream:?} is sent broken JSON: {sent:?}");
        }
    }
});

fn is_json(body: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(body).is_ok()
}
