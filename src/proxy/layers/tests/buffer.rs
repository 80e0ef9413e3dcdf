use super::prelude::*;
use crate::proxy::layers::buffer::layer;

#[tokio::test(start_paused = true)]
async fn a_body_is_kept_for_every_attempt_and_can_choose_its_route() {
    let fixture = Fixture::new("routes: [{request: {body: Describe}, idempotent: true}]");
    let inner = Fake::new([Ok(fixture.status(200))]);
    let incoming = fixture.incoming("POST /", arriving(&["Desc", "ribe"], Then::Ends));
    assert!(layer(inner.clone()).handle(incoming).await.is_ok());
    let request = inner.seen().remove(0);
    assert!(request.plan.terms.idempotent);
    for _ in 0..2 {
        assert_eq!(text(request.upload.replay()).await.unwrap(), "Describe");
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_does_not_arrive_whole_goes_no_further() {
    let fixture = Fixture::new("");
    let inner = Fake::new([]);
    for (then, status) in [(Then::Breaks, 400), (Then::Hangs, 408)] {
        let result = layer(inner.clone())
            .handle(fixture.incoming("POST /", arriving(&["half"], then)))
            .await;
        assert_eq!(result.err().unwrap().status, status);
    }
    assert!(inner.seen().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_streamed_body_is_not_waited_for() {
    let fixture = Fixture::new("routes: [{stream: true}]");
    let incoming = fixture.incoming("POST /", arriving(&[], Then::Hangs));
    assert!(
        layer(Fake::new([Ok(fixture.status(200))]))
            .handle(incoming)
            .now_or_never()
            .is_some()
    );
}
