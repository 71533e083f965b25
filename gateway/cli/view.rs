//! `rollway view`: opens the viewer of a running gateway, or serves a data folder's.

use std::io::{self, IsTerminal};
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use http::Method;
use serde_json::Value;

use super::client::{Client, ConnectFlags, escaped};
use super::flags::DataFlag;
use super::process::{Signals, print_line};
use crate::control::{Control, token};
use crate::net::{Address, Listener, Place, Server};
use crate::viewer::access::TICKETS;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  rollway view --data ./rollouts")]
pub struct Args {
    /// The session to open [default: the list]
    id: Option<String>,
    /// Serve the data folder here, also when a gateway runs [default: a free port on loopback]
    #[arg(long, value_name = "ADDR", conflicts_with = "connect")]
    listen: Option<Address>,
    /// Print the link, and start no browser
    #[arg(long)]
    no_open: bool,
    #[command(flatten)]
    remote: ConnectFlags,
    #[command(flatten)]
    data: DataFlag,
}

pub async fn main(args: Args) -> anyhow::Result<ExitCode> {
    let data = args.data.folder()?;
    let serving = crate::service::control_url(&data).filter(|_| args.listen.is_none());
    if let Some(url) = args.remote.connect.clone().or(serving) {
        args.let_in(&url, &data).await?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut signals = Signals::new()?;
    let control = Control::of_folder(&data)?;
    let address = args.listen.clone().unwrap_or(Address::loopback(0));
    let listener = Listener::bind(&address).await.context("--listen")?;
    let (url, server) = (listener.url(), Server::on_this_runtime());
    server.serve(listener, control.door(Some(token::find_or_make(&data)?)));
    args.let_in(&url, &data).await?;
    eprintln!("Serving {}, with no gateway. Ctrl-C ends it.", data.display());
    signals.next().await;
    Ok(ExitCode::SUCCESS)
}

impl Args {
    /// Prints a link that lets one browser in at `url`, and opens it for someone at a terminal.
    async fn let_in(&self, url: &str, data: &Path) -> anyhow::Result<()> {
        let (Address(place), _) = Address::of_url(url).context("--connect")?;
        ensure!(
            matches!(place, Place::Tcp(..)),
            "a browser cannot reach {url}; serve the data folder with --listen 127.0.0.1:0"
        );
        let client = Client::remote(url, self.remote.ca_file.as_deref(), data, Duration::ZERO)?;
        let mut page = "sessions?".to_owned();
        if let Some(id) = &self.id {
            client.get(&format!("/sessions/{}", escaped(id))).await?;
            page = format!("rollout?id={}&", escaped(id));
        }
        let ticket = client.json(Method::POST, TICKETS, &Value::Null).await?;
        let ticket = ticket["key"].as_str().context("the gateway gave no ticket")?;
        // A browser sends the part after `#` to nobody.
        let link = format!("{}/#{page}ticket={ticket}", url.trim_end_matches('/'));
        print_line(&link)?;
        if !self.no_open && io::stdout().is_terminal() {
            open(&link);
        }
        Ok(())
    }
}

/// The browser outlives this command, and gets none of its secrets.
fn open(link: &str) {
    let program = std::env::var("BROWSER").unwrap_or_else(|_| "xdg-open".into());
    let mut browser = tokio::process::Command::new(&program);
    browser.arg(link).env_remove(token::VARIABLE).process_group(0);
    if let Err(error) =
        browser.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
    {
        eprintln!("Cannot start {program}: {error}. Open the link within five minutes.");
    }
}
