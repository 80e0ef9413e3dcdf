//! Which hosts a preset claims: by its `hosts`, or by an `env` variable that is set. Elsewhere it may be recognised.

use std::env;
use std::sync::LazyLock;

use super::address::SocketPath;
use super::file::values::{Located, Text};
use super::load::diagnostic::Fault;
use super::url::BaseUrl;
use super::{file, presets};
use crate::policy::host::HostPattern;

/// The claims of the built-in presets, in alphabetical order.
pub static BUILT_IN: LazyLock<Vec<(&str, Claim)>> = LazyLock::new(|| {
    let claims = presets::all().map(|preset| {
        let claim = preset.parse_keys(&["hosts", "except_hosts", "env", "recognize"]);
        let claim = claim.and_then(|written| Claim::new(&written));
        (preset.name, claim.expect("a test checks every preset"))
    });
    claims.collect()
});

#[derive(Debug, Clone, Default)]
pub struct Claim {
    hosts: Vec<HostPattern>,
    except_hosts: Vec<HostPattern>,
    pub variables: Vec<AddressVariable>,
    pub(super) signs: Vec<Located<file::Sign>>,
}

/// A variable that holds a service's address, and the variables beside it that name its TLS files.
#[derive(Debug, Clone)]
pub struct AddressVariable {
    pub name: String,
    default_scheme: String,
    list: bool,
    ignore_path: bool,
    only_path: bool,
    pub ca: Option<String>,
    pub cert: Option<String>,
    pub key: Option<String>,
}

/// One URL in a variable.
#[derive(Debug, Clone)]
pub struct Address {
    pub origin: BaseUrl,
    /// The whole URL, with a scheme even where the variable has none.
    pub url: String,
    pub has_scheme: bool,
}

impl Claim {
    pub(super) fn new(preset: &file::Preset) -> Result<Self, Fault> {
        let patterns = |hosts: &[Text]| {
            let pattern = |host: &Text| host.parse().map_err(|why| host.fault(why));
            hosts.iter().map(pattern).collect::<Result<_, _>>()
        };
        let mut claim = Self {
            hosts: patterns(&preset.hosts)?,
            except_hosts: patterns(&preset.except_hosts)?,
            variables: Vec::new(),
            signs: preset.recognize.clone(),
        };
        let text = |text: &Option<Text>| text.as_deref().cloned();
        for variable in &preset.env {
            let unnamed = || Fault::new("an `env` entry of a preset needs a `name`");
            claim.variables.push(AddressVariable {
                name: text(&variable.name).ok_or_else(unnamed)?,
                default_scheme: text(&variable.scheme).unwrap_or("https".into()),
                list: variable.list,
                ignore_path: variable.ignore_path,
                only_path: variable.only_path,
                ca: text(&variable.ca),
                cert: text(&variable.cert),
                key: text(&variable.key),
            });
        }
        Ok(claim)
    }

    pub fn is_empty(&self) -> bool {
        self.hosts.is_empty() && self.variables.is_empty()
    }

    pub(super) fn can_be_recognized(&self) -> bool {
        !self.signs.is_empty() || self.variables.iter().any(|own| own.only_path)
    }

    /// Whether it claims the host, or a path on it.
    pub fn covers(&self, url: &BaseUrl) -> bool {
        self.names(url) || self.variables.iter().any(|own| own.is_at(url))
    }

    /// Whether it claims whatever is sent to one of `urls`. A URL with a path was written for one service.
    pub(super) fn covers_all_of(&self, urls: &[BaseUrl]) -> bool {
        urls.iter().any(|url| {
            let has_all =
                |own: &AddressVariable| own.is_at(url) && !(own.only_path && url.path.is_empty());
            self.names(url) || self.variables.iter().any(has_all)
        })
    }

    /// The variables that claim only a path of this host, each with that path.
    pub(super) fn own_paths(&self, url: &BaseUrl) -> impl Iterator<Item = (&str, String)> {
        let partial = self
            .variables
            .iter()
            .filter(|own| own.only_path && url.path.is_empty());
        partial.flat_map(move |own| {
            let here = own
                .addresses()
                .into_iter()
                .filter(move |address| address.shares_host(url));
            here.filter_map(|address| {
                let (_, target) = BaseUrl::split(&address.url).ok()?;
                let path = target.split('?').next()?.trim_end_matches('/');
                Some((own.name.as_str(), path.to_owned()))
            })
        })
    }

