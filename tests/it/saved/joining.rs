//! A client's resend of a write that is still being delivered.

use super::{KEYS, listed};
use crate::harness::eventually;
use crate::harness::rig::{HTTP1, HTTP2, Rig};

#[test]
fn a_resend_with_the_same_key_gets_the_answer_to_the_first_send() {
    let large = "x".repeat(1 << 20);
    for (transport, key, answer) in [
        (HTTP1, "idempotency-key: 1", "made"),
        (HTTP2.tls(), "amz-sdk-invocation-id: 1", "made"),
        (HTTP1.tls().forward(), "idempotency-key: 1", &*large),
    ] {
        let rig = Rig::start(transport, KEYS);
        let first = rig.begin("POST", "/state/a", &[key], "state");
        let delivery = rig.origin.next();
        drop(first);
        let mut resend = rig.begin("POST", "/state/a", &[key], "state");
        rig.abide.await_log("the same write is being delivered");
        let read = std::thread::scope(|scope| {
            scope.spawn(|| delivery.answer(201, answer));
            resend.read()
        });
        assert_eq!((read.status, &*read.text()), (201, answer));
        assert!(rig.origin.try_next().is_none());
        eventually("it is removed", || {
            listed(&rig.abide.sandbox, "id").is_empty()
        });
    }
}

#[test]
fn both_clients_are_told_of_a_refusal_and_nothing_stays() {
    let rig = Rig::start(HTTP1, KEYS);
    let send = || rig.begin("POST", "/state/a", &["idempotency-key: 1"], "state");
    let (first, delivery) = (send(), rig.origin.next());
    let resend = send();
    rig.abide.await_log("the same write is being delivered");
    delivery.answer(403, "denied");
    for mut client in [first, resend] {
        assert_eq!(client.read().text(), "denied");
    }
    assert!(listed(&rig.abide.sandbox, "id").is_empty());
}

#[test]
fn a_write_that_differs_in_anything_or_has_no_key_is_sent_too() {
    let (key, caller) = ("idempotency-key: 1", "authorization: Bearer ann");
    for (first, target, headers, body) in [
        (&[key, caller][..], "/state/a", &[key, caller][..], "other"),
        (&[key, caller], "/state/a?b", &[key, caller], "state"),
        (
            &[key, caller],
            "/state/a",
            &["idempotency-key: 2", caller],
            "state",
        ),
        (
            &[key, caller],
            "/state/a",
            &[key, "authorization: Bearer bob"],
            "state",
        ),
        (&[caller], "/state/a", &[caller], "state"),
    ] {
        let rig = Rig::start(HTTP1, KEYS);
        let _first = rig.begin("POST", "/state/a", first, "state");
        let delivery = rig.origin.next();
        let mut second = rig.begin("POST", target, headers, body);
        rig.abide.await_log("behind a saved write");
        delivery.answer(201, "first");
        rig.origin.next().answer(201, "second");
        assert_eq!(second.read().text(), "second");
    }
}
