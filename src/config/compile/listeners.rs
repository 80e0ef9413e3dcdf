//! Hands out listening addresses, each only once.

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use crate::config::file::values::{Located, OrNone};
use crate::config::load::diagnostic::Fault;
use crate::config::load::document::Origin;
use crate::config::{Admin, Listen, Purpose, file};

pub struct Listeners {
    purpose: Purpose,
    pub taken: Vec<(String, SocketAddr)>,
}

impl Listeners {
    pub fn new(purpose: Purpose) -> Self {
        Self {
            purpose,
            taken: Vec::new(),
        }
    }

    pub fn admin(&mut self, written: Option<OrNone<file::Admin>>) -> Result<Option<Admin>, Fault> {
        let OrNone(Some(written)) = written.unwrap_or(OrNone(Some(file::Admin::default()))) else {
            return Ok(None);
        };
        let given = match written.listen {
            None if self.purpose == Purpose::Serve => None,
            None
            | Some(Located {
                value: OrNone(None),
                ..
            }) => return Ok(None),
            Some(Located {
                value: OrNone(Some(address)),
                origin,
                ..
            }) => Some((address.0, origin)),
        };
        if let Some(token) = written
            .token
            .as_ref()
            .filter(|token| token.trim().is_empty())
        {
            return Err(token.fault("the admin token is empty\ngive it a value, or remove the key"));
        }
        let token = written.token.map(|token| token.trim().to_owned());
        Ok(Some(Admin {
            listen: self.claim("the admin listener", given, 9901)?,
            token,
        }))
    }

    pub fn claim(
        &mut self,
        owner: &str,
        given: Option<(SocketAddr, Origin)>,
        default_port: u16,
    ) -> Result<Listen, Fault> {
        let address = match (given, self.purpose) {
            (Some((address, _)), _) => address,
            (None, Purpose::Private) => (Ipv4Addr::LOCALHOST, 0).into(),
            (None, Purpose::Serve) => (default_host()?, default_port).into(),
        };
        let overlaps = |other: &SocketAddr| {
            let same_ip = other.ip() == address.ip()
                || other.ip().is_unspecified()
                || address.ip().is_unspecified();
            address.port() != 0 && other.port() == address.port() && same_ip
        };
        if let Some((other, _)) = self.taken.iter().find(|(_, other)| overlaps(other)) {
            let fault = Fault::new(format!(
                "{other} and {owner} both listen on port {}",
                address.port()
            ));
            return Err(Fault {
                origin: given.map(|(_, origin)| origin),
                ..fault.help("give each its own port")
            });
        }
        self.taken.push((owner.to_owned(), address));
        let movable =
            self.purpose == Purpose::Private && !matches!(given, Some((_, Origin::Flag(_))));
        Ok(Listen { address, movable })
    }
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
