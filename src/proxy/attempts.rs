//! The attempt loop: send, decide, wait, and in the end tell the truth.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{StatusCode, header};
use tokio::time::Instant;

use super::exchange::{Answered, Ending, Exchange};
use super::wait::{Halt, Rest};
use super::{Departed, Problem, headers};
use crate::config::is_grpc;
use crate::gate::{Evidence, Pass};
use crate::policy::decision::{
    self, Decision, NO_RESPONSE, NOT_SENT, Outcome, Progress, Verdict, World,
};
use crate::policy::matcher::Content;
use crate::policy::reason::Reason;
use crate::upstream::{Answer, Endpoint, Failure, FailureKind, Manner};

/// A response that is retried is read to its end, in case it proves to be the last. Beyond these bounds the
/// rest of it waits on its connection.
const KEEP_MOST: u64 = 16 << 20;
const KEEP_PATIENCE: Duration = Duration::from_millis(500);

/// What earlier attempts left behind.
#[derive(Default)]
struct History {
    progress: Progress,
    /// The last response, unless a later attempt may have run.
    response: Option<Answered>,
    /// The last failure that may have run, or else the last failure.
    failure: Option<Failure>,
    malformed: bool,
    tokens: u32,
    holds: u32,
}

impl<'a> Exchange<'a> {
    pub async fn deliver(&mut self) -> Result<Ending, Departed> {
        let mut history = History::default();
        let mut rest = None;
        let reason = loop {
            let pass = match self.pass_at_once(rest.as_ref()) {
                Some(pass) => pass,
                None => match self
                    .wait_for_pass(rest.as_ref(), history.holds, &mut history.tokens)
                    .await
                {
                    Ok(pass) => pass,
                    Err(Halt::Departed) => return Err(Departed),
                    Err(Halt::GiveUp(reason)) => break reason,
                },
            };
            if self
                .saved
                .as_ref()
                .is_some_and(|saved| saved.is_overtaken())
            {
                let message = "a later write to this path has been delivered, so this one was not sent over it";
                return Ok(Ending::new(
                    Err(Problem::new(
                        StatusCode::CONFLICT,
                        "proxy_internal_response",
                        message,
                    )),
                    None,
                ));
            }
            match self.attempt(pass, &mut history).await {
                Step::Done(ending) => {
                    if history.tokens > 0 && ending.gave_up.is_none() {
                        self.target.gate.budget.refund(history.tokens);
                    }
                    return Ok(ending);
                }
                Step::GiveUp(reason) => break reason,
                Step::Retry(next) => rest = Some(next),
            }
        };
        Ok(self.give_up(reason, history))
    }

