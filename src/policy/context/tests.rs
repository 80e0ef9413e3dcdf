use std::hash::RandomState;
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::message::{RequestHead, ResponseHead};
use crate::policy::view::{Content, RequestView, ResponseView, Sample};

const WINDOW: Duration = Duration::from_secs(30);

/// A memory, and a made-up clock.
struct World {
    digester: Digester,
    memory: Memory,
    now: Instant,
}

/// `request` is a method, a URL and a body. `response` is a status and a body, or a status and `->` a Location.
fn with_views<T>(
    request: &str,
    response: &str,
    look: impl FnOnce(&RequestView<'_>, &ResponseView<'_>) -> T,
) -> T {
    let mut words = request.splitn(3, ' ');
    let asked = http::Request::builder().method(words.next().unwrap());
    let asked = asked.uri(format!("https://{}", words.next().unwrap()));
    let asked = asked.header(
        "authorization",
        "AWS4 Credential=AKIA0123456789ABCDEF/2027/s3",
    );
    let asked: RequestHead = asked.body(()).unwrap().into_parts().0.into();
    let (status, body) = response.split_at(3);
    let mut told = http::Response::builder().status(status);
    if let Some(location) = body.strip_prefix(" -> ") {
        told = told.header("location", location);
    }
    let told: ResponseHead = told.body(()).unwrap().into_parts().0.into();
    let [sent, received] = [words.next().unwrap_or_default(), body]
        .map(|text| Sample::new(text.to_owned().into(), true));
    look(
        &RequestView::new(&asked, Content::Read(&sent)),
        &ResponseView::new(&told, Content::Read(&received)),
    )
}

impl World {
    fn after(calls: &[(&str, &str)]) -> Self {
        let mut world = Self {
            digester: Digester(RandomState::new()),
            memory: Memory::default(),
            now: Instant::now(),
        };
        for (request, response) in calls {
            world.succeed(request, response);
        }
        world
    }

    fn succeed(&mut self, request: &str, response: &str) {
        let change = with_views(request, response, |request, response| {
            Change::of(request, response, &self.digester)
        });
        self.memory.note(&change, self.now);
        self.now += Duration::from_millis(1);
    }

    fn recall(&self, request: &str, response: &str) -> Recalled {
        let mentions = with_views(request, response, |request, response| {
            Mentions::of(request, response, &self.digester)
        });
        self.memory.recall(mentions, self.now)
    }

    fn holds_in(&self, place: Place, request: &str, response: &str) -> bool {
        let after = After {
            earlier: Earlier::Write {
                place,
                same_host: false,
            },
            within: WINDOW,
            unseen: None,
        };
        after.support(&self.recall(request, response)).is_some()
    }

    fn holds(&self, request: &str, response: &str) -> bool {
        self.holds_in(Place::Any, request, response)
    }
}

const CREATE_ROLE: (&str, &str) = (
    "POST iam.test/ Action=CreateRole&RoleName=app-role&Version=2010-05-08",
    "200<R><Result><Role><RoleName>app-role</RoleName><Arn>arn:aws:iam::111122223333:role/app-role</Arn></Role></Result></R>",
);

#[test]
fn a_read_of_exactly_what_was_made_is_known_however_the_api_names_it() {
    let cases = [
        ("PUT a.test/@acme%2fwidget", "201", "a.test/@acme%2Fwidget/"),
        ("PUT bucket.s3.test/", "200", "bucket.s3.test/"),
        (
            r#"POST a.test/topics {"topic":"t"}"#,
            "200",
            "a.test/topics/t",
        ),
        (
            "PUT a.test/things/x?api-version=1",
            "200",
            "a.test/things/x?api-version=2",
        ),
        ("POST a.test/things", "201 -> /other/7", "a.test/other/7"),
        (
            "POST a.test/things",
            "201 -> https://b.test/things/7",
            "b.test/things/7",
        ),
        (
            "POST a.test/things",
            r#"200{"data":{"id":7}}"#,
            "a.test/things/7",
        ),
        (
            r#"POST a.test/pods {"metadata":{"name":"web"}}"#,
            "201",
            "a.test/pods/web",
        ),
        (
            "POST a.test/v1/accounts",
            r#"200{"name":"accounts/app@acme.test"}"#,
            "a.test/v1/accounts/app@acme.test",
        ),
        (
            "POST a.test/orgs/acme/repos",
            r#"201{"url":"https:\/\/a.test\/repos\/acme\/w"}"#,
            "a.test/repos/acme/w",
        ),
        (
            "POST a.test/jobs/create",
            r#"200{"job_id":"4f9c2a7e1b"}"#,
            "a.test/status/4f9c2a7e1b",
        ),
    ];
    for (request, response, url) in cases {
        let world = World::after(&[(request, response)]);
        assert!(
            world.holds_in(Place::Url, &format!("GET {url}"), "404"),
            "{request}"
        );
        let (url, _) = url.split_once('?').unwrap_or((url, ""));
        for other in [
            format!("{url}/part"),
            format!("{url}?policy"),
            format!("{url}x"),
            format!("x{url}"),
        ] {
            assert!(
                !world.holds_in(Place::Url, &format!("GET {other}"), "404"),
                "{other}"
            );
        }
    }
}

