//! `rollway serve`: the gateway, until SIGTERM.

use std::process::ExitCode;

use serde_json::json;

use super::flags::GatewayFlags;
use super::process::{Signals, print_line};
use crate::{Options, Service, os};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  rollway serve --upstream https://api.openai.com/v1 --key-env OPENAI_API_KEY"
)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    gateway: GatewayFlags,
}

pub async fn main(Args { options, gateway }: Args) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let (config, data) = (gateway.config()?, gateway.data.folder()?);
    let options = Options { program: os::own_program()?, ..options };
    let service = signals.interrupt(Service::start(config, &data, &options)).await?;
    tracing::info!("`rollway view --data {data:?}` opens the viewer");
    print_line(json!({"listen": service.url(), "control": service.control_url()}))?;

    signals.next().await;
    service.stop(signals.next()).await?;
    Ok(ExitCode::SUCCESS)
}
