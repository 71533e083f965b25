//! A file that gets its name only once it is whole.

use std::fs::{File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// Dropped before [`Staged::commit`], it leaves nothing, and an earlier file as it was.
pub struct Staged {
    out: Box<dyn Write + Send>,
    /// None for a stream, whose reader takes it as it comes.
    draft: Option<(File, TempPath, PathBuf)>,
}

impl Staged {
    pub fn stream(out: impl Write + Send + 'static) -> Self {
        Self { out: Box::new(out), draft: None }
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        let earlier = path.metadata().ok();
        let path = match &earlier {
            Some(earlier) if !earlier.is_file() => return File::create(path).map(Self::stream),
            Some(_) => path.canonicalize()?,
            None => std::path::absolute(path)?,
        };
        let permissions = earlier.map_or(Permissions::from_mode(0o666), |file| file.permissions());
        let draft = tempfile::Builder::new()
            .prefix(".rollway-")
            .permissions(permissions)
            .tempfile_in(path.parent().unwrap_or(&path))?;
        let (file, draft) = draft.into_parts();
        let out = Box::new(BufWriter::new(file.try_clone()?));
        Ok(Self { out, draft: Some((file, draft, path)) })
    }

    pub fn commit(mut self) -> io::Result<()> {
        self.flush()?;
        let Some((file, draft, path)) = self.draft else { return Ok(()) };
        file.sync_all()?;
        Ok(draft.persist(path)?)
    }
}

impl Write for Staged {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
