//! From the user's environment to the command's, in the order in which `run` needs it: what to add to the
//! configuration, the run's CAs, and then, once the proxy listens, the variables.

use std::io;
use std::sync::Arc;

use super::addresses::{Access, Listener, Unproxied, reachable};
use super::control::ControlAddress;
use super::environment::Environment;
use super::jvm::Jvm;
use super::kubeconfig::Clusters;
use super::proxy::{self, ProxySettings};
use super::trust::{self, Certificate, RunAuthorities, UserRoots, delivery};
use crate::config::claims::Claim;
use crate::config::{Added, Config};
use crate::policy::host::HostPattern;
use crate::server::Server;
use crate::store::Authority;
use crate::upstream::roots;

pub struct Setup {
    default_roots: Vec<Certificate>,
    unproxied: Vec<Unproxied>,
    clusters: Option<Clusters>,
    jvm: Option<Jvm>,
    authorities: Option<RunAuthorities>,
    /// What will go around abide, for the user to be told.
    pub notes: Vec<String>,
}

impl Setup {
    /// Finds the services that the environment names.
    pub fn new(claims: &[(String, Claim)], kubeconfig: bool) -> Self {
        let default_roots = trust::default_roots();
        let mut clusters = None;
        let mut notes = Vec::new();
        if kubeconfig {
            match Clusters::load(&default_roots, &mut notes) {
                Ok(loaded) => clusters = Some(loaded),
                Err(why) => notes.push(format!("Kubernetes goes around abide: {why}")),
            }
        }
        Self {
            unproxied: Unproxied::find_all(claims, &default_roots),
            default_roots,
            clusters,
            jvm: None,
            authorities: None,
            notes,
        }
    }

    /// `variables` are those given to `--env`.
    pub fn additions(&self, variables: Vec<String>) -> Added {
        let services = self.unproxied.iter().filter_map(Unproxied::upstream);
        let services = services.filter(|own| !variables.contains(&own.name));
        let clusters = self.clusters.iter().flat_map(Clusters::upstreams);
        Added {
            upstreams: services.chain(clusters).cloned().collect(),
            variables,
        }
    }

    /// The names of the upstreams that act as this user of the kubeconfig.
    pub fn upstreams_of(&self, user: &str) -> Vec<&str> {
        let clusters = self.clusters.iter();
        clusters.flat_map(|own| own.upstreams_of(user)).collect()
    }

    /// Makes sure that what the command has changed in its kubeconfig is in the user's own files. It may block for
    /// a few seconds, while another process has them locked.
    pub fn save_kubeconfig(&self) -> Result<(), String> {
        let saved = self.clusters.as_ref().map_or(Ok(()), Clusters::save);
        saved.map_err(|why| format!("a change to the kubeconfig is lost: {why}"))
    }

    /// Makes the run's CAs, if `config` needs any, and returns the one that every tool trusts.
    pub fn make_authorities(&mut self, config: &Config) -> io::Result<Option<Arc<Authority>>> {
        if config.forward_proxy.is_some() {
            match Jvm::inspect() {
                Ok(jvm) => self.jvm = Some(jvm),
                Err(why) => self.notes.push(format!("Java goes around abide: {why}")),
            }
        }
        let mut users = UserRoots::load(&self.default_roots, self.jvm.as_ref());
        users.settle(config);
        if config.forward_proxy.is_some() {
            let unusable = proxy::unusable_proxy();
            self.notes
                .extend(unusable.map(|why| format!("the proxy variables stay as they are: {why}")));
            self.notes.extend(delivery::notes());
            self.notes.append(&mut users.notes);
        }
        // abide verifies servers in the tools' place, so it trusts what they were told to.
        roots::replace_system(users.all());
        self.authorities = RunAuthorities::new(users, config)
            .map_err(|error| io::Error::other(format!("cannot set up TLS: {error}")))?;
        Ok(self.authorities.as_ref().map(|all| all.main().clone()))
    }

    pub fn environment(
        &self,
        server: &Server,
        control: &ControlAddress,
    ) -> io::Result<Environment> {
        let mut environment = Environment::default();
        let sites = server.upstreams();
        let mut listeners = Vec::new();
        let mut intercepted: Vec<&HostPattern> = Vec::new();
        for site in sites.iter() {
            let upstream = &*site.upstream.config;
            intercepted.extend(&upstream.intercept);
            if let Some(address) = site.address() {
                listeners.push(Listener { upstream, address });
            }
        }
        for listener in &listeners {
            listener.export(&mut environment);
        }

        if intercepted.iter().any(|pattern| pattern.is_catch_all()) {
            for service in &self.unproxied {
                if let Access::ForwardProxy(host) = &service.access {
                    intercepted.push(host);
                }
            }
        }
        let proxy = ProxySettings::new(server.forward_proxy.map(reachable), &intercepted);
        proxy.export(server.proxy_user_info().as_deref(), &mut environment);
        match (&listeners[..], proxy.address) {
            ([only], _) => environment.set("ABIDE_URL", only.url()),
            ([], Some(address)) => environment.set("ABIDE_URL", format!("http://{address}")),
            _ => {}
        }

        let mut run_ca = "";
        if let Some(authorities) = &self.authorities {
            authorities.export(self.jvm.as_ref(), &proxy, &mut environment)?;
            run_ca = &authorities.main().pem;
            if let Some(scoped) = authorities.scoped(&self.default_roots) {
                _ = server.scoped_authorities.set(scoped);
            }
        }
        let named = |name: &str| listeners.iter().rfind(|own| *own.upstream.name == *name);
        for service in &self.unproxied {
            // One that the user has named in `env` is already set.
            if environment.variables().contains_key(service.name()) {
                continue;
            }
            let address = match &service.access {
                Access::Listener(upstream) => {
                    named(&upstream.name).and_then(|own| own.address.tcp())
                }
                Access::Port(url) => server.forward_port(url),
                Access::ForwardProxy(_) => None,
            };
            if let Some(address) = address {
                service.export(reachable(address), run_ca, &mut environment)?;
            }
        }
        if let Some(clusters) = &self.clusters {
            let listener_url = |name: &str| named(name).map(Listener::url);
            clusters.export(listener_url, run_ca, control, &mut environment)?;
        }
        Ok(environment)
    }
}
