//! Reads a config file, and reports all of its mistakes at once, each with its line.

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::acp::AcpConfig;
use super::graph::{Graph, Named};
use super::tables::RouteConfig;
use super::{Config, EgressConfig, ExportConfig, Kind, ProcessConfig, UpstreamConfig};
use crate::secret::{Secret, is_secret_name};

type Table<'a> = Spanned<DeTable<'a>>;

/// What is wrong, by offset in the file.
#[derive(Default)]
pub(super) struct Mistakes(Vec<(usize, String)>);

impl Mistakes {
    pub fn add(&mut self, at: &Range<usize>, message: impl ToString) {
        self.0.push((at.start, message.to_string()));
    }
}

struct Reader {
    folder: PathBuf,
    mistakes: Mistakes,
}

impl Config {
    /// Reads and checks a config file. Relative paths in it start from its folder.
    pub fn load(path: &Path) -> anyhow::Result<Self> {
        let text = std::fs::read_to_string(path).with_context(|| {
            format!("cannot read the config {}; check its path", path.display())
        })?;
        Self::parse(&text, path)
    }

    /// `path` names the text in messages, and gives the folder for relative paths.
    pub fn parse(text: &str, path: &Path) -> anyhow::Result<Self> {
        let folder = std::path::absolute(path)?.parent().context("a config is a file")?.into();
        let mut reader = Reader { folder, mistakes: Mistakes::default() };
        let (document, errors) = DeTable::parse_recoverable(text);
        for error in &errors {
            reader.mistakes.add(&error.span().unwrap_or_default(), error.message());
        }
        let config = errors.is_empty().then(|| reader.document(document.into_inner()));
        let mut mistakes = reader.mistakes.0;
        if let Some(config) = config.filter(|_| mistakes.is_empty()) {
            return Ok(config);
        }
        mistakes.sort();
        mistakes.dedup();
        // The line itself is not shown: a user may have written a key in it.
        let lines = mistakes.iter().map(|(at, message)| {
            let line = 1 + text.bytes().take(*at).filter(|&byte| byte == b'\n').count();
            format!("\n{}:{line}: {message}", path.display())
        });
        bail!("the config is wrong:{}", lines.collect::<String>())
    }
}

impl Reader {
    fn document(&mut self, document: DeTable) -> Config {
        let (mut graph, mut egress) = (Graph::default(), EgressConfig::default());
        let mut export = None;
        for (section, value) in document {
            match &**section.get_ref() {
                side @ ("upstream" | "sidecar") => {
                    for (name, value) in
                        self.table(value, side).map(Spanned::into_inner).unwrap_or_default()
                    {
                        let Some(mut table) = self.table(value, &format!("{side}.{name}")) else {
                            continue;
                        };
                        let next = self.take_word(&mut table, "next");
                        let kind = match side {
                            "upstream" => self.upstream(table).map(Kind::Upstream),
                            _ => self.sidecar(table),
                        };
                        let name = Named { at: name.span(), name: name.into_inner().into() };
                        graph.add_hop(name, kind, next, &mut self.mistakes);
                    }
                }
                "route" => self.routes(value, &mut graph),
                "export" => export = self.export(value),
                "egress" => {
                    egress = self
                        .table(value, "egress")
                        .and_then(|table| self.read(table))
                        .unwrap_or_default();
                    egress.ca_file = egress.ca_file.map(|file| self.folder.join(file));
                }
                other => {
                    let message = format!(
                        "unknown table `{other}`, expected `upstream`, `sidecar`, `route`, `export` or `egress`"
                    );
                    self.mistakes.add(&section.span(), message);
                }
            }
        }
        Config { egress, export, ..graph.finish(&mut self.mistakes) }
    }

    fn sidecar(&mut self, mut table: Table) -> Option<Kind> {
        let Some(kind) = self.take_word(&mut table, "kind") else {
            if table.get_ref().contains_key("command") {
                return self.process(table, None).map(Kind::Process);
            }
            if table.get_ref().contains_key("url") {
                return self.upstream(table).map(Kind::External);
            }
            self.mistakes.add(&table.span(), "a sidecar needs a `kind`, a `command` or a `url`");
            return None;
        };
        match kind.name.to_ascii_lowercase().as_str() {
            "acp" => self.acp(table).map(Kind::Process),
            "mock" => {
                let config: rollway_mock::Config = self.read(table)?;
                Some(Kind::Mock(config.relative_to(&self.folder)))
            }
            "replay" => {
                let config: rollway_replay::Config = self.read(table)?;
                let from = self.folder.join(&config.from);
                Some(Kind::Replay(rollway_replay::Config { from, ..config }))
            }
            "translate" => self.read(table).map(Kind::Translate),
            "tito" => {
                let config = self.read(table)?;
                Some(Kind::Tito(rollway_tito::Config { folder: self.folder.clone(), ..config }))
            }
            other => {
                self.mistakes.add(
                    &kind.at,
                    format!("unknown kind `{other}`, expected `acp`, `mock`, `replay`, `tito` or `translate`"),
                );
                None
            }
        }
    }

