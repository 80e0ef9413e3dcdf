//! A client's HTTP/1 connection: one request after another.

mod departure;
mod request;
mod response;

use std::future::poll_fn;
use std::pin::pin;

use http::Version;

use self::departure::unless_departed;
use self::request::{Refusal, read_head};
use self::response::{Asked, Sent, respond};
use super::client::Client;
use super::handler::{Handler, Reply, Replying, Takeover};
use super::vet::vet;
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
        let Reply { response, takeover } = replying.await;
        match (
            respond(client, &asked, response, takeover.is_some()).await,
            takeover,
        ) {
            (Sent::Broken, _) => Next::Reset,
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
    let body = wire::take_request(&client.connection, &mut head, head_length)?;
    if head.version == Version::HTTP_11
        && body.is_live()
        && head.fields.lists("expect", "100-continue")
    {
        client.connection.lock().interim = response::CONTINUE;
    }
    let replying = match vet(&mut head) {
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
