//! Makes attempts until one is final. `policy::retry` decides. This supplies the clock, does the waiting, and
//! tells the machine if a wait is cut short: by a deadline, a gate that rejects requests, or a body that is lost.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tower::service_fn;

use super::capture;
use crate::body::Claim;
use crate::config::{FOREVER, RetryBudget};
use crate::destination::{Account, OpenWrite};
use crate::policy::reason::Reason;
use crate::policy::retry::{Event, Moment, Next, Pause, Retry, Tell};
use crate::proxy::answer::{Answer, Attempted, Interrupted, Judged};
use crate::proxy::problem::Problem;
use crate::proxy::request::{Attempt, Request};
use crate::proxy::service::ProxyService;
use crate::proxy::wait::{Waiting, claim_memory};
use crate::proxy::{give_up, outage};
use crate::telemetry::{Got, RequestEvent, Wait};
use crate::upstream::{Endpoint, Failure, Response};

/// A response that is retried is read to its end, in case it proves to be the last. Beyond these bounds the
/// rest of it waits on its connection.
const KEEP_MOST: u64 = 16 << 20;
const KEEP_WITHIN: Duration = Duration::from_millis(500);
/// A failure counts as a blip for a third of the deadline, or this long if that is less. During a blip no retry is
/// refused for the length of the budget's line.
const LONGEST_BLIP: Duration = Duration::from_secs(10);

pub fn layer(
    inner: impl ProxyService<Attempt, Attempted, Interrupted>,
) -> impl ProxyService<Arc<Request>> {
    service_fn(move |request: Arc<Request>| {
        let inner = inner.clone();
        async move { run(&request, |attempt| inner.handle(attempt)).await }
    })
}

#[inline]
pub async fn run<F: Future<Output = Result<Attempted, Interrupted>>>(
    request: &Arc<Request>,
    mut attempt: impl FnMut(Attempt) -> F,
) -> Result<Answer, Problem> {
    let mut attempts = Attempts::new(request);
    loop {
        let result = attempt(attempts.next_attempt()).await;
        let pause = match attempts.on_result(result) {
            Step::Done(result) => return result,
            Step::Pause(pause) => pause,
        };
        // The machine gives up on any interruption, and chooses what the client is told.
        if let Err(reason) = Box::pin(attempts.pause(pause)).await
            && let Step::Done(result) = attempts.on(Event::Interrupted(reason))
        {
            return result;
        }
    }
}

/// One request's attempts so far.
struct Attempts<'r> {
    request: &'r Arc<Request>,
    machine: Retry<Answer, Failure>,
    deadline: Instant,
    next_id: u32,
    write: Option<OpenWrite<'r>>,
    /// Present once an attempt has failed.
    trouble: Option<Box<Trouble>>,
}

/// The latest failed attempt, and what the request holds while it waits for the next.
struct Trouble {
    endpoint: Arc<Endpoint>,
    endpoint_id: u64,
    took: Duration,
    /// Why it got no response, if it got none.
    failure: Option<Box<str>>,
    /// For what the kept response takes beyond its spool.
    kept_memory: Option<Claim>,
    /// Present once the request has drawn on the budget.
    account: Option<Account>,
    is_polling: bool,
}

enum Step {
    Done(Result<Answer, Problem>),
    Pause(Pause),
}

impl<'r> Attempts<'r> {
    fn new(request: &'r Arc<Request>) -> Self {
        Self {
            request,
            machine: Retry::new(request.started.into_std()),
            deadline: request.deadline(),
            next_id: 0,
            write: request.call.target.writes.begin(&request.call.head),
            trouble: None,
        }
    }

    fn next_attempt(&mut self) -> Attempt {
        let id = self.next_id;
        // The odd ids are for hedges.
        self.next_id += 2;
        Attempt {
            id,
            request: self.request.clone(),
            deadline: self.deadline,
            earlier: self.machine.reached(),
            holds: self.machine.holds(),
            avoid: self.trouble.as_ref().map(|trouble| trouble.endpoint_id),
            write: self.write.as_ref().map(|write| write.id),
        }
    }

