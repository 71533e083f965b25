//! Runs the binary in a folder of its own, with a clean environment.

use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Output, Stdio};
use std::sync::Arc;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

use super::soon;

pub const ROLLWAY: &str = env!("CARGO_BIN_EXE_rollway");

/// The working folder and home of the commands that it starts. Their data is in `data` under it.
#[derive(Clone)]
pub struct Folder {
    root: Arc<TempDir>,
    variables: Vec<(String, String)>,
}

impl Folder {
    pub fn new() -> Self {
        Self { root: Arc::new(tempfile::tempdir().unwrap()), variables: Vec::new() }
    }

    /// A folder with this config in `gw.toml`.
    pub fn with_config(config: &str) -> Self {
        let folder = Self::new();
        folder.write("gw.toml", config);
        folder
    }

    pub fn env(&self, name: &str, value: &str) -> Self {
        let mut folder = self.clone();
        folder.variables.push((name.into(), value.into()));
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::write(self.path(name), content).unwrap();
    }

    /// Empty for a file that is not there yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into()
    }

    /// The bytes of every file in the data folder.
    pub fn stored(&self) -> Vec<u8> {
        fn all(path: &Path) -> Vec<u8> {
            match std::fs::read_dir(path) {
                Ok(entries) => entries.flat_map(|entry| all(&entry.unwrap().path())).collect(),
                Err(_) => std::fs::read(path).unwrap_or_default(),
            }
        }
        all(&self.path("data"))
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(ROLLWAY);
        command.args(args).current_dir(self.root.path()).stdin(Stdio::null()).kill_on_drop(true);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command.env("HOME", self.root.path()).env("ROLLWAY_DATA", self.path("data"));
        command.envs(self.variables.iter().cloned());
        command
    }

    pub async fn run(&self, args: &[&str]) -> Output {
        soon(self.command(args).output()).await.unwrap()
    }

    /// The JSON lines of a command that must succeed.
    pub async fn lines(&self, args: &[&str]) -> Vec<Value> {
        let output = self.run(args).await;
        assert!(output.status.success(), "{}", stderr(&output));
        stdout(&output).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The message of a command that must fail.
    pub async fn failure(&self, args: &[&str]) -> String {
        let output = self.run(args).await;
        assert!(!output.status.success(), "{args:?} succeeded: {}", stdout(&output));
        stderr(&output)
    }

    /// Starts a command in the background. Its stderr is appended to `log`.
    pub fn start(&self, args: &[&str]) -> Process {
        let log =
            std::fs::File::options().create(true).append(true).open(self.path("log")).unwrap();
        let mut child = self.command(args).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Process { child, lines, folder: self.clone() }
    }
}

/// Killed when it is dropped.
pub struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
    folder: Folder,
}

impl Process {
    pub async fn json_line(&mut self) -> Value {
        let line = soon(self.lines.next_line()).await.unwrap();
        serde_json::from_str(
            &line.unwrap_or_else(|| panic!("it ended: {}", self.folder.read("log"))),
        )
        .unwrap()
    }

    /// The `url` of its ready line.
    pub async fn url(&mut self) -> String {
        self.json_line().await["url"].as_str().unwrap().into()
    }

    pub fn pid(&self) -> u32 {
        self.child.id().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.child.id().unwrap().into(), signal);
    }

    pub async fn wait(&mut self) -> ExitStatus {
        soon(self.child.wait()).await.unwrap()
    }
}

pub fn kill(pid: u64, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn is_alive(pid: u64) -> bool {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}
