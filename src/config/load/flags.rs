//! The flags that stand for keys. They are written into the file's tree, or into an empty one, so that both
//! are checked by the same code.

use std::path;

use super::defaults;
use super::diagnostic::Fault;
use super::document::Document;
use super::edit::{Flag, entries, has_key, items};
use super::node::{Node, Origin, Value};
use super::target::{Check, WaitTarget};
use crate::config::added::Added;

const PROBES: [&str; 2] = ["readiness", "probes"];

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
pub struct Flags {
    /// A built-in rule set (see `abide presets`), a file such as ./team.yaml, or `auto` to choose by host
    #[arg(long = "preset", value_name = "NAME")]
    pub presets: Vec<String>,
    /// A rule in the file's syntax, such as '{request: {method: GET}, response: {status: 500}}'
    #[arg(long = "rule", value_name = "YAML", allow_hyphen_values = true)]
    pub rules: Vec<String>,
    /// Retry any request, a write too, whose error body matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub retry_on: Vec<String>,
    /// Hold and resend nothing, and say what would have been done
    #[arg(long)]
    pub observe: bool,
    /// For one request: how long to keep trying [default: the preset's, or 25s]
    #[arg(long, value_name = "DURATION")]
    pub deadline: Option<String>,
    /// For a probe: how long it must pass without a break
    #[arg(long, value_name = "DURATION")]
    pub stable_for: Option<String>,
    /// For an upstream: after this long unready, fail its requests at once; or `none`
    #[arg(long, value_name = "DURATION")]
    pub give_up_after: Option<String>,
    /// The upstream's base URL, or unix:PATH; repeat it for equivalent endpoints
    #[arg(long, value_name = "URL")]
    pub upstream: Vec<String>,
    /// A host to reach through the forward proxy, such as '*.amazonaws.com', or '*' for all
    #[arg(long, value_name = "HOST", conflicts_with = "upstream")]
    pub intercept: Vec<String>,
    /// Send the client's Host header, not the upstream's
    #[arg(long)]
    pub preserve_host: bool,
    /// A PEM file of certificates to trust for the upstream, instead of the system's
    #[arg(long, value_name = "FILE")]
    pub ca: Option<String>,
    /// A PEM file with a client certificate to present to the upstream
    #[arg(long, value_name = "FILE")]
    pub cert: Option<String>,
    /// A PEM file with that certificate's private key
    #[arg(long, value_name = "FILE")]
    pub key: Option<String>,
    /// Hold requests until this path answers 2xx three times in a row
    #[arg(long = "probe", value_name = "PATH")]
    pub probes: Vec<String>,
    /// A header for the probes, a preset's included
    #[arg(long = "probe-header", value_name = "NAME: VALUE")]
    pub probe_headers: Vec<String>,
    /// A probe passes only if its response's body matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub probe_body: Option<String>,
    /// Where clients connect: a port, or unix:PATH [default for serve: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The admin listener, or `none` [default for serve: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,
    /// Send OpenTelemetry spans to this collector, as OTLP over HTTP
    #[arg(long, value_name = "URL")]
    pub tracing: Option<String>,
    /// Whether every request is logged.
    #[arg(skip)]
    pub verbose: bool,
    /// The one target of `abide wait` that these flags describe.
    #[arg(skip)]
    pub target: Option<WaitTarget>,
    /// The URL of a lone upstream that has been given none.
    #[arg(skip)]
    pub fallback_url: Option<String>,
    /// Whether the file, if there is one, was only found in the working folder. See `found`.
    #[arg(skip)]
    pub file_is_found: bool,
    #[arg(skip)]
    pub added: Added,
}

impl Flags {
    /// These flags without those that name a server or a listener.
    pub fn for_probing(&self) -> Self {
        Self {
            upstream: Vec::new(),
            intercept: Vec::new(),
            listen: None,
            admin: None,
            fallback_url: None,
            added: Added::default(),
            ..self.clone()
        }
    }

