//! Takes trajectories as JSON lines, masks them if asked, and writes them in a file's format.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rollway_replay::Redactor;
use rollway_rollout::export::{ParquetWriter, Row, sft};
use rollway_rollout::view::atif;
use rollway_rollout::{Trajectory, View};

use super::Args;
use super::staged::Staged;
use crate::cli::client::Client;
use crate::cli::show;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Lines,
    Parquet,
    /// One ATIF document by itself.
    Document,
    /// A folder for each session, as Harbor lays out a job.
    Trials,
}

impl Format {
    pub fn of(args: &Args) -> anyhow::Result<Self> {
        let Some(path) = &args.out else { return Ok(Self::Lines) };
        let ends_in = |kind| path.extension().is_some_and(|end| end.eq_ignore_ascii_case(kind));
        let is_folder = path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/");
        Ok(match (args.view, &args.id) {
            (View::Atif, _) if is_folder => Self::Trials,
            _ if is_folder => bail!("--out names a folder; name a .jsonl or .parquet file"),
            (View::Atif, Some(_)) if ends_in("json") => Self::Document,
            (View::Atif, None) if ends_in("json") => {
                bail!("an ATIF file holds one session; give its ID, or a folder as `--out DIR/`")
            }
            _ if ends_in("parquet") => Self::Parquet,
            _ if ["csv", "arrow", "gz", "zst"].into_iter().any(ends_in) => {
                bail!("--out writes JSON lines or Parquet; name a .jsonl or .parquet file")
            }
            _ => Self::Lines,
        })
    }
}

enum Sink {
    Lines(Staged),
    Parquet(ParquetWriter<Staged, Row>),
    ExampleLines(Staged),
    ExampleParquet(ParquetWriter<Staged, sft::Example>),
    Document(PathBuf),
    Trials(PathBuf),
}

pub struct Output {
    sink: Sink,
    view: View,
    redactor: Option<Redactor>,
    /// Otherwise no line need be in memory whole.
    by_lines: bool,
    line: Vec<u8>,
    /// Trajectories so far.
    pub count: u64,
    with_unread_calls: u64,
}

impl Output {
    pub async fn open(args: &Args, format: Format, client: &Client) -> anyhow::Result<Self> {
        let sink = match &args.out {
            Some(path) => Sink::at(path, args, format)
                .with_context(|| format!("cannot write {}", path.display()))?,
            None if args.sft => Sink::ExampleLines(Staged::stream(io::stdout())),
            None => {
                Sink::Lines(Staged::stream(show::trajectories(client, args.id.as_deref()).await))
            }
        };
        let redactor = (!args.redact.is_empty()).then(|| Redactor::new(args.redact.clone()));
        // Following is ended by a signal, which must not leave half a line.
        let by_lines = redactor.is_some() || args.follow;
        let (view, line) = (args.view, Vec::new());
        Ok(Self { sink, view, redactor, by_lines, line, count: 0, with_unread_calls: 0 })
    }

