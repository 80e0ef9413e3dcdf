//! Both ends of HTTP/2 as blocking calls, so that a test can play the two in lock-step.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, mpsc};

use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::{HeaderMap, HeaderName, Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::{Builder, Handle};
use tokio_rustls::TlsConnector;

use super::{Message, PATIENCE, Upstream, tls};

/// Wide enough that a stream which a test leaves unread never holds another up.
const CONNECTION_WINDOW: u32 = 1 << 30;

static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
    handle
});

#[track_caller]
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME
        .block_on(async { tokio::time::timeout(PATIENCE, future).await })
        .expect("never happened")
}

/// Each header is a whole `name: value`.
pub fn fields(headers: &[&str]) -> HeaderMap {
    let pairs = headers
        .iter()
        .map(|header| header.split_once(": ").unwrap());
    pairs
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap()))
        .collect()
}

fn pairs(headers: &HeaderMap) -> Vec<(String, String)> {
    headers
        .iter()
        .map(|(name, value)| (name.to_string(), value.to_str().unwrap().to_owned()))
        .collect()
}

/// A head that has arrived, and a body that may still be on its way.
pub struct Received {
    /// A request's target is its whole URL.
    pub head: Message,
    body: RecvStream,
}

impl Received {
    #[track_caller]
    pub fn chunk(&mut self) -> Option<Result<Bytes, h2::Error>> {
        wait(self.body.data()).map(|chunk| {
            chunk.inspect(|chunk| _ = self.body.flow_control().release_capacity(chunk.len()))
        })
    }

    /// The head, with whatever is left of the body.
    #[track_caller]
    pub fn finish(&mut self) -> Result<Message, h2::Error> {
        let mut message = self.head.clone();
        while let Some(chunk) = self.chunk() {
            message.body.extend_from_slice(&chunk?);
        }
        message.trailers = pairs(&wait(self.body.trailers())?.unwrap_or_default());
        Ok(message)
    }
}

pub struct Client {
    sender: SendRequest<Bytes>,
}

pub struct Call {
    pub upload: SendStream<Bytes>,
    response: ResponseFuture,
}

impl Client {
    /// With prior knowledge.
    pub fn connect(address: SocketAddr) -> Self {
        Self::over_tcp(std::net::TcpStream::connect(address).unwrap(), None)
    }

    pub fn connect_tls(address: SocketAddr, ca_pem: &str) -> Self {
        Self::over_tcp(std::net::TcpStream::connect(address).unwrap(), Some(ca_pem))
    }

    /// On a connection that may be a tunnel. With `ca_pem`, it speaks TLS.
    pub fn over_tcp(stream: std::net::TcpStream, ca_pem: Option<&str>) -> Self {
        stream.set_nonblocking(true).unwrap();
        let stream = wait(async { TcpStream::from_std(stream) }).unwrap();
        let Some(ca_pem) = ca_pem else {
            return Self::over(stream);
        };
        let connector = TlsConnector::from(tls::client_config(ca_pem, &["h2", "http/1.1"]));
        let stream = wait(connector.connect("localhost".try_into().unwrap(), stream)).unwrap();
        assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
        Self::over(stream)
    }

    fn over(stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let handshake = h2::client::Builder::new()
            .initial_connection_window_size(CONNECTION_WINDOW)
            .handshake(stream);
        let (sender, connection) = wait(handshake).unwrap();
        RUNTIME.spawn(connection);
        Self { sender }
    }

    /// Sends a head, and leaves the upload open.
    pub fn open(&self, method: &str, target: &str, headers: &[&str]) -> Call {
        self.start(method, target, headers, false)
    }

    /// Sends a whole request.
    pub fn begin(&self, method: &str, target: &str, headers: &[&str], body: &str) -> Call {
        let mut call = self.start(method, target, headers, body.is_empty());
        if !body.is_empty() {
            call.upload.send_data(body.to_owned().into(), true).unwrap();
        }
        call
    }

    #[track_caller]
    pub fn call(&self, method: &str, target: &str, headers: &[&str], body: &str) -> Message {
        self.begin(method, target, headers, body).read()
    }

    fn start(&self, method: &str, target: &str, headers: &[&str], end: bool) -> Call {
        let mut request = Request::builder()
            .method(method)
            .uri(format!("http://localhost{target}"))
            .body(())
            .unwrap();
        *request.headers_mut() = fields(headers);
        let (response, upload) = wait(self.sender.clone().ready())
            .unwrap()
            .send_request(request, end)
            .unwrap();
        Call { upload, response }
    }
}

impl Call {
    #[track_caller]
    pub fn response(&mut self) -> Result<Received, h2::Error> {
        let (head, body) = wait(&mut self.response)?.into_parts();
        let head = Message {
            status: head.status.as_u16(),
            headers: pairs(&head.headers),
            ..Message::default()
        };
        Ok(Received { head, body })
    }

    #[track_caller]
    pub fn read(&mut self) -> Message {
        self.response().unwrap().finish().unwrap()
    }
}

/// An upstream, spoken to with prior knowledge, that hands each request to the test.
pub struct Server {
    pub listener: Upstream,
    requests: mpsc::Receiver<Served>,
}

pub struct Served {
    pub request: Received,
    pub respond: SendResponse<Bytes>,
    /// How many connections came before its own.
    pub connection: usize,
}

impl Server {
    pub fn start() -> Self {
        Self::with_stream_limit(1000)
    }

    pub fn with_stream_limit(limit: u32) -> Self {
        let ((sender, requests), connections) = (mpsc::channel(), AtomicUsize::new(0));
        let listener = Upstream::raw(move |conn| {
            let connection = connections.fetch_add(1, Relaxed);
            _ = tls::with_tokio(conn, async |stream| {
                let mut builder = h2::server::Builder::new();
                builder
                    .max_concurrent_streams(limit)
                    .initial_connection_window_size(CONNECTION_WINDOW);
                let mut streams = builder.handshake(stream).await?;
                while let Some(Ok((request, respond))) = streams.accept().await {
                    let (head, body) = request.into_parts();
                    let (method, target) = (head.method.to_string(), head.uri.to_string());
                    let head = Message {
                        method,
                        target,
                        headers: pairs(&head.headers),
                        ..Message::default()
                    };
                    _ = sender.send(Served {
                        request: Received { head, body },
                        respond,
                        connection,
                    });
                }
                Ok::<(), h2::Error>(())
            });
        });
        Self { listener, requests }
    }

    pub fn url(&self) -> String {
        self.listener.url()
    }

    #[track_caller]
    pub fn next(&self) -> Served {
        self.requests
            .recv_timeout(PATIENCE)
            .expect("no request came")
    }

    /// A request that has already arrived.
    pub fn try_next(&self) -> Option<Served> {
        self.requests.try_recv().ok()
    }
}

impl Served {
    /// Sends a head, which is the whole response if `end`.
    pub fn head(&mut self, status: u16, headers: &[&str], end: bool) -> SendStream<Bytes> {
        let mut response = Response::builder().status(status).body(()).unwrap();
        *response.headers_mut() = fields(headers);
        self.respond.send_response(response, end).unwrap()
    }

    /// Reads the whole request, which it returns, and answers it.
    #[track_caller]
    pub fn answer(mut self, status: u16, body: &str) -> Message {
        let request = self.request.finish().unwrap();
        self.head(status, &[], false)
            .send_data(body.to_owned().into(), true)
            .unwrap();
        request
    }
}
