//! The way to the collector. It is used on the batch processor's thread, and never on a call's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::ensure;
use hyper_util::rt::TokioIo;
use opentelemetry_otlp::{WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::error::{OTelSdkError, OTelSdkResult};
use opentelemetry_sdk::trace::{SpanData, SpanExporter};
use rollway_wire::Mode;
use tokio::runtime::Runtime;
use tonic::transport::{Certificate, Channel, ClientTlsConfig};

use super::settings::{Protocol, Settings};
use crate::egress::{Policy, http_client};

#[derive(Debug)]
pub(super) struct Collector {
    exporter: opentelemetry_otlp::SpanExporter,
    runtime: Runtime,
    timeout: Duration,
    failing: AtomicBool,
    pub exported: Arc<AtomicU64>,
}

impl Collector {
    /// Dials nothing yet. It blocks, as dropping the result does.
    pub fn new(settings: &Settings, policy: &Policy) -> anyhow::Result<Self> {
        let Settings { protocol, url, origin, timeout } = settings;
        let mode = policy.mode_to(origin);
        ensure!(mode != Mode::Blocked, "egress is offline, and the collector is not on loopback");
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (entered, builder) = (runtime.enter(), opentelemetry_otlp::SpanExporter::builder());
        let exporter = match protocol {
            Protocol::Http => builder
                .with_http()
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_http_client(http_client(origin, policy, *timeout)?)
                .with_endpoint(url.as_str())
                .build()?,
            Protocol::Grpc => {
                ensure!(
                    mode == Mode::Live,
                    "gRPC cannot go through the egress proxy; use http/protobuf, or add the \
                     collector to no_proxy"
                );
                builder.with_tonic().with_channel(channel(settings, policy)?).build()?
            }
        };
        drop(entered);
        let (failing, exported) = Default::default();
        Ok(Self { exporter, runtime, timeout: *timeout, failing, exported })
    }
}

fn channel(Settings { origin, .. }: &Settings, policy: &Policy) -> anyhow::Result<Channel> {
    let mut endpoint = Channel::from_shared(origin.origin())?;
    if origin.tls {
        let private = policy.ca_file.as_ref().map(std::fs::read).transpose()?;
        let trusted = ClientTlsConfig::new().with_native_roots();
        endpoint =
            endpoint.tls_config(trusted.ca_certificates(private.map(Certificate::from_pem)))?;
    }
    let (host, port) = (origin.host.clone(), origin.port);
    Ok(endpoint.connect_with_connector_lazy(tower::service_fn(move |_| {
        let host = host.clone();
        async move { host.dial(port).await.map(TokioIo::new) }
    })))
}

impl SpanExporter for Collector {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let count = batch.len() as u64;
        let sending =
            async { tokio::time::timeout(self.timeout, self.exporter.export(batch)).await };
        let sent =
            self.runtime.block_on(sending).unwrap_or(Err(OTelSdkError::Timeout(self.timeout)));
        let was_failing = self.failing.swap(sent.is_err(), Relaxed);
        match &sent {
            Ok(()) => _ = self.exported.fetch_add(count, Relaxed),
            Err(_) if was_failing => {}
            Err(error) => tracing::warn!(
                "spans are being lost: {error}; check the collector, and OTEL_EXPORTER_OTLP_ENDPOINT, \
                 _PROTOCOL and _HEADERS"
            ),
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
