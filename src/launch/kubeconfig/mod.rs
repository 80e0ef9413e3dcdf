//! `--kubeconfig`: private copies of the user's files, in which each context goes through abide under its own
//! identity.
//!
//! The proxy variables cannot do this: a kubeconfig names the only CA that its client trusts, and the cluster asks
//! for a certificate that only the kubeconfig has.

mod copies;
mod file;
mod routes;

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fs, io};

use parking_lot::Mutex;

use self::copies::{Copies, Pair};
use self::file::Kubeconfig;
use self::routes::{Merged, Rewriter, Route};
use super::control::ControlAddress;
use super::environment::Environment;
use super::setting::{flag_in, statements};
use super::trust::Certificate;
use crate::config::AddedUpstream;

/// Each listener takes a descriptor. Any further contexts go straight to their clusters.
const MAX_LISTENERS: usize = 200;
/// kubectl holds its lock for milliseconds. One that outlasts this was left by a process that died.
const MAX_LOCK_WAIT: Duration = Duration::from_secs(5);
/// The flags of kubectl and helm that replace what a listener was made for.
const TLS_FLAGS: [&str; 7] = [
    "--certificate-authority",
    "--client-certificate",
    "--insecure-skip-tls-verify",
    "--tls-server-name",
    "--kube-ca-file",
    "--kube-insecure-skip-tls-verify",
    "--kube-tls-server-name",
];
/// These do too, but other programs have flags of the same names.
const KUBECTL_FLAGS: [&str; 3] = ["--server", "--cluster", "--user"];

pub struct Clusters {
    originals: Vec<(PathBuf, Option<Kubeconfig>)>,
    merged: Merged,
    /// Each with the name of its first context.
    routes: Vec<(Route, String, AddedUpstream)>,
    copies: OnceLock<Arc<Mutex<Copies>>>,
}

impl Clusters {
    /// Fails, with the reason, if the command is better left with the user's own files. A context that goes around
    /// abide only gets a note.
    pub fn load(default_roots: &[Certificate], notes: &mut Vec<String>) -> Result<Self, String> {
        if let Some(flag) = overriding_flag() {
            return Err(format!("the command has its own {flag}"));
        }
        let mut this = Self {
            originals: Vec::new(),
            merged: Merged(Vec::new()),
            routes: Vec::new(),
            copies: OnceLock::new(),
        };
        let paths = users_paths();
        for path in &paths {
            let content = Kubeconfig::load(path)?;
            let resolved = content
                .clone()
                .unwrap_or_default()
                .with_absolute_paths(path);
            this.merged.0.push(resolved);
            this.originals.push((path.clone(), content));
        }
        let contexts: Vec<String> = this.merged.contexts().into_iter().map(Into::into).collect();
        if contexts.is_empty() {
            let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            return Err(format!("there is no context in {}", names.join(", ")));
        }
        for context in contexts {
            if let Err(why) = this.add_route(&context, default_roots) {
                notes.push(format!("context `{context}` goes around abide: {why}"));
            }
        }
        Ok(this)
    }

    pub fn upstreams(&self) -> impl Iterator<Item = &AddedUpstream> {
        self.routes.iter().map(|(_, _, upstream)| upstream)
    }

    /// The names of the upstreams that present what the exec plugin of `user` issues.
    pub fn upstreams_of(&self, user: &str) -> Vec<&str> {
        let routes = self.routes.iter();
        let own = routes.filter(|(route, ..)| route.plugin_user.as_deref() == Some(user));
        own.map(|(_, _, upstream)| &*upstream.name).collect()
    }

    fn add_route(&mut self, context: &str, default_roots: &[Certificate]) -> Result<(), String> {
        let route = Route::of(context, &self.merged)?;
        if self.routes.iter().any(|(other, ..)| *other == route) {
            return Ok(());
        }
        if self.routes.len() >= MAX_LISTENERS {
            return Err(format!("there are more than {MAX_LISTENERS}"));
        }
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let mut name = format!("kube-{}", context.replace(|c| !allowed(c), "-"));
        if self.upstreams().any(|other| other.name == name) {
            name += &format!("-{}", self.routes.len());
        }
        let mut tls = route.tls.clone();
        if tls.ca.is_empty() {
            tls.ca = default_roots.to_vec();
        }
        let upstream = AddedUpstream {
            requested: true,
            // A plugin may give each process a certificate of its own.
            same_identity: route.plugin_user.is_none(),
            ..AddedUpstream::new(&name, "kubernetes", vec![route.url.clone()], tls)
        };
        self.routes.push((route, context.to_owned(), upstream));
        Ok(())
    }

    /// Writes the copies, and keeps them in step from then on. `listener_url` takes the name of an upstream.
    pub fn export(
        &self,
        listener_url: impl Fn(&str) -> Option<String>,
        run_ca: &str,
        control: &ControlAddress,
        environment: &mut Environment,
    ) -> io::Result<()> {
        let listening = self.routes.iter().filter_map(|(route, context, upstream)| {
            let cluster = self.merged.part(context, "cluster")?;
            Some((route.clone(), listener_url(&upstream.name)?, cluster))
        });
        let listening: Vec<_> = listening.collect();
        if listening.is_empty() {
            return Ok(());
        }
        let rewriter = Rewriter::new(listening, run_ca, control.to_string());
        let mut pairs = Vec::new();
        for ((original, content), given) in self
            .originals
            .iter()
            .zip(rewriter.insert_abide(&self.merged))
        {
            let name = format!("kubeconfig-{}", pairs.len());
            let copy = environment.write_credentials(&name, given.to_json().as_bytes())?;
            // Which files exist decides where kubectl writes.
            if content.is_none() {
                fs::remove_file(&copy)?;
            }
            pairs.push(Pair {
                original: std::path::absolute(original)?,
                copy,
                content: content.clone(),
                agreed: content.is_some().then_some(given),
            });
        }
        let list = env::join_paths(pairs.iter().map(|pair| &pair.copy));
        environment.set("KUBECONFIG", list.map_err(io::Error::other)?);
        let copies = Copies {
            pairs,
            rewriter,
            certificates: Vec::new(),
        };
        _ = self.copies.set(copies.follow()?);
        Ok(())
    }

    /// Makes sure that every change to the copies is in the user's files.
    pub fn save(&self) -> Result<(), String> {
        let copies = self.copies.get();
        copies.map_or(Ok(()), |copies| copies.lock().save(Some(MAX_LOCK_WAIT)))
    }
}

/// The files in `KUBECONFIG`, each once, or else `~/.kube/config`.
fn users_paths() -> Vec<PathBuf> {
    let Some(list) = env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) else {
        return vec![env::home_dir().unwrap_or_default().join(".kube/config")];
    };
    let mut paths = Vec::new();
    for path in env::split_paths(&list) {
        if !path.as_os_str().is_empty() && !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}

/// `kubectl config` only stores what its flags say, and `kubectl create` may mean the user of a role binding.
fn overriding_flag() -> Option<&'static str> {
    let mut calls = statements()
        .iter()
        .filter(|own| !own.contains(" config set-") && !own.contains("rolebinding "));
    calls.find_map(|call| {
        let of_kubectl = call
            .split_once("kubectl")
            .and_then(|(_, rest)| flag_in(rest, &KUBECTL_FLAGS));
        of_kubectl.or(flag_in(call, &TLS_FLAGS))
    })
}
