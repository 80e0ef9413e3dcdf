use super::prelude::*;
use crate::proxy::layers::inspect::layer;

const RULES: &str = "retry: {transient_errors: 'not yet', rules: {name: first, response: {first_event: overloaded}}}";
const EVENTS: &[(&str, &str)] = &[("content-type", "text/event-stream")];

/// The result, and how long it took.
async fn inspect(
    line: &str,
    status: u16,
    fields: &[(&str, &str)],
    body: Payload,
) -> (Result<Judged, Failure>, Duration) {
    let fixture = Fixture::new(RULES);
    let began = Instant::now();
    let inner = Fake::new([Ok(response(status, fields, body))]);
    let result = layer(inner)
        .handle(fixture.dispatch(fixture.request(line)))
        .await;
    (result, began.elapsed())
}

#[tokio::test(start_paused = true)]
async fn a_body_that_has_been_searched_is_still_passed_on_whole() {
    let (result, _) = inspect(
        "GET /",
        400,
        &[],
        arriving(&["it is not ", "yet ready"], Then::Ends),
    )
    .await;
    let judged = result.unwrap();
    assert_eq!(&**judged.judgement.rule().unwrap(), "transient_errors[0]");
    assert_eq!(
        text(judged.response.body).await.unwrap(),
        "it is not yet ready"
    );
}

#[tokio::test(start_paused = true)]
async fn only_the_first_event_of_a_stream_is_waited_for() {
    for (chunks, matches) in [
        ([": hi\n\ndata: over", "loaded\n\n"], true),
        (["data: fine\n\n", "data: overloaded\n\n"], false),
    ] {
        let (result, took) = inspect("GET /", 200, EVENTS, arriving(&chunks, Then::Hangs)).await;
        assert_eq!(
            (result.unwrap().judgement.rule().is_some(), took),
            (matches, Duration::ZERO)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_head_waits_briefly_for_its_body_if_the_request_may_be_resent() {
    for (line, wait) in [("GET /", 250), ("POST /", 0)] {
        let (result, took) = inspect(line, 200, &[], arriving(&[], Then::Hangs)).await;
        assert_eq!((result.is_ok(), took), (true, Duration::from_millis(wait)));
    }
    let (result, _) = inspect("GET /", 200, &[], arriving(&[], Then::Breaks)).await;
    assert!(result.err().unwrap().may_have_run());
}
