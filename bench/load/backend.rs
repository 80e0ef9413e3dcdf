//! The upstream. The path says how it answers:
//!
//! - `/bytes/N`: 200 with N bytes.
//! - `/lower/N`: the same, with header names in lower case.
//! - `/file/N`: the same, with what a download needs to be resumable.
//! - `/later/N`: 503 with N bytes, and a `Retry-After` of ten minutes.
//! - `/saved/KEY`: 200 with 1 KiB.
//! - `/status/N`: that status.
//! - `/flaky/KEY`: 503 and 200 in turn, for each key.
//! - `/hang`: never.

use std::collections::HashSet;
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::AsRawFd;

use crate::epoll::{self, Epoll, Event};
use crate::number;
use crate::wire::{CHUNK, Wire, lower_names};

const LISTENER: usize = usize::MAX;
const ERROR_BODY: usize = 128;

pub fn serve(port: u16) -> ! {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).unwrap();
    listener.set_nonblocking(true).unwrap();
    epoll::raise_backlog(&listener);
    let epoll = Epoll::new();
    epoll.add(&listener, LISTENER);

    let mut backend = Backend {
        buffer: Box::new([0; CHUNK]),
        head: Vec::new(),
        failed: HashSet::new(),
    };
    let mut wires: Vec<Option<Wire>> = Vec::new();
    let mut events = [Event::default(); 256];
    loop {
        for event in epoll.wait(&mut events) {
            if event.token() == LISTENER {
                while let Ok((socket, _)) = listener.accept() {
                    let token = socket.as_raw_fd() as usize;
                    epoll.add(&socket, token);
                    wires.resize_with(wires.len().max(token + 1), || None);
                    wires[token] = Some(Wire::new(socket));
                }
            } else {
                wires[event.token()]
                    .take_if(|wire| event.peer_closed() || backend.advance(wire).is_err());
            }
        }
    }
}

struct Backend {
    buffer: Box<[u8; CHUNK]>,
    head: Vec<u8>,
    /// The flaky keys whose last answer was an error.
    failed: HashSet<String>,
}

impl Backend {
    fn advance(&mut self, wire: &mut Wire) -> io::Result<()> {
        wire.flush()?;
        let Some((request, _)) = wire.receive(&mut self.buffer)? else {
            return Ok(());
        };
        let path = str::from_utf8(request.split(|&byte| byte == b' ').nth(1).unwrap()).unwrap();
        let parts = path.rsplit_once('/');
        let (status, length) = match parts {
            Some(("/bytes" | "/lower" | "/file", length)) => ("200", number(length)),
            Some(("/later", length)) => ("503", number(length)),
            Some(("/saved", _)) => ("200", 1024),
            Some(("/status", status)) => (status, ERROR_BODY),
            Some(("/flaky", key)) if self.failed.remove(key) => ("200", 1024),
            Some(("/flaky", key)) => {
                self.failed.insert(key.to_owned());
                ("503", ERROR_BODY)
            }
            Some(("", "hang")) => return Ok(()),
            _ => panic!("unknown path: {path}"),
        };
        let fields = match parts {
            Some(("/file", _)) => "ETag: \"1\"\r\nAccept-Ranges: bytes\r\n",
            Some(("/later", _)) => "Retry-After: 600\r\n",
            _ => "",
        };
        self.head.clear();
        write!(
            self.head,
            "HTTP/1.1 {status} {}\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nServer: backend\r\n\
             Content-Type: application/json\r\nContent-Length: {length}\r\n{fields}\r\n",
            if status == "200" { "OK" } else { "Error" }
        )?;
        if let Some(("/lower", _)) = parts {
            lower_names(&mut self.head);
        }
        wire.send(&self.head, length)
    }
}
