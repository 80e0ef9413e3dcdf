//! Gives each listener its address, and makes sure that no two share one.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::config::file;
use crate::config::file::values::{Address, Located, OrNone, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::node::Origin;
use crate::config::url::BaseUrl;

const ADMIN_PORT: u16 = 9901;
const FORWARD_PROXY_PORT: u16 = 8888;
const UPSTREAM_PORT: u16 = 8080;

/// What the configuration is wanted for. It decides the default listeners.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// Well-known ports, with an admin listener.
    Serve,
    /// Free ports, and no admin listener unless one is asked for.
    Private,
}

#[derive(Debug)]
pub struct Admin {
    pub listen: Listen,
    pub token: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Listen {
    pub address: SocketAddr,
    /// Whether a free port may stand in if this one is taken.
    pub movable: bool,
}

pub struct Listeners {
    purpose: Purpose,
    /// Each address so far, and its owner as a message would name it.
    taken: Vec<(String, SocketAddr)>,
}

impl Listeners {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            taken: Vec::new(),
        }
    }

    pub fn admin(&mut self, written: Option<OrNone<file::Admin>>) -> Result<Option<Admin>, Fault> {
        let written = match written {
            None => file::Admin::default(),
            Some(OrNone(None)) => return Ok(None),
            Some(OrNone(Some(written))) => written,
        };
        let given = match &written.listen {
            None if self.purpose == Purpose::Private => return Ok(None),
            None => None,
            Some(listen) => match listen.value {
                OrNone(None) => return Ok(None),
                OrNone(Some(address)) => Some(listen.with_value(address)),
            },
        };
        if let Some(token) = &written.token
            && token.trim().is_empty()
        {
            return Err(token.fault("the admin token is empty\ngive it a value, or remove the key"));
        }
        // Clients disagree on how to put anything else in a header.
        if let Some(token) = &written.token
            && token.trim().contains(|c| !matches!(c, ' '..='~'))
        {
            return Err(token.fault(
                "the admin token cannot be sent in a header\nuse printable ASCII: no line break, accent or non-breaking space",
            ));
        }
        let mut listen = self.claim("the admin listener", given.as_ref(), ADMIN_PORT)?;
        // A second abide on this machine must be able to start without naming an admin port.
        listen.movable |= given.is_none();
        Ok(Some(Admin {
            listen,
            token: written.token.map(|token| token.trim().to_owned()),
        }))
    }

    /// `intercepted` is the first host that needs the forward proxy, if any does.
    pub fn forward_proxy(
        &mut self,
        written: Option<OrNone<file::ForwardProxy>>,
        intercepted: Option<&Text>,
    ) -> Result<Option<Listen>, Fault> {
        let given = match (written, intercepted) {
            (Some(OrNone(None)), Some(host)) => {
                return Err(host.fault(
                    "`intercept` needs the forward proxy\n\
                     write `forward_proxy: {listen: 127.0.0.1:8888}`",
                ));
            }
            (Some(OrNone(None)) | None, None) => return Ok(None),
            (None, Some(_)) => None,
            (Some(OrNone(Some(proxy))), _) => proxy.listen,
        };
        self.claim("the forward proxy", given.as_ref(), FORWARD_PROXY_PORT)
            .map(Some)
    }

    /// `several` says whether other upstreams have listeners too.
    pub fn upstream(
        &mut self,
        name: &Text,
        given: Option<&Located<Address>>,
        several: bool,
    ) -> Result<Listen, Fault> {
        if several && self.purpose == Purpose::Serve && given.is_none() {
            return Err(name.fault(
                "with several upstreams, each needs its own `listen`\n\
                 add one, such as `listen: 8081`",
            ));
        }
        self.claim(&format!("upstream `{}`", name.value), given, UPSTREAM_PORT)
    }

    /// Refuses an endpoint that is one of abide's own listeners.
    pub fn refuse_loop(&self, url: &BaseUrl, written: &Text) -> Result<(), Fault> {
        match self.taken.iter().find(|(_, address)| url.reaches(*address)) {
            None => Ok(()),
            Some((owner, address)) => Err(written.fault(format!(
                "this upstream is abide itself: {owner} listens on {address}, so requests would loop\n\
                 point `url` at the real service, or choose another `listen` port"
            ))),
        }
    }

    fn claim(
        &mut self,
        owner: &str,
        given: Option<&Located<Address>>,
        default_port: u16,
    ) -> Result<Listen, Fault> {
        let address = match (given, self.purpose) {
            (Some(given), _) => given.0,
            (None, Purpose::Private) => (Ipv4Addr::LOCALHOST, 0).into(),
            (None, Purpose::Serve) => (default_host()?, default_port).into(),
        };
        let origin = given.map(|given| given.origin);
        if let Some((other, _)) = self
            .taken
            .iter()
            .find(|(_, other)| overlap(*other, address))
        {
            let port = address.port();
            let fault = Fault::new(format!("{other} and {owner} both listen on port {port}"));
            return Err(Fault {
                origin,
                ..fault.help("give each its own port")
            });
        }
        self.taken.push((owner.to_owned(), address));
        // A private proxy may share its file with a running `serve`, so only a flag pins its port.
        let movable = self.purpose == Purpose::Private && !matches!(origin, Some(Origin::Flag(_)));
        Ok(Listen { address, movable })
    }
}

fn overlap(a: SocketAddr, b: SocketAddr) -> bool {
    let same_ip = a.ip() == b.ip() || a.ip().is_unspecified() || b.ip().is_unspecified();
    same_ip && a.port() == b.port() && a.port() != 0
}

/// The image sets `ABIDE_BIND`, since nothing outside a container can reach its loopback.
fn default_host() -> Result<IpAddr, Fault> {
    match env::var("ABIDE_BIND").ok().filter(|host| !host.is_empty()) {
        Some(host) => host.parse().map_err(|_| {
            Fault::new("ABIDE_BIND is not an IP address").help("set it to 0.0.0.0, or unset it")
        }),
        None => Ok(Ipv4Addr::LOCALHOST.into()),
    }
}
