//! A port that stands for one intercepted host on loopback, which tools do not reach through a proxy.
//!
//! Each connection is taken for a CONNECT to that host, and so is read or tunnelled like any other.

use futures_util::FutureExt;
use http::{Method, Uri};

use super::forward::ForwardProxy;
use super::inbound::{Client, Handler, Reply, Replying, Takeover};
use super::intercepted::not_intercepted;
use crate::body::Payload;
use crate::message::RequestHead;

pub struct PortForward {
    pub proxy: ForwardProxy,
    /// The host and its port.
    pub target: Uri,
}

impl Handler for PortForward {
    fn take_over(&self, client: &Client) -> Option<Takeover> {
        let connect = RequestHead::new(Method::CONNECT, self.target.clone());
        let connecting = self.proxy.handle(connect, Payload::default(), client);
        let serve = |client: Client| async move {
            // If the host cannot be reached, the client sees its connection close.
            if let Some(takeover) = connecting.await.takeover {
                takeover(client).await;
            }
        };
        Some(Box::new(|client| serve(client).boxed()))
    }

    fn mirrors(&self) -> bool {
        self.proxy.mirrors()
    }

    /// No request is read from a connection that is taken over.
    fn handle(&self, _: RequestHead, _: Payload, _: &Client) -> Replying {
        Reply::at_once(not_intercepted())
    }
}
