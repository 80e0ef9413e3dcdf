use tokio::net::{TcpListener, TcpSocket};

use super::prelude::*;
use crate::policy::judge::Judgement;
use crate::proxy::layers::redirect::layer;

const CHECKED: &str = "routes: [{request: {path: ^/checked}, check_redirects: true}]";

/// The rule that speaks for a redirect once the layer has seen it.
async fn rule_for(line: &str, status: u16, location: &str, passed_by: Option<&str>) -> String {
    let fixture = Fixture::new(CHECKED);
    let inner = Fake::new([Ok(Judged {
        response: response(status, &[("location", location)], Payload::default()),
        judgement: Judgement::Final(passed_by.map(Into::into)),
    })]);
    let judged = layer(inner).handle(fixture.dispatch(fixture.request(line)));
    let judgement = judged.await.unwrap().judgement;
    judgement.rule().map_or("", |rule| rule).to_owned()
}

#[tokio::test]
async fn only_a_307_or_308_to_a_port_that_refuses_is_retried() {
    // A socket that is bound and does not listen refuses connections, and keeps its port from others.
    let dead = TcpSocket::new_v4().unwrap();
    dead.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let dead = format!("http://{}/v1/a", dead.local_addr().unwrap());
    let alive = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let alive = format!("http://{}/v1/a", alive.local_addr().unwrap());

    for status in [307, 308] {
        let rule = rule_for("POST /checked", status, &dead, None).await;
        assert_eq!(rule, "dead_redirect");
    }
    for (line, status, location) in [
        ("POST /checked", 307, &*alive),
        ("POST /checked", 307, "/elsewhere"),
        ("POST /checked", 303, &dead),
        ("POST /other", 307, &dead),
    ] {
        assert_eq!(rule_for(line, status, location, None).await, "");
    }
    let rule = rule_for("GET /checked", 307, &dead, Some("own")).await;
    assert_eq!(rule, "own");
}
