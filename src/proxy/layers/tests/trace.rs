use super::prelude::*;
use crate::config::{Flags, Purpose, Source};
use crate::proxy::layers::trace::layer;

#[tokio::test(start_paused = true)]
async fn a_call_is_traced_only_while_tracing_is_on() {
    let source = Source {
        file: None,
        flags: Flags {
            upstream: vec!["http://127.0.0.1:9".into()],
            tracing: Some("http://127.0.0.1:4318".into()),
            ..Flags::default()
        },
        purpose: Purpose::Private,
    };
    let tracing = source.load(&mut Default::default()).unwrap().tracing;
    let fixture = Fixture::new("");
    let traces = &fixture.target.shared.traces;
    let inner = Fake::new([]);

    for setting in [None, tracing.as_ref(), None] {
        traces.configure(setting);
        drop(layer(inner.clone()).handle((fixture.call("GET /"), Payload::default())));
    }

    let seen = inner.seen();
    let traced: Vec<bool> = seen
        .iter()
        .map(|(call, _)| call.trace().is_some())
        .collect();
    assert_eq!(traced, [false, true, false]);
    assert!(traces.queue.take().is_empty());
    drop(seen);
    assert_eq!(traces.queue.take().len(), 1);
}
