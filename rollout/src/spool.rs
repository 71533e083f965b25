//! A reply while it streams. Events repeat their envelope, and would take 250 bytes a token.

use bytes::Bytes;

/// Large enough to compress well, and small enough for ten thousand streams to hold one each.
const BLOCK: usize = 16 << 10;

#[derive(Default)]
pub struct Spool {
    compressed: Vec<Box<[u8]>>,
    latest: Vec<u8>,
    len: usize,
}

impl Spool {
    pub fn push(&mut self, bytes: &[u8]) {
        if self.latest.len() >= BLOCK {
            self.compressed.push(lz4_flex::block::compress_prepend_size(&self.latest)[..].into());
            self.latest.clear();
            self.latest.shrink_to(2 * BLOCK);
        }
        self.latest.extend_from_slice(bytes);
        self.len += bytes.len();
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn whole(&mut self) -> &[u8] {
        if !self.compressed.is_empty() {
            let mut whole = Vec::with_capacity(self.len);
            for block in self.compressed.drain(..) {
                let plain = lz4_flex::block::decompress_size_prepended(&block);
                whole.extend(plain.expect("it was compressed here"));
            }
            whole.append(&mut self.latest);
            self.latest = whole;
        }
        &self.latest
    }

    pub fn into_bytes(mut self) -> Bytes {
        self.whole();
        self.latest.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stream_is_kept_small_and_comes_back_whole() {
        let (mut spool, mut sent) = (Spool::default(), String::new());
        for token in 0..9000 {
            let event =
                format!("data: {{\"choices\":[{{\"delta\":{{\"content\":\"{token}\"}}}}]}}\n\n");
            spool.push(event.as_bytes());
            sent += &event;
            if token == 2000 {
                assert_eq!(spool.whole(), sent.as_bytes());
            }
        }
        let held = spool.compressed.concat().len() + spool.latest.len();
        assert!(held < sent.len() / 4, "{held}");
        assert_eq!(spool.into_bytes(), sent);
    }
}
