//! The settings for one request: the upstream's, overridden by the routes that match it.

use super::route::{Route, Timeouts};
use super::upstream::Upstream;
use crate::config::file;
use crate::config::file::values::OrNone;
use crate::config::headers::is_grpc;
use crate::policy::decision::Terms;
use crate::policy::matcher::RequestView;
use crate::policy::rule;

/// Everything that applies to one request.
#[derive(Debug, Clone)]
pub struct Plan<'a> {
    pub terms: Terms<'a>,
    pub timeouts: Timeouts,
    pub gate: bool,
    pub stream: bool,
    pub outlive_client: bool,
    /// The route whose `confirm` applies.
    pub confirm: Option<&'a Route>,
    /// The routes that match, in the order written.
    routes: Vec<&'a Route>,
}

impl Plan<'_> {
    /// A key's value in the first matching route that sets it.
    pub fn route_key<T>(&self, key: impl Fn(&file::Route) -> Option<T>) -> Option<T> {
        self.routes.iter().find_map(|route| key(&route.written))
    }
}

impl Upstream {
    pub fn plan(&self, request: &RequestView<'_>) -> Plan<'_> {
        let matches = |route: &&Route| route.request.matches(request) == Some(true);
        let mut plan = Plan {
            terms: Terms {
                rules: &self.rules,
                backoff: self.backoff,
                deadline: self.deadline,
                max_attempts: self.max_attempts,
                idempotent: rule::is_idempotent(request),
            },
            timeouts: self.timeouts,
            gate: true,
            stream: is_grpc(request.headers),
            outlive_client: false,
            confirm: None,
            routes: self.routes.iter().filter(matches).collect(),
        };
        // The first route to set a key wins, so it is applied last.
        for route in plan.routes.iter().copied().rev() {
            let written = &route.written;
            let terms = &mut plan.terms;
            terms.deadline = written.deadline.map_or(terms.deadline, Into::into);
            terms.max_attempts = written
                .max_attempts
                .map_or(terms.max_attempts, OrNone::count);
            terms.idempotent = written.idempotent.unwrap_or(terms.idempotent);
            plan.timeouts = plan.timeouts.overridden_by(&written.timeouts);
            plan.gate = written.gate.unwrap_or(plan.gate);
            plan.outlive_client = written.outlive_client.unwrap_or(plan.outlive_client);
            if route.confirm.is_some() {
                plan.confirm = Some(route);
            }
        }
        // Only a whole body can be saved, so a request that may be saved is not streamed.
        if plan.outlive_client {
            plan.stream = false;
        } else if let Some(stream) = plan.route_key(|route| route.stream) {
            plan.stream = stream && !self.may_save(request);
        }
        plan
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

    /// Whether any rule or route that could match this request looks at its body.
    pub fn reads_request_body(&self, request: &RequestView<'_>) -> bool {
        self.body_readers
            .iter()
            .any(|matcher| matcher.matches(request) != Some(false))
    }

    /// How much of a request's body its matchers see: at least 1 MiB, which covers any ordinary request.
    pub fn request_sample_size(&self) -> u64 {
        self.inspect.max.max(1 << 20)
    }
}
