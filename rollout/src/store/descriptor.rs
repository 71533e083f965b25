//! Descriptors for logs. Sockets need nearly all that a process has, and may take every one.

use std::fs::{File, OpenOptions};
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::io::Errno;

/// How many logs stay open from a write to its sync. Any more are opened for each.
const MAX_KEPT: usize = 256;
const SPARES: usize = 16;

static OPEN: AtomicUsize = AtomicUsize::new(0);
/// Given up when no other descriptor is left, so that calls under way can still be recorded.
static SPARE: Mutex<Vec<File>> = Mutex::new(Vec::new());

/// The fields drop in this order, so a spare takes the number that the file has just freed.
pub(super) struct Descriptor {
    pub file: File,
    place: Place,
}

struct Place {
    was_spare: bool,
}

pub(super) fn set_spares_aside() {
    let mut spare = SPARE.lock();
    let missing = SPARES - spare.len();
    spare.extend((0..missing).map_while(|_| File::open("/").ok()));
}

impl Descriptor {
    pub fn open(path: &Path, options: &OpenOptions) -> io::Result<Self> {
        OPEN.fetch_add(1, Relaxed);
        let mut place = Place { was_spare: false };
        loop {
            match options.open(path) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::MFILE) => {
                    place.was_spare = true;
                    SPARE.lock().pop().ok_or(error)?;
                }
                opened => return opened.map(|file| Self { file, place }),
            }
        }
    }

    pub fn may_be_kept(&self) -> bool {
        !self.place.was_spare && OPEN.load(Relaxed) <= MAX_KEPT
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        OPEN.fetch_sub(1, Relaxed);
        if self.was_spare {
            set_spares_aside();
        }
    }
}
