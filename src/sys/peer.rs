//! Which user is at the other end of a connection.
//!
//! A Unix socket says so itself. For TCP, the system is asked who owns the socket that has this connection's two
//! addresses the other way round. A peer on another machine has no such socket, and so is nobody.

use std::net::SocketAddr;

use super::stream::Stream;

/// Whether the peer runs as abide's own user, or as root. In doubt it does not.
pub fn is_own_user(stream: &Stream) -> bool {
    let user = match stream {
        Stream::Unix(stream) => stream.peer_cred().ok().map(|peer| peer.uid()),
        Stream::Tcp(stream) => match (stream.peer_addr(), stream.local_addr()) {
            (Ok(peer), Ok(own)) => system::owner(canonical(peer), canonical(own)),
            _ => None,
        },
    };
    user.is_some_and(|user| user == 0 || user == rustix::process::geteuid().as_raw())
}

/// A listener on `::` sees an IPv4 peer as `::ffff:127.0.0.1`.
fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

/// A socket that its process has closed lingers without an inode, and is then shown as root's. It has no owner.
#[cfg(target_os = "linux")]
mod system {
    use std::net::{IpAddr, SocketAddr};
    use std::{fs, io};

    use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

    /// The user who made the socket that is connected from `from` to `to`.
    pub fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
        // Some kernels and sandboxes, such as gVisor, have no sock_diag.
        ask_kernel(from, to).unwrap_or_else(|_| search_tables(from, to))
    }

    /// One exchange of sock_diag(7): an `inet_diag_req_v2` for exactly this socket, and its `inet_diag_msg`.
    pub(super) fn ask_kernel(from: SocketAddr, to: SocketAddr) -> io::Result<Option<u32>> {
        const SOCK_DIAG_BY_FAMILY: [u8; 2] = 20u16.to_ne_bytes();
        const NLM_F_REQUEST: [u8; 2] = 1u16.to_ne_bytes();
        const IPPROTO_TCP: u8 = 6;
        let family = match from {
            SocketAddr::V4(_) => AddressFamily::INET,
            SocketAddr::V6(_) => AddressFamily::INET6,
        };
        let ports = [from.port().to_be_bytes(), to.port().to_be_bytes()].concat();
        let mut request = [0; 72];
        let mut put = |at: usize, bytes: &[u8]| request[at..][..bytes.len()].copy_from_slice(bytes);
        put(0, &72u32.to_ne_bytes());
        put(4, &SOCK_DIAG_BY_FAMILY);
        put(6, &NLM_F_REQUEST);
        put(16, &[family.as_raw() as u8, IPPROTO_TCP]);
        put(24, &ports);
        put(28, &octets(from.ip()));
        put(44, &octets(to.ip()));
        // Any cookie.
        put(64, &[0xff; 8]);

        let (kind, protocol) = (SocketType::DGRAM, Some(net::netlink::SOCK_DIAG));
        let socket =
            net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)?;
        net::send(&socket, &request, SendFlags::empty())?;
        let mut reply = [0; 88];
        net::recv(&socket, &mut reply, RecvFlags::DONTWAIT)?;
        if reply[4..6] != SOCK_DIAG_BY_FAMILY {
            return Err(io::ErrorKind::NotFound.into());
        }
        let number = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|index| reply[at + index]));
        let (user, inode) = (number(80), number(84));
        // Where there is no such connection, the kernel offers a listener on the same port.
        Ok((reply[20..24] == ports && inode != 0).then_some(user))
    }

    /// A row is `sl local remote state queues timer retransmits uid timeout inode ...`.
    pub(super) fn search_tables(from: SocketAddr, to: SocketAddr) -> Option<u32> {
        let search = |file: &str, spell: fn(IpAddr) -> IpAddr| {
            let wanted =
                [from, to].map(|end| format!("{}:{:04X}", hex(spell(end.ip())), end.port()));
            let table = fs::read_to_string(file).ok()?;
            table.lines().find_map(|row| {
                let row: Vec<&str> = row.split_whitespace().collect();
                let is_it = row.get(1..3)? == wanted && *row.get(9)? != "0";
                is_it.then(|| row[7].parse().ok())?
            })
        };
        search("/proc/net/tcp", |ip| ip).or_else(|| {
            search("/proc/net/tcp6", |ip| match ip {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().into(),
                IpAddr::V6(_) => ip,
            })
        })
    }

    fn hex(ip: IpAddr) -> String {
        let word = |bytes: &[u8; 4]| format!("{:08X}", u32::from_ne_bytes(*bytes));
        octets(ip).as_chunks().0.iter().map(word).collect()
    }

    fn octets(ip: IpAddr) -> Vec<u8> {
        match ip {
            IpAddr::V4(ip) => ip.octets().into(),
            IpAddr::V6(ip) => ip.octets().into(),
        }
    }
}

/// macOS tells only through `libproc`, which would need `unsafe`. Its own `lsof` shows a user that user's sockets, so
/// there root is known by the run's secret alone.
#[cfg(any(test, not(target_os = "linux")))]
mod lsof {
    use std::io::Read;
    use std::net::SocketAddr;
    use std::process::{Command, Stdio};

    /// The user whose process has the socket that is connected from `from` to `to`.
    pub fn owner(from: SocketAddr, to: SocketAddr) -> Option<u32> {
        let mut lsof = Command::new("lsof")
            .args(["-nPw", "-Fun", &format!("-iTCP:{}", from.port())])
            .env("PATH", "/usr/sbin:/usr/bin")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .spawn()
            .ok()?;
        let mut listing = String::new();
        _ = lsof.stdout.take()?.read_to_string(&mut listing);
        _ = lsof.wait();
        // Each process has a line `u501`, and then for each socket one like `n127.0.0.1:50000->127.0.0.1:8888`.
        let (before, _) = listing.split_once(&format!("\nn{from}->{to}\n"))?;
        let mut lines = before.lines().rev();
        lines.find_map(|line| line.strip_prefix('u'))?.parse().ok()
    }
}

#[cfg(not(target_os = "linux"))]
use lsof as system;

#[cfg(target_os = "linux")]
#[test]
fn a_socket_has_its_makers_user_until_it_is_closed() {
    use std::net::{TcpListener, TcpStream};
    let user = Some(rustix::process::geteuid().as_raw());
    for listener in ["127.0.0.1:0", "[::1]:0"]
        .into_iter()
        .flat_map(TcpListener::bind)
    {
        let to = listener.local_addr().unwrap();
        let client = TcpStream::connect(to).unwrap();
        let (_accepted, from) = listener.accept().unwrap();
        assert_eq!(system::owner(from, to), user);
        assert_eq!(system::search_tables(from, to), user);
        assert!([user, None].contains(&lsof::owner(from, to)));
        // The listener has this port, and no connection to that one.
        assert_eq!(system::owner(to, (to.ip(), 1).into()), None);

        drop(client);
        // A child that another test is starting may hold a copy of the socket for a moment.
        while system::search_tables(from, to).is_some() {
            std::thread::yield_now();
        }
        assert_eq!(system::ask_kernel(from, to).ok().flatten(), None);
    }
}
