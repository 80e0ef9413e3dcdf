//! `--kubeconfig`: a private copy of the user's, in which each context goes through abide under its own identity.
//!
//! Each pair of a cluster and a user gets a listener. A token passes through as any header does. A client
//! certificate is checked at the listener, and abide presents the same one to the cluster.

mod file;

use std::io;

use base64::prelude::*;
use rustls::pki_types::ServerName;
use serde_json::{Map, Value};

use self::file::{Cluster, Context, Kubeconfig, Settings, pem, text};
use super::control::ControlAddress;
use super::environment::Environment;
use super::exec_plugin::Wrapper;
use super::trust::{Certificate, certificates_from};
use crate::config::{AddedUpstream, BaseUrl, Identity, Tls};

/// Each takes a descriptor. Any further contexts go straight to their clusters.
const MAX_LISTENERS: usize = 200;

pub struct Clusters {
    original: Kubeconfig,
    routes: Vec<Route>,
}

/// One cluster as one user reaches it.
struct Route {
    cluster: Cluster,
    user: String,
    upstream: AddedUpstream,
}

impl Clusters {
    /// A fault in the current context is an error. Old files often have others that no longer work, and those
    /// only get a note.
    pub fn load(default_roots: &[Certificate], notes: &mut Vec<String>) -> Result<Self, String> {
        let original = Kubeconfig::load()?;
        let mut contexts = original.contexts.clone();
        contexts.sort_by_key(|context| context.name != original.current_context);
        let mut this = Self {
            original,
            routes: Vec::new(),
        };
        for context in &contexts {
            let name = &context.name;
            let cluster = this.cluster_of(context);
            let unsupported =
                if cluster.is_some_and(|own| text(&own.cluster, "proxy-url").is_some()) {
                    Some("its cluster has a `proxy-url`".to_owned())
                } else if this.routes.len() >= MAX_LISTENERS {
                    Some(format!("there are more than {MAX_LISTENERS}"))
                } else {
                    None
                };
            let why = match unsupported {
                Some(why) => why,
                None => match this.add_route(context) {
                    Ok(()) => continue,
                    Err(why) if *name == this.original.current_context => {
                        return Err(format!("the current context, `{name}`: {why}"));
                    }
                    Err(why) => why,
                },
            };
            notes.push(format!("context `{name}` goes around abide: {why}"));
        }
        for route in &mut this.routes {
            if route.upstream.tls.ca.is_empty() {
                route.upstream.tls.ca = default_roots.to_vec();
            }
        }
        Ok(this)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &AddedUpstream> {
        self.routes.iter().map(|route| &route.upstream)
    }

    /// The names of the upstreams that act as `user`.
    pub fn upstreams_of(&self, user: &str) -> Vec<&str> {
        let routes = self.routes.iter().filter(|route| route.user == user);
        routes.map(|route| &*route.upstream.name).collect()
    }

    fn cluster_of(&self, context: &Context) -> Option<&Cluster> {
        let name = text(&context.context, "cluster")?;
        self.original.clusters.iter().find(|own| own.name == name)
    }

    fn add_route(&mut self, context: &Context) -> Result<(), String> {
        if self.routes.iter().any(|route| route.serves(context)) {
            return Ok(());
        }
        let cluster = self
            .cluster_of(context)
            .ok_or("its cluster is not defined")?;
        let user = text(&context.context, "user").unwrap_or_default();
        let credentials = self.original.users.iter().find(|own| own.name == user);
        let credentials = credentials.map_or(Settings::new(), |own| own.user.clone());

        let server = text(&cluster.cluster, "server").ok_or("its cluster has no `server`")?;
        let tls = tls(&cluster.cluster, &credentials)?;
        let url = if server.contains("://") {
            BaseUrl::parse(server)
        } else if tls == Tls::default() {
            BaseUrl::parse(&format!("http://{server}"))
        } else {
            BaseUrl::parse(&format!("https://{server}"))
        };
        let url = url.map_err(|why| format!("its `server`: {}", why.replace('\n', "; ")))?;

        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let mut name = format!("kube-{}", context.name.replace(|c| !allowed(c), "-"));
        if self.upstreams().any(|other| other.name == name) {
            name += &format!("-{}", self.routes.len());
        }
        self.routes.push(Route {
            cluster: cluster.clone(),
            user: user.to_owned(),
            upstream: AddedUpstream {
                requested: true,
                // A plugin may give each process a certificate of its own.
                same_identity: credentials.get("exec").is_none_or(Value::is_null),
                ..AddedUpstream::new(&name, "kubernetes", vec![url], tls)
            },
        });
        Ok(())
    }

    /// Writes the copy. `listener_url` takes the name of an upstream.
    pub fn export(
        &self,
        listener_url: impl Fn(&str) -> Option<String>,
        run_ca: &str,
        control: &ControlAddress,
        environment: &mut Environment,
    ) -> io::Result<()> {
        let mut copy = self.original.clone();
        let mut real_clusters = Map::new();
        let mut replaced: Vec<&str> = Vec::new();
        for route in &self.routes {
            let Some(url) = listener_url(&route.upstream.name) else {
                continue;
            };
            real_clusters.insert(url.clone(), route.real_cluster().into());
            let mut cluster = route.proxied_cluster(url, run_ca);
            // The cluster keeps its name for its first user, and is copied for each further one.
            if replaced.contains(&&*cluster.name) {
                cluster.name = format!("{}@{}", route.user, cluster.name);
            }
            replaced.push(&route.cluster.name);
            for (new, old) in copy.contexts.iter_mut().zip(&self.original.contexts) {
                if route.serves(old) {
                    new.context
                        .insert("cluster".into(), cluster.name.clone().into());
                }
            }
            copy.clusters.retain(|own| own.name != cluster.name);
            copy.clusters.push(cluster);
        }
        for entry in &mut copy.users {
            if let Some(Value::Object(exec)) = entry.user.get_mut("exec") {
                let wrapper = Wrapper {
                    control: control.to_string(),
                    user: entry.name.clone(),
                    clusters: real_clusters.clone(),
                };
                wrapper.install(exec)?;
            }
        }
        // JSON is YAML too, and in it no text can be mistaken for a boolean.
        let content = serde_json::to_vec_pretty(&copy)?;
        let path = environment.write_credentials("kubeconfig", &content)?;
        environment.set("KUBECONFIG", path);
        Ok(())
    }
}

/// The settings of a cluster that say how to verify it.
const VERIFICATION: [&str; 4] = [
    "certificate-authority",
    "certificate-authority-data",
    "tls-server-name",
    "insecure-skip-tls-verify",
];

impl Route {
    fn serves(&self, context: &Context) -> bool {
        text(&context.context, "cluster") == Some(&self.cluster.name)
            && text(&context.context, "user").unwrap_or_default() == self.user
    }

