//! abide between a client and an `Origin`, so that one test can run over every protocol and kind of listener.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::thread;

use rustls::{ClientConnection, StreamOwned};

use super::http2::{Call, Client, Received};
use super::origin::Version::{self, Http1, Http2};
use super::origin::{Exchange, Origin};
use super::tls::{Ca, client_config};
use super::{Abide, Conn, Message, Sandbox, eventually, request};

/// How a request travels.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Transport {
    pub client: Version,
    pub upstream: Version,
    /// On both sides.
    pub tls: bool,
    /// Through the forward proxy, to an intercepted host.
    pub forward: bool,
}

impl Transport {
    pub const fn plain(client: Version, upstream: Version) -> Self {
        Self {
            client,
            upstream,
            tls: false,
            forward: false,
        }
    }

    pub const fn tls(self) -> Self {
        Self { tls: true, ..self }
    }

    pub const fn forward(self) -> Self {
        Self {
            forward: true,
            ..self
        }
    }
}

pub const HTTP1: Transport = Transport::plain(Http1, Http1);
pub const HTTP2: Transport = Transport::plain(Http2, Http2);

pub const TRANSPORTS: [Transport; 9] = [
    HTTP1,
    HTTP2,
    Transport::plain(Http1, Http2),
    Transport::plain(Http2, Http1),
    HTTP1.tls(),
    HTTP2.tls(),
    HTTP1.forward(),
    HTTP1.tls().forward(),
    HTTP2.tls().forward(),
];

/// Those that are HTTP/2 from end to end.
pub const HTTP2_TRANSPORTS: [Transport; 3] = [HTTP2, HTTP2.tls(), HTTP2.tls().forward()];

pub trait Io: Read + Write + Send {}
impl<T: Read + Write + Send> Io for T {}

pub struct Rig {
    pub abide: Abide,
    pub origin: Origin,
    pub transport: Transport,
}

impl Rig {
    /// `keys` go under the upstream, which is named `api`.
    pub fn start(transport: Transport, keys: &str) -> Self {
        Self::with(transport, keys, "")
    }

    /// `top` goes at the top level.
    pub fn with(transport: Transport, keys: &str, top: &str) -> Self {
        Self::launch(transport, keys, top, Sandbox::serve)
    }

    pub fn launch(
        transport: Transport,
        keys: &str,
        top: &str,
        serve: impl FnOnce(&Sandbox) -> Abide,
    ) -> Self {
        // A test that fails shows this, and so which case it had reached.
        eprintln!("{transport:?}");
        let sandbox = Sandbox::new();
        let ca = transport.tls.then(Ca::new);
        let origin = Origin::start(transport.upstream, ca.as_ref());
        let mut keys: Vec<&str> = keys.lines().collect();
        if let Some(ca) = &ca {
            sandbox.write("origin.pem", &ca.pem);
            keys.push("tls: {ca: origin.pem}");
        } else if transport.upstream == Http2 {
            keys.push("protocol: http2");
        }
        if transport.forward {
            let keys = keys.join("\n    ");
            sandbox.configure(&format!(
                "upstreams:\n  api:\n    intercept: localhost\n    {keys}\nforward_proxy: {{listen: 0}}\n{top}"
            ));
        } else {
            keys.extend(transport.tls.then_some("listen_tls: auto"));
            sandbox.configure_api(&origin.url(), &keys.join("\n"), top);
        }
        Self {
            abide: serve(&sandbox),
            origin,
            transport,
        }
    }

    fn authority(&self) -> String {
        format!("localhost:{}", self.origin.address().port())
    }

    fn uses_absolute_form(&self) -> bool {
        self.transport == HTTP1.forward()
    }

    fn local_ca(&self) -> String {
        std::fs::read_to_string(self.abide.sandbox.path("data/ca.pem")).unwrap()
    }

    /// A connection to abide, past CONNECT if the transport has one.
    pub fn tcp(&self) -> Conn {
        let mut conn = self.abide.connect();
        if self.transport.forward && !self.uses_absolute_form() {
            conn.send(request("CONNECT", &self.authority(), &[], ""));
            assert_eq!(conn.read_head().unwrap().status, 200);
        }
        conn
    }

    /// The same, with TLS on top if the transport has it.
    pub fn connect(&self) -> Conn<Box<dyn Io>> {
        let stream = self.tcp().0.into_inner();
        if !self.transport.tls {
            return Conn(BufReader::new(Box::new(stream)));
        }
        let config = client_config(&self.local_ca(), &[self.transport.client.alpn()]);
        let session = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
        Conn(BufReader::new(Box::new(StreamOwned::new(session, stream))))
    }

    pub fn http2_client(&self) -> Client {
        let ca = self.transport.tls.then(|| self.local_ca());
        Client::over_tcp(self.tcp().0.into_inner(), ca.as_deref())
    }

