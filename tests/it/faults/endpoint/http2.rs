//! The faults in HTTP/2.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use h2::server::{Builder, SendResponse};
use h2::{Reason, RecvStream};
use http::{Request, Response};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::service::{Service, Turn};
use crate::faults::script::Fault;
use crate::harness::Message;

/// Fewer than there are clients, so that abide sometimes finds a connection full.
const MAX_STREAMS: u32 = 32;

/// What a stream does to its whole connection.
enum Sequel {
    Nothing,
    GoAway,
    Crash,
}

/// Returns when the connection has ended, with the time of the crash that ended it, if one did.
pub async fn serve(
    service: &Arc<Service>,
    stream: impl AsyncRead + AsyncWrite + Unpin,
) -> Option<Instant> {
    let mut connection = Builder::new()
        .max_concurrent_streams(MAX_STREAMS)
        .initial_connection_window_size(1 << 30)
        // h2's defences would end the connection at times that the ledger does not know of.
        .max_pending_accept_reset_streams(usize::MAX)
        .max_local_error_reset_streams(None)
        .handshake(stream)
        .await
        .ok()?;
    let mut streams = JoinSet::new();
    loop {
        tokio::select! {
            accepted = connection.accept() => {
                let (request, respond) = accepted?.ok()?;
                streams.spawn(answer(service.clone(), request, respond));
            }
            Some(sequel) = streams.join_next() => match sequel.unwrap() {
                Ok(Sequel::GoAway) => connection.graceful_shutdown(),
                Ok(Sequel::Crash) => return Some(Instant::now()),
                Ok(Sequel::Nothing) | Err(_) => {}
            },
        }
    }
}

async fn answer(
    service: Arc<Service>,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Result<Sequel, h2::Error> {
    let (head, mut upload) = request.into_parts();
    let headers = head.headers.iter();
    let request = Message {
        target: head.uri.path().into(),
        headers: headers
            .map(|(name, value)| (name.as_str().into(), value.to_str().unwrap().into()))
            .collect(),
        ..Message::default()
    };
    let Some(turn) = service.begin(&request) else {
        respond.send_response(Response::new(()), true)?;
        return Ok(Sequel::Nothing);
    };
    if turn.next.fault.reads_body() {
        let read = read_body(&mut upload).await;
        service.record(&turn, read.as_deref().ok());
        read?;
    } else {
        service.record(&turn, None);
    }

    send_response(&turn, &mut respond).await?;
    match turn.next.fault {
        Fault::GoAway => return Ok(Sequel::GoAway),
        Fault::Crash => return Ok(Sequel::Crash),
        Fault::ResetEarly => respond.send_reset(Reason::REFUSED_STREAM),
        Fault::Reset => respond.send_reset(Reason::INTERNAL_ERROR),
        Fault::Close => respond.send_reset(turn.next.reason),
        Fault::Garbage => respond.send_reset(Reason::PROTOCOL_ERROR),
        Fault::Stall => _ = poll_fn(|cx| respond.poll_reset(cx)).await,
        _ => {}
    }
    Ok(Sequel::Nothing)
}

async fn read_body(upload: &mut RecvStream) -> Result<Vec<u8>, h2::Error> {
    let mut body = Vec::new();
    while let Some(chunk) = upload.data().await {
        let chunk = chunk?;
        upload.flow_control().release_capacity(chunk.len())?;
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

async fn send_response(turn: &Turn, respond: &mut SendResponse<Bytes>) -> Result<(), h2::Error> {
    let Some(response) = &turn.response else {
        return Ok(());
    };
    let mut head = Response::builder().status(response.status);
    for (name, value) in &response.headers {
        head = head.header(*name, value);
    }
    let mut body = respond.send_response(head.body(()).unwrap(), false)?;
    if !turn.next.fault.cuts_body() {
        return body.send_data(response.body.clone(), true);
    }
    let part = response.body.slice(..turn.cut(response.body.len()));
    if !part.is_empty() {
        body.send_data(part, false)?;
    }
    if turn.next.fault == Fault::StalledBody {
        poll_fn(|cx| body.poll_reset(cx)).await?;
    } else {
        // A reset discards the frames that h2 has not written yet.
        tokio::time::sleep(Duration::from_millis(1)).await;
        body.send_reset(turn.next.reason);
    }
    Ok(())
}
