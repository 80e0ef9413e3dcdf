use tower::service_fn;

use super::prelude::*;
use crate::proxy::layers::save::layer;

#[tokio::test]
async fn a_write_is_on_disk_while_it_is_sent_and_stays_only_if_nobody_knows_that_it_failed() {
    for (status, has_left, stays) in [
        (200, false, false),
        (200, true, false),
        (500, false, false),
        (500, true, true),
    ] {
        let fixture = Arc::new(Fixture::new(SAVING));
        let (request, detached) = detached_write(&fixture);
        if has_left {
            detached.client_gone.cancel();
        }
        let shared = fixture.clone();
        let inner = service_fn(move |_| {
            assert!(shared.target.shared.store.list().unwrap()[0].in_flight);
            std::future::ready(Ok(shared.status(status)))
        });
        assert!(layer(inner).handle(request).await.is_ok());
        assert_eq!(
            fixture.target.shared.store.list().unwrap().len(),
            usize::from(stays),
            "{status} {has_left}"
        );
        assert_eq!(fixture.events() == ["undelivered"], stays);
    }
}

#[tokio::test]
async fn a_later_change_that_is_not_saved_marks_an_undelivered_write_as_replaced() {
    let fixture = Fixture::new(SAVING);
    let (request, detached) = detached_write(&fixture);
    detached.client_gone.cancel();
    let service = layer(Fake::new(
        [500, 200, 200].map(|status| Ok(fixture.status(status))),
    ));
    assert!(service.handle(request).await.is_ok());
    for (line, is_replaced) in [("DELETE /other", false), ("DELETE /state", true)] {
        assert!(service.handle(fixture.request(line)).await.is_ok());
        assert_eq!(
            fixture.target.shared.store.is_overtaken(&detached.id),
            is_replaced
        );
    }
}

#[tokio::test]
async fn a_request_that_turns_out_not_to_be_saved_holds_no_write_up() {
    let fixture = Fixture::new("");
    let (request, _first) = detached_write(&fixture);
    let mut unsaved = layer(Fake::new([])).handle(request).boxed();
    assert!((&mut unsaved).now_or_never().is_none());
    assert!(detached_write(&fixture).1.slot.may_go());
}
