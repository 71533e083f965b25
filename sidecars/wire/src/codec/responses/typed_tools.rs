//! The tools that an agent runs and whose calls are items of their own type.

use crate::form::{Json, Tool, ToolKind};

pub struct Typed {
    /// The tool's type, which is also the name that the model calls.
    pub name: &'static str,
    /// The field of a `NAME_call` item that holds the arguments.
    pub field: &'static str,
    description: &'static str,
    parameters: &'static str,
}

const TYPED: [Typed; 4] = [
    Typed {
        name: "tool_search",
        field: "arguments",
        description: "Searches for more tools, and makes those that it finds available.",
        parameters: r#"{"type":"object","properties":{"query":{"type":"string"}},"required":["query"]}"#,
    },
    Typed {
        name: "shell",
        field: "action",
        description: "Runs shell commands in turn.",
        parameters: concat!(
            r#"{"type":"object","properties":{"commands":{"type":"array","items":{"type":"string"}},"#,
            r#""timeout_ms":{"type":"integer"}},"required":["commands"]}"#
        ),
    },
    Typed {
        name: "local_shell",
        field: "action",
        description: "Runs one program. `command` is the program and its arguments.",
        parameters: concat!(
            r#"{"type":"object","properties":{"type":{"type":"string","enum":["exec"]},"#,
            r#""command":{"type":"array","items":{"type":"string"}},"env":{"type":"object"},"#,
            r#""working_directory":{"type":"string"},"timeout_ms":{"type":"integer"}},"required":["type","command","env"]}"#
        ),
    },
    Typed {
        name: "apply_patch",
        field: "operation",
        description: "Creates, updates or deletes one file. In `diff`, `@@` opens a hunk, and each \
                      line starts with `+`, `-` or a space.",
        parameters: concat!(
            r#"{"type":"object","properties":{"type":{"type":"string","enum":["create_file","update_file","delete_file"]},"#,
            r#""path":{"type":"string"},"diff":{"type":"string"}},"required":["type","path"]}"#
        ),
    },
];

pub fn find(name: &str) -> Option<&'static Typed> {
    TYPED.iter().find(|typed| typed.name == name)
}

impl Typed {
    pub fn declare(&self) -> Tool {
        Tool {
            name: self.name.into(),
            own_name: self.name.into(),
            description: Some(self.description.into()),
            parameters: Some(Json::from_valid(self.parameters)),
            kind: ToolKind::Typed,
            ..Tool::default()
        }
    }
}
