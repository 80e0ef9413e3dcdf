//! One upstream, with its presets folded in.

mod pace;
mod transport;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderName, header};

pub use self::pace::RetryBudget;
pub(super) use self::transport::base_url;
use self::transport::base_urls;
pub use self::transport::{Fallback, Transport};
use super::error_members::ErrorMembers;
use super::listeners::{Listen, Purpose};
use super::matchers::{each, header_name};
use super::preset_file::is_auto;
use super::presets::Presets;
use super::readiness::Readiness;
use super::route::{Route, Timeouts};
use super::rules;
use super::tls::ListenTls;
use crate::config::claims::matches_any;
use crate::config::file;
use crate::config::file::values::{FOREVER, OrNone, Text};
use crate::config::lint;
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::url::BaseUrl;
use crate::policy::backoff::Backoff;
use crate::policy::host::HostPattern;
use crate::policy::rule::Rule;
use crate::policy::sign::Signs;

const DEFAULT_DEADLINE: Duration = Duration::from_secs(25);

#[derive(Debug)]
pub struct Upstream {
    pub name: Arc<str>,
    /// Empty exactly when `intercept` is not.
    pub urls: Vec<BaseUrl>,
    pub fallback: Option<Fallback>,
    pub intercept: Vec<HostPattern>,
    /// Absent with `intercept`.
    pub listen: Option<Listen>,
    pub listen_tls: ListenTls,
    pub env: Vec<String>,
    pub transport: Arc<Transport>,
    pub rewrite_urls: Vec<HeaderName>,
    pub deadline: Duration,
    /// Whether the user gave `deadline` or `--deadline`.
    pub has_own_deadline: bool,
    /// The most requests per second.
    pub rate: Option<f64>,
    pub hedge: Option<Duration>,
    pub timeouts: Timeouts,
    pub max_concurrent: usize,
    pub rules: Vec<Rule>,
    pub max_attempts: Option<u32>,
    pub backoff: Backoff,
    pub budget: RetryBudget,
    pub inspect: Inspect,
    pub readiness: Readiness,
    pub routes: Vec<Route>,
    /// Those of `rules` that can match a status below 400, so that a healthy response skips the rest.
    pub success_rules: Vec<Rule>,
    pub resume: bool,
    /// The silence that counts as a break in a download that can be resumed.
    pub download_idle: Option<Duration>,
    pub error_members: ErrorMembers,
    /// Whether a PUT or a DELETE is taken for idempotent where no route says.
    pub trusts_methods: bool,
    /// The longest `after_write` of any rule, on any host. Zero if there is none.
    pub looks_back: Duration,
    /// Present if not every host, or not every exchange, gets the same presets.
    pub per_host: Option<Arc<dyn PerHost>>,
}

/// What an upstream's presets say of one host. `host` is absent for an upstream with a `url`.
pub trait PerHost: fmt::Debug + Send + Sync {
    /// Whether any preset claims this intercepted host, or a path on it.
    fn is_claimed(&self, host: &BaseUrl) -> bool;

    /// The signs to look for in its traffic.
    fn signs(&self, host: Option<&BaseUrl>) -> Signs;

    /// The upstream as compiled with this host's presets, or `None` if that is the upstream itself.
    fn settings(&self, host: Option<&BaseUrl>) -> Option<Arc<Upstream>>;

    /// The host's settings with the `guessed` presets added, each a `Sign::preset` bit. `base` is those without them.
    fn guessed_settings(
        &self,
        base: &Upstream,
        host: Option<&BaseUrl>,
        guessed: u64,
    ) -> Option<Arc<Upstream>>;
}

