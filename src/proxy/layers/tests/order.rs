use super::prelude::*;
use crate::proxy::layers::order::layer;

#[tokio::test(start_paused = true)]
async fn a_request_waits_for_the_saved_writes_to_its_own_path() {
    let fixture = Fixture::new(SAVING);
    let (_, write) = detached_write(&fixture);
    let service = layer(Fake::new([
        Ok(fixture.status(200)),
        Ok(fixture.status(200)),
    ]));
    assert!(
        service
            .handle(fixture.request("GET /other"))
            .now_or_never()
            .is_some()
    );
    let mut read = service.handle(fixture.request("GET /state")).boxed();
    assert!((&mut read).now_or_never().is_none());
    write.slot.leave();
    assert!(read.await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn the_wait_ends_at_the_deadline_with_nothing_sent() {
    let fixture = Fixture::new(SAVING);
    let _first = detached_write(&fixture);
    let (second, _) = detached_write(&fixture);
    let inner = Fake::new([]);
    let problem = layer(inner.clone())
        .handle(second.clone())
        .await
        .err()
        .unwrap();
    assert_eq!(
        (problem.status.as_u16(), problem.gave_up),
        (503, Some(Reason::Deadline))
    );
    assert_eq!(Instant::now(), second.deadline());
    assert!(inner.seen().is_empty());
}
