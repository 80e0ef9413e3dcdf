use std::time::Duration;

use super::prelude::*;
use crate::body::BodyError;
use crate::proxy::answer::Answer;
use crate::proxy::layers::resume::{layer, make_resumable};

const WHOLE: [(&str, &str); 2] = [("etag", "\"1\""), ("content-length", "10")];
const REST: [(&str, &str); 2] = [("etag", "\"1\""), ("content-range", "bytes 4-9/10")];
const ALL: [(&str, &str); 2] = [("etag", "\"1\""), ("content-range", "bytes 0-9/10")];

/// What the client reads of a download that breaks after four bytes, and the ranges that are asked for.
async fn download(
    fixture: &Fixture,
    line: &str,
    later: Vec<Answer>,
) -> (Result<String, BodyError>, Vec<Option<String>>) {
    let first = fixture.answer(200, &WHOLE, arriving(&["0123"], Then::Breaks));
    let inner = Fake::new([first].into_iter().chain(later).map(Ok));
    let answer = layer(inner.clone())
        .handle(fixture.request(line))
        .await
        .unwrap();
    let read = text(answer.response.body).await;
    let seen = inner.seen();
    (
        read,
        seen[1..]
            .iter()
            .map(|request| request.overrides.text("range").map(String::from))
            .collect(),
    )
}

#[tokio::test(start_paused = true)]
async fn the_rest_is_asked_for_and_joined_on() {
    let fixture = Fixture::new("");
    let (read, ranges) = download(
        &fixture,
        "GET /",
        vec![fixture.answer(206, &ALL, Payload::whole("0123456789"))],
    )
    .await;
    assert_eq!(read.unwrap(), "0123456789");
    assert_eq!(ranges, [Some("bytes=0-".into())]);
    assert_eq!(fixture.events(), ["resumed 4"]);
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_the_range_is_read_again_from_the_start() {
    let fixture = Fixture::new("");
    let whole = fixture.answer(200, &WHOLE, arriving(&["01", "2345", "6789"], Then::Ends));
    let (read, ranges) = download(&fixture, "GET /", vec![fixture.status(403), whole]).await;
    assert_eq!(read.unwrap(), "0123456789");
    assert_eq!(ranges, [Some("bytes=0-".into()), None]);
}

#[tokio::test(start_paused = true)]
async fn another_version_or_other_bytes_end_in_an_abort() {
    let fixture = Fixture::new("");
    let other_tag = fixture.answer(
        206,
        &[("etag", "\"2\""), ALL[1]],
        Payload::whole("0123456789"),
    );
    let other_bytes = fixture.answer(200, &WHOLE, Payload::whole("abcdefghij"));
    for answer in [other_tag, other_bytes] {
        assert!(download(&fixture, "GET /", vec![answer]).await.0.is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_get_is_resumed_and_only_where_that_is_on() {
    for (keys, line) in [
        ("", "POST /"),
        ("resume: false", "GET /"),
        ("routes: [{resume: false}]", "GET /"),
    ] {
        let (read, ranges) = download(&Fixture::new(keys), line, Vec::new()).await;
        assert!(read.is_err() && ranges.is_empty(), "{keys} {line}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_response_that_does_not_break_is_never_held_to_its_content_range() {
    let fixture = Fixture::new("");
    for (coding, body) in [
        ("identity", "45"),
        ("gzip", "45"),
        ("gzip", "longer than the range"),
    ] {
        let fields = [REST[0], REST[1], ("content-encoding", coding)];
        let inner = Fake::new([Ok(fixture.answer(
            206,
            &fields,
            arriving(&[body], Then::Ends),
        ))]);
        let answer = layer(inner).handle(fixture.request("GET /")).await.unwrap();
        assert_eq!(text(answer.response.body).await.unwrap(), body);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_of_unknown_length_goes_on_only_in_one_that_marks_its_end() {
    let fixture = Fixture::new("");
    for (framing, is_resumed) in [
        (("transfer-encoding", "chunked"), true),
        (("connection", "close"), false),
    ] {
        let again = || fixture.answer(200, &[WHOLE[0], framing], Payload::whole("0123456"));
        let first = fixture.answer(200, &WHOLE[..1], arriving(&["0123"], Then::Breaks));
        let answer = layer(Fake::new([first, again(), again()].map(Ok)))
            .handle(fixture.request("GET /"))
            .await;
        assert_eq!(
            text(answer.unwrap().response.body).await.is_ok(),
            is_resumed
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_download_goes_on_with_whichever_response_has_a_new_byte_first() {
    use futures_util::stream::{self, StreamExt};

    let fixture = Fixture::new("");
    let again = |then| fixture.answer(200, &WHOLE, arriving(&["0123"], then));
    let whole = fixture.answer(200, &WHOLE, Payload::whole("0123-fresh"));
    for (later, expected) in [
        (vec![whole], "0123-fresh"),
        (vec![fixture.status(404), fixture.status(404)], "0123456789"),
        (vec![again(Then::Hangs), again(Then::Breaks)], "0123456789"),
    ] {
        let slow = stream::iter([(0, "0123"), (1_000, "456789")]).then(async |(pause, data)| {
            tokio::time::sleep(Duration::from_secs(pause)).await;
            Ok(http_body::Frame::data(data.into()))
        });
        let slow = Payload::live(http_body_util::StreamBody::new(slow));
        let mut answer = fixture.answer(200, &WHOLE, slow);
        let inner = Fake::new(later.into_iter().map(Ok));
        let limit = Some(Duration::from_secs(30));
        make_resumable(inner, fixture.request("GET /"), &mut answer, limit);
        assert_eq!(text(answer.response.body).await.unwrap(), expected);
    }
}
