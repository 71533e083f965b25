//! Measures the CPU that rollway and its peers spend on a call. `benches/run` installs the peers
//! and starts this; docs/performance.md has the method.

mod api;
mod client;
mod contender;
mod conversation;
mod engine;
mod measure;
mod peers;
mod process;
mod replies;
mod report;
mod rollway;
mod text;
mod trainer;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::contender::Contender;
use crate::report::Row;
use crate::workload::Workload;

/// Measures rollway beside its peers, and prints a Markdown table.
#[derive(Parser)]
#[command(name = "benches/run", bin_name = "benches/run")]
pub struct Options {
    /// Separated by commas [default: all]
    #[arg(short, long, value_delimiter = ',')]
    workloads: Vec<Workload>,
    /// Separated by commas. Each runs the workloads that it can [default: all]
    #[arg(short, long, value_delimiter = ',')]
    contenders: Vec<Contender>,
    /// Measured rounds, after the warm-up. The table shows the median round
    #[arg(short, long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Seeds the text [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The binary to measure
    #[arg(long, env = "ROLLWAY_BIN", hide_env_values = true)]
    rollway: PathBuf,
    /// Where the peers and the tokenizer are installed
    #[arg(long, env = "ROLLWAY_TOOLS", hide_env_values = true)]
    tools: PathBuf,
}

impl Options {
    fn tokenizer(&self) -> PathBuf {
        self.tools.join("models/SmolLM2-135M-Instruct")
    }
}

fn chosen_or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

/// A workload's or a contender's name on the command line.
fn name(value: impl ValueEnum) -> String {
    value.to_possible_value().expect("no variant is hidden").get_name().to_owned()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    let (mut rows, mut failures) = (Vec::new(), Vec::new());
    for &workload in chosen_or_all(&options.workloads) {
        for &contender in chosen_or_all(&options.contenders).iter().filter(|c| c.runs(workload)) {
            let label = format!("{} on {}", name(contender), name(workload));
            match measure::measure(workload, contender, seed, &options).await {
                Ok(figures) => {
                    eprintln!("{label}: {:.0} µs a call", figures.round.cpu_us);
                    rows.push(Row { workload, contender, figures });
                }
                Err(error) => {
                    eprintln!("{label} failed: {error:#}");
                    failures.push(label);
                }
            }
        }
    }
    if rows.is_empty() && failures.is_empty() {
        eprintln!("none of these contenders runs any of these workloads: choose others");
        return ExitCode::FAILURE;
    }
    print!("{}", report::tables(&rows));
    println!("\nSeed {seed}, rounds {}.", options.rounds);
    if failures.is_empty() {
        return ExitCode::SUCCESS;
    }
    println!("Failed, and so left out: {}.", failures.join(", "));
    ExitCode::FAILURE
}
