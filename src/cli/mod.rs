//! The commands. Only this module prints, and only `main` turns a result into an exit code.

mod admin;
mod check;
mod client;
mod demo;
mod error;
mod explain;
mod help;
mod learn;
mod options;
mod output;
mod presets;
mod run;
mod serve;
mod undelivered;
mod wait;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};

use self::error::{Error, Result};
#[cfg(any(test, fuzzing))]
pub use self::explain::transcript;
use self::options::Options;
use crate::config::schema;
use crate::launch::child;
use crate::launch::exec_plugin::EXEC_PLUGIN;
use crate::redact;
use crate::sys::process;
use crate::telemetry::{log, printable};

/// Adds retries and readiness gating to any tool that speaks HTTP.
#[derive(Parser)]
#[command(
    version,
    max_term_width = 110,
    after_help = "Examples:
  abide run -- terraform apply
  abide run --rerun 30m -- terraform apply
  abide demo
  abide serve --upstream https://api.example.com --retry-on 'not ready yet'"
)]
struct Cli {
    /// The configuration file [default: $ABIDE_CONFIG, or ./abide.yaml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the proxy until SIGTERM or SIGINT
    #[command(
        after_help = "Examples:\n  abide serve -c abide.yaml\n  abide serve --upstream http://localhost:9200 --preset elasticsearch"
    )]
    Serve(Options),
    /// Run a command behind a private proxy, and exit with its code
    #[command(
        after_help = "Without a file or an upstream, every host is intercepted, with the presets that claim it.

Examples:
  abide run -- terraform apply
  abide run --rerun 30m -- terraform apply
  abide run --kubeconfig -- helm upgrade web ./chart
  abide run --preset vault --env VAULT_ADDR -- ./deploy"
    )]
    Run(run::Args),
    /// Leave the proxy of `run` in the background, and print the variables that lead to it
    #[command(after_help = "Examples:
  eval \"$(abide start)\"; make deps; make deploy; abide stop
  abide start --format github")]
    Start(run::start::Args),
    /// End the session that `start` began, and sum up what its proxy did
    #[command(after_help = "Examples:\n  abide stop\n  eval \"$(abide stop --unset)\"")]
    Stop(run::stop::Args),
    /// Wait until services are ready, and then become a command
    #[command(after_help = "Examples:
  abide wait http://prometheus:9090/-/ready tcp://db:5432 -- ./migrate
  abide wait --preset vault --timeout 5m")]
    Wait(wait::Args),
    /// Validate the configuration, without using the network
    #[command(after_help = "Example:\n  abide check -c abide.yaml")]
    Check(Options),
    /// Say what abide would do with a response, and which rule decides
    #[command(
        after_help = "Example:\n  curl -si https://api.example.com/jobs | abide explain --preset databricks -"
    )]
    Explain(explain::Args),
    /// Write a preset from the errors that cleared in a recording
    #[command(after_help = "Example:
  abide run --record calls.har -- ./deploy
  abide learn calls.har > team.yaml
  abide run --preset ./team.yaml -- ./deploy")]
    Learn(learn::Args),
    /// Show gates, endpoints and waiting requests; exit 0 only if all are ready
    #[command(after_help = "Example:\n  abide status --admin 127.0.0.1:9901")]
    Status(admin::StatusArgs),
    /// Close a gate by hand, so that requests are held
    #[command(after_help = "Example:\n  abide pause db --reason 'failing over'")]
    Pause(admin::PauseArgs),
    /// Hand a paused gate back to its probes
    #[command(after_help = "Example:\n  abide resume db")]
    Resume(admin::ResumeArgs),
    /// Work on saved writes that were never delivered
    #[command(after_help = "Example:\n  abide undelivered list")]
    Undelivered(undelivered::Args),
    /// List the built-in rule sets, or print one
    #[command(after_help = "Example:\n  abide presets databricks")]
    Presets {
        /// The preset to print
        name: Option<String>,
    },
    /// Print the JSON Schema of the configuration file
    #[command(after_help = "Example:\n  abide schema > abide.schema.json")]
    Schema,
    /// Print shell completions
    #[command(
        after_help = "Example:\n  abide completions bash > ~/.local/share/bash-completion/completions/abide"
    )]
    Completions { shell: clap_complete::Shell },
    /// Show the whole story in about ten seconds, on a built-in flaky upstream
    #[command(after_help = "Example:\n  abide demo --keep")]
    Demo(demo::Args),
}

