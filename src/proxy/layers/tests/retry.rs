use super::prelude::*;
use crate::proxy::answer::Attempted;
use crate::proxy::layers::retry::layer;

const KEYS: &str = "deadline: 1s, retry: {backoff: {initial: 100ms, jitter: none}}";

fn attempted(fixture: &Fixture, result: Result<Judged, Failure>) -> Result<Attempted, Interrupted> {
    Ok(Attempted {
        endpoint: fixture.endpoint(),
        endpoint_id: 7,
        began: Instant::now(),
        result,
    })
}

#[tokio::test(start_paused = true)]
async fn it_backs_off_and_tells_the_next_attempt_of_the_earlier_ones() {
    let fixture = Fixture::new(KEYS);
    let results = [
        Err(Failure::stale()),
        Ok(transient(503, Payload::default(), false)),
        Ok(settled(200)),
    ];
    let inner = Fake::new(results.map(|result| attempted(&fixture, result)));
    let request = fixture.request("POST /");
    let answer = layer(inner.clone()).handle(request.clone()).await.unwrap();
    assert_eq!(
        (answer.response.head.status.as_u16(), answer.gave_up),
        (200, None)
    );
    assert_eq!(request.started.elapsed(), Duration::from_millis(300));
    let seen: Vec<_> = inner
        .seen()
        .iter()
        .map(|attempt| (attempt.earlier, attempt.avoid))
        .collect();
    assert_eq!(seen, [(0, None), (0, Some(7)), (1, Some(7))]);
    assert_eq!(
        fixture.events(),
        ["retrying not_sent", "Backoff", "retrying busy", "Backoff"]
    );
}

#[tokio::test(start_paused = true)]
async fn giving_up_returns_the_last_response_whole() {
    let fixture = Fixture::new(KEYS);
    let busy = attempted(
        &fixture,
        Ok(transient(
            503,
            arriving(&["try ", "later"], Then::Ends),
            false,
        )),
    );
    let inner = Fake::new([busy, Err(Interrupted::Unsent(Reason::NotReady))]);
    let answer = layer(inner).handle(fixture.request("GET /")).await.unwrap();
    assert_eq!(answer.gave_up, Some(Reason::Deadline));
    assert!(answer.response.body.is_complete());
    assert_eq!(text(answer.response.body).await.unwrap(), "try later");
}

#[tokio::test(start_paused = true)]
async fn a_write_that_may_have_run_is_not_sent_again() {
    let fixture = Fixture::new(KEYS);
    let inner = Fake::new([attempted(&fixture, Err(Failure::closed()))]);
    let problem = layer(inner.clone())
        .handle(fixture.request("POST /"))
        .await
        .err()
        .unwrap();
    assert_eq!(
        (problem.status.as_u16(), problem.gave_up, problem.in_doubt),
        (502, Some(Reason::NotIdempotent), true)
    );
    assert_eq!(inner.seen().len(), 1);
}
