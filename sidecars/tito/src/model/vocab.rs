//! Text to ids and back, such that only the template can write a control token.
//!
//! Text from outside is [guarded](Vocab::guard) before the template sees it: the first character
//! of each control token in it becomes an escape. [`Vocab::encode`] undoes the escapes, and spells
//! what they hid with ordinary tokens.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fmt::Write;

use aho_corasick::{AhoCorasick, MatchKind};
use rollway_wire::Error;
use serde_json::Value;
use tokenizers::pipeline::Model;
use tokenizers::{EncodeOptions, Tokenizer};

use crate::SetupError;

/// A noncharacter. Six hex digits follow it.
pub const ESCAPE: char = '\u{fdd0}';
const ESCAPE_DIGITS: usize = 6;
/// No guarded text holds this.
pub const SENTINEL: &str = "\u{fdd0}@";

pub struct Vocab {
    tokenizer: Tokenizer,
    /// The bytes that each id stands for.
    bytes: Vec<Box<[u8]>>,
    control_ids: HashSet<u32>,
    controls: AhoCorasick,
    /// Every control token, overlapping ones too, and the escape itself.
    guarded: AhoCorasick,
}

impl Vocab {
    /// The control tokens are the special ones, and the added ones that `templates` spells.
    pub fn new(mut json: Value, templates: &str) -> Result<Self, SetupError> {
        let unreadable = |error| SetupError(format!("cannot load tokenizer.json: {error}"));
        let mut controls = Vec::new();
        let added = json.get_mut("added_tokens").and_then(Value::as_array_mut);
        for token in added.into_iter().flatten() {
            let content = token["content"].as_str().unwrap_or_default().to_owned();
            let controlling = token["special"] == true || templates.contains(&content);
            if controlling && !content.trim().is_empty() {
                token["special"] = true.into();
                controls.push(content);
            }
        }
        let tokenizer = tokenizers::from_str(&json.to_string()).map_err(unreadable)?;
        let mut leftmost = AhoCorasick::builder();
        let leftmost = leftmost.match_kind(MatchKind::LeftmostLongest).build(&controls);
        let guarded = AhoCorasick::new(controls.iter().chain([&ESCAPE.to_string()]));
        Ok(Self {
            bytes: byte_table(&tokenizer),
            control_ids: controls.iter().filter_map(|text| tokenizer.token_to_id(text)).collect(),
            controls: leftmost.map_err(|error| unreadable(error.into()))?,
            guarded: guarded.map_err(|error| unreadable(error.into()))?,
            tokenizer,
        })
    }

    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn id(&self, token: &str) -> Option<u32> {
        self.tokenizer.token_to_id(token)
    }

    /// Empty for an id past the vocabulary: a model's matrix is often padded, and can sample one.
    pub fn bytes(&self, id: u32) -> &[u8] {
        self.bytes.get(id as usize).map_or(&[], |bytes| bytes)
    }

    pub fn is_control(&self, id: u32) -> bool {
        self.control_ids.contains(&id)
    }