    /// `bytes` may end anywhere in a line.
    pub fn feed(&mut self, mut bytes: &[u8]) -> anyhow::Result<()> {
        if let (Sink::Lines(out), false) = (&mut self.sink, self.by_lines) {
            self.count += memchr::memchr_iter(b'\n', bytes).count() as u64;
            return Ok(out.write_all(bytes)?);
        }
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.line.extend_from_slice(&bytes[..end]);
            let line = String::from_utf8(std::mem::take(&mut self.line))?;
            self.write(self.masked(line)?)?;
            self.count += 1;
            bytes = &bytes[end + 1..];
        }
        self.line.extend_from_slice(bytes);
        Ok(())
    }

    pub fn finish(self) -> anyhow::Result<()> {
        match self.sink {
            Sink::Lines(out) | Sink::ExampleLines(out) => out.commit()?,
            Sink::Parquet(writer) => writer.finish()?.commit()?,
            Sink::ExampleParquet(writer) => writer.finish()?.commit()?,
            Sink::Document(_) | Sink::Trials(_) => {}
        }
        if self.with_unread_calls > 0 {
            tracing::warn!(
                "{} of {} trajectories have calls that their messages leave out; `unread_calls` in \
                 `rollway trace` names them",
                self.with_unread_calls,
                self.count
            );
        }
        Ok(())
    }

    fn masked(&self, line: String) -> anyhow::Result<String> {
        let Some(redactor) = &self.redactor else { return Ok(line) };
        let mask = |line: &str| redactor.trajectory(line).into_owned();
        match self.view {
            View::Atif => atif::redacted(&line, mask).context("cannot mask a trajectory"),
            _ => Ok(mask(&line)),
        }
    }

    fn write(&mut self, line: String) -> anyhow::Result<()> {
        // It takes the line, so that a long one is freed before its row is written.
        let mut read = |line: String| {
            let trajectory: Trajectory = serde_json::from_str(&line)
                .context("the gateway sent a trajectory that this rollway cannot read")?;
            self.with_unread_calls += u64::from(trajectory.has_unread_calls());
            anyhow::Ok(trajectory)
        };
        match &mut self.sink {
            Sink::Lines(out) => writeln!(out, "{line}")?,
            Sink::Parquet(writer) => writer.push(Row::new(read(line)?, self.view)?)?,
            Sink::ExampleLines(out) => {
                for example in sft::examples(&read(line)?)? {
                    writeln!(out, "{}", serde_json::to_string(&example)?)?;
                }
            }
            Sink::ExampleParquet(writer) => {
                sft::examples(&read(line)?)?.into_iter().try_for_each(|one| writer.push(one))?;
            }
            Sink::Document(path) => write_document(&read(line)?, path)?,
            Sink::Trials(folder) => {
                let trajectory = read(line)?;
                let agent = folder.join(trial_name(&trajectory.session, self.count)).join("agent");
                std::fs::create_dir_all(&agent)?;
                write_document(&trajectory, &agent.join("trajectory.json"))?;
            }
        }
        Ok(())
    }
}

impl Sink {
    fn at(path: &Path, args: &Args, format: Format) -> io::Result<Self> {
        Ok(match format {
            Format::Lines => {
                // Lines that are followed are there to be read as they come.
                let is_live = args.follow && args.id.is_none();
                let out =
                    if is_live { Staged::stream(File::create(path)?) } else { Staged::at(path)? };
                if args.sft { Self::ExampleLines(out) } else { Self::Lines(out) }
            }
            Format::Parquet if args.sft => {
                Self::ExampleParquet(ParquetWriter::of_examples(Staged::at(path)?)?)
            }
            Format::Parquet => Self::Parquet(ParquetWriter::of_view(Staged::at(path)?, args.view)?),
            Format::Document => Self::Document(path.into()),
            Format::Trials => std::fs::create_dir_all(path).map(|()| Self::Trials(path.into()))?,
        })
    }
}

fn write_document(trajectory: &Trajectory, path: &Path) -> anyhow::Result<()> {
    let document = trajectory.atif.as_ref().context("the gateway sent no ATIF")?;
    let written = Staged::at(path).and_then(|mut file| {
        writeln!(file, "{}", document.get())?;
        file.commit()
    });
    written.with_context(|| format!("cannot write {}", path.display()))
}

/// A session's id as one file name. `number` tells apart ids that were cut short or masked.
fn trial_name(id: &str, number: u64) -> String {
    const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    const MAX_BYTES: usize = 200;
    let mut name = utf8_percent_encode(id, UNSAFE).to_string();
    if name.starts_with('.') {
        name.replace_range(..1, "%2E");
    }
    if name.len() > MAX_BYTES || id.contains("[redacted]") {
        name.truncate(MAX_BYTES);
        name += &format!("~{number}");
    }
    name
}
