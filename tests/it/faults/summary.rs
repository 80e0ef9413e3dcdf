//! What happened in a run, for people.

use std::collections::BTreeMap;

use super::check::{Finding, attempts_allowed, excuse, source, was_asked_again};
use super::ledger::{Attempt, Author, Call, Ledger, Outcome};
use super::path::Entrance;
use super::run::Run;
use super::script::Kind;

pub fn print(run: &Run, ledger: &Ledger) {
    let Ledger {
        calls, attempts, ..
    } = ledger;
    let first = calls.iter().map(|call| call.began).min();
    let last = calls.iter().map(|call| call.ended).max();
    let took = first.zip(last).map(|(from, to)| to - from);
    println!(
        "seed {}: {} requests and {} attempts in {:.1?}",
        run.seed,
        calls.len(),
        attempts.len(),
        took.unwrap_or_default()
    );
    println!(
        "{} reloads; {} SIGTERMs; {} stops of endpoints, {} of them outages of both",
        ledger.reloads,
        ledger.shutdowns.len(),
        ledger.stops.len(),
        ledger.outages.len()
    );
    let by_call = |title, describe: fn(&Ledger, &Call) -> Option<String>| {
        tally(
            title,
            calls.iter().filter_map(|call| describe(ledger, call)),
        );
    };
    by_call("entrances", |_, call| Some(entrance(call).into()));
    by_call("client to abide", |_, call| {
        Some(call.path.front.to_string())
    });
    by_call("abide to upstream", |_, call| {
        Some(call.path.back.to_string())
    });
    let faults = attempts.iter().map(|attempt| attempt.fault);
    tally(
        "the upstream's faults",
        faults.map(|fault| format!("{fault:?}")),
    );
    by_call("what the clients saw", |ledger, call| {
        Some(outcome(ledger, call))
    });
    by_call("saved writes", saved_write);
    by_call("downloads", download);
    let resumes = attempts.iter().filter_map(|attempt| attempt.resume);
    tally(
        "ranges that abide asked for, by what the upstream did with them",
        resumes.map(|handling| format!("{handling:?}")),
    );
    println!(
        "at the start: {:?}\nat rest:      {:?}",
        ledger.before, ledger.after
    );
    if !ledger.is_at_rest() {
        println!("open at the end: {:#?}", ledger.open_files);
    }
    if let Some((early, late)) = ledger.memory_trend() {
        let [early, late] = [early, late].map(|bytes| bytes as f64 / f64::from(1 << 20));
        println!(
            "resident memory of the last process: {early:.1} MiB in its second quarter, {late:.1} MiB in its last"
        );
    }
}

fn entrance(call: &Call) -> &'static str {
    match call.path.entrance {
        Entrance::Listener => "an upstream's listener",
        Entrance::Intercepted(_) => "the forward proxy, intercepted",
        Entrance::Tunnel(_) => "the forward proxy, tunnelled",
    }
}

fn outcome(ledger: &Ledger, call: &Call) -> String {
    match &call.outcome {
        Outcome::Answered(reply) => {
            let author = match reply.author {
                Author::Abide => "abide",
                Author::Upstream(_) | Author::Unknown => "the upstream",
            };
            let end = if reply.whole {
                ""
            } else {
                ", visibly cut short"
            };
            format!("{} from {author}{end}", reply.status)
        }
        Outcome::Unanswered(error) => match excuse(ledger, call) {
            Some(excuse) => format!("no answer: {excuse}"),
            None => format!("no answer, and no excuse: {error}"),
        },
        Outcome::SeenToLeave if call.saved => "hung up on a saved write".into(),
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

fn saved_write(ledger: &Ledger, call: &Call) -> Option<String> {
    if !call.saved {
        return None;
    }
    let attempts = ledger.attempts_of(call.id);
    let fate = if ledger.undelivered.contains_key(&call.id) {
        "left on disk"
    } else if call.reply().is_some() {
        "answered"
    } else if attempts.iter().any(Attempt::was_accepted) {
        "delivered without the client"
    } else {
        "neither answered, delivered nor on disk"
    };
    Some(fate.into())
}

fn download(ledger: &Ledger, call: &Call) -> Option<String> {
    let reply = call.reply().filter(|_| call.kind == Kind::Download)?;
    let attempts = ledger.attempts_of(call.id);
    let resumed = was_asked_again(call, source(reply, attempts)?, attempts);
    let fate = match (reply.whole, resumed) {
        _ if reply.status >= 300 => "refused",
        (true, false) => "whole, from one response",
        (true, true) => "whole, after resuming",
        (false, false) => "aborted",
        (false, true) => "aborted, after trying to resume",
    };
    Some(fate.into())
}

fn tally(title: &str, items: impl Iterator<Item = String>) {
    let mut counts = BTreeMap::<String, usize>::new();
    for item in items {
        *counts.entry(item).or_default() += 1;
    }
    println!("{title}: {}", counts.values().sum::<usize>());
    for (item, count) in counts {
        println!("{count:>9}  {item}");
    }
}

/// The first findings of each kind, each with both ends' account of its request.
pub fn explain(findings: &[Finding], ledger: &Ledger) -> String {
    let mut by_breach = BTreeMap::<String, Vec<usize>>::new();
    for finding in findings {
        let requests = by_breach.entry(format!("{:?}", finding.breach));
        requests.or_default().extend(finding.request);
    }
    let mut text = String::new();
    for (breach, requests) in by_breach {
        text += &format!("\n{breach}, in {} requests", requests.len());
        let shown = &requests[..requests.len().min(6)];
        for call in ledger.calls.iter().filter(|call| shown.contains(&call.id)) {
            text += &account(ledger, call);
        }
    }
    text
}

fn account(ledger: &Ledger, call: &Call) -> String {
    let mut text = format!(
        "\n  request {}: {:?}, {:?}, {} bytes; {} to {}, {}; saved: {}; in a shutdown: {}\n    after {:.1?}: {:?}",
        call.id,
        call.kind,
        call.conduct,
        call.body.length,
        call.path.front,
        call.path.back,
        entrance(call),
        call.saved,
        ledger.met_a_shutdown(call),
        call.ended - call.began,
        call.outcome,
    );
    for attempt in ledger.attempts_of(call.id).iter().take(10) {
        let response = attempt.response.as_ref();
        text += &format!(
            "\n    attempt {} after {:.1?}: {:?}; read {:?} bytes; resume {:?}; status and length {:?}",
            attempt.serial,
            attempt.arrived - call.began,
            attempt.fault,
            attempt.body.map(|body| body.length),
            attempt.resume,
            response.map(|(status, body)| (status, body.len())),
        );
    }
    text
}
