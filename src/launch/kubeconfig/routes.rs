//! How a copy differs from the user's file, and how those differences are taken out again.
//!
//! A route is one cluster as one identity reaches it, and has a listener. A token passes through as any header
//! does. A client certificate is checked at the listener, and abide presents the same one to the cluster.
//!
//! Routes are made once, before the command starts. A context that later comes to mean another server, CA or
//! certificate matches none, and so goes straight to its cluster.

use std::collections::BTreeMap;

use base64::prelude::*;
use rustls::pki_types::ServerName;
use serde_json::{Map, Value};

use super::file::{Kubeconfig, Settings, pem, text};
use crate::config::{BaseUrl, Identity, Tls};
use crate::launch::exec_plugin::Wrapper;
use crate::launch::trust::certificates_from;

/// A cluster keeps its name for one identity. For each further one it is copied under a name with this in it.
const ALIAS_MARK: &str = "@abide-";
const CA_DATA: &str = "certificate-authority-data";
const CA_KEYS: [&str; 2] = ["certificate-authority", CA_DATA];

/// The files in `KUBECONFIG`. As with kubectl, the first to give a name, or the current context, wins.
pub struct Merged(pub Vec<Kubeconfig>);

impl Merged {
    fn get(&self, kind: &str, name: &str) -> Option<&Settings> {
        self.0.iter().find_map(|file| file.get(kind, name))
    }

    /// The cluster or the user of a context.
    pub fn part(&self, context: &str, kind: &str) -> Option<&Settings> {
        self.get(kind, self.name_of(context, kind)?)
    }

    fn name_of(&self, context: &str, kind: &str) -> Option<&str> {
        text(self.get("context", context)?, kind)
    }

    pub fn current_context(&self) -> Option<&str> {
        self.0.iter().find_map(Kubeconfig::current_context)
    }

    /// The current one comes first.
    pub fn contexts(&self) -> Vec<&str> {
        let entries = self.0.iter().flat_map(|file| file.entries("context"));
        let mut names: Vec<&str> = entries.map(|(name, _)| name.as_str()).collect();
        names.sort_by_key(|name| (Some(*name) != self.current_context(), *name));
        names.dedup();
        names
    }
}

#[derive(Clone, PartialEq)]
pub struct Route {
    pub url: BaseUrl,
    pub tls: Tls,
    /// The user whose exec plugin may issue a client certificate.
    pub plugin_user: Option<String>,
}

impl Route {
    /// Fails, with the reason, where abide cannot reach the cluster as kubectl would.
    pub fn of(context: &str, merged: &Merged) -> Result<Self, String> {
        let cluster = merged.part(context, "cluster");
        let cluster = cluster.ok_or("its cluster is not defined")?;
        if text(cluster, "proxy-url").is_some() {
            return Err("its cluster has a `proxy-url`".into());
        }
        let user = merged.part(context, "user").cloned().unwrap_or_default();
        let server = text(cluster, "server").ok_or("its cluster has no `server`")?;
        let tls = tls(cluster, &user)?;
        let url = if server.contains("://") {
            BaseUrl::parse(server)
        } else if tls == Tls::default() {
            BaseUrl::parse(&format!("http://{server}"))
        } else {
            BaseUrl::parse(&format!("https://{server}"))
        };
        let has_plugin = user.get("exec").is_some_and(Value::is_object);
        let plugin_user = merged.name_of(context, "user").filter(|_| has_plugin);
        Ok(Self {
            url: url.map_err(|why| format!("its `server`: {}", why.replace('\n', "; ")))?,
            tls,
            plugin_user: plugin_user.map(str::to_owned),
        })
    }
}

/// Puts abide into kubeconfigs, and takes it out.
pub struct Rewriter {
    /// Each route, with the URL of its listener.
    routes: Vec<(Route, String)>,
    run_ca: String,
    /// Its `clusters` also say which server each listener stands for.
    wrapper: Wrapper,
}

impl Rewriter {
    /// Each route comes with its listener's URL and its cluster's settings.
    pub fn new(listening: Vec<(Route, String, &Settings)>, run_ca: &str, control: String) -> Self {
        let clusters = listening.iter();
        let clusters =
            clusters.map(|(_, url, cluster)| (url.clone(), as_told_to_plugin(cluster).into()));
        Self {
            wrapper: Wrapper {
                control,
                clusters: clusters.collect(),
                ..Wrapper::default()
            },
            routes: listening
                .into_iter()
                .map(|(route, url, _)| (route, url))
                .collect(),
            run_ca: run_ca.to_owned(),
        }
    }

