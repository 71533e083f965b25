//! Writes JSON straight into a buffer.

use super::{Json, Text};

/// Something that has a JSON spelling.
pub trait Emit {
    fn emit(&self, out: &mut Vec<u8>);
}

macro_rules! emit_with_serde {
    ($($kind:ty),*) => {$(
        impl Emit for $kind {
            fn emit(&self, out: &mut Vec<u8>) {
                serde_json::to_writer(out, self).expect("a Vec takes any write");
            }
        }
    )*};
}
emit_with_serde!(str, String, bool, u64, usize, f64, (), serde_json::Value);

impl Emit for Text {
    fn emit(&self, out: &mut Vec<u8>) {
        Joined([self], "").emit(out);
    }
}

impl Emit for Json {
    fn emit(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }
}

impl<T: Emit + ?Sized> Emit for &T {
    fn emit(&self, out: &mut Vec<u8>) {
        (**self).emit(out);
    }
}

impl<T: Emit> Emit for Option<T> {
    fn emit(&self, out: &mut Vec<u8>) {
        match self {
            Some(value) => value.emit(out),
            None => ().emit(out),
        }
    }
}

impl<T: Emit> Emit for [T] {
    fn emit(&self, out: &mut Vec<u8>) {
        list(out, |list| self.iter().for_each(|item| list.item(item)));
    }
}

/// Texts as one string, with an escaped separator between them.
pub struct Joined<I>(pub I, pub &'static str);

impl<'a, I: IntoIterator<Item = &'a Text> + Clone> Emit for Joined<I> {
    fn emit(&self, out: &mut Vec<u8>) {
        out.push(b'"');
        for (index, text) in self.0.clone().into_iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.1.as_bytes());
            }
            out.extend_from_slice(text.escaped());
        }
        out.push(b'"');
    }
}

pub fn object(out: &mut Vec<u8>, fill: impl FnOnce(&mut ObjectWriter)) {
    out.push(b'{');
    fill(&mut ObjectWriter(out));
    out.push(b'}');
}

pub fn list(out: &mut Vec<u8>, fill: impl FnOnce(&mut ListWriter)) {
    out.push(b'[');
    fill(&mut ListWriter(out));
    out.push(b']');
}

/// No value ends in an opening bracket, so one there means that nothing came before.
fn separate(out: &mut Vec<u8>) -> &mut Vec<u8> {
    if !matches!(out.last(), Some(b'{' | b'[')) {
        out.push(b',');
    }
    out
}

pub struct ObjectWriter<'a>(&'a mut Vec<u8>);

impl ObjectWriter<'_> {
    /// `key` must need no escapes.
    fn key(&mut self, key: &str) -> &mut Vec<u8> {
        separate(self.0).push(b'"');
        self.0.extend_from_slice(key.as_bytes());
        self.0.extend_from_slice(b"\":");
        self.0
    }

    pub fn field(&mut self, key: &str, value: impl Emit) -> &mut Self {
        value.emit(self.key(key));
        self
    }

    pub fn maybe(&mut self, key: &str, value: Option<impl Emit>) -> &mut Self {
        if let Some(value) = value {
            self.field(key, value);
        }
        self
    }

    pub fn kind(&mut self, kind: &str) -> &mut Self {
        self.field("type", kind)
    }

    pub fn object(&mut self, key: &str, fill: impl FnOnce(&mut ObjectWriter)) -> &mut Self {
        object(self.key(key), fill);
        self
    }

    pub fn list(&mut self, key: &str, fill: impl FnOnce(&mut ListWriter)) -> &mut Self {
        list(self.key(key), fill);
        self
    }
}

pub struct ListWriter<'a>(&'a mut Vec<u8>);

impl ListWriter<'_> {
    pub fn item(&mut self, value: impl Emit) {
        value.emit(separate(self.0));
    }

    pub fn object(&mut self, fill: impl FnOnce(&mut ObjectWriter)) {
        object(separate(self.0), fill);
    }
}

pub fn built(fill: impl FnOnce(&mut ObjectWriter)) -> Json {
    let mut out = Vec::new();
    object(&mut out, fill);
    Json::from_valid(out)
}
