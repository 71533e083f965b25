//! `rollway check`: proves a set-up before a run.

use std::process::ExitCode;

use super::flags::GatewayFlags;
use super::process::{Signals, print_line};
use crate::config::ExportConfig;
use crate::export::Target;
use crate::gateway::Hops;
use crate::os;
use crate::secret::redact_message;
use crate::wiring::wire;

pub const EXAMPLES: &str = "Examples:
  rollway check --config gw.toml
  rollway check --upstream https://api.openai.com/v1 --key-env OPENAI_API_KEY";

pub async fn main(flags: GatewayFlags) -> anyhow::Result<ExitCode> {
    let mut signals = Signals::new()?;
    let mut config = flags.config()?;
    let export = config.export.take();
    print_line(format!("ok    config: {} paths are declared", config.routes.len()))?;
    let hops = Hops::start(wire(config, &os::own_program()?).await?.0);
    print_line(format!("ok    egress: {}", hops.wiring.policy.describe()))?;
    let failures = signals.interrupt(report(&hops, export)).await;
    hops.stop().await;
    let failures = failures?;
    anyhow::ensure!(failures.is_empty(), "the check failed:\n{}", failures.join("\n"));
    Ok(ExitCode::SUCCESS)
}

/// Prints what works, and returns what does not.
async fn report(hops: &Hops, export: Option<ExportConfig>) -> anyhow::Result<Vec<String>> {
    let mut failures = Vec::new();
    for (name, wired) in &hops.wiring.hops {
        match wired.hop.check().await {
            Ok(found) => {
                for finding in
                    found.iter().map(String::as_str).chain(found.is_empty().then_some("ready"))
                {
                    print_line(format!(
                        "ok    {name} ({}): {}",
                        wired.kind,
                        redact_message(finding)
                    ))?;
                }
            }
            Err(error) => {
                print_line(format!("FAIL  {name} ({})", wired.kind))?;
                failures.push(format!("{name}: {error}"));
            }
        }
    }
    if let Some(export) = export {
        match Target::new(&export, hops.wiring.policy.clone())?.check().await {
            Ok(()) => print_line(format!("ok    export: {} can be written", export.url))?,
            Err(error) => {
                print_line(format!("FAIL  export ({})", export.url))?;
                failures.push(format!("export: {error:#}"));
            }
        }
    }
    Ok(failures)
}
