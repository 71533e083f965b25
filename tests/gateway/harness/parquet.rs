//! Reads the Parquet files that rollway wrote.

use std::path::Path;

use parquet::file::reader::SerializedFileReader;

/// The values of a column as text, sorted, from a file or from all that are in a folder.
pub fn column(path: &Path, name: &str) -> Vec<String> {
    let mut values: Vec<_> = match std::fs::read_dir(path) {
        Ok(files) => files.flat_map(|file| column(&file.unwrap().path(), name)).collect(),
        Err(_) => {
            let rows = SerializedFileReader::try_from(path).unwrap().into_iter();
            let cells = rows.flat_map(|row| row.unwrap().into_columns());
            let named = cells.filter(|(column, _)| column == name);
            named.map(|(_, value)| value.to_string().trim_matches('"').into()).collect()
        }
    };
    values.sort();
    values
}
