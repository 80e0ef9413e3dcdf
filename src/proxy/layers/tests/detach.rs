use super::prelude::*;
use crate::proxy::layers::detach::{Detached, layer};

#[tokio::test(start_paused = true)]
async fn only_a_write_that_may_be_saved_goes_on_without_its_client() {
    let fixture = Fixture::new(SAVING);
    let inner = Fake::new([]);
    for line in ["GET /state", "POST /state"] {
        drop(layer(inner.clone()).handle((fixture.call(line), Payload::default())));
    }
    let seen = inner.seen();
    assert!(Detached::of(&seen[0].call).is_none());
    assert!(
        Detached::of(&seen[1].call)
            .unwrap()
            .client_gone
            .is_cancelled()
    );
    assert_eq!(fixture.target.shared.detached.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_write_leaves_its_queue_once_it_is_answered() {
    let fixture = Fixture::new(SAVING);
    let inner = Fake::new([Ok(response(200, &[], Payload::default()))]);
    let answering = layer(inner.clone()).handle((fixture.call("POST /state"), Payload::default()));
    let is_queued = || fixture.target.queues.follow(|| "/state".into()).is_some();
    assert!(is_queued());
    assert_eq!(answering.await.unwrap().head.status, 200);
    assert!(!is_queued());
}
