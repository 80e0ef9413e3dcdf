//! A plan, followed over HTTP/2. The clients of a path share one connection, so each one's leaving happens
//! beside the others' streams.

use std::io::{self, ErrorKind};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
use h2::client::{Builder, ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use http::Request;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::pool::{Connections, Pool};
use crate::faults::ledger::{Author, Digest, Outcome, Reply};
use crate::faults::path::Path;
use crate::faults::script::{Conduct, Plan, Script};
use crate::faults::wire::reset_on_close;
use crate::harness::{PATIENCE, http2::wait};

struct Exchange {
    response: ResponseFuture,
    upload: SendStream<Bytes>,
    /// The task that drives the connection, if this is its only stream.
    connection: Option<AbortHandle>,
}

pub fn follow(script: &Script, connections: &Connections, plan: &Plan) -> io::Result<Outcome> {
    let mut exchange = begin(connections, plan)?;
    // A streamed request can be answered before it is all sent, so a failure here decides nothing.
    if plan.conduct == Conduct::QuitsUploading {
        let half = plan.body.slice(..plan.body.len() / 2);
        _ = exchange.upload.send_data(half, false);
    } else if !plan.body.is_empty() {
        _ = exchange.upload.send_data(plan.body.clone(), true);
    }
    block_on(async {
        match plan.conduct {
            Conduct::Stays => return read_reply(exchange.response).await.map(Outcome::Answered),
            Conduct::QuitsUploading => sleep(plan.lingers).await,
            Conduct::QuitsDownloading => _ = exchange.response.await.map_err(io_error)?,
            Conduct::HangsUp | Conduct::Vanishes => tokio::select! {
                () = linger(script, plan) => {}
                _ = &mut exchange.response => {}
            },
        }
        match exchange.connection {
            Some(connection) => connection.abort(),
            None => exchange.upload.send_reset(Reason::CANCEL),
        }
        Ok(Outcome::Left)
    })
}

/// Sends the head, on a connection that is still open if there is one.
fn begin(connections: &Connections, plan: &Plan) -> io::Result<Exchange> {
    let path = plan.path;
    let url = format!(
        "{}://{}{}",
        path.front.scheme(),
        connections.authority(path),
        plan.target()
    );
    // A new handle is always ready: a stream beyond abide's limit is queued.
    let send = |mut sender: SendRequest<Bytes>, connection| {
        let mut head = Request::builder().method(plan.method()).uri(&url);
        for (name, value) in plan.headers() {
            head = head.header(name, value);
        }
        if !plan.chunked && !plan.body.is_empty() {
            head = head.header("content-length", plan.body.len());
        }
        let (response, upload) = sender
            .send_request(head.body(()).unwrap(), plan.body.is_empty())
            .map_err(io_error)?;
        Ok(Exchange {
            response,
            upload,
            connection,
        })
    };

    let pools = connections.pools.read().unwrap();
    if plan.conduct == Conduct::Vanishes {
        let socket = connections.dial(&pools.current, path)?;
        reset_on_close(&socket)?;
        let (sender, connection) = block_on(open(connections, socket, path))?;
        return send(sender, Some(connection));
    }
    let reuse = |pool: &Pool| {
        let sender = pool.http2.lock().unwrap().get(&path)?.clone();
        send(sender, None).ok()
    };
    let reused = pools.draining.as_deref().and_then(reuse);
    if let Some(exchange) = reused.or_else(|| reuse(&pools.current)) {
        return Ok(exchange);
    }
    let socket = connections.dial(&pools.current, path)?;
    let (sender, _) = block_on(open(connections, socket, path))?;
    let mut shared = pools.current.http2.lock().unwrap();
    shared.insert(path, sender.clone());
    send(sender, None)
}

async fn open(
    connections: &Connections,
    socket: TcpStream,
    path: Path,
) -> io::Result<(SendRequest<Bytes>, AbortHandle)> {
    socket.set_nonblocking(true)?;
    let socket = tokio::net::TcpStream::from_std(socket)?;
    if !path.front.tls {
        return handshake(socket).await;
    }
    let connector = TlsConnector::from(connections.tls_http2.clone());
    let name = path.host().try_into().unwrap();
    handshake(connector.connect(name, socket).await?).await
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> io::Result<(SendRequest<Bytes>, AbortHandle)> {
    let (sender, connection) = Builder::new()
        .initial_connection_window_size(1 << 30)
        .max_local_error_reset_streams(None)
        .handshake(stream)
        .await
        .map_err(io_error)?;
    Ok((sender, tokio::spawn(connection).abort_handle()))
}

async fn linger(script: &Script, plan: &Plan) {
    while plan.awaits_arrival && !script.has_arrived(plan.id) {
        sleep(Duration::from_millis(2)).await;
    }
    sleep(plan.lingers).await;
}

async fn read_reply(response: ResponseFuture) -> io::Result<Reply> {
    let (head, mut stream) = response.await.map_err(io_error)?.into_parts();
    let mut body = Vec::new();
    let whole = loop {
        match stream.data().await {
            Some(Ok(chunk)) => {
                _ = stream.flow_control().release_capacity(chunk.len());
                body.extend_from_slice(&chunk);
            }
            // Many clients take this code for the end of the body.
            Some(Err(error)) if error.is_reset() => break error.reason() == Some(Reason::NO_ERROR),
            Some(Err(_)) => break false,
            None => break true,
        }
    };
    Ok(Reply {
        status: head.status.as_u16(),
        author: Author::of(|name| head.headers.get(name)?.to_str().ok()),
        body: Digest::of(&body),
        whole,
    })
}

/// Gives up before `wait` would, so that a hang goes into the ledger.
fn block_on<T>(future: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    wait(async { timeout(PATIENCE - Duration::from_secs(1), future).await? })
}

fn io_error(error: h2::Error) -> io::Error {
    let kind = if error.is_go_away() {
        ErrorKind::ConnectionAborted
    } else if error.is_reset() {
        ErrorKind::Interrupted
    } else {
        ErrorKind::ConnectionReset
    };
    io::Error::new(kind, error)
}