impl Upstream {
    /// Leaves `listen` to the caller, who knows the other listeners.
    pub(super) fn compile(
        name: &Text,
        written: &file::Upstream,
        presets: Presets,
        purpose: Purpose,
        inputs: &mut Inputs,
        warnings: &mut Vec<Fault>,
    ) -> Result<Self, Fault> {
        check_name(name)?;
        check_destination(name, written)?;
        let retry = &written.retry;
        let own_rules = rules::own_rules(retry)?;
        let mut routes = Route::compile_all(&written.routes)?;
        let readiness = Readiness::compile(written, &presets, purpose)?;
        routes.extend(presets.routes);

        let deadline = written
            .deadline
            .as_ref()
            .map(|given| given.0)
            .or(presets.deadline);
        let deadline = deadline.unwrap_or(DEFAULT_DEADLINE);
        warnings.extend(lint::impatient_clients(
            written.deadline.as_ref(),
            presets.client_timeout,
        ));
        warnings.extend(lint::dead_rules(&own_rules, &routes));
        warnings.extend(lint::overlong_delays(&own_rules, &routes, deadline));

        let mut rules: Vec<Rule> = own_rules.into_iter().map(|rule| rule.value).collect();
        let is_enabled = |rule: &Rule| {
            retry
                .disable_rules
                .iter()
                .all(|name| *rule.name != name.value)
        };
        rules.extend(
            presets
                .rules
                .into_iter()
                .chain(Rule::standard())
                .filter(is_enabled),
        );
        let windows = rules.iter().filter_map(|rule| Some(rule.after?.within));
        let looks_back = windows.max().unwrap_or_default();
        let urls = base_urls(&written.url, &[], inputs)?;
        assume_hosts(&urls, &mut rules, &mut routes);
        Ok(Self {
            name: name.as_str().into(),
            readiness,
            error_members: presets.error_members,
            fallback: Fallback::compile(written, &urls, inputs)?,
            urls,
            intercept: each(&written.intercept, host_pattern)?,
            listen: None,
            listen_tls: ListenTls::compile(written.listen_tls.as_ref(), inputs)?,
            env: each(&written.env, variable_name)?,
            transport: Arc::new(Transport::compile(written, inputs)?),
            rewrite_urls: rewrite_urls(written.rewrite_urls.as_deref(), presets.rewrite_urls)?,
            deadline,
            has_own_deadline: written.deadline.is_some(),
            rate: pace::rate(written.rate.as_ref())?,
            hedge: written.hedge.and_then(OrNone::duration),
            timeouts: default_timeouts(written, purpose).overridden_by(&written.timeouts),
            max_concurrent: written
                .max_concurrent
                .map_or(usize::MAX, OrNone::count_or_max),
            max_attempts: retry.max_attempts.and_then(OrNone::count),
            backoff: pace::backoff(&retry.backoff)?,
            budget: RetryBudget::compile(retry.budget.as_ref())?,
            inspect: Inspect::compile(&retry.inspect),
            success_rules: success_rules(&rules),
            resume: written.resume.unwrap_or(true),
            download_idle: written.download_idle,
            rules,
            routes,
            trusts_methods: !written.presets.iter().any(is_auto),
            looks_back,
            per_host: None,
        })
    }

    /// Takes over what was settled for `base` after it had been compiled: its listener, and the certificates that `run`
    /// found for it.
    pub(super) fn connect_like(&mut self, base: &Self) {
        self.urls.clone_from(&base.urls);
        self.listen.clone_from(&base.listen);
        self.listen_tls.clone_from(&base.listen_tls);
        self.transport.clone_from(&base.transport);
    }

    /// Whether `intercept` has this host, other than by `'*'`.
    pub fn names_host(&self, host: &str, port: u16) -> bool {
        let mut patterns = self.intercept.iter();
        patterns.any(|pattern| !pattern.is_catch_all() && pattern.matches(host, port))
    }

    pub fn intercepts(&self, url: &BaseUrl) -> bool {
        matches_any(&self.intercept, url)
    }

    pub fn intercepts_all(&self) -> bool {
        self.intercept.iter().any(HostPattern::is_catch_all)
    }

    /// Whether a client that reaches the listener acts with credentials that are not its own.
    pub fn lends_credentials(&self) -> bool {
        let mut fallback = self.fallback.iter();
        self.transport.adds_credentials(&self.urls)
            || fallback.any(|own| own.transport.adds_credentials(&own.urls))
    }
}

