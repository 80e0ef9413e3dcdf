//! Makes each tool trust abide for the hosts that it would have trusted anyway.
//!
//! Tools trust different roots: the user may have given Node a private CA, and curl none. So the roots are grouped
//! by the tools that trust them, and each group gets a CA of its own for the run. A tool's bundle holds its own roots
//! and the CAs of its groups. A host's certificate is replaced with one from the CA of the group that verifies it,
//! which exactly the same tools accept. Usually there is one group.
//!
//! For example, with only `NODE_EXTRA_CA_CERTS=corp.pem` set:
//!
//! | Roots        | Trusted by | The run's CA | Which is in the bundles of |
//! |--------------|------------|--------------|----------------------------|
//! | The system's | Every tool | A            | Every tool                 |
//! | `corp.pem`   | Node, npm  | B            | Node, npm                  |
//!
//! A public host is shown with a certificate from A, which every tool accepts. A host under `corp.pem` gets one from
//! B, which Node accepts and curl refuses, as they would the real one. A host that verifies by neither is tunnelled,
//! and the tool judges it by its own roots, which are in its bundle too.

pub mod certificates;
pub mod delivery;

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::certificates::{
    Certificate, certificates_from, certificates_in, default_roots, to_pem,
};
use self::certificates::{certificates_named, has_system_folder, hidden_system_roots};
use self::delivery::Handover;
use super::environment::{Environment, inherited};
use super::jvm::Jvm;
use super::proxy::ProxySettings;
use super::tools::TOOLS;
use crate::config::Config;
use crate::server::ScopedAuthority;
use crate::store::Authority;
use crate::sys::temp::Readers;
use crate::upstream::roots::{self, Roots};

/// One bit for each entry of `TOOLS`, and one more for the JVM.
type ToolSet = u32;
const JVM: ToolSet = 1 << TOOLS.len();
const EVERY_TOOL: ToolSet = JVM | (JVM - 1);

/// The user's roots, and which tools trust each.
#[derive(Default)]
pub struct UserRoots {
    roots: BTreeMap<Vec<u8>, Root>,
    /// The tools for which the user has named a CA.
    have_own: ToolSet,
    /// The tools that get no bundle, such as those whose verification the user has switched off.
    left_alone: ToolSet,
    pub notes: Vec<String>,
}

#[derive(Default, Clone, Copy)]
struct Root {
    trusted_by: ToolSet,
    /// The tools whose bundles keep it: those that trust it, and those that may have it built in.
    kept_by: ToolSet,
}

impl UserRoots {
    pub fn load(defaults: &[Certificate], jvm: Option<&Jvm>) -> Self {
        let mut this = Self::default();
        let choices: Vec<_> = TOOLS.iter().map(|tool| tool.users_choice()).collect();
        // Many variables often name one large file, so each source is read and added once.
        let mut sources: HashMap<&String, (Vec<Certificate>, ToolSet)> = HashMap::new();
        for source in choices.iter().flat_map(|choice| &choice.sources) {
            sources
                .entry(source)
                .or_insert_with(|| (certificates_named(source), 0));
        }

        // `SSL_CERT_FILE` and `SSL_CERT_DIR` name the default roots of every tool, even of one that would not read them.
        // Such a tool still has the system's roots in its bundle.
        let hidden = hidden_system_roots();
        let (mut use_defaults, mut keep_system) = (0, 0);
        for (index, (tool, choice)) in TOOLS.iter().zip(&choices).enumerate() {
            let bit = 1 << index;
            if choice.sources.iter().any(|own| !sources[own].0.is_empty()) {
                this.have_own |= bit;
            } else if choice.insecure {
                this.left_alone |= bit;
            } else if choice.exclusive {
                // The command may have yet to fetch the file, and a bundle would hide it.
                this.left_alone |= bit;
                let name = tool.name;
                this.notes.push(format!(
                    "{name} keeps its own CA file, in which abide finds no certificate"
                ));
            }
            if !choice.exclusive || this.left_alone & bit != 0 {
                use_defaults |= bit;
                if !tool.obeys_ssl_cert_file || inherited("SSL_CERT_FILE").is_none() {
                    keep_system |= bit;
                }
            } else if tool.keeps_system_folder && hidden.is_empty() && has_system_folder() {
                use_defaults |= bit;
            }
            // A variable that abide sets can hide one that the tool would have fallen back on.
            let others = TOOLS
                .iter()
                .zip(&choices)
                .filter(|_| tool.variable().is_none());
            let inherited = others.filter(|(other, _)| tool.inherits.contains(&other.name));
            for source in inherited
                .flat_map(|(_, other)| &other.sources)
                .chain(&choice.sources)
            {
                sources.entry(source).or_default().1 |= bit;
            }
        }
        for (certificates, tools) in sources.values() {
            this.add(certificates, *tools, 0);
        }
        if let Some(jvm) = jvm {
            this.add(&jvm.roots, JVM, 0);
            this.add(&jvm.built_in, 0, JVM);
        }
        if jvm.is_none_or(|jvm| !jvm.exclusive) {
            use_defaults |= JVM;
        }
        this.add(defaults, use_defaults, 0);
        this.add(&hidden, 0, keep_system);
        this
    }

    fn add(&mut self, certificates: &[Certificate], trusted_by: ToolSet, kept_by: ToolSet) {
        for certificate in certificates {
            let root = self.roots.entry(certificate.to_vec()).or_default();
            root.trusted_by |= trusted_by;
            root.kept_by |= kept_by;
        }
    }

