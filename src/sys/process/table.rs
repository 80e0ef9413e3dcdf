//! The machine's processes: from `/proc` on Linux, and from `ps` elsewhere.

/// A process that has not ended.
#[derive(Debug, Clone, Default)]
pub struct Process {
    pub id: u32,
    pub parent: u32,
    /// When it started, in the system's own units. With `id` it names one process for good.
    pub started: u64,
    /// Present where listing gives it for free.
    pub invocation: Option<String>,
}

impl Process {
    /// The arguments and then the environment that its program was started with, with spaces between them. Another
    /// user's environment is missing.
    pub fn invocation(&self) -> String {
        let read = |file: &str| std::fs::read(format!("/proc/{}/{file}", self.id));
        self.invocation.clone().unwrap_or_else(|| {
            let parts = ["cmdline", "environ"].map(|file| read(file).unwrap_or_default());
            String::from_utf8_lossy(&parts.concat()).replace('\0', " ")
        })
    }
}

#[cfg(target_os = "linux")]
pub fn list() -> Vec<Process> {
    let describe = |entry: std::fs::DirEntry| {
        let id = entry.file_name().to_str()?.parse().ok()?;
        let stat = std::fs::read(entry.path().join("stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The program's name comes before these, and may hold anything. See proc_pid_stat(5).
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        (fields[0] != "Z").then_some(Process {
            id,
            parent: fields.get(1)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
            invocation: None,
        })
    };
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(describe).collect()
}

#[cfg(not(target_os = "linux"))]
pub fn list() -> Vec<Process> {
    let mut ps = std::process::Command::new("/bin/ps");
    ps.args(["-AEww", "-o", "pid=,ppid=,state=,lstart=,command="]);
    let output = ps.env_clear().env("TZ", "UTC").output();
    let text = output.map(|output| output.stdout).unwrap_or_default();
    let text = String::from_utf8_lossy(&text);
    text.lines().filter_map(parse_ps).collect()
}

#[cfg(any(test, not(target_os = "linux")))]
fn parse_ps(line: &str) -> Option<Process> {
    let words: Vec<&str> = line.split_whitespace().collect();
    let [
        id,
        parent,
        state,
        weekday,
        month,
        day,
        time,
        year,
        rest @ ..,
    ] = &words[..]
    else {
        return None;
    };
    let started = format!("{weekday} {month} {day:>2} {time} {year}");
    let started = httpdate::parse_http_date(&started).ok()?;
    (!state.starts_with('Z')).then_some(Process {
        id: id.parse().ok()?,
        parent: parent.parse().ok()?,
        started: started
            .duration_since(std::time::UNIX_EPOCH)
            .ok()?
            .as_secs(),
        invocation: Some(rest.join(" ")),
    })
}

#[test]
fn a_line_of_ps_is_read_unless_it_is_a_zombie() {
    let own = parse_ps("  412     1 Ss   Fri Jan  2 00:00:05 1970     -zsh A=b").unwrap();
    assert_eq!((own.id, own.parent, own.started), (412, 1, 86_405));
    assert_eq!(own.invocation(), "-zsh A=b");
    assert!(parse_ps("  413   412 Z    Fri Jan  2 00:00:05 1970     (sh)").is_none());
}
