//! `stable_for`, `give_up_after` and a preset's probes, on a made-up clock.

use std::time::{Duration, Instant};

use super::{Action, Evidence, GateState, Listing, ProbeResult, Rank, Settings, Wish};
use crate::policy::backoff::{Backoff, Jitter};
use crate::policy::readiness::{Round, State, Thresholds};

pub(super) const UNPROBED: Settings = Settings {
    has_probes: false,
    has_hold_rules: true,
    thresholds: Thresholds {
        passes: 2,
        failures: 2,
    },
    stable_for: Duration::ZERO,
    give_up_after: None,
    quorum: 1,
    max_concurrent: usize::MAX,
    rate: None,
    backoff: Backoff {
        initial: Duration::from_secs(1),
        max: Duration::from_secs(1),
        multiplier: 1.0,
        jitter: Jitter::None,
    },
};

const GIVING_UP: Settings = Settings {
    give_up_after: Some(Duration::from_secs(60)),
    ..UNPROBED
};

/// A gate with one endpoint. Times are seconds from its start.
struct Rig {
    gate: GateState<(), ()>,
    settings: Settings,
    id: u64,
    start: Instant,
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let mut gate = GateState::new(settings);
        gate.configure(settings, vec![(Listing::default(), None)]);
        let start = Instant::now();
        gate.advance(start);
        Self {
            id: gate.endpoints()[0].id,
            gate,
            settings,
            start,
        }
    }

    fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    fn advance(&mut self, second: u64) -> Vec<Action<(), ()>> {
        self.gate.advance(self.at(second))
    }

    /// A request passes the open gate, and shows this.
    fn meet(&mut self, second: u64, evidence: Evidence) {
        let now = self.at(second);
        let grant = self.gate.try_grant(Wish::default(), || now).unwrap();
        self.gate.give_back(&grant, evidence, || (now, 0.0));
        self.advance(second);
    }

    fn outage(&mut self, second: u64) {
        self.meet(second, Evidence::Unreachable("refused".into()));
    }

    fn arrive(&mut self, second: u64) -> Vec<Action<(), ()>> {
        let arrived = self.at(second);
        self.gate
            .enqueue(Rank { holds: 0, arrived }, Wish::default(), ());
        self.advance(second)
    }

    fn round(&mut self, second: u64, round: Round) -> State {
        let now = self.at(second);
        let failure = (round != Round::Passed).then(|| "failed".into());
        let endpoint = self.gate.endpoint(self.id).unwrap();
        endpoint.record_round(round, failure, &self.settings, now);
        self.advance(second);
        self.gate.state()
    }

    fn preset_round(&mut self, second: u64, results: &[ProbeResult]) -> State {
        let now = self.at(second);
        let endpoint = self.gate.endpoint(self.id).unwrap();
        endpoint.record_preset_round(results, &self.settings, now);
        self.advance(second);
        self.gate.state()
    }

    /// Probes once a second from `second` on, and says how many seconds the gate then stays closed, up to a minute.
    fn closed_for(&mut self, second: u64, results: &[ProbeResult]) -> Option<u64> {
        (0..60).find(|late| self.preset_round(second + late, results) == State::Ready)
    }
}

fn answered(status: u16) -> ProbeResult {
    ProbeResult {
        status: (status != 200).then_some(status),
        failure: (status != 200).then(|| format!("GET / answered {status}")),
        blocking: false,
        has_credential: false,
    }
}

fn unanswered() -> ProbeResult {
    ProbeResult {
        status: None,
        ..answered(0)
    }
}

fn rejections(actions: &[Action<(), ()>]) -> usize {
    let is_rejection = |action: &&Action<(), ()>| matches!(action, Action::Reject(()));
    actions.iter().filter(is_rejection).count()
}

