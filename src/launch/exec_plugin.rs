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
/// In which the client describes the cluster to the plugin.
const EXEC_INFO: &str = "KUBERNETES_EXEC_INFO";

/// What abide needs to know when it runs as a plugin.
#[derive(Serialize, Deserialize)]
pub struct Wrapper {
    pub control: String,
    pub user: String,
    /// The real cluster behind each listener's URL.
    pub clusters: Map<String, Value>,
}

impl Wrapper {
    /// Rewrites the `exec` of a user.
    pub fn install(&self, exec: &mut Map<String, Value>) -> io::Result<()> {
        let mut take_list = |key: &str| match exec.remove(key) {
            Some(Value::Array(items)) => items,
            _ => Vec::new(),
        };
        let arguments = take_list("args");
        let mut variables = take_list("env");
        variables.push(json!({"name": VARIABLE, "value": serde_json::to_string(self)?}));
        let abide = serde_json::to_value(std::env::current_exe()?)?;
        let plugin = exec.insert("command".into(), abide).unwrap_or_default();
        let arguments = [vec![EXEC_PLUGIN.into(), plugin], arguments].concat();
        exec.insert("args".into(), arguments.into());
        exec.insert("env".into(), variables.into());
        Ok(())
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
