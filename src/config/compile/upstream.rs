//! Compiles one upstream, folding its presets in.

use std::sync::Arc;
use std::time::Duration;

use http::header;

use super::{count_or, limit, period_or, probe, rules, size_or, tls};
use crate::config::file::values::{Located, OrNone, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::{
    BaseUrl, Inputs, Inspect, Readiness, Timeouts, Transport, Upstream, file, lint, presets,
};
use crate::policy::backoff::{Backoff, Jitter};
use crate::policy::budget::Rate;
use crate::policy::readiness::Thresholds;
use crate::policy::rule::Rule;

/// Leaves `listen` to the caller, who knows the other listeners.
pub fn compile(
    name: &Text,
    written: &file::Upstream,
    inputs: &mut Inputs,
    warnings: &mut Vec<Fault>,
) -> Result<Upstream, Fault> {
    if name.is_empty()
        || !name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    {
        return Err(name.fault("invalid upstream name\nuse letters, digits, `-`, `_` and `.`"));
    }
    check_destination(name, written)?;
    let retry = &written.retry;

    let own = rules::own_rules(retry)?;
    let mut routes = rules::routes(&written.routes)?;
    warnings.extend(lint::dead_rules(&own, &routes));
    let mut rewrite_urls = match &written.rewrite_urls {
        Some(names) => names
            .iter()
            .map(rules::header_name)
            .collect::<Result<_, _>>()?,
        None => vec![header::LOCATION, header::CONTENT_LOCATION, header::LINK],
    };
    let (mut built_in, mut preset_deadline, mut seen) = (Vec::new(), None::<Duration>, Vec::new());
    for name in &written.presets {
        let preset = presets::find(name).map_err(|fault| fault.at(name.origin))?;
        if seen.contains(&preset.name) {
            continue;
        }
        seen.push(preset.name);
        let preset = preset.parse()?;
        built_in.extend(
            rules::rules(&preset.rules)?
                .into_iter()
                .map(|rule| rule.value),
        );
        routes.extend(rules::routes(&preset.routes)?);
        for name in &preset.rewrite_urls {
            rewrite_urls.push(rules::header_name(name)?);
        }
        // Each sits below some client's timeout, so only the shortest sits below them all.
        preset_deadline = preset_deadline
            .into_iter()
            .chain(preset.deadline.map(|deadline| deadline.0))
            .min();
    }
    rewrite_urls.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    rewrite_urls.dedup();
    built_in.extend(Rule::standard());
    for disabled in &retry.disable_rules {
        if !built_in.iter().any(|rule| *rule.name == disabled.value) {
            let fault = disabled.fault("no preset or standard rule has this name");
            return Err(fault.suggest(disabled, built_in.iter().map(|rule| &*rule.name)));
        }
    }
    built_in.retain(|rule| {
        !retry
            .disable_rules
            .iter()
            .any(|disabled| *rule.name == disabled.value)
    });

    let deadline = written
        .deadline
        .map(|deadline| deadline.0)
        .or(preset_deadline)
        .unwrap_or(Duration::from_secs(25));
    warnings.extend(lint::overlong_delays(&own, &routes, deadline));

    let rules: Vec<Rule> = own
        .into_iter()
        .map(|rule| rule.value)
        .chain(built_in)
        .collect();
    let matchers = rules
        .iter()
        .map(|rule| &rule.request)
        .chain(routes.iter().map(|route| &route.request));
    let body_readers = matchers
        .filter(|matcher| matcher.reads_body())
        .cloned()
        .collect();
    let urls = base_urls(&written.url)?;
    Ok(Upstream {
        name: name.as_str().into(),
        readiness: readiness(&written.readiness, urls.len())?,
        urls,
        intercept: written
            .intercept
            .iter()
            .map(|host| {
                host.parse()
                    .map_err(|why| host.fault(format!("{why}\nfor example '*.amazonaws.com'")))
            })
            .collect::<Result<_, _>>()?,
        listen: None,
        listen_tls: tls::listener(written.listen_tls.as_ref(), inputs)?,
        env: written
            .env
            .iter()
            .map(variable_name)
            .collect::<Result<_, _>>()?,
        transport: Arc::new(Transport {
            protocol: written.protocol,
            tls: tls::client(&written.tls, inputs)?,
            // An intercepted client wrote its Host for the real upstream, and may have signed it.
            preserve_host: written.preserve_host || !written.intercept.is_empty(),
            set_headers: rules::header_values(&written.request_headers.set)?,
            remove_headers: written
                .request_headers
                .remove
                .iter()
                .map(rules::end_to_end_header)
                .collect::<Result<_, _>>()?,
        }),
        rewrite_urls,
        deadline,
        timeouts: Timeouts {
            connect: limit(&written.timeouts.connect).unwrap_or(Duration::from_secs(5)),
            response: limit(&written.timeouts.response).unwrap_or(Duration::from_secs(600)),
            idle: written
                .timeouts
                .idle
                .as_ref()
                .and_then(|idle| Some(idle.0?.0)),
        },
        max_concurrent: count_or(&written.max_concurrent, None)
            .map_or(usize::MAX, |count| count as usize),
        rules,
        max_attempts: count_or(&retry.max_attempts, None),
        backoff: backoff(&retry.backoff)?,
        budget: match &retry.budget {
            Some(OrNone(budget)) => budget.as_ref().map(rate).transpose()?,
            None => Some(rate(&file::Budget::default())?),
        },
        inspect: Inspect {
            max: size_or(&retry.inspect.max, 256 << 10),
            wait: limit(&retry.inspect.wait).unwrap_or(Duration::from_secs(2)),
        },
        routes,
        body_readers,
    })
}

/// An upstream has `url` or `intercept`, and only the keys that go with it.
fn check_destination(name: &Text, written: &file::Upstream) -> Result<(), Fault> {
    let Some(host) = written.intercept.first() else {
        let missing = || {
            name.fault("this upstream has no `url`\nadd `url: https://host`, or `intercept` for the forward proxy")
        };
        return written.url.first().map(drop).ok_or_else(missing);
    };
    let conflicts = [
        ("url", !written.url.is_empty()),
        ("listen", written.listen.is_some()),
        ("listen_tls", written.listen_tls.is_some()),
        ("env", !written.env.is_empty()),
        ("probes", !written.readiness.probes.is_empty()),
    ];
    match conflicts.into_iter().find(|(_, given)| *given) {
        Some((key, _)) => Err(host.fault(format!(
            "`intercept` and `{key}` do not go together\nintercepted hosts are reached through `forward_proxy`; remove one of the two"
        ))),
        None => Ok(()),
    }
}

fn base_urls(written: &[Text]) -> Result<Vec<BaseUrl>, Fault> {
    let mut urls: Vec<BaseUrl> = Vec::new();
    for text in written {
        let url = BaseUrl {
            secret_path: text.expanded,
            ..BaseUrl::parse(text).map_err(|why| text.fault(why))?
        };
        if urls
            .iter()
            .any(|other| other.same_origin(&url) && other.path == url.path)
        {
            return Err(text.fault(
                "this endpoint is listed twice\nit would count twice toward the quorum; remove one",
            ));
        }
        urls.push(url);
    }
    Ok(urls)
}

fn variable_name(name: &Text) -> Result<String, Fault> {
    let valid = !name.is_empty() && !name.expanded && !name.contains(['=', '\0', '$', ' ']);
    valid.then(|| name.value.clone()).ok_or_else(|| {
        name.fault("expected a variable's name\nwrite it bare, as in `DATABRICKS_HOST`")
    })
}

fn backoff(written: &file::Backoff) -> Result<Backoff, Fault> {
    let initial = period_or(written.initial.as_deref().copied(), 200);
    let max = written
        .max
        .map_or(initial.max(Duration::from_secs(5)), |max| max.0);
    if let Some(given) = written.initial.as_ref().filter(|_| initial > max) {
        return Err(given.fault("`initial` is longer than `max`\nshorten it, or raise `max`"));
    }
    let jitter = match written.jitter {
        file::Jitter::Equal => Jitter::Equal,
        file::Jitter::Full => Jitter::Full,
        file::Jitter::None => Jitter::None,
    };
    Ok(Backoff {
        initial,
        max,
        multiplier: at_least(&written.multiplier, 1.0, 2.0)?,
        jitter,
    })
}

fn rate(written: &file::Budget) -> Result<Rate, Fault> {
    Ok(Rate {
        burst: written.burst.map_or(100, |burst| burst.0),
        per_second: at_least(&written.per_second, 0.001, 10.0)?,
    })
}

fn at_least(given: &Option<Located<f64>>, least: f64, default: f64) -> Result<f64, Fault> {
    match given {
        Some(number) if !number.is_finite() || number.value < least => {
            Err(number.fault(format!("this number is out of range\nthe least is {least}")))
        }
        given => Ok(given.as_deref().copied().unwrap_or(default)),
    }
}

fn readiness(written: &file::Readiness, endpoints: usize) -> Result<Readiness, Fault> {
    let endpoints = endpoints.max(1);
    let quorum = written.quorum.as_ref().map_or(1, |quorum| {
        quorum.0.map_or(endpoints, |count| count as usize)
    });
    match &written.quorum {
        Some(given) if quorum > endpoints => {
            return Err(given.fault(format!(
                "the quorum can never be met: `url` lists only {endpoints}\nlower it, or list more endpoints"
            )));
        }
        Some(given) if quorum > 1 && written.probes.is_empty() => {
            return Err(given.fault(
                "a quorum above 1 needs probes\nadd `probes: [{tcp: true}]`, or one with a `path`",
            ));
        }
        _ => {}
    }
    Ok(Readiness {
        probes: written
            .probes
            .iter()
            .enumerate()
            .map(|(index, probe)| probe::compile(index, probe))
            .collect::<Result<_, _>>()?,
        thresholds: Thresholds {
            passes: written.passes.map_or(3, |count| count.0),
            failures: written.failures.map_or(2, |count| count.0),
        },
        interval: period_or(written.interval, 1_000),
        ready_interval: written
            .ready_interval
            .as_ref()
            .map_or(Some(Duration::from_secs(10)), |given| Some(given.0?.0)),
        timeout: period_or(written.timeout, 5_000),
        quorum,
    })
}
