//! Frames a response for an HTTP/1 client, and writes it.

use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Method, StatusCode, Version};
use http_body::Body;

use crate::body::Payload;
use crate::message::RequestHead;
use crate::server::inbound::client::Client;
use crate::upstream::Response;
use crate::wire::http1::{encode, framing};
use crate::wire::{self, BodyState, Encoding, WriteError};

pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";
/// A client that takes nothing for this long is cut off.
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
    let encoding = frame(asked, &mut response);
    let (is_reusable, unfinished_interim) = settle_upload(client, response.head.status);
    let keep_alive =
        is_reusable && encoding != Encoding::UntilClose && !client.registration.is_closing();
    let keep_alive = is_takeover || announce_persistence(asked, &mut response, keep_alive);
    if !response.head.fields.contains("date") {
        response
            .head
            .fields
            .append("date", httpdate::fmt_http_date(SystemTime::now()));
    }
    let result = match begin_writing(
        client,
        asked.version,
        &mut response,
        encoding,
        unfinished_interim,
    ) {
        Ok(Some(rest)) => rest.await,
        Ok(None) => Ok(()),
        Err(error) => Err(error),
    };
    match result {
        Ok(()) if keep_alive => Sent::KeepAlive,
        Ok(()) => Sent::Close,
        Err(_) => Sent::Broken,
    }
}

/// Returns the writing that is left to do. A small response leaves none.
fn begin_writing<'c>(
    client: &'c Client,
    version: Version,
    response: &mut Response,
    encoding: Encoding,
    unfinished_interim: &[u8],
) -> Result<Option<BoxFuture<'c, Result<(), WriteError>>>, WriteError> {
    let encode_head = |out: &mut Vec<u8>| {
        out.extend_from_slice(unfinished_interim);
        encode::response(&response.head, version, out);
    };
    if let Some(body) = response.body.as_whole()
        && encoding == Encoding::Length(body.len() as u64)
    {
        let unwritten = wire::write_at_once(&client.connection, encode_head, body)?;
        return Ok(unwritten.map(|rest| {
            rest.finish(client.connection.clone(), Some(MAX_WRITE_STALL))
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
    mut body: Payload,
    encoding: Encoding,
) -> Result<(), WriteError> {
    // Every client notices chunks that stop short. Any other body needs a reset, even if abide is killed.
    let needs_reset = body.is_live() && !matches!(encoding, Encoding::Chunked { .. });
    if needs_reset {
        client.reset_on_close(true);
    }
    wire::write_message(
        &client.connection,
        head,
        &mut body,
        encoding,
        Some(MAX_WRITE_STALL),
    )
    .await?;
    if needs_reset {
        client.reset_on_close(false);
    }
    Ok(())
}

/// Keeps the upstream's framing if the client can read it.
fn frame(asked: &Asked, response: &mut Response) -> Encoding {
    let has_body = response.head.allows_body(&asked.method);
    let fields = &mut response.head.fields;
    if asked.version == Version::HTTP_10 || !has_body {
        fields.remove("transfer-encoding");
    }
    if !has_body {
        return Encoding::Length(0);
    }
    if let Some(length) = fields.content_length() {
        return Encoding::Length(length);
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
fn announce_persistence(asked: &Asked, response: &mut Response, is_possible: bool) -> bool {
    let fields = &mut response.head.fields;
    let says_close = fields.lists("connection", "close");
    let keep_alive = is_possible && asked.keep_alive && !says_close;
    if !keep_alive && !says_close {
        fields.append("connection", "close");
    } else if keep_alive && asked.version == Version::HTTP_10 {
        fields.append("connection", "keep-alive");
    }
    keep_alive
}
