//! From a failure to a rule: the table of errors, recordings, `abide learn`, and presets from files.

mod errors;
mod preset_files;
mod recording;
mod rules;
mod summary;

use serde_json::json;

use crate::harness::{Reply, Sandbox, Upstream};
use crate::run::Wrapped;

/// The same text as editors, browsers and shells save it.
fn as_saved(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    vec![
        windows.clone().into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        format!("\n\n{}\n\n", text.trim_end()).into(),
    ]
}

/// An `abide run` in front of `upstream`, whose command fails once it is let go.
fn failing_run(sandbox: &Sandbox, upstream: &Upstream, flags: &[&str]) -> Wrapped {
    let url = upstream.url();
    let flags = [&["--upstream", &url, "--env", "API"], flags].concat();
    let script = "export -p; echo all-printed; read line; exit 3";
    let run = Wrapped::script(sandbox, &flags, script);
    run.await_stdout("all-printed");
    run
}

/// Answers with the status in `X-Status`, and repeats the whole request in its message.
fn echoing() -> Upstream {
    Upstream::start(|request, _| {
        let status = request.header("x-status").unwrap_or("400").parse().unwrap();
        let mut words = format!("Cannot serve {}", request.target);
        for name in ["authorization", "cookie", "x-api-key", "x-team"] {
            words.extend(request.header(name).map(|value| format!(" with {value}")));
        }
        let message = json!({"message": format!("{words} and {} just now", request.text())});
        Reply::with(status, &["Set-Cookie: sid=hidden-0"], message.to_string())
    })
}
