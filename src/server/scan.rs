//! Follows an HTTP/1 request head as it arrives, for what hyper does not tell.

/// What a head showed on the wire.
#[derive(Debug, Clone, Copy, Default)]
pub struct Sighting {
    /// hyper hides a Content-Length that comes with a Transfer-Encoding.
    pub has_length: bool,
    /// Every name was spelled `Like-This`, as hyper spells them unaided.
    pub title_case: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Scan {
    lines: u32,
    ended: bool,
    /// Bytes of this line so far.
    column: usize,
    mid_word: bool,
    past_name: bool,
    not_length: bool,
    has_length: bool,
    odd_case: bool,
}

impl Scan {
    pub fn is_mid_head(&self) -> bool {
        !self.ended && (self.lines > 0 || self.column > 0)
    }

    pub fn sighting(&self) -> Sighting {
        Sighting {
            has_length: self.has_length,
            title_case: self.ended && !self.odd_case,
        }
    }

    pub fn feed(&mut self, mut bytes: &[u8]) {
        while !self.ended && !bytes.is_empty() {
            let piece;
            (piece, bytes) =
                bytes.split_at(memchr::memchr(b'\n', bytes).map_or(bytes.len(), |end| end + 1));
            let text = piece.trim_ascii_end();
            if self.lines > 0 && !self.past_name {
                self.name(text);
            }
            self.column += text.len();
            if piece.ends_with(b"\n") {
                // Empty lines before the request line are allowed.
                self.ended = self.lines > 0 && self.column == 0;
                self.lines += u32::from(self.column > 0);
                (self.column, self.mid_word, self.past_name, self.not_length) =
                    (0, false, false, false);
            }
        }
    }

    fn name(&mut self, text: &[u8]) {
        const LENGTH: &[u8] = b"content-length:";
        let (mut mid_word, mut odd_case, mut name) = (self.mid_word, self.odd_case, text);
        for (index, byte) in text.iter().enumerate() {
            if *byte == b':' {
                (name, self.past_name) = (&text[..=index], true);
                break;
            }
            odd_case |= byte.is_ascii_alphabetic() & (byte.is_ascii_uppercase() == mid_word);
            mid_word = *byte != b'-';
        }
        (self.mid_word, self.odd_case) = (mid_word, odd_case);
        let expected = LENGTH.get(self.column..self.column + name.len());
        self.not_length |= !expected.is_some_and(|expected| expected.eq_ignore_ascii_case(name));
        self.has_length |= self.past_name && !self.not_length;
    }
}

#[test]
fn a_head_is_read_alike_however_it_is_split() {
    for (head, has_length, title_case) in [
        (
            "\r\nGET /a:b HTTP/1.1\r\nHost: aB\r\nContent-Length: 1\r\n\r\nx-y: z\r\n",
            true,
            true,
        ),
        (
            "PUT / HTTP/1.1\nX-Content-Length: 1\nContent-MD5: a\n\nContent-Length: 1\n",
            false,
            false,
        ),
        ("GET / HTTP/1.1\r\ncontent-length: 0\r\n\r\n", true, false),
    ] {
        for size in 1..=head.len() {
            let mut scan = Scan::default();
            head.as_bytes()
                .chunks(size)
                .for_each(|chunk| scan.feed(chunk));
            let seen = scan.sighting();
            assert_eq!(
                (scan.is_mid_head(), seen.has_length, seen.title_case),
                (false, has_length, title_case),
                "{head:?}"
            );
        }
    }
}
