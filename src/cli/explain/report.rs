//! A decision, put into words.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::decision::{Decision, Verdict};
use crate::config::BaseUrl;
use crate::learn::Description;
use crate::learn::suggestion::Suggestion;
use crate::policy::context::{Earlier, Place, Recalled, Support};
use crate::policy::matcher::{RequestView, ResponseView};
use crate::policy::reason::Reason;
use crate::policy::rule::{Action, Rule};
use crate::policy::sign::Sign;
use crate::telemetry::{human, printable};

const MAX_QUOTED_CHARS: usize = 160;

/// Stands in for the upstream where neither the configuration nor the request names one.
pub const NO_HOST: &str = "unused.invalid";

#[derive(Debug, Serialize)]
pub struct Report {
    /// Of the response that was judged.
    status: u16,
    /// `retry`, `hold` or `pass`.
    action: &'static str,
    rule: Option<String>,
    /// What `Abide-Gave-Up` would say.
    gave_up: Option<&'static str>,
    why: String,
    matched: Option<String>,
    /// What went before, if the rule asks.
    after: Option<String>,
    /// The signs that brought presets.
    recognized: Vec<String>,
    /// The shortest and the longest that the first wait can be.
    wait_ms: Option<[u64; 2]>,
    near_misses: Vec<NearMiss>,
    #[serde(flatten)]
    suggestion: Option<Suggestion>,
}

#[derive(Debug, Serialize)]
struct NearMiss {
    rule: String,
    why: String,
}

impl Report {
    pub fn new(
        decision: &Decision<'_>,
        signs: &[Arc<Sign>],
        request: &RequestView<'_>,
        response: &ResponseView<'_>,
    ) -> Self {
        let status = response.status.as_u16();
        let rule = decision.rule;
        let others = decision
            .settings
            .rules
            .iter()
            .filter(|other| rule.is_none_or(|rule| !std::ptr::eq(rule, *other)));
        let near_miss = |other: &Rule| {
            Some(NearMiss {
                rule: other.name.to_string(),
                why: near_miss(other, decision, request, response)?,
            })
        };
        let matched =
            |rule: &Rule| quote(rule, response).unwrap_or_else(|| format!("status {status}"));
        let (action, gave_up, wait_ms) = match decision.verdict {
            Verdict::Pass => ("pass", None, None),
            Verdict::GiveUp(reason) => ("pass", Some(reason.as_str()), None),
            Verdict::Retry { holds, wait, .. } => {
                let wait_ms = wait.map(|end| end.as_millis() as u64);
                (if holds { "hold" } else { "retry" }, None, Some(wait_ms))
            }
        };
        Self {
            status,
            action,
            rule: rule.map(|rule| rule.name.to_string()),
            gave_up,
            why: why(decision, request, response),
            matched: rule.map(matched),
            after: rule.and_then(|rule| what_went_before(rule, decision.recalled)),
            recognized: signs.iter().map(|sign| sign.name.clone()).collect(),
            wait_ms,
            near_misses: others.filter_map(near_miss).collect(),
            suggestion: (rule.is_none() && status >= 400)
                .then(|| suggest(decision, request, response)),
        }
    }
}

fn why(decision: &Decision<'_>, request: &RequestView<'_>, response: &ResponseView<'_>) -> String {
    let server_delay = decision.server_delay.map(human);
    match decision.verdict {
        Verdict::Retry { deadline, .. } => {
            let safety = if decision.terms.idempotent {
                "the request is idempotent"
            } else {
                "the rule says that resending is safe"
            };
            let asked = server_delay
                .map(|delay| format!("; the server asks for {delay}"))
                .unwrap_or_default();
            format!(
                "the error is transient and {safety}{asked}; abide keeps trying for {}",
                human(deadline)
            )
        }
        Verdict::GiveUp(reason @ Reason::NotIdempotent) => {
            let method = request.method;
            format!(
                "the rule matched, but this {method} is not safe to resend; {}",
                reason.remedy()
            )
        }
        Verdict::GiveUp(Reason::RetryAfter) => match server_delay {
            Some(delay) => format!(
                "the rule matched, but the server asks for {delay}, which is past the deadline"
            ),
            None => "the rule matched, but the server asks for no retry".into(),
        },
        Verdict::GiveUp(reason) => format!(
            "the rule matched, but no second attempt is possible; {}",
            reason.remedy()
        ),
        Verdict::Pass if decision.rule.is_some() => {
            "the rule says to hand this over at once".into()
        }
        Verdict::Pass if response.body.sample().is_none() => {
            "no rule matches, and an event stream is never inspected beyond `first_event`".into()
        }
        Verdict::Pass => "no rule matches, so the response is handed over at once".into(),
    }
}

