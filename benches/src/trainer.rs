//! A trainer that pulls the same samples over and over, as fast as they come, and drops them.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::client::Endpoint;

pub const ARROW: &str = "application/vnd.apache.arrow.stream";
pub const JSON: &str = "application/json";

/// A round of calls beside a trainer that accepts `format`, or beside none.
#[derive(Clone, Copy)]
pub struct Pull {
    pub format: Option<&'static str>,
    pub p99: Duration,
    pub bytes_per_second: f64,
}

pub struct Trainer {
    stop: Arc<AtomicBool>,
    thread: JoinHandle<Result<f64>>,
}

impl Trainer {
    pub fn start(Endpoint { address, key, .. }: Endpoint, format: &str) -> Self {
        let request = format!(
            "GET /trace?view=samples HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n\
             accept: {format}\r\nconnection: close\r\n\r\n"
        );
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::spawn(move || {
            let (started, mut pulled) = (Instant::now(), 0);
            while !stopped.load(Relaxed) {
                let (mut stream, mut status) = (TcpStream::connect(address)?, *b"HTTP/1.1 200");
                stream.write_all(request.as_bytes())?;
                stream.read_exact(&mut status)?;
                ensure!(status.ends_with(b"200"), "/trace: {}", status.escape_ascii());
                pulled +=
                    io::copy(&mut BufReader::with_capacity(1 << 18, stream), &mut io::sink())?;
            }
            Ok(pulled as f64 / started.elapsed().as_secs_f64())
        });
        Self { stop, thread }
    }

    /// Gives the bytes that it pulled in a second.
    pub fn stop(self) -> Result<f64> {
        self.stop.store(true, Relaxed);
        self.thread.join().expect("the trainer does not panic")
    }
}
