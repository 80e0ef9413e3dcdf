//! How a tool is handed its bundle. Most take a variable. The rest are given a configuration file or a folder, in a
//! way that hides as little of the user's own configuration as it can, including what the command writes later.

use std::io;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest;

use super::certificates::{Certificate, to_pem};
use crate::launch::environment::{Environment, inherited};
use crate::launch::proxy::users_proxy;
use crate::launch::setting::{compile, expand, first_file, flag_in, read_text, statements};
use crate::sys::temp::Readers;

/// curl reads only the first of these that exists.
pub const CURLRC: &[&str] = &[
    "$CURL_HOME/.curlrc",
    "$XDG_CONFIG_HOME/curlrc",
    "$XDG_CONFIG_HOME/.curlrc",
    "~/.curlrc",
    "$CURL_HOME/.config/curlrc",
    "~/.config/curlrc",
];
/// wget reads the first of its system's files, and then the first of the user's.
const SYSTEM_WGETRC: &[&str] = &["$SYSTEM_WGETRC", "@wget/etc/wgetrc", "/etc/wgetrc"];
const USER_WGETRC: &[&str] = &["$WGETRC", "~/.wgetrc"];

pub type Delivery = fn(&Handover<'_>, &mut Environment) -> io::Result<()>;

pub struct Handover<'a> {
    pub variables: &'a [&'a str],
    /// The file with the run's CAs and the tool's roots.
    pub bundle: &'a Path,
    pub authorities: &'a [Certificate],
    /// Whether the user has named a CA for this tool.
    pub has_own: bool,
}

/// Which tools will be led around abide, and why.
pub fn notes() -> Vec<String> {
    let reasons = [("curl", curls_own_way()), ("wget", wgets_own_way())];
    let note = |(tool, option): (&str, Option<String>)| {
        Some(format!("{tool} goes around abide: it has `{}`", option?))
    };
    reasons.into_iter().filter_map(note).collect()
}

pub fn by_variable(handover: &Handover<'_>, environment: &mut Environment) -> io::Result<()> {
    for name in handover.variables {
        environment.set(name, handover.bundle);
    }
    Ok(())
}

/// npm also trusts what Node does. Its variable would hide the CA of an `.npmrc` that abide has not seen.
pub fn to_npm(handover: &Handover<'_>, environment: &mut Environment) -> io::Result<()> {
    if handover.has_own {
        by_variable(handover, environment)?;
    }
    Ok(())
}

/// `GIT_SSL_CAINFO` outranks `git -c` and any later `git config`. A folder of CAs is trusted beside those, so it is
/// the first choice. But git-lfs ignores the folder where it has a CA file, and so may Apple's git.
pub fn to_git(handover: &Handover<'_>, environment: &mut Environment) -> io::Result<()> {
    if handover.has_own || !cfg!(target_os = "linux") {
        return by_variable(handover, environment);
    }
    for authority in handover.authorities {
        let name = format!("git/{:08x}.0", subject_hash(authority).unwrap_or_default());
        let pem = to_pem(std::slice::from_ref(authority));
        environment.write(&name, pem.as_bytes(), Readers::Anyone)?;
    }
    // git-lfs trusts every file in the folder, and nothing else.
    let roots = std::fs::read(handover.bundle)?;
    let path = environment.write("git/roots.pem", &roots, Readers::Anyone)?;
    environment.set("GIT_SSL_CAPATH", path.parent().unwrap_or(&path));
    Ok(())
}

/// The name under which OpenSSL seeks a CA in a folder: a digest of its subject, in lower case. The subject of a
/// run's CA is a single short common name, whose text starts at a fixed place.
fn subject_hash(authority: &Certificate) -> Option<u32> {
    const TEXT_START: usize = 11;
    let anchor = webpki::anchor_from_trusted_cert(authority).ok()?;
    let mut subject = anchor.subject.to_vec();
    subject.get_mut(TEXT_START..)?.make_ascii_lowercase();
    let digest = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &subject);
    Some(u32::from_le_bytes(*digest.as_ref().first_chunk()?))
}

/// An option that abide would undo: curl would give its proxy's password to abide, or leave it to abide to find and
/// check the server.
fn curls_own_way() -> Option<String> {
    let in_file = r"(?m)^\s*(?:--)?((?:pre)?proxy[\w.-]*|socks[\w-]+|resolve|interface|pinnedpubkey|crlfile|cert-status|doh-url|dns-[\w-]+|-[xU])";
    let in_command = |statement: &String| {
        let (_, arguments) = statement.split_once("curl ")?;
        flag_in(
            arguments,
            &["--resolve", "--interface", "--proxy-user", "-U"],
        )
        .map(Into::into)
    };
    first_match(in_file, first_file(CURLRC).map(|path| read_text(&path)))
        .or_else(|| statements().iter().find_map(in_command))
}

