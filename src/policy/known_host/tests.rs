use super::*;

fn clock() -> impl Fn(u64) -> Instant {
    let start = Instant::now();
    move |seconds| start + Duration::from_secs(seconds)
}

#[test]
fn a_verdict_expires_and_a_refusal_does_not() {
    let at = clock();
    let mut host = KnownHost::new(false);
    host.decide(Verdict::Read(1), at(0));
    assert_eq!(host.verdict(at(59)), Some(Verdict::Read(1)));
    assert_eq!(host.verdict(at(60)), None);
    assert_eq!(host.presumed_authority(Some(0)), Some(1));

    host.note_refusal();
    host.note_request();
    let refused = Some(Verdict::Tunnel(Unread::Refused));
    assert_eq!(host.verdict(at(1_000_000)), refused);
    assert_eq!(host.presumed_authority(Some(0)), None);
}

#[test]
fn a_claimed_host_that_was_tunnelled_is_not_presumed_readable() {
    let mut host = KnownHost::new(true);
    assert_eq!(host.presumed_authority(Some(0)), Some(0));
    host.decide(Verdict::Tunnel(Unread::ClientCertificate), clock()(0));
    host.doubt_verdict();
    assert_eq!(host.presumed_authority(Some(0)), None);
}

#[test]
fn a_request_on_another_connection_clears_a_suspected_refusal() {
    let mut host = KnownHost::new(false);
    host.suspect_refusal(0);
    host.note_request();
    assert!(!host.confirm_refusal());
    host.suspect_refusal(0);
    assert!(!host.confirm_refusal());
    host.suspect_refusal(1);
    assert!(host.confirm_refusal());
}

#[test]
fn only_the_kind_of_client_that_keeps_leaving_is_tunnelled_and_only_for_a_while() {
    let at = clock();
    let mut host = KnownHost::new(false);
    host.note_unused(7, false, 0, at(0));
    assert!(!host.is_refused_by(7, at(0)));
    host.note_use(7);
    host.note_unused(7, false, 0, at(1));
    assert!(!host.is_refused_by(7, at(1)));

    host.note_use(8);
    host.note_unused(7, false, 0, at(2));
    assert!(host.is_refused_by(7, at(61)));
    assert!(!host.is_refused_by(8, at(2)));
    assert!(!host.is_refused_by(7, at(62)));
    assert_eq!(host.verdict(at(2)), None);

    host.note_unused(8, true, 0, at(3));
    assert!(host.is_refused_by(8, at(1_000_000)));
}