    /// The bytes of an HTTP/1.1 request in the form that the transport needs.
    pub fn request(&self, method: &str, target: &str, headers: &[&str], body: &str) -> Vec<u8> {
        if self.uses_absolute_form() {
            let url = format!("http://{}{target}", self.authority());
            return request(method, &url, headers, body);
        }
        request(method, target, headers, body)
    }

    /// Sends a request on a connection of its own. Each header is a whole `name: value`, in lower case.
    pub fn begin(&self, method: &str, target: &str, headers: &[&str], body: &str) -> Pending {
        let source = match self.transport.client {
            Http1 => {
                let mut conn = self.connect();
                conn.send(self.request(method, target, headers, body));
                Source::Http1(conn)
            }
            Http2 => {
                let client = self.http2_client();
                Source::Http2 {
                    call: client.begin(method, target, headers, body),
                    received: None,
                    _client: client,
                }
            }
        };
        Pending {
            response: Message::default(),
            source,
        }
    }

    pub fn get(&self, target: &str) -> Pending {
        self.begin("GET", target, &[], "")
    }

    /// Reads `client` to its end, and meanwhile gives every request that reaches the upstream to `serve`.
    pub fn serve_until_done(
        &self,
        client: &mut Pending,
        mut serve: impl FnMut(Exchange),
    ) -> io::Result<()> {
        thread::scope(|scope| {
            let reading = scope.spawn(|| client.finish());
            eventually("the response ends", || {
                if let Some(exchange) = self.origin.try_next() {
                    serve(exchange);
                }
                reading.is_finished()
            });
            reading.join().unwrap()
        })
    }

    pub fn pause(&self) {
        let response = self.abide.ask_admin("POST", "/upstreams/api/pause");
        assert_eq!(response.status, 200);
    }

    pub fn unpause(&self) {
        let response = self.abide.ask_admin("POST", "/upstreams/api/resume");
        assert_eq!(response.status, 200);
    }
}

/// A response on its way to the client. Dropping it is the client leaving.
pub struct Pending {
    /// As much as has arrived.
    pub response: Message,
    source: Source,
}

enum Source {
    Http1(Conn<Box<dyn Io>>),
    Http2 {
        call: Call,
        received: Option<Received>,
        _client: Client,
    },
}

impl Pending {
    #[track_caller]
    pub fn head(&mut self) -> &Message {
        self.read_head().unwrap();
        &self.response
    }

    fn read_head(&mut self) -> io::Result<()> {
        if self.response.status == 0 {
            self.response = match &mut self.source {
                Source::Http1(conn) => conn.read_head()?,
                Source::Http2 { call, received, .. } => received
                    .insert(call.response().map_err(as_io)?)
                    .head
                    .clone(),
            };
        }
        Ok(())
    }

    /// Reads until `length` bytes of the body are in hand.
    #[track_caller]
    pub fn await_bytes(&mut self, length: usize) {
        self.head();
        while self.response.body.len() < length {
            assert!(self.read_more().unwrap(), "the body ended");
        }
    }

    /// The whole response, which must end cleanly.
    #[track_caller]
    pub fn read(&mut self) -> Message {
        self.finish().unwrap();
        self.response.clone()
    }

    /// Reads to the end, which must be one that no client can take for a clean one.
    #[track_caller]
    pub fn assert_aborted(&mut self) {
        let error = self.finish().expect_err("the body ended cleanly");
        assert_eq!(error.kind(), ErrorKind::ConnectionReset, "{error}");
    }

    /// A stream that is reset with an error code reads as a connection that is reset.
    #[track_caller]
    pub fn finish(&mut self) -> io::Result<()> {
        self.read_head()?;
        while self.read_more()? {}
        Ok(())
    }

    /// False at the end of the body.
    fn read_more(&mut self) -> io::Result<bool> {
        let Some(piece) = self.next_piece()? else {
            return Ok(false);
        };
        self.response.body.extend(piece);
        Ok(true)
    }

    fn next_piece(&mut self) -> io::Result<Option<Vec<u8>>> {
        let conn = match &mut self.source {
            Source::Http1(conn) => conn,
            Source::Http2 { received, .. } => {
                let chunk = received.as_mut().unwrap().chunk().transpose();
                return chunk.map(|chunk| chunk.map(Vec::from)).map_err(as_io);
            }
        };
        let Some(length) = self.response.header("content-length") else {
            return conn.read_chunk();
        };
        if self.response.body.len() >= length.parse().unwrap() {
            return Ok(None);
        }
        let piece = conn.0.fill_buf()?.to_vec();
        if piece.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        conn.0.consume(piece.len());
        Ok(Some(piece))
    }
}

fn as_io(error: h2::Error) -> io::Error {
    let kind = match error.reason() {
        Some(h2::Reason::NO_ERROR) | None => ErrorKind::UnexpectedEof,
        Some(_) => ErrorKind::ConnectionReset,
    };
    io::Error::new(kind, error)
}
