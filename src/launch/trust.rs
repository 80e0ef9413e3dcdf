//! Makes each tool trust abide for the hosts that it would have trusted anyway.
//!
//! Tools trust different roots: the user may have given Node a private CA, and curl none. So the roots are grouped
//! by the tools that trust them, and each group gets a CA of its own for the run. A tool's bundle holds its own roots
//! and the CAs of its groups. A host's certificate is replaced with one from the CA of the group that verifies it,
//! which exactly the same tools accept. Usually there is one group.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::environment::{Environment, inherited};
use super::jvm::Jvm;
use super::proxy::ProxySettings;
use super::setting;
use super::tools::{Delivery, TOOLS};
use crate::config::Config;
use crate::server::ScopedAuthority;
use crate::store::Authority;
use crate::sys::temp::Readers;
use crate::upstream::roots::{self, Roots};

pub type Certificate = CertificateDer<'static>;

/// One bit for each entry of `TOOLS`, and one more for the JVM.
type ToolSet = u32;
const JVM: ToolSet = 1 << TOOLS.len();
const EVERY_TOOL: ToolSet = JVM | (JVM - 1);

/// The user's roots, and which tools trust each.
pub struct UserRoots {
    roots: BTreeMap<Vec<u8>, Root>,
    /// The tools that get no bundle, such as those whose verification the user has switched off.
    left_alone: ToolSet,
}

#[derive(Default, Clone, Copy)]
struct Root {
    trusted_by: ToolSet,
    /// These tools may have the root built in. It is kept in their bundles, but abide does not vouch by it.
    perhaps: ToolSet,
}

impl UserRoots {
    pub fn load(defaults: &[Certificate], jvm: Option<&Jvm>) -> Self {
        let mut this = Self {
            roots: BTreeMap::new(),
            left_alone: 0,
        };
        let choices: Vec<_> = TOOLS.iter().map(|tool| tool.users_choice()).collect();
        let mut files: HashMap<&PathBuf, Vec<Certificate>> = HashMap::new();
        for path in choices.iter().flat_map(|choice| &choice.files) {
            files.entry(path).or_insert_with(|| certificates_in(path));
        }

        // Which tools use each file, and which use the default roots.
        let mut readers: HashMap<&PathBuf, ToolSet> = HashMap::new();
        let mut use_defaults = 0;
        let mut have_built_in = 0;
        for (index, (tool, choice)) in TOOLS.iter().zip(&choices).enumerate() {
            let bit = 1 << index;
            let mut paths: Vec<&PathBuf> = choice.files.iter().collect();
            let has_own = paths.iter().any(|path| !files[path].is_empty());
            // `SSL_CERT_FILE` is one source of the default roots, and leaves the others in use.
            if !(has_own && choice.exclusive) || tool.variables == ["SSL_CERT_FILE"] {
                use_defaults |= bit;
                if !tool.obeys_ssl_cert_file || inherited("SSL_CERT_FILE").is_none() {
                    have_built_in |= bit;
                }
            }
            // A variable that abide sets can hide one that the tool would have fallen back on.
            if !tool.variables.iter().any(|name| inherited(name).is_some()) {
                for (other, choice) in TOOLS.iter().zip(&choices) {
                    if tool.inherits.contains(&other.variables[0]) {
                        paths.extend(&choice.files);
                    }
                }
            }
            for path in paths {
                *readers.entry(path).or_default() |= bit;
            }
            if choice.insecure {
                this.left_alone |= bit;
            }
        }
        for (path, tools) in readers {
            this.add(&files[path], tools, 0);
        }
        if let Some(jvm) = jvm {
            this.add(&jvm.roots, JVM, 0);
            this.add(&jvm.built_in, 0, JVM);
        }
        if jvm.is_none_or(|jvm| !jvm.exclusive) {
            use_defaults |= JVM;
        }
        this.add(defaults, use_defaults, 0);
        this.add(&hidden_system_roots(), 0, have_built_in);
        this
    }

    fn add(&mut self, certificates: &[Certificate], trusted_by: ToolSet, perhaps: ToolSet) {
        for certificate in certificates {
            let root = self.roots.entry(certificate.to_vec()).or_default();
            root.trusted_by |= trusted_by;
            root.perhaps |= perhaps;
        }
    }

