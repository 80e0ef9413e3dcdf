//! The flags that stand for keys. They are written into the file's tree, or into an empty one, so that both
//! are checked by the same code.

use super::diagnostic::Fault;
use super::node::{Node, Origin, Value};
use crate::config::added::Added;

#[derive(Debug, Clone, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Instead of a file, or on top of one")]
pub struct Flags {
    /// The upstream's base URL; repeat it for equivalent endpoints
    #[arg(long, value_name = "URL")]
    pub upstream: Vec<String>,
    /// A host to reach through the forward proxy, such as '*.amazonaws.com', or '*' for all
    #[arg(long, value_name = "HOST", conflicts_with = "upstream")]
    pub intercept: Vec<String>,
    /// Where clients connect [default for serve: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<String>,
    /// The admin listener, or `none` [default for serve: 127.0.0.1:9901]
    #[arg(long, value_name = "ADDR")]
    pub admin: Option<String>,
    /// A built-in rule set (see `abide presets`), a file such as ./team.yaml, or `auto` to choose by host
    #[arg(long = "preset", value_name = "NAME")]
    pub presets: Vec<String>,
    /// Retry any request whose error body matches
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    pub retry_on: Vec<String>,
    /// Hold requests until this path answers 2xx three times in a row
    #[arg(long = "probe", value_name = "PATH")]
    pub probes: Vec<String>,
    /// How long to keep trying [default: the preset's, or 25s]
    #[arg(long, value_name = "DURATION")]
    pub deadline: Option<String>,
    /// The URL of a lone upstream that has been given none.
    #[arg(skip)]
    pub fallback_url: Option<String>,
    #[arg(skip)]
    pub added: Added,
}

impl Flags {
    pub(in crate::config) fn apply(&self, root: &mut Node) -> Result<(), Fault> {
        let admin = Flag("--admin");
        match self.admin.as_deref() {
            Some("none") => admin.set(root, &["admin"], "none")?,
            Some(address) => admin.set_listen(admin.find(root, &["admin"])?, address)?,
            None => {}
        }
        if !self.concern_upstreams() {
            return Ok(());
        }

        let flag = if self.intercept.is_empty() {
            Flag("--upstream")
        } else {
            Flag("--intercept")
        };
        let upstreams = entries(flag.find(root, &["upstreams"])?)?;
        if upstreams.is_empty() {
            upstreams.push((flag.text("default"), flag.map()));
        }
        let [(_, only)] = &mut upstreams[..] else {
            if self.need_one_upstream() {
                return Err(Fault::new(
                    "--upstream, --intercept, --listen and --probe need a file with one upstream",
                )
                .help("this file has several; set the key in the file instead"));
            }
            for (_, upstream) in upstreams {
                self.apply_to_upstream(upstream)?;
            }
            return Ok(());
        };

        self.apply_to_upstream(only)?;
        let intercepts = has_key(only, "intercept");
        if let Some(url) = &self.fallback_url
            && !intercepts
            && !has_key(only, "url")
        {
            Flag("--env").set(only, &["url"], url)?;
        }
        if let Some(address) = &self.listen {
            let flag = Flag("--listen");
            let listener = if intercepts {
                flag.find(root, &["forward_proxy"])?
            } else {
                only
            };
            flag.set_listen(listener, address)?;
        }
        Ok(())
    }

    /// Whether any flag but `--admin` was given.
    fn concern_upstreams(&self) -> bool {
        let only_admin = Self {
            admin: self.admin.clone(),
            added: self.added.clone(),
            ..Self::default()
        };
        *self != only_admin
    }

    fn need_one_upstream(&self) -> bool {
        !self.upstream.is_empty()
            || !self.intercept.is_empty()
            || !self.probes.is_empty()
            || self.listen.is_some()
    }

    fn apply_to_upstream(&self, upstream: &mut Node) -> Result<(), Fault> {
        Flag("--upstream").set_list(upstream, &["url"], &self.upstream)?;
        Flag("--intercept").set_list(upstream, &["intercept"], &self.intercept)?;
        if let Some(deadline) = &self.deadline {
            Flag("--deadline").set(upstream, &["deadline"], deadline)?;
        }
        for name in self.presets.iter().flat_map(|names| names.split(',')) {
            let flag = Flag("--preset");
            flag.push(upstream, &["presets"], flag.text(name))?;
        }
        for regex in &self.retry_on {
            let flag = Flag("--retry-on");
            flag.push(upstream, &["retry", "transient_errors"], flag.text(regex))?;
        }
        for path in &self.probes {
            let flag = Flag("--probe");
            let mut probe = flag.map();
            flag.set(&mut probe, &["path"], path)?;
            flag.push(upstream, &["readiness", "probes"], probe)?;
        }
        Ok(())
    }
}

/// Edits the tree on behalf of one flag, so that an error in what it wrote names that flag.
#[derive(Clone, Copy)]
struct Flag(&'static str);

impl Flag {
    fn node(self, value: Value) -> Node {
        Node::new(Origin::Flag(self.0), value)
    }

    fn text(self, text: &str) -> Node {
        self.node(Value::Text(text.to_owned()))
    }

    fn map(self) -> Node {
        self.node(Value::Map(Vec::new()))
    }

    /// The value under these nested keys, each of which is added if it is absent.
    fn find<'a>(self, mut node: &'a mut Node, keys: &[&str]) -> Result<&'a mut Node, Fault> {
        for key in keys {
            let entries = entries(node)?;
            let found = entries
                .iter()
                .position(|(name, _)| name.text() == Some(key));
            let index = found.unwrap_or(entries.len());
            if found.is_none() {
                entries.push((self.text(key), self.node(Value::Null(String::new()))));
            }
            node = &mut entries[index].1;
        }
        Ok(node)
    }

    fn set(self, node: &mut Node, keys: &[&str], text: &str) -> Result<(), Fault> {
        *self.find(node, keys)? = self.text(text);
        Ok(())
    }

    /// Replaces a list, unless there are no `texts`.
    fn set_list(self, node: &mut Node, keys: &[&str], texts: &[String]) -> Result<(), Fault> {
        if !texts.is_empty() {
            let items = texts.iter().map(|text| self.text(text)).collect();
            self.find(node, keys)?.value = Value::List(items);
        }
        Ok(())
    }

    /// Sets a section's `listen`, even if the file turned that section off with `none`.
    fn set_listen(self, section: &mut Node, address: &str) -> Result<(), Fault> {
        if section.text().is_some() {
            section.value = Value::Map(Vec::new());
        }
        self.set(section, &["listen"], address)
    }

    fn push(self, node: &mut Node, keys: &[&str], item: Node) -> Result<(), Fault> {
        let list = self.find(node, keys)?;
        match &mut list.value {
            Value::List(items) => items.push(item),
            Value::Null(_) => list.value = Value::List(vec![item]),
            _ => list.value = Value::List(vec![list.clone(), item]),
        }
        Ok(())
    }
}

fn entries(node: &mut Node) -> Result<&mut Vec<(Node, Node)>, Fault> {
    if matches!(node.value, Value::Null(_)) {
        node.value = Value::Map(Vec::new());
    }
    match &mut node.value {
        Value::Map(entries) => Ok(entries),
        _ => Err(Fault::new("expected a map").at(node.origin)),
    }
}

fn has_key(node: &Node, key: &str) -> bool {
    let Value::Map(entries) = &node.value else {
        return false;
    };
    entries
        .iter()
        .any(|(name, value)| name.text() == Some(key) && !matches!(value.value, Value::Null(_)))
}
