//! Each layer on a fake inner service. Time is paused, so a wait costs nothing and is measured exactly.

mod attempt;
mod buffer;
mod capture;
mod confirm;
mod detach;
mod gate;
mod inspect;
mod observe;
mod order;
mod overtaken;
mod redirect;
mod respond;
mod resume;
mod retry;
mod save;
mod send;
mod trace;

/// What every file here needs.
mod prelude {
    pub use std::sync::Arc;
    pub use std::time::Duration;

    pub use futures_util::FutureExt;
    pub use tokio::time::Instant;
    use tokio_util::sync::CancellationToken;

    pub use crate::body::Payload;
    pub use crate::policy::reason::Reason;
    pub use crate::proxy::answer::{Interrupted, Judged};
    use crate::proxy::layers::detach::Detached;
    pub use crate::proxy::problem::Problem;
    use crate::proxy::request::Request;
    pub use crate::proxy::service::ProxyService;
    pub use crate::proxy::testing::*;
    pub use crate::upstream::{Failure, FailureKind};

    use crate::policy::judge::{Judgement, Transient};

    pub const SAVING: &str = "routes: [{request: {method: POST}, outlive_client: true}]";

    pub fn settled(status: u16) -> Judged {
        Judged {
            response: response(status, &[], Payload::default()),
            judgement: Judgement::Final(None),
        }
    }

    pub fn transient(status: u16, body: Payload, holds: bool) -> Judged {
        let transient = Transient {
            rule: "busy".into(),
            may_resend: true,
            hold: holds.then(|| "busy".into()),
            ..Transient::default()
        };
        Judged {
            response: response(status, &[], body),
            judgement: Judgement::Transient(Box::new(transient)),
        }
    }

    /// A write to `/state`, as the `detach` layer leaves it.
    pub fn detached_write(fixture: &Fixture) -> (Arc<Request>, Arc<Detached>) {
        let mut call = fixture.call("POST /state");
        let detached = Arc::new(Detached {
            id: crate::store::new_id("/state"),
            slot: fixture.target.queues.write("/state".into()),
            client_gone: CancellationToken::new(),
        });
        call.extensions.insert(detached.clone());
        (request(call, "state"), detached)
    }
}
