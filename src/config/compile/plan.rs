//! The settings for one request: the upstream's, overridden by the routes that match it.

use std::time::Duration;

use http::StatusCode;

use super::route::{Route, Timeouts};
use super::upstream::Upstream;
use crate::config::file;
use crate::config::file::values::OrNone;
use crate::message::Fields;
use crate::policy::matcher::RequestView;
use crate::policy::retry::Terms;
use crate::policy::rule::Rule;
use crate::policy::{grpc, rule};

/// How long before a client's own timeout its last attempt may start. gRPC passes the time that is left on to the
/// server, so it needs less.
const GRPC_MARGIN: Duration = Duration::from_millis(100);
const SDK_MARGIN: Duration = Duration::from_secs(2);

/// What applies to one request. A key that few requests need is read with `Upstream::route_key`.
#[derive(Debug, Clone)]
pub struct Plan {
    pub terms: Terms,
    pub timeouts: Timeouts,
    pub stream: bool,
    pub hedge: Option<Duration>,
    /// How long the client says that it will wait.
    pub client_timeout: Option<Duration>,
    /// The indexes of the routes that match, in the order written.
    routes: Vec<usize>,
}

impl Upstream {
    pub fn plan(&self, request: &RequestView<'_>) -> Plan {
        let is_grpc = request.headers.is_grpc();
        let matches = |index: &usize| self.routes[*index].request.matches(request) == Some(true);
        let routes: Vec<usize> = (0..self.routes.len()).filter(matches).collect();
        let says = |index: &usize| self.routes[*index].written.idempotent_methods;
        let trusts_method = routes.iter().find_map(says).unwrap_or(self.trusts_methods);
        let mut plan = Plan {
            terms: Terms {
                backoff: self.backoff,
                deadline: self.deadline,
                max_attempts: self.max_attempts,
                idempotent: rule::is_idempotent(request, trusts_method),
                gated: true,
                endpoints: self.urls.len().max(1)
                    + self.fallback.as_ref().map_or(0, |own| own.urls.len()),
            },
            timeouts: self.timeouts,
            stream: is_grpc,
            hedge: self.hedge,
            client_timeout: if is_grpc {
                grpc::timeout(request.headers)
            } else {
                sdk_timeout(request.headers)
            },
            routes,
        };
        // The first route to set a key wins, so it is applied last.
        for index in plan.routes.iter().rev() {
            let written = &self.routes[*index].written;
            let terms = &mut plan.terms;
            terms.deadline = written.deadline.map_or(terms.deadline, Into::into);
            terms.max_attempts = written
                .max_attempts
                .map_or(terms.max_attempts, OrNone::count);
            terms.idempotent = written.idempotent.unwrap_or(terms.idempotent);
            terms.gated = written.gate.unwrap_or(terms.gated);
            plan.timeouts = plan.timeouts.overridden_by(&written.timeouts);
            plan.hedge = written.hedge.map_or(plan.hedge, OrNone::duration);
            plan.stream = written.stream.unwrap_or(plan.stream);
        }
        // Only a whole body can be saved, so a request that may be saved is not streamed.
        plan.stream = plan.stream && !self.may_save(request);
        // abide stops a little before the client would, so that its answer is heard.
        if let Some(timeout) = plan.client_timeout {
            let margin = if is_grpc { GRPC_MARGIN } else { SDK_MARGIN };
            let last_start = timeout - margin.min(timeout / 10);
            plan.terms.deadline = plan.terms.deadline.min(last_start);
        }
        plan
    }

    /// The routes that match a request, in the order written.
    pub fn routes_of<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a Route> {
        plan.routes.iter().map(|index| &self.routes[*index])
    }

    /// A key's value in the first matching route that sets it.
    pub fn route_key<T>(&self, plan: &Plan, key: impl Fn(&file::Route) -> Option<T>) -> Option<T> {
        self.routes_of(plan).find_map(|route| key(&route.written))
    }

    /// Whether an `outlive_client` route matches, or could once the body is read.
    pub fn may_save(&self, request: &RequestView<'_>) -> bool {
        for route in &self.routes {
            let Some(outlive_client) = route.written.outlive_client else {
                continue;
            };
            match route.request.matches(request) {
                Some(true) => return outlive_client,
                None if outlive_client => return true,
                _ => {}
            }
        }
        false
    }

    /// Whether a route can be ruled in or out only by the request's body.
    pub fn routes_need_body(&self, request: &RequestView<'_>) -> bool {
        let undecided =
            |route: &Route| route.request.reads_body() && route.request.matches(request).is_none();
        self.routes.iter().any(undecided)
    }

    /// Whether any rule or route may have to look at this request's body.
    pub fn reads_request_body(&self, request: &RequestView<'_>) -> bool {
        let undecided =
            |rule: &Rule| rule.request.reads_body() && rule.request.matches(request).is_none();
        self.routes_need_body(request) || self.rules.iter().any(undecided)
    }

    /// The rules that can match a response with this status, or more.
    pub fn rules_for(&self, status: StatusCode) -> &[Rule] {
        if status.as_u16() < 400 {
            &self.success_rules
        } else {
            &self.rules
        }
    }

    /// How much of a request's body its matchers see: at least 1 MiB, which covers any ordinary request.
    pub fn request_sample_size(&self) -> u64 {
        self.inspect.max.max(1 << 20)
    }
}

/// The timeout of an SDK made by Stainless, such as OpenAI's and Anthropic's, in seconds. Python's sends the first
/// header and the others the second.
fn sdk_timeout(headers: &Fields) -> Option<Duration> {
    let names = ["x-stainless-read-timeout", "x-stainless-timeout"];
    let seconds = |name| headers.text(name)?.parse().ok();
    let timeout = Duration::try_from_secs_f64(names.into_iter().find_map(seconds)?).ok()?;
    // TypeScript's rounds down to whole seconds.
    (!timeout.is_zero()).then_some(timeout)
}