/// Runs the command line of this process.
pub fn main() -> ExitCode {
    process::own_inherited_descriptors();
    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    // `run` starts abide itself in two roles, which are no commands of the user's.
    let result = match arguments.get(1).and_then(|first| first.to_str()) {
        Some(child::BEHIND_FRONT) if arguments.len() > 2 => {
            let front = (arguments.drain(1..3).nth(1)).and_then(|own| own.to_str()?.parse().ok());
            parse(arguments).and_then(|cli| match cli.command {
                Command::Run(args) => execute(run::run_behind(front, args, cli.config)),
                _ => Err(Error::Usage("only `run` has a front".into())),
            })
        }
        Some(EXEC_PLUGIN) => execute(run::exec_plugin(&arguments[2..])),
        _ => parse(arguments).and_then(|cli| execute(dispatch(cli))),
    };
    log::flush();
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    match &error {
        Error::Exit(_) => {}
        Error::Config(diagnostic) => output::note(diagnostic.render(output::colour())),
        Error::CannotRun(_, why) => output::note(format_args!("abide: {}", printable(why))),
        Error::Usage(why) | Error::Failed(why) => {
            output::note(format_args!("error: {}", printable(why)));
        }
    }
    ExitCode::from(error.exit_code())
}

/// Flags alone mean `serve`, so that the image can be started with nothing but `--upstream URL`.
fn parse(mut arguments: Vec<OsString>) -> Result<Cli> {
    let error = match Cli::try_parse_from(&arguments) {
        Ok(cli) => return Ok(cli),
        Err(error) => error,
    };
    let commands = Cli::command();
    if error.kind() == ErrorKind::DisplayHelp {
        let help = help::grouped(commands).try_get_matches_from(&arguments);
        help.err().unwrap_or(error).exit();
    }
    let mut own_words = arguments.iter().skip(1).take_while(|word| *word != "--");
    let names_a_command = own_words.any(|word| commands.find_subcommand(word).is_some());
    let first = arguments.get(1).map(|first| first.to_string_lossy());
    let first = first.unwrap_or_default().into_owned();
    let has_dashes = arguments.iter().any(|word| word == "--");
    // A near miss of one of abide's own commands gets clap's suggestion.
    let is_near = |own: &clap::Command| strsim::damerau_levenshtein(own.get_name(), &first) <= 1;
    let is_program = error.kind() == ErrorKind::InvalidSubcommand
        && !first.starts_with('-')
        && commands.find_subcommand(&first).is_none()
        && !commands.get_subcommands().any(is_near);
    if is_program || (has_dashes && !names_a_command && first.starts_with('-')) {
        let words: Vec<_> = arguments[1..]
            .iter()
            .map(|word| word.to_string_lossy())
            .collect();
        let words = shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default();
        let words = redact::text(&words);
        let dashes = if is_program { "-- " } else { "" };
        return Err(Error::Usage(format!(
            "abide has no such command (see `abide -h`); to run a program behind it, write: abide run {dashes}{words}"
        )));
    }
    let asks_for_version = !error.use_stderr();
    if names_a_command || !first.starts_with('-') || asks_for_version {
        error.exit();
    }
    arguments.insert(1, "serve".into());
    Ok(Cli::parse_from(arguments))
}

fn execute(command: impl Future<Output = Result>) -> Result {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let result = runtime.block_on(command);
    // A DNS lookup that hangs must not hold up the exit.
    runtime.shutdown_background();
    result
}

async fn dispatch(Cli { config, command }: Cli) -> Result {
    match command {
        Command::Serve(options) => serve::serve(options, config).await,
        Command::Run(args) => run::run(args, config).await,
        Command::Start(args) => run::start::start(args, config).await,
        Command::Stop(args) => run::stop::stop(args).await,
        Command::Wait(args) => wait::wait(args, config).await,
        Command::Check(options) => check::check(options, config),
        Command::Explain(args) => explain::explain(args, config),
        Command::Learn(args) => learn::learn(args),
        Command::Status(args) => admin::status(args, config).await,
        Command::Pause(args) => admin::pause(args, config).await,
        Command::Resume(args) => admin::resume(args, config).await,
        Command::Undelivered(args) => undelivered::undelivered(args, config).await,
        Command::Presets { name } => presets::presets(name),
        Command::Schema => output::json(&schema::generate()),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            let mut command = help::with_preset_names(Cli::command());
            clap_complete::generate(shell, &mut command, "abide", &mut script);
            output::print(String::from_utf8_lossy(&script).trim_end())
        }
        Command::Demo(args) => demo::demo(args).await,
    }
}
