//! `rollway schema`: the config and the control API, described for other programs.

use std::process::ExitCode;

use super::process::print_line;
use crate::{config, control};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rollway schema config > rollway.schema.json\n  rollway schema openapi"
)]
pub struct Args {
    #[arg(value_enum)]
    of: Subject,
}

#[derive(Clone, clap::ValueEnum)]
enum Subject {
    /// A JSON schema, with which an editor completes and checks a config
    Config,
    /// An OpenAPI 3.1 document of the control API
    Openapi,
}

pub fn main(args: Args) -> anyhow::Result<ExitCode> {
    let document = match args.of {
        Subject::Config => config::schema().into(),
        Subject::Openapi => control::routes().document(),
    };
    print_line(format_args!("{document:#}"))?;
    Ok(ExitCode::SUCCESS)
}