fn default_timeouts(written: &file::Upstream, purpose: Purpose) -> Timeouts {
    let mut timeouts = Timeouts::DEFAULT;
    // Under `run` the tool's own time limits are the only ones.
    if purpose == Purpose::Private {
        timeouts.response = FOREVER;
    }
    // A host that is only slow to connect to, as behind a resolver that times out, must still work.
    if written.intercepts_all() {
        timeouts.connect = Duration::from_secs(30);
    }
    timeouts
}

/// Lets `host` matchers go by the upstream's own URLs.
fn assume_hosts(urls: &[BaseUrl], rules: &mut [Rule], routes: &mut [Route]) {
    let of_rules = rules.iter_mut().map(|rule| &mut rule.request);
    let of_routes = routes.iter_mut().map(|route| &mut route.request);
    for matcher in of_rules.chain(of_routes) {
        for url in urls {
            matcher.assume_host(&url.host());
        }
    }
}

/// How much of a response's body rules may read, and how long they wait for it.
#[derive(Debug, Clone, Copy)]
pub struct Inspect {
    pub max: u64,
    pub wait: Duration,
}

impl Inspect {
    fn compile(written: &file::Inspect) -> Self {
        Self {
            max: written.max.map_or(256 << 10, OrNone::bytes_or_max),
            wait: written
                .wait
                .map_or(Duration::from_secs(2), OrNone::or_forever),
        }
    }
}

fn check_name(name: &Text) -> Result<(), Fault> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if name.is_empty() || !name.chars().all(allowed) {
        return Err(name.fault("invalid upstream name\nuse letters, digits, `-`, `_` and `.`"));
    }
    Ok(())
}

/// An upstream has `url` or `intercept`, and only the keys that go with it.
fn check_destination(name: &Text, written: &file::Upstream) -> Result<(), Fault> {
    let Some(host) = written.intercept.first() else {
        if written.url.is_empty() {
            return Err(name.fault(
                "this upstream has no `url`\n\
                 add `url: https://host`, or `intercept` for the forward proxy",
            ));
        }
        return Ok(());
    };
    let conflicts = [
        ("url", !written.url.is_empty()),
        ("fallback", written.fallback.is_some()),
        ("listen", written.listen.is_some()),
        ("listen_tls", written.listen_tls.is_some()),
        ("env", !written.env.is_empty()),
        ("probes", !written.readiness.probes.is_empty()),
        ("readiness.headers", !written.readiness.headers.0.is_empty()),
    ];
    match conflicts.into_iter().find(|(_, given)| *given) {
        Some((key, _)) => Err(host.fault(format!(
            "`intercept` and `{key}` do not go together\n\
             intercepted hosts are reached through `forward_proxy`; remove one of the two"
        ))),
        None => Ok(()),
    }
}

fn success_rules(rules: &[Rule]) -> Vec<Rule> {
    let can_match = |rule: &&Rule| (100..400).any(|status| rule.response.allows_status(status));
    rules.iter().filter(can_match).cloned().collect()
}

fn rewrite_urls(
    written: Option<&[Text]>,
    from_presets: Vec<HeaderName>,
) -> Result<Vec<HeaderName>, Fault> {
    let mut names = match written {
        Some(names) => each(names, header_name)?,
        None => vec![header::LOCATION, header::CONTENT_LOCATION, header::LINK],
    };
    names.extend(from_presets);
    names.sort_by(|a, b| a.as_str().cmp(b.as_str()));
    names.dedup();
    Ok(names)
}

fn host_pattern(host: &Text) -> Result<HostPattern, Fault> {
    host.parse()
        .map_err(|why| host.fault(format!("{why}\nfor example '*.amazonaws.com'")))
}

fn variable_name(name: &Text) -> Result<String, Fault> {
    if name.is_empty() || name.expanded || name.contains(['=', '\0', '$', ' ']) {
        return Err(
            name.fault("expected a variable's name\nwrite it bare, as in `DATABRICKS_HOST`")
        );
    }
    Ok(name.value.clone())
}
