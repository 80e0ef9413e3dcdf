//! The load: each proxy in turn gets a slice of closed-loop requests over its own persistent connections.
//!
//! Slices are short, so that all the proxies of a round meet the same noise. Each prints one line:
//! the proxy's position, requests, and in nanoseconds CPU time, wall time and p99 latency.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::time::{Duration, Instant};

use crate::epoll::{Epoll, Event};
use crate::number;
use crate::wire::{CHUNK, Wire, lower_names};

const SLICE: Duration = Duration::from_millis(50);

pub struct Workload<'a> {
    pub method: &'a str,
    /// `{}` stands for a key that is unique to the connection. Under `/lower/`, header names are in lower case.
    pub path: &'a str,
    pub upload: usize,
    pub status: &'a str,
    pub download: usize,
    pub connections: usize,
}

struct Connection {
    wire: Wire,
    request: Vec<u8>,
    started: Instant,
}

struct Proxy {
    pid: u32,
    epoll: Epoll,
    connections: Vec<Connection>,
}

pub fn drive(workload: &Workload, rounds: usize, proxies: impl Iterator<Item = (u16, u32)>) {
    let mut proxies: Vec<Proxy> = proxies
        .map(|(port, pid)| Proxy::connect(port, pid, workload))
        .collect();
    let mut buffer = Box::new([0; CHUNK]);
    for round in 0..rounds {
        // The order changes, so that no proxy always inherits the caches of the same other one.
        let mut order: Vec<usize> = (0..proxies.len()).collect();
        order.rotate_left(round / 2 % proxies.len());
        if round % 2 == 1 {
            order.reverse();
        }
        for position in order {
            let proxy = &mut proxies[position];
            let (cpu_before, started) = (proxy.cpu(), Instant::now());
            let mut latencies = proxy.slice(workload, &mut buffer);
            let (wall, cpu) = (
                started.elapsed().as_nanos(),
                proxy.cpu().saturating_sub(cpu_before),
            );
            latencies.sort_unstable();
            let p99 = latencies[latencies.len() * 99 / 100].as_nanos();
            println!("{position} {} {cpu} {wall} {p99}", latencies.len());
        }
    }
}

impl Proxy {
    fn connect(port: u16, pid: u32, workload: &Workload) -> Self {
        let epoll = Epoll::new();
        let length = if workload.upload == 0 {
            ""
        } else {
            &format!("Content-Length: {}\r\n", workload.upload)
        };
        let connect = |token| {
            let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
            epoll.add(&socket, token);
            let mut request = format!(
                "{} {} HTTP/1.1\r\nHost: localhost\r\nUser-Agent: load\r\nAccept: application/json\r\n\
                 Authorization: Bearer 0123456789abcdef0123456789abcdef\r\n{length}\r\n",
                workload.method,
                workload.path.replace("{}", &format!("{port}-{token}")),
            )
            .into_bytes();
            if workload.path.starts_with("/lower/") {
                lower_names(&mut request);
            }
            Connection {
                wire: Wire::new(socket),
                request,
                started: Instant::now(),
            }
        };
        let connections = (0..workload.connections).map(connect).collect();
        Self {
            pid,
            epoll,
            connections,
        }
    }

    /// Keeps every connection busy for one slice, lets the last requests finish, and returns all latencies.
    fn slice(&mut self, workload: &Workload, buffer: &mut [u8; CHUNK]) -> Vec<Duration> {
        let end = Instant::now() + SLICE;
        let mut latencies = Vec::with_capacity(8192);
        let mut events = [Event::default(); 256];
        let mut busy = self.connections.len();
        self.connections
            .iter_mut()
            .for_each(|connection| connection.ask(workload));
        while busy > 0 {
            let events = self.epoll.wait(&mut events);
            assert!(!events.is_empty(), "the proxy stopped answering");
            for event in events {
                let connection = &mut self.connections[event.token()];
                if !connection.is_answered(workload, buffer) {
                    continue;
                }
                let now = Instant::now();
                latencies.push(now - connection.started);
                if now < end {
                    connection.ask(workload)
                } else {
                    busy -= 1
                }
            }
        }
        latencies
    }

    /// Nanoseconds that the proxy's threads have spent on a core.
    fn cpu(&self) -> u64 {
        let threads =
            fs::read_dir(format!("/proc/{}/task", self.pid)).expect("the proxy has exited");
        threads
            .filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok())
            .filter_map(|line| line.split(' ').next().map(number::<u64>))
            .sum()
    }
}

impl Connection {
    fn ask(&mut self, workload: &Workload) {
        self.started = Instant::now();
        self.wire
            .send(&self.request, workload.upload)
            .expect("sending a request");
    }

    fn is_answered(&mut self, workload: &Workload, buffer: &mut [u8; CHUNK]) -> bool {
        self.wire.flush().expect("sending a request");
        let Some((head, length)) = self.wire.receive(buffer).expect("reading a response") else {
            return false;
        };
        let right = head["HTTP/1.1 ".len()..].starts_with(workload.status.as_bytes())
            && length == workload.download;
        assert!(right, "wrong response: {}", head.escape_ascii());
        true
    }
}
