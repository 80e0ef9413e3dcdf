//! Points the variables that hold a service's address at abide's listeners.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use super::environment::{Environment, inherited};
use super::trust::{self, Certificate};
use super::{setting, tools};
use crate::config::claims::{Address, AddressVariable, Claim};
use crate::config::{AddedUpstream, BaseUrl, Identity, ListenAddress, ListenTls, Tls, Upstream};
use crate::policy::host::{self, HostPattern};
use crate::sys::temp::Readers;

/// The tools of this preset write their index's address into lock files, so it must never be a listener's.
const PACKAGES: &str = "packages";

/// An upstream that has a listener of its own.
pub struct Listener<'a> {
    pub upstream: &'a Upstream,
    pub address: &'a ListenAddress,
}

impl Listener<'_> {
    pub fn url(&self) -> String {
        self.url_with("", "")
    }

    fn url_with(&self, user_info: &str, rest: &str) -> String {
        match self.address {
            ListenAddress::Tcp(address) => {
                format!(
                    "{}://{user_info}{}{rest}",
                    self.scheme(),
                    reachable(*address)
                )
            }
            ListenAddress::Unix(path) => format!("unix://{}", path.absolute().display()),
        }
    }

    fn scheme(&self) -> &str {
        match self.upstream.listen_tls {
            ListenTls::None => "http",
            _ => "https",
        }
    }

    /// Sets the variables in the upstream's `env`. If one holds a URL under the upstream's, only that prefix changes:
    /// its login and the rest of its path stay.
    pub fn export(&self, environment: &mut Environment) {
        for name in &self.upstream.env {
            let address = Address::in_variable(name).and_then(Result::ok);
            let under = address.as_ref().and_then(|address| {
                let mut urls = self.upstream.urls.iter();
                let rest = urls.find_map(|url| address.rest_under(url))?;
                Some((address.user_info(), rest))
            });
            let (user_info, rest) = under.unwrap_or_default();
            environment.set(name, self.url_with(user_info, rest));
        }
    }
}

/// The address at which this machine reaches a listener.
pub fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        (Ipv4Addr::LOCALHOST, address.port()).into()
    } else {
        address
    }
}

/// A preset's variable whose service the forward proxy cannot serve: it is on loopback, which tools do not proxy,
/// or it has certificates of its own.
pub struct Unproxied {
    variable: AddressVariable,
    addresses: Vec<Address>,
    pub access: Access,
}

/// How the tool reaches such a service through abide.
pub enum Access {
    /// The listener of an upstream that is added for it.
    Listener(Box<AddedUpstream>),
    /// A forwarded port, for TLS whose CA abide was not told of. It is tunnelled if abide cannot verify the service.
    Port(BaseUrl),
    /// The forward proxy, with this host taken out of `NO_PROXY`. The variable stays as it is.
    ForwardProxy(HostPattern),
}

impl Unproxied {
    /// `default_roots` verify a service that has no CA of its own.
    pub fn find_all(claims: &[(String, Claim)], default_roots: &[Certificate]) -> Vec<Self> {
        let mut found: Vec<Self> = Vec::new();
        for (preset, claim) in claims {
            for variable in &claim.variables {
                if !found.iter().any(|own| own.variable.name == variable.name) {
                    found.extend(Self::new(preset, variable, default_roots));
                }
            }
        }
        found
    }

    /// `None` also where abide cannot be sure to reach the service as the tool would. The variable then stays.
    fn new(
        preset: &str,
        variable: &AddressVariable,
        default_roots: &[Certificate],
    ) -> Option<Self> {
        let addresses = variable.addresses();
        let first = addresses.first()?;
        let file = |name: &Option<String>| {
            let name = name.as_deref().filter(|name| !tools::is_ca_variable(name));
            inherited(name?)
        };
        let ca = file(&variable.ca);
        let client_files = file(&variable.cert).zip(file(&variable.key));
        let has_own_tls = ca.is_some() || client_files.is_some();
        let is_tls = first.origin.is_tls();
        let on_loopback = |address: &Address| host::is_loopback(&address.origin.host());
        let needs_listener = addresses.iter().any(on_loopback) || (is_tls && has_own_tls);
        // Some other setting may turn TLS on, as `CONSUL_HTTP_SSL` does.
        let scheme_in_doubt = has_own_tls && !is_tls && !first.has_scheme;
        let is_mixed = addresses.iter().any(|own| own.origin.is_tls() != is_tls);
        if !needs_listener || scheme_in_doubt || is_mixed {
            return None;
        }

        let access = match preset {
            PACKAGES => Some(Access::ForwardProxy(
                first.origin.authority.as_str().parse().ok()?,
            )),
            _ if is_tls && !has_own_tls && addresses.len() == 1 => {
                Some(Access::Port(first.origin.clone()))
            }
            _ => None,
        };
        if let Some(access) = access {
            return Some(Self {
                variable: variable.clone(),
                access,
                addresses,
            });
        }

        let mut tls = Tls::default();
        if is_tls {
            tls.ca = match ca {
                Some(path) => trust::certificates_in(Path::new(&path)),
                None => default_roots.to_vec(),
            };
            tls.ca.first()?;
            if let Some((cert, key)) = client_files {
                let read = |path: &str| setting::read(Path::new(path));
                tls.identity = Some(Identity::from_pem(&read(&cert)?, &read(&key)?).ok()?);
            }
        }
        let mut urls: Vec<BaseUrl> = Vec::new();
        for address in &addresses {
            if !urls.iter().any(|url| url.same_origin(&address.origin)) {
                urls.push(address.origin.clone());
            }
        }
        let upstream = AddedUpstream {
            // On loopback a Host header selects nothing, but the tool may have signed it.
            preserve_host: addresses.iter().all(on_loopback),
            ..AddedUpstream::new(&variable.name, preset, urls, tls)
        };
        Some(Self {
            variable: variable.clone(),
            addresses,
            access: Access::Listener(Box::new(upstream)),
        })
    }

    /// The variable's name.
    pub fn name(&self) -> &String {
        &self.variable.name
    }

    pub fn upstream(&self) -> Option<&AddedUpstream> {
        match &self.access {
            Access::Listener(upstream) => Some(upstream),
            Access::Port(_) | Access::ForwardProxy(_) => None,
        }
    }

    /// Changes only the host and port. A list becomes one address, and abide chooses among its members.
    pub fn export(
        &self,
        listener: SocketAddr,
        run_ca: &str,
        environment: &mut Environment,
    ) -> io::Result<()> {
        let first = &self.addresses[0];
        let host = first.origin.host();
        // A name under `localhost` may select a virtual host, and leads to the listener all the same.
        let authority = if host::is_loopback(&host) && host.parse::<IpAddr>().is_err() {
            format!("{host}:{}", listener.port())
        } else {
            listener.to_string()
        };
        let scheme = if first.has_scheme {
            format!("{}://", first.origin.scheme)
        } else {
            String::new()
        };
        let user_info = first.user_info();
        let rest = first.origin.relative(&first.url).unwrap_or_default();
        let value = format!("{scheme}{user_info}{authority}{rest}");
        environment.set(&self.variable.name, value);

        if let Some(upstream) = self.upstream()
            && let Some(name) = &self.variable.ca
            && first.origin.is_tls()
            && !tools::is_ca_variable(name)
            && !environment.variables().contains_key(name)
        {
            let bundle = run_ca.to_owned() + &trust::to_pem(&upstream.tls.ca);
            let file = format!("{name}.pem");
            let path = environment.write(&file, bundle.as_bytes(), Readers::Anyone)?;
            environment.set(name, path);
        }
        Ok(())
    }
}
