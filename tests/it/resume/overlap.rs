//! An upstream whose validator lies: the file changes, and its head does not.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::doubt::changed_after_the_cut;
use super::{CUT, ETAG, FILE, LENGTH, RANGES, SIZED, asked, partial_head};
use crate::harness::origin::Exchange;
use crate::harness::rig::{HTTP1, HTTP2, Rig};
use crate::retries::EAGER;

/// Downloads `old`, which breaks off at `cut`, and has `serve` answer for the rest. `None` is an abort.
fn download(headers: &[&str], old: &[u8], cut: usize, serve: impl Fn(Exchange)) -> Option<Vec<u8>> {
    let [first, second] = [HTTP1, HTTP2.tls().forward()].map(|transport| {
        let rig = Rig::start(transport, EAGER);
        let mut client = rig.get("/file");
        let mut server = rig.origin.next();
        server.head(200, &[&[ETAG, RANGES], headers].concat());
        server.data(&old[..cut]);
        client.await_bytes(cut);
        server.reset();
        let ended = rig.serve_until_done(&mut client, &serve);
        assert!(
            ended.is_ok() || client.response.body.len() < old.len() || !headers.contains(&SIZED)
        );
        ended.ok().map(|()| client.response.body.clone())
    });
    assert!(first == second, "the transports differ");
    first
}

/// Serves at most `most` bytes of the range that is asked for.
fn ranges_of(file: &[u8], most: usize) -> impl Fn(Exchange) {
    move |mut server| {
        let range = asked(&server.request, LENGTH);
        let part = range.start..range.end.min(range.start + most);
        partial_head(&mut server, &part, LENGTH, &[ETAG]);
        server.data(&file[part]);
        server.end();
    }
}

fn with_byte_flipped(file: &[u8], at: usize) -> Vec<u8> {
    let mut file = file.to_vec();
    file[at] ^= 1;
    file
}

#[test]
fn one_other_byte_in_the_overlap_is_an_abort() {
    for at in [CUT - 1, CUT - (16 << 10)] {
        let new = with_byte_flipped(&FILE, at);
        assert!(download(&[SIZED], &FILE, CUT, ranges_of(&new, LENGTH)).is_none());
    }
}

#[test]
fn the_overlap_reaches_back_past_zeros_at_the_break() {
    let mut old = FILE.clone();
    old[20_000..95_000].fill(0);
    let new = with_byte_flipped(&old, 19_000);
    assert!(download(&[SIZED], &old, 90_000, ranges_of(&new, LENGTH)).is_none());
    assert!(download(&[SIZED], &old, 90_000, ranges_of(&old, LENGTH)) == Some(old.clone()));
}

#[test]
fn a_whole_second_answer_is_compared_from_its_first_byte() {
    let new = with_byte_flipped(&FILE, 0);
    let whole = |mut server: Exchange| {
        server.head(200, &[ETAG, SIZED]);
        server.data(&new);
        server.end();
    };
    assert!(download(&[SIZED], &FILE, 90_000, whole).is_none());
}

#[test]
fn an_upstream_that_sends_less_than_the_overlap_still_gets_to_the_end() {
    assert!(download(&[SIZED], &FILE, CUT, ranges_of(&FILE, 5_000)) == Some(FILE.clone()));
}

#[test]
fn the_servers_own_checksum_is_checked_before_the_end_is_passed_on() {
    let crc = BASE64_STANDARD.encode(crc32fast::hash(&FILE).to_be_bytes());
    let checksum = format!("x-amz-checksum-crc32: {crc}");
    let new = changed_after_the_cut();
    for headers in [&[&checksum, SIZED][..], &[&checksum]] {
        assert!(download(headers, &FILE, CUT, ranges_of(&new, LENGTH)).is_none());
        assert!(download(headers, &FILE, CUT, ranges_of(&FILE, LENGTH)) == Some(FILE.clone()));
    }
}
