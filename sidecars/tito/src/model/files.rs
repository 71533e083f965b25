//! Reads the files of a tokenizer's folder, as Transformers finds them.

use std::io::ErrorKind;
use std::path::Path;

use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use crate::SetupError;

const TOKENIZER: &str = "tokenizer.json";
const CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";
const PROCESSOR_TEMPLATE: &str = "chat_template.json";
const GENERATION: &str = "generation_config.json";

/// Every file that is read. Only the first must exist.
pub const NAMES: [&str; 7] =
    [TOKENIZER, CONFIG, SPECIAL_TOKENS, TEMPLATE, TOOL_TEMPLATE, PROCESSOR_TEMPLATE, GENERATION];

pub struct Files {
    pub tokenizer: Value,
    pub tokenizer_sha256: String,
    pub template: String,
    /// The template for requests with tools, for the few models that have a second one.
    pub tool_template: Option<String>,
    /// `bos_token` and its like, by name.
    pub named_tokens: Map<String, Value>,
    /// The ids at which `generate` stops.
    pub eos_ids: Vec<u32>,
}

impl Files {
    /// `template` names a file to use in place of the folder's own templates.
    pub fn read(folder: &Path, template: Option<&Path>) -> Result<Self, SetupError> {
        let path = folder.join(TOKENIZER);
        let tokenizer = text(&path)?.ok_or_else(|| {
            SetupError(format!(
                "{} has no {TOKENIZER}: name the model's own folder, or write one with \
                 AutoTokenizer.from_pretrained(…).save_pretrained(…)",
                folder.display()
            ))
        })?;
        let config = json(&folder.join(CONFIG))?;
        let (template, tool_template) = match template {
            Some(path) => {
                let missing = || SetupError(format!("there is no template {}", path.display()));
                (text(path)?.ok_or_else(missing)?, None)
            }
            None => templates(folder, &config)?,
        };
        let eos = &json(&folder.join(GENERATION))?["eos_token_id"];
        let eos = eos.as_array().map_or(std::slice::from_ref(eos), Vec::as_slice);
        Ok(Self {
            tokenizer_sha256: sha256(&tokenizer),
            tokenizer: parse(&path, &tokenizer)?,
            template,
            tool_template,
            named_tokens: named_tokens([&json(&folder.join(SPECIAL_TOKENS))?, &config]),
            eos_ids: eos.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect(),
        })
    }

    /// The source of all its templates.
    pub fn templates(&self) -> String {
        [&self.template, self.tool_template.as_deref().unwrap_or_default()].concat()
    }
}

pub fn sha256(text: &str) -> String {
    data_encoding::HEXLOWER.encode(&Sha256::digest(text))
}

fn templates(folder: &Path, config: &Value) -> Result<(String, Option<String>), SetupError> {
    if let Some(template) = text(&folder.join(TEMPLATE))? {
        return Ok((template, text(&folder.join(TOOL_TEMPLATE))?));
    }
    let named = |name: &str| {
        let entry = config["chat_template"].as_array()?.iter().find(|entry| entry["name"] == name);
        entry?["template"].as_str()
    };
    let processor = json(&folder.join(PROCESSOR_TEMPLATE))?;
    let template = config["chat_template"].as_str().or(named("default"));
    match template.or(processor["chat_template"].as_str()) {
        Some(template) => Ok((template.into(), named("tool_use").map(String::from))),
        None => Err(SetupError(format!(
            "the tokenizer in {} has no chat template: use the model's instruct version, put a \
             {TEMPLATE} in the folder, or name one with `template` in the config",
            folder.display()
        ))),
    }
}

/// A later source wins. A token is a string, or an object with one as its `content`.
fn named_tokens(sources: [&Value; 2]) -> Map<String, Value> {
    let fields = sources.into_iter().filter_map(Value::as_object).flatten();
    fields
        .filter(|(name, _)| name.ends_with("_token"))
        .filter_map(|(name, token)| {
            Some((name.clone(), token.as_str().or(token["content"].as_str())?.into()))
        })
        .collect()
}

fn text(path: &Path) -> Result<Option<String>, SetupError> {
    match std::fs::read_to_string(path) {
        Ok(text) => Ok(Some(text.trim_start_matches('\u{feff}').into())),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(SetupError(format!("cannot read {}: {error}", path.display()))),
    }
}

/// Null for a file that is not there.
fn json(path: &Path) -> Result<Value, SetupError> {
    text(path)?.map_or(Ok(Value::Null), |text| parse(path, &text))
}

fn parse(path: &Path, text: &str) -> Result<Value, SetupError> {
    serde_json::from_str(text)
        .map_err(|error| SetupError(format!("{} is not JSON: {error}", path.display())))
}
