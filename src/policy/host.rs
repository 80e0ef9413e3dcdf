//! The host names that `intercept` selects.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

/// The names and addresses at which clouds serve an instance's metadata and credentials.
pub const METADATA: [&str; 10] = [
    "169.254.169.254",
    "169.254.170.2",
    "169.254.170.23",
    "fd00:ec2::254",
    "fd00:ec2::23",
    "168.63.129.16",
    "100.100.100.200",
    "metadata.google.internal",
    "metadata.goog",
    "metadata.tencentyun.com",
];

/// A host name or address, with an optional port. A `*` label stands for one or more labels, so `*` alone is any
/// host.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HostPattern {
    host: String,
    port: Option<u16>,
}

impl HostPattern {
    pub fn matches(&self, host: &str, port: u16) -> bool {
        let host = normalize(host);
        let (pattern, labels): (Vec<&str>, Vec<&str>) =
            (self.host.split('.').collect(), host.split('.').collect());
        self.port.is_none_or(|own| own == port)
            && host.len() <= 253
            && labels_match(&pattern, &labels)
    }

    pub fn is_catch_all(&self) -> bool {
        self.host == "*"
    }

    /// The longest name that every matching host is, or lies under.
    pub fn domain(&self) -> &str {
        self.host.rsplit("*.").next().unwrap_or(&self.host)
    }
}

/// Lower case, without the brackets of an IPv6 address or the final dot of a name.
pub fn normalize(host: &str) -> String {
    host.trim_matches(['[', ']'])
        .trim_end_matches('.')
        .to_ascii_lowercase()
}

pub fn is_loopback(host: &str) -> bool {
    let host = normalize(host);
    host == "localhost"
        || host.ends_with(".localhost")
        || host
            .parse::<IpAddr>()
            .is_ok_and(|ip| ip.to_canonical().is_loopback())
}

/// Whether it is link-local or a cloud's metadata service. Tools probe those with short timeouts, to learn where
/// they are running.
pub fn is_instance_local(host: &str) -> bool {
    let host = normalize(host);
    let is_link_local = match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(IpAddr::V4(address)) => address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_unicast_link_local(),
        Err(_) => false,
    };
    is_link_local || host == "metadata" || METADATA.contains(&host.as_str())
}

fn labels_match(pattern: &[&str], labels: &[&str]) -> bool {
    // `reached[n]`: the pattern so far can match exactly the first n labels.
    let mut reached = vec![false; labels.len() + 1];
    reached[0] = true;
    for part in pattern {
        let before = std::mem::replace(&mut reached, vec![false; labels.len() + 1]);
        for (n, label) in labels
            .iter()
            .enumerate()
            .filter(|(_, label)| !label.is_empty())
        {
            reached[n + 1] = if *part == "*" {
                before[n] || reached[n]
            } else {
                before[n] && part == label
            };
        }
    }
    reached[labels.len()]
}

impl FromStr for HostPattern {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Ok(ip) = normalize(text).parse::<IpAddr>() {
            return Ok(Self {
                host: ip.to_string(),
                port: None,
            });
        }
        if text.contains('/') {
            return Err("expected a host name, without a scheme or a path");
        }
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) => (
                host,
                Some(
                    port.parse()
                        .map_err(|_| "the port is not a number up to 65535")?,
                ),
            ),
            None => (text, None),
        };
        let host = normalize(host);
        if let Ok(ip) = host.parse::<IpAddr>() {
            return Ok(Self {
                host: ip.to_string(),
                port,
            });
        }
        let plain = |label: &str| {
            !label.is_empty()
                && label
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
        };
        if !host.split('.').all(|label| label == "*" || plain(label)) {
            return Err("expected a host name, in which `*` stands for whole labels");
        }
        if host.ends_with('*') && text != "*" {
            return Err("a host pattern must end in a name, unless it is `*` alone");
        }
        Ok(Self { host, port })
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            None => f.write_str(&self.host),
            Some(port) if self.host.contains(':') => write!(f, "[{}]:{port}", self.host),
            Some(port) => write!(f, "{}:{port}", self.host),
        }
    }
}

#[test]
fn link_local_addresses_and_metadata_names_are_local_to_the_instance() {
    for (host, expected) in [
        ("169.254.7.7", true),
        ("[::ffff:169.254.7.7]", true),
        ("[FE80::1]", true),
        ("Metadata.Google.Internal.", true),
        ("169.255.0.1", false),
        ("metadata.example.com", false),
    ] {
        assert_eq!(is_instance_local(host), expected, "{host}");
    }
}

#[test]
fn an_ipv6_address_with_a_port_keeps_its_brackets_and_matches_in_any_spelling() {
    let pattern: HostPattern = "[0:0::1]:8443".parse().unwrap();
    assert_eq!(pattern.to_string(), "[::1]:8443");
    assert!(pattern.matches("::1", 8443));
}
