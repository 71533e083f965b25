//! Turns the bytes of sampled tokens into text, in whole characters and short of any stop string.

/// The length of the longest end of `text` that `pattern` starts with, short of all of it.
pub fn partial_match(text: &str, pattern: &str) -> usize {
    let longest = text.len().min(pattern.len().saturating_sub(1));
    let fits = |&length: &usize| text.as_bytes().ends_with(&pattern.as_bytes()[..length]);
    (1..=longest).rev().find(fits).unwrap_or(0)
}

pub struct Decoder {
    stops: Vec<String>,
    /// The start of a character whose other bytes are yet to come.
    unfinished: Vec<u8>,
    /// What may be the start of a stop string.
    held: String,
}

impl Decoder {
    pub fn new(stops: Vec<String>) -> Self {
        Self { stops, unfinished: Vec::new(), held: String::new() }
    }

    /// Adds to `out` the text that is now certain, and gives the stop string that `bytes` completes.
    pub fn push(&mut self, bytes: &[u8], out: &mut String) -> Option<&str> {
        self.unfinished.extend_from_slice(bytes);
        let last = self.unfinished.utf8_chunks().last().map_or(&[][..], |chunk| chunk.invalid());
        let open = str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
        let whole = self.unfinished.len() - if open { last.len() } else { 0 };
        self.held.push_str(&String::from_utf8_lossy(&self.unfinished[..whole]));
        self.unfinished.drain(..whole);

        let found = self.stops.iter().filter_map(|stop| Some((self.held.find(stop)?, stop))).min();
        if let Some((at, stop)) = found {
            out.push_str(&self.held[..at]);
            self.held.clear();
            return Some(stop);
        }
        let unsure = self.stops.iter().map(|stop| partial_match(&self.held, stop)).max();
        let sure = self.held.len() - unsure.unwrap_or(0);
        out.push_str(&self.held[..sure]);
        self.held.drain(..sure);
        None
    }

    /// Whether `bytes` would complete a stop string.
    pub fn stops_at(&self, bytes: &[u8]) -> bool {
        let text = self.held.clone() + &String::from_utf8_lossy(bytes);
        self.stops.iter().any(|stop| text.contains(stop))
    }

    /// The text still held at the end. Half a character is no text.
    pub fn finish(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
