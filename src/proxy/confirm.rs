//! Answers a write only once a follow-up probe has seen its effect. The write itself is never repeated.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use http::{HeaderMap, StatusCode, Uri, header};
use percent_encoding::{CONTROLS, percent_decode, percent_encode};
use serde_json::Value as Json;
use tokio::time::{Instant, sleep};

use super::exchange::{Answered, Ending, Exchange};
use super::wait::Halt;
use super::{Departed, Problem, rewrite};
use crate::config::{Confirm, HttpProbe, Route, is_credential};
use crate::gate::Rank;
use crate::gate::probe::{self, Miss};
use crate::policy::matcher::{Content, Sample};
use crate::policy::pattern::Pattern;
use crate::policy::reason::Reason;
use crate::policy::template::{Value, Variable, has_dot_segment};
use crate::telemetry::journal::StepKind;
use crate::upstream::Endpoint;

/// How long the write's response may take to arrive whole, when the probe needs something from it.
const LEAST_WAIT: Duration = Duration::from_secs(10);

impl Exchange<'_> {
    pub async fn confirm(&mut self, ending: Ending) -> Result<Ending, Departed> {
        match (
            self.plan
                .confirm
                .and_then(|route| Some((route, route.confirm.as_ref()?))),
            ending,
        ) {
            (
                Some((route, confirm)),
                Ending {
                    result: Ok(answered),
                    gave_up: None,
                    ..
                },
            ) => Box::pin(self.confirm_answer(route, confirm, answered)).await,
            (_, ending) => Ok(ending),
        }
    }

    async fn confirm_answer(
        &mut self,
        route: &Route,
        confirm: &Confirm,
        mut answered: Answered,
    ) -> Result<Ending, Departed> {
        let answer = &mut answered.answer;
        if confirm.when.matches(&answer.view(Content::Unread)) == Some(false) {
            return Ok(Ending::new(Ok(answered), None));
        }
        let mut inspect = self.service.config.inspect;
        inspect.wait = inspect.wait.max(LEAST_WAIT);
        let sample = answer
            .body
            .inspect(&answer.head.headers, &self.service.shared.quota, inspect)
            .await;
        let seen = match confirm.when.matches(&answer.view(sample.as_ref().into())) {
            Some(false) => return Ok(Ending::new(Ok(answered), None)),
            None => Err("too little of the response could be read to judge `when`".into()),
            Some(true) => match confirm
                .probe(&|variable| self.lookup(variable, route, &answered, sample.as_ref()))
            {
                Ok(probe) => self.watch(confirm, &probe, &answered.endpoint).await?,
                Err(why) => Err(why),
            },
        };
        self.service.metrics.count_confirmation(seen.is_ok());
        self.story.confirmed = seen.is_ok();
        let Err(why) = seen else {
            return Ok(Ending::new(Ok(answered), None));
        };
        let status = answered.answer.head.status.as_u16();
        let cause = format!(
            "the write was answered {status}, but route `{}` could not confirm it: {why}",
            route.name
        );
        let result = match confirm.fail {
            true => Err(Problem::new(
                StatusCode::GATEWAY_TIMEOUT,
                "proxy_internal_response",
                &cause,
            )),
            false => Ok(answered),
        };
        Ok(Ending {
            result,
            gave_up: Some(Reason::Unconfirmed),
            cause: Some(cause),
        })
    }

    /// The inner error says why the write was not seen.
    async fn watch(
        &mut self,
        confirm: &Confirm,
        probe: &HttpProbe,
        written: &Arc<Endpoint>,
    ) -> Result<Result<(), String>, Departed> {
        let Ok(_room) = self.room() else {
            return Ok(Err(Problem::overloaded().message));
        };
        let carried = self
            .head
            .headers
            .iter()
            .filter(|(name, _)| is_credential(name) || *name == header::HOST);
        let mut inherited: HeaderMap = carried
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect();
        inherited.remove(header::PROXY_AUTHORIZATION);
        let (config, gate) = (&*self.service.config, &*self.target.gate);
        let deadline = self.deadline();

        self.story.step(
            &self.head,
            StepKind::Confirm,
            Instant::now(),
            "the write to become visible".into(),
        );
        self.story.set_waiting(true);
        let mut latest = "the gate let no probe through in time".to_owned();
        let rounds = async {
            let mut passes = 0;
            loop {
                // Each round queues as a new request does. With no endpoint ready, it would only take the turn of one
                // that could open the gate.
                let rank = Rank {
                    holds: 0,
                    arrived: Instant::now(),
                };
                let pass = match self.plan.gate && !gate.ready_endpoints().is_empty() {
                    true => Some(
                        gate.pass(rank, None)
                            .await
                            .map_err(|_| "the upstream is blocked")?,
                    ),
                    false => None,
                };
                let endpoints = self.witnesses(written);
                let ask = |endpoint| {
                    probe::http(
                        probe,
                        endpoint,
                        &inherited,
                        config.inspect,
                        config.readiness.timeout,
                    )
                };
                let miss =
                    Miss::worst(join_all(endpoints.iter().map(|endpoint| ask(endpoint))).await);
                drop(pass);
                let delay = miss.as_ref().and_then(|miss| miss.delay);
                (passes, latest) = match miss {
                    Some(miss) if miss.blocking => return Err(miss.text),
                    Some(miss) if delay > Some(deadline - Instant::now()) => {
                        return Err(format!(
                            "{}, and asks for a wait that is past the deadline",
                            miss.text
                        ));
                    }
                    Some(miss) => (0, miss.text),
                    None if endpoints.is_empty() => (0, "no endpoint is ready".into()),
                    None => (
                        passes + 1,
                        format!("only {} of {} passes", passes + 1, confirm.passes),
                    ),
                };
                if passes >= confirm.passes {
                    return Ok(());
                }
                sleep(delay.unwrap_or_default().max(confirm.interval)).await;
            }
        };
        let result = self.bounds(deadline).wait(rounds).await;
        self.story.set_waiting(false);
        match result {
            Ok(seen) => Ok(seen),
            Err(Halt::Departed) => Err(Departed),
            Err(Halt::GiveUp(Reason::Shutdown)) => Ok(Err("abide is shutting down".into())),
            Err(Halt::GiveUp(_)) => Ok(Err(latest)),
        }
    }

    /// The endpoints that must show a write.
    fn witnesses(&self, written: &Arc<Endpoint>) -> Vec<Arc<Endpoint>> {
        let ready = self.target.gate.ready_endpoints();
        // A reload may have brought in other servers, which never saw the write and would call anything deleted.
        let moved = !self.target.gate.has_endpoint(&written.url);
        if moved || (ready.is_empty() && !self.plan.gate) {
            vec![written.clone()]
        } else {
            ready
        }
    }

    fn lookup(
        &self,
        variable: &Variable,
        route: &Route,
        answered: &Answered,
        sample: Option<&Sample>,
    ) -> Result<Value, String> {
        match variable {
            Variable::Path => Ok(Value::Encoded(self.head.uri.path().to_owned())),
            Variable::Location => self
                .location(answered)
                .map(Value::Encoded)
                .map_err(str::to_owned),
            Variable::Json(path) => {
                match sample.and_then(|sample| sample.nodes(path).first().copied()) {
                    Some(Json::String(text)) => Ok(Value::Plain(text.clone().into_bytes())),
                    // What does not fit 64 bits is rounded, and would name something else.
                    Some(Json::Number(number)) if number.is_f64() => {
                        Err("the number is not a 64-bit integer".into())
                    }
                    Some(Json::Number(number)) => Ok(Value::Plain(number.to_string().into_bytes())),
                    Some(_) => Err("the field is not a string or a number".into()),
                    None => Err("the response has no such field".into()),
                }
            }
            Variable::Group(name) => {
                let (request, matcher) = (self.view(), &route.request);
                let capture = |patterns: &[Pattern], text: &[u8]| {
                    patterns.iter().find_map(|pattern| {
                        Some(
                            pattern
                                .regex()
                                .captures(text)?
                                .name(name)?
                                .as_bytes()
                                .to_vec(),
                        )
                    })
                };
                let in_query = || {
                    let spaced: Vec<u8> = capture(&matcher.query, request.query.as_bytes())?
                        .into_iter()
                        .map(|byte| if byte == b'+' { b' ' } else { byte })
                        .collect();
                    Some(percent_decode(&spaced).collect())
                };
                let in_header = || {
                    let values = |(header, patterns): &(_, Vec<Pattern>)| {
                        request
                            .headers
                            .get_all(header)
                            .iter()
                            .find_map(|value| capture(patterns, value.as_bytes()))
                    };
                    matcher.headers.iter().find_map(values)
                };
                let plain = || {
                    in_query()
                        .or_else(in_header)
                        .or_else(|| capture(&matcher.body, &request.body.sample()?.bytes))
                        .map(Value::Plain)
                };
                let encoded = capture(&matcher.path, request.path.as_bytes())
                    .map(|bytes| Value::Encoded(String::from_utf8_lossy(&bytes).into_owned()));
                encoded
                    .or_else(plain)
                    .ok_or_else(|| "the group matched nothing".into())
            }
        }
    }

    /// The response's Location as a path below the upstream's URL. Any other place is refused.
    fn location(&self, answered: &Answered) -> Result<String, &'static str> {
        const OUTSIDE: &str = "the Location is outside this upstream";
        let value = answered
            .answer
            .head
            .headers
            .get(header::LOCATION)
            .ok_or("the response has no Location")?;
        // Servers put raw names in a Location, and clients escape them.
        let escaped = percent_encode(value.as_bytes(), &const { CONTROLS.add(b' ') }).to_string();
        let reference = escaped.split('#').next().unwrap_or_default();
        let first_segment = reference.split(['/', '?']).next().unwrap_or_default();
        let target = if reference.starts_with('?') {
            format!("{}{reference}", self.head.uri.path())
        } else if first_segment.is_empty() || first_segment.contains(':') {
            let own = rewrite::own_urls(self.target.urls(), &answered.endpoint, &self.head.headers);
            let rest = own
                .iter()
                .find_map(|url| url.relative(reference))
                .ok_or(OUTSIDE)?;
            format!("/{}", rest.strip_prefix('/').unwrap_or(rest))
        } else {
            let folder = self
                .head
                .uri
                .path()
                .rsplit_once('/')
                .map_or("", |(folder, _)| folder);
            format!(
                "{folder}/{}",
                reference.strip_prefix("./").unwrap_or(reference)
            )
        };
        let path = target
            .parse::<Uri>()
            .map_err(|_| OUTSIDE)?
            .path()
            .to_owned();
        if has_dot_segment(path.as_bytes()) || path.starts_with("//") || path.contains('\\') {
            Err(OUTSIDE)
        } else {
            Ok(target)
        }
    }
}
