//! Follows the boundaries of TLS records in a stream of ciphertext.
//!
//! Many servers close without TLS's closing alert, so its absence does not prove that anything is missing.
//! A close in the middle of a record does. rustls reports both in the same way, so abide counts for itself.

/// A type, a version, and the length of the payload in the last two bytes (RFC 8446, 5.1).
const HEADER_LENGTH: u8 = 5;

/// A place in the stream. It is in a header while `payload_left` is zero.
#[derive(Default)]
pub struct RecordCounter {
    header_seen: u8,
    last_two_bytes: u16,
    payload_left: u16,
}

impl RecordCounter {
    pub fn advance(&mut self, mut bytes: &[u8]) {
        loop {
            let skipped = bytes.len().min(self.payload_left.into());
            self.payload_left -= skipped as u16;
            let Some((byte, rest)) = bytes[skipped..].split_first() else {
                return;
            };
            bytes = rest;
            self.last_two_bytes = self.last_two_bytes << 8 | u16::from(*byte);
            self.header_seen = (self.header_seen + 1) % HEADER_LENGTH;
            if self.header_seen == 0 {
                self.payload_left = self.last_two_bytes;
            }
        }
    }

    pub fn is_inside_record(&self) -> bool {
        self.header_seen > 0 || self.payload_left > 0
    }
}

#[test]
fn only_the_end_of_a_record_is_a_boundary_however_the_bytes_are_split() {
    let record = |length: u16| {
        [
            &[23, 3, 3],
            &length.to_be_bytes()[..],
            &vec![9; length.into()],
        ]
        .concat()
    };
    let stream = [record(2), record(0), record(300)].concat();
    for end in 0..=stream.len() {
        for step in [1, 3, 1000] {
            let mut counter = RecordCounter::default();
            stream[..end]
                .chunks(step)
                .for_each(|bytes| counter.advance(bytes));
            assert_eq!(!counter.is_inside_record(), [0, 7, 12, 317].contains(&end));
        }
    }
}
