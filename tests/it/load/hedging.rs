use super::*;
use crate::harness::eventually;
use crate::harness::rig::{Rig, TRANSPORTS};

#[test]
fn a_slow_read_is_sent_once_more_and_the_first_good_answer_wins() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, "hedge: 20ms");
        for (loser_fails, winner) in [(false, 1), (false, 0), (true, 0), (true, 1)] {
            let mut client = rig.get("/");
            let mut attempts = vec![rig.origin.next(), rig.origin.next()];
            let winner = attempts.remove(winner);
            if loser_fails {
                attempts.remove(0).answer(503, "loser");
            }
            winner.answer(200, "winner");
            let response = client.read();
            assert_eq!((response.status, &*response.text()), (200, "winner"));
        }
    }
}

#[test]
fn a_write_is_never_hedged_and_nor_is_a_read_beyond_the_budget() {
    let upstream = Upstream::start(|request, _| match &*request.target {
        "/quick" => Reply::new(200, ""),
        _ => Reply::hang(),
    });
    let keys = "routes: {request: {path: slow}, hedge: 1ms}\nretry: {budget: {burst: 1, per_second: 0.001}}";
    let abide = Abide::proxy(&upstream.url(), keys);
    let mut clients = vec![
        abide.begin("PUT", "/slow-write", "x"),
        abide.begin("GET", "/other", ""),
    ];
    clients.push(abide.begin("GET", "/slow-read", ""));
    eventually("the read is hedged", || upstream.count("/slow-read") == 2);
    clients.push(abide.begin("GET", "/slow-later", ""));
    eventually("all are sent", || upstream.count("/") >= 5);
    for _ in 0..20 {
        abide.get("/quick");
    }
    assert_eq!(upstream.count("/") - upstream.count("/quick"), 5);
}

#[test]
fn hedges_and_their_wins_are_counted() {
    let upstream = Upstream::start(|_, earlier| {
        if earlier == 0 {
            Reply::hang()
        } else {
            Reply::new(200, "")
        }
    });
    let abide = Abide::proxy(&upstream.url(), "hedge: 300ms");
    assert_eq!(abide.get("/").status, 200);
    assert_eq!(abide.metric("abide_hedges_total", &[]), 1.0);
}
