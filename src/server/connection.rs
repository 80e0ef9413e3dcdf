//! One client connection: TLS or not, HTTP/1 or HTTP/2, and how it ends.

use std::future::poll_fn;
use std::net::Shutdown;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use http::{Extensions, Method, Request, StatusCode, Version};
use http_body::Body;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ServerConfig;
use socket2::SockRef;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tracing::warn;

use super::dormant::dormant;
use super::entrance::Entrance;
use super::wire::{Opening, Socket, Tap, Wire};
use crate::config::MAX_HEADERS;
use crate::proxy::{Client, Reply};
use crate::telemetry::log;

const MAX_HEAD: usize = 64 << 10;
const MAX_STREAMS: u32 = 1024;
/// A connection on which no byte has moved for this long is closed as soon as no request is using it.
const IDLE: Duration = Duration::from_secs(300);
const LAST_BYTES: Duration = Duration::from_millis(100);
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const LINGER_MOST: Duration = Duration::from_secs(30);

pub async fn serve(stream: TcpStream, entrance: Entrance, permit: OwnedSemaphorePermit) {
    let (tls, stall) = (entrance.tls(), entrance.shared().quota.limits().stall);
    let client = Arc::new(Client::new(stream, tls.is_some(), permit));
    let wire = Wire::new(Either::Left(Socket(client.clone())), stall);
    let opened = Box::pin(open(wire, &entrance, |opening| match (opening, tls) {
        (Opening::Tls, None) => Err(""),
        (Opening::Http1 | Opening::Http2, Some(_)) => {
            Err("abide: this listener speaks TLS; use https://\n")
        }
        (_, tls) => Ok(tls),
    }));
    match opened.await {
        Some((wire, opening)) => speak(wire, opening, &entrance, &client).await,
        None => Box::pin(linger(&client)).await,
    }
}

/// Finds out what the client speaks, and takes TLS off if `tls` gives a configuration for that.
pub async fn open(
    mut wire: Wire,
    entrance: &Entrance,
    tls: impl FnOnce(Opening) -> Result<Option<Arc<ServerConfig>>, &'static str>,
) -> Option<(Wire, Opening)> {
    let stall = entrance.shared().quota.limits().stall;
    let handshake = async {
        let opening = wire.sniff().await.ok()?;
        let config = match tls(opening) {
            Ok(Some(config)) => config,
            Ok(None) => return Some((wire, opening)),
            Err(text) => {
                let answer = format!(
                    "HTTP/1.1 400 Bad Request\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{text}",
                    text.len()
                );
                _ = wire.write_all(answer.as_bytes()).await;
                return None;
            }
        };
        let report = |error: &std::io::Error| {
            warn!(target: log::REQUEST, %error, "a client's TLS handshake failed; does it trust abide's certificate?");
        };
        let stream = Box::pin(TlsAcceptor::from(config).accept(wire))
            .await
            .inspect_err(report)
            .ok()?;
        let mut wire = Wire::new(Either::Right(Box::new(stream)), stall);
        // A client may well open a connection long before it has a use for it.
        let http2 = wire.sniff().await.ok()? == Opening::Http2;
        Some((
            wire,
            if http2 {
                Opening::Http2
            } else {
                Opening::Http1
            },
        ))
    };
    // A connection that was accepted just before a shutdown may have a request on its way.
    let closing = entrance
        .closing()
        .cancelled_owned()
        .then(|()| sleep(Duration::from_millis(250)));
    tokio::select! {
        opened = timeout(stall, handshake) => opened.ok()?,
        () = closing => None,
    }
}

pub async fn speak(wire: Wire, opening: Opening, entrance: &Entrance, client: &Arc<Client>) {
    match opening {
        Opening::Http2 => Box::pin(speak_http2(wire, entrance, client)).await,
        Opening::Http1 | Opening::Tls => speak_http1(wire, entrance, client).await,
    }
}