    async fn attempt(&mut self, pass: Pass<'a>, history: &mut History) -> Step {
        let (endpoint, endpoint_id, began) =
            (pass.endpoint().clone(), pass.endpoint_id(), Instant::now());
        self.story.attempts += 1;
        let replays = self.upload.replays();
        let judged = tokio::select! {
            biased;
            judged = self.send_and_judge(&endpoint, history) => judged,
            () = self.service.shared.expired.cancelled() => {
                if self.upload.replays() > replays {
                    self.remember(Err(Failure::new(FailureKind::Closed, "abide shut down before the response came")), history);
                } else {
                    self.story.attempts -= 1;
                }
                return Step::GiveUp(Reason::Shutdown);
            }
        };
        let (result, decision) = judged;
        // A connection that was never made is no send, and so no attempt.
        self.story.attempts = history.progress.attempts;
        history.holds += u32::from(decision.hold.is_some());
        pass.report(match (&result, decision.hold) {
            (_, Some(rule)) => Evidence::Hold {
                rule: rule.name.clone(),
                server_delay: decision.server_delay,
            },
            (Ok(_), None) => Evidence::Answered,
            (Err(failure), None) if failure.is_unreachable() => {
                Evidence::Unreachable(failure.text.clone())
            }
            (Err(failure), None) if failure.kind == FailureKind::Setup => {
                Evidence::BadHandshake(failure.text.clone())
            }
            (Err(_), None) => Evidence::Unanswered,
        });
        let got = || {
            result.as_ref().map_or_else(Failure::to_string, |answer| {
                answer.head.status.as_u16().to_string()
            })
        };
        self.story
            .attempted(&self.head, began, decision.verdict != Verdict::Pass, got);

        let (wait, deadline) = match (decision.verdict, &result, self.upload.failure()) {
            (_, Err(_), Some(error)) => return Step::Done(error.into()),
            (Verdict::Retry { wait, deadline }, ..) => (wait, deadline),
            (Verdict::GiveUp(reason), ..) => {
                self.story.rule = decision.rule.map(|rule| rule.name.clone());
                self.remember(result.map(|answer| Answered { answer, endpoint }), history);
                return Step::GiveUp(reason);
            }
            (Verdict::Pass | Verdict::Inspect, ..) => {
                let result = result.map(|answer| Answered { answer, endpoint });
                return Step::Done(Ending::new(
                    result.map_err(|failure| Problem::from(&failure)),
                    None,
                ));
            }
        };

        let (got, now) = (got(), Instant::now());
        let rule: Arc<str> = match (decision.rule, &result) {
            (Some(rule), _) => rule.name.clone(),
            (None, Err(failure)) if !failure.may_have_run() => NOT_SENT.into(),
            (None, _) => NO_RESPONSE.into(),
        };
        decision
            .rule
            .inspect(|rule| history.progress.note_match(rule));
        self.remember(result.map(|answer| Answered { answer, endpoint }), history);
        self.story.set_waiting(true);
        if let Some(kept) = &mut history.response {
            Box::pin(kept.answer.body.read_ahead(
                &self.service.shared.quota,
                KEEP_MOST,
                now + KEEP_PATIENCE,
            ))
            .await;
        }
        self.upload.withdraw();
        if !self.upload.is_replayable() {
            return Step::GiveUp(Reason::BodyTooLarge);
        }
        self.story.retrying(&self.head, rule, &got, wait);
        // While the gate paces a request, the budget need not.
        let paced = !wait.is_zero() && (decision.hold.is_none() || !self.plan.gate);
        Step::Retry(Rest {
            until: now + wait,
            deadline: self.story.started + deadline,
            paced,
            avoid: endpoint_id,
        })
    }

    async fn send_and_judge(
        &self,
        endpoint: &Endpoint,
        History {
            progress,
            malformed,
            ..
        }: &mut History,
    ) -> (Result<Box<Answer>, Failure>, Decision<'a>) {
        let head = || {
            let mut head = headers::forward(&self.head, &self.upload);
            endpoint.address(&mut head);
            head
        };
        let need = endpoint.need(self.is_upgrade(), is_grpc(&self.head.headers));
        let manner = Manner {
            need,
            idempotent: self.plan.terms.idempotent,
            pooled: true,
            timeouts: self.plan.timeouts,
        };
        let failure = match endpoint
            .send(head, &self.upload, manner)
            .await
            .and_then(|answer| self.vet(answer))
        {
            Ok(mut answer) => {
                progress.attempts += 1;
                let mut decision =
                    self.decide(progress, Outcome::Response(answer.view(Content::Unread)));
                if decision.verdict == Verdict::Inspect {
                    let (quota, inspect) =
                        (&self.service.shared.quota, self.service.config.inspect);
                    let sample =
                        Box::pin(answer.body.inspect(&answer.head.headers, quota, inspect)).await;
                    decision = self.decide(
                        progress,
                        Outcome::Response(answer.view(sample.as_ref().into())),
                    );
                }
                if decision.rule.is_some() || answer.body.failure().is_none() {
                    return (Ok(answer), decision);
                }
                // Its head has not gone out, so the client can still be spared a broken response.
                Failure::new(
                    FailureKind::Closed,
                    format!(
                        "the upstream's {} response broke off",
                        answer.head.status.as_u16()
                    ),
                )
            }
            Err(failure) if failure.is_unreachable() && self.plan.gate => {
                let decision = self.decide(progress, Outcome::Unreachable);
                return (Err(failure), decision);
            }
            Err(failure) => {
                progress.attempts += 1;
                failure
            }
        };
        let outcome = match failure.kind {
            FailureKind::Setup => Outcome::Hopeless,
            // Once may be an accident.
            FailureKind::Malformed if std::mem::replace(malformed, true) => Outcome::Hopeless,
            _ if failure.may_have_run() => Outcome::MaybeSent,
            _ => Outcome::NotSent,
        };
        (Err(failure), self.decide(progress, outcome))
    }

