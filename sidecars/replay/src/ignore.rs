//! The fields that `exact` leaves out, as a walk down a request meets them.

use crate::SetupError;

/// They label a caller or a run, and a model never sees them.
const VOLATILE: [&str; 6] =
    ["metadata", "client_metadata", "user", "safety_identifier", "prompt_cache_key", "request_id"];

pub struct Ignore {
    paths: Vec<Vec<String>>,
}

/// A place in a request: its depth, and a bit for each path that still leads through it.
#[derive(Clone, Copy)]
pub struct Scope {
    pub depth: usize,
    open: u64,
}

impl Ignore {
    pub fn new(more: &[String]) -> Result<Self, SetupError> {
        let room = u64::BITS as usize - VOLATILE.len();
        if more.len() > room {
            return Err(SetupError(format!("`ignore` takes at most {room} fields")));
        }
        let steps = |path: &str| {
            let dotted = path.replace('[', ".").replace(']', "");
            let steps: Vec<_> = dotted.trim().split('.').map(String::from).collect();
            match steps.iter().any(String::is_empty) {
                true => Err(SetupError(format!(
                    "`ignore` has {path:?}; name a field such as `seed` or `messages.*.name`"
                ))),
                false => Ok(steps),
            }
        };
        let paths = VOLATILE.into_iter().chain(more.iter().map(String::as_str)).map(steps);
        Ok(Self { paths: paths.collect::<Result<_, _>>()? })
    }

    pub fn root(&self) -> Scope {
        Scope { depth: 0, open: u64::MAX >> (u64::BITS as usize - self.paths.len()) }
    }

    /// None when the field is left out.
    pub fn field(&self, scope: Scope, key: &[u8]) -> Option<Scope> {
        self.step(scope, |step| step.as_bytes() == key)
    }

    pub fn item(&self, scope: Scope, index: usize) -> Option<Scope> {
        self.step(scope, |step| step.parse() == Ok(index))
    }

    fn step(&self, Scope { depth, open }: Scope, names: impl Fn(&str) -> bool) -> Option<Scope> {
        let mut inner = Scope { depth: depth + 1, open: 0 };
        let mut left = open;
        while left != 0 {
            let bit = left.trailing_zeros();
            left &= left - 1;
            let path = &self.paths[bit as usize];
            if path[depth] == "*" || names(&path[depth]) {
                if path.len() == inner.depth {
                    return None;
                }
                inner.open |= 1 << bit;
            }
        }
        Some(inner)
    }
}

impl Scope {
    /// The place of a value that is left out.
    pub fn below_every_path(self) -> Self {
        Self { depth: self.depth + 1, open: 0 }
    }
}
