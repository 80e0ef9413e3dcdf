//! A plan, followed over HTTP/1.

use std::io::{self, BufRead, ErrorKind, Read};
use std::net::Shutdown;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::pool::{Connections, Http1, Pool};
use crate::faults::ledger::{Author, Digest, Outcome, Reply};
use crate::faults::path::Path;
use crate::faults::script::{Conduct, Plan, Script};
use crate::faults::wire::{LAST_CHUNK, chunks, reset_on_close};
use crate::harness::{Message, PATIENCE};

pub fn follow(script: &Script, connections: &Connections, plan: &Plan) -> io::Result<Outcome> {
    let (pool, mut conn) = check_out(connections, plan.path)?;
    let request = encode(plan, &connections.authority(plan.path));
    let withheld = if plan.conduct == Conduct::QuitsUploading {
        plan.body.len() / 2 + 1
    } else {
        0
    };
    // A streamed request can be answered before it is all sent, so a failure here decides nothing.
    _ = conn
        .stream()
        .write_all(&request[..request.len() - withheld]);
    match plan.conduct {
        Conduct::Stays => {
            let (response, reply) = read_reply(&mut conn)?;
            let closes = plan.http10
                || plan.streamed
                || plan.path.is_tunnel()
                || response.header("connection") == Some("close");
            if reply.whole && !closes {
                pool.keep(plan.path, conn);
            }
            Ok(Outcome::Answered(reply))
        }
        Conduct::QuitsUploading => Ok(Outcome::Left),
        Conduct::QuitsDownloading => conn.read_head().map(|_| Outcome::Left),
        Conduct::Vanishes => {
            linger(script, plan, &mut conn)?;
            reset_on_close(conn.stream().socket())?;
            Ok(Outcome::Left)
        }
        Conduct::HangsUp => {
            linger(script, plan, &mut conn)?;
            _ = conn.stream().close_notify();
            _ = conn.stream().socket().shutdown(Shutdown::Write);
            match conn.0.read_to_end(&mut Vec::new()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => Err(error),
                _ => Ok(Outcome::SeenToLeave),
            }
        }
    }
}

fn check_out(connections: &Connections, path: Path) -> io::Result<(Arc<Pool>, Http1)> {
    let pools = connections.pools.read().unwrap();
    if let Some(draining) = &pools.draining {
        while let Some(mut conn) = draining.take(path) {
            if is_silent(&mut conn)? {
                return Ok((draining.clone(), conn));
            }
        }
    }
    let conn = match pools.current.take(path) {
        Some(conn) => conn,
        None => connections.open_http1(&pools.current, path)?,
    };
    Ok((pools.current.clone(), conn))
}

/// Whether abide has neither answered nor closed.
fn is_silent(conn: &mut Http1) -> io::Result<bool> {
    conn.stream().socket().set_nonblocking(true)?;
    let read = conn.0.fill_buf();
    let silent = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
    conn.stream().socket().set_nonblocking(false)?;
    Ok(silent)
}

fn linger(script: &Script, plan: &Plan, conn: &mut Http1) -> io::Result<()> {
    let started = Instant::now();
    // A POST that a stopping endpoint cut off is answered without ever arriving.
    while plan.awaits_arrival && !script.has_arrived(plan.id) && is_silent(conn)? {
        if started.elapsed() > PATIENCE {
            return Err(ErrorKind::TimedOut.into());
        }
        sleep(Duration::from_millis(2));
    }
    sleep(plan.lingers);
    Ok(())
}

fn read_reply(conn: &mut Http1) -> io::Result<(Message, Reply)> {
    let mut response = conn.read_head()?;
    let whole = match conn.read_body(&mut response) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
        read => read.is_ok(),
    };
    let reply = Reply {
        status: response.status,
        author: Author::of(|name| response.header(name)),
        body: Digest::of(&response.body),
        whole,
    };
    Ok((response, reply))
}

fn encode(plan: &Plan, authority: &str) -> Vec<u8> {
    let version = if plan.http10 { "1.0" } else { "1.1" };
    let mut target = plan.target();
    if plan.path.has_absolute_target() {
        target = format!("http://{authority}{target}");
    }
    let method = plan.method();
    let mut head = format!("{method} {target} HTTP/{version}\r\nHost: {authority}\r\n");
    for (name, value) in plan.headers() {
        head += &format!("{name}: {value}\r\n");
    }
    if plan.chunked {
        head += "Transfer-Encoding: chunked\r\n\r\n";
        return [head.as_bytes(), &chunks(&plan.body), LAST_CHUNK].concat();
    }
    if !plan.body.is_empty() {
        head += &format!("Content-Length: {}\r\n", plan.body.len());
    }
    [head.as_bytes(), b"\r\n", &plan.body].concat()
}
