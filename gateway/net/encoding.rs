//! Undoes a body's content-encoding as it streams.

use std::io;
use std::pin::Pin;

use async_compression::tokio::bufread::{GzipDecoder, ZlibDecoder, ZstdDecoder};
use async_compression::zstd::DParameter;
use futures_util::TryStreamExt;
use http::{HeaderMap, StatusCode, header};
use http_body_util::BodyExt;
use rollway_wire::{Body, Error, Request, body};
use tokio::io::AsyncRead;
use tokio_util::io::{ReaderStream, StreamReader};

/// 8 MiB, the most that HTTP allows (RFC 9659). A frame could otherwise ask for 128 MiB.
const ZSTD_WINDOW_LOG: u32 = 23;

/// Removes the header too. `broke` names a body that is not what its encoding says.
pub fn decode(
    headers: &mut HeaderMap,
    body: Body,
    broke: fn(String) -> Error,
) -> Result<Body, Error> {
    let listed = headers.get_all(header::CONTENT_ENCODING).iter().map(|value| value.as_bytes());
    let name = listed.collect::<Vec<_>>().join(&b", "[..]).to_ascii_lowercase();
    headers.remove(header::CONTENT_ENCODING);
    if matches!(&name[..], b"" | b"identity") {
        return Ok(body);
    }
    let encoded = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
    let decoded: Pin<Box<dyn AsyncRead + Send>> = match &name[..] {
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(encoded);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        b"deflate" => Box::pin(ZlibDecoder::new(encoded)),
        b"zstd" => {
            let limit = [DParameter::window_log_max(ZSTD_WINDOW_LOG)];
            let mut decoder = ZstdDecoder::with_params(encoded, &limit);
            decoder.multiple_members(true);
            Box::pin(decoder)
        }
        other => {
            let other = other.escape_ascii();
            let message = format!(
                "content-encoding \"{other}\" cannot be read; use gzip, zstd, deflate or none"
            );
            return Err(Error::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "unknown_encoding",
                message,
            ));
        }
    };
    let chunks = ReaderStream::with_capacity(decoded, 64 << 10).map_err(move |error| {
        error
            .downcast()
            .unwrap_or_else(|error| broke(format!("its content-encoding is broken: {error}")))
    });
    // A few bytes can stand for many megabytes, and other calls share this thread.
    Ok(body::stream(chunks.and_then(async |chunk| {
        tokio::task::yield_now().await;
        Ok(chunk)
    })))
}

/// A request from another hop as a [`Hop`](rollway_wire::Hop) takes it: whole, decoded and clean.
pub async fn whole_request(request: Request<Body>) -> Result<Request, Error> {
    let (mut head, body) = request.into_parts();
    let body = body::collect(decode(&mut head.headers, body, super::request_cut)?).await?;
    super::headers::clean_request(&mut head.headers);
    Ok(Request::from_parts(head, body))
}
