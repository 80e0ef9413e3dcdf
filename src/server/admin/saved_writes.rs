//! The saved writes as the page shows them, each with what to do about it.

use std::collections::BTreeMap;
use std::path::{self, Path};

use serde::Serialize;

use crate::redact;
use crate::store::WriteSummary;

const MAX_LISTED: usize = 50;

#[derive(Serialize)]
pub struct SavedWrites {
    listed: Vec<Row>,
    /// Of all of them, by state.
    counts: BTreeMap<&'static str, usize>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    write: WriteSummary,
    commands: Vec<Command>,
}

#[derive(Serialize)]
struct Command {
    caption: String,
    line: String,
    #[serde(skip)]
    is_resend: bool,
}

/// What `abide undelivered` has to be told to find this abide's writes and upstreams, from any folder.
pub struct Origin<'a> {
    pub file: Option<&'a Path>,
    pub data_dir: &'a Path,
}

impl SavedWrites {
    /// `writes` are newest first. Those that need a person are listed before the rest.
    pub fn new(mut writes: Vec<WriteSummary>, origin: &Origin<'_>) -> Self {
        let mut counts = BTreeMap::new();
        for write in &writes {
            *counts.entry(write.state).or_default() += 1;
        }
        let order = ["damaged", "undelivered", "in_flight", "replaced"];
        writes.sort_by_key(|write| order.iter().position(|state| *state == write.state));
        let row = |write| Row {
            commands: origin.commands(&write),
            write,
        };
        let listed = writes.into_iter().take(MAX_LISTED).map(row).collect();
        Self { listed, counts }
    }

    /// `--upstream` overrides the file, so a resend has to be given it too. A secret in a URL is left to be filled in.
    pub fn with_upstream_flags(mut self, urls: &[String]) -> Self {
        let flags = urls.iter().map(|url| {
            let shown = redact::text(url);
            format!(
                " --upstream {}",
                shlex::try_quote(&shown).unwrap_or_default()
            )
        });
        let flags: String = flags.collect();
        let commands = self.listed.iter_mut().flat_map(|row| &mut row.commands);
        for command in commands.filter(|command| command.is_resend) {
            command.line += &flags;
        }
        self
    }
}

impl Origin<'_> {
    fn commands(&self, write: &WriteSummary) -> Vec<Command> {
        let command = |caption: &str, verb| Command {
            caption: caption.to_owned(),
            line: self.line(verb, &write.id),
            is_resend: verb == "resend",
        };
        match write.state {
            "undelivered" if self.file.is_some() => vec![command(&resend_caption(write), "resend")],
            "undelivered" => {
                let caption = "See its body. To resend it, use `resend`, and `-c` with the file that has its upstream.";
                vec![command(caption, "show")]
            }
            "replaced" => vec![command(
                "A later write to this path has replaced it. See its body:",
                "show",
            )],
            "damaged" => vec![command("It cannot be sent. Delete it:", "discard")],
            _ => Vec::new(),
        }
    }

    fn line(&self, verb: &str, id: &str) -> String {
        let absolute = |path: &Path| {
            path::absolute(path)
                .unwrap_or(path.into())
                .display()
                .to_string()
        };
        let mut words = ["abide", "undelivered", verb, id]
            .map(String::from)
            .to_vec();
        if let Some(file) = self.file {
            words.extend(["-c".into(), absolute(file)]);
        }
        // Its default depends on the environment, which the reader's shell may not share.
        words.extend(["--data-dir".into(), absolute(self.data_dir)]);
        shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
    }
}

fn resend_caption(write: &WriteSummary) -> String {
    if write.omitted_headers.is_empty() {
        return "Send it again:".into();
    }
    let flag = |name: &String| format!("`-H '{}: …'`", name.replace(['`', '\''], ""));
    let flags: Vec<String> = write.omitted_headers.iter().map(flag).collect();
    format!(
        "Send it again. Credentials are never saved, so add {}:",
        flags.join(" and ")
    )
}
