//! Writes what was learned as a preset, with the evidence in comments.

use std::collections::{BTreeSet, HashSet};
use std::fmt::{self, Formatter};
use std::time::Duration;

use super::evidence::Fate;
use super::render::{escape, is_visible};
use super::rules::{Kind, Lessons, MAX_KINDS, Matcher, Rule};
use super::vocabulary;

/// The default deadline leaves room for an error that clears within this time.
const SHORT_WAIT: Duration = Duration::from_secs(20);
/// A longer gap is a person who came back later, and says nothing of the error.
const LONG_WAIT: Duration = Duration::from_secs(300);
const MAX_QUOTED: usize = 200;

pub struct Preset<'a> {
    pub lessons: &'a Lessons<'a>,
    /// Whether the user vouches that these errors mean that nothing ran.
    pub resend_writes: bool,
}

impl Matcher {
    /// Whether abide resends such a request only if a rule says that it is safe.
    pub fn may_be_write(&self) -> bool {
        !self
            .method
            .as_ref()
            .is_some_and(http::Method::is_idempotent)
    }
}

impl fmt::Display for Preset<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let lessons = self.lessons;
        writeln!(
            f,
            "# Written by `abide learn`. Read it, then use it with `--preset ./FILE.yaml`."
        )?;
        writeln!(
            f,
            "description: Errors that cleared when the same request was sent again"
        )?;
        let waits = lessons.rules.iter().filter_map(Rule::longest_wait);
        let longest = waits
            .filter(|wait| (SHORT_WAIT..=LONG_WAIT).contains(wait))
            .max();
        if let Some(longest) = longest {
            writeln!(
                f,
                "# Half as much again as the slowest error took. Keep it below your client's timeout."
            )?;
            writeln!(
                f,
                "deadline: {}s",
                (longest.as_secs() * 3 / 2).next_multiple_of(10)
            )?;
        }
        write!(
            f,
            "rules:{}",
            if lessons.rules.is_empty() { " []" } else { "" }
        )?;
        let mut names = HashSet::new();
        for rule in &lessons.rules {
            let stem = name(rule);
            let mut name = stem.clone();
            let mut number = 1;
            while !names.insert(name.clone()) {
                number += 1;
                name = format!("{stem}-{number}");
            }
            self.rule(f, &name, rule)?;
        }
        let ambiguous =
            "These cleared, but a rule for them would also match an error that did not:";
        list(f, ambiguous, &lessons.ambiguous)?;
        list(
            f,
            "These did not clear, and no rule above matches them:",
            &lessons.uncleared,
        )?;
        if lessons.unlisted > 0 {
            write!(
                f,
                "\n\n# {} more errors are left out: at most {MAX_KINDS} kinds are listed.",
                lessons.unlisted
            )?;
        }
        Ok(())
    }
}

impl Preset<'_> {
    fn rule(&self, f: &mut Formatter<'_>, name: &str, rule: &Rule<'_>) -> fmt::Result {
        let matcher = &rule.matcher;
        write!(f, "\n\n  # {}", example(&rule.kinds[0]))?;
        let seen = times(rule.kinds.iter().map(|kind| kind.calls.len()).sum());
        write!(f, "\n  # Seen {seen}. The same request then succeeded")?;
        match rule.longest_wait() {
            Some(wait) => write!(f, ", within {}.", rounded_up(wait))?,
            None => write!(f, ".")?,
        }
        if matcher.body.is_none() {
            write!(
                f,
                "\n  # The recording lacks the body, so this matches on the status alone."
            )?;
        }
        if matcher.may_be_write() && !self.resend_writes {
            write!(
                f,
                "\n  # A write is resent only with an Idempotency-Key. If this error means that nothing ran, use --resend-writes."
            )?;
        } else if matcher.may_be_write() && matcher.status >= 500 {
            write!(
                f,
                "\n  # After a 5xx the write may have run, and resending it would run it twice. Check this one."
            )?;
        }
        write!(f, "\n  - name: {name}")?;
        if let Some(method) = &matcher.method {
            write!(f, "\n    request:")?;
            let is_plain = method
                .as_str()
                .bytes()
                .all(|byte| byte.is_ascii_uppercase());
            let method = if is_plain {
                method.to_string()
            } else {
                quote(method.as_str())
            };
            write!(f, "\n      method: {method}")?;
            regexes(
                f,
                "      host",
                matcher
                    .hosts
                    .iter()
                    .map(|host| format!("^{}$", escape(host))),
            )?;
            regexes(
                f,
                "      path",
                rule.kinds.iter().filter_map(|kind| kind.path.clone()),
            )?;
        }
        if let Some((header, value)) = &matcher.operation {
            write!(
                f,
                "\n      headers: {{{header}: {}}}",
                quote(&escape(value))
            )?;
        }
        write!(f, "\n    response:\n      status: {}", matcher.status)?;
        regexes(f, "      body", matcher.body.iter().cloned())?;
        if !matcher.exceptions.is_empty() {
            write!(f, "\n      not:")?;
            regexes(f, "        body", matcher.exceptions.iter().cloned())?;
        }
        // A conditional PUT or DELETE is not idempotent either.
        let is_read = matcher.method.as_ref().is_some_and(http::Method::is_safe);
        if self.resend_writes && !is_read {
            write!(f, "\n    safe_to_resend: true")?;
        }
        Ok(())
    }
}

