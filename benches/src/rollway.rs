//! Runs rollway with its defaults, through the commands and the control API that users have.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use http::Method;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use crate::Options;
use crate::client::Endpoint;
use crate::contender::{Contender, DATA};
use crate::conversation::Call;
use crate::process::{self, Process};
use crate::workload::Workload;

const ANY_PORT: &str = "127.0.0.1:0";

pub struct Rollway {
    binary: PathBuf,
    folder: PathBuf,
    workload: Workload,
    tunnels: bool,
    listen: SocketAddr,
    pub control: Endpoint,
    _serve: Process,
}

#[derive(Deserialize)]
struct Trajectory {
    #[serde(default)]
    calls: Vec<RecordedCall>,
    #[serde(default)]
    samples: Vec<IgnoredAny>,
}

#[derive(Deserialize)]
struct RecordedCall {
    outcome: String,
    request: String,
    response: String,
}

impl Rollway {
    pub fn start(
        workload: Workload,
        contender: Contender,
        engine: SocketAddr,
        folder: &Path,
        options: &Options,
    ) -> Result<Self> {
        let binary = std::path::absolute(&options.rollway)?;
        let token = format!("{:032x}", fastrand::u128(..));
        let mut serve = process::command(&binary, folder)?;
        serve.env("ROLLWAY_ADMIN_TOKEN", &token).env("ENGINE_KEY", "sk-bench-engine-0123456789");
        serve.args(["serve", "--data", DATA, "--listen", ANY_PORT, "--control", ANY_PORT]);
        serve.args(["--upstream", &format!("http://{engine}"), "--key-env", "ENGINE_KEY"]);
        if contender == Contender::RollwayOtel {
            serve.env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{engine}"));
            // A span that is dropped would cost less than one that is sent.
            serve.env("OTEL_BSP_MAX_QUEUE_SIZE", "100000");
        }
        match workload {
            Workload::Translate | Workload::Responses => serve.args(["--speaks", "chat"]),
            _ if workload.shape().by_ids => {
                serve.args(["--engine", "vllm", "--tito"]).arg(options.tokenizer())
            }
            _ => &mut serve,
        };
        let (serve, ready) = Process::start_and_read_line(&mut serve)?;
        Ok(Self {
            binary,
            folder: folder.to_owned(),
            workload,
            tunnels: contender == Contender::RollwayTunnel,
            listen: address(&ready, "listen")?,
            control: Endpoint::new(address(&ready, "control")?, &token),
            _serve: serve,
        })
    }

    pub async fn open(&self, session: &str) -> Result<(Endpoint, Option<Process>)> {
        let created =
            self.ask(Method::POST, "/sessions", json!({"id": session}).to_string()).await?;
        let key = field(&created, "key")?;
        if !self.tunnels {
            return Ok((Endpoint::new(self.listen, &key), None));
        }
        let mut tunnel = process::command(&self.binary, &self.folder)?;
        tunnel.env("ROLLWAY_SESSION_KEY", key);
        tunnel.args([
            "tunnel",
            "--listen",
            ANY_PORT,
            "--gateway",
            &format!("http://{}", self.listen),
        ]);
        let (tunnel, ready) = Process::start_and_read_line(&mut tunnel)?;
        Ok((Endpoint::new(address(&ready, "url")?, "placeholder"), Some(tunnel)))
    }

    pub async fn finish(&self, session: &str) -> Result<()> {
        let path = format!("/sessions/{session}/finish");
        self.ask(Method::POST, &path, json!({"reward": 1}).to_string()).await.map(drop)
    }

    pub async fn check_record(&self, session: &str, sent: &[Call]) -> Result<()> {
        let recorded = self.trace(session, "calls").await?.calls;
        ensure!(recorded.len() == sent.len(), "{} calls of {}", recorded.len(), sent.len());
        for (turn, (recorded, sent)) in (1..).zip(recorded.iter().zip(sent)) {
            ensure!(recorded.outcome == "ok", "call {turn} is {}", recorded.outcome);
            ensure!(recorded.request.as_bytes() == sent.request.concat(), "request {turn} differs");
            ensure!(recorded.response == sent.response, "response {turn} differs");
        }
        if self.workload.shape().by_ids {
            let samples = self.trace(session, "samples").await?.samples.len();
            ensure!(samples == 1, "one conversation became {samples} samples");
        }
        Ok(())
    }

    async fn trace(&self, session: &str, view: &str) -> Result<Trajectory> {
        let path = format!("/trace/{session}?view={view}");
        Ok(serde_json::from_str(&self.ask(Method::GET, &path, String::new()).await?)?)
    }

    async fn ask(&self, method: Method, path: &str, body: String) -> Result<String> {
        self.control.clone().connect().await?.call(method, path, body.into()).await
    }
}

fn field(object: &str, name: &str) -> Result<String> {
    let object: Value = serde_json::from_str(object)?;
    Ok(object[name].as_str().with_context(|| format!("no {name} in {object}"))?.to_owned())
}

fn address(ready: &str, name: &str) -> Result<SocketAddr> {
    Ok(field(ready, name)?.trim_start_matches("http://").parse()?)
}
