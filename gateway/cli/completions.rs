//! `rollway completions`: a script that lets a shell complete commands and flags.

use std::io::{self, Write};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(rollway completions bash)
  rollway completions fish > ~/.config/fish/completions/rollway.fish")]
pub struct Args {
    /// The shell to write the script for
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn main(args: &Args, all: &clap::Command) -> anyhow::Result<ExitCode> {
    // The generator would offer the hidden commands too.
    let public = all.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("rollway").version(env!("CARGO_PKG_VERSION")).subcommands(public);
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "rollway", &mut script);
    io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