    /// Decides which roots abide verifies hosts by, and which tools then accept those hosts.
    pub fn settle(&mut self, config: &Config) {
        let mut patterns = config.upstreams.iter().flat_map(|own| &own.intercept);
        let intercepts_all = patterns.any(|pattern| pattern.is_catch_all());
        for root in self.roots.values_mut() {
            root.kept_by |= root.trusted_by;
            // The user has named the hosts, and abide verifies them by every root that it was told of.
            if !intercepts_all && root.trusted_by != 0 {
                root.trusted_by = EVERY_TOOL;
            }
        }
        if intercepts_all {
            // A bundle would only hide the roots that such a tool has built in.
            self.left_alone |= !self.roots.values().fold(0, |set, root| set | root.kept_by);
        }
    }

    /// Every root by which abide verifies hosts.
    pub fn all(&self) -> Vec<Certificate> {
        self.select(|root| root.trusted_by != 0)
    }

    fn select(&self, wanted: impl Fn(&Root) -> bool) -> Vec<Certificate> {
        let roots = self.roots.iter().filter(|(_, root)| wanted(root));
        roots.map(|(der, _)| der.clone().into()).collect()
    }
}

/// Makes abide verify servers by every root that a tool was given, as it does under `run`.
pub fn trust_what_tools_trust() {
    roots::replace_system(UserRoots::load(&default_roots(), None).all());
}

/// The CAs of one run.
pub struct RunAuthorities {
    users: UserRoots,
    /// The first is trusted by every tool. The others follow, the most widely trusted first.
    groups: Vec<(ToolSet, Arc<Authority>)>,
}

impl RunAuthorities {
    /// `None` if `config` has no TLS towards clients.
    pub fn new(users: UserRoots, config: &Config) -> Result<Option<Self>, rcgen::Error> {
        let mut sets: Vec<ToolSet> = users.roots.values().map(|root| root.trusted_by).collect();
        sets.retain(|set| *set != 0);
        sets.push(EVERY_TOOL);
        sets.sort_by_key(|set| (Reverse(set.count_ones()), *set));
        sets.dedup();
        let mut groups = Vec::new();
        for set in sets {
            let Some(authority) = Authority::ephemeral(config)? else {
                return Ok(None);
            };
            groups.push((set, Arc::new(authority)));
        }
        Ok(Some(Self { users, groups }))
    }

    /// The CA that every tool trusts.
    pub fn main(&self) -> &Arc<Authority> {
        &self.groups[0].1
    }

    /// Each CA, with the roots that all of its tools trust. `None` if there is only one.
    pub fn scoped(&self, defaults: &[Certificate]) -> Option<Vec<ScopedAuthority>> {
        let scope = |(tools, authority): &(ToolSet, Arc<Authority>)| {
            let is_theirs = |root: &Root| root.trusted_by & tools == *tools;
            let mut defaults = defaults.iter().map(|der| self.users.roots.get(&**der));
            ScopedAuthority {
                authority: authority.clone(),
                roots: Roots::new(self.users.select(is_theirs)),
                has_default_roots: defaults.all(|root| root.is_some_and(is_theirs)),
            }
        };
        (self.groups.len() > 1).then(|| self.groups.iter().map(scope).collect())
    }

    /// Writes the bundles, and points each tool at its own.
    pub fn export(
        &self,
        jvm: Option<&Jvm>,
        proxy: &ProxySettings,
        environment: &mut Environment,
    ) -> io::Result<()> {
        let mut bundles = Bundles::default();
        let everything = bundles.write(self.bundle(EVERY_TOOL & !JVM), environment)?;
        environment.set("ABIDE_CA", everything);
        for (index, tool) in TOOLS.iter().enumerate() {
            let bit = 1 << index;
            if self.users.left_alone & bit != 0 {
                continue;
            }
            let handover = Handover {
                variables: tool.variables,
                bundle: &bundles.write(self.bundle(bit), environment)?,
                authorities: &self.authorities_of(bit),
                has_own: self.users.have_own & bit != 0,
            };
            (tool.delivery)(&handover, environment)?;
        }
        match jvm {
            Some(jvm) => jvm.export(&self.bundle(JVM), proxy, environment),
            None => Ok(()),
        }
    }

    /// The run's CAs that any of `tools` is to trust.
    fn authorities_of(&self, tools: ToolSet) -> Vec<Certificate> {
        let groups = self.groups.iter().filter(|(set, _)| set & tools != 0);
        let certificates = groups.map(|(_, authority)| certificates_from(authority.pem.as_bytes()));
        certificates.flatten().collect()
    }

    /// The run's CAs for `tools`, and then their own roots.
    fn bundle(&self, tools: ToolSet) -> Vec<Certificate> {
        let mut bundle = self.authorities_of(tools);
        let is_theirs = |root: &Root| root.kept_by & tools != 0;
        bundle.extend(self.users.select(is_theirs));
        bundle
    }
}

/// Writes each distinct bundle once.
#[derive(Default)]
struct Bundles(Vec<(Vec<Certificate>, PathBuf)>);

impl Bundles {
    fn write(
        &mut self,
        bundle: Vec<Certificate>,
        environment: &mut Environment,
    ) -> io::Result<PathBuf> {
        if let Some((_, path)) = self.0.iter().find(|(other, _)| *other == bundle) {
            return Ok(path.clone());
        }
        let name = format!("ca-{}.pem", self.0.len());
        let path = environment.write(&name, to_pem(&bundle).as_bytes(), Readers::Anyone)?;
        self.0.push((bundle, path.clone()));
        Ok(path)
    }
}