    /// The flags that apply to one target of `abide wait`.
    pub fn for_target(&self, target: WaitTarget) -> Self {
        let mut flags = self.for_probing();
        if !target.is_http() {
            flags.clear_http_probes();
        }
        flags.upstream = vec![target.url.clone()];
        flags.target = Some(target);
        flags
    }

    pub fn name_upstream(&self) -> bool {
        !self.upstream.is_empty() || !self.intercept.is_empty()
    }

    /// Whether neither these flags nor the file's tree have an upstream.
    pub(in crate::config) fn leave_no_upstream(&self, root: &Node) -> bool {
        let is_empty = |node: &Node| matches!(&node.value, Value::Map(all) if all.is_empty());
        // A URL that no `--env` gave only stands in, and `defaults` say that a bare run is meant.
        let stands_in = self.added.variables.is_empty() && has_key(root, "defaults");
        !self.name_upstream()
            && (self.fallback_url.is_none() || stands_in)
            && root.get("upstreams").is_none_or(is_empty)
    }

    /// Whether any flag speaks of a probe's request or response.
    pub fn shape_http_probes(&self) -> bool {
        !self.probes.is_empty() || !self.probe_headers.is_empty() || self.probe_body.is_some()
    }

    pub fn clear_http_probes(&mut self) {
        self.probes.clear();
        self.probe_headers.clear();
        self.probe_body = None;
    }

    pub(in crate::config) fn apply(&self, root: &mut Node, is_private: bool) -> Result<(), Fault> {
        let admin = Flag("--admin");
        match self.admin.as_deref() {
            Some("none") => admin.set(root, &["admin"], "none")?,
            Some(address) => {
                admin.set_in_section(admin.find(root, &["admin"])?, "listen", address)?
            }
            None => {}
        }
        if let Some(endpoint) = &self.tracing {
            let flag = Flag("--tracing");
            flag.set_in_section(flag.find(root, &["tracing"])?, "endpoint", endpoint)?;
        }
        if self.verbose {
            Flag("-v").set(root, &["log", "requests"], "all")?;
            Flag("-v").set(root, &["log", "level"], "info")?;
        }
        self.apply_to_upstreams(root, is_private)
    }

    /// A private proxy is a bare run if nothing names an upstream. With `defaults` it is one too, to which the
    /// file's upstreams are added.
    fn apply_to_upstreams(&self, root: &mut Node, is_private: bool) -> Result<(), Fault> {
        let flag = Flag(if self.intercept.is_empty() {
            "--upstream"
        } else {
            "--intercept"
        });
        let is_bare = is_private && self.leave_no_upstream(root);
        let takes_other_hosts = is_private && has_key(root, "defaults") && !self.name_upstream();
        let upstreams = entries(flag.find(root, &["upstreams"])?)?;
        let is_written = !upstreams.is_empty();
        if is_bare {
            upstreams.push((flag.text("default"), defaults::catch_all()?));
        } else if !is_written && (self.name_upstream() || self.fallback_url.is_some()) {
            upstreams.push((flag.text("default"), flag.map()));
        }
        if let ([_, _, ..], Some(flag)) = (&upstreams[..], self.flag_for_one_upstream()) {
            return Err(Fault::new(format!("{flag} needs a file with one upstream"))
                .help("this file has several; set the key in the file instead"));
        }
        let is_alone = upstreams.len() == 1;
        for (_, upstream) in upstreams.iter_mut() {
            if is_private {
                defaults::add_auto(upstream)?;
            }
            if is_alone {
                self.apply_to_only_upstream(upstream, is_private)?;
            }
            self.apply_to_any_upstream(upstream)?;
            if is_private {
                // `--intercept` may have come without `--preset`.
                defaults::add_auto(upstream)?;
            }
        }
        let intercepts = is_alone && has_key(&upstreams[0].1, "intercept");
        let mut written = upstreams.iter_mut().map(|(_, upstream)| upstream);
        if takes_other_hosts && is_written && !written.any(defaults::intercepts_all) {
            let mut others = defaults::catch_all()?;
            self.apply_to_any_upstream(&mut others)?;
            let is_taken = upstreams
                .iter()
                .any(|(name, _)| name.text() == Some("default"));
            upstreams.push((
                flag.text(if is_taken { "other-hosts" } else { "default" }),
                others,
            ));
        }
        if let (Some(address), true) = (&self.listen, intercepts) {
            let flag = Flag("--listen");
            flag.set_in_section(flag.find(root, &["forward_proxy"])?, "listen", address)?;
        }
        Ok(())
    }

