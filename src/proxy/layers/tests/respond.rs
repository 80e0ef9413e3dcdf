use super::prelude::*;
use crate::proxy::layers::respond::layer;
use crate::proxy::request::Incoming;

#[tokio::test]
async fn a_healthy_response_loses_its_hop_by_hop_fields_and_gains_none() {
    let fixture = Fixture::new("");
    let fields = [
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("location", "http://127.0.0.1:9/next"),
    ];
    let inner = Fake::new([Ok(fixture.answer(302, &fields, Payload::default()))]);
    let response = layer(inner)
        .handle(fixture.incoming("GET /", Payload::default()))
        .await
        .unwrap();
    let fields: Vec<_> = response.head.fields.iter().collect();
    assert_eq!(fields, [(&b"Location"[..], &b"http://abide.test/next"[..])]);
}

#[tokio::test]
async fn a_problem_takes_the_form_that_its_client_can_read() {
    let fixture = Fixture::new("");
    for (content_type, status, grpc_status) in [
        ("text/plain", 503, None),
        ("application/grpc", 200, Some("14")),
    ] {
        let mut call = fixture.call("POST /");
        call.head.fields.append("content-type", content_type);
        let inner = Fake::new([Err(Problem::shutting_down().giving_up(Reason::Shutdown))]);
        let head = layer(inner)
            .handle(Incoming {
                call: Arc::new(call),
                body: Payload::default(),
            })
            .await
            .unwrap()
            .head;
        assert_eq!(
            (head.status.as_u16(), head.fields.text("grpc-status")),
            (status, grpc_status)
        );
        assert_eq!(head.fields.text("abide-gave-up"), Some("shutdown"));
    }
}
