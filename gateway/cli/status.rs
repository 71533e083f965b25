//! `rollway status`: what a running gateway says of itself.

use std::process::ExitCode;

use http::Method;
use serde_json::Value;

use super::client::ConnectFlags;
use super::flags::DataFlag;
use super::show;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  rollway status
  rollway status --connect http://10.0.0.2:7421 | jq .calls")]
pub struct Args {
    #[command(flatten)]
    remote: ConnectFlags,
    #[command(flatten)]
    data: DataFlag,
}

pub async fn main(Args { remote, data }: Args) -> anyhow::Result<ExitCode> {
    let client = remote.gateway(&data)?;
    show::status(&client.json(Method::GET, "/status", &Value::Null).await?)?;
    Ok(ExitCode::SUCCESS)
}
