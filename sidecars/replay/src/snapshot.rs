//! The calls of a snapshot. Their bodies stay in the file until a call needs them.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::{HeaderValue, StatusCode};
use rollway_wire::Error;
use serde::Deserialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::SetupError;
use crate::fingerprint::{Fingerprint, Fingerprinter};
use crate::ignore::Ignore;
use crate::shape::Shape;
use crate::skim::{Outline, Span, skim};
use crate::strings::unescape;

pub struct Snapshot {
    pub name: String,
    pub recordings: Vec<Recording>,
    /// Those of one recording stand together. A call that its agent gave up is left out.
    pub calls: Vec<Recorded>,
    file: File,
    stamp: Stamp,
    /// Empty unless it was opened for `exact`.
    pub by_request: HashMap<(String, u128), Vec<usize>>,
    pub by_conversation: HashMap<u128, usize>,
    pub by_session: HashMap<String, usize>,
}

/// The file's length and time, to notice a new export over it.
type Stamp = (u64, Option<SystemTime>);

/// One session of the snapshot.
pub struct Recording {
    pub session: String,
    pub calls: Range<usize>,
    /// How many calls it lists, with those left out.
    pub length: usize,
}

pub struct Recorded {
    pub recording: usize,
    /// Its place in the recording's list, from 1.
    pub number: usize,
    /// See [`target`].
    pub target: String,
    pub status: StatusCode,
    pub content_type: Option<HeaderValue>,
    pub was_cut: bool,
    /// By its status, by an error event, or by breaking off.
    pub failed: bool,
    pub first_byte: Duration,
    pub duration: Duration,
    request: Body,
    response: Body,
    shape: OnceLock<Shape>,
}

#[derive(Clone, Copy)]
struct Body {
    span: Span,
    is_base64: bool,
    fingerprint: Option<Fingerprint>,
}

#[derive(Deserialize)]
#[serde(expecting = "a trajectory: one JSON object on each line")]
struct Line {
    #[serde(default)]
    session: String,
    calls: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(expecting = "a call: a JSON object")]
struct Entry {
    method: String,
    path: String,
    query: Option<String>,
    status: Option<Status>,
    #[serde(default)]
    outcome: String,
    #[serde(alias = "request_base64")]
    request: BodyNumber,
    #[serde(alias = "response_base64")]
    response: BodyNumber,
    content_type: Option<String>,
    ttft_ms: Option<f64>,
    duration_ms: Option<f64>,
}

#[derive(Deserialize)]
#[serde(try_from = "u16")]
struct Status(StatusCode);

impl TryFrom<u16> for Status {
    type Error = String;

    fn try_from(code: u16) -> Result<Self, String> {
        let status = StatusCode::from_u16(code).ok().filter(|_| (200..600).contains(&code));
        status.map(Self).ok_or_else(|| format!("{code} is not the status of a reply"))
    }
}

/// What stands for a body in the outline, raised so that no number of the file's own is one.
#[derive(Deserialize)]
#[serde(try_from = "serde_json::Value")]
struct BodyNumber(usize);

const FIRST_BODY: usize = usize::MAX / 4 + 0x5EED;

impl TryFrom<serde_json::Value> for BodyNumber {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let number = value.as_u64().and_then(|number| (number as usize).checked_sub(FIRST_BODY));
        number.map(Self).ok_or("a call's `request` and `response` must be strings")
    }
}

impl Snapshot {
    /// `only` names the one session to keep. With `exact`, requests are indexed less its fields.
    pub fn open(
        path: &Path,
        only: Option<&str>,
        exact: Option<&Ignore>,
    ) -> Result<Self, SetupError> {
        let name = path.display().to_string();
        let unreadable = |error| SetupError(format!("cannot read the snapshot {name}: {error}"));
        if !path.metadata().map_err(unreadable)?.is_file() {
            return Err(SetupError(format!("the snapshot {name} must be a plain file")));
        }
        let file = File::open(path).map_err(unreadable)?;
        let stamp = stamp_of(&file).map_err(unreadable)?;
        let (mut bodies, mut fingerprinter) = (Vec::new(), Fingerprinter::default());
        let outline = skim(&file, |key, span, escaped| {
            let ignore = exact.filter(|_| key.starts_with("request"));
            let fingerprint = ignore.map(|ignore| fingerprinter.of_escaped(escaped, ignore));
            bodies.push(Body { span, is_base64: key.ends_with("base64"), fingerprint });
            FIRST_BODY + bodies.len() - 1
        });
        let outline = outline.map_err(unreadable)?;

        let mut snapshot = Self {
            name,
            recordings: Vec::new(),
            calls: Vec::new(),
            file,
            stamp,
            by_request: HashMap::new(),
            by_conversation: HashMap::new(),
            by_session: HashMap::new(),
        };
        for line in serde_json::Deserializer::from_slice(&outline.json).into_iter::<Line>() {
            let line = line.map_err(|error| snapshot.broken(&outline, &error))?;
            if only.is_none_or(|only| only == line.session) {
                snapshot.add(line, &bodies)?;
            }
        }
        let name = &snapshot.name;
        match only {
            _ if outline.cut_short => Err(SetupError(format!("{name} {TOO_LARGE}"))),
            _ if !snapshot.calls.is_empty() => Ok(snapshot),
            Some(only) => Err(SetupError(format!("{name} has no call of the session {only:?}"))),
            None => Err(SetupError(format!("{name} holds no call; {HOW_TO_WRITE}"))),
        }
    }