    /// Refuses a response that cannot be passed on as what it is.
    fn vet(&self, answer: Box<Answer>) -> Result<Box<Answer>, Failure> {
        let codings = answer.head.headers.get_all(header::TRANSFER_ENCODING);
        let fault = if answer.head.status.is_informational() && !self.is_upgrade() {
            "it switches protocols unasked"
        } else if codings.iter().any(|coding| {
            ![&b"chunked"[..], b"identity"]
                .iter()
                .any(|known| coding.as_bytes().eq_ignore_ascii_case(known))
        }) {
            "its Transfer-Encoding is not `chunked`"
        } else {
            return Ok(answer);
        };
        Err(Failure::new(
            FailureKind::Malformed,
            format!("the upstream's response is malformed: {fault}"),
        ))
    }

    fn decide(&self, progress: &mut Progress, outcome: Outcome<'_>) -> Decision<'a> {
        (progress.elapsed, progress.replayable) =
            (self.story.started.elapsed(), self.upload.is_replayable());
        let world = || World {
            clock: SystemTime::now(),
            chance: fastrand::f64(),
        };
        decision::decide(&self.plan.terms, &self.view(), progress, &outcome, world)
    }

    fn remember(&mut self, result: Result<Answered, Failure>, history: &mut History) {
        match result {
            Ok(answered) => history.response = Some(answered),
            Err(failure) if failure.may_have_run() => {
                (history.response, history.failure, self.in_doubt) = (None, Some(failure), true);
            }
            Err(failure) if !self.in_doubt => history.failure = Some(failure),
            Err(_) => {}
        }
    }

    /// The last real response if it is still the truth, and otherwise an account of why there is none.
    fn give_up(&self, reason: Reason, history: History) -> Ending {
        if let Some(response) = history.response {
            let reason = if reason == Reason::NotReady {
                Reason::Deadline
            } else {
                reason
            };
            return Ending::new(Ok(response), Some(reason));
        }
        let name = &self.service.config.name;
        let gate = || self.target.gate.status().cause();
        let problem = match (&history.failure, reason) {
            (Some(failure), _) if self.in_doubt || failure.is_permanent() => failure.into(),
            (_, Reason::Blocked) => Problem::new(
                StatusCode::BAD_GATEWAY,
                "destination_unavailable",
                format!("upstream {name} is blocked: {}", gate()),
            ),
            (_, Reason::NotReady) => {
                let state = self.target.gate.state();
                Problem::unavailable(
                    "destination_unavailable",
                    format!("upstream {name} is not ready ({state}): {}", gate()),
                )
            }
            (_, Reason::Overloaded) => Problem::overloaded(),
            (_, Reason::Shutdown) => Problem::shutting_down(),
            (Some(failure), _) => failure.into(),
            (None, _) => Problem::unavailable(
                "connection_limit_reached",
                format!(
                    "the request was still queued for upstream {name}, behind max_concurrent or a saved write"
                ),
            ),
        };
        let reason = if self.in_doubt && reason == Reason::NotReady {
            Reason::Deadline
        } else {
            reason
        };
        Ending::new(Err(problem), Some(reason))
    }
}

enum Step {
    Done(Ending),
    GiveUp(Reason),
    Retry(Rest),
}
