//! Checksums of what a client has been sent, against which a second response's bytes are compared.
//!
//! A validator can lie: nginx makes its `ETag` of a file's size and time alone. So the request for the rest
//! starts before the break, and the overlap must come back the same. No bytes are kept for this. A CRC can
//! be continued from any earlier value, so it is enough to remember its value where the overlap starts.
//!
//! Two versions of a disk image both have long runs of zeros, which prove nothing. So the overlap starts
//! with the last whole block that is seen to vary:
//!
//! ```text
//! blocks:  | data | data | zeros | zeros | ze
//!                 ^ the overlap starts here  ^ the break
//! ```

const BLOCK: u64 = 16 << 10;
/// So many bytes at its end tell whether a block varies. The short overlap is as long.
const SAMPLE: usize = 64;

/// The CRC-32 of a body's first `length` bytes. It is the one checksum that costs next to nothing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Checksum {
    pub length: u64,
    pub crc: u32,
}

impl Checksum {
    pub fn add(&mut self, data: &[u8]) {
        let mut hasher = crc32fast::Hasher::new_with_initial(self.crc);
        hasher.update(data);
        self.crc = hasher.finalize();
        self.length += data.len() as u64;
    }
}

#[derive(Default)]
pub struct Trail {
    /// Of all that has been sent.
    pub sent: Checksum,
    /// Up to the start of the overlap.
    pub overlap: Checksum,
    /// Up to the start of a short overlap, for an upstream that never sends as much as the usual one.
    pub short_overlap: Checksum,
    /// Up to the start of the block that is being sent.
    block: Checksum,
}

impl Trail {
    pub fn add(&mut self, data: &[u8]) {
        let (most, last) = data.split_at(data.len().saturating_sub(SAMPLE));
        self.add_by_block(most);
        if last.len() == SAMPLE {
            self.short_overlap = self.sent;
        }
        self.add_by_block(last);
    }

    fn add_by_block(&mut self, mut data: &[u8]) {
        while !data.is_empty() {
            let room = BLOCK - self.sent.length % BLOCK;
            let piece;
            (piece, data) = data.split_at(data.len().min(room as usize));
            self.sent.add(piece);
            if self.sent.length.is_multiple_of(BLOCK) {
                let sample = &piece[piece.len().saturating_sub(SAMPLE)..];
                if sample.iter().any(|byte| *byte != sample[0]) {
                    self.overlap = self.block;
                }
                self.block = self.sent;
            }
        }
    }

    /// The earliest point from which a response that repeats the last `count` bytes can be checked.
    pub fn earliest_within(&self, count: u64) -> Checksum {
        [Checksum::default(), self.overlap, self.short_overlap]
            .into_iter()
            .filter(|point| self.sent.length - point.length <= count)
            .min_by_key(|point| point.length)
            .unwrap_or(self.sent)
    }
}
