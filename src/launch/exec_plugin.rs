//! Stands between a Kubernetes client and its exec plugin.
//!
//! A plugin may issue a client certificate, which only abide can then present to the cluster. So the private
//! kubeconfig names abide as the plugin. abide runs the real one, and hands any certificate to the proxy before the
//! client sees it.

use std::ffi::OsString;
use std::io;
use std::process::{Command, Output, Stdio};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::control::{ControlAddress, Request};
use super::environment::inherited;

/// The argument that makes abide run a plugin. The plugin's own command line follows.
pub const EXEC_PLUGIN: &str = "--exec-plugin";
/// Holds a `Wrapper`, as JSON.
const VARIABLE: &str = "ABIDE_EXEC_PLUGIN";
/// The variable in which the client describes the cluster to the plugin.
const EXEC_INFO: &str = "KUBERNETES_EXEC_INFO";

/// What abide needs to know when it runs as a plugin.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Wrapper {
    pub control: String,
    pub user: String,
    /// The `command` that abide took the place of.
    pub command: Value,
    /// The real cluster behind each listener's URL.
    pub clusters: Map<String, Value>,
}

impl Wrapper {
    /// Rewrites the `exec` of a user. It stays as it is if abide cannot name itself.
    pub fn install(&self, user: &str, exec: &mut Map<String, Value>) {
        let Some(abide) = own_path() else { return };
        let own = Self {
            user: user.to_owned(),
            command: exec.insert("command".into(), abide).unwrap_or_default(),
            ..self.clone()
        };
        list(exec, "env").push(json!({"name": VARIABLE, "value": json!(own).to_string()}));
        list(exec, "args").splice(..0, [EXEC_PLUGIN.into(), own.command]);
    }

    /// Takes out whatever is left of `install`. `kubectl config set-credentials` may have replaced any part.
    pub fn uninstall(exec: &mut Map<String, Value>) {
        let mut variables = list(exec, "env").extract_if(.., |entry| entry["name"] == VARIABLE);
        let own = variables
            .next()
            .and_then(|entry| serde_json::from_str::<Self>(entry["value"].as_str()?).ok());
        drop(variables);
        let mut command = own.map(|own| own.command);
        let arguments = list(exec, "args");
        if arguments.len() >= 2 && arguments[0] == EXEC_PLUGIN {
            command = arguments.drain(..2).next_back();
        }
        if let Some(command) = command.filter(|_| exec.get("command") == own_path().as_ref()) {
            exec.insert("command".into(), command);
        }
    }

    /// The client describes the listener. A plugin that is told of the cluster needs the real one.
    fn real_exec_info(&self) -> Option<String> {
        let mut info: Value = serde_json::from_str(&inherited(EXEC_INFO)?).ok()?;
        let cluster = info.pointer_mut("/spec/cluster")?.as_object_mut()?;
        let real = self.clusters.get(cluster.get("server")?.as_str()?)?;
        cluster.remove("certificate-authority-data");
        cluster.extend(real.as_object()?.clone());
        Some(info.to_string())
    }
}

fn own_path() -> Option<Value> {
    Some(std::env::current_exe().ok()?.to_str()?.into())
}

/// The list under `key`, which is made if it is missing or null.
fn list<'a>(exec: &'a mut Map<String, Value>, key: &str) -> &'a mut Vec<Value> {
    let value = exec.entry(key).or_insert(Value::Null);
    if !value.is_array() {
        *value = json!([]);
    }
    value.as_array_mut().expect("it has just been made a list")
}

/// Runs the plugin with this process's stdin and stderr, and returns what it printed.
pub async fn run(command_line: &[OsString]) -> io::Result<Output> {
    let wrapper: Wrapper = serde_json::from_str(&inherited(VARIABLE).unwrap_or_default())?;
    let (program, arguments) = command_line
        .split_first()
        .ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .env_remove(VARIABLE)
        .stdin(Stdio::inherit())
        .stderr(Stdio::inherit());
    if let Some(info) = wrapper.real_exec_info() {
        command.env(EXEC_INFO, info);
    }
    let output = command
        .output()
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}", program.display())))?;

    let credential: Value = serde_yaml::from_slice(&output.stdout).unwrap_or_default();
    let field = |name: &str| {
        let text = credential["status"][name].as_str();
        text.filter(|text| !text.is_empty()).map(str::to_owned)
    };
    if let Some((cert, key)) = field("clientCertificateData").zip(field("clientKeyData")) {
        let control = wrapper.control.parse::<ControlAddress>();
        let control = control.map_err(|()| io::ErrorKind::InvalidInput)?;
        let user = wrapper.user;
        let reply: Result<(), String> = control
            .call(&Request::Credential { user, cert, key })
            .await?;
        reply.map_err(io::Error::other)?;
    }
    Ok(output)
}
