//! Refuses JSON nested deeply enough to hurt whatever parses it next.

use crate::Error;

const MAX_DEPTH: usize = 256;

/// Scans `body` only if its `new` bytes open many brackets. With all of it as new, this is exact.
pub fn check(body: &[u8], new: &[u8]) -> Result<(), Error> {
    // In blocks that a byte can count, which the compiler turns into vector code.
    let opened = |block: &[u8]| block.iter().map(|byte| u8::from(byte | 0x20 == b'{')).sum::<u8>();
    let opened: usize = new.chunks(128).map(opened).map(usize::from).sum();
    let is_json = matches!(body.trim_ascii_start().first(), Some(b'{' | b'['));
    if opened > MAX_DEPTH / 2 && is_json && too_deep(body) {
        let message = format!("the request's JSON is nested over the limit of {MAX_DEPTH} levels");
        return Err(Error::bad_request("nested_too_deeply", message));
    }
    Ok(())
}

fn too_deep(json: &[u8]) -> bool {
    let (mut depth, mut in_string, mut bytes) = (0usize, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => _ = bytes.next(),
            b'{' | b'[' if !in_string => depth += 1,
            b'}' | b']' if !in_string => depth = depth.saturating_sub(1),
            _ => continue,
        }
        if depth > MAX_DEPTH {
            return true;
        }
    }
    false
}