    /// A flag that names a server, or that must not reach the wrong one.
    fn flag_for_one_upstream(&self) -> Option<&'static str> {
        let flags = [
            ("--upstream", !self.upstream.is_empty()),
            ("--intercept", !self.intercept.is_empty()),
            ("--listen", self.listen.is_some()),
            ("--probe", !self.probes.is_empty()),
            ("--probe-header", !self.probe_headers.is_empty()),
            ("--probe-body", self.probe_body.is_some()),
            ("--ca", self.ca.is_some()),
            ("--cert", self.cert.is_some()),
            ("--key", self.key.is_some()),
            ("--preserve-host", self.preserve_host),
        ];
        flags
            .into_iter()
            .find_map(|(flag, given)| given.then_some(flag))
    }

    fn apply_to_only_upstream(&self, upstream: &mut Node, is_private: bool) -> Result<(), Fault> {
        Flag("--upstream").set_list(upstream, &["url"], &self.upstream)?;
        Flag("--intercept").set_list(upstream, &["intercept"], &self.intercept)?;
        if self.preserve_host {
            Flag("--preserve-host").set(upstream, &["preserve_host"], "true")?;
        }
        self.apply_tls(upstream)?;
        if has_key(upstream, "intercept") {
            // A private proxy's probes are then for the services that it waits for, which have a `url`.
            return if is_private {
                Ok(())
            } else {
                self.apply_probes(upstream)
            };
        }
        if let (Some(url), false) = (&self.fallback_url, has_key(upstream, "url")) {
            Flag("--env").set(upstream, &["url"], url)?;
        }
        if let Some(address) = &self.listen {
            Flag("--listen").set(upstream, &["listen"], address)?;
        }
        self.apply_probes(upstream)
    }

    fn apply_to_any_upstream(&self, upstream: &mut Node) -> Result<(), Fault> {
        if let Some(deadline) = &self.deadline {
            Flag("--deadline").set(upstream, &["deadline"], deadline)?;
        }
        for name in self.presets.iter().flat_map(|names| names.split(',')) {
            let flag = Flag("--preset");
            flag.push(upstream, &["presets"], flag.text(name))?;
        }
        for regex in &self.retry_on {
            let flag = Flag("--retry-on");
            flag.push(upstream, &["retry", "transient_errors"], flag.text(regex))?;
        }
        for yaml in &self.rules {
            for rule in parse_rules(yaml)? {
                Flag("--rule").push(upstream, &["retry", "rules"], rule)?;
            }
        }
        if let Some(span) = &self.stable_for {
            Flag("--stable-for").set(upstream, &["readiness", "stable_for"], span)?;
        }
        if let Some(period) = &self.give_up_after {
            Flag("--give-up-after").set(upstream, &["readiness", "give_up_after"], period)?;
        }
        Ok(())
    }

    fn apply_tls(&self, upstream: &mut Node) -> Result<(), Fault> {
        let files = [
            ("--ca", "ca", &self.ca),
            ("--cert", "cert", &self.cert),
            ("--key", "key", &self.key),
        ];
        for (flag, key, path) in files {
            // A path in a flag is the shell's, and one in the tree is relative to the file.
            if let Some(path) = path {
                let absolute = path::absolute(path).unwrap_or_default();
                Flag(flag).set(upstream, &["tls", key], &absolute.to_string_lossy())?;
            }
        }
        Ok(())
    }

    fn apply_probes(&self, upstream: &mut Node) -> Result<(), Fault> {
        for path in &self.probes {
            let flag = Flag("--probe");
            let mut probe = flag.map();
            flag.set(&mut probe, &["path"], path)?;
            flag.push(upstream, &PROBES, probe)?;
        }
        if let Some(target) = &self.target {
            self.apply_target(target, upstream)?;
        }
        for header in &self.probe_headers {
            let flag = Flag("--probe-header");
            let Some((name, value)) = header.split_once(':') else {
                return Err(Fault::new("expected `Name: value`").at(Origin::Flag(flag.0)));
            };
            flag.set(upstream, &["readiness", "headers", name.trim()], value)?;
        }
        if let Some(regex) = &self.probe_body {
            expect_body(upstream, regex)?;
        }
        Ok(())
    }

    fn apply_target(&self, target: &WaitTarget, upstream: &mut Node) -> Result<(), Fault> {
        let flag = Flag("TARGET");
        let mut probe = flag.map();
        match &target.check {
            Check::Connection => {
                // It is likely to be a database, whose clients use no HTTP proxy either.
                flag.set(&mut probe, &["tcp"], "true")?;
                flag.set(&mut probe, &["direct"], "true")?;
            }
            Check::Path(path) if path == "/" && !self.presets.is_empty() => return Ok(()),
            Check::Path(path) => flag.set(&mut probe, &["path"], path)?,
            Check::Server if !self.probes.is_empty() || !self.presets.is_empty() => return Ok(()),
            Check::Server => {
                // Many servers have nothing at their root, or want a login there, and are up all the same.
                flag.set(&mut probe, &["path"], "/")?;
                flag.set(&mut probe, &["expect", "status"], "200-499")?;
            }
        }
        flag.push(upstream, &PROBES, probe)?;
        // Like a wait-for script, go on at the first success, and then leave the target alone: MySQL bans a host
        // after 100 bare connections. `abide wait` makes one last check of them all.
        flag.set(upstream, &["readiness", "passes"], "1")?;
        flag.set(upstream, &["readiness", "interval"], "500ms")?;
        flag.set(upstream, &["readiness", "ready_interval"], "none")
    }
}

