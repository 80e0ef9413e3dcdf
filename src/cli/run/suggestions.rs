//! The errors that no rule matched, each with the flag that would retry it.

use crate::cli::output::count;
use crate::learn::table::ErrorRow;
use crate::policy::grpc;

const MAX_LISTED: usize = 5;

/// `errors` are most recent first. The lines end with the most recent, which is the likeliest cause.
pub fn lines(errors: &[ErrorRow]) -> Vec<String> {
    let mut unmatched: Vec<&ErrorRow> = Vec::new();
    for error in errors.iter().filter(|error| error.rule.is_none()) {
        // One flag covers every path, and for an error without words there is no other way to tell them apart.
        if !unmatched.iter().any(|later| says_the_same(later, error)) {
            unmatched.push(error);
        }
    }
    let heading = match (unmatched.len(), unmatched.len().saturating_sub(MAX_LISTED)) {
        (0, _) => return Vec::new(),
        (1, _) => "no rule matched this error:".into(),
        (_, 0) => "no rule matched these errors:".into(),
        (_, more) => format!(
            "no rule matched these errors, nor {}:",
            count(more, "earlier one")
        ),
    };
    unmatched.truncate(MAX_LISTED);
    let mut lines = vec![heading];
    for error in unmatched.iter().rev() {
        lines.push(format!("  {}", describe(error)));
        lines.push(format!("    {}", remedy(error)));
    }
    if unmatched.iter().any(|error| error.grpc_status.is_none()) {
        lines.push("--retry-on resends writes too: if the error can come after a write ran, that write may run twice".into());
    }
    lines
}

fn says_the_same(a: &ErrorRow, b: &ErrorRow) -> bool {
    (&a.host, &a.method, a.status, &a.suggestion) == (&b.host, &b.method, b.status, &b.suggestion)
}

/// The most recent error that may be the cause of a failure.
pub fn last_error(errors: &[ErrorRow]) -> Option<&ErrorRow> {
    errors.first()
}

pub fn describe(error: &ErrorRow) -> String {
    let mut line = format!(
        "{} {}{} got {}",
        error.method,
        error.host,
        error.path,
        status(error)
    );
    if error.count > 1 {
        line += &format!(", {} times", error.count);
    }
    if !error.message.is_empty() {
        line += &format!(": {}", error.message);
    }
    line
}

fn status(error: &ErrorRow) -> String {
    let name = error
        .grpc_status
        .and_then(|code| grpc::status_names().nth(code.into()));
    name.map_or(error.status.to_string(), str::to_owned)
}

/// The flag ends the line, so that it is easy to copy. A suggestion holds no `'`.
fn remedy(error: &ErrorRow) -> String {
    let condition = if error.idempotent {
        "if it is transient".into()
    } else {
        format!(
            "if it is transient, and means that the {} did not run",
            error.method
        )
    };
    let flag = format!("--retry-on '{}'", error.suggestion);
    if error.grpc_status.is_some() {
        format!(
            "{condition}, add a rule with `grpc_status: [{}]`",
            status(error)
        )
    } else if error.message.is_empty() {
        format!(
            "{condition}, add a rule with `status: {}`, or for any error with this body: {flag}",
            error.status
        )
    } else {
        format!("{condition}: {flag}")
    }
}
