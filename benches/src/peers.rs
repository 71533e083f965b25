//! Starts each peer at its best: logging off, and no work that the workloads do not need.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use http::Method;

use crate::api::{Api, MODEL};
use crate::client::Endpoint;
use crate::contender::{Contender, DATA};
use crate::process::{self, Process};

const START_TIMEOUT: Duration = Duration::from_secs(180);
/// LiteLLM does not start without a key of this form. The others ignore it.
const KEY: &str = "sk-5f0c1d7a9b3e48c2a6d4f8e07b91c35d";

pub struct Peer {
    contender: Contender,
    address: SocketAddr,
    process: Process,
}

impl Peer {
    pub async fn start(
        contender: Contender,
        streamed: bool,
        engine: SocketAddr,
        folder: &Path,
        tools: &Path,
    ) -> Result<Self> {
        let address = free_address()?;
        let installed = tools.join(format!("peer-{}", crate::name(contender)));
        let mut command = command(contender, address.port(), engine, folder, &installed)?;
        let mut peer = Self { contender, address, process: Process::start(&mut command)? };
        let deadline = Instant::now() + START_TIMEOUT;
        while let Err(error) = peer.probe(streamed).await {
            ensure!(!peer.process.has_exited()?, "it exited before it was ready");
            ensure!(Instant::now() < deadline, "it never became ready: {error:#}");
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        Ok(peer)
    }

    pub fn endpoint(&self, session: &str) -> Endpoint {
        let mut endpoint = Endpoint::new(self.address, KEY);
        if self.contender == Contender::Rllm {
            endpoint.prefix = format!("/sessions/{session}");
        }
        endpoint
    }

    /// A router listens before it has found its engine, so only a call shows that it is ready.
    async fn probe(&self, streamed: bool) -> Result<String> {
        let chat = Api::Chat;
        let body =
            [chat.opening("Hi"), chat.message("user", "Hi"), chat.closing(streamed)].concat();
        self.endpoint("probe").connect().await?.call(Method::POST, chat.path(), body.into()).await
    }
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

fn command(
    contender: Contender,
    port: u16,
    engine: SocketAddr,
    folder: &Path,
    installed: &Path,
) -> Result<Command> {
    let listen = format!("--host 127.0.0.1 --port {port}");
    let router = format!(
        "{listen} --worker-urls http://{engine} --policy round_robin --log-level error \
         --prometheus-host 127.0.0.1 --prometheus-port {} --worker-startup-check-interval 1",
        free_address()?.port()
    );
    let configure = |name: &str, template: &str| {
        let text = template.replace("{engine}", &engine.to_string()).replace("{model}", MODEL);
        fs::write(folder.join(name), text.replace("{port}", &port.to_string()))
    };
    let (program, arguments) = match contender {
        Contender::Nginx => {
            configure("nginx.conf", include_str!("../peers/nginx.conf"))?;
            ("sbin/nginx", "-p . -c nginx.conf -e stderr".to_owned())
        }
        Contender::VllmRouter => ("bin/vllm-router", router),
        Contender::Smg => ("bin/smg", format!("launch {router} --disable-tokenizer-autoload")),
        Contender::Switchyard => {
            configure("routes.toml", include_str!("../peers/switchyard.toml"))?;
            configure("serve.py", include_str!("../peers/serve_switchyard.py"))?;
            ("bin/python", format!("serve.py routes.toml {port}"))
        }
        Contender::Rllm => {
            fs::create_dir(folder.join(DATA))?;
            let store = format!("--store sqlite --db-path {DATA}/traces.db");
            let flags = format!("{listen} --worker http://{engine}/v1 {store} --log-level error");
            ("bin/rllm-model-gateway", flags)
        }
        Contender::Litellm => {
            configure("litellm.yaml", include_str!("../peers/litellm.yaml"))?;
            ("bin/litellm", format!("{listen} --config litellm.yaml"))
        }
        Contender::Rollway | Contender::RollwayTunnel | Contender::RollwayOtel => {
            bail!("rollway is not its own peer")
        }
    };
    let mut command = process::command(&installed.join(program), folder)?;
    command.args(arguments.split(' ')).env("RUST_LOG", "error");
    command.env("LITELLM_LOG", "ERROR").env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    command.env("LITELLM_MASTER_KEY", KEY);
    Ok(command)
}