/// Gives curl a `.curlrc` that includes the user's.
pub fn to_curl(handover: &Handover<'_>, environment: &mut Environment) -> io::Result<()> {
    by_variable(handover, environment)?;
    let (users, proxy) = (
        first_file(CURLRC),
        users_proxy("https").or(users_proxy("http")),
    );
    let quoted = |text: &str| format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\""));
    let mut lines = String::new();
    if curls_own_way().is_some() {
        lines += &format!("proxy = {}\n", quoted(proxy.as_deref().unwrap_or_default()));
    } else if proxy.is_none() {
        // Otherwise `curl -I` would begin with abide's answer to the CONNECT.
        lines += "suppress-connect-headers\n";
    }
    let readers = readers_of(&lines);
    if let Some(path) = &users {
        lines += &format!("config = {}\n", quoted(&path.to_string_lossy()));
        // With either of these in its file, curl ignores the variables.
        if first_match(r"(?m)^\s*(?:--)?(cacert|capath)", Some(read_text(path))).is_some() {
            lines += &format!("cacert = {}\n", quoted(&handover.bundle.to_string_lossy()));
        }
    }
    // curl looks in `.config` only after the home folder, so a `~/.curlrc` that the command writes still counts. It
    // does not look there at all if XDG_CONFIG_HOME is set.
    let comes_last = users.is_none() && inherited("XDG_CONFIG_HOME").or(curls_own_way()).is_none();
    let name = if comes_last {
        ".config/curlrc"
    } else {
        ".curlrc"
    };
    let path = environment.write(&format!("curl/{name}"), lines.as_bytes(), readers)?;
    environment.set(
        "CURL_HOME",
        path.ancestors()
            .nth(name.split('/').count())
            .unwrap_or(&path),
    );
    Ok(())
}

/// wget has the password for a proxy that only the environment names.
fn wgets_own_way() -> Option<String> {
    users_proxy("https")
        .or(users_proxy("http"))
        .filter(|url| !url.contains('@'))?;
    let files = [SYSTEM_WGETRC, USER_WGETRC]
        .into_iter()
        .filter_map(first_file);
    let text = files.map(|path| read_text(&path) + "\n").collect();
    first_match(r"(?mi)^\s*(proxy[-_]?user)", Some(text))
}

/// wget cannot include a file, so abide adds to a copy of the system's. The user's own is copied too only if it
/// names a CA, which would take the bundle's place.
pub fn to_wget(handover: &Handover<'_>, environment: &mut Environment) -> io::Result<()> {
    let mut way_out = String::new();
    for scheme in ["http", "https"]
        .into_iter()
        .filter(|_| wgets_own_way().is_some())
    {
        way_out.extend(users_proxy(scheme).map(|url| format!("{scheme}_proxy = {url}\n")));
    }
    let ca = format!("ca_certificate = {}\n", handover.bundle.display());
    let without_comments = |path: Option<PathBuf>| {
        let text = path.map(|path| read_text(&path)).unwrap_or_default();
        let lines = text
            .lines()
            .filter(|line| !line.trim_start().starts_with('#'));
        lines.map(|line| format!("{line}\n")).collect::<String>()
    };
    let mut copies = vec![(
        "SYSTEM_WGETRC",
        way_out + &without_comments(first_file(SYSTEM_WGETRC)),
    )];
    if handover.has_own {
        copies.push(("WGETRC", without_comments(first_file(USER_WGETRC))));
    }
    for (variable, settings) in copies {
        let readers = readers_of(&settings);
        let path = environment.write(
            &variable.to_lowercase(),
            (settings + &ca).as_bytes(),
            readers,
        )?;
        environment.set(variable, path);
    }
    Ok(())
}

/// apt reads this file before those in /etc. What is set for one binary outranks them all the same.
pub fn to_apt(handover: &Handover<'_>, environment: &mut Environment) -> io::Result<()> {
    let users = expand("$APT_CONFIG").filter(|path| path.is_file());
    let users = users.and_then(|path| std::path::absolute(path).ok());
    let mut lines =
        String::from_iter(users.map(|path| format!("#include \"{}\";\n", path.display())));
    for scope in ["", "Binary::apt::", "Binary::apt-get::"] {
        lines += &format!(
            "{scope}Acquire::https::CaInfo \"{}\";\n",
            handover.bundle.display()
        );
    }
    let path = environment.write("apt.conf", lines.as_bytes(), Readers::Anyone)?;
    environment.set("APT_CONFIG", path);
    Ok(())
}

/// A step that runs as another user fails on a file that it cannot read, so a file is private only if its lines may
/// hold a secret.
fn readers_of(settings: &str) -> Readers {
    let squeezed = settings.to_lowercase().replace([' ', '\t', '-', '_'], "");
    let signs = ["@", "?", "passw", "user=", "login=", "header=", "data="];
    if signs.iter().any(|sign| squeezed.contains(sign)) {
        Readers::Owner
    } else {
        Readers::Anyone
    }
}

/// The regex is compiled only if there is a text, which there seldom is.
fn first_match(regex: &str, text: Option<String>) -> Option<String> {
    let text = text?;
    Some(compile(regex).captures(&text)?[1].to_owned())
}
