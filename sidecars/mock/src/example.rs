//! Makes up a value that fits a JSON schema.

use rollway_wire::form::Json;
use serde_json::{Map, Value, json};

/// A schema can refer to itself, so only this many of its parts are visited.
const MAX_VISITS: usize = 200;

pub fn of(schema: &Json) -> Value {
    let root = schema.parse().unwrap_or_default();
    Example { root: &root, visits: 0 }.of(&root)
}

struct Example<'a> {
    root: &'a Value,
    visits: usize,
}

impl Example<'_> {
    fn of(&mut self, schema: &Value) -> Value {
        self.visits += 1;
        if self.visits > MAX_VISITS {
            return Value::Null;
        }
        let given = ["/const", "/enum/0", "/default", "/examples/0"];
        if let Some(value) = given.iter().find_map(|at| schema.pointer(at)) {
            return value.clone();
        }
        let referred =
            schema["$ref"].as_str().and_then(|at| self.root.pointer(at.strip_prefix('#')?));
        let mut branches =
            ["/anyOf/0", "/oneOf/0", "/allOf/0"].iter().filter_map(|at| schema.pointer(at));
        if let Some(other) = referred.or(branches.next()) {
            return self.of(other);
        }
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("string") => json!("example"),
            Some("integer" | "number") => schema.get("minimum").cloned().unwrap_or(json!(1)),
            Some("boolean") => json!(false),
            Some("null") => Value::Null,
            Some("array") => json!([self.of(&schema["items"])]),
            _ => {
                let required =
                    schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
                let fields =
                    required.map(|name| (name.into(), self.of(&schema["properties"][name])));
                fields.collect::<Map<_, _>>().into()
            }
        }
    }
}
