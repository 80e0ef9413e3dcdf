use super::*;
use crate::harness::eventually;
use crate::retries::failing_once;

#[test]
fn a_dead_path_does_not_use_up_the_retries_of_another() {
    let upstream = Upstream::start(|request, _| {
        Reply::new(if request.target == "/up" { 200 } else { 503 }, "")
    });
    let abide = Abide::proxy(&upstream.url(), QUICK);
    let _dead: Vec<_> = (0..200)
        .map(|id| abide.begin("GET", &format!("/dead/{id}"), ""))
        .collect();
    abide.await_waiting(200);
    // Behind those 200, at four a second, each of these would wait most of a minute.
    for id in 0..30 {
        let target = format!("/flaky/{id}");
        let _waiting = abide.begin("GET", &target, "");
        eventually("it is retried", || {
            upstream
                .seen()
                .iter()
                .filter(|own| own.target == target)
                .count()
                > 1
        });
        assert_eq!(abide.get("/up").status, 200);
        if id == 0 {
            assert!(upstream.count("/dead") < 400, "{}", upstream.count("/dead"));
        }
    }
}

#[test]
fn a_crowd_that_one_retry_cures_is_all_cured() {
    let upstream = failing_once(|_| Reply::new(503, ""));
    let abide = Abide::proxy(&upstream.url(), QUICK);
    let crowd: Vec<_> = (0..400)
        .map(|id| abide.begin("GET", &format!("/item/{id}"), ""))
        .collect();
    for mut client in crowd {
        assert_eq!(client.read().unwrap().status, 200);
    }
    assert_eq!(upstream.count("/"), 800);
}

#[test]
fn a_request_whose_retry_cannot_come_in_time_gets_its_error_at_once() {
    let upstream = Upstream::start(|_, _| Reply::new(503, "down"));
    let keys =
        "deadline: 10m\nretry: {backoff: {initial: 1ms}, budget: {burst: 2, per_second: 0.001}}";
    let response = Abide::proxy(&upstream.url(), keys).get("/");
    assert_eq!(
        (&*response.text(), response.gave_up(), response.attempts()),
        ("down", Some("budget"), Some(3))
    );
}
