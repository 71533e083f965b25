//! What the mock says and does under a script.

use std::time::Duration;

use http_body_util::BodyExt;
use rollway_mock::Config;
use rollway_wire::form::{self, Part};
use rollway_wire::{Api, Error, Hop, Response, body};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

fn load(script: &str) -> Result<Hop, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("script.toml");
    std::fs::write(&path, script).unwrap();
    rollway_mock::new(Config { script: Some(path), ..Config::default() })
        .map_err(|error| error.to_string())
}

async fn send(mock: &Hop, api: Api, session: &str, request: Value) -> Response {
    let request = http::Request::post(api.path())
        .header("x-session-id", session)
        .body(request.to_string().into());
    mock.send(request.unwrap()).await.unwrap_or_else(Error::into_response)
}

async fn say(mock: &Hop, api: Api, text: &str, stream: bool) -> Response {
    let field = if api == Api::Responses { "input" } else { "messages" };
    send(mock, api, "", json!({field: [{"role": "user", "content": text}], "stream": stream})).await
}

async fn text_of(response: Response) -> String {
    String::from_utf8(body::collect(response.into_body()).await.unwrap().into()).unwrap()
}

/// What arrived, and whether the body then broke off.
async fn until_the_end(response: Response) -> (String, bool) {
    let (mut body, mut text) = (response.into_body(), String::new());
    while let Some(frame) = body.frame().await {
        let Ok(frame) = frame else { return (text, true) };
        text += str::from_utf8(frame.data_ref().unwrap()).unwrap();
    }
    (text, false)
}

const WEATHER: &str = r#"
[[rule]]
when = { tool_result = "sunny", turn = 2 }
text = """It is
sunny."""

[[rule]]
when = { user = "the weather in Paris" }
thinking = "I should look."
text = "Looking."
tool_calls = [{ name = "look", id = "call_1", arguments = { city = "Paris", days = 2 } }]
"#;

#[tokio::test]
async fn a_rule_gives_the_same_reply_in_every_api() {
    let mock = load(WEATHER).unwrap();
    for (api, stream) in Api::ALL.into_iter().flat_map(|api| [(api, true), (api, false)]) {
        let reply = text_of(say(&mock, api, "Tell me the weather in Paris", stream).await).await;
        let message = form::decode_reply(api, &reply.into(), stream).unwrap().answer.message;
        assert_eq!(
            [message.thinking(), message.text()],
            ["I should look.".into(), form::Text::from("Looking.")]
        );
        let Some(Part::ToolCall(call)) = message.parts.last() else { panic!("{message:?}") };
        assert_eq!(
            format!("{} {}", call.name, call.arguments),
            r#"look {"city":"Paris","days":2}"#
        );
    }
}

