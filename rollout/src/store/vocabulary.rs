//! The bytes that a tokenizer's ids stand for, kept once, so that samples can be read without it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use super::Store;
use crate::Error;

impl Store {
    /// `tokens` gives each id's bytes in turn. It is not read if the tokenizer is already known.
    pub fn keep_vocabulary<'a>(
        &self,
        sha256: &str,
        tokens: impl Iterator<Item = &'a [u8]>,
    ) -> Result<(), Error> {
        let path = self.vocabulary_path(sha256)?;
        if path.exists() {
            return Ok(());
        }
        let tokens: Vec<_> = tokens.map(|bytes| data_encoding::BASE64.encode(bytes)).collect();
        // It appears whole, also when many gateways start at once.
        let draft = path.with_extension(std::process::id().to_string());
        let written = File::create(&draft).and_then(|mut file| {
            file.write_all(&serde_json::to_vec(&tokens)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)
        });
        written.inspect_err(|_| _ = fs::remove_file(&draft)).map_err(Error::at(&path))
    }

    /// A JSON list of each id's bytes in base64, if the tokenizer was kept.
    pub fn vocabulary(&self, sha256: &str) -> Result<Option<Vec<u8>>, Error> {
        let path = self.vocabulary_path(sha256)?;
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            read => read.map(Some).map_err(Error::at(&path)),
        }
    }

    fn vocabulary_path(&self, sha256: &str) -> Result<PathBuf, Error> {
        if sha256.len() != 64 || !sha256.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            return Err(Error::Invalid("a tokenizer's SHA-256 is 64 hex digits".into()));
        }
        Ok(self.logs.path.with_file_name(format!("vocabulary-{sha256}.json")))
    }
}