async fn speak_http1(wire: Wire, entrance: &Entrance, client: &Arc<Client>) {
    let (tap, old_client) = (wire.tap.clone(), AtomicBool::new(false));
    tap.expect_head();
    let service = service_fn(|mut request: Request<Incoming>| {
        let seen = tap.head_arrived();
        if seen.title_case && request.extensions().get::<OnUpgrade>().is_none() {
            // The record of spellings says nothing new, and would pin the read buffer while the request waits.
            *request.extensions_mut() = Extensions::new();
        }
        // HTTP/1.0 ends a body by closing, so only a reset tells its client that the body broke off.
        if request.version() == Version::HTTP_10 && !old_client.swap(true, Relaxed) {
            client.reset_on_close(true);
        }
        client.set_body_read(request.body().is_end_stream());
        let (tap, connect) = (&*tap, request.method() == Method::CONNECT);
        let mut replying = entrance.answer(request, seen.has_length, client);
        poll_fn(move |cx| {
            let reply = replying.poll_unpin(cx);
            if let Poll::Ready(Ok(reply)) = &reply
                && client.is_body_read()
                && !(connect || reply.status() == StatusCode::SWITCHING_PROTOCOLS)
            {
                tap.expect_head();
            }
            reply
        })
    });
    let connection = pin!(
        http1::Builder::new()
            .preserve_header_case(true)
            .title_case_headers(true)
            .max_headers(MAX_HEADERS)
            .max_header_size(MAX_HEAD)
            .header_read_timeout(None)
            .serve_connection(TokioIo::new(wire), service)
            .with_upgrades()
    );
    let result = drive(
        connection,
        |connection| connection.graceful_shutdown(),
        &tap,
        entrance,
        client,
    )
    .await;
    if old_client.load(Relaxed) {
        if tap.is_write_blocked() || matches!(&result, Some(Err(error)) if error.is_user()) {
            return;
        }
        client.reset_on_close(false);
    }
    match result {
        Some(Err(error)) if error.is_parse() => Box::pin(linger(client)).await,
        Some(Ok(())) if !client.is_body_read() => Box::pin(linger(client)).await,
        Some(Ok(())) => {}
        // A saved write may keep the socket for much longer.
        Some(Err(_)) | None => _ = SockRef::from(&client.stream).shutdown(Shutdown::Both),
    }
}

async fn speak_http2(wire: Wire, entrance: &Entrance, client: &Arc<Client>) {
    let tap = wire.tap.clone();
    let service = service_fn(|request: Request<Incoming>| {
        // hyper's HTTP/2 server sends whatever body it is given, even to a HEAD.
        let bodiless = request.method() == Method::HEAD;
        let strip = move |reply: Reply| {
            if bodiless {
                reply.map(|_| bytes::Bytes::new().into())
            } else {
                reply
            }
        };
        entrance
            .answer(request, false, client)
            .map(move |reply| reply.map(strip))
    });
    let connection = pin!(
        http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .auto_date_header(false)
            // A peer that ignores even a GOAWAY is found out by this.
            .keep_alive_interval(IDLE * 3)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEAD as u32)
            // A held stream is not read, so the streams together must never fill the connection's window.
            .initial_stream_window_size(256 << 10)
            .initial_connection_window_size(MAX_STREAMS * (256 << 10))
            .serve_connection(TokioIo::new(wire), service)
    );
    drive(
        connection,
        |connection| connection.graceful_shutdown(),
        &tap,
        entrance,
        client,
    )
    .await;
}

/// Runs a connection to its end. `None` if it was cut off, for a client that has left or stopped reading.
async fn drive<C: Future>(
    mut connection: Pin<&mut C>,
    finish: fn(Pin<&mut C>),
    tap: &Tap,
    entrance: &Entrance,
    client: &Client,
) -> Option<C::Output> {
    let mut closing = pin!(entrance.closing().cancelled_owned().fuse());
    // hyper stops reading behind a pipelined request. An upload that is still being read may yet be whole.
    let mut departure = None;
    let departed = || async {
        client.departed().await;
        while sleep(LAST_BYTES).map(|()| !client.is_body_read()).await {}
    };
    loop {
        let ending = pin!(async {
            tokio::select! {
                () = &mut closing => Ending::Graceful,
                ending = fall_idle(tap) => ending,
            }
        });
        tokio::select! {
            biased;
            result = connection.as_mut() => return Some(result),
            () = poll_fn(|cx| match tap.is_watched() {
                true => Poll::Pending,
                false => departure.get_or_insert_with(|| Box::pin(departed())).as_mut().poll(cx),
            }) => return None,
            ending = dormant(ending) => match ending {
                Ending::Graceful => finish(connection.as_mut()),
                Ending::CutOff => return None,
            },
        }
    }
}

enum Ending {
    /// Once no request is using the connection.
    Graceful,
    CutOff,
}

async fn fall_idle(tap: &Tap) -> Ending {
    while sleep(IDLE).map(|()| tap.take_moved()).await {}
    if tap.is_write_blocked() {
        Ending::CutOff
    } else {
        Ending::Graceful
    }
}

/// Closing with bytes unread resets the connection, which can destroy an answer that the client has yet to read.
async fn linger(client: &Arc<Client>) {
    let (mut socket, mut discarded) = (Socket(client.clone()), vec![0; 16 << 10]);
    _ = socket.shutdown().await;
    let drain = async {
        while let Ok(Ok(1..)) = timeout(LINGER_SILENCE, socket.read(&mut discarded)).await {}
    };
    _ = timeout(LINGER_MOST, drain).await;
}
