use super::prelude::*;
use crate::proxy::layers::observe::layer;

#[tokio::test]
async fn every_request_ends_exactly_once() {
    let fixture = Fixture::new("");
    let results = [
        Ok(fixture.status(400)),
        Err(Problem::shutting_down()),
        Err(Problem::client_left("the upload broke off")),
    ];
    let service = layer(Fake::new(results));
    // The fourth is never answered, and is dropped.
    for _ in 0..4 {
        service
            .handle(fixture.incoming("GET /", Payload::default()))
            .now_or_never();
    }
    assert_eq!(
        fixture.events(),
        ["direct", "gave_up", "cancelled", "cancelled"]
    );
}

#[tokio::test]
async fn a_body_that_breaks_off_is_reported() {
    let fixture = Fixture::new("");
    let inner = Fake::new([Ok(fixture.answer(
        200,
        &[],
        arriving(&["half"], Then::Breaks),
    ))]);
    let answer = layer(inner)
        .handle(fixture.incoming("GET /", Payload::default()))
        .await
        .unwrap();
    assert!(text(answer.response.body).await.is_err());
    assert_eq!(fixture.events(), ["direct", "broke off"]);
}
