//! What happened in a run, for people.

use std::collections::BTreeMap;

use super::check::{Finding, attempts_allowed};
use super::ledger::{Author, Call, Ledger, Outcome};
use super::run::Run;

pub fn print(run: &Run, ledger: &Ledger) {
    let Ledger {
        calls,
        attempts,
        stops,
        outages,
        reloads,
        ..
    } = ledger;
    let span = calls
        .iter()
        .map(|call| call.began)
        .min()
        .zip(calls.iter().map(|call| call.ended).max());
    let took = span.map(|(from, to)| to - from).unwrap_or_default();
    println!(
        "seed {}: {} requests and {} attempts in {took:.1?}",
        run.seed,
        calls.len(),
        attempts.len()
    );
    println!(
        "{reloads} reloads; {} stops of endpoints, {} of them outages of both",
        stops.len(),
        outages.len()
    );
    tally(
        "the upstream's faults",
        attempts
            .iter()
            .map(|attempt| format!("{:?}", attempt.fault)),
    );
    tally(
        "what the clients saw",
        calls.iter().map(|call| describe(ledger, call)),
    );
    println!(
        "at the start: {:?}\nat rest:      {:?}",
        ledger.before, ledger.after
    );
    if let Some((early, late)) = ledger.memory_trend() {
        let [early, late] = [early, late].map(|bytes| bytes as f64 / f64::from(1 << 20));
        println!(
            "resident memory: {early:.1} MiB in the second quarter, {late:.1} MiB in the last"
        );
    }
}

fn describe(ledger: &Ledger, call: &Call) -> String {
    match &call.outcome {
        Outcome::Answered(reply) => {
            let author = if reply.author == Author::Abide {
                "abide"
            } else {
                "the upstream"
            };
            format!(
                "{} from {author}{}",
                reply.status,
                if reply.body.is_none() {
                    ", visibly cut short"
                } else {
                    ""
                }
            )
        }
        Outcome::Unanswered(error) => format!("no answer: {error}"),
        Outcome::SeenToLeave => match attempts_allowed(ledger, call) {
            None => "hung up while an endpoint stopped".into(),
            Some(0) => "hung up during an outage; no attempt allowed".into(),
            Some(most) if most <= ledger.attempts_of(call.id).len() => {
                "hung up; no further attempt allowed".into()
            }
            Some(_) => "hung up; one attempt may have been on its way".into(),
        },
        Outcome::Left => format!("left: {:?}", call.conduct),
    }
}

fn tally(title: &str, items: impl Iterator<Item = String>) {
    let mut counts = BTreeMap::<String, usize>::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    println!("{title}:");
    counts
        .iter()
        .for_each(|(item, count)| println!("{count:>9}  {item}"));
}

/// The first findings, each with both ends' account of its request.
pub fn explain(findings: &[Finding], ledger: &Ledger) -> String {
    let account = |finding: &Finding| {
        let mut text = format!("\n{:?}", finding.breach);
        if let Some(call) = ledger
            .calls
            .iter()
            .find(|call| Some(call.id) == finding.request)
        {
            text += &format!("\n  {call:?}");
            text.extend(
                ledger
                    .attempts_of(call.id)
                    .iter()
                    .take(10)
                    .map(|attempt| format!("\n  {attempt:?}")),
            );
        }
        text
    };
    findings.iter().take(10).map(account).collect()
}
