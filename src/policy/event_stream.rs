//! Finds the first event in a stream of server-sent events (WHATWG HTML, 9.2.6).

/// The lines of the first event, each ended by `\n`, if all of it is in `stream`. Comments are left
/// out, and a block that has nothing but comments and a `retry` is no event.
pub fn first_event(stream: &[u8]) -> Option<Vec<u8>> {
    let mut rest = stream.strip_prefix(b"\xef\xbb\xbf").unwrap_or(stream);
    let mut event = Vec::new();
    let mut has_content = false;
    while let Some(end) = memchr::memchr2(b'\r', b'\n', rest) {
        let (line, after) = rest.split_at(end);
        rest = after.strip_prefix(b"\r\n").unwrap_or(&after[1..]);
        if line.is_empty() && has_content {
            return Some(event);
        }
        if line.is_empty() {
            event.clear();
        } else if !line.starts_with(b":") {
            has_content |= !line.starts_with(b"retry:");
            event.extend_from_slice(line);
            event.push(b'\n');
        }
    }
    None
}

#[test]
fn the_first_event_is_found_only_once_it_is_whole() {
    for line_end in ["\n", "\r\n", "\r"] {
        let start = "\u{feff}: hello\n\nretry: 5\n\nevent: error\n: aside\ndata: x\n";
        let start = start.replace('\n', line_end);
        assert_eq!(first_event(start.as_bytes()), None);
        let whole = format!("{start}{line_end}data: next");
        assert_eq!(
            first_event(whole.as_bytes()).unwrap(),
            b"event: error\ndata: x\n"
        );
    }
}
