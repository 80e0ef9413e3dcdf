use super::Credentials;

#[test]
fn a_credential_is_blanked_however_it_is_repeated() {
    let mut credentials = Credentials::default();
    credentials.add_header("authorization", b"Bearer sk/live+4eC39HqLyjWDarjtT1zd==");
    // ann:pä$$ w0rd
    credentials.add_header("proxy-authorization", b"Basic YW5uOnDDpCQkIHcwcmQ=");
    credentials.add_header("cookie", b"theme=dark; sid=31d4d96e407aad42");
    credentials.add_header("accept", b"application/json");
    credentials.add_query(b"page=2&api_key=hunter");
    credentials.add_body(br#"{"user":"ann","password":"tr0ub\u0026dor"}"#);
    for echo in [
        "sk/live+4eC39HqLyjWDarjtT1zd==",
        r"sk\/live\u002B4eC39HqLyjWDarjtT1zd",
        "sk%2Flive%2B4eC39HqLyjWDarjtT1zd",
        "sk/live+4eC39HqL",
        "pä$$ w0rd",
        r"p\u00e4$$ w0rd",
        "p%C3%A4%24%24+w0rd",
        "31d4d96e407aad42",
        "hunter",
        "tr0ub&amp;dor",
    ] {
        assert_eq!(
            &*credentials.blank_text(&format!("bad: {echo}!")),
            "bad: [redacted]!",
            "{echo}"
        );
    }
    let innocent = "ann wants page 2 of the dark hunters as application/json with a Bearer";
    assert_eq!(&*credentials.blank_text(innocent), innocent);
}

#[test]
fn a_credential_is_found_however_it_was_sent() {
    const SECRET: &str = "9f8a7c6b5d4e3f2a1b";
    let bodies = [
        "--b\r\nContent-Disposition: form-data; name=\"password\"\r\n\r\n{}\r\n--b--",
        "note=\"x\"&password={}",
        "grant_type=authorization_code&code={}",
        r#"{"key":"{}"}"#,
        r#"{"credentials":{"value":"{}"}}"#,
        "user: ann\npassword: {}\n",
    ];
    let fill = |text: &str| text.replace("{}", SECRET);
    let mut found: Vec<Credentials> = Vec::new();
    for body in bodies {
        found
            .push_mut(Credentials::default())
            .add_body(fill(body).as_bytes());
    }
    found
        .push_mut(Credentials::default())
        .add_path(&fill("/a;jsessionid={}"));
    for (index, credentials) in found.iter().enumerate() {
        for echo in [SECRET.to_owned(), SECRET.to_uppercase()] {
            assert_eq!(&*credentials.blank_text(&echo), "[redacted]", "{index}");
        }
    }

    let mut short = Credentials::default();
    short.add_header("authorization", br#"Token token="abc123xy", v="1""#);
    short.add_header("x-github-otp", b"918273");
    short.add_query(b"x=1;password=hunter2");
    assert_eq!(
        &*short.blank_text("abc123xy or 918273 or hunter2 or 1"),
        "[redacted] or [redacted] or [redacted] or 1"
    );
}

#[test]
fn a_key_is_blanked_in_a_path_and_an_id_is_not() {
    let keys = "/services/T0001/B0001/@ /api/webhooks/12/@/messages /bot123:@/sendMessage /t/@/main /v3/@ \
                /@/simple/ /api/@/lights /download/@ /keys/@ /a;jsessionid=@";
    for key in [
        "aB3dE5fG7hJ9kL1mN2pQ4rS6",
        "9aa3d95b3bc440fa88ea12eaa4456161",
        "aB3dE5-G7hJ9kL_mN2pQ4",
    ] {
        for path in keys.split_whitespace() {
            assert_eq!(
                *super::path(&path.replace('@', key)),
                path.replace('@', "[redacted]")
            );
        }
    }
    let ids = "/v1/payments/pi_3MtwBwLkdIwHu7ix28a3tqPa /v1/auth/token/lookup-self /repos/a/b/hooks/123456789 \
               /v2/a/blobs/sha256:9aa3d95b3bc440fa88ea12eaa44561619aa3d95b3bc440fa88ea12eaa4456161 \
               /job/f81d4fae-7dec-11d0-a765-00a0c91e6bf6 /auth.v1.Store/ListObjectsV2Request \
               /simple/PyYAML-6.0.1-cp311-cp311-manylinux_2_17_x86_64.whl /v1/secret/data/prod-db2 \
               /react-hook-form/-/react-hook-form-7.50.0.tgz /v1/oauth2clients";
    for path in ids.split_whitespace() {
        assert_eq!(&*super::path(path), path);
    }
}

#[test]
fn a_secret_in_any_text_is_blanked_and_prose_is_not() {
    for text in [
        "cannot reach postgres://ann:@@db:5432/main",
        r#"{"message":"bad redis:\/\/:@@cache"}"#,
        "dial ann:@@tcp(db:3306)/main",
        "Server=db;Password=@;Timeout=5",
        "GET https://a.test/x?token=@ failed",
    ] {
        let with = |secret| text.replacen('@', secret, 1);
        assert_eq!(*super::text(&with("hunter2")), with("[redacted]"));
    }
    let prose = r#"token: expired for user:ann@a.test at http://a:80/by/ann@a.test {"password":"is short"}"#;
    assert_eq!(&*super::text(prose), prose);
    assert_eq!(
        super::mask("{url: 'u:s3cret@a', authorization: Bearer abcdef, token: '${TOKEN}', x: 1}"),
        "{url: 'u:******@a', authorization: Bearer ******, token: '${TOKEN}', x: 1}"
    );
}

#[test]
fn a_key_that_an_error_hands_out_is_blanked_and_its_code_is_not() {
    let body = r#"{"errorKey":"shard.is.moving","resume_token":"aB3dE5fG7hJ9kL1mN2pQ"}"#;
    let mut credentials = Credentials::default();
    credentials.add_handed_out(body.as_bytes());
    let expected = body.replace("aB3dE5fG7hJ9kL1mN2pQ", "[redacted]");
    assert_eq!(&*credentials.blank_text(body), expected);
}

#[test]
fn of_an_aws_signature_only_the_secret_parts_are_blanked() {
    let mut credentials = Credentials::default();
    let signed = "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20260101/eu-west-1/cloudformation/aws4_request, \
                  SignedHeaders=host;x-amz-security-token, Signature=5d672d79c15b13162d9279b0";
    credentials.add_header("authorization", signed.as_bytes());
    assert_eq!(
        &*credentials.blank_text(
            "CloudFormation: the security token of AKIDEXAMPLE is not 5d672d79c15b13162d9279b0"
        ),
        "CloudFormation: the security token of [redacted] is not [redacted]"
    );
}

#[test]
fn a_repeated_query_or_body_is_blanked_but_not_their_words() {
    let mut credentials = Credentials::default();
    credentials.add_content(
        b"state=pending&owner=ann%40a.test",
        br#"{"note":"for your eyes"}"#,
    );
    for (said, kept) in [
        ("GET /a?state=pending failed", "GET /a?[redacted] failed"),
        ("ann@a.test is unknown", "[redacted] is unknown"),
        (
            r#"got {\"note\": \"for your eyes\"}"#,
            r#"got {\"[redacted]\"}"#,
        ),
        ("The note is pending", "The note is pending"),
    ] {
        assert_eq!(&*credentials.blank_text(said), kept);
    }
}
