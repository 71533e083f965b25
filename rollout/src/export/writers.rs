//! Writes rows as an Arrow IPC stream or as a Parquet file, a bounded batch at a time.

use std::io::{self, Write};

use arrow_array::RecordBatch;
use arrow_ipc::writer::StreamEncoder;
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::basic::{Compression, Encoding, ZstdLevel};
use parquet::file::properties::WriterProperties;

use super::schema::{self, Row};
use super::sft;
use crate::View;

const BATCH_BYTES: usize = 2 << 20;
/// Of rows as they are in memory, which is what a reader of one row group needs.
const ROW_GROUP_BYTES: usize = 64 << 20;
/// A request repeats the one before it, and zstd finds that within a page and its window.
const PAGE_BYTES: usize = 4 << 20;
const ZSTD_LEVEL: i32 = 3;

/// Gives `send` the stream in pieces, which share their memory with the columns.
pub fn arrow_stream(
    view: View,
    rows: Vec<Row>,
    mut send: impl FnMut(Bytes) -> io::Result<()>,
) -> io::Result<()> {
    let mut encoder =
        StreamEncoder::try_new(&schema::batch(view, &[]).schema()).map_err(io::Error::other)?;
    let mut rows = rows.into_iter().peekable();
    while rows.peek().is_some() {
        let mut size = 0;
        let batch: Vec<_> = std::iter::from_fn(|| {
            rows.next_if(|_| size < BATCH_BYTES).inspect(|row| size += row.size)
        })
        .collect();
        let pieces = encoder.encode(&schema::batch(view, &batch)).map_err(io::Error::other)?;
        pieces.into_iter().try_for_each(|piece| send(piece.into()))?;
    }
    encoder.finish().map_err(io::Error::other)?.into_iter().try_for_each(|end| send(end.into()))
}

type MakeBatch<R> = Box<dyn Fn(&[R]) -> RecordBatch + Send>;

pub struct ParquetWriter<W: Write + Send, R> {
    file: ArrowWriter<W>,
    batch: MakeBatch<R>,
    size: fn(&R) -> usize,
    rows: Vec<R>,
    batch_bytes: usize,
    group_bytes: usize,
}

impl<W: Write + Send> ParquetWriter<W, Row> {
    pub fn of_view(out: W, view: View) -> io::Result<Self> {
        Self::new(out, move |rows| schema::batch(view, rows), |row| row.size)
    }
}

impl<W: Write + Send> ParquetWriter<W, sft::Example> {
    pub fn of_examples(out: W) -> io::Result<Self> {
        Self::new(out, sft::batch, sft::Example::size)
    }
}

impl<W: Write + Send, R> ParquetWriter<W, R> {
    fn new(
        out: W,
        batch: impl Fn(&[R]) -> RecordBatch + Send + 'static,
        size: fn(&R) -> usize,
    ) -> io::Result<Self> {
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL)?))
            // It would be one more copy of a long session's requests, and zstd finds what repeats.
            .set_dictionary_enabled(false)
            // As what each adds to the one before, which also spares the writer's memory.
            .set_column_encoding(
                ["calls", "list", "item", "request"].map(String::from).to_vec().into(),
                Encoding::DELTA_BYTE_ARRAY,
            )
            .set_data_page_size_limit(PAGE_BYTES);
        let file = ArrowWriter::try_new(out, batch(&[]).schema(), Some(properties.build()))?;
        let batch = Box::new(batch);
        Ok(Self { file, batch, size, rows: Vec::new(), batch_bytes: 0, group_bytes: 0 })
    }

    pub fn push(&mut self, row: R) -> io::Result<()> {
        self.batch_bytes += (self.size)(&row);
        self.rows.push(row);
        if self.batch_bytes >= BATCH_BYTES { self.write_batch() } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.write_batch()?;
        Ok(self.file.into_inner()?)
    }

    fn write_batch(&mut self) -> io::Result<()> {
        let batch = (self.batch)(&std::mem::take(&mut self.rows));
        self.file.write(&batch)?;
        self.group_bytes += std::mem::take(&mut self.batch_bytes);
        if self.group_bytes >= ROW_GROUP_BYTES {
            self.group_bytes = 0;
            self.file.flush()?;
        }
        Ok(())
    }
}
