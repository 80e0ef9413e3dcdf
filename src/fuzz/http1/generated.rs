//! The comparison on seeded messages, valid and damaged, so that `cargo test` runs it too.
//! `ABIDE_FUZZ_SEEDS` sets how many.

use fastrand::Rng;

const REQUEST_LINES: [&str; 8] = [
    "GET /?q=\"<a>\" HTTP/1.1",
    "GET / HTTP/1.1",
    "POST /a?b=c HTTP/1.1",
    "PUT /a%2F..// HTTP/1.1",
    "POST / HTTP/1.0",
    "GET http://a/b HTTP/1.1",
    "OPTIONS * HTTP/1.1",
    "CONNECT a:1 HTTP/1.1",
];
const STATUS_LINES: [&str; 9] = [
    "HTTP/1.1 200 OK",
    "HTTP/1.1  200OK",
    "HTTP/2 200 ",
    "HTTP/1.1 200",
    "HTTP/1.1 503 Not yet",
    "HTTP/1.0 200 OK",
    "HTTP/1.1 204 No Content",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 102 Processing",
];
const FIELDS: [&str; 21] = [
    "Host: a",
    "x-lower:b",
    "X-Empty:",
    "X-Padded: \t c \t",
    "X-Folded: a\r\n b",
    "X-Spaced : a",
    "Connection: close",
    "Connection: upgrade",
    "Upgrade: websocket",
    "Expect: 100-continue",
    "Content-Length: 3",
    "Content-Length: 3, 3",
    "content-length: +3",
    "Content-Length: 0",
    "Transfer-Encoding: Chunked",
    "Transfer-Encoding: gzip, chunked",
    "Transfer-Encoding: identity",
    "Transfer-Encoding: ,chunked",
    "Transfer-Encoding: chunked, identity",
    "Not \"a\" name: \x01",
    "Content-Length: 18446744073709551615",
];
const BODIES: [(&str, &str); 8] = [
    ("Accept: */*", ""),
    ("Content-Length: 3", "abc"),
    ("content-length: 0018", "GET / HTTP/1.1\r\n\r\n"),
    ("Transfer-Encoding: chunked", "3\r\nabc\r\n0\r\n\r\n"),
    (
        "Transfer-Encoding: chunked",
        "1;a=b\r\na\r\n00A \r\n0123456789\r\n0;c\r\n\r\n",
    ),
    (
        "Transfer-Encoding: chunked",
        "2\r\n\r\n\r\n0\r\nX-Sum: 1\r\nx-sum: 2\r\n\r\n",
    ),
    ("Transfer-Encoding: chunked", "0\r\n\r\n"),
    ("Transfer-Encoding: chunked", "1 b\na\n0\nX : 1\n 2\n\n"),
];
const DAMAGE: &[u8] = b"\r\n\r\n \t:;,0a-+\"\0\x0c\x7f\xff";

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn input(rng: &mut Rng) -> Vec<u8> {
    let kind = rng.u8(..4);
    let mut text = String::new();
    for _ in 0..rng.usize(1..4) {
        let (framing, body) = pick(rng, &BODIES);
        let mut fields = vec![framing];
        for _ in 0..rng.usize(..3) {
            fields.insert(rng.usize(..=fields.len()), pick(rng, &FIELDS));
        }
        let start_line = pick(
            rng,
            if kind < 2 {
                &REQUEST_LINES
            } else {
                &STATUS_LINES
            },
        );
        text += &format!("{start_line}\r\n{}\r\n\r\n{body}", fields.join("\r\n"));
    }
    let mut bytes = text.into_bytes();
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..bytes.len());
        match rng.u8(..3) {
            0 => bytes[at] = pick(rng, DAMAGE),
            1 => bytes.insert(at, pick(rng, DAMAGE)),
            _ => _ = bytes.remove(at),
        }
    }
    [&[kind, rng.u8(..)], &bytes[..]].concat()
}

#[test]
fn abide_and_hyper_agree_on_every_message_and_where_it_ends() {
    let mut agreed = 0;
    let seeds = std::env::var("ABIDE_FUZZ_SEEDS").map_or(20_000, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let input = input(&mut Rng::with_seed(seed));
        let result = std::panic::catch_unwind(|| super::compare(&input));
        agreed += result.unwrap_or_else(|_| panic!("seed {seed}: {}", input.escape_ascii()));
    }
    assert!(agreed > seeds as usize / 3, "{agreed}");
}