    fn proxied_cluster(&self, url: String, run_ca: &str) -> Cluster {
        let mut copy = self.cluster.clone();
        let settings = &mut copy.cluster;
        settings.retain(|key, _| !VERIFICATION.contains(&key.as_str()));
        if url.starts_with("https:") {
            let ca = BASE64_STANDARD.encode(run_ca);
            settings.insert("certificate-authority-data".into(), ca.into());
        }
        settings.insert("server".into(), url.into());
        copy
    }

    /// The cluster as a client would describe it to an exec plugin.
    fn real_cluster(&self) -> Settings {
        let mut real = self.cluster.cluster.clone();
        real.retain(|key, _| key == "server" || VERIFICATION.contains(&key.as_str()));
        if let Ok(Some(ca)) = pem(&real, "certificate-authority") {
            let ca = BASE64_STANDARD.encode(ca);
            real.insert("certificate-authority-data".into(), ca.into());
        }
        real.remove("certificate-authority");
        real
    }
}

fn tls(cluster: &Settings, user: &Settings) -> Result<Tls, String> {
    let mut tls = Tls {
        insecure: cluster.get("insecure-skip-tls-verify") == Some(&Value::Bool(true)),
        ..Tls::default()
    };
    if let Some(ca) = pem(cluster, "certificate-authority")? {
        tls.ca = certificates_from(&ca);
        if tls.ca.is_empty() {
            return Err("its `certificate-authority` holds no PEM certificate".into());
        }
    }
    if let Some(name) = text(cluster, "tls-server-name") {
        let name = ServerName::try_from(name.to_owned());
        tls.server_name = Some(name.map_err(|_| "its `tls-server-name` is not a host name")?);
    }
    tls.identity = match (pem(user, "client-certificate")?, pem(user, "client-key")?) {
        (Some(cert), Some(key)) => Some(
            Identity::from_pem(&cert, &key)
                .map_err(|why| format!("its client certificate: {why}"))?,
        ),
        (Some(_), None) => return Err("its client certificate has no `client-key`".into()),
        (None, _) => None,
    };
    Ok(tls)
}
