//! A request body as pieces that it shares with the session's other requests.

use std::ops::Range;

use bytes::Bytes;

#[derive(Clone, Debug, Default)]
pub struct Rope {
    pieces: Vec<Bytes>,
    len: usize,
}

impl Rope {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The body in one piece.
    pub fn to_bytes(&self) -> Bytes {
        match &self.pieces[..] {
            [whole] => whole.clone(),
            pieces => pieces.concat().into(),
        }
    }

    pub fn push(&mut self, piece: Bytes) {
        self.len += piece.len();
        if !piece.is_empty() {
            self.pieces.push(piece);
        }
    }

    /// The pieces that make up `range`, cut to fit it.
    pub fn slice(&self, range: Range<usize>) -> impl Iterator<Item = Bytes> {
        let placed = self.pieces.iter().scan(0, |end, piece| {
            *end += piece.len();
            Some((*end - piece.len(), piece))
        });
        placed
            .skip_while(move |(start, piece)| start + piece.len() <= range.start)
            .take_while(move |(start, _)| *start < range.end)
            .map(move |(start, piece)| {
                piece.slice(range.start.saturating_sub(start)..piece.len().min(range.end - start))
            })
    }

    pub fn pieces(&self) -> &[Bytes] {
        &self.pieces
    }
}

impl From<Bytes> for Rope {
    fn from(whole: Bytes) -> Self {
        let mut rope = Self::default();
        rope.push(whole);
        rope
    }
}
