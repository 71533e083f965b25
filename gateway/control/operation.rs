//! What each extractor and each kind of answer adds to a route's entry in the OpenAPI document.

use axum::Json;
use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::extract::{Body, Name, Query};
use super::{Answer, State};
use crate::schema::without_null;

/// Apart, since a field with a default is optional in a request and always in an answer.
pub struct Schemas {
    requests: SchemaGenerator,
    answers: SchemaGenerator,
}

impl Schemas {
    pub fn new() -> Self {
        let settings = SchemaSettings::draft2020_12;
        let named = settings().with(|it| it.definitions_path = "/components/schemas".into());
        Self {
            requests: settings().with(|it| it.inline_subschemas = true).into(),
            answers: named.for_serialize().into(),
        }
    }

    pub fn into_named(mut self) -> Map<String, Value> {
        self.answers.take_definitions(true)
    }
}

pub struct Operation<'a> {
    path: &'a str,
    schemas: &'a mut Schemas,
    parameters: Vec<Value>,
    entry: Value,
}

impl<'a> Operation<'a> {
    pub fn new(path: &'a str, schemas: &'a mut Schemas) -> Self {
        Self { path, schemas, parameters: Vec::new(), entry: json!({}) }
    }

    /// Adds an answer of `T` in JSON.
    pub fn answers<T: JsonSchema>(&mut self, status: &str, about: &str) {
        let schema = self.schemas.answers.subschema_for::<T>();
        self.entry["responses"][status] =
            json!({"description": about, "content": {"application/json": {"schema": schema}}});
    }

    /// Adds a form of the answer that is not JSON.
    pub fn answers_in(&mut self, content_type: &str, about: &str) {
        let answer = &mut self.entry["responses"]["200"];
        answer["content"][content_type] = json!({"schema": {"description": about}});
        if answer["description"].is_null() {
            answer["description"] = about.into();
        }
    }

    pub fn answers_with_header(&mut self, name: &str, about: &str) {
        self.entry["responses"]["200"]["headers"][name] =
            json!({"description": about, "schema": {"type": "string"}});
    }

    pub fn finish(mut self) -> Value {
        self.answers::<Failure>("4XX", "Refused. `x-rollway-error` names the cause.");
        self.answers::<Failure>("5XX", "Failed. `x-should-retry` says whether that may pass.");
        self.entry["parameters"] = self.parameters.into();
        self.entry
    }
}

/// An error, in the shape that the OpenAI and the Anthropic SDKs both read.
#[derive(JsonSchema)]
#[schemars(rename = "Error")]
#[expect(dead_code, reason = "`rollway_wire::Error` writes it")]
struct Failure {
    #[schemars(extend("const" = "error"))]
    r#type: String,
    error: Fault,
}

#[derive(JsonSchema)]
#[schemars(inline)]
#[expect(dead_code, reason = "`rollway_wire::Error` writes it")]
struct Fault {
    r#type: String,
    /// What went wrong, and what to do about it.
    message: String,
}

/// An argument of a handler.
pub trait Input {
    fn describe(_: &mut Operation) {}
}

impl Input for State {}
impl Input for HeaderMap {}
impl<T> Input for axum::Extension<T> {}

impl Input for Name {
    fn describe(operation: &mut Operation) {
        let name = operation.path.split(['{', '}']).nth(1);
        let schema = json!({"type": "string", "minLength": 1});
        let parameter = json!({"name": name, "in": "path", "required": true, "schema": schema});
        operation.parameters.push(parameter);
    }
}

impl<T: JsonSchema> Input for Query<T> {
    fn describe(operation: &mut Operation) {
        let mut query = operation.schemas.requests.subschema_for::<T>();
        without_null(&mut query);
        let query = query.to_value();
        for (name, schema) in query["properties"].as_object().into_iter().flatten() {
            let required =
                query["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
            let mut parameter =
                json!({"name": name, "in": "query", "required": required, "schema": schema});
            if let Some(about) = schema.get("description") {
                parameter["description"] = about.clone();
            }
            operation.parameters.push(parameter);
        }
    }
}

impl<T: JsonSchema> Input for Body<T> {
    fn describe(operation: &mut Operation) {
        let schema = operation.schemas.requests.subschema_for::<T>();
        let required = schema.get("required").is_some();
        operation.entry["requestBody"] =
            json!({"required": required, "content": {"application/json": {"schema": schema}}});
    }
}

/// What a handler gives.
pub trait Output {
    fn describe(operation: &mut Operation);
}

impl<T: Output> Output for Answer<T> {
    fn describe(operation: &mut Operation) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> Output for Json<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>("200", "Done.");
    }
}

pub struct Created<T>(pub T);

impl<T: Serialize> IntoResponse for Created<T> {
    fn into_response(self) -> Response {
        (StatusCode::CREATED, Json(self.0)).into_response()
    }
}

impl<T: JsonSchema> Output for Created<T> {
    fn describe(operation: &mut Operation) {
        operation.answers::<T>("201", "Made.");
    }
}

pub struct PrometheusText(pub String);

impl IntoResponse for PrometheusText {
    fn into_response(self) -> Response {
        ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], self.0)
            .into_response()
    }
}

impl Output for PrometheusText {
    fn describe(operation: &mut Operation) {
        operation.answers_in("text/plain", "Prometheus's text format.");
    }
}
