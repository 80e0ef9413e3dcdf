//! Which requests a rule, a route or a sign is for.

use http::Method;

use super::common::{
    HeaderTest, JsonTest, all, allows, and, field_matches, header_matches, search,
};
use crate::policy::pattern::{self, Pattern};
use crate::policy::view::RequestView;

/// Every part that is given must hold. Within a part, any item may.
#[derive(Debug, Clone, Default)]
pub struct RequestMatcher {
    pub methods: Vec<Method>,
    pub host: Vec<Pattern>,
    pub path: Vec<Pattern>,
    pub query: Vec<Pattern>,
    pub headers: Vec<HeaderTest>,
    pub body: Vec<Pattern>,
    pub json: Vec<JsonTest>,
    pub not: Vec<RequestMatcher>,
}

impl RequestMatcher {
    #[inline]
    pub fn matches(&self, request: &RequestView<'_>) -> Option<bool> {
        // The method rules out most routes, so it is checked without a call.
        if !self.methods.is_empty() && !self.methods.contains(request.method) {
            return Some(false);
        }
        self.matches_beyond_method(request)
    }

    fn matches_beyond_method(&self, request: &RequestView<'_>) -> Option<bool> {
        let Self {
            methods: _,
            host,
            path,
            query,
            headers,
            body,
            json,
            not,
        } = self;
        let is_wanted = |name: String| pattern::any(host, name.as_bytes());
        let head_matches = allows(path, request.path.as_bytes())
            && allows(query, request.query.as_bytes())
            && headers
                .iter()
                .all(|own| header_matches(own, request.headers))
            && (host.is_empty() || request.host().is_some_and(is_wanted));
        if !head_matches {
            return Some(false);
        }
        let holds = all(not, |not| Some(!not.matches(request)?));
        let holds = and(holds, || search(body, request.body));
        and(holds, || all(json, |own| field_matches(own, request.body)))
    }

    /// Makes `host` hold for every request if it holds for the host in the upstream's URL.
    ///
    /// The clients of such an upstream put abide's own address in `Host`, so that header cannot be matched.
    pub fn assume_host(&mut self, host: &str) {
        if pattern::any(&self.host, host.as_bytes()) {
            self.host.clear();
        }
        for not in &mut self.not {
            not.assume_host(host);
        }
    }

    pub fn reads_body(&self) -> bool {
        let Self {
            methods: _,
            host: _,
            path: _,
            query: _,
            headers: _,
            body,
            json,
            not,
        } = self;
        !body.is_empty() || !json.is_empty() || not.iter().any(Self::reads_body)
    }

    /// The patterns that can capture a named group.
    pub fn patterns(&self) -> impl Iterator<Item = &Pattern> {
        let Self {
            methods: _,
            host: _,
            path,
            query,
            headers,
            body,
            json: _,
            not: _,
        } = self;
        let headers = headers.iter().flat_map(|(_, patterns)| patterns);
        path.iter().chain(query).chain(headers).chain(body)
    }
}