/// `key` comes with its indentation.
fn regexes(f: &mut Formatter<'_>, key: &str, regexes: impl Iterator<Item = String>) -> fmt::Result {
    let quoted: Vec<String> = regexes.map(|regex| quote(&regex)).collect();
    if let [only] = &quoted[..] {
        return write!(f, "\n{key}: {only}");
    }
    if !quoted.is_empty() {
        write!(f, "\n{key}:")?;
    }
    let indent = key.len() - key.trim_start().len() + 2;
    for regex in quoted {
        write!(f, "\n{:indent$}- {regex}", "")?;
    }
    Ok(())
}

fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn list(f: &mut Formatter<'_>, heading: &str, kinds: &[Kind<'_>]) -> fmt::Result {
    if !kinds.is_empty() {
        write!(f, "\n\n# {heading}")?;
    }
    for kind in kinds {
        let why = match kind.fate {
            Fate::Cleared(_) | Fate::NeverSucceeded => "",
            Fate::OtherCredentials => "; it succeeded, but perhaps only with other credentials",
            Fate::Created => "; it succeeded, but only after a write to that resource",
        };
        write!(
            f,
            "\n# - {} ({}{why})",
            example(kind),
            times(kind.calls.len())
        )?;
    }
    Ok(())
}

/// `POST api.example.com/jobs 409: The cluster is starting`, safe in a comment.
fn example(kind: &Kind<'_>) -> String {
    let mut line = String::new();
    if let Some(target) = &kind.calls[0].target {
        let place = format!(
            "{} {}{}",
            target.method, target.authority, target.shown_path
        );
        line = comment(&place) + " ";
    }
    line += &kind.matcher.status.to_string();
    if !kind.message.is_empty() {
        line = line + ": " + &comment(&kind.message);
    }
    line
}

/// Text that cannot end the comment, or act on a terminal.
fn comment(text: &str) -> String {
    let mut safe = String::new();
    for c in text.chars().take(MAX_QUOTED) {
        if is_visible(c) {
            safe.push(c);
        } else {
            safe.extend(c.escape_debug());
        }
    }
    if text.chars().nth(MAX_QUOTED).is_some() {
        safe.push('…');
    }
    safe
}

fn times(count: usize) -> String {
    match count {
        1 => "once".into(),
        _ => format!("{count} times"),
    }
}

fn rounded_up(wait: Duration) -> String {
    let seconds = wait.as_secs() + 1;
    humantime::format_duration(Duration::from_secs(seconds)).to_string()
}

/// `learned-409-cluster-starting`.
fn name(rule: &Rule<'_>) -> String {
    let is_plain =
        |word: &&str| word.len() <= 24 && word.bytes().all(|byte| byte.is_ascii_alphabetic());
    let words = rule.kinds[0].message.split([' ', '_', ':', ',', '.']);
    let mut seen = BTreeSet::new();
    let words = words
        .filter(is_plain)
        .filter(|word| word.len() > 1 && vocabulary::is_specific(word))
        .map(str::to_lowercase)
        .filter(|word| seen.insert(word.clone()));
    let stem = format!("learned-{}", rule.matcher.status);
    words.take(3).fold(stem, |name, word| name + "-" + &word)
}
