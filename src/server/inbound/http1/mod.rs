//! A client's HTTP/1 connection: one request after another.
//!
//! Each exchange reads a head, hands the request to the listener's handler, writes the response, and yields
//! what comes `Next`. Another request is read only if both bodies were carried to their ends, since the next
//! bytes could otherwise be part of one. The exchange is dropped as soon as the client leaves.

mod departure;
mod request;
mod response;

use std::future::poll_fn;
use std::pin::pin;

use http::Version;

use self::departure::unless_departed;
use self::request::{Refusal, read_head};
use self::response::{Asked, Sent, respond};
use super::breakdown;
use super::client::Client;
use super::handler::{Handler, Reply, Replying, Takeover};
use super::vet::{vet, vet_for_mirror};
use crate::wire::{self, BodyState};

/// What follows a request.
enum Next {
    Request,
    Close,
    /// Close, once the client has stopped sending.
    Linger,
    /// The client has left, perhaps in the middle of a body, whose end must not be signalled.
    Drop,
    /// Close in a way that the client cannot take for the end of a body.
    Reset,
    Takeover(Takeover),
}

pub async fn serve(client: &Client, handler: &dyn Handler) {
    loop {
        match exchange(client, handler).await {
            Next::Request => {}
            Next::Close => return Box::pin(client.shut_down()).await,
            Next::Linger => return Box::pin(client.linger()).await,
            Next::Drop => return,
            Next::Reset => return client.reset_on_close(true),
            Next::Takeover(takeover) => return takeover(client.clone()).await,
        }
    }
}

/// Reads one request and answers it.
async fn exchange(client: &Client, handler: &dyn Handler) -> Next {
    let (asked, replying) = match begin(client, handler).await {
        Ok(begun) => begun,
        Err(Refusal::Gone) => return Next::Close,
        Err(Refusal::Invalid(problem)) => {
            client.connection.lock().set_body(BodyState::Abandoned);
            (Asked::unreadable(), Reply::at_once(*problem))
        }
    };
    let _busy = client.registration.begin_request();
    let answering = pin!(async {
        let Reply {
            mut response,
            takeover,
        } = replying.await;
        if client.mirrors
            && let Some(how) = response.in_place_of.take()
        {
            return Next::Takeover(breakdown::takeover(how));
        }
        match (
            respond(client, &asked, response, takeover.is_some()).await,
            takeover,
        ) {
            (Sent::Broken, _) => Next::Reset,
            (Sent::HangUp, _) => Next::Linger,
            (_, Some(takeover)) => Next::Takeover(takeover),
            (Sent::KeepAlive, None) => after_upload(client, Next::Request).await,
            (Sent::Close, None) if asked.is_last() => after_upload(client, Next::Close).await,
            (Sent::Close, None) => after_upload(client, Next::Linger).await,
        }
    });
    unless_departed(client, answering)
        .await
        .unwrap_or(Next::Drop)
}

/// Reads a request as far as its head, and starts on its answer.
async fn begin(client: &Client, handler: &dyn Handler) -> Result<(Asked, Replying), Refusal> {
    let (mut head, head_length) = read_head(client).await?;
    let asked = Asked::by(&head);
    // A server goes by the chunks if it is given a length too. Under `run` no other proxy stands before abide
    // that could have gone by the length.
    if client.mirrors && head.fields.contains("transfer-encoding") {
        head.fields.remove("content-length");
    }
    let body = wire::take_request(&client.connection, &mut head, head_length)?;
    if head.version == Version::HTTP_11
        && body.is_live()
        && head.fields.lists("expect", "100-continue")
    {
        client.connection.lock().interim = response::CONTINUE;
    }
    let refusal = if client.mirrors {
        vet_for_mirror(&head)
    } else {
        vet(&mut head)
    };
    let replying = match refusal {
        Some(response) => Reply::at_once(response),
        None => handler.handle(head, body, client),
    };
    Ok((asked, replying))
}

/// A streamed upload may go on after its response has ended.
async fn after_upload(client: &Client, next: Next) -> Next {
    match poll_fn(|cx| client.connection.lock().poll_body(cx)).await {
        BodyState::Complete => next,
        BodyState::Reading | BodyState::Abandoned => Next::Linger,
    }
}
