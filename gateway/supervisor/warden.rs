//! The process between the gateway and a sidecar, which sees that neither leaves orphans.
//!
//! Its standard input is a socket to the gateway. It writes a line there with the sidecar's pid, or
//! with why it did not start, and later one with how it ended. When the sidecar ends, or the socket
//! closes as it does however the gateway ends, it kills every process under it. A byte from the
//! gateway asks them all to end first.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::{agent, os};

/// Hidden from `--help`.
pub const SUBCOMMAND: &str = "warden";

/// While set, a wrapper's end does not cut short the shutdown of the server under it.
static STOPPING: AtomicBool = AtomicBool::new(false);

pub fn run(words: &[OsString]) -> io::Result<()> {
    let mut gateway = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    os::adopt_orphans();
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).stdin(Stdio::null()).process_group(0);
    os::die_with_parent(&mut command);
    let sidecar = match command.spawn() {
        Ok(child) => Pid::from_child(&child),
        Err(error) => return writeln!(gateway, "{}", agent::cannot_start(&words[0], &error)),
    };
    let _ = writeln!(gateway, "{}", sidecar.as_raw_nonzero());
    std::thread::spawn(move || {
        while io::stdin().read_exact(&mut [0]).is_ok() {
            STOPPING.store(true, Ordering::SeqCst);
            signal_all(sidecar, Signal::TERM);
        }
        STOPPING.store(false, Ordering::SeqCst);
        signal_all(sidecar, Signal::KILL);
    });

    let mut ended = None;
    // Fails once there is no child left. One that forked while it was being killed comes to us.
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::empty()) {
        ended = ended.or((pid == sidecar).then(|| ExitStatus::from_raw(status.as_raw())));
        if ended.is_some() && !STOPPING.load(Ordering::SeqCst) {
            signal_all(sidecar, Signal::KILL);
        }
    }
    ended.map_or(Ok(()), |status| writeln!(gateway, "it ended with {status}"))
}

fn signal_all(group: Pid, signal: Signal) {
    let _ = process::kill_process_group(group, signal);
    let outside = |pid: &Pid| process::getpgid(Some(*pid)) != Ok(group);
    for pid in os::descendants(process::getpid()).into_iter().filter(outside) {
        let _ = process::kill_process(pid, signal);
    }
}
