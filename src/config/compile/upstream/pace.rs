//! How fast an upstream's requests and retries may go.

use std::time::Duration;

use crate::config::file;
use crate::config::file::values::{Located, OrNone, Text};
use crate::config::load::diagnostic::Fault;
use crate::policy::backoff::{Backoff, Jitter};
use crate::policy::budget::Rate;

/// What limits the retries that do not help.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RetryBudget {
    /// The user wrote no `budget`, so it follows the traffic.
    Adaptive,
    /// `budget: none`.
    Unlimited,
    Fixed(Rate),
}

impl RetryBudget {
    pub(super) fn compile(written: Option<&OrNone<file::Budget>>) -> Result<Self, Fault> {
        Ok(match written {
            None => Self::Adaptive,
            Some(OrNone(None)) => Self::Unlimited,
            Some(OrNone(Some(written))) => Self::Fixed(Rate {
                burst: written.burst.map_or(100, Into::into),
                per_second: at_least(0.001, written.per_second.as_ref())?.unwrap_or(10.0),
            }),
        })
    }
}

pub(super) fn backoff(written: &file::Backoff) -> Result<Backoff, Fault> {
    let initial = match &written.initial {
        Some(initial) => initial.0,
        None => Duration::from_millis(200),
    };
    let max = written
        .max
        .map_or(initial.max(Duration::from_secs(5)), Into::into);
    if let Some(given) = &written.initial
        && initial > max
    {
        return Err(given.fault("`initial` is longer than `max`\nshorten it, or raise `max`"));
    }
    Ok(Backoff {
        initial,
        max,
        multiplier: at_least(1.0, written.multiplier.as_ref())?.unwrap_or(2.0),
        jitter: match written.jitter {
            file::Jitter::Equal => Jitter::Equal,
            file::Jitter::Full => Jitter::Full,
            file::Jitter::None => Jitter::None,
        },
    })
}

/// Requests per second, from a text such as `20/s` or `0.5/m`.
pub(super) fn rate(written: Option<&Text>) -> Result<Option<f64>, Fault> {
    let Some(text) = written.filter(|text| text.trim() != "none") else {
        return Ok(None);
    };
    let invalid =
        || text.fault("expected a rate\nwrite a number and /s, /m or /h, as in `20/s`, or `none`");
    let (count, unit) = text.split_once('/').ok_or_else(invalid)?;
    let count: f64 = count.trim().parse().map_err(|_| invalid())?;
    let per_second = match unit.trim() {
        "s" => count,
        "m" => count / 60.0,
        "h" => count / 3600.0,
        _ => return Err(invalid()),
    };
    if !per_second.is_finite() || per_second < 0.01 / 3600.0 {
        return Err(text.fault("this rate is out of range\nthe least is `0.01/h`"));
    }
    Ok(Some(per_second))
}

fn at_least(least: f64, written: Option<&Located<f64>>) -> Result<Option<f64>, Fault> {
    let Some(number) = written else {
        return Ok(None);
    };
    if !number.is_finite() || number.value < least {
        return Err(number.fault(format!("this number is out of range\nthe least is {least}")));
    }
    Ok(Some(number.value))
}
