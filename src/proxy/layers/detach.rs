//! Moves a request that may be saved onto a task of its own, where it outlasts its client.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::Either;
use tokio_util::sync::CancellationToken;
use tower::service_fn;

use crate::body::Payload;
use crate::destination::QueueSlot;
use crate::policy::matcher::Content;
use crate::proxy::request::{Call, Incoming};
use crate::proxy::service::ProxyService;
use crate::store;
use crate::upstream::Response;

/// What a detached request carries in its call's extensions.
pub struct Detached {
    /// The id of its saved write.
    pub id: String,
    pub slot: QueueSlot,
    /// Cancelled once nobody is waiting for the answer.
    pub client_gone: CancellationToken,
}

impl Detached {
    pub fn of(call: &Call) -> Option<&Self> {
        call.extensions.get::<Arc<Self>>().map(Arc::as_ref)
    }
}

pub fn layer(
    inner: impl ProxyService<Incoming, Box<Response>, Infallible>,
) -> impl ProxyService<(Call, Payload), Box<Response>, Infallible> {
    service_fn(move |(call, body): (Call, Payload)| {
        if call.config().may_save(&call.view(Content::Unread))
            && call.may_intervene("outlive_client")
        {
            return Either::Right(spawn(&inner, call, body).boxed());
        }
        Either::Left(inner.handle(Incoming {
            call: Arc::new(call),
            body,
        }))
    })
}

/// The task starts at once, since the future of a client that hangs up right behind its request is never polled.
fn spawn<S: ProxyService<Incoming, Box<Response>, Infallible>>(
    inner: &S,
    mut call: Call,
    body: Payload,
) -> impl Future<Output = Result<Box<Response>, Infallible>> + use<S> {
    // The id and the slot are taken now, so that writes land in the order in which they began.
    let path = call.head.uri.path();
    let detached = Arc::new(Detached {
        id: store::new_id(path),
        slot: call.target.queues.write(path.to_owned()),
        client_gone: CancellationToken::new(),
    });
    let client = detached.client_gone.clone().drop_guard();
    call.extensions.insert(detached.clone());

    let deliveries = call.target.shared.detached.clone();
    let answering = inner.handle(Incoming {
        call: Arc::new(call),
        body,
    });
    let task = deliveries.spawn(async move {
        let response = answering.await;
        // The call may live on in the response's body.
        detached.slot.leave();
        response
    });
    async move {
        let _client = client;
        task.await
            .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
    }
}
