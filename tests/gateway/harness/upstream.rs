//! An upstream that a test plays by hand, byte by byte.

use std::collections::HashMap;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;

use super::soon;

pub struct Upstream {
    pub url: String,
    requests: mpsc::UnboundedReceiver<Asked>,
}

/// A request that awaits its reply. Dropping it closes the connection.
pub struct Asked {
    /// Such as `POST /v1/messages`.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
    /// Counts connections from 0.
    pub connection: usize,
    socket: BufReader<TcpStream>,
    requests: mpsc::UnboundedSender<Asked>,
}

impl Upstream {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            for connection in 0.. {
                let (socket, _) = listener.accept().await.unwrap();
                socket.set_nodelay(true).unwrap();
                tokio::spawn(read_request(BufReader::new(socket), connection, sender.clone()));
            }
        });
        Self { url, requests }
    }

    /// More of its keys can follow this.
    pub fn config(&self) -> String {
        format!("[upstream.engine]\nurl = \"{}\"\n", self.url)
    }

    pub async fn asked(&mut self) -> Asked {
        soon(self.requests.recv()).await.unwrap()
    }

    pub fn was_asked(&self) -> bool {
        !self.requests.is_empty()
    }
}

/// The URL of a port that refuses connections for as long as the socket is held.
pub fn dead_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    (socket, url)
}

async fn read_request(
    mut socket: BufReader<TcpStream>,
    connection: usize,
    requests: mpsc::UnboundedSender<Asked>,
) -> Option<()> {
    let mut lines = (&mut socket).lines();
    let line = lines.next_line().await.ok()??.replace(" HTTP/1.1", "");
    let mut headers = HashMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        let earlier = headers.insert(name.to_ascii_lowercase(), value.to_owned());
        assert_eq!(earlier, None, "{name} was sent twice");
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |len| len.parse().unwrap())];
    socket.read_exact(&mut body).await.ok()?;
    requests.clone().send(Asked { line, headers, body, connection, socket, requests }).ok()
}

impl Asked {
    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.socket.write_all(bytes.as_ref()).await.unwrap();
    }

    /// A whole JSON reply. Each of `headers` ends in CRLF.
    pub async fn reply(mut self, status: u16, headers: &str, body: impl AsRef<[u8]>) {
        let body = body.as_ref();
        let head = format!(
            "HTTP/1.1 {status} X\r\ncontent-type: application/json\r\ncontent-length: {}\r\n{headers}\r\n",
            body.len()
        );
        self.write([head.as_bytes(), body].concat()).await;
        self.keep_alive();
    }

    pub async fn ok(self) {
        self.reply(200, "", "{}").await;
    }

    /// Starts a stream of events with `first`.
    pub async fn stream(mut self, first: &str) -> Self {
        self.write("HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n").await;
        self.chunk(first).await;
        self
    }

    pub async fn chunk(&mut self, text: &str) {
        self.write(format!("{:x}\r\n{text}\r\n", text.len())).await;
    }

    pub async fn end(mut self) {
        self.write("0\r\n\r\n").await;
        self.keep_alive();
    }

    /// Waits until the gateway closes the connection.
    pub async fn closed(mut self) {
        assert!(matches!(soon(self.socket.read(&mut [0])).await, Ok(0) | Err(_)));
    }

    fn keep_alive(self) {
        tokio::spawn(read_request(self.socket, self.connection, self.requests));
    }
}
