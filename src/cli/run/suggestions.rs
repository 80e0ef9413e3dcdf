//! The errors that no rule matched, each with the flag that would retry it.

use crate::cli::output::count;
use crate::learn::table::ErrorRow;

const MAX_LISTED: usize = 5;

/// `errors` are most recent first, and so are the lines, since the last error is the likeliest cause.
pub fn lines(errors: &[ErrorRow]) -> Vec<String> {
    let mut unmatched: Vec<&ErrorRow> = Vec::new();
    for error in errors
        .iter()
        .filter(|error| error.rule.is_none() && !error.created)
    {
        // One rule covers every path.
        let rule = &error.suggested.suggested_rule;
        if !unmatched
            .iter()
            .any(|later| later.suggested.suggested_rule == *rule)
        {
            unmatched.push(error);
        }
    }
    let heading = match (unmatched.len(), unmatched.len().saturating_sub(MAX_LISTED)) {
        (0, _) => return Vec::new(),
        (1, _) => "no rule matched this error:".into(),
        (_, 0) => "no rule matched these errors (the last comes first):".into(),
        (_, more) => format!(
            "no rule matched these errors (the last comes first), nor {}:",
            count(more, "earlier one")
        ),
    };
    let mut lines = vec![heading];
    for error in unmatched.into_iter().take(MAX_LISTED) {
        lines.push(format!("  {}", describe(error)));
        // The flag ends its line, so that it is easy to copy.
        lines.push(format!(
            "    if it is transient: {}",
            error.suggested.suggested_flag
        ));
        let caution = error.suggested.suggested_for_write.iter();
        lines.extend(caution.map(|caution| format!("    {caution}")));
    }
    lines
}

pub fn describe(error: &ErrorRow) -> String {
    let ErrorRow {
        method, host, path, ..
    } = error;
    let status = error.grpc_name.clone().unwrap_or(error.status.to_string());
    let mut line = format!("{method} {host}{path} got {status}");
    if error.count > 1 {
        line += &format!(", {} times", error.count);
    }
    if !error.message.is_empty() {
        line += &format!(": {}", error.message);
    }
    line
}
