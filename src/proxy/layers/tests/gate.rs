use super::prelude::*;
use crate::policy::readiness::State;
use crate::proxy::layers::gate::layer;

#[tokio::test(start_paused = true)]
async fn an_attempt_is_held_until_the_gate_opens_or_its_deadline_comes() {
    let fixture = Fixture::new("routes: [{request: {path: health}, gate: false}]");
    let gate = &fixture.target.gate;
    gate.set_pause(Some("paused".into()));
    let service = layer(Fake::new([Ok(Ok(settled(200))), Ok(Ok(settled(200)))]));
    assert!(
        service
            .handle(fixture.attempt("GET /health"))
            .now_or_never()
            .is_some()
    );
    assert!(matches!(
        service.handle(fixture.attempt("GET /")).await,
        Err(Interrupted::Unsent(Reason::NotReady))
    ));

    let mut held = service.handle(fixture.attempt("GET /")).boxed();
    assert!((&mut held).now_or_never().is_none());
    gate.set_pause(None);
    assert!(held.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_is_dropped_gives_its_permit_back() {
    let fixture = Fixture::new("max_concurrent: 1");
    let inner = Fake::new([]);
    let mut first = layer(inner.clone())
        .handle(fixture.attempt("GET /"))
        .boxed();
    let mut second = layer(inner.clone())
        .handle(fixture.attempt("GET /"))
        .boxed();
    assert!((&mut first).now_or_never().is_none() && (&mut second).now_or_never().is_none());
    assert_eq!(
        (inner.seen().len(), fixture.events()),
        (1, vec!["Queued".to_owned()])
    );
    drop(first);
    assert!((&mut second).now_or_never().is_none());
    assert_eq!(inner.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn only_a_hold_or_a_failure_to_connect_closes_the_gate() {
    for (result, state) in [
        (Ok(transient(503, Payload::default(), false)), State::Ready),
        (Err(Failure::timeout()), State::Ready),
        (Ok(transient(503, Payload::default(), true)), State::Waiting),
        (
            Err(Failure::new(FailureKind::Connect, "refused")),
            State::Waiting,
        ),
    ] {
        let fixture = Fixture::new("");
        assert!(
            layer(Fake::new([Ok(result)]))
                .handle(fixture.attempt("GET /"))
                .await
                .is_ok()
        );
        assert_eq!(fixture.target.gate.state(), state);
    }
}