    fn upstream(&mut self, table: Table) -> Option<UpstreamConfig> {
        if !table.get_ref().contains_key("url") {
            self.mistakes.add(&table.span(), "an upstream needs a `url`");
        }
        let key_at = place_of(&table, &["key_env", "key_file"]);
        let mut config: UpstreamConfig = self.read(table)?;
        if let Err(error) = config.load_key(&self.folder) {
            self.mistakes.add(&key_at, format!("{error:#}"));
        }
        Some(config)
    }

    fn export(&mut self, value: Spanned<DeValue>) -> Option<ExportConfig> {
        let table = self.table(value, "export")?;
        let at = table.span();
        let mut config: ExportConfig = self.read(table)?;
        config.settle(&self.folder).unwrap_or_else(|message| self.mistakes.add(&at, message));
        Some(config)
    }

    fn acp(&mut self, mut table: Table) -> Option<ProcessConfig> {
        let own = AcpConfig::KEYS.into_iter().filter_map(|key| table.get_mut().remove_entry(key));
        let own = own.collect();
        let acp = self.read(Spanned::new(table.span(), own))?;
        self.process(table, Some(acp))
    }

    fn process(&mut self, table: Table, acp: Option<AcpConfig>) -> Option<ProcessConfig> {
        let (command_at, pass_env_at) =
            (place_of(&table, &["command"]), place_of(&table, &["pass_env"]));
        let mut config = ProcessConfig { folder: self.folder.clone(), ..self.read(table)? };
        if let Some(Err(message)) = acp.map(|acp| acp.wrap(&mut config)) {
            self.mistakes.add(&command_at, message);
        } else if config.command.is_empty()
            || !config.mentions("{port}") && !config.mentions("{url}")
        {
            let message = "`command` is a list of words, and it or `env` must pass {port} or {url} to the program";
            self.mistakes.add(&command_at, message);
        }
        let inline_secrets = config.env.iter().filter(|(name, _)| is_secret_name(name));
        inline_secrets.for_each(|(_, value)| drop(Secret::new(value)));
        for name in config.pass_env.iter().filter(|name| is_secret_name(name)) {
            // Reading it has it masked in the sidecar's output and replies.
            if Secret::from_env(name).is_none() {
                self.mistakes
                    .add(&pass_env_at, format!("the key variable {name} is not set; export it"));
            }
        }
        Some(config)
    }

    fn routes(&mut self, value: Spanned<DeValue>, graph: &mut Graph) {
        let at = value.span();
        let DeValue::Array(routes) = value.into_inner() else {
            return self
                .mistakes
                .add(&at, "write each route under [[route]], with double brackets");
        };
        for route in routes {
            let Some(table) = self.table(route, "route") else { continue };
            let at = place_of(&table, &["to"]);
            match self.read(table) {
                Some(RouteConfig { paths, to: Some(name) }) => {
                    graph.add_route(paths, Named { name, at })
                }
                _ => {
                    self.mistakes.add(&at, "a route needs `to`, the name of an upstream or sidecar")
                }
            }
        }
    }

    fn table<'a>(&mut self, value: Spanned<DeValue<'a>>, name: &str) -> Option<Table<'a>> {
        let at = value.span();
        let DeValue::Table(table) = value.into_inner() else {
            self.mistakes.add(
                &at,
                format!("`{name}` must be a table, as under [upstream.NAME] or [sidecar.NAME]"),
            );
            return None;
        };
        Some(Spanned::new(at, table))
    }

    fn take_word(&mut self, table: &mut Table, key: &str) -> Option<Named> {
        let value = table.get_mut().remove(key)?;
        let word =
            value.get_ref().as_str().map(|word| Named { name: word.into(), at: value.span() });
        if word.is_none() {
            self.mistakes.add(&value.span(), format!("`{key}` must be a string"));
        }
        word
    }

    /// serde stops at the first mistake, so each wrong key is dropped and the rest is read again.
    fn read<T: DeserializeOwned>(&mut self, mut table: Table) -> Option<T> {
        let mut dropped = Vec::new();
        loop {
            let whole = Spanned::new(table.span(), DeValue::Table(table.get_ref().clone()));
            let error = match T::deserialize(whole.into_deserializer()) {
                Ok(read) => return Some(read),
                Err(error) => error,
            };
            let at = error.span().unwrap_or(table.span());
            let mut keys = table.get_ref().iter();
            let wrong = keys.find(|(key, value)| {
                key.span().contains(&at.start) || value.span().contains(&at.start)
            });
            let message = error.message().replace(" field ", " key ");
            let Some((key, _)) = wrong else {
                if !dropped.iter().any(|key| message == format!("missing key `{key}`")) {
                    self.mistakes.add(&at, message);
                }
                return None;
            };
            let key = key.get_ref().to_string();
            self.mistakes.add(&at, match message.starts_with("unknown key") {
                true if is_secret_name(&key) => format!("unknown key `{key}`: a key is never written in a config; use key_env or key_file"),
                true => message,
                false => format!("`{key}`: {message}"),
            });
            table.get_mut().remove(key.as_str());
            dropped.push(key);
        }
    }
}

/// Where the first of `keys` is, or else the table.
fn place_of(table: &Table, keys: &[&str]) -> Range<usize> {
    keys.iter().find_map(|key| table.get_ref().get(*key)).map_or(table.span(), Spanned::span)
}
