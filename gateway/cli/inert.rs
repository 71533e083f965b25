//! Makes outside text safe for a terminal: what would steer it is spelled out instead.

use std::fmt::Write;

/// One line. The spelling is JSON's, so a line of JSON keeps its value.
pub fn line(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for letter in text.chars() {
        if steers(letter) {
            let _ = write!(shown, "\\u{:04x}", u32::from(letter));
        } else {
            shown.push(letter);
        }
    }
    shown
}

/// A log line or an error. Its later lines are indented, so that none passes for a message.
pub fn message(text: &str) -> String {
    text.lines().map(line).collect::<Vec<_>>().join("\n  ")
}

/// Text that arrives in pieces, and keeps its own line ends.
pub fn prose(text: &str) -> String {
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

/// C0 but for the tab, DEL, C1, Unicode's line ends, and the marks that reorder text.
fn steers(letter: char) -> bool {
    letter.is_control() && letter != '\t'
        || matches!(
            letter,
            '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}'
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_of_json_keeps_its_value() {
        let text: String = ('\0'..'\u{3000}').flat_map(|letter| ['\\', letter]).collect();
        let shown = line(&serde_json::to_string(&text).unwrap());
        assert!(!shown.contains(|letter: char| letter.is_control() || letter == '\u{202e}'));
        assert_eq!(serde_json::from_str::<String>(&shown).unwrap(), text);
    }

    #[test]
    fn no_line_of_a_message_passes_for_another_message() {
        assert_eq!(message("a\r\nrollway: b\r\x1b[2J\n"), "a\n  rollway: b\\u000d\\u001b[2J");
    }
}
