//! What a listener does with a request.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use rustls::ServerConfig;

use super::client::Client;
use super::tunnel;
use crate::body::Payload;
use crate::message::RequestHead;
use crate::proxy::{self, Problem, Target};
use crate::upstream::Response;

pub trait Handler: Send + Sync {
    /// The request has been vetted. The future is dropped if the client leaves.
    fn handle(&self, head: RequestHead, body: Payload, client: &Client) -> Replying;

    /// Whether its clients are shown the upstream as it is. That is so for the traffic of `run`.
    fn mirrors(&self) -> bool {
        false
    }

    /// Present if the listener speaks TLS.
    fn tls(&self) -> Option<Arc<ServerConfig>> {
        None
    }

    /// Present if a new connection is not to be read as HTTP.
    fn take_over(&self, _client: &Client) -> Option<Takeover> {
        None
    }
}

pub type Replying = BoxFuture<'static, Reply>;

/// Takes over a connection that has stopped speaking HTTP.
pub type Takeover = Box<dyn FnOnce(Client) -> BoxFuture<'static, ()> + Send>;

pub struct Reply {
    pub response: Box<Response>,
    /// Present after an upgrade or a CONNECT.
    pub takeover: Option<Takeover>,
}

impl Reply {
    /// Has the proxy answer a request.
    #[inline]
    pub fn from_proxy(
        target: Arc<Target>,
        head: RequestHead,
        body: Payload,
        client: &Client,
    ) -> Replying {
        let arrival = client.arrival(&head);
        proxy::handle(target, head, body, arrival)
            .map(|Ok(response)| Self::from(response))
            .boxed()
    }

    /// For an answer that needs no waiting.
    pub fn at_once(reply: impl Into<Self>) -> Replying {
        std::future::ready(reply.into()).boxed()
    }
}

impl From<Box<Response>> for Reply {
    fn from(mut response: Box<Response>) -> Self {
        let takeover = response.upgraded.take().map(|upstream| -> Takeover {
            Box::new(move |client| tunnel::run(client, upstream.connection, upstream.idle).boxed())
        });
        Self { response, takeover }
    }
}

impl From<Problem> for Reply {
    fn from(problem: Problem) -> Self {
        problem.into_response().into()
    }
}
