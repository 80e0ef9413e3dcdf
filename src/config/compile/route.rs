//! A route: settings for some of an upstream's requests.

use std::time::Duration;

use super::confirm::Confirm;
use super::rules;
use crate::config::file;
use crate::config::file::values::{Located, OrNone};
use crate::config::load::diagnostic::Fault;
use crate::policy::matcher::RequestMatcher;

#[derive(Debug)]
pub struct Route {
    pub name: String,
    pub request: RequestMatcher,
    pub confirm: Option<Confirm>,
    /// The keys that need no compiling are read from here, through `Plan::route_key`.
    pub written: file::Route,
}

impl Route {
    pub(in crate::config) fn compile_all(
        written: &[Located<file::Route>],
    ) -> Result<Vec<Self>, Fault> {
        let numbered = written.iter().enumerate();
        numbered
            .map(|(index, route)| Self::compile(index, route))
            .collect()
    }

    fn compile(index: usize, written: &Located<file::Route>) -> Result<Self, Fault> {
        let request = rules::request_matcher(&written.request)?;
        let needs_whole_body = request.reads_body() || written.outlive_client == Some(true);
        if written.stream == Some(true) && needs_whole_body {
            return Err(written.fault(
                "a streamed body can be neither matched nor saved\n\
                 remove `stream`, or else `outlive_client` and `request.body`",
            ));
        }
        let name = rules::label(written.name.as_ref(), "routes", index)?;
        let confirm = match &written.confirm {
            Some(confirm) => Some(Confirm::compile(confirm, &request)?),
            None => None,
        };
        Ok(Self {
            name,
            request,
            confirm,
            written: written.value.clone(),
        })
    }
}

/// Limits on one attempt.
#[derive(Debug, Clone, Copy)]
pub struct Timeouts {
    pub connect: Duration,
    pub response: Duration,
    pub idle: Option<Duration>,
}

impl Timeouts {
    pub(super) const DEFAULT: Self = Self {
        connect: Duration::from_secs(5),
        response: Duration::from_secs(600),
        idle: None,
    };

    /// These timeouts, with any that `written` gives in their place.
    pub(super) fn overridden_by(self, written: &file::Timeouts) -> Self {
        Self {
            connect: written.connect.map_or(self.connect, OrNone::or_forever),
            response: written.response.map_or(self.response, OrNone::or_forever),
            idle: written.idle.map_or(self.idle, OrNone::duration),
        }
    }
}
