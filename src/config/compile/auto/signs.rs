//! Compiles a preset's `recognize`.

use crate::config::compile::rules;
use crate::config::file;
use crate::config::file::values::Located;
use crate::config::load::diagnostic::Fault;
use crate::policy::matcher::{RequestMatcher, ResponseMatcher};
use crate::policy::pattern::Pattern;
use crate::policy::sign::Sign;

/// `bit` stands for the preset, as in [`Sign::preset`].
pub fn compile(
    preset: &str,
    bit: u64,
    written: &[Located<file::Sign>],
) -> Result<Vec<Sign>, Fault> {
    let compile = |(index, written): (usize, &Located<file::Sign>)| {
        let request = rules::request_matcher(&written.request)?;
        let mut response = match &written.response {
            Some(response) => rules::response_matcher(response)?,
            None => ResponseMatcher::default(),
        };
        if request.reads_body() {
            return Err(written.fault(
                "a sign cannot look at the request's body\nmatch the body in the preset's rules and routes",
            ));
        }
        if response.is_empty() && request.patterns().next().is_none() && request.host.is_empty() {
            return Err(written.fault(
                "this sign would be seen on any host\ngive it a `response`, or a path or a header of the request",
            ));
        }
        // Otherwise every healthy response would be read.
        if response.statuses.is_empty() && response.reads_body() {
            response.statuses.push(400..=599);
        }
        Ok(Sign {
            name: format!("{preset}: recognize[{index}]"),
            preset: bit,
            is_lasting: (written.scope)
                .map_or(request.path.is_empty(), |scope| scope == file::Scope::Host),
            request,
            response,
        })
    };
    written.iter().enumerate().map(compile).collect()
}

/// The sign of a service that a variable puts at one path of a shared host.
pub fn below_path(preset: &str, bit: u64, variable: &str, path: &str) -> Sign {
    Sign {
        name: format!("{preset}: the path in {variable}"),
        preset: bit,
        request: RequestMatcher {
            path: vec![Pattern::search(&format!("^{}(/|$)", regex::escape(path)))],
            ..RequestMatcher::default()
        },
        response: ResponseMatcher::default(),
        is_lasting: false,
    }
}