#[tokio::test]
async fn a_script_saved_on_windows_says_the_same() {
    let mock = load(&format!("\u{feff}{}", WEATHER.replace('\n', "\r\n"))).unwrap();
    let call = json!({"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}});
    let messages = json!([
        {"role": "user", "content": "the weather in Paris"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "sunny, 20 C"},
    ]);
    let reply = text_of(send(&mock, Api::Chat, "", json!({"messages": messages})).await).await;
    assert!(reply.contains(r#""It is\nsunny.""#), "{reply}");
}

#[tokio::test]
async fn a_request_that_no_rule_answers_is_shown_the_nearest() {
    let response = say(&load(WEATHER).unwrap(), Api::Chat, "the weather in Rome", false).await;
    assert_eq!(response.status(), 400);
    assert_eq!(response.headers()["x-rollway-error"], "no_rule");
    let message = text_of(response).await;
    assert!(
        message.contains("script.toml:7: its `user` wants") && message.contains("in Rome"),
        "{message}"
    );
}

#[tokio::test]
async fn a_rule_with_times_is_used_up_in_each_session() {
    let mock = load("[[rule]]\ntimes = 2\nstatus = 429\nretry_after_s = 3\n[[rule]]\ntext = 'ok'")
        .unwrap();
    let mut answers = Vec::new();
    for session in ["a", "a", "b", "a"] {
        let response = send(&mock, Api::Responses, session, json!({"input": "hi"})).await;
        answers.push((response.status().as_u16(), response.headers().get("retry-after").is_some()));
    }
    assert_eq!(answers, [(429, true), (429, true), (429, true), (200, false)]);
}

#[tokio::test(start_paused = true)]
async fn a_cut_reply_has_its_first_tokens_and_no_end() {
    let mock = load("[[rule]]\ntext = 'one two three'\ncut_after = 2").unwrap();
    for api in Api::ALL {
        let (text, broke) = until_the_end(say(&mock, api, "hi", true).await).await;
        assert!(broke && text.contains("two ") && !text.contains("three"), "{text}");
        assert!(form::decode_reply(api, &text.into(), true).is_err());
        let (text, broke) = until_the_end(say(&mock, api, "hi", false).await).await;
        assert!(broke && serde_json::from_str::<Value>(&text).unwrap_err().is_eof());
    }
}

#[tokio::test(start_paused = true)]
async fn a_stall_is_silent_and_may_end() {
    let mock = load("[[rule]]\ntext = 'one two'\nstall_after = 1\nstall_ms = 60000").unwrap();
    for api in Api::ALL {
        let mut body = say(&mock, api, "hi", true).await.into_body();
        body.frame().await;
        assert!(timeout(Duration::from_secs(59), body.frame()).await.is_err());
        assert!(text_of(Response::new(body)).await.contains("two"));
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_can_come_in_mid_stream_and_a_rule_has_its_own_pace() {
    let script = "[[rule]]\ntext = 'one two three'\ndelay_ms = 500\ntoken_gap_ms = 100\n\
                  status = 529\nerror_after = 2";
    let start = Instant::now();
    let text = text_of(say(&load(script).unwrap(), Api::Messages, "hi", true).await).await;
    assert!(
        text.contains("two ")
            && text.contains("overloaded_error")
            && !text.contains("message_stop")
    );
    assert_eq!(start.elapsed(), Duration::from_millis(700));
}

#[test]
fn a_broken_script_names_its_file_and_line() {
    for (script, expected) in [
        ("", ":1: the script has no rule"),
        ("[[rule]]\ntext = 'a'\n\n[[rule]]\ntxt = 'b'", ":5: unknown key `txt`"),
        ("[[rule]]\ntext = 'a\n", ":2: "),
        ("[[rule]]\ntext = 'a'\n[[rule]]\nwhen = { turn = 1 }", ":3: this rule gives no reply"),
        ("\n[[rule]]\nstatus = 200", ":2: `status` is an error's"),
        ("[[rule]]\nstatus = 500\ntext = 'a'", ":1: a rule with `status` says nothing else"),
    ] {
        let error = load(script).err().unwrap();
        assert!(error.contains(&format!("script.toml{expected}")), "{error}");
    }
}

#[tokio::test]
async fn a_date_in_arguments_is_a_string_and_a_number_that_json_lacks_is_refused() {
    let script =
        |value| format!("[[rule]]\ntool_calls = [{{ name = 'f', arguments = {{ a = {value} }} }}]");
    let mock = load(&script("[2027-01-02, { at = 2027-01-02T03:04:05Z }, 1.5, 2]")).unwrap();
    let reply = text_of(say(&mock, Api::Messages, "go", false).await).await;
    assert_eq!(
        serde_json::from_str::<Value>(&reply).unwrap()["content"][0]["input"]["a"],
        json!(["2027-01-02", {"at": "2027-01-02T03:04:05Z"}, 1.5, 2])
    );
    assert!(load(&script("[nan]")).err().unwrap().contains("script.toml:1: JSON has no `nan`"));
}
