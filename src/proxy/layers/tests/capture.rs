use parking_lot::Mutex;

use super::prelude::*;
use crate::learn::MAX_BODY;
use crate::proxy::layers::capture::layer;
use crate::telemetry::{Event, RequestEvent, Subscriber};

/// The length of each body that was copied, and whether that was all of it.
#[derive(Default)]
struct Copies(Mutex<Vec<(usize, bool)>>);

impl Subscriber for Copies {
    fn on(&self, event: Event<'_>) {
        if let Event::Request(_, RequestEvent::Copied(exchange)) = event {
            self.0.lock().push((exchange.body.len(), exchange.is_whole));
        }
    }

    fn wants_every_exchange(&self) -> bool {
        true
    }
}

#[tokio::test(start_paused = true)]
async fn the_start_of_an_error_is_copied_once_and_all_of_it_passes() {
    let full = "x".repeat(MAX_BODY);
    let cases = [
        (200, Payload::whole("fine"), Some(4), (0, false)),
        (400, Payload::whole("busy"), Some(4), (4, true)),
        (400, arriving(&["bu", "sy"], Then::Ends), Some(4), (4, true)),
        (400, arriving(&["bu"], Then::Breaks), None, (2, false)),
        (400, arriving(&["bu"], Then::Hangs), None, (2, false)),
        (
            400,
            arriving(&[&full, "y"], Then::Ends),
            Some(MAX_BODY + 1),
            (MAX_BODY, false),
        ),
    ];
    for (status, body, passed, copied) in cases {
        let copies = Arc::new(Copies::default());
        let fixture = Fixture::watched_by(copies.clone());
        let inner = Fake::new([Ok(fixture.answer(status, &[], body))]);
        let answer = layer(inner).handle(fixture.request("GET /")).await.unwrap();
        let read = text(answer.response.body).now_or_never();
        assert_eq!(read.and_then(Result::ok).map(|text| text.len()), passed);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(*copies.0.lock(), [copied]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_is_still_read_when_its_client_leaves_at_the_head() {
    let copies = Arc::new(Copies::default());
    let fixture = Fixture::watched_by(copies.clone());
    let body = arriving(&["bu", "sy"], Then::Ends);
    let inner = Fake::new([Ok(fixture.answer(409, &[], body))]);
    drop(layer(inner).handle(fixture.request("POST /")).await);
    let deliveries = &fixture.target.shared.detached;
    deliveries.close();
    deliveries.wait().await;
    assert_eq!(*copies.0.lock(), [(4, true)]);
}
