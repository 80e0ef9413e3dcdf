//! A secret for every place where a user can put one, and the search for them.

use std::fs;
use std::path::Path;

use base64::prelude::*;

use crate::harness::{Message, Reply, Sandbox, Upstream, request};

/// Each is the name of a place, a target, a header and a body. `@` stands for the secret.
const REQUESTS: [[&str; 4]; 29] = [
    ["bearer", "/a", "Authorization: Bearer @", ""],
    ["cookie", "/a", "Cookie: theme=dark; sid=@", ""],
    ["passphrase", "/a", "X-Passphrase: @", ""],
    ["otp", "/a", "X-Vendor-OTP: @", ""],
    ["pwd", "/a", "X-Db-Pwd: @", ""],
    ["unnamed header", "/a", "X-Team: @", ""],
    ["url in a header", "/a", "X-Db: mysql://ann:@@db/a", ""],
    ["user agent", "/a", "User-Agent: tool (token=@)", ""],
    ["header and path", "/users/@", "X-Api-Key: @", ""],
    ["query", "/a?page=2&api_key=@", "", ""],
    ["unnamed query", "/a?k=@", "", ""],
    ["webhook", "/hooks/@", "", ""],
    ["slack", "/services/T01/B02/@", "", ""],
    ["telegram", "/bot12:@/send", "", ""],
    ["conda", "/t/@/main/repodata.json", "", ""],
    ["after a version", "/v3/@", "", ""],
    ["first segment", "/@/simple/", "", ""],
    ["path parameter", "/a;jsessionid=@", "", ""],
    ["variable in a path", "/users/@", "", ""],
    ["json", "/a", "", r#"{"user":"ann","password":"@"}"#],
    ["json with a mark", "/a", "", "\u{feff}{\"password\":\"@\"}"],
    ["late json", "/a", "", r#"{"a":"PADDING","password":"@"}"#],
    ["json in json", "/a", "", r#"{"a":"{\"secret\":\"@\"}"}"#],
    ["url in json", "/a", "", r#"{"a":"redis://:@@db"}"#],
    ["form", "/a", "", "user=ann&client_secret=@"],
    ["xml", "/a", "", "<a>PADDING<Password>@</Password></a>"],
    ["yaml", "/a", "", "user: ann\npassword: @\n"],
    ["only in the error", "/a", "", ""],
    ["proxy password", "/a", "", ""],
];
/// These are not in a request, until abide adds them.
const CONFIGURED: [&str; 6] = [
    "variable",
    "file",
    "url password",
    "base path",
    "collector token",
    "service path",
];

#[derive(Clone)]
pub struct Plants(Vec<(&'static str, String)>);

impl Plants {
    /// `ABIDE_LEAK_SEED` gives other secrets.
    pub fn new() -> Self {
        let seed = std::env::var("ABIDE_LEAK_SEED").map_or(1, |seed| seed.parse().unwrap());
        let mut random = fastrand::Rng::with_seed(seed);
        let places = REQUESTS.iter().map(|[place, ..]| *place).chain(CONFIGURED);
        let mut secret = || (0..23).map(|_| random.alphanumeric()).collect::<String>() + "7";
        Self(places.map(|place| (place, secret())).collect())
    }

    pub fn get(&self, place: &str) -> &str {
        &self.0.iter().find(|(own, _)| *own == place).unwrap().1
    }

    /// With the secrets that belong in variables and files.
    pub fn sandbox(&self) -> Sandbox {
        let proxy = format!("http://ann:{}@127.0.0.1:9", self.get("proxy password"));
        let sandbox = Sandbox::new()
            .env("TEAM", self.get("variable"))
            .env("BASE", self.get("base path"))
            .env("DEPLOY_TOKEN", self.get("variable in a path"))
            .env("HTTPS_PROXY", proxy);
        sandbox.write("token.input", self.get("file"));
        sandbox
    }

    /// Each has a header that names its place. An empty `origin` makes them requests for a reverse proxy.
    pub fn requests(&self, origin: &str) -> Vec<Vec<u8>> {
        let build = |[place, target, header, body]: [&str; 4]| {
            let fill = |text: &str| {
                let text = text.replacen('@', self.get(place), 1);
                text.replace("PADDING", &"x".repeat(100 << 10))
            };
            let (case, header) = (format!("X-Place: {place}"), fill(header));
            let headers: Vec<&str> = [&*case, &*header]
                .into_iter()
                .filter(|line| !line.is_empty())
                .collect();
            request(
                "POST",
                &format!("{origin}{}", fill(target)),
                &headers,
                fill(body),
            )
        };
        REQUESTS.into_iter().map(build).collect()
    }

    /// Answers each request first with an error that is retried, and then with one that is not. Both repeat its secret,
    /// and those that abide has added to it.
    pub fn gossip(&self) -> Upstream {
        let plants = self.clone();
        let refused = std::sync::Mutex::new(std::collections::HashSet::new());
        Upstream::start(move |request, _| {
            let Some(place) = request.header("x-place") else {
                return Reply::new(503, "");
            };
            let is_first = refused.lock().unwrap().insert(place.to_owned());
            let (status, verb) = if is_first {
                (429, "put off")
            } else {
                (400, "refused")
            };
            let message = format!("The {place} was {verb}: {}", plants.echo(place, request));
            Reply::new(status, serde_json::json!({"message": message}).to_string())
        })
    }

    fn echo(&self, place: &str, request: &Message) -> String {
        let own = match place {
            "only in the error" => format!("postgres://ann:{}@db/a", self.get(place)),
            _ => self.get(place).to_owned(),
        };
        let login = request
            .header("authorization")
            .and_then(|value| value.strip_prefix("Basic "));
        let login =
            String::from_utf8(BASE64_STANDARD.decode(login.unwrap_or("")).unwrap()).unwrap();
        let added = CONFIGURED.map(|place| self.get(place)).into_iter();
        let added = added.filter(|secret| request.head.contains(secret) || login.contains(secret));
        added.fold(own, |all, secret| format!("{all} and {secret}"))
    }

    /// Without the places that `is_dropped` picks by their request.
    pub fn without(&self, is_dropped: impl Fn([&str; 4]) -> bool) -> Self {
        let dropped: Vec<_> = REQUESTS
            .into_iter()
            .filter(|case| is_dropped(*case))
            .collect();
        let is_kept = |(place, _): &&(&str, String)| dropped.iter().all(|[own, ..]| own != place);
        Self(self.0.iter().filter(is_kept).cloned().collect())
    }

    /// The places of which `text` holds half the secret, in any case, or a login in base64.
    pub fn found_in(&self, text: &[u8]) -> Vec<&'static str> {
        let text = String::from_utf8_lossy(text).to_lowercase();
        let is_found = |secret: &str| {
            let login = BASE64_STANDARD.encode(format!("ann:{secret}"));
            let pieces = [&secret[..12], &secret[12..], &login[8..24]];
            pieces
                .iter()
                .any(|piece| text.contains(&piece.to_lowercase()))
        };
        let found = self.0.iter().filter(|(_, secret)| is_found(secret));
        found.map(|(place, _)| *place).collect()
    }

    /// `proof` is something that the sink must hold, so that an empty one does not pass.
    #[track_caller]
    pub fn assert_clean(&self, sink: &str, text: impl AsRef<[u8]>, proof: &str) {
        let shown = String::from_utf8_lossy(text.as_ref());
        assert!(shown.contains(proof), "{sink} lacks {proof:?}:\n{shown}");
        let leaks = self.found_in(text.as_ref());
        assert!(leaks.is_empty(), "{sink} shows {leaks:?}:\n{shown}");
    }

    /// Every file and file name under `folder`, but for what the test itself wrote.
    #[track_caller]
    pub fn assert_files_clean(&self, folder: &Path) {
        for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
            let path = entry.path();
            let name = path.display().to_string();
            if path.is_dir() {
                self.assert_files_clean(&path);
            } else if path.is_file() && !name.ends_with(".input") && !name.ends_with("abide.yaml") {
                let content = fs::read(&path).unwrap_or_default();
                self.assert_clean(&name, [name.as_bytes(), &content].concat(), "");
            }
        }
    }
}
