//! What only Linux offers, with the nearest thing that macOS has.

use std::io::{self, IsTerminal};
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit};

/// Whether there is a `/proc` to read. What does not depend on a system call compiles everywhere.
const LINUX: bool = cfg!(target_os = "linux");

/// Keeps other processes of the same user out of this one's memory and environment. macOS shows
/// them the environment whatever we do, and keeps the memory from them, but for a core dump.
pub fn hide_memory() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    if !LINUX {
        let maximum = rustix::process::getrlimit(Resource::Core).maximum;
        let _ = rustix::process::setrlimit(Resource::Core, Rlimit { current: Some(0), maximum });
    }
}

/// Has the child killed when the thread that spawns it ends, so spawn it from the main thread.
/// Elsewhere a sidecar still has its warden, and an agent outlives only a `kill -9`.
pub fn die_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe {
        use rustix::process::{Signal, set_parent_process_death_signal};
        std::os::unix::process::CommandExt::pre_exec(command, || {
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        });
    }
    let _ = command;
}

/// Makes descendants whose parents die children of this process, even those that daemonise.
/// Elsewhere they are found only while they stay in their process group.
pub fn adopt_orphans() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Whether this process was started with SIGHUP ignored. True when that cannot be told.
pub fn may_ignore_hangup() -> bool {
    if !LINUX {
        // `nohup` never leaves stderr on a terminal.
        return !io::stderr().is_terminal();
    }
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    ignored
        .and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok())
        .is_none_or(|mask| mask & 1 == 1)
}

/// A path that runs this program even after its file was replaced.
pub fn own_program() -> io::Result<std::path::PathBuf> {
    if LINUX { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Has this thread give way to the others, while it still gets a tenth of a core that they fill.
pub fn lower_thread_priority() {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(10);
}

/// Lifts the soft limit on open files to the hard one, and returns the limit in force.
pub fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = rustix::process::getrlimit(Resource::Nofile);
    let current = current.unwrap_or(u64::MAX);
    let set = |&files: &u64| {
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: Some(files), maximum })
            .is_ok()
    };
    // macOS calls the hard limit infinite, and refuses what is over a lower one of its own.
    let most = maximum.unwrap_or(u64::MAX).min(1 << 20);
    let tries = std::iter::successors(Some(most), |files| Some(files / 2));
    tries.take_while(|&files| files > current).find(set).unwrap_or(current)
}

/// Every living process under `root`.
pub fn descendants(root: Pid) -> Vec<Pid> {
    let processes = if LINUX { parents_from_proc() } else { parents_from_ps().unwrap_or_default() };
    let mut found = vec![root];
    let mut next = 0;
    while let Some(&parent) = found.get(next) {
        found.extend(processes.iter().filter(|(_, of)| *of == parent).map(|(pid, _)| *pid));
        next += 1;
    }
    found.split_off(1)
}

/// Each process, and its parent.
fn parents_from_proc() -> Vec<(Pid, Pid)> {
    let parent_of = |entry: std::fs::DirEntry| {
        let pid = parse_pid(entry.file_name().to_str()?)?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        Some((pid, parse_pid(stat.rsplit_once(')')?.1.split_whitespace().nth(1)?)?))
    };
    std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(parent_of).collect()
}

fn parents_from_ps() -> io::Result<Vec<(Pid, Pid)>> {
    let mut ps = Command::new("/bin/ps");
    ps.args(["-A", "-o", "pid=", "-o", "ppid="]).env_clear();
    let mut ps = ps.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let listing = ps.stdout.take().map(io::read_to_string);
    // In a warden, another thread may have waited for it first.
    let _ = ps.wait();
    let pair = |line: &str| {
        let (pid, parent) = line.trim().split_once(' ')?;
        Some((parse_pid(pid).filter(|&pid| pid != Pid::from_child(&ps))?, parse_pid(parent)?))
    };
    Ok(listing.transpose()?.unwrap_or_default().lines().filter_map(pair).collect())
}

fn parse_pid(text: &str) -> Option<Pid> {
    Pid::from_raw(text.trim().parse().ok()?)
}

/// Whether the TCP port has a listener, which connections to 127.0.0.1 would reach, that no
/// process under `root` holds. False when that cannot be told.
pub fn port_held_by_stranger(port: u16, root: Pid) -> bool {
    const LISTENING: &str = "0A";
    if !LINUX {
        return false;
    }
    let tables = ["tcp", "tcp6"].map(|name| std::fs::read_to_string(format!("/proc/net/{name}")));
    let reached = |host: &str| host.ends_with("0100007F") || host.bytes().all(|b| b == b'0');
    let socket_of = |line: &str| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let (host, local_port) = columns.get(1)?.split_once(':')?;
        let listens =
            *columns.get(3)? == LISTENING && u16::from_str_radix(local_port, 16) == Ok(port);
        (listens && reached(host)).then_some(format!("socket:[{}]", columns.get(9)?))
    };
    let lines = tables.iter().flatten().flat_map(|table| table.lines());
    let mut sockets: Vec<_> = lines.filter_map(socket_of).collect();
    for pid in descendants(root) {
        let files = match std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())) {
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return false,
            listed => listed.into_iter().flatten().flatten(),
        };
        for target in files.filter_map(|file| std::fs::read_link(file.path()).ok()) {
            sockets.retain(|socket| target.as_os_str() != socket.as_str());
        }
    }
    !sockets.is_empty()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ps_names_the_parent_of_a_child() {
        let mut child = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        let listed = parents_from_ps().unwrap();
        child.wait().unwrap();
        assert!(listed.contains(&(Pid::from_child(&child), rustix::process::getpid())));
    }
}
