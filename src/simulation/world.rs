//! Drives the real machines through a made-up stretch of time, as the proxy's layers and probers do.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::ledger::{Checked, Ledger, Promise, check};
use super::scenario::{Condition, Config, LONGEST_ATTEMPT, Meaning, Response, millis};
use super::store::{Operation, Store};
use crate::policy::gate::{Action, Evidence, GateState, Grant, Listing, Rank, Ticket, Wish};
use crate::policy::judge::Judgement;
use crate::policy::patience::{Patience, UNPROVEN_WAIT};
use crate::policy::readiness::{Round, State};
use crate::policy::reason::Reason;
use crate::policy::retry::{Event, Fault, Moment, Next, Retry, Terms};
use crate::policy::spacing::TIMER_SLACK;
use crate::policy::write_order::{WriteId, WriteOrder};

const PROBE_EVERY: Duration = Duration::from_millis(100);
const MAX_ENDPOINTS: usize = 4;

/// How many requests ended in each way.
pub type Summary = BTreeMap<&'static str, u64>;

/// A bug between the world and the machines, to show that the ledger notices.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sabotage {
    RetrySuccess,
    CallEverythingIdempotent,
    ExtendDeadline,
    LeaveInQueue,
    ForgetDoubt,
    CallWritesReads,
    IgnoreLaterWrites,
    ForgetHostLimit,
}

enum Happening {
    Arrival,
    /// The end of whatever a request is doing. It is void if the request has since gone on to another step.
    StepEnds {
        id: u64,
        step: u32,
    },
    ClientLeaves(u64),
    GateTimer,
    Probes,
    ConditionChanges,
    Reload,
}

enum Doing {
    Queueing(Ticket),
    Sending(Grant<usize>, Result<Response, Fault>),
    BackingOff,
    Deciding,
}

struct Request {
    config: Rc<Config>,
    /// As the machine is told them.
    terms: Terms,
    machine: Retry<Response, Fault>,
    ledger: Ledger,
    arrived: Instant,
    deadline: Instant,
    last_endpoint: Option<u64>,
    write: Option<WriteId>,
    /// The same for a request and for the tool's own repeats of it.
    digest: u64,
    /// When its first attempt failed.
    first_failed: Option<Instant>,
    /// Whether the gate counts its present grant.
    is_counted: bool,
    doing: Doing,
    step: u32,
}

pub struct World<'s> {
    rng: Rng,
    now: Instant,
    agenda: BTreeMap<(Instant, u64), Happening>,
    serial: u64,
    config: Rc<Config>,
    conditions: [Condition; MAX_ENDPOINTS],
    gate: GateState<usize, u64>,
    patience: Patience,
    is_unproven: bool,
    /// The digest of a request that its tool is about to send again.
    given_up: Option<u64>,
    writes: WriteOrder,
    store: Store,
    /// When the last attempt passed the gate under the present settings.
    last_gated: Option<Instant>,
    requests: HashMap<u64, Request>,
    queued: usize,
    in_flight: usize,
    sabotage: Option<Sabotage>,
    summary: &'s mut Summary,
}

