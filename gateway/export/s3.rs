//! Uploads to an S3 bucket, through the same proxy and policy as every other request.

use std::fs::File;
use std::io::Read;
use std::pin::Pin;
use std::sync::Arc;

use anyhow::anyhow;
use http_body_util::BodyExt;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::path::Path;
use object_store::{ClientOptions, MultipartUpload, ObjectStoreExt, RetryConfig};
use rollway_wire::{Hop, body};

use crate::config::ExportConfig;
use crate::egress::{Policy, downloader};

/// What is in memory at once. S3 takes parts from 5 MiB up.
const PART_BYTES: u64 = 8 << 20;

pub struct Bucket {
    client: AmazonS3,
    prefix: Path,
}

impl Bucket {
    pub fn new(
        name: &str,
        prefix: Path,
        config: &ExportConfig,
        policy: Arc<Policy>,
    ) -> anyhow::Result<Self> {
        let mut builder = AmazonS3Builder::new();
        // As `from_env` does, but a value from a file often ends in a line end, or is empty.
        for name in config.variables() {
            let value = std::env::var(&name).unwrap_or_default();
            if let (Ok(key), false) = (name.to_ascii_lowercase().parse(), value.trim().is_empty()) {
                builder = builder.with_config(key, value.trim());
            }
        }
        if let Some(endpoint) = &config.endpoint {
            builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.to_string());
        }
        if let Some(region) = &config.region {
            builder = builder.with_region(region);
        }
        let client = builder
            .with_bucket_name(name)
            .with_http_connector(Egress { offline: policy.offline, hop: downloader(policy) })
            .with_retry(RetryConfig { max_retries: 2, ..RetryConfig::default() })
            .build()?;
        Ok(Self { client, prefix })
    }

    pub async fn put(&self, name: &str, file: &mut File) -> anyhow::Result<()> {
        let path = self.path(name);
        if file.metadata()?.len() <= PART_BYTES {
            return self.client.put(&path, next_part(file)?.into()).await.map(drop).map_err(brief);
        }
        let mut upload = self.client.put_multipart(&path).await.map_err(brief)?;
        let sent = send_parts(&mut *upload, file).await;
        if sent.is_err() {
            let _ = upload.abort().await;
        }
        sent
    }

    pub async fn delete(&self, name: &str) -> anyhow::Result<()> {
        self.client.delete(&self.path(name)).await.map_err(brief)
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }
}

async fn send_parts(upload: &mut dyn MultipartUpload, file: &mut File) -> anyhow::Result<()> {
    loop {
        let part = next_part(file)?;
        if part.is_empty() {
            return upload.complete().await.map(drop).map_err(brief);
        }
        upload.put_part(part.into()).await.map_err(brief)?;
    }
}

fn next_part(file: &mut File) -> std::io::Result<Vec<u8>> {
    let mut part = Vec::new();
    file.take(PART_BYTES).read_to_end(&mut part)?;
    Ok(part)
}

/// After its message, S3's error repeats the request, with a role's token that was never a `Secret`.
fn brief(error: object_store::Error) -> anyhow::Error {
    let text = error.to_string();
    anyhow!("{}", text.split_inclusive("</Message>").next().unwrap_or_default())
}

#[derive(Clone)]
struct Egress {
    hop: Hop,
    offline: bool,
}

impl Egress {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let failed = |error: rollway_wire::Error| {
            let hint = if self.offline { "; with `offline`, only loopback is dialled" } else { "" };
            HttpError::new_boxed(HttpErrorKind::Request, format!("{error}{hint}").into())
        };
        let (head, content) = request.into_parts();
        let request = http::Request::from_parts(head, content.collect().await?.to_bytes());
        let (head, content) = self.hop.send(request).await.map_err(failed)?.into_parts();
        Ok(HttpResponse::from_parts(head, body::collect(content).await.map_err(failed)?.into()))
    }
}

impl HttpService for Egress {
    fn call<'this: 'call, 'call>(
        &'this self,
        request: HttpRequest,
    ) -> Pin<Box<dyn Future<Output = Result<HttpResponse, HttpError>> + Send + 'call>> {
        Box::pin(self.send(request))
    }
}

impl HttpConnector for Egress {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

impl std::fmt::Debug for Egress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("egress")
    }
}
