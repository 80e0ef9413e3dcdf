//! The faults in HTTP/1.

use std::io::{self, BufRead, BufReader};

use super::service::{Service, Turn};
use crate::faults::download::Response;
use crate::faults::script::{Fault, Framing, Move};
use crate::faults::wire::{LAST_CHUNK, Stream, chunks, reset_on_close};
use crate::harness::Conn;

/// What becomes of a connection after a response, or in place of one.
#[derive(Clone, Copy, PartialEq)]
enum Sequel {
    KeepAlive,
    Close,
    Reset,
    Silence,
}

pub fn serve(service: &Service, stream: impl Stream) -> io::Result<()> {
    let mut conn = Conn(BufReader::new(stream));
    loop {
        match answer(service, &mut conn)? {
            Sequel::KeepAlive => {}
            Sequel::Close => return conn.stream().close_notify(),
            Sequel::Reset => return reset_on_close(conn.stream().socket()),
            Sequel::Silence => {
                _ = conn.0.fill_buf();
                return reset_on_close(conn.stream().socket());
            }
        }
    }
}

fn answer(service: &Service, conn: &mut Conn<impl Stream>) -> io::Result<Sequel> {
    let mut request = conn.read_head()?;
    let Some(turn) = service.begin(&request) else {
        conn.stream().write_all(b"HTTP/1.1 204 Healthy\r\n\r\n")?;
        return Ok(Sequel::KeepAlive);
    };
    if turn.next.fault.reads_body() {
        let read = conn.read_body(&mut request);
        service.record(&turn, read.is_ok().then_some(&request.body));
        read?;
    } else {
        service.record(&turn, None);
    }

    if let Some(response) = &turn.response {
        conn.stream().write_all(&encode(&turn, response))?;
    } else if turn.next.fault == Fault::Garbage {
        conn.stream().write_all(b"this is not HTTP\r\n\r\n")?;
    }
    conn.stream().flush()?;
    Ok(sequel(&turn.next))
}

fn encode(turn: &Turn, response: &Response) -> Vec<u8> {
    let Move { fault, framing, .. } = turn.next;
    let mut head = format!("HTTP/1.1 {} Test\r\n", response.status);
    for (name, value) in &response.headers {
        head += &format!("{name}: {value}\r\n");
    }
    if framing == Framing::UntilClose || matches!(fault, Fault::ThrottledEarly | Fault::GoAway) {
        head += "Connection: close\r\n";
    }
    let mut framed = if framing == Framing::Chunked {
        head += "Transfer-Encoding: chunked\r\n";
        chunks(&response.body)
    } else {
        response.body.to_vec()
    };
    if fault.cuts_body() {
        framed.truncate(turn.cut(framed.len()));
    } else if framing == Framing::Chunked {
        framed.extend(LAST_CHUNK);
    }
    [head.as_bytes(), b"\r\n", &framed].concat()
}

fn sequel(next: &Move) -> Sequel {
    match (next.fault, next.framing) {
        (Fault::Stall | Fault::StalledBody, _) => Sequel::Silence,
        (Fault::Reset | Fault::ResetEarly | Fault::Crash, _) => Sequel::Reset,
        // Nobody could tell a clean close from the end of such a body.
        (Fault::Truncated | Fault::TruncatedError, Framing::UntilClose) => Sequel::Reset,
        (
            Fault::Truncated
            | Fault::TruncatedError
            | Fault::Close
            | Fault::Garbage
            | Fault::GoAway
            | Fault::ThrottledEarly,
            _,
        ) => Sequel::Close,
        (_, Framing::UntilClose) => Sequel::Close,
        _ => Sequel::KeepAlive,
    }
}