    /// Every root that some tool is known to trust.
    pub fn all(&self) -> Vec<Certificate> {
        self.select(|root| root.trusted_by != 0)
    }

    fn select(&self, wanted: impl Fn(&Root) -> bool) -> Vec<Certificate> {
        let roots = self.roots.iter().filter(|(_, root)| wanted(root));
        roots.map(|(der, _)| der.clone().into()).collect()
    }
}

/// Those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, or else of the system's store.
pub fn default_roots() -> Vec<Certificate> {
    rustls_native_certs::load_native_certs().certs
}

/// Makes abide verify servers by every root that a tool was given, as it does under `run`.
pub fn trust_what_tools_trust() {
    roots::replace_system(UserRoots::load(&default_roots(), None).all());
}

/// The certificates in a PEM file, or in a folder of them. What cannot be read is left out.
pub fn certificates_in(path: &Path) -> Vec<Certificate> {
    if path.is_dir() {
        return rustls_native_certs::load_certs_from_paths(None, Some(path)).certs;
    }
    certificates_from(&setting::read(path).unwrap_or_default())
}

pub fn certificates_from(pem: &[u8]) -> Vec<Certificate> {
    let pem = pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(pem);
    let certificates = CertificateDer::pem_slice_iter(pem);
    certificates.map_while(Result::ok).collect()
}

/// The system's store, where `SSL_CERT_FILE` or `SSL_CERT_DIR` keeps abide from using it.
fn hidden_system_roots() -> Vec<Certificate> {
    if inherited("SSL_CERT_FILE")
        .or(inherited("SSL_CERT_DIR"))
        .is_none()
    {
        return Vec::new();
    }
    let folders = openssl_probe::candidate_cert_dirs();
    folders.flat_map(certificates_in).collect()
}

pub fn to_pem(certificates: &[Certificate]) -> String {
    let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
    let encode =
        |der: &Certificate| pem::encode_config(&pem::Pem::new("CERTIFICATE", &**der), config);
    certificates.iter().map(encode).collect()
}

/// The CAs of one run.
pub struct RunAuthorities {
    users: UserRoots,
    /// The first is trusted by every tool. The others follow, the most widely trusted first.
    groups: Vec<(ToolSet, Arc<Authority>)>,
}

impl RunAuthorities {
    /// `None` if `config` has no TLS towards clients.
    pub fn new(mut users: UserRoots, config: &Config) -> Result<Option<Self>, rcgen::Error> {
        let mut patterns = config.upstreams.iter().flat_map(|own| &own.intercept);
        if patterns.any(|pattern| pattern.is_catch_all()) {
            // A bundle would only hide the roots that such a tool has built in.
            let roots = users.roots.values();
            users.left_alone |= !roots.fold(0, |set, root| set | root.trusted_by | root.perhaps);
        } else {
            // The user has named the hosts, and abide verifies them by every root that it was told of.
            for root in users.roots.values_mut() {
                root.perhaps &= JVM;
                if root.trusted_by != 0 {
                    root.trusted_by = EVERY_TOOL;
                }
            }
        }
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
            let mut path = bundles.write(self.bundle(bit), environment)?;
            if let Delivery::Config { default, lines } = tool.delivery {
                let mut content = tool.users_config(default);
                content.push(b'\n');
                content.extend(lines.replace("{}", &path.to_string_lossy()).as_bytes());
                // The user's file may hold a password.
                let name = tool.variables[0].to_lowercase();
                path = environment.write(&name, &content, Readers::Owner)?;
            }
            for name in tool.variables {
                environment.set(name, &path);
            }
        }
        match jvm {
            Some(jvm) => jvm.export(&self.bundle(JVM), proxy, environment),
            None => Ok(()),
        }
    }

    /// The run's CAs that any of `tools` is to trust, and then their own roots.
    fn bundle(&self, tools: ToolSet) -> Vec<Certificate> {
        let groups = self.groups.iter().filter(|(set, _)| set & tools != 0);
        let mut bundle: Vec<Certificate> = groups
            .flat_map(|(_, authority)| certificates_from(authority.pem.as_bytes()))
            .collect();
        let is_theirs = |root: &Root| (root.trusted_by | root.perhaps) & tools != 0;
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