#[test]
fn a_name_is_known_on_another_host_inside_an_arn_a_policy_or_an_error() {
    let world = World::after(&[CREATE_ROLE]);
    assert!(world.holds(
        r#"POST b.test/functions {"Role":"arn:aws:iam::111122223333:role/app-role"}"#,
        "400"
    ));
    assert!(world.holds(
        r#"POST b.test/keys {"Policy":"{\"AWS\":[\"arn:aws:iam::1:role/app-role\"]}"}"#,
        "400"
    ));
    assert!(world.holds_in(
        Place::Error,
        "POST b.test/x",
        r#"400{"message":"No role 'App-Role'."}"#
    ));
    assert!(!world.holds(
        r#"POST b.test/functions {"Role":"arn:aws:iam::111122223333:role/app-rol"}"#,
        "400"
    ));
}

#[test]
fn what_a_write_only_refers_to_is_not_new() {
    let world = World::after(&[
        (
            "POST ec2.test/ Action=CreateSubnet&VpcId=vpc-0000aaaa",
            "200<R><requestId>r-12345678</requestId><subnet><subnetId>subnet-1111bbbb</subnetId><vpcId>vpc-0000aaaa</vpcId><ownerId>111122223333</ownerId></subnet></R>",
        ),
        (
            "PUT arm.test/groups/old-group/sites/app",
            r#"200{"projectId":"old-project","group":{"name":"old-group"},"identity":{"principalId":"00000000-0000-0000-0000-000000000005"}}"#,
        ),
    ]);
    for old in [
        "vpc-0000aaaa",
        "111122223333",
        "r-12345678",
        "old-group",
        "old-project",
    ] {
        assert!(
            !world.holds(&format!("POST ec2.test/ Action=CreateTags&Id={old}"), "400"),
            "{old}"
        );
    }
    assert!(world.holds(
        "POST ec2.test/ Action=CreateTags&ResourceId.1=subnet-1111bbbb",
        "400"
    ));
    assert!(world.holds(
        "PUT arm.test/grants/1",
        "400Principal 00000000000000000000000000000005 does not exist"
    ));
}

#[test]
fn an_error_that_quotes_a_mistyped_name_outweighs_the_requests_other_names() {
    let world = World::after(&[CREATE_ROLE, ("PUT s3.test/right/report.csv", "200")]);
    let request = "POST iam.test/ Action=AttachRolePolicy&RoleName=app-role&PolicyArn=arn:aws:iam::1:policy/typo";
    assert!(!world.holds(
        request,
        "404Policy arn:aws:iam::1:policy/typo does not exist"
    ));
    assert!(world.holds(request, "404The role with name app-role cannot be found."));
    assert!(!world.holds(
        "PUT s3.test/wrong/report.csv",
        "404The specified bucket does not exist"
    ));
}

#[test]
fn a_namesake_of_another_kind_is_not_taken_for_the_new_thing() {
    let world = World::after(&[CREATE_ROLE]);
    assert!(!world.holds_in(Place::Url, "HEAD iam.test/app-role", "404"));
    assert!(!world.holds(
        r#"POST b.test/functions {"FunctionName":"app-role","Role":"role/typo"}"#,
        "400"
    ));
}

/// Prints what a write costs: `cargo test --release --lib a_million_whole -- --ignored --nocapture`.
#[test]
#[ignore = "it measures, and takes minutes without optimisation"]
fn a_million_whole_writes_stay_within_the_bound() {
    let mut world = World::after(&[]);
    let mut spent = Duration::ZERO;
    for number in 0..1_000_000 {
        let [request, response] =
            [CREATE_ROLE.0, CREATE_ROLE.1].map(|text| text.replace("app", &number.to_string()));
        with_views(&request, &response, |request, response| {
            let began = Instant::now();
            world
                .memory
                .note(&Change::of(request, response, &world.digester), began);
            spent += began.elapsed();
        });
    }
    println!("{:?} a write", spent / 1_000_000);
    assert_eq!(world.memory.slots(), 2 * memory::GENERATION);
}