    fn on_result(&mut self, result: Result<Attempted, Interrupted>) -> Step {
        let attempted = match result {
            Ok(attempted) => attempted,
            Err(Interrupted::Unsent(reason)) => return self.on(Event::Interrupted(reason)),
            Err(Interrupted::Abandoned(failure, reason)) => {
                return self.on(Event::Abandoned(failure, reason));
            }
            Err(Interrupted::Refused(problem)) => {
                return Step::Done(Err(Problem {
                    in_doubt: self.machine.is_in_doubt(),
                    ..problem
                }));
            }
        };
        self.note(&attempted);
        self.on(match attempted.result {
            Ok(Judged {
                response,
                judgement,
            }) => {
                let mut answer = Answer::new(response, attempted.endpoint);
                answer.rule = judgement.rule().cloned();
                match answer.response.head.status.is_client_error() {
                    true => Event::Rejection(answer, judgement),
                    false => Event::Response(answer, judgement),
                }
            }
            Err(failure) => {
                let fault = failure.fault();
                Event::Failure(failure, fault)
            }
        })
    }

    /// Tells the budget how an attempt went, and remembers one that has failed.
    #[inline]
    fn note(&mut self, attempted: &Attempted) {
        let call = &self.request.call;
        let is_final = (attempted.result.as_ref()).is_ok_and(|judged| judged.transient().is_none());
        if is_final && self.trouble.is_none() {
            return call.target.budget.note_success(&call.head, attempted.began);
        }
        let took = attempted.began.elapsed();
        let earlier = self.trouble.take();
        let (kept_memory, mut account, is_polling) = earlier.map_or((None, None, false), |own| {
            (own.kept_memory, own.account, own.is_polling)
        });
        if let Some(account) = &mut account {
            account.end_retry(!is_final, took);
        }
        let failure = attempted.result.as_ref().err();
        self.trouble = Some(Box::new(Trouble {
            endpoint: attempted.endpoint.clone(),
            endpoint_id: attempted.endpoint_id,
            took,
            failure: failure.map(|failure| failure.text.as_str().into()),
            kept_memory,
            account,
            is_polling,
        }));
    }

    fn on(&mut self, event: Event<Answer, Failure>) -> Step {
        let request = self.request;
        let next = self
            .machine
            .on(event, &request.plan.terms, || moment(request));
        let observes = request.call.target.shared.observes;
        if !observes {
            outage::note(request, &next, self.machine.reached());
        }
        let in_doubt = self.machine.is_in_doubt();
        Step::Done(match next {
            Next::Retry(pause) => return Step::Pause(pause),
            Next::Deliver(answer) => Ok(Answer { in_doubt, ..answer }),
            Next::GiveUp(reason, Tell::Response(answer)) => Ok(Answer {
                in_doubt,
                // An observer has not tried, so it has not given up either.
                gave_up: (!observes).then_some(reason),
                ..answer
            }),
            Next::GiveUp(reason, Tell::Failure(failure)) => Err(Problem {
                in_doubt,
                ..give_up::failed(&failure, reason)
            }),
            Next::GiveUp(reason, Tell::Reason) => Err(give_up::unsent(request, reason)),
        })
    }

