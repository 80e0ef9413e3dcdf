//! Which processes may still hold a proxy's address.
//!
//! Under `run` on Linux they are the proxy's children, since it adopts every orphan of its command. Otherwise they
//! must be found among the machine's processes. One holds the address if it is the shell that ran `start` or `stop`,
//! or if it started after the proxy and one of these is true:
//!
//! - the address is in the environment that it started with;
//! - its parent is that shell or such a holder, and its own environment says nothing: it is a mere fork, or belongs to
//!   another user, or has been overwritten with a title, as nginx's is;
//! - its child has the address. A subshell's own environment is older than its `export`s.
//!
//! A holder stays one until it ends, whatever becomes of its parent or its environment.

use std::collections::BTreeSet;
use std::iter::successors;

use crate::sys::process::Children;
use crate::sys::process::table::{self, Process};

pub struct Holders {
    /// Present if every holder is one of these.
    pub adopted: Option<Children>,
    /// Texts that only the proxy's variables hold.
    addresses: Vec<String>,
    /// Each by its id and its start, since an id can be used again.
    known: BTreeSet<(u32, u64)>,
    /// The shell that ran `start`, and its forks on the way there.
    starters: Vec<(u32, u64)>,
}

impl Holders {
    pub fn new(addresses: Vec<String>) -> Self {
        Self {
            adopted: None,
            addresses,
            known: BTreeSet::new(),
            starters: Vec::new(),
        }
    }

    /// `caller` is `abide start`. Only a shell takes its output into the environment unseen; any other program
    /// shows that it has the address by giving it to a child.
    pub fn note_start(&mut self, caller: u32) {
        let all = table::list();
        let shells = self.shell_of(caller, &all).into_iter().filter(is_shell);
        self.starters = shells.map(identity).collect();
        self.known.extend(&self.starters);
    }

    /// `caller` is `abide stop`. If its shell `unsets` the variables, only what that shell has started holds them.
    pub fn note_stop(&mut self, caller: u32, unsets: bool) {
        let all = table::list();
        let shell = self.shell_of(caller, &all);
        self.known.extend(shell.iter().copied().map(identity));
        self.update(&all);
        for process in shell.into_iter().filter(|_| unsets) {
            self.known.remove(&identity(process));
        }
    }

    pub fn any(&mut self) -> bool {
        if let Some(children) = &mut self.adopted {
            return children.reap();
        }
        // A process that forks and ends while the list is read can be missed, together with its child.
        (0..2).any(|_| {
            self.update(&table::list());
            !self.known.is_empty()
        })
    }

    /// The parent of `caller`, and the shells of which that is only a fork, as in `$(...)`.
    fn shell_of<'a>(&self, caller: u32, all: &'a [Process]) -> Vec<&'a Process> {
        // A shell becomes its last command. Then there is no shell left, and the parent was given nothing.
        let caller = find(all, caller).filter(|own| !self.starters.contains(&identity(own)));
        let parent = caller.and_then(|caller| find(all, caller.parent));
        let forked_from = |fork: &&Process| {
            find(all, fork.parent).filter(|shell| shell.invocation() == fork.invocation())
        };
        successors(parent, forked_from).collect()
    }

    fn update(&mut self, all: &[Process]) {
        let alive: BTreeSet<_> = all.iter().map(identity).collect();
        self.known.retain(|known| alive.contains(known));
        let Some(proxy) = find(all, std::process::id()) else {
            return;
        };
        // The proxy's own parent is `abide` itself.
        let is_new = |process: &&Process| {
            process.started >= proxy.started && ![proxy.id, proxy.parent].contains(&process.id)
        };
        let mut newer: Vec<&Process> = all.iter().filter(is_new).collect();
        newer.sort_by_key(|process| (process.started, process.id));
        for process in newer {
            let parent = find(all, process.parent);
            let invocation = process.invocation();
            if self.addresses.iter().any(|own| invocation.contains(own)) {
                self.known.insert(identity(process));
                self.known.extend(parent.filter(is_new).map(identity));
            } else if let Some(parent) = parent
                && self.known.contains(&identity(parent))
                && (is_new(&parent) || is_shell(&parent))
                && (!invocation.contains("PATH=") || invocation == parent.invocation())
            {
                self.known.insert(identity(process));
            }
        }
    }
}

fn is_shell(process: &&Process) -> bool {
    let invocation = process.invocation();
    (invocation.split(' ').next()).is_some_and(|program| program.ends_with("sh"))
}

fn identity(process: &Process) -> (u32, u64) {
    (process.id, process.started)
}

fn find(all: &[Process], id: u32) -> Option<&Process> {
    all.iter().find(|process| process.id == id)
}
