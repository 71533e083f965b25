//! The process between the gateway and a sidecar, which sees that neither leaves orphans.
//!
//! Its standard input is a socket to the gateway. It writes a line there with the sidecar's pid, or
//! with why it did not start, and later one with how it ended. When the sidecar ends, or the socket
//! closes as it does however the gateway ends, it kills every process under it.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::{agent, os};

/// Hidden from `--help`.
pub const SUBCOMMAND: &str = "warden";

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
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        kill_all(sidecar);
    });

    let mut ended = None;
    // Fails once there is no child left. One that forked while it was being killed comes to us.
    while let Ok(Some((pid, status))) = process::wait(WaitOptions::empty()) {
        ended = ended.or((pid == sidecar).then(|| ExitStatus::from_raw(status.as_raw())));
        if ended.is_some() {
            kill_all(sidecar);
        }
    }
    ended.map_or(Ok(()), |status| writeln!(gateway, "it ended with {status}"))
}

fn kill_all(group: Pid) {
    let _ = process::kill_process_group(group, Signal::KILL);
    for pid in os::descendants(process::getpid()) {
        let _ = process::kill_process(pid, Signal::KILL);
    }
}
