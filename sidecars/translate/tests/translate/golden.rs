//! Every direction, on a request and a reply that use all that agents use.

use rollway_translate::Engine;
use rollway_wire::Api;
use serde_json::Value;

use crate::harness::*;

pub fn name(api: Api) -> String {
    format!("{api:?}").to_lowercase()
}

pub fn input(api: Api, kind: &str) -> String {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/translate/golden");
    std::fs::read_to_string(format!("{folder}/{}.{kind}", name(api))).unwrap()
}

pub fn directions() -> impl Iterator<Item = (Api, Api)> {
    let pairs = Api::ALL.into_iter().flat_map(|from| Api::ALL.map(|to| (from, to)));
    pairs.filter(|(from, to)| from != to)
}

#[tokio::test]
async fn every_direction() {
    for (caller, upstream) in directions() {
        let rig = Rig::new(upstream, Engine::Generic, move |_| {
            packets(vec![input(upstream, "sse").into()])
        });
        let mut request: Value = serde_json::from_str(&input(caller, "json")).unwrap();
        let whole = rig.ask(caller, &request).await.json();
        request["stream"] = true.into();
        let streamed = rig.ask(caller, &request).await.text;
        let dropped = &rig.translate.status()["dropped"];
        let report = format!(
            "# Sent\n{:#}\n\n# Dropped\n{dropped}\n\n# Whole\n{whole:#}\n\n# Streamed\n{streamed}",
            rig.sent()
        );
        insta::assert_snapshot!(format!("{}_to_{}", name(caller), name(upstream)), steady(&report));
    }
}

#[tokio::test]
async fn signed_thinking_goes_back_to_the_server_that_signed_it() {
    for (caller, upstream, seal) in [
        (Api::Responses, Api::Messages, "\"signature\":\"SIG\""),
        (Api::Messages, Api::Responses, "\"encrypted_content\":\"ENC\""),
    ] {
        let rig = Rig::new(upstream, Engine::Generic, move |_| {
            packets(vec![input(upstream, "sse").into()])
        });
        let reply = rig.ask(caller, hello(caller, serde_json::json!({}))).await.json();
        let echo = match caller {
            Api::Responses => serde_json::json!({"input": reply["output"]}),
            _ => {
                serde_json::json!({"messages": [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": "on"}]})
            }
        };
        rig.ask(caller, echo).await;
        assert!(rig.sent().to_string().contains(seal), "{}", rig.sent());
    }
}
