//! The variables that hold a service's address: each leads to its own server, and to no other.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Wrapped, accepting};
use crate::harness::tls::{Ca, TlsFront, handshake};
use crate::harness::{Conn, Reply, Sandbox, Upstream, request};

#[test]
fn variables_of_different_origins_each_reach_their_own() {
    let lone_upstream = |keys: &str| format!("upstreams: {{api: {{url: '${{A}}', {keys}}}}}");
    let secret = "request_headers: {set: {Authorization: for-a}}";
    let all = ["--env", "A", "--env", "B", "--env", "ALSO_B"];
    for (file, flags) in [
        (None, all.to_vec()),
        (None, [&["--upstream", "URL_OF_A"], &all[..]].concat()),
        (None, [&["--intercept", "api.invalid"], &all[..]].concat()),
        (Some(lone_upstream(secret)), all.to_vec()),
        (
            Some(lone_upstream(&format!("env: A, {secret}"))),
            all[2..].to_vec(),
        ),
        (
            Some(lone_upstream(&format!("env: [B, A, ALSO_B], {secret}"))),
            vec![],
        ),
    ] {
        let a = accepting();
        let b = Upstream::start(|_, earlier| {
            Reply::new(if earlier == 0 { 400 } else { 200 }, "warming")
        });
        let sandbox = Sandbox::new()
            .env("A", a.url())
            .env("B", b.url())
            .env("ALSO_B", format!("{}/v2", b.url()));
        if let Some(file) = &file {
            sandbox.configure(file);
        }
        let url = a.url();
        let mut flags: Vec<&str> = flags
            .iter()
            .map(|flag| if *flag == "URL_OF_A" { &*url } else { flag })
            .collect();
        flags.extend(["--retry-on", "warming"]);
        let run = Wrapped::start(&sandbox, &flags);
        run.call("A", "GET", "/a");
        assert_eq!(run.call("B", "GET", "/b").attempts(), Some(2));
        let seen = [a.count("/a"), a.count("/b"), b.count("/a"), b.count("/b")];
        assert_eq!(seen, [1, 0, 0, 2], "{file:?} {flags:?}");
        assert_eq!(b.seen()[0].header("authorization"), None);
        let also = format!("http://{}/v2", run.address("B"));
        assert_eq!(run.variable("ALSO_B"), Some(also));
    }
}

#[test]
fn abide_url_is_set_where_there_is_one_listener() {
    let (one, two) = (accepting(), accepting());
    let sandbox = Sandbox::new().env("A", one.url()).env("B", two.url());
    Wrapped::start(&sandbox, &["--upstream", &one.url()]).call("ABIDE_URL", "GET", "/one");
    assert_eq!(one.count("/one"), 1);
    let run = Wrapped::start(&sandbox, &["--env", "A", "--env", "B"]);
    assert_eq!(run.variable("ABIDE_URL"), None);
}

#[test]
fn a_range_in_no_proxy_does_not_lead_an_intercepted_address_around_abide() {
    let sandbox = Sandbox::new().env("NO_PROXY", "127.0.9.0/24,127.0.8.0/24");
    let run = Wrapped::start(&sandbox, &["--intercept", "127.0.9.9"]);
    let kept = "127.0.8.0/24,localhost,127.0.0.1,::1";
    assert_eq!(run.variable("no_proxy").unwrap(), kept);
}

#[test]
fn a_bare_run_exempts_the_users_hosts_loopback_and_cloud_metadata() {
    let run = Wrapped::start(&Sandbox::new().env("no_proxy", "corp.invalid"), &[]);
    let exempt = run.variable("NO_PROXY").unwrap();
    let for_java = run.variable("JAVA_TOOL_OPTIONS").unwrap();
    for host in [
        "corp.invalid",
        "localhost",
        "0.0.0.0",
        "169.254.169.254",
        "metadata.google.internal",
    ] {
        assert!(exempt.split(',').any(|entry| entry == host), "{exempt}");
        let mut patterns = for_java.split(['=', '|']);
        assert!(patterns.any(|pattern| pattern == host), "{for_java}");
    }
}

