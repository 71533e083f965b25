//! Writes a batch as a Parquet file for each view, in the data folder and with no name there.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Context, ensure};
use rollway_rollout::export::{ParquetWriter, Row};
use rollway_rollout::{Batch, Call, Error, Session, Store, Trajectory, View};
use rustix::io::Errno;
use tokio_util::sync::CancellationToken;

pub struct Files {
    pub batch: Batch,
    pub views: Vec<(View, File)>,
    /// The sessions, by number, that are missing from a view, and why.
    pub left_out: Vec<(u64, String)>,
}

impl Files {
    pub fn write(
        store: &Store,
        batch: Batch,
        views: &[View],
        data: &Path,
        abandoned: &CancellationToken,
    ) -> anyhow::Result<Self> {
        let no_room =
            || format!("cannot write a batch in {}; check its free space", data.display());
        let open = |&view| Ok((view, ParquetWriter::of_view(tempfile::tempfile_in(data)?, view)?));
        let writers: std::io::Result<Vec<_>> = views.iter().map(open).collect();
        let mut writers = writers.with_context(no_room)?;
        let (mut left_out, mut previous) = (Vec::new(), None);
        while let Some(session) = store.next_in_batch(&batch, previous.as_ref())? {
            ensure!(!abandoned.is_cancelled(), "the gateway has stopped");
            let mut leave_out = |error: Error| left_out.push((session.number(), error.to_string()));
            match store.calls(&session) {
                Ok(calls) => {
                    for (view, writer) in &mut writers {
                        match row(&session, &calls, *view) {
                            Ok(row) => writer.push(row).with_context(no_room)?,
                            Err(error) => leave_out(error),
                        }
                    }
                }
                Err(error) if will_pass(&error) => return Err(error.into()),
                Err(error) => leave_out(error),
            }
            previous = Some(session);
        }
        let finished = writers.into_iter().map(|(view, writer)| Ok((view, writer.finish()?)));
        let views = finished.collect::<std::io::Result<_>>().with_context(no_room)?;
        Ok(Self { batch, views, left_out })
    }
}

/// Whatever one session holds, it must not stop the export of the others.
fn row(session: &Session, calls: &[Call], view: View) -> Result<Row, Error> {
    let made = catch_unwind(AssertUnwindSafe(|| Trajectory::of(session, calls, view)));
    let trajectory = made.map_err(|_| Error::Unviewable {
        id: session.id.clone(),
        view,
        problem: "rollway failed on it, as its log shows".into(),
    })?;
    Row::new(trajectory?, view)
}

/// Whether the fault is the machine's at this moment, and not the log's.
fn will_pass(error: &Error) -> bool {
    match error {
        Error::Io { cause, .. } => {
            matches!(Errno::from_io_error(cause), Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM))
        }
        other => matches!(other, Error::Index(_)),
    }
}
