//! Frames a response for an HTTP/1 client, and writes it.

use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use http::{Method, StatusCode, Version};
use http_body::Body;
use http_body_util::BodyExt;

use crate::body::{BodyError, Payload};
use crate::message::{Fields, RequestHead};
use crate::server::inbound::client::Client;
use crate::upstream::Response;
use crate::wire::http1::{encode, framing};
use crate::wire::{self, BodyState, Encoding, WriteError};

pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// Under `serve`, a client that takes nothing for this long is cut off.
const MAX_WRITE_STALL: Duration = Duration::from_secs(600);

/// What a request's head says about how it is to be answered.
pub struct Asked {
    method: Method,
    version: Version,
    keep_alive: bool,
}

/// How a response went out.
pub enum Sent {
    KeepAlive,
    Close,
    /// The connection is to be closed at once, without a reset, although the head has not said so.
    HangUp,
    Broken,
}

impl Asked {
    pub fn by(head: &RequestHead) -> Self {
        Self {
            method: head.method.clone(),
            version: head.version,
            keep_alive: framing::keeps_alive(head.version, &head.fields),
        }
    }

    /// Whether the client has said that it will send nothing more.
    pub fn is_last(&self) -> bool {
        !self.keep_alive
    }

    /// For a request that could not be parsed. More of it may be on the way.
    pub fn unreadable() -> Self {
        Self {
            method: Method::GET,
            version: Version::HTTP_11,
            keep_alive: true,
        }
    }
}

/// `is_takeover` says that the connection goes on in another protocol.
pub async fn respond(
    client: &Client,
    asked: &Asked,
    mut response: Box<Response>,
    is_takeover: bool,
) -> Sent {
    wire::join_batch().await;
    // A mirror keeps the version, the framing and the `Connection` of an HTTP/1 upstream.
    let is_verbatim = client.mirrors && response.head.version != Version::HTTP_2;
    let version = if is_verbatim {
        response.head.version
    } else {
        asked.version
    };
    let encoding = frame(asked, &mut response, is_verbatim);
    let (is_reusable, unfinished_interim) = settle_upload(client, response.head.status);
    // After a 417, curl sends its request again without `Expect`, unless it is told that the connection closes.
    let hangs_up =
        is_verbatim && !is_reusable && response.head.status == StatusCode::EXPECTATION_FAILED;
    let fields = &mut response.head.fields;
    let keep_alive = if is_takeover || hangs_up {
        true
    } else if is_verbatim
        && (encoding == Encoding::UntilClose || !framing::keeps_alive(version, fields))
    {
        false
    } else {
        let is_possible =
            is_reusable && encoding != Encoding::UntilClose && !client.registration.is_closing();
        announce_persistence(asked, fields, is_possible)
    };
    if !client.mirrors && !fields.contains("date") {
        fields.append("date", httpdate::fmt_http_date(SystemTime::now()));
    }
    let result = match begin_writing(client, version, &mut response, encoding, unfinished_interim) {
        Ok(Some(rest)) => rest.await,
        Ok(None) => Ok(()),
        Err(_) => Err(Sent::Broken),
    };
    match result {
        Ok(()) if hangs_up => Sent::HangUp,
        Ok(()) if keep_alive => Sent::KeepAlive,
        Ok(()) => Sent::Close,
        Err(sent) => sent,
    }
}

fn max_stall(client: &Client) -> Option<Duration> {
    (!client.mirrors).then_some(MAX_WRITE_STALL)
}