    /// The copy of each file.
    pub fn insert_abide(&self, merged: &Merged) -> Vec<Kubeconfig> {
        // For each cluster, its contexts by the index of their route. One past the last stands for none.
        let mut uses: BTreeMap<&str, BTreeMap<usize, Vec<&str>>> = BTreeMap::new();
        for context in merged.contexts() {
            let route = Route::of(context, merged).ok();
            let mut routes = self.routes.iter();
            let index = routes.position(|(own, _)| Some(own) == route.as_ref());
            let cluster = uses.entry(merged.name_of(context, "cluster").unwrap_or_default());
            let contexts = cluster
                .or_default()
                .entry(index.unwrap_or(self.routes.len()));
            contexts.or_default().push(context);
        }

        let mut copies = merged.0.clone();
        for (cluster, by_route) in uses {
            let Some(real) = merged.get("cluster", cluster) else {
                continue;
            };
            for (position, (index, contexts)) in by_route.into_iter().enumerate() {
                let mut name = cluster.to_owned();
                if position > 0 {
                    name += &format!("{ALIAS_MARK}{index}");
                    for context in contexts {
                        if let Some(list) = list_with(&mut copies, "context", context) {
                            list[context]["cluster"] = name.clone().into();
                        }
                    }
                }
                let settings = match self.routes.get(index) {
                    Some((route, url)) => self.at_listener(real.clone(), route, url),
                    None => real.clone(),
                };
                if let Some(list) = list_with(&mut copies, "cluster", cluster) {
                    list.insert(name, settings.into());
                }
            }
        }
        for (name, user) in copies.iter_mut().flat_map(|copy| copy.entries_mut("user")) {
            let mut routes = self.routes.iter();
            if routes.any(|(route, _)| route.plugin_user.as_ref() == Some(name))
                && let Some(Value::Object(exec)) = user.get_mut("exec")
            {
                self.wrapper.install(name, exec);
            }
        }
        copies
    }

    fn at_listener(&self, mut cluster: Settings, route: &Route, url: &str) -> Settings {
        if route.url.is_tls() && !route.tls.insecure {
            // The cluster's own CA stays, for a client that is given the real address with `--server`.
            let own = pem(&cluster, "certificate-authority").ok().flatten();
            let both = [self.run_ca.as_bytes(), &own.unwrap_or_default()].concat();
            cluster.shift_remove("certificate-authority");
            cluster.insert(CA_DATA.into(), BASE64_STANDARD.encode(both).into());
        }
        cluster.shift_remove("tls-server-name");
        cluster.insert("server".into(), url.into());
        cluster
    }

    /// A copy without abide's addresses, CA and secret, wherever the command has moved them. `original` supplies
    /// what they replaced.
    pub fn remove_abide(&self, mut copy: Kubeconfig, original: &Kubeconfig) -> Kubeconfig {
        if let Some(clusters) = copy.list_mut("cluster") {
            clusters.retain(|name, _| !name.contains(ALIAS_MARK));
        }
        for (name, cluster) in copy.entries_mut("cluster") {
            self.restore(cluster, original.get("cluster", name));
        }
        for (_, context) in copy.entries_mut("context") {
            if let Some(Value::String(cluster)) = context.get_mut("cluster") {
                cluster.truncate(cluster.find(ALIAS_MARK).unwrap_or(cluster.len()));
            }
        }
        for (_, user) in copy.entries_mut("user") {
            if let Some(Value::Object(exec)) = user.get_mut("exec") {
                Wrapper::uninstall(exec);
            }
        }
        copy
    }

    fn restore(&self, cluster: &mut Settings, original: Option<&Settings>) {
        let real = text(cluster, "server").and_then(|url| self.wrapper.clusters.get(url));
        if let Some(real) = real.and_then(Value::as_object) {
            cluster.shift_remove("server");
            fill_in(cluster, &["server", "tls-server-name"], real);
        }
        let data = text(cluster, CA_DATA).and_then(|data| BASE64_STANDARD.decode(data).ok());
        let data = data.unwrap_or_default();
        let own = data.strip_prefix(self.run_ca.as_bytes());
        let Some(own) = own.filter(|_| !self.run_ca.is_empty()) else {
            return;
        };
        cluster.shift_remove(CA_DATA);
        match original {
            Some(original) => fill_in(cluster, &CA_KEYS, original),
            None if own.is_empty() => {}
            None => _ = cluster.insert(CA_DATA.into(), BASE64_STANDARD.encode(own).into()),
        }
    }
}

/// Copies those of `keys` that `settings` lacks.
fn fill_in(settings: &mut Settings, keys: &[&str], from: &Settings) {
    for (key, value) in from.iter().filter(|(key, _)| keys.contains(&key.as_str())) {
        settings.entry(key).or_insert_with(|| value.clone());
    }
}

/// The list in the first file that has this entry.
fn list_with<'a>(files: &'a mut [Kubeconfig], kind: &str, name: &str) -> Option<&'a mut Settings> {
    let mut lists = files.iter_mut().filter_map(|file| file.list_mut(kind));
    lists.find(|list| list.contains_key(name))
}

/// What a client would tell an exec plugin about the settings that the copy changes.
fn as_told_to_plugin(cluster: &Settings) -> Settings {
    let mut told = Map::new();
    fill_in(&mut told, &["server", "tls-server-name"], cluster);
    if let Ok(Some(ca)) = pem(cluster, "certificate-authority") {
        told.insert(CA_DATA.into(), BASE64_STANDARD.encode(ca).into());
    }
    told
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
