//! Checks how a config's hops and routes name each other.

use std::collections::BTreeMap;
use std::ops::Range;

use super::parse::Mistakes;
use super::values::UrlPath;
use super::{Config, HopConfig, Kind};
use crate::forward::MODEL_PATHS;

/// A name, and where the file has it.
pub(super) struct Named {
    pub name: String,
    pub at: Range<usize>,
}

struct Node {
    at: Range<usize>,
    /// None when its table was wrong. Its name still counts, so one mistake is reported once.
    kind: Option<Kind>,
    next: Option<Named>,
}

#[derive(Default)]
pub(super) struct Graph {
    nodes: BTreeMap<String, Node>,
    routes: Vec<(Option<Vec<UrlPath>>, Named)>,
}

pub(super) fn model_routes(to: &str) -> impl Iterator<Item = (String, String)> {
    MODEL_PATHS.into_iter().map(move |(_, path)| (path.into(), to.into()))
}

impl Graph {
    pub fn add_hop(
        &mut self,
        hop: Named,
        kind: Option<Kind>,
        next: Option<Named>,
        mistakes: &mut Mistakes,
    ) {
        let Named { name, at } = hop;
        match (kind.as_ref().map(takes_next), &next) {
            (Some(true), None) => {
                mistakes.add(&at, format!("{name:?} needs `next`, the hop that it calls"))
            }
            (Some(false), Some(next)) if matches!(kind, Some(Kind::Process(_))) => {
                mistakes.add(
                    &next.at,
                    format!("{name:?} has a `next`, so its `command` or `env` must pass {{next}}"),
                );
            }
            (Some(false), Some(next)) if matches!(kind, Some(Kind::Replay(_))) => {
                mistakes.add(&next.at, format!("{name:?} calls `next` only with a `fork_after`"));
            }
            (Some(false), Some(next)) => {
                mistakes.add(&next.at, format!("{name:?} calls no other hop; remove `next`"))
            }
            _ => {}
        }
        if self.nodes.insert(name.clone(), Node { at: at.clone(), kind, next }).is_some() {
            mistakes.add(&at, format!("{name:?} names both an upstream and a sidecar; rename one"));
        }
    }

    pub fn add_route(&mut self, paths: Option<Vec<UrlPath>>, to: Named) {
        self.routes.push((paths, to));
    }

    pub fn finish(self, mistakes: &mut Mistakes) -> Config {
        let nexts = self.nodes.values().filter_map(|node| node.next.as_ref());
        let mut linked = true;
        for Named { name, at } in nexts.chain(self.routes.iter().map(|(_, to)| to)) {
            if !self.nodes.contains_key(name) {
                let known: Vec<_> = self.nodes.keys().collect();
                mistakes.add(
                    at,
                    format!("no upstream or sidecar is named {name:?}; there are {known:?}"),
                );
                linked = false;
            }
        }
        for (name, node) in &self.nodes {
            if let Some((cycle, next)) = self.cycle_from(name).zip(node.next.as_ref()) {
                mistakes
                    .add(&next.at, format!("`next` goes round in a cycle: {}", cycle.join(" -> ")));
                linked = false;
            }
        }
        self.check_passed_keys(mistakes);
        let routes = match self.routes.is_empty() {
            true if linked => self.default_routes(mistakes),
            _ => self.declared_routes(mistakes),
        };
        let hops = self.nodes.into_iter().filter_map(|(name, node)| {
            Some((name, HopConfig { kind: node.kind?, next: node.next.map(|next| next.name) }))
        });
        Config { hops: hops.collect(), routes, ..Config::default() }
    }

    /// The cycle in which `start` has the first name.
    fn cycle_from<'a>(&'a self, start: &'a str) -> Option<Vec<&'a str>> {
        let next = |name: &&str| Some(self.nodes.get(*name)?.next.as_ref()?.name.as_str());
        let walk: Vec<_> =
            std::iter::successors(Some(start), next).take(self.nodes.len() + 1).collect();
        let back = 1 + walk[1..].iter().position(|name| *name == start)?;
        walk[..back].iter().all(|name| *name >= start).then(|| walk[..=back].to_vec())
    }

    fn check_passed_keys(&self, mistakes: &mut Mistakes) {
        let keys = self
            .nodes
            .values()
            .filter_map(|node| node.kind.as_ref()?.upstream()?.key_env.as_deref());
        let ours: Vec<_> = keys.chain(["ROLLWAY_ADMIN_TOKEN", "ROLLWAY_SESSION_KEY"]).collect();
        for node in self.nodes.values() {
            let Some(Kind::Process(process)) = &node.kind else { continue };
            for name in process.pass_env.iter().filter(|name| ours.contains(&name.as_str())) {
                let message = format!(
                    "pass_env would give a sidecar the secret in {name}; have it call {{next}}, which needs no key"
                );
                mistakes.add(&node.at, message);
            }
        }
    }

    fn default_routes(&self, mistakes: &mut Mistakes) -> Vec<(String, String)> {
        let is_next = |name: &String| {
            self.nodes
                .values()
                .any(|node| node.next.as_ref().is_some_and(|next| next.name == *name))
        };
        let firsts: Vec<_> = self.nodes.keys().filter(|name| !is_next(name)).collect();
        match firsts[..] {
            [only] => return model_routes(only).collect(),
            [] => mistakes.add(
                &(0..0),
                "there is nothing to call; add an [upstream.NAME] or a [sidecar.NAME]",
            ),
            [.., last] => {
                let message = format!(
                    "calls could start at any of {firsts:?}; add a [[route]] with `to`, or join them with `next`"
                );
                mistakes.add(&self.nodes[last].at, message);
            }
        }
        Vec::new()
    }

    /// A route that lists its paths wins over one that takes the model paths.
    fn declared_routes(&self, mistakes: &mut Mistakes) -> Vec<(String, String)> {
        let mut routes = BTreeMap::new();
        for (paths, to) in &self.routes {
            let listed = paths.is_some();
            let paths: Vec<String> = match paths {
                Some(paths) => paths.iter().map(|path| path.0.as_str().into()).collect(),
                None => model_routes(&to.name).map(|(path, _)| path).collect(),
            };
            for path in paths {
                let path = format!("/{}", path.trim_matches('/'));
                if path.contains(['*', '?']) {
                    mistakes.add(
                        &to.at,
                        format!("{path} holds a wildcard or a query; list each path in full"),
                    );
                }
                if routes
                    .insert((!listed, path.clone()), to.name.clone())
                    .is_some_and(|other| other != to.name)
                {
                    mistakes.add(&to.at, format!("{path} already has a route; list it once"));
                }
            }
        }
        routes.into_iter().map(|((_, path), to)| (path, to)).collect()
    }
}

fn takes_next(kind: &Kind) -> bool {
    match kind {
        Kind::Upstream(_) | Kind::External(_) | Kind::Mock(_) => false,
        Kind::Process(process) => process.mentions("{next}"),
        Kind::Replay(replay) => replay.fork_after.is_some(),
        Kind::Translate(_) | Kind::Tito(_) => true,
    }
}
