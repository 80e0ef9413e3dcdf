use super::prelude::*;
use crate::proxy::layers::attempt::layer;

#[tokio::test]
async fn a_connection_that_the_gate_will_wait_for_is_no_attempt() {
    let fixture = Fixture::new("");
    let request = fixture.request("GET /");
    let service = layer(Fake::new([
        Err(Failure::new(FailureKind::Connect, "refused")),
        Ok(settled(200)),
    ]));
    for attempts in [0, 1] {
        assert!(
            service
                .handle(fixture.dispatch(request.clone()))
                .await
                .is_ok()
        );
        assert_eq!(request.call.tally.lock().counts.attempts, attempts);
    }
    assert_eq!(fixture.events(), ["attempted refused", "attempted 200"]);
}

#[tokio::test]
async fn a_shutdown_leaves_a_request_in_doubt_only_if_it_has_gone_out() {
    for has_gone_out in [false, true] {
        let fixture = Fixture::new("");
        let request = fixture.request("POST /");
        let mut attempt = layer(Fake::new([]))
            .handle(fixture.dispatch(request.clone()))
            .boxed();
        assert!((&mut attempt).now_or_never().is_none());
        if has_gone_out {
            request.upload.replay();
        }
        fixture.target.shared.grace_over.cancel();
        match attempt.await {
            Err(Interrupted::Abandoned(failure, Reason::Shutdown)) => {
                assert!(has_gone_out && failure.may_have_run())
            }
            other => assert!(
                !has_gone_out && matches!(other, Err(Interrupted::Unsent(Reason::Shutdown)))
            ),
        }
    }
}
