//! HTTP/1 by hand, so that tests see exactly what is on the wire.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

/// A request or a response. The fields of the other kind are empty.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Message {
    pub method: String,
    pub target: String,
    pub status: u16,
    /// As it was sent, blank line included.
    pub head: String,
    pub headers: Vec<(String, String)>,
    /// Without chunk framing.
    pub body: Vec<u8>,
    pub trailers: Vec<(String, String)>,
}

impl Message {
    pub fn all(&self, name: &str) -> Vec<&str> {
        self.headers
            .iter()
            .filter(|(own, _)| own.eq_ignore_ascii_case(name))
            .map(|(_, value)| value.as_str())
            .collect()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.all(name).first().copied()
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }

    pub fn gave_up(&self) -> Option<&str> {
        self.header("abide-gave-up")
    }

    pub fn attempts(&self) -> Option<u32> {
        self.header("abide-attempts")
            .map(|value| value.parse().unwrap())
    }
}

/// The bytes of an HTTP/1.1 request. Each header is a whole `Name: value`.
pub fn request(method: &str, target: &str, headers: &[&str], body: impl AsRef<[u8]>) -> Vec<u8> {
    let has = |name: &str| {
        headers
            .iter()
            .any(|header| header.to_lowercase().starts_with(name))
    };
    let mut head = format!("{method} {target} HTTP/1.1\r\n");
    if !has("host:") {
        head += "Host: localhost\r\n";
    }
    head.extend(headers.iter().map(|header| format!("{header}\r\n")));
    if !body.as_ref().is_empty() && !has("content-length:") && !has("transfer-encoding:") {
        head += &format!("Content-Length: {}\r\n", body.as_ref().len());
    }
    [head.as_bytes(), b"\r\n", body.as_ref()].concat()
}

/// Either end of a connection, over TCP or over anything else.
pub struct Conn<S = TcpStream>(pub BufReader<S>);

impl Conn {
    pub fn open(address: SocketAddr) -> Self {
        Self::tcp(TcpStream::connect(address).unwrap())
    }

    pub fn tcp(stream: TcpStream) -> Self {
        _ = stream.set_read_timeout(Some(PATIENCE));
        _ = stream.set_nodelay(true);
        Self(BufReader::new(stream))
    }

    /// Sends a TCP reset now, though other handles keep the socket open.
    #[cfg(target_os = "linux")]
    pub fn reset(&mut self) {
        rustix::net::connect_unspec(self.stream()).unwrap();
    }

    /// Elsewhere a socket cannot be reset while it is open, so it is shut down.
    #[cfg(not(target_os = "linux"))]
    pub fn reset(&mut self) {
        _ = self.stream().shutdown(std::net::Shutdown::Both);
    }
}

impl<S: Read + Write> Conn<S> {
    pub fn stream(&mut self) -> &mut S {
        self.0.get_mut()
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream().write_all(bytes.as_ref()).unwrap();
    }

    /// Sends a request, and reads its whole response.
    #[track_caller]
    pub fn call(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(&request);
        if request.as_ref().starts_with(b"HEAD ") {
            self.read_head()
        } else {
            self.read()
        }
        .unwrap()
    }

    pub fn read(&mut self) -> io::Result<Message> {
        let mut message = self.read_head()?;
        self.read_body(&mut message).map(|()| message)
    }

    pub fn read_head(&mut self) -> io::Result<Message> {
        let first = self.line()?;
        let mut message = Message {
            head: format!("{first}\r\n"),
            ..Message::default()
        };
        let words: Vec<&str> = first.splitn(3, ' ').collect();
        match words[..] {
            [version, status, ..] if version.starts_with("HTTP/") => {
                message.status = status.parse().map_err(io::Error::other)?
            }
            [method, target, _] => {
                (message.method, message.target) = (method.into(), target.into())
            }
            _ => return Err(io::Error::other(format!("not HTTP: {first}"))),
        }
        message.headers = self.fields(&mut message.head)?;
        Ok(message)
    }

    /// An error if the body breaks off. What did arrive is in the message.
    pub fn read_body(&mut self, message: &mut Message) -> io::Result<()> {
        if matches!(message.status, 100..200 | 204 | 304) {
            return Ok(());
        }
        if message.header("transfer-encoding").is_some() {
            while let Some(chunk) = self.read_chunk()? {
                message.body.extend(chunk);
            }
            message.trailers = self.fields(&mut String::new())?;
        } else if let Some(length) = message.header("content-length") {
            let length: u64 = length.parse().map_err(io::Error::other)?;
            if (self
                .0
                .by_ref()
                .take(length)
                .read_to_end(&mut message.body)? as u64)
                < length
            {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        } else if message.status != 0 {
            self.0.read_to_end(&mut message.body)?;
        }
        Ok(())
    }

    /// `None` for the last, empty one.
    pub fn read_chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut chunk =
            vec![0; usize::from_str_radix(&self.line()?, 16).map_err(io::Error::other)?];
        if chunk.is_empty() {
            return Ok(None);
        }
        self.0.read_exact(&mut chunk)?;
        self.line().map(|_| Some(chunk))
    }

    fn fields(&mut self, raw: &mut String) -> io::Result<Vec<(String, String)>> {
        let mut fields = Vec::new();
        loop {
            let line = self.line()?;
            *raw += &format!("{line}\r\n");
            let Some((name, value)) = line.split_once(':') else {
                return Ok(fields);
            };
            fields.push((name.to_owned(), value.trim().to_owned()));
        }
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        Ok(
            String::from_utf8_lossy(line.strip_suffix(b"\r\n").ok_or(ErrorKind::UnexpectedEof)?)
                .into_owned(),
        )
    }
}