/// The value of `--rule`: one rule, or a list of them. `${...}` is left alone, as in every flag.
fn parse_rules(yaml: &str) -> Result<Vec<Node>, Fault> {
    const EXAMPLE: &str = "write it in single quotes, as in --rule '{response: {status: 500}}'";
    let origin = Origin::Flag("--rule");
    let not_a_rule = || Fault::new("expected a rule").help(EXAMPLE).at(origin);
    if yaml.trim().is_empty() {
        return Err(not_a_rule());
    }
    let mut root = Document::parse("the rule", yaml.as_bytes())
        .map_err(|diagnostic| Fault::new(diagnostic.to_string()).at(origin))?
        .root;
    root.set_origin(origin);
    let rules = items(&mut root).to_vec();
    let has_keys = |rule: &Node| matches!(&rule.value, Value::Map(keys) if !keys.is_empty());
    if rules.is_empty() || !rules.iter().all(has_keys) {
        return Err(not_a_rule());
    }
    Ok(rules)
}

/// Makes every HTTP probe of an upstream want a body that matches.
fn expect_body(upstream: &mut Node, regex: &str) -> Result<(), Fault> {
    let flag = Flag("--probe-body");
    let probes = items(flag.find(upstream, &PROBES)?);
    let is_http = |probe: &Node| has_key(probe, "path") || has_key(probe, "url");
    if !probes.iter().any(is_http) {
        let fault = Fault::new("there is no probe to apply it to").help("add `--probe PATH`");
        return Err(fault.at(Origin::Flag(flag.0)));
    }
    for probe in probes.iter_mut().filter(|probe| is_http(probe)) {
        flag.set(probe, &["expect", "body"], regex)?;
    }
    Ok(())
}
