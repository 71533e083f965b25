//! Starts a contender's processes, and reads what they have used from the kernel.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::time::clock_getcpuclockid;
use nix::unistd::Pid;

/// The file in a contender's folder that takes its output.
pub const LOG: &str = "output.log";

/// A process group, killed when dropped.
pub struct Process(Child);

/// A command that runs in `folder`, with none of the user's environment.
pub fn command(program: &Path, folder: &Path) -> Result<Command> {
    let log = File::options().create(true).append(true).open(folder.join(LOG))?;
    let mut command = Command::new(program);
    command.current_dir(folder).env_clear().env("HOME", folder).env("PATH", "/usr/bin:/bin");
    command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).process_group(0);
    Ok(command)
}

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        let child = command.spawn();
        Ok(Self(child.with_context(|| format!("starting {:?}", command.get_program()))?))
    }

    /// Starts a program, and waits for the line that it prints when it is ready.
    pub fn start_and_read_line(command: &mut Command) -> Result<(Self, String)> {
        let mut process = Self::start(command.stdout(Stdio::piped()))?;
        let mut line = String::new();
        BufReader::new(process.0.stdout.as_mut().context("stdout is piped")?)
            .read_line(&mut line)?;
        ensure!(!line.is_empty(), "it exited before it was ready");
        Ok((process, line))
    }

    pub fn has_exited(&mut self) -> Result<bool> {
        Ok(self.0.try_wait()?.is_some())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only if the process is gone already.
        let _ = killpg(Pid::from_raw(self.0.id() as i32), Signal::SIGKILL);
        let _ = self.0.wait();
    }
}

#[derive(Default)]
pub struct Usage {
    /// User and system time so far.
    pub cpu: Duration,
    /// The sum of each process's peak resident memory.
    pub peak_bytes: u64,
}

/// The usage of all that descends from this process: one contender runs at a time, so all of it.
pub fn usage_of_descendants() -> Result<Usage> {
    let all: Vec<Stat> = fs::read_dir("/proc")?
        .filter_map(|entry| Stat::read(entry.ok()?.file_name().to_str()?.parse().ok()?))
        .collect();
    let mut usage = Usage::default();
    let mut parents = vec![std::process::id() as i32];
    while let Some(parent) = parents.pop() {
        for child in all.iter().filter(|stat| stat.parent == parent) {
            // The clock counts nanoseconds, where /proc counts hundredths of a second.
            let own = clock_getcpuclockid(Pid::from_raw(child.pid))?.now()?;
            usage.cpu += Duration::from(own) + child.cpu_of_reaped;
            usage.peak_bytes += peak_bytes(child.pid).context("a process of it has exited")?;
            parents.push(child.pid);
        }
    }
    Ok(usage)
}

struct Stat {
    pid: i32,
    parent: i32,
    cpu_of_reaped: Duration,
}

impl Stat {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // Numbered as in proc_pid_stat(5). The name, field 2, may hold spaces.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let cpu_of_reaped = Duration::from_millis(10 * (field(16)? + field(17)?));
        Some(Self { pid, parent: field(4)? as i32, cpu_of_reaped })
    }
}

fn peak_bytes(pid: i32) -> Option<u64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let kib = status.split_once("VmHWM:")?.1.split_whitespace().next()?;
    Some(kib.parse::<u64>().ok()? * 1024)
}