/// A 412 that only the `vault` preset retries, and then success.
fn vault() -> Upstream {
    Upstream::start(|_, earlier| match earlier {
        0 => Reply::new(412, r#"{"errors":["required index state not present"]}"#),
        _ => Reply::new(200, ""),
    })
}

#[test]
fn a_presets_variable_that_points_at_loopback_is_repointed_and_gets_that_preset() {
    let (vault, other) = (vault(), accepting());
    let sandbox = Sandbox::new()
        .env("VAULT_ADDR", vault.url())
        .env("OPENAI_BASE_URL", format!("{}/v1", other.url()))
        .env("DATABRICKS_HOST", "adb-1.azuredatabricks.invalid");
    let run = Wrapped::start(&sandbox, &[]);
    assert_eq!(
        run.call("VAULT_ADDR", "GET", "/v1/secret/a").attempts(),
        Some(2)
    );
    assert_ne!(run.address("OPENAI_BASE_URL"), other.address);
    assert!(run.variable("OPENAI_BASE_URL").unwrap().ends_with("/v1"));
    assert_eq!(
        run.variable("DATABRICKS_HOST").unwrap(),
        "adb-1.azuredatabricks.invalid"
    );

    for flags in [
        &["--intercept", "api.invalid"][..],
        &["--intercept", "*", "--preset", "openai"],
    ] {
        assert_eq!(
            Wrapped::start(&sandbox, flags).address("VAULT_ADDR"),
            vault.address
        );
    }
}

#[test]
fn a_list_without_schemes_becomes_one_address_that_fails_over() {
    let (down, up) = (Upstream::stopped(|_, _| Reply::new(200, "")), accepting());
    let list = format!("{}, {}", down.address, up.address);
    let run = Wrapped::start(&Sandbox::new().env("ELASTICSEARCH_URL", list), &[]);
    let listener = run.variable("ELASTICSEARCH_URL").unwrap().parse().unwrap();
    for _ in 0..2 {
        assert_eq!(
            Conn::open(listener)
                .call(request("GET", "/a", &[], ""))
                .status,
            200
        );
    }
}

#[test]
fn a_service_with_its_own_ca_is_verified_by_it_and_the_variable_gains_the_runs() {
    let (ca, vault) = (Ca::new(), vault());
    let front = TlsFront::start(ca.issue(&["localhost"]).server(), vault.address);
    let sandbox = Sandbox::new()
        .env("VAULT_ADDR", front.url())
        .env("VAULT_CACERT", "vault-ca.pem");
    sandbox.write("vault-ca.pem", &ca.pem);
    let run = Wrapped::start(&sandbox, &[]);
    let url = run.variable("VAULT_ADDR").unwrap();
    let port: u16 = url
        .strip_prefix("https://localhost:")
        .unwrap()
        .parse()
        .unwrap();
    let trusted = fs::read_to_string(run.variable("VAULT_CACERT").unwrap()).unwrap();
    assert!(trusted.contains(&ca.pem));
    let conn = Conn::open(([127, 0, 0, 1], port).into());
    let mut conn = handshake(conn, "localhost", &trusted).unwrap();
    assert_eq!(
        conn.call(request("GET", "/v1/a", &[], "")).attempts(),
        Some(2)
    );
}

#[test]
fn a_variable_that_abide_cannot_use_is_left_as_it_is() {
    for (address, ca) in [
        ("https://localhost:8200", "missing.pem"),
        ("unix:///run/vault.sock", ""),
        ("not a url", ""),
    ] {
        let sandbox = Sandbox::new()
            .env("VAULT_ADDR", address)
            .env("VAULT_CACERT", ca);
        assert_eq!(
            Wrapped::start(&sandbox, &[])
                .variable("VAULT_ADDR")
                .unwrap(),
            address
        );
    }
}

/// The name of the rule that decides a 529 from `url`, which only the `anthropic` preset knows.
fn rule_for(sandbox: &Sandbox, url: &str, presets: &str) -> serde_json::Value {
    let response =
        "HTTP/1.1 529 X\r\n\r\n{\"type\":\"error\",\"error\":{\"type\":\"overloaded_error\"}}";
    let args = [
        "explain",
        "--json",
        "--upstream",
        url,
        "--preset",
        presets,
        "-",
    ];
    let ran = sandbox.run_with_input(&args, response);
    serde_json::from_str::<serde_json::Value>(&ran.stdout).expect(&ran.stderr)["rule"].take()
}

#[test]
fn a_url_gets_the_presets_that_claim_it() {
    let sandbox = Sandbox::new().env("ANTHROPIC_BASE_URL", "https://llm.invalid:8443/v1");
    let anthropics = rule_for(&sandbox, "https://any.invalid", "anthropic");
    assert!(anthropics.is_string());
    for (url, presets, applies) in [
        ("https://api.anthropic.com", "auto", true),
        ("https://llm.invalid:8443", "auto", true),
        ("https://llm.invalid", "auto", false),
        ("https://any.invalid", "vault,anthropic", true),
        ("https://api.github.com", "anthropic,auto", true),
        ("https://api.github.com", "anthropic,github", false),
    ] {
        assert_eq!(
            rule_for(&sandbox, url, presets) == anthropics,
            applies,
            "{url} {presets}"
        );
    }
}

#[test]
fn auto_lets_any_presets_rule_be_disabled_and_no_other() {
    let sandbox = Sandbox::new();
    let rule = rule_for(&sandbox, "https://any.invalid", "anthropic");
    for (name, code) in [(rule.as_str().unwrap(), 0), ("no-such-rule", 2)] {
        sandbox.configure(&format!(
            "upstreams: {{all: {{intercept: '*', presets: auto, retry: {{disable_rules: {name}}}}}}}"
        ));
        assert_eq!(sandbox.run(&["check"]).code, Some(code));
    }
}

#[test]
fn a_tls_service_on_loopback_is_read_if_it_verifies_and_is_otherwise_tunnelled() {
    for is_trusted in [true, false] {
        let (ca, other, vault) = (Ca::new(), Ca::new(), vault());
        let front = TlsFront::start(ca.issue(&["localhost"]).server(), vault.address);
        let sandbox = Sandbox::new()
            .env("VAULT_ADDR", front.url())
            .env("SSL_CERT_FILE", "roots.pem");
        sandbox.write("roots.pem", if is_trusted { &ca.pem } else { &other.pem });
        let mut run = Wrapped::start(&sandbox, &[]);
        let url = run.variable("VAULT_ADDR").unwrap();
        assert_ne!(url, front.url());
        let port: u16 = url.rsplit(':').next().unwrap().parse().unwrap();
        let bundle = fs::read_to_string(run.variable("SSL_CERT_FILE").unwrap()).unwrap();

        // The second is a tool that was given the CA on its command line.
        let roots = if is_trusted { &bundle } else { &ca.pem };
        let conn = Conn::open(([127, 0, 0, 1], port).into());
        let response =
            handshake(conn, "localhost", roots)
                .unwrap()
                .call(request("GET", "/v1/a", &[], ""));

        assert_eq!(response.status, if is_trusted { 200 } else { 412 });
        run.fail();
        assert_eq!(run.stderr().contains("localhost: tunnelled"), !is_trusted);
    }
}

#[test]
fn a_preset_files_variable_is_repointed_and_waited_for_below_its_path() {
    let team = Upstream::start(|request, earlier| {
        let is_fine = request.target == "/team/up" && earlier > 0;
        Reply::new(if is_fine { 200 } else { 418 }, "")
    });
    let sandbox = Sandbox::new().env("TEAM_URL", format!("{}/team/", team.url()));
    sandbox.write(
        "team.yaml",
        "description: ours
env: [{name: TEAM_URL}]
readiness: {probes: {path: /up}, passes: 1, interval: 5ms}
rules: {response: {status: 418}, max_attempts: 2}",
    );
    let run = Wrapped::start(&sandbox, &["--wait", "--preset", "./team.yaml"]);
    assert!(team.count("/team/up") >= 2);
    assert_eq!(run.call("TEAM_URL", "GET", "/team/a").attempts(), Some(2));
    assert_eq!(
        sandbox.run(&["wait", "--preset", "./team.yaml"]).code,
        Some(0)
    );
}

#[test]
fn a_probe_header_goes_to_one_service_of_a_bare_run_and_never_to_two() {
    let (prometheus, grafana) = (accepting(), accepting());
    let sandbox = Sandbox::new()
        .env("PROMETHEUS_URL", prometheus.url())
        .env("GRAFANA_URL", grafana.url());
    let run = |flags: &[&str]| {
        sandbox.run(
            &[
                &["run", "--probe-header", "X-Key: k"],
                flags,
                &["--", "true"],
            ]
            .concat(),
        )
    };
    for (flags, said) in [
        (&[][..], "need --wait"),
        (&["--wait"], "both GRAFANA_URL and PROMETHEUS_URL"),
        (&["--wait", "--preset", "vault"], "VAULT_ADDR"),
    ] {
        let ran = run(flags);
        assert!(ran.code == Some(2) && ran.stderr.contains(said), "{ran:?}");
    }
    assert_eq!(run(&["--wait", "--preset", "prometheus"]).code, Some(0));
    assert_eq!(prometheus.seen()[0].header("x-key"), Some("k"));
    assert!(grafana.seen().is_empty());
}

#[test]
fn a_package_index_on_loopback_keeps_its_address_and_leaves_no_proxy() {
    let index = "http://localhost:3141/simple";
    let run = Wrapped::start(&Sandbox::new().env("UV_DEFAULT_INDEX", index), &[]);
    assert_eq!(run.variable("UV_DEFAULT_INDEX").unwrap(), index);
    assert!(
        run.variable("NO_PROXY")
            .unwrap()
            .starts_with("127.0.0.1,::1,")
    );
}

#[test]
fn the_jvms_options_fit_java_8_and_still_exempt_loopback() {
    let domains = (0..40).map(|n| format!("service-{n}.corp.invalid"));
    let sandbox = Sandbox::new().env("NO_PROXY", domains.collect::<Vec<_>>().join(","));
    let run = Wrapped::start(&sandbox, &[]);
    let options = run.variable("JAVA_TOOL_OPTIONS").unwrap();
    assert!(options.len() <= 1023, "{options}");
    assert!(options.contains("localhost|") && options.contains("|service-0.corp.invalid|"));
}

#[test]
fn what_has_a_way_out_that_abide_cannot_take_is_left_alone_with_one_note() {
    let socks = "-DsocksProxyHost=127.0.0.1";
    let proxy = "http://127.0.0.1:1";
    for (variables, file, untouched) in [
        (
            &[("JDK_JAVA_OPTIONS", socks)][..],
            None,
            "JAVA_TOOL_OPTIONS",
        ),
        (&[("MAVEN_OPTS", socks)], None, "JAVA_TOOL_OPTIONS"),
        (
            &[],
            Some("systemProp.socksProxyHost=a"),
            "JAVA_TOOL_OPTIONS",
        ),
        (&[("ALL_PROXY", "socks4://127.0.0.1")], None, "HTTPS_PROXY"),
        (
            &[
                ("https_proxy", proxy),
                ("HTTPS_PROXY", "http://127.0.0.1:2"),
            ],
            None,
            "https_proxy",
        ),
        (
            &[("GIT_SSL_CAINFO", "fetched-later.pem")],
            None,
            "GIT_SSL_CAINFO",
        ),
    ] {
        let with = |sandbox: Sandbox, (name, value): &(&str, &str)| sandbox.env(name, value);
        let sandbox = variables.iter().fold(Sandbox::new(), with);
        if let Some(text) = file {
            sandbox.write("gradle.properties", text);
        }
        let mut run = Wrapped::start(&sandbox, &[]);
        let own = variables.iter().find(|(name, _)| *name == untouched);
        assert_eq!(
            run.variable(untouched).as_deref(),
            own.map(|(_, value)| *value)
        );
        assert_eq!(run.finish(), 0);
        assert_eq!(run.stderr().lines().count(), 1, "{}", run.stderr());
    }
}

#[test]
fn a_copy_of_wgets_settings_is_private_only_if_it_may_hold_a_secret() {
    for (line, mode) in [
        ("tries = 1", 0o644),
        ("# password = x", 0o644),
        ("http_password = x", 0o600),
        ("header = A: b", 0o600),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("own.pem", Ca::new().pem);
        sandbox.write(".wgetrc", format!("ca_certificate = own.pem\n{line}"));
        let run = Wrapped::start(&sandbox, &[]);
        let copy = fs::metadata(run.variable("WGETRC").unwrap()).unwrap();
        assert_eq!(copy.permissions().mode() & 0o777, mode, "{line}");
    }
}

#[test]
fn gits_own_ca_is_found_wherever_it_is_set() {
    let private = Ca::new();
    for config in [
        "[http]\n\tsslCAInfo = ~/own.pem # corporate",
        "[include]\n\tpath = more",
        "[http \"https://git.example\"]\n\tsslCAInfo = ~/own.pem",
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("own.pem", &private.pem);
        sandbox.write("more", "[http]\nsslcainfo = ~/own.pem");
        sandbox.write(".gitconfig", config);
        let run = Wrapped::start(&sandbox, &[]);
        let has_it = |name| {
            let bundle = fs::read_to_string(run.variable(name).unwrap());
            bundle.unwrap().contains(&private.pem)
        };
        assert!(
            has_it("GIT_SSL_CAINFO") && !has_it("CURL_CA_BUNDLE"),
            "{config}"
        );
    }
}