#[test]
fn passes_must_span_stable_for_and_a_failure_starts_it_again() {
    let mut rig = Rig::new(Settings {
        has_probes: true,
        stable_for: Duration::from_secs(30),
        ..UNPROBED
    });
    for second in 0..30 {
        assert_eq!(rig.round(second, Round::Passed), State::Waiting);
    }
    assert_eq!(
        rig.gate.status().reason,
        "2 of 2 passes, which must span 30s"
    );
    rig.round(30, Round::Failed);
    assert_eq!(rig.round(31, Round::Passed), State::Waiting);
    assert_eq!(rig.round(60, Round::Passed), State::Waiting);
    assert_eq!(rig.round(61, Round::Passed), State::Ready);

    // One bad round does not close it, and so does not make it start again.
    assert_eq!(rig.round(62, Round::Failed), State::Ready);
    assert_eq!(rig.round(63, Round::Passed), State::Ready);
    rig.outage(100);
    assert_eq!(rig.round(101, Round::Passed), State::Waiting);
    assert_eq!(rig.round(102, Round::Passed), State::Waiting);
    assert_eq!(rig.round(131, Round::Passed), State::Ready);
}

#[test]
fn a_long_span_does_not_stand_in_for_the_number_of_passes() {
    let mut rig = Rig::new(Settings {
        has_probes: true,
        stable_for: Duration::from_secs(1),
        thresholds: Thresholds {
            passes: 3,
            failures: 1,
        },
        ..UNPROBED
    });
    rig.round(0, Round::Passed);
    assert_eq!(rig.round(50, Round::Passed), State::Waiting);
    assert_eq!(rig.round(51, Round::Passed), State::Ready);
}

#[test]
fn after_give_up_after_everyone_is_rejected_until_the_gate_has_opened() {
    let mut rig = Rig::new(GIVING_UP);
    rig.outage(100);
    assert_eq!(rig.gate.wake_at(), Some(rig.at(160)));
    assert_eq!(rejections(&rig.arrive(101)), 0);
    assert_eq!(rejections(&rig.arrive(159)), 0);
    assert!(!rig.gate.rejects_requests());

    let actions = rig.advance(160);
    assert_eq!(rejections(&actions), 2);
    let tells = |action: &Action<(), ()>| match action {
        Action::Report(change) => change.reason.contains("give_up_after"),
        _ => false,
    };
    assert!(actions.iter().any(tells));
    let actions = rig.arrive(161);
    assert_eq!(rejections(&actions), 1);
    assert!(!actions.iter().any(tells));
    assert!(rig.gate.rejects_requests());
    assert_eq!(rig.gate.state(), State::Waiting);

    rig.gate.endpoint(rig.id).unwrap().open();
    rig.advance(200);
    rig.outage(300);
    assert_eq!(rejections(&rig.arrive(359)), 0);
}

#[test]
fn a_paused_gate_never_gives_up_and_a_reload_can_take_it_back() {
    let mut rig = Rig::new(GIVING_UP);
    rig.outage(0);
    rig.gate.set_pause(Some("failing over".into()));
    assert_eq!(rejections(&rig.arrive(500)), 0);
    rig.gate.set_pause(None);
    assert_eq!(rejections(&rig.advance(600)), 0);
    assert_eq!(rejections(&rig.advance(660)), 1);

    let same = vec![(Listing::default(), Some(rig.id))];
    rig.gate.configure(UNPROBED, same);
    assert_eq!(rejections(&rig.arrive(661)), 0);
}

#[test]
fn a_held_endpoint_still_gets_its_trials_once_the_gate_has_given_up() {
    let mut rig = Rig::new(GIVING_UP);
    let asked = Some(Duration::from_secs(100));
    rig.meet(0, Evidence::Hold("held".into(), asked));
    assert_eq!(rejections(&rig.arrive(60)), 1);

    // Nobody is waiting when the delay ends, and the gate stays closed all the same.
    rig.advance(100);
    assert_eq!(rig.gate.state(), State::Waiting);
    assert!(!rig.gate.rejects_requests());
    let Some(Action::Release((), trial)) = rig.arrive(101).pop() else {
        panic!("there was no trial");
    };
    assert_eq!(rejections(&rig.arrive(102)), 1);
    let now = rig.at(103);
    rig.gate
        .give_back(&trial, Evidence::Answered, || (now, 0.0));
    rig.advance(103);
    assert_eq!(rig.gate.state(), State::Ready);
}

