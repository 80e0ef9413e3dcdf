//! Makes attempts until one is final. `policy::retry` decides. This supplies the clock, does the waiting, and
//! tells the machine if a wait is cut short: by a deadline, a gate that rejects requests, or a body that is lost.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tower::service_fn;

use super::capture;
use crate::body::Claim;
use crate::config::FOREVER;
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
    /// The endpoint of the latest attempt, and its id at the gate.
    last_endpoint: Option<(Arc<Endpoint>, u64)>,
    next_id: u32,
    /// The text of the latest attempt's failure, if it failed.
    last_failure: Option<Box<str>>,
    /// For what the kept response takes beyond its spool.
    kept_memory: Option<Claim>,
    /// How many tokens have been taken from the budget.
    tokens: u32,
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
            last_endpoint: None,
            next_id: 0,
            last_failure: None,
            kept_memory: None,
            tokens: 0,
            is_polling: false,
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
            avoid: self.last_endpoint.as_ref().map(|(_, id)| *id),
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
        if !attempted
            .result
            .as_ref()
            .is_ok_and(|judged| judged.transient().is_none())
        {
            self.last_endpoint = Some((attempted.endpoint.clone(), attempted.endpoint_id));
        }
        self.last_failure = attempted
            .result
            .as_ref()
            .err()
            .map(|failure| failure.text.as_str().into());
        self.on(match attempted.result {
            Ok(Judged {
                response,
                judgement,
            }) => {
                let mut answer = Answer::new(response, attempted.endpoint);
                answer.rule = judgement.rule().cloned();
                Event::Response(answer, judgement)
            }
            Err(failure) => {
                let fault = failure.fault();
                Event::Failure(failure, fault)
            }
        })
    }

    fn on(&mut self, event: Event<Answer, Failure>) -> Step {
        let request = self.request;
        let next = self
            .machine
            .on(event, &request.plan.terms, || moment(request));
        outage::note(request, &next, self.machine.reached());
        let in_doubt = self.machine.is_in_doubt();
        Step::Done(match next {
            Next::Retry(pause) => return Step::Pause(pause),
            Next::Deliver(answer) => {
                if self.tokens > 0 {
                    request.call.target.budget.refund(self.tokens);
                }
                Ok(Answer { in_doubt, ..answer })
            }
            Next::GiveUp(reason, Tell::Response(answer)) => Ok(Answer {
                in_doubt,
                gave_up: Some(reason),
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
        let ends = Instant::now() + pause.delay;
        self.deadline = pause.deadline.into();

        let failure = self.last_failure.take();
        let got = match (&failure, self.machine.kept_response()) {
            (None, Some(kept)) => {
                // The old claim is released before the new one is taken.
                self.kept_memory = None;
                self.kept_memory = Box::pin(keep(&mut kept.response, request)).await?;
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
        let was_polling = std::mem::replace(&mut self.is_polling, pause.is_poll);
        if let Some((endpoint, _)) = &self.last_endpoint
            && !(pause.is_poll && was_polling)
        {
            call.emit(RequestEvent::Retrying {
                endpoint: &endpoint.url,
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
            let why = failure.as_deref().unwrap_or_default();
            let waiting = Waiting::begin(call, Wait::HeldUngated(why))?;
            return waiting.until(ends + FOREVER, pin!(sleep_until(ends))).await;
        }
        if pause.delay.is_zero() && !pause.paced {
            return Ok(());
        }

        let gate = &call.target.gate;
        let is_gated = request.plan.terms.gated;
        if is_gated && gate.rejects_requests() {
            return Err(Reason::Blocked);
        }
        let _watcher = (is_gated && self.machine.holds() > 0).then(|| gate.watch());
        let waiting = Waiting::begin(call, Wait::Backoff)?;
        let rate = call.config().budget.filter(|_| pause.paced);
        let rest = pin!(async {
            sleep_until(ends).await;
            if let Some(rate) = rate {
                call.target.budget.take(rate).await;
            }
        });
        waiting
            .until(self.deadline, rest)
            .await
            .map_err(|reason| give_up::blame_gate(request, reason))?;
        self.tokens += u32::from(rate.is_some());
        Ok(())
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
