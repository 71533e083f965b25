//! The tools that an agent runs but declares only by type, since Claude knows them by heart.

use crate::form::{Json, Text, Tool};

pub struct Typed {
    /// The type, less its date.
    family: &'static str,
    description: &'static str,
    parameters: &'static str,
}

const TYPED: [Typed; 3] = [
    Typed {
        family: "bash_",
        description: "Runs a command in a bash shell that lasts between calls.",
        parameters: r#"{"type":"object","properties":{"command":{"type":"string"},"restart":{"type":"boolean"}}}"#,
    },
    Typed {
        family: "text_editor_",
        description: "Views, creates and edits text files. `old_str` must occur exactly once.",
        parameters: concat!(
            r#"{"type":"object","properties":{"command":{"type":"string","enum":["view","create","str_replace","insert"]},"#,
            r#""path":{"type":"string"},"view_range":{"type":"array","items":{"type":"integer"}},"file_text":{"type":"string"},"#,
            r#""old_str":{"type":"string"},"new_str":{"type":"string"},"insert_line":{"type":"integer"},"#,
            r#""insert_text":{"type":"string"}},"required":["command","path"]}"#
        ),
    },
    Typed {
        family: "memory_",
        description: "Keeps notes between conversations, as files under /memories.",
        parameters: concat!(
            r#"{"type":"object","properties":{"command":{"type":"string","enum":["view","create","str_replace","insert","delete","rename"]},"#,
            r#""path":{"type":"string"},"view_range":{"type":"array","items":{"type":"integer"}},"file_text":{"type":"string"},"#,
            r#""old_str":{"type":"string"},"new_str":{"type":"string"},"insert_line":{"type":"integer"},"insert_text":{"type":"string"},"#,
            r#""old_path":{"type":"string"},"new_path":{"type":"string"}},"required":["command"]}"#
        ),
    },
];

pub fn find(kind: &str) -> Option<&'static Typed> {
    TYPED.iter().find(|typed| kind.starts_with(typed.family))
}

/// No schema makes another model able to use these.
pub fn needs_a_screen(kind: &str) -> bool {
    kind.starts_with("computer") || kind.starts_with("browser")
}

impl Typed {
    pub fn declare(&self, own_name: Text) -> Tool {
        Tool {
            own_name,
            description: Some(self.description.into()),
            parameters: Some(Json::from_valid(self.parameters)),
            ..Tool::default()
        }
    }
}
