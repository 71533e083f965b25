//! Masks text in an ATIF trajectory, and leaves it valid.

use serde_json::{Value, json};

/// They spell the text again, a token at a time.
const TOKEN_FIELDS: [&str; 3] = ["prompt_token_ids", "completion_token_ids", "logprobs"];

/// `line` is a trajectory in the `atif` view, and `mask` replaces text in the strings of JSON.
pub fn redacted(line: &str, mask: impl Fn(&str) -> String) -> serde_json::Result<String> {
    let mut plain: Value = serde_json::from_str(line)?;
    prepare(&mut plain["atif"]);
    let mut masked: Value = serde_json::from_str(&mask(&plain.to_string()))?;
    restore(&mut masked["atif"], &plain["atif"]);
    Ok(masked.to_string())
}

fn items<'a>(parent: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    parent.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Arguments are masked as the text that the model wrote, so their keys and numbers are too.
fn prepare(document: &mut Value) {
    for step in items(document, "steps") {
        if let Some(Value::Object(metrics)) = step.get_mut("metrics") {
            metrics.retain(|name, _| !TOKEN_FIELDS.contains(&name.as_str()));
        }
        for call in items(step, "tool_calls") {
            call["arguments"] = call["arguments"].to_string().into();
        }
    }
    items(document, "subagent_trajectories").for_each(prepare);
}

fn put_back(masked: &mut Value, plain: &Value, names: &[&str]) {
    for name in names {
        if let Some(value) = masked.get_mut(name) {
            *value = plain[name].clone();
        }
    }
}

/// Puts back the format's own words, and makes arguments objects again.
fn restore(document: &mut Value, plain: &Value) {
    put_back(document, plain, &["schema_version", "trajectory_id"]);
    for (number, step) in items(document, "steps").enumerate() {
        let plain = &plain["steps"][number];
        put_back(step, plain, &["source", "timestamp"]);
        let results = step.get_mut("observation").into_iter().flat_map(|o| items(o, "results"));
        for (number, result) in results.enumerate() {
            put_back(
                result,
                &plain["observation"]["results"][number],
                &["subagent_trajectory_ref"],
            );
        }
        for call in items(step, "tool_calls") {
            let text = std::mem::replace(&mut call["arguments"], json!({}));
            match text.as_str().map(serde_json::from_str) {
                Some(Ok(object @ Value::Object(_))) => call["arguments"] = object,
                _ => call["extra"] = json!({"raw_arguments": text}),
            }
        }
    }
    for (number, embedded) in items(document, "subagent_trajectories").enumerate() {
        restore(embedded, &plain["subagent_trajectories"][number]);
    }
}