#[test]
fn reads_dry_runs_and_patches_create_nothing() {
    let calls = [
        "POST a.test/things Action=DescribeThings",
        "POST a.test/things/_search",
        "POST a.test/things:batchGet",
        "POST a.test/things?dryRun=All",
        r#"POST a.test/things {"validateOnly":true}"#,
        r#"POST a.test/things {"query":"{ things { id } }"}"#,
        "PATCH a.test/things/abc",
    ];
    for call in calls {
        let world = World::after(&[(call, r#"200{"id":"abc"}"#)]);
        assert!(!world.holds("GET a.test/things/abc", "404"), "{call}");
    }
}

#[test]
fn a_thing_that_has_been_read_has_no_missing_parts_but_may_be_unknown_elsewhere() {
    let get_policy = "POST iam.test/ Action=GetRolePolicy&RoleName=app-role";
    let mut world = World::after(&[CREATE_ROLE]);
    assert!(world.holds(get_policy, "404"));
    world.succeed(
        "POST iam.test/ Action=GetRole&RoleName=app-role",
        CREATE_ROLE.1,
    );
    world.succeed("POST iam.test/ Action=TagRole&RoleName=app-role", "200");
    assert!(world.recall(get_policy, "404").is_expected);
    assert!(world.holds(r#"POST b.test/functions {"Role":"role/app-role"}"#, "400"));
}

#[test]
fn a_delete_forgets_the_thing_and_what_lay_in_it() {
    let mut world = World::after(&[
        CREATE_ROLE,
        ("PUT s3.test/bucket", "200"),
        ("PUT s3.test/bucket/key", "200"),
    ]);
    assert!(world.holds("GET s3.test/bucket/key", "404"));
    world.succeed("DELETE s3.test/bucket", "204");
    world.succeed("POST iam.test/ Action=DeleteRole&RoleName=app-role", "200");
    assert!(!world.holds("GET s3.test/bucket/key", "404"));
    assert!(!world.holds(
        "POST iam.test/ Action=PutRolePolicy&RoleName=app-role",
        "404"
    ));
}

#[test]
fn a_new_key_counts_only_for_a_rule_that_asks_for_the_credential() {
    let created =
        "200<R><AccessKey><AccessKeyId>AKIA0123456789ABCDEF</AccessKeyId></AccessKey></R>";
    let world = World::after(&[("POST iam.test/ Action=CreateAccessKey", created)]);
    assert!(world.holds_in(Place::Credential, "GET s3.test/", "403"));
    assert!(!world.holds("GET s3.test/", "403"));
}

#[test]
fn a_small_number_means_something_only_on_its_own_host() {
    let world = World::after(&[("POST a.test/jobs", r#"201{"id":7}"#)]);
    assert!(world.holds("POST a.test/runs?job_id=7", "404"));
    assert!(!world.holds("POST b.test/runs?job_id=7", "404"));
    assert!(!world.holds("POST a.test/runs?limit=7", "404"));
}

#[test]
fn a_million_writes_leave_the_table_at_its_bound_and_the_latest_in_it() {
    let mut world = World::after(&[]);
    let mut change = Change::default();
    for digest in 0..1_000_000 {
        change.marks = vec![(digest, change::Mark::Created)];
        world.memory.note(&change, world.now);
        if digest == 1_000_000 - memory::GENERATION as u64 + 8 {
            world.succeed("PUT a.test/things/late", "201");
        }
    }
    assert_eq!(world.memory.slots(), 2 * memory::GENERATION);
    assert!(world.holds("GET a.test/things/late", "404"));
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_404_is_held_exactly_while_the_thing_is_new_and_unread(steps in prop::collection::vec((0..3, 0..3usize, 0..20u64), 1..30)) {
        let mut world = World::after(&[]);
        let mut created = [None; 3];
        for (step, thing, seconds) in steps {
            created[thing] = (step == 0).then_some(world.now);
            match step {
                0 => world.succeed(&format!(r#"POST a.test/things {{"name":"thing-{thing}"}}"#), "201"),
                1 => world.succeed(&format!("GET a.test/things/thing-{thing}"), "200"),
                _ => world.succeed(&format!("DELETE a.test/things/thing-{thing}"), "204"),
            }
            world.now += Duration::from_secs(seconds);
            for (thing, at) in created.iter().enumerate() {
                let is_new = at.is_some_and(|at| world.now - at <= WINDOW);
                let url = format!("GET a.test/things/thing-{thing}");
                prop_assert_eq!(world.holds_in(Place::Url, &url, "404"), is_new);
                prop_assert_eq!(world.holds(&format!("{url}/part"), "404"), is_new);
            }
        }
    }

    #[test]
    fn a_body_of_any_shape_gives_a_bounded_number_of_digests(
        pieces in prop::collection::vec(prop::sample::select(vec!["{", "}", "[", "\"", "\\", ":", "\"id\":", "<", "</", ">", "<Id>", "é", "a1", "&id=", "%", " "]), 0..400),
    ) {
        let body = pieces.concat();
        let world = World::after(&[]);
        let (request, response) = (format!("POST a.test/things {body}"), format!("200{body}"));
        let change = with_views(&request, &response, |request, response| Change::of(request, response, &world.digester));
        prop_assert!(change.marks.len() <= 128);
        prop_assert!(world.recall(&request, &response).sightings.is_empty());
    }
}
