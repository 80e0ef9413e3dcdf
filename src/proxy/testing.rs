//! What the layers' tests share: an upstream made from YAML, and a fake inner service.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use http::StatusCode;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::answer::Answer;
use super::arrival::Arrival;
use super::request::{Attempt, Call, Dispatch, Incoming, Request};
use super::shared::Shared;
use super::upstream::{Target, Upstream};
use crate::body::{BodyError, Payload, Spool, Upload};
use crate::config::{Flags, Purpose, Source};
use crate::message::{Fields, RequestHead, ResponseHead};
use crate::policy::matcher::Content;
use crate::telemetry::{Event, RequestEvent, Subscriber};
use crate::upstream::{Endpoint, Response};

pub struct Fixture {
    pub target: Arc<Target>,
    recorder: Arc<Recorder>,
    _data_dir: TempDir,
}

/// Keeps a few words for each event that the tests look for.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl Subscriber for Recorder {
    fn on(&self, event: Event<'_>) {
        let Event::Request(_, event) = event else {
            return;
        };
        self.0.lock().push(match event {
            RequestEvent::Attempted { got, .. } => format!("attempted {got}"),
            RequestEvent::Retrying { rule, .. } => format!("retrying {rule}"),
            RequestEvent::WaitBegan(wait) => format!("{wait:?}"),
            RequestEvent::Finished(ending) => ending.outcome.as_str().into(),
            RequestEvent::Resumed { offset } => format!("resumed {offset}"),
            RequestEvent::BrokeOff(_) => "broke off".into(),
            RequestEvent::LeftUndelivered { .. } => "undelivered".into(),
            _ => return,
        });
    }
}

impl Fixture {
    /// `keys` are the upstream's, in YAML's flow style. Nothing is sent to its URL.
    pub fn new(keys: &str) -> Self {
        Self::at("http://127.0.0.1:9", keys)
    }

    pub fn at(url: &str, keys: &str) -> Self {
        Self::with(url, keys, Vec::new())
    }

    pub fn watched_by(subscriber: Arc<dyn Subscriber>) -> Self {
        Self::with("http://127.0.0.1:9", "", vec![subscriber])
    }

    fn with(url: &str, keys: &str, mut subscribers: Vec<Arc<dyn Subscriber>>) -> Self {
        let data_dir = tempfile::tempdir().unwrap();
        let yaml = format!(
            "data_dir: {}\nupstreams: {{api: {{url: '{url}', {keys}}}}}",
            data_dir.path().display()
        );
        let source = Source {
            file: None,
            flags: Flags::default(),
            purpose: Purpose::Private,
        };
        let config = source.load_text("test", yaml.as_bytes()).unwrap();
        let recorder = Arc::new(Recorder::default());
        subscribers.push(recorder.clone());
        let shared = Shared::new(&config, subscribers).unwrap();
        let target = Upstream::new(config.upstreams[0].clone(), &shared, None)
            .target(None)
            .unwrap();
        Self {
            target,
            recorder,
            _data_dir: data_dir,
        }
    }

    pub fn events(&self) -> Vec<String> {
        self.recorder.0.lock().clone()
    }

    /// `line` is a method and a target.
    pub fn call(&self, line: &str) -> Call {
        let (method, target) = line.split_once(' ').unwrap();
        let mut head = RequestHead::new(method.parse().unwrap(), target.parse().unwrap());
        head.fields.append("host", "abide.test");
        Call::new(self.target.clone(), head, Arrival::default())
    }

    pub fn incoming(&self, line: &str, body: Payload) -> Incoming {
        Incoming {
            call: Arc::new(self.call(line)),
            body,
        }
    }

    pub fn request(&self, line: &str) -> Arc<Request> {
        request(self.call(line), "")
    }

    pub fn endpoint(&self) -> Arc<Endpoint> {
        self.target.gate.bypass(None).endpoint().clone()
    }

