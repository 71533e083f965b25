//! `rollway demo`: a supervised mock, a tunnel over stdio, a small agent, and its trajectory.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use bytes::Bytes;
use http::{Method, header};
use rollway_rollout::NewSession;
use serde_json::{Value, json};

use super::client::{json_of, succeeded};
use super::process::Signals;
use super::rollout::{Ending, Rollout};
use super::run::through_stdio;
use super::show;
use crate::config::{Config, Kind, ProcessConfig, UpstreamConfig};
use crate::egress::{Policy, Upstream};

pub const AGENT_SUBCOMMAND: &str = "demo-agent";

pub async fn main() -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let data = tempfile::tempdir()?;
    let program = std::env::current_exe()?.to_string_lossy().into_owned();
    let command = [&program, "sidecar", "mock", "--port", "{port}"].map(String::from).into();
    let config = Config::chain(vec![(
        "mock",
        Kind::Process(ProcessConfig { command, ..ProcessConfig::default() }),
    )]);
    let asked = NewSession { id: Some("demo".into()), ..NewSession::default() };
    let rollout = Rollout::own(config, data.path(), asked, None, false).await?;

    eprintln!("agent → tunnel → gRPC over stdio → gateway → supervised mock model");
    let sandbox =
        [&program, "tunnel", "--stdio", "--", &program, AGENT_SUBCOMMAND].map(OsString::from);
    let exit = through_stdio(&sandbox, &rollout, &mut signals).await?;
    let code = rollout.finish(Ending::Exited(exit), &mut signals).await?;

    let trajectory = rollout.client.json(Method::GET, "/trace/demo", &Value::Null).await?;
    let mut out = show::trajectories(&rollout.client, Some(&rollout.id)).await;
    writeln!(out, "{trajectory}")?;
    rollout.stop().await?;
    Ok(code)
}

/// An agent like any other: it knows only the OpenAI variables.
pub async fn agent() -> anyhow::Result<ExitCode> {
    let url = std::env::var("OPENAI_BASE_URL").context("start this with `rollway demo`")?;
    let mut config = UpstreamConfig::at(url.parse().map_err(anyhow::Error::msg)?);
    config.key_env = Some("OPENAI_API_KEY".into());
    config.load_key(".".as_ref())?;
    let model = Upstream::new("tunnel", config, true, Policy::local())?;

    let parameters =
        json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    let tools = json!([{"type": "function", "function": {"name": "count_words", "parameters": parameters}}]);
    let task = "How many words are in this sentence?";
    let mut messages = vec![json!({"role": "user", "content": task})];
    loop {
        ensure!(messages.len() < 10, "the model never gave an answer");
        let body = json!({"model": "mock", "messages": messages, "tools": tools}).to_string();
        let request = http::Request::post("/v1/chat/completions")
            .header(header::CONTENT_TYPE, "application/json");
        let reply =
            json_of(succeeded(model.send(&request.body(Bytes::from(body))?).await?).await?).await?;
        let message = reply["choices"][0]["message"].clone();
        let call = &message["tool_calls"][0];
        let Some(arguments) = call["function"]["arguments"].as_str() else {
            println!("the agent answers: {}\n", message["content"].as_str().unwrap_or_default());
            return Ok(ExitCode::SUCCESS);
        };
        let text = serde_json::from_str::<Value>(arguments)?["text"].as_str().map(String::from);
        let count = text.unwrap_or_default().split_whitespace().count();
        let result =
            json!({"role": "tool", "tool_call_id": call["id"], "content": count.to_string()});
        messages.extend([message, result]);
    }
}