impl<'s> World<'s> {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, summary: &'s mut Summary) -> Self {
        let mut rng = Rng::with_seed(seed);
        let config = Config::random(&mut rng);
        let is_bare = seed % 2 == 1;
        Self {
            rng,
            now: Instant::now(),
            agenda: BTreeMap::new(),
            serial: 0,
            gate: GateState::new(config.settings),
            config,
            patience: Patience::new(!is_bare, is_bare),
            is_unproven: is_bare,
            given_up: None,
            writes: WriteOrder::default(),
            store: Store::new(),
            last_gated: None,
            conditions: [if is_bare {
                Condition::Down
            } else {
                Condition::Healthy
            }; MAX_ENDPOINTS],
            requests: HashMap::new(),
            queued: 0,
            in_flight: 0,
            sabotage,
            summary,
        }
    }

    fn schedule(&mut self, at: Instant, happening: Happening) {
        self.serial += 1;
        self.agenda.insert((at, self.serial), happening);
    }

    fn schedule_within(&mut self, most_ms: u64, happening: Happening) {
        let at = self.now + Duration::from_micros(self.rng.u64(1..most_ms * 1000));
        self.schedule(at, happening);
    }

    /// Runs until so many requests have arrived and ended.
    pub fn run(&mut self, mut arrivals: u64) -> Checked {
        for happening in [
            Happening::Reload,
            Happening::Probes,
            Happening::ConditionChanges,
            Happening::Arrival,
        ] {
            self.schedule(self.now, happening);
        }
        while arrivals > 0 || !self.requests.is_empty() {
            let ((at, _), happening) = self.agenda.pop_first().unwrap();
            self.now = at;
            match happening {
                Happening::Arrival if arrivals > 0 => {
                    arrivals -= 1;
                    self.arrive()?;
                }
                Happening::StepEnds { id, step } => self.end_step(id, step)?,
                Happening::ClientLeaves(id) => self.leave(id),
                Happening::Probes => self.probe(),
                Happening::ConditionChanges => self.change_conditions(),
                Happening::Reload => self.reload(),
                Happening::Arrival | Happening::GateTimer => {}
            }
            self.advance_gate()?;
        }
        Ok(())
    }

    fn reload(&mut self) {
        self.config = Config::random(&mut self.rng);
        let id_of = |index| {
            self.gate
                .endpoints()
                .iter()
                .find(|old| old.listing.handle == index)
                .map(|old| old.id)
        };
        let listing = |index| Listing {
            handle: index,
            url_index: index,
            is_fallback: index == self.config.endpoints,
            ..Listing::default()
        };
        let count = self.config.endpoints + usize::from(self.config.has_fallback);
        let endpoints = (0..count).map(|index| (listing(index), id_of(index)));
        self.last_gated = None;
        self.gate
            .configure(self.config.settings, endpoints.collect());
        self.gate
            .set_pause((self.rng.u8(..20) == 0).then(String::new));
        self.schedule_within(2_000, Happening::Reload);
    }

    fn change_conditions(&mut self) {
        // Some unproven hosts stay away for longer than they are waited for.
        if !self.is_unproven || self.rng.u8(..10) == 0 {
            self.conditions[self.rng.usize(..MAX_ENDPOINTS)] = Condition::random(&mut self.rng);
        }
        self.schedule_within(400, Happening::ConditionChanges);
    }

    fn probe(&mut self) {
        let settings = self.config.settings;
        let ids: Vec<u64> = self
            .gate
            .endpoints()
            .iter()
            .map(|endpoint| endpoint.id)
            .collect();
        for id in ids {
            let endpoint = self.gate.endpoint(id).unwrap();
            let round = match self.conditions[endpoint.listing.handle] {
                Condition::Healthy | Condition::Flaky => Round::Passed,
                Condition::Down => Round::Failed,
                Condition::BadCertificate => Round::Blocking,
            };
            if !settings.has_probes && endpoint.is_disconnected() && round == Round::Passed {
                endpoint.open();
            } else if settings.has_probes || endpoint.is_disconnected() {
                endpoint.record_round(
                    round,
                    (round != Round::Passed).then(String::new),
                    &settings,
                    self.now,
                );
            }
        }
        self.schedule(self.now + PROBE_EVERY, Happening::Probes);
    }

    fn advance_gate(&mut self) -> Checked {
        while !self.gate.is_settled() {
            let wake_at = self.gate.wake_at();
            let actions = self.gate.advance(self.now);
            if let Some(at) = self.gate.wake_at().filter(|at| Some(*at) != wake_at) {
                self.schedule(at, Happening::GateTimer);
            }
            if actions.is_empty() {
                break;
            }
            for action in actions {
                self.carry_out(action)?;
            }
        }
        let could_release = self.gate.state() == State::Ready
            && self.queued > 0
            && self.in_flight < self.config.settings.max_concurrent;
        check(
            !could_release || self.gate.wake_at().is_some(),
            Promise::NeverStuck,
            "an open gate holds a request, and has no timer",
        )
    }

    fn carry_out(&mut self, action: Action<usize, u64>) -> Checked {
        let (id, grant) = match action {
            Action::Release(id, grant) => (id, Some(grant)),
            Action::Reject(id) => (id, None),
            Action::Report(_) | Action::SetAside(..) => return Ok(()),
        };
        let request = self
            .requests
            .remove(&id)
            .filter(|request| matches!(request.doing, Doing::Queueing(_)));
        let request = request.ok_or((
            Promise::NeverZombie,
            "the gate woke a request that had left its queue",
        ))?;
        self.queued -= 1;
        match grant {
            Some(grant) => self.send(id, request, grant, true),
            None => self.decide(id, request, Event::Interrupted(Reason::Blocked)),
        }
    }

    fn arrive(&mut self) -> Checked {
        self.schedule_within(2, Happening::Arrival);
        let id = self.serial;
        let mut terms = self.config.random_terms(&mut self.rng);
        let operation = Operation::random(&mut self.rng);
        let ledger = Ledger::new(terms, operation, self.rng.u8(..20) > 0, self.now);
        match self.sabotage {
            Some(Sabotage::CallEverythingIdempotent) => terms.idempotent = true,
            Some(Sabotage::ExtendDeadline) => terms.deadline += Duration::from_millis(50),
            _ => {}
        }
        if self.rng.u8(..10) == 0 {
            self.schedule_within(3_000, Happening::ClientLeaves(id));
        }
        let request = Request {
            config: self.config.clone(),
            terms,
            machine: Retry::new(self.now),
            ledger,
            arrived: self.now,
            deadline: self.now + terms.deadline,
            last_endpoint: None,
            write: (operation.resource()).map(|resource| self.writes.begin(resource as u64)),
            first_failed: None,
            digest: self.given_up.take().unwrap_or(id),
            is_counted: false,
            doing: Doing::Deciding,
            step: 0,
        };
        self.approach_gate(id, request)
    }

    fn begin_step(&mut self, id: u64, mut request: Request, doing: Doing, until: Instant) {
        request.doing = doing;
        request.step += 1;
        self.schedule(
            until,
            Happening::StepEnds {
                id,
                step: request.step,
            },
        );
        self.requests.insert(id, request);
    }

    fn approach_gate(&mut self, id: u64, request: Request) -> Checked {
        let skips_gate =
            self.gate.is_disconnected() && self.patience.host_limit(self.now).is_some();
        if !request.terms.gated || skips_gate {
            let grant = self.gate.choose(request.last_endpoint);
            return self.send(id, request, grant, false);
        }
        let wish = Wish {
            avoid: request.last_endpoint,
            is_write: request.ledger.operation != Operation::Read,
        };
        if let Some(grant) = self.gate.try_grant(wish, || self.now) {
            return self.send(id, request, grant, true);
        }
        let is_free = self.gate.state() == State::Ready
            && self.queued == 0
            && self.in_flight < self.config.settings.max_concurrent
            && self.config.settings.rate.is_none();
        check(
            !is_free,
            Promise::Invisible,
            "a request had to wait although all was well",
        )?;
        let rank = Rank {
            holds: request.machine.holds(),
            arrived: request.arrived,
        };
        let ticket = self.gate.enqueue(rank, wish, id);
        self.queued += 1;
        let deadline = request.deadline;
        self.begin_step(id, request, Doing::Queueing(ticket), deadline);
        Ok(())
    }

    fn send(
        &mut self,
        id: u64,
        mut request: Request,
        grant: Grant<usize>,
        is_counted: bool,
    ) -> Checked {
        request.is_counted = is_counted;
        if is_counted {
            self.check_grant(&grant);
        }
        let is_resend = request.machine.reached() > 0;
        let may_send = (request.write).is_none_or(|write| self.writes.may_send(write, is_resend));
        if !may_send && self.sabotage != Some(Sabotage::IgnoreLaterWrites) {
            self.give_back(&request, &grant, Evidence::None);
            return self.decide(id, request, Event::Interrupted(Reason::Superseded));
        }
        request.ledger.send(self.now)?;
        let mut result = self.conditions[grant.endpoint].answer(&mut self.rng);
        let operation = request.ledger.operation;
        let runs = match &mut result {
            Ok(response) if response.status == 200 && self.store.lacks(operation) => {
                response.status = 404;
                false
            }
            Ok(response) if response.status == 200 => true,
            Ok(response) => {
                !response.is_rejection()
                    && request.config.meaning(response) != Meaning::SafeToResend
                    && self.rng.bool()
            }
            Err(fault) => fault.may_have_run() && self.rng.bool(),
        };
        if runs {
            request.ledger.has_run = true;
            let has_undone = self.store.apply(operation, id);
            check(
                !(is_resend && has_undone),
                Promise::NeverTwice,
                "a resend undid a later write",
            )?;
        }
        let took = if self.rng.u8(..50) == 0 {
            LONGEST_ATTEMPT
        } else {
            millis(&mut self.rng, 1..20)
        };
        self.begin_step(id, request, Doing::Sending(grant, result), self.now + took);
        Ok(())
    }

    fn check_grant(&mut self, grant: &Grant<usize>) {
        let settings = self.config.settings;
        self.in_flight += 1;
        assert!(self.in_flight <= settings.max_concurrent);
        assert!(grant.is_trial || self.gate.state() == State::Ready);
        let mut primary = self.gate.endpoints().iter().take(self.config.endpoints);
        let is_fallback = grant.endpoint == self.config.endpoints && !grant.is_trial;
        assert!(!is_fallback || !primary.any(|own| own.is_ready()));
        if let Some((last, rate)) = self.last_gated.replace(self.now).zip(settings.rate) {
            assert!((self.now - last + TIMER_SLACK).as_secs_f64() * rate > 0.999);
        }
    }

    fn end_step(&mut self, id: u64, step: u32) -> Checked {
        if self
            .requests
            .get(&id)
            .is_none_or(|request| request.step != step)
        {
            return Ok(());
        }
        let mut request = self.requests.remove(&id).unwrap();
        match std::mem::replace(&mut request.doing, Doing::Deciding) {
            Doing::Queueing(ticket) => {
                self.dequeue(ticket);
                let reason = if self.gate.state() == State::Ready {
                    Reason::Deadline
                } else {
                    Reason::NotReady
                };
                self.decide(id, request, Event::Interrupted(reason))
            }
            Doing::Sending(grant, result) => {
                let (evidence, event) = self.receive(&mut request, result);
                self.give_back(&request, &grant, evidence);
                request.last_endpoint = Some(grant.endpoint_id);
                self.decide(id, request, event)
            }
            Doing::BackingOff | Doing::Deciding => self.approach_gate(id, request),
        }
    }

    fn receive(
        &mut self,
        request: &mut Request,
        result: Result<Response, Fault>,
    ) -> (Evidence, Event<Response, Fault>) {
        if result.is_ok() || result.is_err_and(Fault::may_have_run) {
            self.patience.note_answer();
            self.is_unproven = false;
        }
        match result {
            Ok(response) => {
                request
                    .ledger
                    .responded(response, request.config.meaning(&response), self.now);
                let mut judgement = request.config.judge(&response, request.terms.idempotent);
                if self.sabotage == Some(Sabotage::RetrySuccess) && response.status == 200 {
                    judgement = Judgement::Transient(Box::default());
                }
                let evidence = match &judgement {
                    Judgement::Transient(transient) if transient.hold.is_some() => {
                        Evidence::Hold(String::new(), transient.server_delay)
                    }
                    _ if response.status >= 500 => Evidence::ServerError,
                    _ => Evidence::Answered,
                };
                match response.is_rejection() {
                    true => (evidence, Event::Rejection(response, judgement)),
                    false => (evidence, Event::Response(response, judgement)),
                }
            }
            Err(fault) => {
                request.ledger.failed(fault);
                let evidence = match fault {
                    Fault::Unreachable if self.patience.host_limit(self.now).is_some() => {
                        Evidence::None
                    }
                    Fault::Unreachable => Evidence::Unreachable(String::new()),
                    Fault::Misconfigured => Evidence::BadHandshake(String::new()),
                    _ => Evidence::Unanswered,
                };
                let forgets = self.sabotage == Some(Sabotage::ForgetDoubt)
                    && request.terms.idempotent
                    && fault.may_have_run();
                (
                    evidence,
                    Event::Failure(fault, if forgets { Fault::NotSent } else { fault }),
                )
            }
        }
    }

    fn give_back(&mut self, request: &Request, grant: &Grant<usize>, evidence: Evidence) {
        if request.is_counted {
            self.in_flight -= 1;
            let moment = (self.now, self.rng.f64());
            self.gate.give_back(grant, evidence, || moment);
        }
    }

    fn dequeue(&mut self, ticket: Ticket) {
        self.queued -= 1;
        if self.sabotage != Some(Sabotage::LeaveInQueue) {
            self.gate.dequeue(ticket);
        }
    }

    fn decide(&mut self, id: u64, mut request: Request, event: Event<Response, Fault>) -> Checked {
        let moment = Moment {
            now: self.now,
            chance: self.rng.f64(),
            replayable: request.ledger.replayable,
            host_limit: (self.patience.host_limit(self.now))
                .filter(|_| self.sabotage != Some(Sabotage::ForgetHostLimit)),
            uploaded: None,
            is_repeat: self.patience.is_repeat(request.digest, self.now),
            is_write: request.ledger.operation != Operation::Read
                && self.sabotage != Some(Sabotage::CallWritesReads),
        };
        let next = request.machine.on(event, &request.terms, || moment);
        request.ledger.decided(&next, self.now)?;
        let ending = match next {
            Next::Retry(pause) => {
                let since = *request.first_failed.get_or_insert(self.now);
                let is_short = !self.is_unproven || self.now + pause.delay <= since + UNPROVEN_WAIT;
                request.deadline = pause.deadline;
                self.begin_step(id, request, Doing::BackingOff, self.now + pause.delay);
                return check(
                    is_short,
                    Promise::NeverStuck,
                    "an unproven host was waited for too long",
                );
            }
            Next::Deliver(_) => {
                self.patience.note_success(request.digest);
                if request.ledger.sends() == 1 {
                    "direct"
                } else {
                    "recovered"
                }
            }
            Next::GiveUp(reason, _) => {
                self.patience.note_give_up(
                    reason,
                    request.machine.reached(),
                    self.gate.is_disconnected(),
                    || request.digest,
                    self.now,
                );
                self.given_up = (request.machine.reached() > 0)
                    .then_some(request.digest)
                    .or(self.given_up);
                reason.as_str()
            }
        };
        self.end(&request, ending);
        Ok(())
    }

    fn leave(&mut self, id: u64) {
        let Some(request) = self.requests.remove(&id) else {
            return;
        };
        match &request.doing {
            Doing::Queueing(ticket) => self.dequeue(*ticket),
            Doing::Sending(grant, _) => self.give_back(&request, grant, Evidence::None),
            Doing::BackingOff | Doing::Deciding => {}
        }
        self.end(&request, "cancelled");
    }

    fn end(&mut self, request: &Request, ending: &'static str) {
        if let Some(write) = request.write {
            self.writes.end(write);
        }
        *self.summary.entry(ending).or_default() += 1;
    }
}
