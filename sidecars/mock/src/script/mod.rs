//! A script: a file of rules, of which the first that fits a request answers it.

mod fault;
mod rule;
mod when;

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use rollway_wire::{Api, Call, Error, PerSession, Request, Response, SessionState, form};
use serde::Deserialize;
use toml::Spanned;

use self::rule::Rule;
use self::when::Asked;

const MAX_BYTES: u64 = 16 << 20;

/// It starts with the script's path, and the line if one is at fault.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScriptError(String);

pub struct Script {
    name: String,
    /// Each with its line.
    rules: Vec<(usize, Rule)>,
    uses: PerSession<Uses>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    rule: Vec<Spanned<Rule>>,
}

/// How often a session has used each rule that has `times`, by the rule's line.
#[derive(Default)]
struct Uses(HashMap<usize, u64>);

impl SessionState for Uses {
    const TOPIC: &'static str = "script";

    fn apply(&mut self, note: Bytes) {
        for (line, noted) in serde_json::from_slice::<HashMap<_, u64>>(&note).unwrap_or_default() {
            let count = self.0.entry(line).or_default();
            *count = noted.max(*count);
        }
    }
}

impl Script {
    pub fn load(path: &Path) -> Result<Self, ScriptError> {
        let name = path.display().to_string();
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES + 1).read_to_string(&mut text))
            .map_err(|error| ScriptError(format!("cannot read the script {name}: {error}")))?;
        if text.len() as u64 > MAX_BYTES {
            return Err(ScriptError(format!("the script {name} is over {} MiB", MAX_BYTES >> 20)));
        }
        // A text of several lines says the same whichever system saved it.
        let text = text.replace("\r\n", "\n");
        let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
        let line_of = |at: usize| 1 + line_ends.partition_point(|&end| end < at);
        let wrong = |at, problem: &str| ScriptError(format!("{name}:{}: {problem}", line_of(at)));

        let file: File = toml::from_str(&text).map_err(|error| {
            let problem = error.message().replace(" field ", " key ");
            wrong(error.span().unwrap_or_default().start, &problem)
        })?;
        if file.rule.is_empty() {
            return Err(wrong(0, "the script has no rule; start each with [[rule]]"));
        }
        let mut rules = Vec::new();
        for rule in file.rule {
            let at = rule.span().start;
            rule.get_ref().check().map_err(|problem| wrong(at, problem))?;
            rules.push((line_of(at), rule.into_inner()));
        }
        Ok(Self { name, rules, uses: PerSession::default() })
    }

    pub async fn reply(
        &self,
        api: Api,
        request: &Request,
        token_gap: Duration,
    ) -> Result<Response, Error> {
        let (conversation, responder) = form::accept(api, request)?;
        let asked = Asked::of(api, &conversation);
        let rule = self.uses.with(request, |uses| self.choose(&asked, uses, Call::of(request)))?;
        Ok(rule.answer(&conversation, responder, token_gap).await)
    }

    fn choose(&self, asked: &Asked, uses: &mut Uses, call: Option<&Call>) -> Result<&Rule, Error> {
        let has_uses = |line: &usize, rule: &Rule| {
            rule.times.is_none_or(|times| *uses.0.get(line).unwrap_or(&0) < times.get())
        };
        let mut rules = self.rules.iter();
        let (line, rule) = rules
            .find(|(line, rule)| has_uses(line, rule) && rule.when.unmet(asked).is_empty())
            .ok_or_else(|| self.miss(asked))?;
        if rule.times.is_some() {
            *uses.0.entry(*line).or_default() += 1;
            // Every count, since the note of a call that is given up does not count.
            let counts = serde_json::json!(uses.0).to_string();
            call.inspect(|call| call.note_even_if_failed::<Uses>(counts));
        }
        Ok(rule)
    }

    fn miss(&self, asked: &Asked) -> Error {
        let unmet = self.rules.iter().map(|(line, rule)| (line, rule.when.unmet(asked)));
        let (line, unmet) = unmet
            .min_by_key(|(_, unmet)| unmet.iter().map(|unmet| unmet.distance).sum::<usize>())
            .expect("a script has a rule");
        let why = match &unmet[..] {
            [] => "it fits, but this session has used up its `times`".into(),
            unmet => unmet.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "),
        };
        let message = format!(
            "no rule of the mock's script answers this request. The nearest is at {}:{line}: {why}",
            self.name
        );
        Error::bad_request("no_rule", message)
    }
}
