//! Finds a tokenizer's folder, and downloads it from the Hugging Face hub if it is a name there.

use std::io::Write;
use std::path::{Path, PathBuf};

use http::{StatusCode, Uri, header};
use http_body_util::BodyExt;
use indicatif::{ProgressBar, ProgressStyle};
use rollway_wire::{Hop, Request, Response};

use crate::SetupError;
use crate::model::files::NAMES;

const MAX_REDIRECTS: usize = 5;
const MAX_FILE_BYTES: u64 = 512 << 20;

pub struct Hub {
    /// Sends a request to its absolute URI, and follows no redirect.
    pub http: Hop,
    /// Where downloads are kept.
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<String>,
    /// Nothing is downloaded. Hugging Face's own cache, in this folder, is read instead.
    pub offline: Option<PathBuf>,
}

impl Hub {
    /// Set up by the variables that Hugging Face's own clients read. `cache` is the user's.
    pub fn from_env(http: Hop, cache: &Path, offline: bool) -> Self {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let home = variable("HF_HOME").map_or_else(|| cache.join("huggingface"), PathBuf::from);
        let token =
            variable("HF_TOKEN").or_else(|| std::fs::read_to_string(home.join("token")).ok());
        let on = |value: String| ["1", "on", "yes", "true"].contains(&&*value.to_lowercase());
        let offline = offline || variable("HF_HUB_OFFLINE").is_some_and(on);
        Self {
            http,
            cache: cache.join("rollway/tokenizers"),
            endpoint: variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into()),
            token: token.map(|token| token.trim().into()),
            offline: offline
                .then(|| variable("HF_HUB_CACHE").map_or_else(|| home.join("hub"), PathBuf::from)),
        }
    }

    /// The folder that `tokenizer` names: from `base`, or else on the hub.
    pub async fn locate(&self, tokenizer: &str, base: &Path) -> Result<PathBuf, SetupError> {
        let local = base.join(tokenizer);
        if local.is_dir() {
            return Ok(local);
        }
        let (name, revision) = tokenizer.split_once('@').unwrap_or((tokenizer, "main"));
        let name = name.trim_end_matches('/');
        let is_name =
            name.split('/').count() == 2 && name.split('/').chain([revision]).all(is_word);
        if local.exists() || !is_name {
            return Err(SetupError(format!(
                "the tokenizer {} is not a folder, nor a hub name such as Qwen/Qwen3-8B",
                local.display()
            )));
        }
        let flat = name.replace('/', "--");
        let folder = self.cache.join(format!("{flat}@{revision}"));
        let found = match &self.offline {
            _ if folder.is_dir() => Ok(folder),
            Some(theirs) => snapshot(&theirs.join(format!("models--{flat}")), revision),
            None => self.download(name, revision, &folder).await.map(|()| folder),
        };
        found.map_err(|problem| {
            SetupError(format!(
                "there is no folder {}, and {name} cannot be had from the hub: {problem}",
                local.display()
            ))
        })
    }

    /// The folder appears whole or not at all, so gateways can start at once, or be killed.
    async fn download(&self, name: &str, revision: &str, folder: &Path) -> Result<(), String> {
        tracing::info!("downloading the tokenizer of {name} to {}", folder.display());
        let unwritable = |error| format!("cannot write in {}: {error}", self.cache.display());
        std::fs::create_dir_all(&self.cache).map_err(unwritable)?;
        let draft = tempfile::tempdir_in(&self.cache).map_err(unwritable)?;
        for file in NAMES {
            let endpoint = self.endpoint.trim_end_matches('/');
            let response = self.get(format!("{endpoint}/{name}/resolve/{revision}/{file}")).await?;
            match response.status() {
                StatusCode::OK => save(response, file, draft.path()).await?,
                StatusCode::NOT_FOUND if file != NAMES[0] => {}
                status => {
                    return Err(format!(
                        "it answered {status} for {file}. See that the name is right, and set \
                         HF_TOKEN if the model is gated or private"
                    ));
                }
            }
        }
        let renamed = std::fs::rename(draft.path(), folder);
        renamed.or_else(|error| if folder.is_dir() { Ok(()) } else { Err(unwritable(error)) })
    }

    /// The token goes to the hub, and not to the hosts that it sends large files from.
    async fn get(&self, url: String) -> Result<Response, String> {
        let parse = |url: &str| url.parse::<Uri>().map_err(|error| format!("bad URL: {error}"));
        let origin = |uri: &Uri| {
            let host = uri.authority().map_or("", |host| host.as_str());
            format!("{}://{host}", uri.scheme_str().unwrap_or_default())
        };
        let mut uri = parse(&url)?;
        let hub = origin(&uri);
        for _ in 0..=MAX_REDIRECTS {
            let mut request = http::Request::get(&uri);
            if let Some(token) = self.token.as_ref().filter(|_| origin(&uri) == hub) {
                request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
            }
            let request: Request =
                request.body(Default::default()).map_err(|_| "HF_TOKEN is malformed")?;
            let response = self.http.send(request).await.map_err(|error| error.message)?;
            let location = response.headers().get(header::LOCATION).and_then(|to| to.to_str().ok());
            uri = match location.filter(|_| response.status().is_redirection()) {
                Some(path) if path.starts_with('/') => parse(&(origin(&uri) + path))?,
                Some(url) => parse(url)?,
                None => return Ok(response),
            };
        }
        Err("it redirects without end".into())
    }
}

fn is_word(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphanumeric())
        && word.chars().all(|one| one.is_ascii_alphanumeric() || "-_.".contains(one))
}

fn snapshot(repository: &Path, revision: &str) -> Result<PathBuf, String> {
    let commit = std::fs::read_to_string(repository.join("refs").join(revision));
    let folder = repository.join("snapshots").join(commit.as_deref().map_or(revision, str::trim));
    match folder.is_dir() {
        true => Ok(folder),
        false => Err(format!("downloads are off, and there is no {}", folder.display())),
    }
}

async fn save(response: Response, file: &'static str, folder: &Path) -> Result<(), String> {
    let path = folder.join(file);
    let unwritable = |error| format!("cannot write {}: {error}", path.display());
    std::fs::create_dir_all(path.parent().unwrap_or(folder)).map_err(unwritable)?;
    let mut out = std::fs::File::create(&path).map_err(unwritable)?;
    let length = response.headers().get(header::CONTENT_LENGTH);
    let length = length.and_then(|length| length.to_str().ok()?.parse().ok());
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {eta}");
    let progress = length.map_or_else(ProgressBar::no_length, ProgressBar::new);
    let progress = progress.with_style(style.expect("the style is valid")).with_message(file);
    let mut body = response.into_body();
    while let Some(frame) = body.frame().await {
        let chunk = frame.map_err(|error| error.message)?.into_data().unwrap_or_default();
        progress.inc(chunk.len() as u64);
        if progress.position() > MAX_FILE_BYTES {
            return Err(format!("{file} is over {} MiB", MAX_FILE_BYTES >> 20));
        }
        out.write_all(&chunk).map_err(unwritable)?;
    }
    progress.finish_and_clear();
    tracing::info!("downloaded {file} ({} bytes)", progress.position());
    out.sync_all().map_err(unwritable)
}