    /// Everything between a failed attempt and the next one's place at the gate.
    async fn pause(&mut self, pause: Pause) -> Result<(), Reason> {
        let request = self.request;
        let call = &request.call;
        let Some(trouble) = self
            .trouble
            .as_deref_mut()
            .filter(|_| call.may_intervene(&pause.rule))
        else {
            return Err(Reason::Attempts);
        };
        let ends = Instant::now() + pause.delay;
        self.deadline = pause.deadline.into();
        let is_budgeted = trouble.ask_budget(request, &pause)?;

        let got = match (&trouble.failure, self.machine.kept_response()) {
            (None, Some(kept)) => {
                // The old claim is released before the new one is taken.
                trouble.kept_memory = None;
                trouble.kept_memory = Box::pin(keep(&mut kept.response, request)).await?;
                capture::copy_retried(request, kept);
                Got::Response(&kept.response.head)
            }
            (failure, _) => Got::Failure(failure.as_deref().unwrap_or_default()),
        };
        // The failed attempt may have gone on taking a streamed body meanwhile.
        request.upload.withdraw();
        if !request.upload.is_replayable() {
            return Err(Reason::BodyTooLarge);
        }
        // A long wait for a connection is one retry, however often the connection is tried.
        if !(std::mem::replace(&mut trouble.is_polling, pause.is_poll) && pause.is_poll) {
            call.emit(RequestEvent::Retrying {
                endpoint: &trouble.endpoint.url,
                got,
                rule: &pause.rule,
                delay: if pause.is_poll {
                    Duration::ZERO
                } else {
                    pause.delay
                },
            });
        }
        if pause.is_poll {
            let why = trouble.failure.as_deref().unwrap_or_default();
            let waiting = Waiting::begin(call, Wait::HeldUngated(why))?;
            return waiting.until(ends + FOREVER, pin!(sleep_until(ends))).await;
        }
        if pause.delay.is_zero() && !is_budgeted {
            return Ok(());
        }

        let gate = &call.target.gate;
        let is_gated = request.plan.terms.gated;
        if is_gated && gate.rejects_requests() {
            return Err(Reason::Blocked);
        }
        let _watcher = (is_gated && self.machine.holds() > 0).then(|| gate.watch());
        let waiting = Waiting::begin(call, Wait::Backoff)?;
        let deadline = self.deadline;
        let rest = pin!(async {
            sleep_until(ends).await;
            match trouble.account.as_mut().filter(|_| is_budgeted) {
                Some(account) => account
                    .begin_retry(deadline)
                    .await
                    .map_err(|_| Reason::Budget),
                None => Ok(()),
            }
        });
        let waited = waiting.until(deadline, rest).await;
        waited.map_err(|reason| give_up::blame_gate(request, reason))?
    }
}

impl Trouble {
    /// Whether the retry has to wait for the budget. It fails if its turn could not come in time.
    fn ask_budget(&mut self, request: &Request, pause: &Pause) -> Result<bool, Reason> {
        let call = &request.call;
        let kind = call.config().budget;
        // A learned rate is a better measure of what the upstream will take than the default budget is.
        if !pause.paced || (pause.is_throttled && kind == RetryBudget::Adaptive) {
            return Ok(false);
        }
        if self.account.is_none()
            && let Some(account) = call.target.budget.account(kind, &call.head)
        {
            account.end_first_attempt(true, self.took);
            let left = Instant::from(pause.deadline) - Instant::now();
            if account.is_hopeless(left, LONGEST_BLIP.min(request.plan.terms.deadline / 3)) {
                return Err(Reason::Budget);
            }
            self.account = Some(account);
        }
        Ok(self.account.is_some())
    }
}

fn moment(request: &Request) -> Moment {
    let now = Instant::now().into_std();
    Moment {
        now,
        chance: fastrand::f64(),
        replayable: request.upload.is_replayable(),
        host_limit: outage::host_limit(request, now),
        is_repeat: outage::is_repeat(request, now),
        uploaded: request.upload.last_received().map(Instant::into_std),
        is_write: !request.call.head.method.is_safe(),
    }
}

async fn keep(response: &mut Response, request: &Request) -> Result<Option<Claim>, Reason> {
    let call = &request.call;
    response
        .body
        .read_ahead(call.quota(), KEEP_MOST, Instant::now() + KEEP_WITHIN)
        .await;
    claim_memory(
        call,
        response.head.fields.size() as u64 + response.body.uncounted(),
    )
}
