//! The JSON schema of a config file, from the types that read its tables.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, json_schema};
use serde_json::{Value, json};

use super::acp::AcpConfig;
use super::tables::RouteConfig;
use super::{EgressConfig, ExportConfig, ProcessConfig, UpstreamConfig};
use crate::schema::without_null;

/// It checks each table alone. Names, cycles and key variables are for `rollway check`.
pub fn schema() -> Schema {
    let sidecars = [
        Table::of::<rollway_translate::Config>().kind("translate").next().needs("next"),
        Table::of::<rollway_tito::Config>().kind("tito").next().needs("next"),
        Table::of::<rollway_mock::Config>().kind("mock"),
        Table::of::<rollway_replay::Config>().kind("replay").next(),
        Table::of::<ProcessConfig>().and::<AcpConfig>().kind("acp"),
        Table::of::<ProcessConfig>().next().needs("command").titled("A program to run"),
        Table::of::<UpstreamConfig>().needs("url").titled("A sidecar that is already running"),
    ];
    json_schema!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A rollway config",
        "type": "object",
        "properties": {
            "upstream": {
                "description": "The servers that answer calls, by name.",
                "type": "object",
                "additionalProperties": Table::of::<UpstreamConfig>().needs("url").0,
            },
            "sidecar": {
                "description": "The hops that change calls or answer them, by name.",
                "type": "object",
                "additionalProperties": {"oneOf": sidecars.map(|table| table.0)},
            },
            "route": {"type": "array", "items": Table::of::<RouteConfig>().needs("to").0},
            "export": Table::of::<ExportConfig>().0,
            "egress": Table::of::<EgressConfig>().0,
        },
        "additionalProperties": false,
    })
}

/// A type's schema, with the keys that the parser takes out or insists on before the type is read.
struct Table(Value);

impl Table {
    fn of<T: JsonSchema>() -> Self {
        let settings = SchemaSettings::draft07().with(|it| it.inline_subschemas = true);
        let mut schema = settings.into_generator().subschema_for::<T>();
        without_null(&mut schema);
        Self(schema.into())
    }

    fn and<T: JsonSchema>(mut self) -> Self {
        for (key, schema) in Self::of::<T>().0["properties"].as_object().into_iter().flatten() {
            self.0["properties"][key] = schema.clone();
        }
        self
    }

    fn kind(mut self, kind: &str) -> Self {
        self.0["properties"]["kind"] = json!({"const": kind});
        self.needs("kind").titled(kind)
    }

    fn next(mut self) -> Self {
        let about = "The name of the upstream or sidecar that it calls.";
        self.0["properties"]["next"] = json!({"type": "string", "description": about});
        self
    }

    fn needs(mut self, key: &str) -> Self {
        let mut required = self.0["required"].as_array().cloned().unwrap_or_default();
        required.push(key.into());
        self.0["required"] = required.into();
        self.0["properties"][key].as_object_mut().map(|schema| schema.remove("default"));
        self
    }

    fn titled(mut self, title: &str) -> Self {
        self.0["title"] = title.into();
        self
    }
}