/// Returns the writing that is left to do. A small response leaves none.
fn begin_writing<'c>(
    client: &'c Client,
    version: Version,
    response: &mut Response,
    encoding: Encoding,
    unfinished_interim: &[u8],
) -> Result<Option<BoxFuture<'c, Result<(), Sent>>>, WriteError> {
    let encode_head = |out: &mut Vec<u8>| {
        out.extend_from_slice(unfinished_interim);
        encode::response(&response.head, version, out);
    };
    if let Some(body) = response.body.as_whole()
        && encoding == Encoding::Length(body.len() as u64)
    {
        let unwritten = wire::write_at_once(&client.connection, encode_head, body)?;
        return Ok(unwritten.map(|rest| {
            rest.finish(client.connection.clone(), max_stall(client))
                .map_err(|_| Sent::Broken)
                .boxed()
        }));
    }
    let mut head = Vec::new();
    encode_head(&mut head);
    Ok(Some(
        write_as_it_comes(client, head, std::mem::take(&mut response.body), encoding).boxed(),
    ))
}

async fn write_as_it_comes(
    client: &Client,
    head: Vec<u8>,
    body: Payload,
    encoding: Encoding,
) -> Result<(), Sent> {
    // Every client notices chunks that stop short. Any other body needs a reset, even if abide is killed.
    let needs_reset = body.is_live() && !matches!(encoding, Encoding::Chunked { .. });
    if needs_reset {
        client.reset_on_close(true);
    }
    let mut was_closed = false;
    let mut body = body.map_err(|error| {
        was_closed = error == BodyError::Closed;
        error
    });
    let written = wire::write_message(
        &client.connection,
        head,
        &mut body,
        encoding,
        max_stall(client),
    )
    .await;
    let result = match written {
        Ok(()) => Ok(()),
        // The framing shows the cut, and the client judges it as it would have without abide.
        Err(WriteError::Body)
            if client.mirrors && was_closed && encoding != Encoding::UntilClose =>
        {
            Err(Sent::HangUp)
        }
        Err(_) => return Err(Sent::Broken),
    };
    if needs_reset {
        client.reset_on_close(false);
    }
    // The close ends this body, so it cannot wait for an upload that the client may never finish.
    if encoding == Encoding::UntilClose {
        client.shut_down().await;
    }
    result
}

/// Keeps the upstream's framing if the client can read it.
fn frame(asked: &Asked, response: &mut Response, is_verbatim: bool) -> Encoding {
    let has_body = response.head.allows_body(&asked.method);
    let fields = &mut response.head.fields;
    if asked.version == Version::HTTP_10 || !(has_body || is_verbatim) {
        fields.remove("transfer-encoding");
    }
    if !has_body {
        return Encoding::Length(0);
    }
    if let Some(length) = fields.content_length() {
        return Encoding::Length(length);
    }
    if is_verbatim && !fields.contains("transfer-encoding") {
        return Encoding::UntilClose;
    }
    if response.body.is_end_stream() && !fields.contains("transfer-encoding") {
        fields.set("content-length", "0");
        return Encoding::Length(0);
    }
    fields.remove("content-length");
    if asked.version == Version::HTTP_10 {
        return Encoding::UntilClose;
    }
    fields.set("transfer-encoding", "chunked");
    Encoding::Chunked { trailers: true }
}

/// Whether the request's body lets the connection carry another, and what is left of a 100 that was begun.
fn settle_upload(client: &Client, status: StatusCode) -> (bool, &'static [u8]) {
    let mut state = client.connection.lock();
    match std::mem::take(&mut state.interim) {
        // The client was never asked for its body, and may send it or not.
        CONTINUE => (false, b""),
        // An upload that is still being read goes on after a success, and is cut off after anything else.
        rest if state.body() == BodyState::Reading => (status.is_success(), rest),
        rest => (state.body() == BodyState::Complete, rest),
    }
}

/// Says in the head whether the connection stays open, and returns that.
fn announce_persistence(asked: &Asked, fields: &mut Fields, is_possible: bool) -> bool {
    let says_close = fields.lists("connection", "close");
    let keep_alive = is_possible && asked.keep_alive && !says_close;
    if !keep_alive && !says_close {
        fields.append("connection", "close");
    } else if keep_alive
        && asked.version == Version::HTTP_10
        && !fields.lists("connection", "keep-alive")
    {
        fields.append("connection", "keep-alive");
    }
    keep_alive
}
