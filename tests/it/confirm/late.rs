//! A write that is answered after its deadline, and how an unconfirmed one is reported.

use std::thread;
use std::time::Duration;

use super::{confirming, counted, is_probe, probes, writes};
use crate::harness::{Reply, Upstream};

#[test]
fn a_write_that_is_answered_after_the_deadline_is_still_probed() {
    for (probed, status, counts) in [(200, 201, [1.0, 0.0]), (404, 504, [0.0, 1.0])] {
        let upstream = Upstream::start(move |request, _| {
            if is_probe(request) {
                return Reply::new(probed, "");
            }
            thread::sleep(Duration::from_millis(1200));
            Reply::new(201, "")
        });
        let confirm = "passes: 1, unconfirmed: fail, probe: {path: /a}";
        let abide = confirming(&upstream.url(), "1s", confirm);
        let response = abide.post("/things", "spec");
        assert!(!probes(&upstream).is_empty(), "{}", response.text());
        assert_eq!((response.status, writes(&upstream)), (status, 1));
        assert_eq!(counted(&abide), counts);
    }
}

#[test]
fn an_unconfirmed_write_is_logged_with_its_own_status_whatever_that_is() {
    for status in [400, 404, 409] {
        let upstream = Upstream::start(move |request, _| {
            Reply::new(if is_probe(request) { 404 } else { status }, "")
        });
        let confirm = "when: {status: 4xx}, probe: {path: /a}";
        let abide = confirming(&upstream.url(), "100ms", confirm);
        let response = abide.post("/things", "spec");
        assert_eq!(response.status, status);
        assert_eq!(response.gave_up(), Some("unconfirmed"));
        let line = abide.await_log("unconfirmed");
        assert!(line.contains("/things"), "{line}");
        assert!(line.contains(&format!(r#""status":{status}"#)), "{line}");
        let cancelled = abide.metric("abide_requests_total", &[r#"outcome="cancelled""#]);
        assert_eq!(cancelled, 0.0);
    }
}
