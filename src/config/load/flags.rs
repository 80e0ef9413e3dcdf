//! Command-line flags, laid over the file's tree (or an empty one) so that both are checked by the same code.

use super::diagnostic::Fault;
use super::document::{Node, Origin, Value};

#[derive(Debug, Clone, Default)]
pub struct Flags {
    pub upstream: Vec<String>,
    pub intercept: Vec<String>,
    pub listen: Option<String>,
    pub admin: Option<String>,
    pub presets: Vec<String>,
    pub retry_on: Vec<String>,
    pub probes: Vec<String>,
    pub deadline: Option<String>,
    /// The URL of a lone upstream that has been given none.
    pub fallback_url: Option<String>,
}

impl Flags {
    pub(in crate::config) fn apply(&self, root: &mut Node) -> Result<(), Fault> {
        match self.admin.as_deref() {
            Some("none") => *entry(root, "--admin", "admin")? = text("--admin", "none"),
            Some(address) => set_listen(entry(root, "--admin", "admin")?, "--admin", address)?,
            None => {}
        }
        let lists = [
            &self.upstream,
            &self.intercept,
            &self.presets,
            &self.retry_on,
            &self.probes,
        ];
        if lists.iter().all(|list| list.is_empty())
            && [&self.listen, &self.deadline, &self.fallback_url]
                .iter()
                .all(|flag| flag.is_none())
        {
            return Ok(());
        }

        let flag = if self.intercept.is_empty() {
            "--upstream"
        } else {
            "--intercept"
        };
        let upstreams = entries(entry(root, flag, "upstreams")?)?;
        if upstreams.is_empty() {
            upstreams.push((
                text(flag, "default"),
                Node::new(Origin::Flag(flag), Value::Map(Vec::new())),
            ));
        }
        let for_one = [&self.upstream, &self.intercept, &self.probes]
            .iter()
            .any(|list| !list.is_empty());
        if upstreams.len() > 1 && (for_one || self.listen.is_some()) {
            return Err(Fault::new(
                "--upstream, --intercept, --listen and --probe need a file with one upstream",
            )
            .help("this file has several; set the key in the file instead"));
        }
        upstreams
            .iter_mut()
            .try_for_each(|(_, upstream)| self.apply_to_upstream(upstream))?;
        if let (Some(url), [(_, upstream)]) = (&self.fallback_url, &mut upstreams[..])
            && !entries(upstream)?
                .iter()
                .any(|(key, _)| matches!(key.text(), Some("url" | "intercept")))
        {
            *entry(upstream, "--env", "url")? = text("--env", url);
        }

        if let Some(address) = &self.listen {
            let owner = match upstreams.first_mut() {
                Some((_, upstream)) if self.intercept.is_empty() => upstream,
                _ => entry(root, "--listen", "forward_proxy")?,
            };
            set_listen(owner, "--listen", address)?;
        }
        Ok(())
    }

    fn apply_to_upstream(&self, upstream: &mut Node) -> Result<(), Fault> {
        for (flag, key, values) in [
            ("--upstream", "url", &self.upstream),
            ("--intercept", "intercept", &self.intercept),
        ] {
            if !values.is_empty() {
                entry(upstream, flag, key)?.value =
                    Value::List(values.iter().map(|value| text(flag, value)).collect());
            }
        }
        if let Some(deadline) = &self.deadline {
            *entry(upstream, "--deadline", "deadline")? = text("--deadline", deadline);
        }
        for name in self.presets.iter().flat_map(|names| names.split(',')) {
            push(
                entry(upstream, "--preset", "presets")?,
                text("--preset", name),
            );
        }
        for regex in &self.retry_on {
            let retry = entry(upstream, "--retry-on", "retry")?;
            push(
                entry(retry, "--retry-on", "transient_errors")?,
                text("--retry-on", regex),
            );
        }
        for path in &self.probes {
            let probe = Value::Map(vec![(text("--probe", "path"), text("--probe", path))]);
            let readiness = entry(upstream, "--probe", "readiness")?;
            push(
                entry(readiness, "--probe", "probes")?,
                Node::new(Origin::Flag("--probe"), probe),
            );
        }
        Ok(())
    }
}

/// The flag also outranks a `none` in the file.
fn set_listen(owner: &mut Node, flag: &'static str, address: &str) -> Result<(), Fault> {
    if owner.text().is_some() {
        owner.value = Value::Map(Vec::new());
    }
    *entry(owner, flag, "listen")? = text(flag, address);
    Ok(())
}

fn text(flag: &'static str, text: &str) -> Node {
    Node::new(Origin::Flag(flag), Value::Text(text.to_owned()))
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

/// The value under `key`, made empty if it was absent.
fn entry<'a>(node: &'a mut Node, flag: &'static str, key: &str) -> Result<&'a mut Node, Fault> {
    let entries = entries(node)?;
    let index = entries
        .iter()
        .position(|(name, _)| name.text() == Some(key))
        .unwrap_or_else(|| {
            entries.push((
                text(flag, key),
                Node::new(Origin::Flag(flag), Value::Null(String::new())),
            ));
            entries.len() - 1
        });
    Ok(&mut entries[index].1)
}

fn push(list: &mut Node, item: Node) {
    match &mut list.value {
        Value::List(items) => items.push(item),
        Value::Null(_) => list.value = Value::List(vec![item]),
        _ => list.value = Value::List(vec![list.clone(), item]),
    }
}