fn what_went_before(rule: &Rule, recalled: &Recalled) -> Option<String> {
    Some(match rule.after?.support(recalled)? {
        Support::Write(seen) => match seen.place {
            Place::Credential => "the earlier call created the request's credential".into(),
            Place::Url => format!(
                "the earlier call created `{}`, which the request is for",
                seen.name
            ),
            Place::Error => format!(
                "the earlier call created `{}`, which the error names",
                seen.name
            ),
            Place::Any => format!(
                "the earlier call created `{}`, which the request names",
                seen.name
            ),
        },
        Support::Delete => "the earlier call deleted something".into(),
        Support::Unseen(most) => format!(
            "no write that explains it was seen, so the rule holds for only {}",
            human(most)
        ),
    })
}

/// What a rule found in the response, cut to fit a line.
fn quote(rule: &Rule, response: &ResponseView<'_>) -> Option<String> {
    let text = rule.response.found(response)?.text;
    let text = text.trim_matches(|c: char| c.is_whitespace() || ":\">".contains(c));
    Some(text.chars().take(MAX_QUOTED_CHARS).collect())
}

/// Why a rule that found something in this response did not decide.
fn near_miss(
    rule: &Rule,
    decision: &Decision<'_>,
    request: &RequestView<'_>,
    response: &ResponseView<'_>,
) -> Option<String> {
    let response_matches = rule.response.matches(response) == Some(true);
    let request_matches = rule.request.matches(request) == Some(true);
    if response_matches && request_matches {
        if let Some(after) = rule
            .after
            .filter(|after| after.support(decision.recalled).is_none())
        {
            return Some(
                match after.earlier {
                    Earlier::Write { .. } => {
                        "matched, but only for something that was just created (see --after)"
                    }
                    Earlier::Delete => "matched, but only just after a delete (see --after)",
                }
                .into(),
            );
        }
        let may_decide =
            rule.action == Action::Pass || rule.safe_to_resend || decision.terms.idempotent;
        return Some(if may_decide {
            "matched, but an earlier rule comes first".into()
        } else {
            format!("matched, but this {} is not safe to resend", request.method)
        });
    }
    if !response_matches && !request_matches {
        return None;
    }
    // A rule that only looks at the status would be a near miss too often to be worth naming.
    let found = quote(rule, response)?;
    if request_matches {
        let shortfall = rule.response.shortfall(response);
        return (!found.is_empty()).then(|| format!("found `{found}`, but {shortfall}"));
    }
    if rule.request.reads_body() && request.body.sample().is_none() {
        return Some("the response matches, but a streamed request's body is never seen".into());
    }
    Some(
        "the response matches, but the request does not (see --method, --path and --header)".into(),
    )
}

/// The rule that the summary and the status page would offer. If no host is known, it is for any.
fn suggest(
    decision: &Decision<'_>,
    request: &RequestView<'_>,
    response: &ResponseView<'_>,
) -> Suggestion {
    let sample = response.body.sample();
    let (bytes, complete) =
        sample.map_or((&[][..], true), |sample| (&sample.bytes, sample.complete));
    let host = request
        .host()
        .or(decision.settings.urls.first().map(BaseUrl::host));
    let source = (request.method.as_str(), host.as_deref().unwrap_or(NO_HOST));
    let mut suggestion = Suggestion::new(
        source,
        decision.terms.idempotent,
        response,
        &Description::of(bytes, complete),
    );
    for text in [
        &mut suggestion.suggested_rule,
        &mut suggestion.suggested_flag,
    ] {
        *text = text.replacen(&format!(", host: {NO_HOST}"), "", 1);
    }
    suggestion
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "verdict:   {}", self.action)?;
        let wait = self.wait_ms.map(
            |ends| match ends.map(|ms| human(Duration::from_millis(ms))) {
                [least, most] if least == most => least,
                [least, most] => format!("{least} to {most}, then longer each time"),
            },
        );
        let gave_up = self
            .gave_up
            .map(|reason| format!("Abide-Gave-Up: {reason}"));
        let facts = [
            ("status", Some(self.status.to_string())),
            ("rule", self.rule.clone()),
            ("matched", self.matched.clone()),
            ("after", self.after.clone()),
            (
                "sign",
                (!self.recognized.is_empty()).then(|| self.recognized.join(", ")),
            ),
            ("why", Some(self.why.clone())),
            ("wait", wait),
            ("header", gave_up),
        ];
        let misses = self
            .near_misses
            .iter()
            .map(|miss| ("near miss", Some(format!("{}: {}", miss.rule, miss.why))));
        for (label, text) in facts.into_iter().chain(misses) {
            if let Some(text) = text {
                write!(f, "\n{:<11}{}", format!("{label}:"), printable(&text))?;
            }
        }
        if let Some(suggestion) = &self.suggestion {
            let flag = &suggestion.suggested_flag;
            write!(
                f,
                "\n\nIf this error is transient, add this flag, or its value to `retry.rules`:\n\n{flag}"
            )?;
            if let Some(advice) = &suggestion.suggested_for_write {
                write!(f, "\n\nNote that {advice}.")?;
            }
        }
        Ok(())
    }
}
