//! Which signals this process was started ignoring. `sigaction` would tell, but only through `unsafe`.

use rustix::process::Signal;

/// Whether this process ignores `signal`, as under `nohup`. Without `/proc` the answer is no.
#[cfg(target_os = "linux")]
pub fn is_ignored(signal: Signal) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal.as_raw() - 1)) != 0)
}

/// Whether this process ignores `signal`, as under `nohup`. It must first be asked before any signal is caught.
#[cfg(not(target_os = "linux"))]
pub fn is_ignored(signal: Signal) -> bool {
    static IGNORED: std::sync::OnceLock<Vec<Signal>> = std::sync::OnceLock::new();
    let ask = || ask_shell(std::process::Command::new("/bin/sh"));
    IGNORED.get_or_init(ask).contains(&signal)
}

/// A child inherits an ignored signal, and POSIX forbids a shell to trap one. So the shell sends itself each signal,
/// and prints those that arrive.
#[cfg(any(test, not(target_os = "linux")))]
fn ask_shell(mut shell: std::process::Command) -> Vec<Signal> {
    let signals = [
        Signal::HUP,
        Signal::INT,
        Signal::QUIT,
        Signal::TERM,
        Signal::USR1,
        Signal::USR2,
    ];
    let number = |signal: &Signal| signal.as_raw().to_string();
    let script = r#"for n; do trap "echo $n" "$n"; kill "-$n" $$; done; :"#;
    shell
        .env_clear()
        .args(["-c", script, "sh"])
        .args(signals.iter().map(number));
    let Some(output) = shell.output().ok().filter(|output| output.status.success()) else {
        return Vec::new();
    };
    let arrived = String::from_utf8_lossy(&output.stdout);
    let is_ignored = |signal: &Signal| !arrived.lines().any(|line| line == number(signal));
    signals.into_iter().filter(is_ignored).collect()
}

#[test]
fn a_shell_tells_which_signals_it_inherited_as_ignored() {
    for name in ["sh", "bash"] {
        let mut parent = std::process::Command::new("/bin/sh");
        parent.args(["-c", r#"trap '' HUP USR2; exec "$0" "$@""#, name]);
        let ignored = ask_shell(parent);
        assert!(ignored.contains(&Signal::HUP) && ignored.contains(&Signal::USR2));
        assert!(!ignored.contains(&Signal::TERM) && !ignored.contains(&Signal::USR1));
    }
}
