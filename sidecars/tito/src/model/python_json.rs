//! The `tojson` filter of Transformers, which is Python's `json.dumps`.

use std::fmt::Write;

use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Error, ErrorKind, Value};

use super::vocab::ESCAPE;

struct Style {
    ensure_ascii: bool,
    sort_keys: bool,
    indent: Option<String>,
    comma: String,
    colon: String,
}

pub fn tojson(value: &Value, ensure_ascii: Option<bool>, named: Kwargs) -> Result<String, Error> {
    let indent = named.get::<Option<Value>>("indent")?.map(|indent| match indent.as_usize() {
        Some(width) => " ".repeat(width.min(64)),
        None => indent.to_string(),
    });
    let (comma, colon) = match named.get::<Option<Value>>("separators")? {
        Some(pair) => (pair.get_item_by_index(0)?.to_string(), pair.get_item_by_index(1)?.into()),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let style = Style {
        ensure_ascii: ensure_ascii.or(named.get("ensure_ascii")?).unwrap_or(false),
        sort_keys: named.get::<Option<bool>>("sort_keys")?.unwrap_or(false),
        indent,
        comma,
        colon,
    };
    named.assert_all_used()?;
    let mut out = String::new();
    style.value(value, 0, &mut out)?;
    Ok(out)
}

impl Style {
    fn value(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        match value.kind() {
            ValueKind::None => out.push_str("null"),
            ValueKind::Bool => out.push_str(if value.is_true() { "true" } else { "false" }),
            ValueKind::Number => out.push_str(&show(value)),
            ValueKind::String => self.string(value.as_str().unwrap_or_default(), out),
            ValueKind::Seq | ValueKind::Iterable | ValueKind::Map => {
                self.container(value, depth, out)?;
            }
            kind => {
                let message = format!("a value that is {kind} has no JSON form");
                return Err(Error::new(ErrorKind::InvalidOperation, message));
            }
        }
        Ok(())
    }

    fn container(&self, value: &Value, depth: usize, out: &mut String) -> Result<(), Error> {
        let is_map = value.kind() == ValueKind::Map;
        let mut items: Vec<_> = value.try_iter()?.collect();
        if is_map && self.sort_keys {
            items.sort();
        }
        out.push(if is_map { '{' } else { '[' });
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                out.push_str(&self.comma);
            }
            self.new_line(depth + 1, out);
            if is_map {
                self.string(&item.to_string(), out);
                out.push_str(&self.colon);
                self.value(&value.get_item(item)?, depth + 1, out)?;
            } else {
                self.value(item, depth + 1, out)?;
            }
        }
        if !items.is_empty() {
            self.new_line(depth, out);
        }
        out.push(if is_map { '}' } else { ']' });
        Ok(())
    }

    fn new_line(&self, depth: usize, out: &mut String) {
        if let Some(indent) = &self.indent {
            out.push('\n');
            out.extend(std::iter::repeat_n(indent.as_str(), depth));
        }
    }

    fn string(&self, text: &str, out: &mut String) {
        let quoted = serde_json::to_string(text).expect("a string serialises");
        if !self.ensure_ascii {
            return out.push_str(&quoted);
        }
        for character in quoted.chars() {
            if character < '\x7f' || character == ESCAPE {
                out.push(character);
            } else {
                for unit in character.encode_utf16(&mut [0; 2]) {
                    write!(out, "\\u{unit:04x}").expect("a String takes any write");
                }
            }
        }
    }
}

/// A value as Python's `str` gives it, which writes very large and very small floats as powers.
pub fn show(value: &Value) -> String {
    if value.is_number()
        && !value.is_integer()
        && let Ok(float) = f64::try_from(value.clone())
        && let Some((digits, power)) = format!("{float:e}").split_once('e')
        && let Ok(power) = power.parse::<i32>()
        && !(-4..16).contains(&power)
    {
        return format!("{digits}e{power:+03}");
    }
    let inside =
        |item: &Value| if item.as_str().is_some() { format!("{item:?}") } else { show(item) };
    let list = |each: &dyn Fn(Value) -> String| {
        value.try_iter().into_iter().flatten().map(each).collect::<Vec<_>>().join(", ")
    };
    match value.kind() {
        ValueKind::Seq if !value.is_tuple() => format!("[{}]", list(&|item| inside(&item))),
        ValueKind::Map => {
            let item = |key: &Value| value.get_item(key).unwrap_or_default();
            format!("{{{}}}", list(&|key| format!("{}: {}", inside(&key), inside(&item(&key)))))
        }
        _ => value.to_string(),
    }
}
