//! The command line.

mod inert;
mod probe;
mod process;
mod tunnel;

#[cfg(feature = "gateway")]
mod acp;
#[cfg(feature = "gateway")]
mod check;
#[cfg(feature = "gateway")]
mod client;
#[cfg(feature = "gateway")]
mod completions;
#[cfg(feature = "gateway")]
mod demo;
#[cfg(feature = "gateway")]
mod flags;
#[cfg(feature = "gateway")]
mod replay;
#[cfg(feature = "gateway")]
mod reward;
#[cfg(feature = "gateway")]
mod rollout;
#[cfg(feature = "gateway")]
mod run;
#[cfg(feature = "gateway")]
mod schema;
#[cfg(feature = "gateway")]
mod serve;
#[cfg(feature = "gateway")]
mod session;
#[cfg(feature = "gateway")]
mod show;
#[cfg(feature = "gateway")]
mod sidecar;
#[cfg(feature = "gateway")]
mod status;
#[cfg(feature = "gateway")]
mod trace;
#[cfg(feature = "gateway")]
mod view;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::secret::redact_message;

/// A recording gateway between sandboxed LLM agents and the models they call.
#[derive(Parser)]
#[command(name = "rollway", bin_name = "rollway", version)]
#[cfg_attr(
    feature = "gateway",
    command(after_help = "Examples:
  rollway demo
  rollway run --upstream http://127.0.0.1:8000 --reward ./grade.sh -- python agent.py")
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[cfg(feature = "gateway")]
    #[command(flatten)]
    Gateway(Box<GatewayCommand>),
    /// The sandbox's side: serve an agent on loopback, and carry its calls to a gateway
    Tunnel(Box<tunnel::Args>),
    /// Exit with 0 if a gateway or a tunnel is ready, as a container's probe
    Probe(probe::Args),
}

#[cfg(feature = "gateway")]
#[derive(Subcommand)]
enum GatewayCommand {
    /// Show the whole path of a call, with no key, model or network
    #[command(after_help = "Examples:\n  rollway demo\n  rollway demo | jq .conversations")]
    Demo,
    /// Run the gateway until SIGTERM
    Serve(serve::Args),
    /// Do one rollout: a session, a tunnel and an agent
    Run(run::RunArgs),
    /// Do one rollout in a sandbox with no network, over the stdio of the command that enters it
    Attach(run::AttachArgs),
    /// Make, list, finish and delete sessions
    Session(session::Args),
    /// Read rollouts in a browser
    View(view::Args),
    /// Print trajectories: transcripts on a terminal, else one JSON line each
    Trace(trace::Args),
    /// Show a running gateway's upstreams, sidecars and counts
    Status(status::Args),
    /// Validate the config, start the sidecars and probe the upstreams
    #[command(after_help = check::EXAMPLES)]
    Check(flags::GatewayFlags),
    /// Print the config's JSON schema, or the control API's OpenAPI document
    Schema(schema::Args),
    /// Run a built-in sidecar as a plain HTTP server
    Sidecar(sidecar::Args),
    /// Print a shell's completion script
    Completions(completions::Args),
    #[command(hide = true, name = demo::AGENT_SUBCOMMAND)]
    DemoAgent,
    #[command(hide = true, name = crate::supervisor::warden::SUBCOMMAND)]
    Warden {
        #[arg(last = true, required = true)]
        words: Vec<std::ffi::OsString>,
    },
}

/// Runs the command that this process was started with.
pub fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(help) if !help.use_stderr() => help.exit(),
        // It quotes the argument, which may be a grader's or an agent's text.
        Err(mistake) => {
            eprint!("{}", inert::prose(&mistake.to_string()));
            return ExitCode::from(2);
        }
    };
    process::log_to_stderr();
    run(command).unwrap_or_else(|error| {
        let reader_left = |error: &std::io::Error| error.kind() == std::io::ErrorKind::BrokenPipe;
        if !error.downcast_ref().is_some_and(reader_left) {
            eprintln!("rollway: {}", inert::message(&redact_message(&format!("{error:#}"))));
        }
        ExitCode::FAILURE
    })
}

fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Tunnel(args) => process::block_on(tunnel::main(*args)),
        Command::Probe(args) => process::block_on(probe::main(args)),
        #[cfg(feature = "gateway")]
        Command::Gateway(command) => match *command {
            GatewayCommand::Demo => process::block_on(demo::main()),
            GatewayCommand::DemoAgent => process::block_on(demo::agent()),
            GatewayCommand::Serve(args) => process::block_on(serve::main(args)),
            GatewayCommand::Run(args) => process::block_on(run::run(args)),
            GatewayCommand::Attach(args) => process::block_on(run::attach(args)),
            GatewayCommand::View(args) => process::block_on(view::main(args)),
            GatewayCommand::Session(args) => process::block_on(session::main(args)),
            GatewayCommand::Trace(args) => process::block_on(trace::main(args)),
            GatewayCommand::Status(args) => process::block_on(status::main(args)),
            GatewayCommand::Completions(args) => {
                completions::main(&args, &<Cli as clap::CommandFactory>::command())
            }
            GatewayCommand::Check(flags) => process::block_on(check::main(flags)),
            GatewayCommand::Schema(args) => schema::main(args),
            GatewayCommand::Sidecar(args) => process::block_on(sidecar::main(args)),
            GatewayCommand::Warden { words } => {
                Ok(crate::supervisor::warden::run(&words).map(|()| ExitCode::SUCCESS)?)
            }
        },
    }
}
