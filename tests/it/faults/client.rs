//! A client that follows its plans over a kept-alive connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::thread::sleep;
use std::time::{Duration, Instant};

use socket2::SockRef;

use super::ledger::{Author, Call, Digest, Outcome, Reply};
use super::script::{Conduct, Kind, LAST_CHUNK, Plan, Script, chunks};
use crate::harness::{Conn, PATIENCE};

pub struct Client<'a> {
    script: &'a Script,
    address: SocketAddr,
    idle: Option<Conn>,
}

impl<'a> Client<'a> {
    pub fn new(script: &'a Script, address: SocketAddr) -> Self {
        Self {
            script,
            address,
            idle: None,
        }
    }

    pub fn call(&mut self, id: usize) -> Call {
        let (plan, began) = (self.script.plan(id), Instant::now());
        let outcome = self
            .follow(&plan)
            .unwrap_or_else(|error| Outcome::Unanswered(error.kind()));
        let ended = Instant::now();
        Call {
            id,
            kind: plan.kind,
            conduct: plan.conduct,
            body: Digest::of(plan.body),
            began,
            ended,
            outcome,
        }
    }

    fn follow(&mut self, plan: &Plan) -> io::Result<Outcome> {
        let mut conn = self.idle.take().unwrap_or_else(|| self.connect());
        let request = encode(plan);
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
            Conduct::Stays => self.read_reply(conn, plan),
            Conduct::QuitsUploading => Ok(Outcome::Left),
            Conduct::QuitsDownloading => conn.read_head().map(|_| Outcome::Left),
            Conduct::Vanishes => {
                self.linger(plan, conn.stream())?;
                SockRef::from(&*conn.stream())
                    .set_linger(Some(Duration::ZERO))
                    .map(|()| Outcome::Left)
            }
            Conduct::HangsUp => {
                self.linger(plan, conn.stream())?;
                _ = conn.stream().shutdown(Shutdown::Write);
                match conn.0.read_to_end(&mut Vec::new()) {
                    Err(error) if error.kind() != ErrorKind::ConnectionReset => Err(error),
                    _ => Ok(Outcome::SeenToLeave),
                }
            }
        }
    }

    fn connect(&self) -> Conn {
        let mut conn = Conn::open(self.address);
        conn.stream().set_write_timeout(Some(PATIENCE)).unwrap();
        conn
    }

    fn linger(&self, plan: &Plan, stream: &TcpStream) -> io::Result<()> {
        let ((pause, after_arrival), started) = (plan.lingers, Instant::now());
        stream.set_nonblocking(true)?;
        // A POST that a stopping endpoint cut off is answered without ever arriving.
        while after_arrival && !self.script.has_arrived(plan.id) && stream.peek(&mut [0]).is_err() {
            if started.elapsed() > PATIENCE {
                return Err(ErrorKind::TimedOut.into());
            }
            sleep(Duration::from_millis(1));
        }
        sleep(pause);
        stream.set_nonblocking(false)
    }

    fn read_reply(&mut self, mut conn: Conn, plan: &Plan) -> io::Result<Outcome> {
        let mut response = conn.read_head()?;
        let body = match conn.read_body(&mut response) {
            Ok(()) => Some(Digest::of(&response.body)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(error),
            Err(_) => None,
        };
        let author = match response.header("attempt").map(str::parse) {
            Some(Ok(serial)) => Author::Upstream(serial),
            None if response.header("proxy-status").is_some() => Author::Abide,
            _ => Author::Unknown,
        };
        if body.is_some()
            && !plan.http10
            && !plan.streamed
            && response.header("connection") != Some("close")
        {
            self.idle = Some(conn);
        }
        Ok(Outcome::Answered(Reply {
            status: response.status,
            author,
            body,
        }))
    }
}

fn encode(plan: &Plan) -> Vec<u8> {
    let version = if plan.http10 { "1.0" } else { "1.1" };
    let mut head = format!(
        "{} {} HTTP/{version}\r\nHost: localhost\r\n",
        plan.method(),
        plan.target()
    );
    if plan.kind == Kind::KeyedPost {
        head += &format!("Idempotency-Key: {}\r\n", plan.id);
    }
    if plan.chunked {
        return [
            head.as_bytes(),
            b"Transfer-Encoding: chunked\r\n\r\n",
            &chunks(plan.body),
            LAST_CHUNK,
        ]
        .concat();
    }
    if !plan.body.is_empty() {
        head += &format!("Content-Length: {}\r\n", plan.body.len());
    }
    [head.as_bytes(), b"\r\n", plan.body].concat()
}
