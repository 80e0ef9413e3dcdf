use super::prelude::*;
use crate::proxy::layers::send::service;

#[tokio::test]
async fn the_head_goes_out_in_its_own_order_and_spelling_less_what_was_for_this_hop() {
    let (url, heads) = server(&[204]).await;
    let fixture = Fixture::at(&format!("{url}/base"), "preserve_host: true");
    let mut call = fixture.call("GET /a//b?c=%2F");
    for (name, value) in [
        ("x-ODD", "1"),
        ("Connection", "keep-alive, Secret"),
        ("secret", "2"),
        ("range", "bytes=0-"),
    ] {
        call.head.fields.push(name.as_bytes(), value.as_bytes());
    }
    let mut request = request(call, "");
    Arc::get_mut(&mut request)
        .unwrap()
        .overrides
        .append("range", "bytes=5-");
    assert_eq!(
        service()
            .handle(fixture.dispatch(request))
            .await
            .unwrap()
            .head
            .status,
        204
    );
    let expected = "GET /base/a//b?c=%2F HTTP/1.1\r\nHost: abide.test\r\nx-ODD: 1\r\nrange: bytes=5-\r\nVia: 1.1 abide\r\n\r\n";
    assert_eq!(*heads.lock(), [expected]);
}
