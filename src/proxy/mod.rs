//! One request's journey, the same for every protocol and for both ways in.
//!
//! ```text
//! vet -> spool -> [ gate -> send -> inspect -> decide -> wait ]* -> confirm -> respond
//! ```
//!
//! Cancellation is a drop: every gauge, place and temporary file that a request holds is a guard.

mod attempts;
mod client;
mod confirm;
mod exchange;
pub mod headers;
mod lanes;
mod outlive;
mod problem;
mod rewrite;
mod service;
mod story;
pub mod tunnel;
mod wait;

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use hyper::body::Incoming;

pub use self::client::{Client, Departed};
use self::exchange::Exchange;
pub use self::outlive::SavedWrites;
pub use self::problem::{Problem, reply};
pub use self::service::{Service, Shared, Target};
use crate::body::Relay;
use crate::policy::matcher::{Content, RequestView};
use crate::upstream::ResponseBody;

pub type Reply = Response<Relay<ResponseBody>>;
/// Boxed where it is made, since it is too large to be moved about.
pub type Replying = BoxFuture<'static, Result<Reply, Departed>>;

/// Not an `async fn`: hyper never polls the future of a client that hangs up right behind its request, and an
/// `outlive_client` write has to be under way by then.
pub fn handle(target: Target, request: Request<Incoming>, client: Arc<Client>) -> Replying {
    let service = &target.service;
    let path = request.uri().path();
    let view = RequestView::of(
        request.method(),
        request.uri(),
        request.headers(),
        Content::Unread,
    );
    if service.config.may_save(&view) {
        return outlive::detach(target, request, client).boxed();
    }
    let place = service.lanes.follow(|| target.lane(path));
    let (head, body) = request.into_parts();
    Box::pin(async move {
        let mut exchange = Exchange::new(&target, &client, head, place);
        let ending = match exchange.receive(body).await {
            Ok(()) => exchange.run().await?,
            Err(ending) => ending,
        };
        Ok(exchange.respond(ending))
    })
}
