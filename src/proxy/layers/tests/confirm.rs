use super::prelude::*;
use crate::proxy::layers::confirm::layer;

const ROUTE: &str =
    "deadline: 1h, routes: [{confirm: {interval: 1ms, probe: {path: '/things/{{json:$.id}}'}}}]";

#[tokio::test]
async fn a_write_is_answered_after_enough_passes_in_a_row_and_is_sent_once() {
    let (url, heads) = server(&[200, 404, 200, 200]).await;
    let fixture = Fixture::at(&url, ROUTE);
    let inner = Fake::new([Ok(fixture.answer(201, &[], Payload::whole(r#"{"id": 7}"#)))]);
    let answer = layer(inner.clone())
        .handle(fixture.request("POST /things"))
        .await
        .unwrap();
    assert_eq!(answer.gave_up, None);
    assert_eq!(text(answer.response.body).await.unwrap(), r#"{"id": 7}"#);
    assert_eq!(
        heads
            .lock()
            .iter()
            .filter(|head| head.starts_with("GET /things/7 "))
            .count(),
        4
    );
    assert_eq!(inner.seen().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_refused_write_is_not_probed_and_one_that_cannot_be_is_unconfirmed() {
    let fixture = Fixture::new(ROUTE);
    for (status, gave_up) in [(400, None), (201, Some(Reason::Unconfirmed))] {
        let answer = layer(Fake::new([Ok(fixture.status(status))]))
            .handle(fixture.request("POST /things"))
            .await;
        assert_eq!(answer.unwrap().gave_up, gave_up);
    }
}
