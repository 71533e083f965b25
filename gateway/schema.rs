//! What the config's schema and the OpenAPI document share.

use schemars::Schema;
use serde_json::Value;

/// For TOML and for a URL's query, where an optional value is left out and there is no null.
pub fn without_null(schema: &mut Schema) {
    let is_null = |choice: &Value| choice.is_null() || choice == "null" || choice["type"] == "null";
    for keyword in ["type", "enum", "anyOf"] {
        let Some(Value::Array(choices)) = schema.get_mut(keyword) else { continue };
        choices.retain(|choice| !is_null(choice));
        if let ("type", [only]) = (keyword, &choices.clone()[..]) {
            schema.insert(keyword.into(), only.clone());
        }
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
    schemars::transform::transform_subschemas(&mut without_null, schema);
}
