//! Seeded property tests of the policy, on a made-up clock.

use std::time::{Duration, Instant, UNIX_EPOCH};

use http::StatusCode;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::backoff::{Backoff, Jitter};
use super::budget::{Bucket, Rate};

use super::delay::{self, Format};
use super::host::HostPattern;
use super::matcher::{Content, Opening, ResponseMatcher, ResponseView, Sample};
use super::pattern::{self, Pattern};
use super::readiness::{self, Health, Round, State, Thresholds};

use super::template::{Place, Template, Value};
use crate::message::Fields;

fn millis(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(Duration::from_millis)
}

prop_compose! {
    fn backoff()(
        initial in millis(1..2_000),
        max in millis(1..10_000),
        multiplier in 1.0..50.0,
        jitter in prop::sample::select(vec![Jitter::Equal, Jitter::Full, Jitter::None]),
    ) -> Backoff {
        Backoff { initial, max, multiplier, jitter }
    }
}

fn round() -> impl Strategy<Value = Round> {
    prop_oneof![3 => Just(Round::Passed), 1 => Just(Round::Failed), 1 => Just(Round::Blocking)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 512,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_delay_is_above_the_cap(backoff in backoff(), failures in prop_oneof![0..300u32, any::<u32>()], chance in 0.0..=1.0) {
        prop_assert!(backoff.delay(failures, chance) <= backoff.max);
    }

    #[test]
    fn delays_never_shrink(backoff in backoff(), failures in 1..300u32) {
        prop_assert!(backoff.delay(failures, 1.0) <= backoff.delay(failures + 1, 1.0));
    }

    #[test]
    fn the_budget_never_outruns_its_rate(burst in 1..50u32, per_second in 0.5..100.0, gaps in prop::collection::vec(millis(0..50), 1..300)) {
        let (rate, start) = (Rate { burst, per_second }, Instant::now());
        let (mut bucket, mut elapsed, mut granted) = (Bucket::default(), Duration::ZERO, 0.0);
        for gap in gaps {
            elapsed += gap;
            if let Err(wait) = bucket.take(rate, start + elapsed) {
                elapsed += wait + Duration::from_micros(1);
                prop_assert!(bucket.take(rate, start + elapsed).is_ok());
            }
            granted += 1.0;
            prop_assert!(granted <= f64::from(burst) + per_second * elapsed.as_secs_f64() + 1e-6);
        }
    }

    /// `None` stands for a failure seen in traffic.
    #[test]
    fn an_endpoint_moves_only_on_consecutive_rounds(
        passes in 1..5u32,
        failures in 1..4u32,
        events in prop::collection::vec(prop::option::weighted(0.9, round()), 0..60),
    ) {
        let mut health = Health::WAITING;
        for (index, event) in events.iter().enumerate() {
            let before = health.state;
            health = event.map_or(health.distrusted(), |round| health.after(round, Thresholds { passes, failures }));
            let past = || events[..=index].iter().rev();
            let passed = past().take_while(|event| **event == Some(Round::Passed)).count() as u32;
            let failed = past().flatten().take_while(|round| **round != Round::Passed).count() as u32;
            let blocking = past().flatten().take_while(|round| **round == Round::Blocking).count() as u32;
            let stays = before == State::Ready && event.is_some() && failed < failures;
            prop_assert_eq!(health.state == State::Ready, passed >= passes || stays);
            prop_assert_eq!(health.state == State::Blocked, blocking >= failures);
        }
    }

    #[test]
    fn the_gate_never_opens_below_the_quorum(
        states in prop::collection::vec(prop::sample::select(vec![State::Ready, State::Waiting, State::Blocked]), 1..7),
        quorum in 1..7usize,
        paused in prop::bool::weighted(0.2),
    ) {
        let count = |wanted| states.iter().filter(|state| **state == wanted).count();
        let state = readiness::overall(states.iter().copied(), quorum, paused);
        prop_assert_eq!(state == State::Ready, !paused && count(State::Ready) >= quorum);
        prop_assert_eq!(state == State::Blocked, !paused && states.len() - count(State::Blocked) < quorum);
    }

    #[test]
    fn a_shortcut_never_changes_a_match(source in r"\^?(a|b|/|\\\.|\.|\?|\*|\||\{0\}|\(\?i\)){0,6}", text in "[abA/.]{0,4}") {
        for checked in [Pattern::search(&source), Pattern::whole(&source)].into_iter().flat_map(Pattern::checked) {
            prop_assert_eq!(checked.regex().is_match(text.as_bytes()), pattern::any(&[checked], text.as_bytes()));
        }
    }

    #[test]
    fn a_value_never_escapes_its_place(value in prop::collection::vec(any::<u8>(), 1..20), text in ".{0,20}") {
        let fill = |source: &str, place, value: &[u8]| {
            Template::parse(source).unwrap().fill(place, &|_| Ok(Value::Plain(value.to_vec())))
        };
        if let Ok(url) = fill("{{id}}", Place::Url, &value) {
            prop_assert!(url.iter().all(|byte| byte.is_ascii_graphic() && !b"/?#\\".contains(byte)));
        }
        let regex = String::from_utf8(fill("{{id}}", Place::Regex, &value).unwrap()).unwrap();
        prop_assert!(Pattern::whole(&regex).regex().is_match(&value));
        let json = fill(r#""{{id}}""#, Place::Quoted, text.as_bytes()).unwrap();
        prop_assert_eq!(serde_json::from_slice::<String>(&json).unwrap(), text);
    }
}

#[test]
fn delays_are_read_in_every_format_or_not_at_all() {
    let now = UNIX_EPOCH + Duration::from_secs(784_111_770);
    for (text, format, expected) in [
        ("0", Format::Seconds, Some(0)),
        ("0.503", Format::Seconds, Some(503)),
        ("-1", Format::Seconds, None),
        ("inf", Format::Seconds, None),
        ("NaN", Format::Seconds, None),
        ("", Format::Seconds, None),
        ("250", Format::Milliseconds, Some(250)),
        ("1m0s", Format::Duration, Some(60_000)),
        ("1.5s.", Format::Duration, Some(1_500)),
        ("200ms.\"}", Format::Duration, Some(200)),
        ("14 seconds", Format::Duration, Some(14_000)),
        ("1M", Format::Duration, None),
        ("5", Format::Duration, None),
        ("784111777", Format::Epoch, Some(7_000)),
        ("1", Format::Epoch, Some(0)),
        ("Sun, 06 Nov 1994 08:49:37 GMT", Format::Date, Some(7_000)),
        ("Sunday, 06-Nov-94 08:49:37 GMT", Format::Date, Some(7_000)),
        ("Sun Nov  6 08:49:37 1994", Format::Date, Some(7_000)),
        ("1994-11-06T09:49:37+01:00", Format::Date, Some(7_000)),
        ("Sat, 05 Nov 1994 08:49:37 GMT", Format::Date, Some(0)),
    ] {
        assert_eq!(
            delay::parse(text, format, now).map(|delay| delay.as_millis()),
            expected,
            "{text}"
        );
    }
    assert_eq!(
        delay::parse(&"9".repeat(400), Format::Seconds, now),
        Some(Duration::MAX)
    );
}

#[test]
fn absence_cannot_be_proved_from_part_of_a_body() {
    let forbidden = ResponseMatcher {
        body: vec![Pattern::search("fatal")],
        ..ResponseMatcher::default()
    };
    let matcher = ResponseMatcher {
        not: vec![forbidden],
        ..ResponseMatcher::default()
    };
    let judge = |text: &'static str, complete| {
        let sample = Sample::new(text.into(), complete);
        matcher.matches(&ResponseView {
            status: StatusCode::OK,
            reason: b"",
            headers: &Fields::default(),
            opening: Opening::Plain,
            body: Content::Read(&sample),
        })
    };
    assert_eq!(judge("busy", true), Some(true));
    assert_eq!(judge("busy", false), None);
    assert_eq!(judge("fatal", false), Some(false));
}

#[test]
fn a_star_stands_for_one_or_more_labels() {
    for (pattern, host, expected) in [
        ("*.amazonaws.com", "s3.amazonaws.com", true),
        ("*.amazonaws.com", "B.s3.us-east-1.AmazonAWS.com.", true),
        ("*.amazonaws.com", "amazonaws.com", false),
        ("*.amazonaws.com", "notamazonaws.com", false),
        ("*.amazonaws.com", "s3.amazonaws.com.example.test", false),
        (
            "s3.*.amazonaws.com",
            "s3.dualstack.eu-west-1.amazonaws.com",
            true,
        ),
        ("api.example.test:8443", "api.example.test", false),
        ("::1", "[::1]", true),
    ] {
        assert_eq!(
            pattern.parse::<HostPattern>().unwrap().matches(host, 443),
            expected,
            "{pattern} on {host}"
        );
    }
}