    pub(super) fn excepts(&self, url: &BaseUrl) -> bool {
        matches_any(&self.except_hosts, url)
    }

    fn names(&self, url: &BaseUrl) -> bool {
        matches_any(&self.hosts, url) && !self.excepts(url)
    }
}

pub(super) fn matches_any(patterns: &[HostPattern], url: &BaseUrl) -> bool {
    patterns
        .iter()
        .any(|own| own.matches(&url.host(), url.port()))
}

impl AddressVariable {
    /// What the variable holds. Whatever is not an HTTP address is left out.
    pub fn addresses(&self) -> Vec<Address> {
        let value = env::var(&self.name).unwrap_or_default();
        value
            .split(|c| self.list && c == ',')
            .filter_map(|entry| Address::parse(entry, &self.default_scheme).ok())
            .collect()
    }

    fn is_at(&self, url: &BaseUrl) -> bool {
        self.addresses().iter().any(|own| own.shares_host(url))
    }

    /// The path under which the variable says that the service at `origin` lives.
    pub(super) fn base_path(&self, origin: &BaseUrl) -> Option<String> {
        let addresses = self.addresses().into_iter();
        let mut own = addresses.filter(|own| !self.ignore_path && own.origin.same_origin(origin));
        Some(BaseUrl::parse(&own.next()?.url).ok()?.path)
    }
}

impl Address {
    /// The URL in any variable, or `None` if it is unset or empty. A bare host name means https, unless a preset
    /// knows the variable.
    pub fn in_variable(name: &str) -> Option<Result<Self, &'static str>> {
        let value = env::var(name).ok()?;
        if value.trim().is_empty() {
            return None;
        }
        if SocketPath::strip_scheme(&value).is_some() {
            return Some(BaseUrl::parse_endpoint(&value).map(|origin| Self {
                origin,
                url: value,
                has_scheme: true,
            }));
        }
        let mut scheme = "https";
        if !value.contains("://") {
            let mut known = BUILT_IN.iter().flat_map(|(_, claim)| &claim.variables);
            if let Some(variable) = known.find(|variable| variable.name == name) {
                scheme = &variable.default_scheme;
            }
        }
        Some(Self::parse(&value, scheme))
    }

    fn parse(text: &str, default_scheme: &str) -> Result<Self, &'static str> {
        let text = text.trim();
        let has_scheme = text.contains("://");
        let url = if has_scheme {
            text.to_owned()
        } else {
            format!("{default_scheme}://{text}")
        };
        Ok(Self {
            origin: BaseUrl::split(&url)?.0,
            url,
            has_scheme,
        })
    }

    fn shares_host(&self, url: &BaseUrl) -> bool {
        self.origin.host() == url.host() && self.origin.port() == url.port()
    }

    /// Whether it names the server of `url`. Without a scheme, the host and port are enough.
    pub fn is_at(&self, url: &BaseUrl) -> bool {
        url.same_origin(&self.origin)
            || (!self.has_scheme && url.authority == self.origin.authority)
    }

    /// What it adds to `url`, if it lies under that.
    pub fn rest_under(&self, url: &BaseUrl) -> Option<&str> {
        if self.origin.socket.is_some() || url.socket.is_some() {
            return url.same_origin(&self.origin).then_some("");
        }
        url.relative(&self.url)
    }

    /// The `user:password@` of the URL, or nothing.
    pub fn user_info(&self) -> &str {
        let rest = self.url.split_once("://").map_or("", |(_, rest)| rest);
        let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
        authority.rfind('@').map_or("", |at| &authority[..=at])
    }
}

#[test]
fn reading_only_the_claims_of_a_preset_gives_what_reading_all_of_it_does() {
    for (preset, (_, claim)) in presets::all().zip(BUILT_IN.iter()) {
        let whole = Claim::new(&preset.parse().unwrap()).unwrap();
        assert_eq!(format!("{claim:?}"), format!("{whole:?}"));
    }
}
