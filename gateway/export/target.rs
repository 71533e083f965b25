//! Where an export's files go. A file appears whole or not at all, and replaces one of its name.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;

use super::s3::Bucket;
use crate::config::{Destination, ExportConfig};
use crate::egress::Policy;

/// Hidden, so that readers of the whole prefix pass over it.
const PROBE: &str = ".rollway-check";

pub enum Target {
    Bucket(Bucket),
    Folder(PathBuf),
}

impl Target {
    /// It dials nothing yet.
    pub fn new(config: &ExportConfig, policy: Arc<Policy>) -> anyhow::Result<Self> {
        match config.url.clone() {
            Destination::Folder(folder) => Ok(Self::Folder(folder)),
            Destination::S3 { bucket, prefix } => Bucket::new(&bucket, prefix, config, policy)
                .map(Self::Bucket)
                .context("cannot set up the export; check the AWS_ variables"),
        }
    }

    /// When it returns, the file is safe from a power cut.
    pub async fn put(&self, name: &str, file: &mut File) -> anyhow::Result<()> {
        file.rewind()?;
        match self {
            Self::Bucket(bucket) => bucket.put(name, file).await,
            Self::Folder(folder) => {
                let path = folder.join(name);
                copy(file, &path).with_context(|| format!("cannot write {}", path.display()))
            }
        }
    }

    /// Proves that a file can be put. Credentials that cannot delete it again are still enough.
    pub async fn check(&self) -> anyhow::Result<()> {
        self.put(PROBE, &mut File::open("/dev/null")?).await?;
        match self {
            Self::Bucket(bucket) => drop(bucket.delete(PROBE).await),
            Self::Folder(folder) => drop(fs::remove_file(folder.join(PROBE))),
        }
        Ok(())
    }
}

/// The draft's name is hidden from readers, and the same on a redo, so that a crash strands none.
fn copy(from: &mut File, to: &Path) -> io::Result<()> {
    let (folder, name) = to.parent().zip(to.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
    fs::create_dir_all(folder)?;
    let draft = folder.join(format!(".{}.part", name.display()));
    let mut file = File::create(&draft)?;
    io::copy(from, &mut file)?;
    file.sync_all()?;
    fs::rename(draft, to)?;
    folder.ancestors().take(missing + 1).try_for_each(|folder| File::open(folder)?.sync_all())
}
