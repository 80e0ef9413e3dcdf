//! Gives each listener its address, and makes sure that no two share one.

use std::env;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::LazyLock;

use crate::config::address::{ListenAddress, SocketPath};
use crate::config::claims;
use crate::config::file;
use crate::config::file::values::{Address, Located, OrNone, Text};
use crate::config::load::diagnostic::Fault;
use crate::config::load::inputs::Inputs;
use crate::config::load::node::Origin;
use crate::config::url::BaseUrl;
use crate::sys::socket_file;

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
    /// As `Serve` if an upstream is named, and otherwise as `Private`: what a bare run would do.
    Check,
}

#[derive(Debug)]
pub struct Admin {
    pub listen: Listen,
    pub token: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Listen {
    pub address: ListenAddress,
    /// Whether a free port, or a temporary socket, may stand in if this one is taken.
    pub movable: bool,
}

pub struct Listeners {
    purpose: Purpose,
    /// Each address so far, and its owner as a message would name it.
    taken: Vec<(String, ListenAddress)>,
    pub warnings: Vec<Fault>,
}

impl Listeners {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            taken: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub fn admin(
        &mut self,
        written: Option<OrNone<file::Admin>>,
        inputs: &Inputs,
    ) -> Result<Option<Admin>, Fault> {
        let written = match written {
            None => file::Admin::default(),
            Some(OrNone(None)) => return Ok(None),
            Some(OrNone(Some(written))) => written,
        };
        let given = match &written.listen {
            None if self.purpose == Purpose::Private => return Ok(None),
            None => None,
            Some(listen) => match &listen.value {
                OrNone(None) => return Ok(None),
                OrNone(Some(address)) => Some(listen.with_value(address.clone())),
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
        let given = given.map(|given| self.locate(&given, inputs)).transpose()?;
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
        if let Some(given) = &given
            && given.0.tcp().is_none()
        {
            return Err(given.fault(
                "the forward proxy cannot listen on a Unix socket, since HTTPS_PROXY cannot name one\n\
                 give it a port",
            ));
        }
        self.claim("the forward proxy", given.as_ref(), FORWARD_PROXY_PORT)
            .map(Some)
    }

    /// `several` says whether other upstreams have listeners too.
    pub fn upstream(
        &mut self,
        name: &Text,
        written: &file::Upstream,
        several: bool,
        inputs: &Inputs,
    ) -> Result<Listen, Fault> {
        let given = written.listen.as_ref();
        let given = given.map(|given| self.locate(given, inputs)).transpose()?;
        // A tool that was given a socket gets another, and other users get no port that leads to the first.
        if self.purpose == Purpose::Private
            && given.is_none()
            && written.env.iter().any(holds_socket)
        {
            // The same at each reload. A second upstream finds it taken, and moves.
            static PRIVATE: LazyLock<SocketPath> = LazyLock::new(SocketPath::temporary);
            return Ok(Listen {
                address: ListenAddress::Unix(PRIVATE.clone()),
                movable: true,
            });
        }
        if several && self.purpose == Purpose::Serve && given.is_none() {
            return Err(name.fault(
                "with several upstreams, each needs its own `listen`\n\
                 add one, such as `listen: 8081`",
            ));
        }
        self.claim(
            &format!("upstream `{}`", name.value),
            given.as_ref(),
            UPSTREAM_PORT,
        )
    }

    /// Makes a socket's path relative to where it was written.
    fn locate(
        &mut self,
        given: &Located<Address>,
        inputs: &Inputs,
    ) -> Result<Located<Address>, Fault> {
        let ListenAddress::Unix(path) = &given.0 else {
            return Ok(given.clone());
        };
        let located = path.located_in(inputs.folder_for(given.origin));
        let path = located.map_err(|why| given.fault(why))?;
        // Only a warning, since `abide check` may run before the folder is made.
        if !socket_file::folder(path.path()).is_dir() {
            self.warnings.push(
                given.fault("the socket's folder does not exist\nmake it before abide starts"),
            );
        }
        Ok(given.with_value(Address(ListenAddress::Unix(path))))
    }

    /// Refuses an endpoint that is one of abide's own listeners.
    pub fn refuse_loop(&self, url: &BaseUrl, written: &Text) -> Result<(), Fault> {
        match self.reached_by(url) {
            None => Ok(()),
            Some((owner, address)) => Err(written.fault(format!(
                "this upstream is abide itself: {owner} listens on {address}, so requests would loop\n\
                 point `url` at the real service, or choose another `listen`"
            ))),
        }
    }

    /// Likewise for a collector, since each export would make spans of its own.
    pub fn refuse_as_collector(&self, url: &BaseUrl, written: &Text) -> Result<(), Fault> {
        match self.reached_by(url) {
            None => Ok(()),
            Some((owner, address)) => Err(written.fault(format!(
                "this collector is abide itself: {owner} listens on {address}\n\
                 point `endpoint` at the real collector"
            ))),
        }
    }

    fn reached_by(&self, url: &BaseUrl) -> Option<&(String, ListenAddress)> {
        let mut taken = self.taken.iter();
        taken.find(|(_, address)| url.reaches_listener(address))
    }

    fn claim(
        &mut self,
        owner: &str,
        given: Option<&Located<Address>>,
        default_port: u16,
    ) -> Result<Listen, Fault> {
        let address = match (given, self.purpose) {
            (Some(given), _) => given.0.clone(),
            (None, Purpose::Private) => ListenAddress::Tcp((Ipv4Addr::LOCALHOST, 0).into()),
            (None, _) => ListenAddress::Tcp((default_host()?, default_port).into()),
        };
        let origin = given.map(|given| given.origin);
        if let Some((other, _)) = self
            .taken
            .iter()
            .find(|(_, other)| other.overlaps(&address))
        {
            let (place, help) = match address.tcp() {
                Some(tcp) => (format!("port {}", tcp.port()), "give each its own port"),
                None => (address.to_string(), "give each its own path"),
            };
            let fault = Fault::new(format!("{other} and {owner} both listen on {place}"));
            return Err(Fault {
                origin,
                ..fault.help(help)
            });
        }
        self.taken.push((owner.to_owned(), address.clone()));
        // A private proxy may share its file with a running `serve`, so only a flag pins its port.
        let movable = self.purpose == Purpose::Private && !matches!(origin, Some(Origin::Flag(_)));
        Ok(Listen { address, movable })
    }
}

fn holds_socket(variable: &Text) -> bool {
    let address = claims::Address::in_variable(variable).and_then(Result::ok);
    address.is_some_and(|address| address.origin.socket.is_some())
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
