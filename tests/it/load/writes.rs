//! The two rules that hold for the resend of any write.

use super::*;
use crate::harness::rig::{Rig, TRANSPORTS};

#[test]
fn a_4xx_to_the_repeat_of_a_write_that_may_have_run_never_hides_the_first_failure() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, QUICK);
        for (method, first, expected) in [
            ("PUT", Some(502), (502, Some("in_doubt"))),
            ("DELETE", None, (502, Some("in_doubt"))),
            ("PUT", Some(429), (404, None)),
            ("GET", Some(502), (404, None)),
        ] {
            let mut client = rig.begin(method, "/thing", &[], "");
            match first {
                Some(status) => _ = rig.origin.next().answer(status, "first"),
                None => rig.origin.next().reset(),
            }
            rig.origin.next().answer(404, "gone");
            let response = client.read();
            assert_eq!(
                (response.status, response.gave_up()),
                expected,
                "{method} {first:?}"
            );
            if first == Some(502) && method == "PUT" {
                assert_eq!(response.text(), "first");
            }
        }
    }
}

#[test]
fn a_write_is_not_resent_over_a_later_one_but_beside_another_part_of_an_upload() {
    for transport in TRANSPORTS {
        let rig = Rig::start(transport, QUICK);
        let s3: &[&str] = &["X-Amz-Date: 20270101T000000Z"];
        for (old, new, headers, is_resent) in [
            ("PUT /a?signature=1", "PUT /a?signature=2", &[][..], false),
            ("PUT /a?refresh", "PUT /a", &[], false),
            ("DELETE /a", "POST /a", &[], false),
            ("PUT /a?partNumber=1", "PUT /a?partNumber=2", &[], true),
            ("PUT /a?tagging", "PUT /a?acl", s3, true),
            ("PUT /a", "PUT /b", &[], true),
            ("POST /a", "POST /a", &[], true),
        ] {
            let begin = |line: &str, body| {
                let (method, target) = line.split_once(' ').unwrap();
                rig.begin(method, target, headers, body)
            };
            let mut earlier = begin(old, "old");
            let first_attempt = rig.origin.next();
            let mut later = begin(new, "new");
            rig.origin.next().answer(200, "");
            assert_eq!(later.read().status, 200);
            first_attempt.answer(429, "");
            if is_resent {
                rig.origin.next().answer(200, "");
            }
            let response = earlier.read();
            let expected = if is_resent {
                (200, None)
            } else {
                (429, Some("superseded"))
            };
            assert_eq!((response.status, response.gave_up()), expected, "{old}");
        }
    }
}