    fn broken(&self, outline: &Outline, error: &serde_json::Error) -> SetupError {
        let said = error.to_string();
        // The column is the outline's, and would mislead.
        let problem = match said.rsplit_once(" at line ").map_or(&*said, |(problem, _)| problem) {
            _ if error.is_eof() && outline.cut_short => format!("it {TOO_LARGE}"),
            _ if error.is_eof() => "the file ends in the middle of a trajectory".into(),
            problem => format!("{problem}; {HOW_TO_WRITE}"),
        };
        // At column 0 the parser has just passed the end of the line that is at fault.
        let line = (error.line() - usize::from(error.column() == 0 && error.line() > 1)).max(1);
        SetupError(format!("{}:{line}: {problem}", self.name))
    }

    fn add(&mut self, line: Line, bodies: &[Body]) -> Result<(), SetupError> {
        let (first, length) = (self.calls.len(), line.calls.len());
        let time = |milliseconds: Option<f64>| {
            Duration::from_secs_f64(milliseconds.unwrap_or(0.0).clamp(0.0, 1e12) / 1e3)
        };
        for (entry, number) in line.calls.into_iter().zip(1..) {
            let Some(Status(status)) = entry.status.filter(|_| entry.outcome != "cancelled") else {
                continue;
            };
            let body = |number: BodyNumber| bodies.get(number.0).copied();
            let (request, response) =
                body(entry.request).zip(body(entry.response)).ok_or_else(|| {
                    SetupError(format!("{}: a body is a number; {HOW_TO_WRITE}", self.name))
                })?;
            let target = target(&entry.method, &entry.path, entry.query.as_deref());
            if let Some(Fingerprint { whole, conversation }) = request.fingerprint {
                let place = self.calls.len();
                self.by_request.entry((target.clone(), whole)).or_default().push(place);
                self.by_conversation.extend(conversation.map(|hash| (hash, place)));
            }
            let content_type = entry.content_type.filter(|kind| !kind.is_empty());
            self.calls.push(Recorded {
                recording: self.recordings.len(),
                number,
                target,
                status,
                content_type: content_type.and_then(|kind| kind.try_into().ok()),
                was_cut: entry.outcome == "cut",
                failed: !status.is_success() || matches!(&*entry.outcome, "cut" | "error"),
                first_byte: time(entry.ttft_ms),
                duration: time(entry.duration_ms),
                request,
                response,
                shape: OnceLock::new(),
            });
        }
        if self.calls.len() > first {
            self.by_session.insert(line.session.clone(), self.recordings.len());
            let calls = first..self.calls.len();
            self.recordings.push(Recording { session: line.session, calls, length });
        }
        Ok(())
    }

    pub fn request(&self, call: usize) -> Result<Bytes, Error> {
        self.read(self.calls[call].request)
    }

    pub fn response(&self, call: usize) -> Result<Bytes, Error> {
        self.read(self.calls[call].response)
    }

    pub fn shape(&self, call: usize) -> Result<&Shape, Error> {
        let Recorded { shape, target, .. } = &self.calls[call];
        if let Some(known) = shape.get() {
            return Ok(known);
        }
        let request = self.request(call)?;
        Ok(shape.get_or_init(|| Shape::of(target, &request)))
    }

    /// Tells the call, whose reply is `response`, from the one in its place in another snapshot.
    pub fn mark(&self, call: usize, response: &[u8]) -> u64 {
        let session = &self.recordings[self.calls[call].recording].session;
        xxh3_64_with_seed(response, xxh3_64(session.as_bytes()))
    }

    /// How a message names a call.
    pub fn describe(&self, call: usize) -> String {
        let Recorded { recording, number, request, .. } = &self.calls[call];
        let session = &self.recordings[*recording].session;
        format!("call {number} of the session {session:?} ({}:{})", self.name, request.span.line)
    }

    fn read(&self, Body { span, is_base64, .. }: Body) -> Result<Bytes, Error> {
        let failed = |problem: &dyn std::fmt::Display| {
            let message = format!("{}:{}: a body cannot be read: {problem}", self.name, span.line);
            Error::new(StatusCode::INTERNAL_SERVER_ERROR, "snapshot_unreadable", message)
        };
        let mut escaped = vec![0; span.len];
        let read = self.file.read_exact_at(&mut escaped, span.start);
        if stamp_of(&self.file).map_err(|error| failed(&error))? != self.stamp {
            return Err(failed(&"the file has changed; start rollway again"));
        }
        read.map_err(|error| failed(&error))?;
        let text = unescape(&escaped).map_err(|error| failed(&error))?;
        if !is_base64 {
            return Ok(text.into());
        }
        Ok(data_encoding::BASE64.decode(text.as_bytes()).map_err(|error| failed(&error))?.into())
    }
}

/// The method, the path, and the query with its parameters in the order of their names.
pub fn target(method: &str, path: &str, query: Option<&str>) -> String {
    let mut parameters: Vec<_> = query.unwrap_or_default().split_terminator('&').collect();
    parameters.sort_by_key(|&parameter| parameter.split('=').next());
    let mark = if parameters.is_empty() { "" } else { "?" };
    format!("{method} {path}{mark}{}", parameters.join("&"))
}

const HOW_TO_WRITE: &str = "`rollway trace --view calls --out FILE` writes a snapshot";
const TOO_LARGE: &str = "holds too much beside its calls' bodies; export fewer sessions";

fn stamp_of(file: &File) -> std::io::Result<Stamp> {
    file.metadata().map(|about| (about.len(), about.modified().ok()))
}
