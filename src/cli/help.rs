//! How the flags are shown. `-h` has the few that most people need, and `--help` has them all, in groups.

use clap::builder::PossibleValuesParser;
use clap::{Arg, Command};

use crate::config::presets;

/// Each heading, with the ids of its flags.
#[rustfmt::skip]
const GROUPS: [(&str, &[&str]); 6] = [
    ("Time", &["rerun", "deadline", "timeout", "stable_for", "give_up_after"]),
    ("Rules", &["presets", "rules", "retry_on", "observe"]),
    ("Upstream", &["upstream", "intercept", "env", "kubeconfig", "preserve_host", "ca", "cert", "key"]),
    ("Readiness", &["wait", "probes", "probe_headers", "probe_body"]),
    ("Output", &["format", "quiet", "verbose", "report", "record"]),
    ("Listeners and tracing", &["listen", "admin", "tracing"]),
];

/// The commands that take the shared flags, and which of the flags in `GROUPS` their `-h` shows.
#[rustfmt::skip]
const BRIEF: [(&str, &[&str]); 6] = [
    ("run", &["rerun", "deadline", "presets", "kubeconfig", "wait"]),
    ("start", &["format", "deadline", "presets", "kubeconfig", "wait"]),
    ("serve", &["upstream", "listen", "deadline", "presets", "retry_on", "probes"]),
    ("wait", &["timeout", "stable_for", "presets"]),
    ("check", &["upstream", "presets"]),
    ("explain", &["upstream", "presets", "rules"]),
];

pub fn grouped(abide: Command) -> Command {
    BRIEF.into_iter().fold(abide, |abide, (name, brief)| {
        abide.mut_subcommand(name, |command| group(command, brief))
    })
}

fn group(mut command: Command, brief: &[&str]) -> Command {
    let flags = GROUPS
        .iter()
        .flat_map(|(heading, ids)| ids.iter().map(move |id| (*heading, id)));
    for (order, (heading, id)) in flags.enumerate() {
        if command.get_arguments().any(|flag| flag.get_id() == id) {
            command = command.mut_arg(id, |flag| {
                (flag.help_heading(heading).display_order(order))
                    .hide_short_help(!brief.contains(id))
            });
        }
    }
    command
}

/// Lists the presets as their flags' values, for completions only. The parser would refuse a file or a list.
pub fn with_preset_names(command: Command) -> Command {
    let is_listing = command.get_name() == "presets";
    let offer = |flag: Arg| {
        let names = presets::all().map(|preset| preset.name);
        match flag.get_id().as_str() {
            "presets" => flag.value_parser(PossibleValuesParser::new(names.chain(["auto"]))),
            "name" if is_listing => flag.value_parser(PossibleValuesParser::new(names)),
            _ => flag,
        }
    };
    command.mut_args(offer).mut_subcommands(with_preset_names)
}
