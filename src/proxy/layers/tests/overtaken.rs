use super::prelude::*;
use crate::body::Spool;
use crate::proxy::layers::overtaken::layer;
use crate::store::Head;

#[tokio::test]
async fn a_saved_write_is_not_sent_over_a_later_one() {
    let fixture = Fixture::new(SAVING);
    let (request, detached) = detached_write(&fixture);
    let store = &fixture.target.shared.store;
    let head = Head::new("api", fixture.target.urls(), &request.call.head, 0);
    let _own = store.save(&detached.id, &head, &Spool::default()).unwrap();
    let service = layer(Fake::new([Ok(Ok(settled(503)))]));
    assert!(
        service
            .handle(fixture.dispatch(request.clone()))
            .await
            .is_ok()
    );

    let later = store
        .save(&crate::store::new_id("/state"), &head, &Spool::default())
        .unwrap();
    later.supersede_earlier(&head).unwrap();
    let result = service.handle(fixture.dispatch(request)).await;
    assert!(matches!(result, Err(Interrupted::Refused(problem)) if problem.status == 409));
}
