use super::*;

fn clock(start: Instant) -> impl Fn(u64) -> Instant {
    move |seconds| start + Duration::from_secs(seconds)
}

#[test]
fn requests_share_one_short_wait_until_the_host_is_forgotten() {
    let at = clock(Instant::now());
    let mut patience = Patience::new(false, true);
    for (asked, ends) in [(0, 3), (2, 3), (59, 3), (60, 63), (70, 63)] {
        assert_eq!(patience.host_limit(at(asked)), Some(at(ends)), "{asked}");
    }
    patience.note_answer();
    assert!(patience.is_full());
}

#[test]
fn an_outage_is_remembered_until_a_success_or_until_nobody_meets_it() {
    let at = clock(Instant::now());
    let mut patience = Patience::new(true, true);
    patience.note_give_up(Reason::NotReady, 0, true, || 0, at(0));
    patience.note_give_up(Reason::Deadline, 3, false, || 1, at(0));
    patience.note_give_up(Reason::Deadline, 3, false, || 2, at(0));
    patience.note_success(2);
    let repeats = [1, 2, 3].map(|digest| patience.is_repeat(digest, at(299)));
    assert_eq!(repeats, [true, false, false]);
    assert!(!patience.is_repeat(1, at(300)));
    for (asked, ends) in [(299, Some(299)), (598, Some(598)), (898, None)] {
        assert_eq!(patience.host_limit(at(asked)), ends.map(&at));
    }
    assert!(patience.is_full());
}

#[test]
fn a_server_remembers_no_outage() {
    let mut patience = Patience::new(true, false);
    patience.note_give_up(Reason::NotReady, 0, true, || 0, Instant::now());
    patience.note_give_up(Reason::Deadline, 3, false, || 1, Instant::now());
    assert!(patience.is_full());
}
