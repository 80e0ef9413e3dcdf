//! The errors that clients were given, one row for each kind.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::path;
use super::suggestion::Suggestion;

pub const MAX_ROWS: usize = 100;

/// Errors that differ only in their ids, numbers and times. The path and the message are the latest one's.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct ErrorRow {
    pub upstream: String,
    /// A bare name.
    pub host: String,
    /// As the history has it: an intercepted host, with its port if that is unusual, or else the upstream.
    #[serde(default)]
    pub destination: String,
    pub method: String,
    pub path: String,
    pub status: u16,
    /// Of a gRPC call, whose `status` is 200.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc_status: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub grpc_name: Option<String>,
    pub message: String,
    pub count: u64,
    /// In RFC 3339.
    pub last_seen: String,
    pub rule: Option<String>,
    /// A regex for the body.
    pub suggestion: String,
    /// Whether abide would resend the request without a rule's `safe_to_resend`.
    pub idempotent: bool,
    /// Whether it is a 404 that the tool went on to answer by creating the thing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub created: bool,
    #[serde(flatten)]
    pub suggested: Suggestion,
}

/// Beside each row it keeps a `T` of the latest error.
pub struct Table<T> {
    /// Least recently seen first, each with its path's regex.
    rows: Vec<(ErrorRow, String, T)>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { rows: Vec::new() }
    }
}

impl ErrorRow {
    fn source(&self) -> (&str, &str, u16) {
        (&self.upstream, &self.host, self.status)
    }

    fn is_like(&self, other: &Self) -> bool {
        self.source() == other.source()
            && self.destination == other.destination
            && self.method == other.method
            && self.grpc_status == other.grpc_status
            && self.rule == other.rule
            && self.suggestion == other.suggestion
    }
}

impl<T> Table<T> {
    /// Returns whether it is the first of its kind.
    pub fn add(&mut self, mut row: ErrorRow, latest: T) -> bool {
        let path = path::regex(&row.path);
        let mut rows = self.rows.iter();
        let known =
            rows.position(|(known, known_path, _)| known.is_like(&row) && *known_path == path);
        match known {
            Some(index) => row.count += self.rows.remove(index).0.count,
            None if self.rows.len() == MAX_ROWS => self.make_room(),
            None => {}
        }
        self.rows.push((row, path, latest));
        known.is_none()
    }

    /// Drops the oldest of the rows that have most like them, so that a run of 404s pushes out only 404s.
    fn make_room(&mut self) {
        let mut by_source: HashMap<_, usize> = HashMap::new();
        let mut by_words: HashMap<_, usize> = HashMap::new();
        for (row, ..) in &self.rows {
            *by_source.entry(row.source()).or_default() += 1;
            *by_words.entry(&row.suggestion).or_default() += 1;
        }
        let commonest = (0..self.rows.len()).max_by_key(|&index| {
            let (row, ..) = &self.rows[index];
            let crowd = (by_source[&row.source()], by_words[&row.suggestion]);
            (crowd, Reverse(index))
        });
        if let Some(index) = commonest {
            self.rows.remove(index);
        }
    }

    /// Most recently seen first.
    pub fn rows(&mut self) -> impl Iterator<Item = (&ErrorRow, &mut T)> {
        self.rows
            .iter_mut()
            .rev()
            .map(|(row, _, latest)| (&*row, latest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(status: u16, path: &str, suggestion: &str) -> ErrorRow {
        ErrorRow {
            path: path.into(),
            status,
            count: 1,
            suggestion: suggestion.into(),
            ..ErrorRow::default()
        }
    }

    #[test]
    fn errors_that_differ_in_their_ids_share_a_row() {
        let mut table = Table::default();
        table.add(row(409, "/jobs/1", "busy"), ());
        table.add(row(409, "/jobs/1", "gone"), ());
        table.add(row(409, "/runs/1", "busy"), ());
        table.add(row(409, "/jobs/9f3a", "busy"), ());
        let rows: Vec<_> = table.rows().map(|(row, ())| row).collect();
        let seen: Vec<_> = rows.iter().map(|row| (&*row.path, row.count)).collect();
        assert_eq!(seen, [("/jobs/9f3a", 2), ("/runs/1", 1), ("/jobs/1", 1)]);
    }

    #[test]
    fn common_errors_do_not_push_out_a_rare_one() {
        let mut table = Table::default();
        table.add(row(409, "/rare", "busy"), ());
        table.add(row(404, "/rare", "not propagated yet"), ());
        for length in 1..=3 * MAX_ROWS {
            table.add(row(404, &"/a".repeat(length), "not found"), ());
            table.add(row(400, "/", &"b".repeat(length)), ());
        }
        let rows: Vec<_> = table.rows().map(|(row, ())| row).collect();
        assert_eq!(rows.len(), MAX_ROWS);
        assert_eq!(rows.iter().filter(|row| row.path == "/rare").count(), 2);
        assert_eq!(rows[0].suggestion.len(), 3 * MAX_ROWS);
    }
}
