//! Checks a typed file, fills in its defaults, and builds the settings.

pub mod confirm;
pub mod listeners;
mod probe;
pub mod rules;
mod tls;
mod upstream;

use std::env;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use self::listeners::Listeners;
use super::file::File;
use super::file::values::{Count, FOREVER, OrNone, Period, Size, Text};
use super::load::diagnostic::Fault;
use super::load::document::Origin;
use super::{Config, Inputs, Limits, Log, LogLevel, LogRequests, Purpose, Shutdown};

/// The settings, and warnings about them.
pub fn config(
    file: File,
    purpose: Purpose,
    inputs: &mut Inputs,
) -> Result<(Config, Vec<Fault>), Fault> {
    const NO_UPSTREAM: &str =
        "there is no upstream\nadd `upstreams:`, a name under that, and a `url:`";
    let declared = file
        .upstreams
        .ok_or_else(|| <Fault as serde::de::Error>::custom(NO_UPSTREAM).at(Origin::Node(0)))?;
    if declared.0.is_empty() {
        return Err(declared.fault(NO_UPSTREAM));
    }
    let mut listeners = Listeners::new(purpose);
    let admin = listeners.admin(file.admin)?;

    let intercepting = declared
        .0
        .iter()
        .find_map(|(_, upstream)| upstream.intercept.first());
    let forward_proxy = match (file.forward_proxy, intercepting) {
        (Some(OrNone(None)), Some(host)) => {
            return Err(
                host.fault("`intercept` needs the forward proxy\nwrite `forward_proxy: {listen: 127.0.0.1:8888}`")
            );
        }
        (Some(OrNone(None)), None) | (None, None) => None,
        (None, Some(_)) => Some(listeners.claim("the forward proxy", None, 8888)?),
        (Some(OrNone(Some(proxy))), _) => Some(listeners.claim(
            "the forward proxy",
            proxy.listen.map(|listen| (listen.0, listen.origin)),
            8888,
        )?),
    };

    let several = declared
        .0
        .iter()
        .filter(|(_, upstream)| upstream.intercept.is_empty())
        .count()
        > 1;
    let (mut upstreams, mut warnings) = (Vec::new(), Vec::new());
    for (name, written) in &declared.0 {
        let mut upstream = upstream::compile(name, written, inputs, &mut warnings)?;
        if upstream.intercept.is_empty() {
            if several && purpose == Purpose::Serve && written.listen.is_none() {
                return Err(
                    name.fault("with several upstreams, each needs its own `listen`\nadd one, such as `listen: 8081`")
                );
            }
            let given = written
                .listen
                .as_ref()
                .map(|listen| (listen.0, listen.origin));
            upstream.listen =
                Some(listeners.claim(&format!("upstream `{}`", name.value), given, 8080)?);
        }
        if upstream.lends_credentials()
            && upstream
                .listen
                .or(forward_proxy)
                .is_some_and(|at| !at.address.ip().is_loopback())
        {
            warnings.push(name.fault(
                "this upstream adds credentials, and its listener is not on loopback\nanyone who can connect acts with them; listen on 127.0.0.1",
            ));
        }
        upstreams.push(Arc::new(upstream));
    }
    for (upstream, (_, written)) in upstreams.iter().zip(&declared.0) {
        for (url, text) in upstream.urls.iter().zip(&written.url) {
            if let Some((owner, address)) = listeners
                .taken
                .iter()
                .find(|(_, address)| url.reaches(*address))
            {
                return Err(text.fault(format!(
                    "this upstream is abide itself: {owner} listens on {address}, so requests would loop\npoint `url` at the real service, or choose another `listen` port"
                )));
            }
        }
    }

    let private = purpose == Purpose::Private;
    let config = Config {
        upstreams,
        admin,
        forward_proxy,
        limits: Limits {
            waiting: count_or(&file.limits.waiting, Some(10_000))
                .map_or(usize::MAX, |count| count as usize),
            body_memory: size_or(&file.limits.body_memory, 1 << 20),
            body: size_or(&file.limits.body, 1 << 30),
            total_memory: size_or(&file.limits.total_memory, 64 << 20),
            total_disk: size_or(&file.limits.total_disk, 4 << 30),
            stall: limit(&file.limits.stall).unwrap_or(Duration::from_secs(30)),
        },
        shutdown: Shutdown {
            delay: file.shutdown.delay.map_or(Duration::ZERO, |delay| delay.0),
            grace: file
                .shutdown
                .grace
                .map_or(Duration::from_secs(25), |grace| {
                    grace.0.map_or(FOREVER, |grace| grace.0)
                }),
        },
        // A private proxy shares its terminal with a tool, and reports in its own words.
        log: Log {
            format: file.log.format,
            level: file
                .log
                .level
                .unwrap_or(if private && file.log.requests.is_none() {
                    LogLevel::Error
                } else {
                    LogLevel::Info
                }),
            requests: file.log.requests.unwrap_or(LogRequests::Eventful),
        },
        data_dir: data_dir(file.data_dir, inputs),
        workers: match file.workers.map_or(Some(1), |workers| workers.0) {
            Some(count) => count as usize,
            None => std::thread::available_parallelism().map_or(1, usize::from),
        },
        warnings: Vec::new(),
    };
    Ok((config, warnings))
}

pub fn data_dir(given: Option<Text>, inputs: &Inputs) -> PathBuf {
    if let Some(path) = given {
        return inputs.resolve(&path.value);
    }
    let state = env::var_os("XDG_STATE_HOME")
        .filter(|path| !path.is_empty())
        .map(PathBuf::from);
    state
        .unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".local/state"))
        .join("abide")
}

fn period_or(given: Option<Period>, default_millis: u64) -> Duration {
    given.map_or(Duration::from_millis(default_millis), |period| period.0)
}

/// `None` if the key is absent, and `FOREVER` if it is `none`.
fn limit(given: &Option<OrNone<Period>>) -> Option<Duration> {
    given
        .as_ref()
        .map(|given| given.0.map_or(FOREVER, |period| period.0))
}

fn size_or(given: &Option<OrNone<Size>>, default: u64) -> u64 {
    given
        .as_ref()
        .map_or(default, |given| given.0.map_or(u64::MAX, |size| size.0))
}

fn count_or(given: &Option<OrNone<Count>>, default: Option<u32>) -> Option<u32> {
    given
        .as_ref()
        .map_or(default, |given| given.0.map(|count| count.0))
}