#[test]
fn a_presets_probes_reopen_the_gate_after_their_passes() {
    let mut rig = Rig::new(UNPROBED);
    rig.outage(0);
    for (second, status) in [(1, 403), (2, 404), (3, 500), (4, 200), (5, 500), (6, 200)] {
        assert_eq!(
            rig.preset_round(second, &[answered(status)]),
            State::Waiting
        );
    }
    assert_eq!(rig.preset_round(7, &[answered(200)]), State::Ready);
    assert_eq!(rig.gate.status().reason, "probes pass");
    rig.outage(8);
    assert_eq!(rig.closed_for(9, &[answered(503)]), None);
}

#[test]
fn a_probe_that_is_only_denied_is_set_aside_and_costs_the_next_outage_nothing() {
    for status in [401, 403, 404] {
        let mut rig = Rig::new(UNPROBED);
        rig.outage(0);
        assert_eq!(rig.closed_for(1, &[answered(status)]), Some(10));
        let reason = rig.gate.status().reason;
        assert!(reason.starts_with("only a connection was checked"));
        assert!(reason.contains(&format!("answered {status} for 10s")));

        rig.outage(100);
        assert_eq!(rig.preset_round(101, &[unanswered()]), State::Waiting);
        assert_eq!(rig.closed_for(102, &[answered(status)]), Some(0));
    }
}

#[test]
fn any_other_result_starts_the_ten_seconds_again() {
    for other in [answered(500), answered(200), unanswered()] {
        let mut rig = Rig::new(UNPROBED);
        rig.outage(0);
        rig.preset_round(1, &[answered(403)]);
        rig.preset_round(9, &[other]);
        assert_eq!(rig.closed_for(10, &[answered(403)]), Some(10));
    }
}

#[test]
fn a_probe_that_has_ever_passed_counts_again_in_the_next_outage() {
    let mut rig = Rig::new(UNPROBED);
    rig.outage(0);
    assert_eq!(rig.closed_for(1, &[answered(200)]), Some(1));
    for second in [100, 200] {
        rig.outage(second);
        assert_eq!(rig.closed_for(second, &[answered(403)]), Some(10));
    }
}

#[test]
fn the_other_probes_still_count_when_one_is_set_aside() {
    let mut rig = Rig::new(UNPROBED);
    rig.outage(0);
    assert_eq!(rig.closed_for(1, &[answered(404), answered(503)]), None);
    assert_eq!(rig.closed_for(61, &[answered(404), answered(200)]), Some(1));
    let reason = rig.gate.status().reason;
    assert!(reason.starts_with("probes pass, with one set aside"));
}

#[test]
fn a_refused_token_stops_a_command_that_waits_but_never_traffic() {
    let refused = |status, blocking| {
        [ProbeResult {
            blocking,
            has_credential: true,
            ..answered(status)
        }]
    };
    let mut rig = Rig::new(UNPROBED);
    rig.gate.distrust_unprobed();
    assert_eq!(rig.closed_for(0, &refused(403, false)), None);
    rig.preset_round(60, &refused(401, true));
    assert_eq!(rig.preset_round(61, &refused(401, true)), State::Blocked);
    assert_eq!(rig.closed_for(62, &[answered(200)]), Some(1));

    rig.outage(100);
    for second in 100..110 {
        assert_eq!(
            rig.preset_round(second, &refused(401, true)),
            State::Waiting
        );
    }
    assert_eq!(rig.preset_round(110, &refused(401, true)), State::Ready);
}
