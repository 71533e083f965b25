//! The right to write a session's log, which one writer has among all processes.
//!
//! It is a lock on one byte of a file that all sessions share, so it costs no descriptor, and it
//! ends with its process.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use parking_lot::Mutex;

/// Such locks belong to a process, and all end when it closes any descriptor of their file. So
/// each file is opened once and never closed, and claims within the process are listed here.
static OPENED: Mutex<Vec<&'static Claims>> = Mutex::new(Vec::new());

pub(super) struct Claims {
    file: File,
    identity: (u64, u64),
    held: Mutex<HashSet<u64>>,
}

pub(super) struct Claim(&'static Claims, u64);

impl Claims {
    pub fn at(path: &Path) -> io::Result<&'static Self> {
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        let mut opened = OPENED.lock();
        let found = path.metadata().ok().map(identity);
        if let Some(claims) = opened.iter().find(|claims| Some(claims.identity) == found) {
            return Ok(claims);
        }
        let file = File::options().append(true).create(true).mode(0o600).open(path)?;
        let claims = Self { identity: identity(file.metadata()?), file, held: Mutex::default() };
        Ok(*opened.push_mut(Box::leak(Box::new(claims))))
    }

    /// None when another writer has the session with this number.
    pub fn take(&'static self, number: u64) -> io::Result<Option<Claim>> {
        let mut held = self.held.lock();
        if held.contains(&number) {
            return Ok(None);
        }
        match self.set(number, libc::F_WRLCK as _) {
            Ok(()) => Ok(held.insert(number).then(|| Claim(self, number))),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    fn set(&self, number: u64, l_type: libc::c_short) -> nix::Result<()> {
        let (l_whence, l_start) = (libc::SEEK_SET as _, number as _);
        let byte = libc::flock { l_type, l_whence, l_start, l_len: 1, l_pid: 0 };
        fcntl(&self.file, FcntlArg::F_SETLK(&byte)).map(drop)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let Self(claims, number) = *self;
        let mut held = claims.held.lock();
        held.remove(&number);
        let _ = claims.set(number, libc::F_UNLCK as _);
    }
}