    pub fn attempt(&self, line: &str) -> Attempt {
        let request = self.request(line);
        Attempt {
            deadline: request.deadline(),
            request,
            id: 0,
            earlier: 0,
            holds: 0,
            avoid: None,
            write: None,
        }
    }

    pub fn dispatch(&self, request: Arc<Request>) -> Dispatch {
        Dispatch {
            request,
            id: 0,
            earlier: 0,
            write: None,
            began: Instant::now(),
            endpoint: self.endpoint(),
        }
    }

    pub fn answer(&self, status: u16, fields: &[(&str, &str)], body: Payload) -> Answer {
        Answer::new(response(status, fields, body), self.endpoint())
    }

    pub fn status(&self, status: u16) -> Answer {
        self.answer(status, &[], Payload::default())
    }
}

pub fn request(call: Call, body: &'static str) -> Arc<Request> {
    Arc::new(Request {
        plan: call.config().plan(&call.view(Content::Unread)),
        call: Arc::new(call),
        upload: Upload::from_spool(Spool::from_bytes(body.into())),
        started: Instant::now(),
        overrides: Fields::default(),
    })
}

pub fn response(status: u16, fields: &[(&str, &str)], body: Payload) -> Box<Response> {
    let mut head = ResponseHead::new(StatusCode::from_u16(status).unwrap());
    head.fields = fields.iter().copied().collect();
    Response::new(head, body)
}

/// What a made-up body does after its chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Then {
    Ends,
    Breaks,
    Hangs,
}

/// A body that is still arriving.
pub fn arriving(chunks: &[&str], then: Then) -> Payload {
    let mut frames: Vec<_> = chunks
        .iter()
        .map(|chunk| Ok(Frame::data(Bytes::from(chunk.to_string()))))
        .collect();
    frames.extend((then == Then::Breaks).then_some(Err(BodyError::Closed)));
    let rest = stream::pending().take(usize::from(then == Then::Hangs));
    Payload::live(StreamBody::new(stream::iter(frames).chain(rest)))
}

pub async fn text(body: impl http_body::Body<Error = BodyError>) -> Result<String, BodyError> {
    Ok(String::from_utf8(body.collect().await?.to_bytes().into()).unwrap())
}

/// An inner service that gives the results that it was handed, in order, and then never answers.
pub struct Fake<R, T, E>(Arc<Mutex<Script<R, T, E>>>);

struct Script<R, T, E> {
    results: VecDeque<Result<T, E>>,
    seen: Vec<R>,
}

impl<R, T, E> Fake<R, T, E> {
    pub fn new(results: impl IntoIterator<Item = Result<T, E>>) -> Self {
        Self(Arc::new(Mutex::new(Script {
            results: results.into_iter().collect(),
            seen: Vec::new(),
        })))
    }

    /// The requests that have come since this was last asked.
    pub fn seen(&self) -> Vec<R> {
        std::mem::take(&mut self.0.lock().seen)
    }
}

impl<R, T, E> Clone for Fake<R, T, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R, T: Send + 'static, E: Send + 'static> tower::Service<R> for Fake<R, T, E> {
    type Response = T;
    type Error = E;
    type Future = BoxFuture<'static, Result<T, E>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), E>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: R) -> Self::Future {
        let mut script = self.0.lock();
        script.seen.push(request);
        match script.results.pop_front() {
            Some(result) => std::future::ready(result).boxed(),
            None => std::future::pending().boxed(),
        }
    }
}

/// A real server that gives each status in turn to a request without a body. Returns its URL, and the heads that it read.
pub async fn server(statuses: &'static [u16]) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let heads = Arc::new(Mutex::new(Vec::new()));
    let seen = heads.clone();
    tokio::spawn(async move {
        for status in statuses {
            let (mut stream, _) = listener.accept().await.unwrap();
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap().into());
            }
            seen.lock().push(head);
            let response =
                format!("HTTP/1.1 {status} \r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    });
    (url, heads)
}