    /// The control token that `text` starts with, after any white space.
    pub fn leading_control<'a>(&self, text: &'a str) -> Option<&'a str> {
        let text = text.trim_start();
        self.controls
            .find(text)
            .filter(|found| found.start() == 0)
            .map(|found| &text[..found.end()])
    }

    /// Hides every control token in `text` but those in `spared`.
    pub fn guard<'a>(&self, text: &'a str, spared: &[&str]) -> Cow<'a, str> {
        let found = self.guarded.find_overlapping_iter(text);
        let found = found.filter(|found| !spared.contains(&&text[found.range()]));
        let mut starts: Vec<_> = found.map(|found| found.start()).collect();
        if starts.is_empty() {
            return text.into();
        }
        starts.sort_unstable();
        starts.dedup();
        let (mut guarded, mut done) = (String::with_capacity(text.len()), 0);
        for start in starts {
            let first = text[start..].chars().next().expect("no pattern is empty");
            let code = u32::from(first);
            write!(guarded, "{}{ESCAPE}{code:0ESCAPE_DIGITS$x}", &text[done..start])
                .expect("a String takes any write");
            done = start + first.len_utf8();
        }
        (guarded + &text[done..]).into()
    }

    /// The ids of what the template wrote around guarded text.
    pub fn encode(&self, rendered: &str) -> Result<Vec<u32>, Error> {
        let mut ids = Vec::with_capacity(rendered.len() / 3);
        // `rendered[done..open]` holds no escape, and ends with a control token.
        let (mut done, mut open) = (0, 0);
        if rendered.contains(ESCAPE) {
            let controls = self.controls.find_iter(rendered).map(|found| found.range());
            for control in controls.chain(std::iter::once(rendered.len()..rendered.len())) {
                let between = &rendered[open..control.start];
                if between.contains(ESCAPE) {
                    self.encode_into(&rendered[done..open], false, &mut ids)?;
                    self.encode_into(&unguard(between)?, true, &mut ids)?;
                    done = control.start;
                }
                open = control.end;
            }
        }
        self.encode_into(&rendered[done..], false, &mut ids)?;
        Ok(ids)
    }

    fn encode_into(&self, text: &str, as_text: bool, ids: &mut Vec<u32>) -> Result<(), Error> {
        let options = EncodeOptions::no_specials().without_truncation().without_padding();
        let mut tokens = Vec::with_capacity(text.len() / 3);
        self.tokenizer
            .encode_into(text, &options.with_encode_special_tokens(as_text), &mut tokens)
            .map_err(|error| untokenisable(&error.to_string()))?;
        ids.extend(tokens.into_iter().map(u32::from));
        Ok(())
    }
}

fn untokenisable(why: &str) -> Error {
    Error::bad_request("untokenisable", format!("the prompt cannot be tokenised: {why}"))
}

fn unguard(guarded: &str) -> Result<String, Error> {
    let mut pieces = guarded.split(ESCAPE);
    let mut text = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let restored = piece.split_at_checked(ESCAPE_DIGITS).and_then(|(digits, rest)| {
            Some((char::from_u32(u32::from_str_radix(digits, 16).ok()?)?, rest))
        });
        let (first, rest) = restored
            .ok_or_else(|| untokenisable("the template cut through a special token in a text"))?;
        text.push(first);
        text.push_str(rest);
    }
    Ok(text)
}

/// The library decodes only to whole strings, and a token can end inside a character.
fn byte_table(tokenizer: &Tokenizer) -> Vec<Box<[u8]>> {
    let byte_level = matches!(tokenizer.get_model(), Model::BPE(bpe) if bpe.is_byte_level());
    let spelled = tokenizer.get_vocab(false).map(|(token, id)| match byte_level {
        true => (id, token.chars().map(byte_of).collect()),
        false => (id, piece_bytes(&token)),
    });
    let added = tokenizer.get_added_vocabulary().get_added_tokens_decoder();
    let mut table = Vec::new();
    for (id, bytes) in spelled.chain(added.map(|(id, token)| (id, token.content.into_bytes()))) {
        table.resize(table.len().max(id as usize + 1), Box::default());
        table[id as usize] = bytes.into();
    }
    table
}

/// Byte-level BPE spells the unprintable bytes with the characters from U+0100 on.
fn byte_of(spelling: char) -> u8 {
    let byte = match u32::from(spelling) {
        code @ 0x100..=0x120 => code - 0x100,
        code @ 0x121..=0x142 => code - 0x121 + 0x7f,
        0x143 => 0xad,
        code => code,
    };
    byte as u8
}

/// SentencePiece spells a space `▁`, and a lone byte `<0x0A>`.
fn piece_bytes(token: &str) -> Vec<u8> {
    let hex = token.strip_prefix("<0x").and_then(|rest| rest.strip_suffix('>'));
    match hex.and_then(|hex| u8::from_str_radix(hex, 16).ok()) {
        Some(byte) => vec![byte],
        None => token.replace('▁', " ").into_bytes(),
    }
}
