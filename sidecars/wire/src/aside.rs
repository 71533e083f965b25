//! The model paths that ask for no reply: counting tokens, and listing models.

use bytes::Bytes;
use http::{HeaderValue, header};
use serde_json::{Value, json};

use crate::{Response, body};

pub const COUNT_TOKENS: &str = "/v1/messages/count_tokens";
pub const MODELS: &str = "/v1/models";

/// A 200 with a JSON body.
pub fn json_response(json: impl Into<Bytes>) -> Response {
    let mut response = Response::new(body::full(json));
    let content_type = HeaderValue::from_static("application/json");
    response.headers_mut().insert(header::CONTENT_TYPE, content_type);
    response
}

pub fn token_count(input_tokens: u64) -> Response {
    json_response(json!({"input_tokens": input_tokens}).to_string())
}

/// A list that both the OpenAI and the Anthropic SDKs read. Each model needs only an `id`.
pub fn model_list(mut models: Vec<Value>) -> Response {
    for model in models.iter_mut().filter_map(Value::as_object_mut) {
        let required = [
            ("object", json!("model")),
            ("created", json!(0)),
            ("owned_by", json!("unknown")),
            ("type", json!("model")),
            ("display_name", model.get("id").cloned().unwrap_or_default()),
            ("created_at", json!("1970-01-01T00:00:00Z")),
        ];
        for (name, unknown) in required {
            model.entry(name).or_insert(unknown);
        }
    }
    let [first, last] =
        [models.first(), models.last()].map(|model| model.map(|model| &model["id"]));
    let list = json!({"object": "list", "data": models, "has_more": false, "first_id": first, "last_id": last});
    json_response(list.to_string())
}
