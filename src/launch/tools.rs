//! Where each tool finds the certificates that it trusts, and how it is given others.

use super::environment::inherited;
use super::setting::{ANY_FILE, GLOBAL, Setting};
use super::trust::delivery::{self, CURLRC, Delivery};

pub struct Tool {
    pub name: &'static str,
    /// The variables that name a CA file. The first that is set counts.
    pub variables: &'static [&'static str],
    pub delivery: Delivery,
    /// Whether a CA file of the user's is trusted beside the tool's default roots, and not in their place.
    pub adds: bool,
    /// Whether `SSL_CERT_FILE` takes the place of the tool's default roots.
    pub obeys_ssl_cert_file: bool,
    /// Whether it trusts the system's folder of CAs whatever file it is given, as libcurl does where there is one.
    pub keeps_system_folder: bool,
    /// Without a variable of its own, it needs the roots that these other tools were given.
    pub inherits: &'static [&'static str],
    /// Where else the user may have named a CA file, which what abide gives the tool would hide.
    pub setting: Option<Setting>,
    /// Whether that setting outranks the variables.
    pub setting_wins: bool,
}

const PLAIN: Tool = Tool {
    name: "",
    variables: &[],
    delivery: delivery::by_variable,
    adds: false,
    obeys_ssl_cert_file: false,
    keeps_system_folder: false,
    inherits: &[],
    setting: None,
    setting_wins: false,
};

pub const TOOLS: &[Tool] = &[
    // OpenSSL, Go, Ruby, Python's ssl, httpx, uv and rustls.
    Tool {
        name: "OpenSSL",
        variables: &["SSL_CERT_FILE"],
        // The file is one source of the default roots, and leaves `SSL_CERT_DIR` in use.
        adds: true,
        obeys_ssl_cert_file: true,
        ..PLAIN
    },
    Tool {
        name: "curl",
        variables: &["CURL_CA_BUNDLE"],
        delivery: delivery::to_curl,
        obeys_ssl_cert_file: true,
        keeps_system_folder: true,
        setting: Some(Setting {
            files: CURLRC,
            regex: r"^\s*(?:--)?ca(?:cert|path)[\s=:]+(.+)",
            scoped: Some(r"^\s*(?:--)?capath"),
            include: Some(r"^\s*(?:--config|config|-K)[\s=:]+(.+)"),
            ..GLOBAL
        }),
        setting_wins: true,
        ..PLAIN
    },
    // requests puts this variable ahead of what pip and conda tell it.
    Tool {
        name: "requests",
        variables: &["REQUESTS_CA_BUNDLE"],
        inherits: &["curl", "pip", "conda"],
        ..PLAIN
    },
    Tool {
        name: "pip",
        variables: &["PIP_CERT"],
        inherits: &["requests", "curl"],
        setting: Some(Setting {
            files: &[
                "$PIP_CONFIG_FILE",
                "$VIRTUAL_ENV/pip.conf",
                "@pip/pip.conf",
                "~/Library/Application Support/pip/pip.conf",
                "$XDG_CONFIG_HOME/pip/pip.conf|~/.config/pip/pip.conf",
                "~/.pip/pip.conf",
                "/etc/pip.conf",
                "/etc/xdg/pip/pip.conf",
            ],
            regex: r"^\s*cert\s*[=:](.+)",
            scoped: Some(r"^\s*\[(?:install|download|index|wheel|list)\]"),
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "conda",
        variables: &["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"],
        inherits: &["requests", "curl"],
        setting: Some(Setting {
            files: &[
                "$MAMBARC",
                "$CONDARC",
                "$CONDA_PREFIX/condarc.d",
                "$CONDA_PREFIX/condarc",
                "$CONDA_PREFIX/.condarc",
                "~/.mambarc",
                "~/.condarc",
                "~/.conda/condarc.d",
                "~/.conda/condarc",
                "~/.conda/.condarc",
                "~/.config/conda/condarc",
                "~/.config/conda/.condarc",
                "$XDG_CONFIG_HOME/conda/condarc",
                "$XDG_CONFIG_HOME/conda/.condarc",
                "$MAMBA_ROOT_PREFIX/.condarc",
                "@conda/condarc.d",
                "@conda/.condarc",
                "/etc/conda/condarc.d",
                "/etc/conda/condarc",
                "/etc/conda/.condarc",
            ],
            regex: r"^(?:ssl_verify|verify_ssl)\s*:([^#]+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "AWS",
        variables: &["AWS_CA_BUNDLE"],
        inherits: &["requests"],
        setting: Some(Setting {
            files: &[
                "$AWS_CONFIG_FILE|~/.aws/config",
                "$AWS_SHARED_CREDENTIALS_FILE|~/.aws/credentials",
            ],
            regex: r"^\s*ca_bundle\s*=(.+)",
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "gcloud",
        variables: &["CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"],
        inherits: &["requests"],
        setting: Some(Setting {
            files: &["$CLOUDSDK_CONFIG/configurations|~/.config/gcloud/configurations"],
            regex: r"^\s*custom_ca_certs_file\s*=(.+)",
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "gRPC",
        variables: &["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"],
        ..PLAIN
    },
    Tool {
        name: "Nix",
        variables: &["NIX_SSL_CERT_FILE"],
        obeys_ssl_cert_file: true,
        ..PLAIN
    },
    Tool {
        name: "httplib2",
        variables: &["HTTPLIB2_CA_CERTS"],
        ..PLAIN
    },
    Tool {
        name: "Node",
        variables: &["NODE_EXTRA_CA_CERTS"],
        adds: true,
        ..PLAIN
    },
    Tool {
        name: "npm",
        variables: &["npm_config_cafile", "NPM_CONFIG_CAFILE"],
        delivery: delivery::to_npm,
        inherits: &["Node"],
        setting: Some(Setting {
            files: &[
                ".npmrc",
                "$NPM_CONFIG_USERCONFIG|$npm_config_userconfig|~/.npmrc",
                "$NPM_CONFIG_GLOBALCONFIG|@node/etc/npmrc",
                "$NPM_CONFIG_GLOBALCONFIG|/etc/npmrc",
            ],
            regex: r"^\s*(?:cafile|ca|ca\[\])\s*=(.+)",
            scoped: Some(r"^\s*ca\["),
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "Deno",
        variables: &["DENO_CERT"],
        adds: true,
        ..PLAIN
    },
    Tool {
        name: "git",
        variables: &["GIT_SSL_CAINFO"],
        delivery: delivery::to_git,
        keeps_system_folder: true,
        setting: Some(Setting {
            files: &[
                ".git/config",
                "$GIT_CONFIG_GLOBAL|~/.gitconfig",
                "$XDG_CONFIG_HOME/git/config|~/.config/git/config",
                "$GIT_CONFIG_SYSTEM|@git/etc/gitconfig",
                "$GIT_CONFIG_SYSTEM|/etc/gitconfig",
            ],
            regex: r"^\s*(?i:sslCA(?:Info|Path))\s*=([^#;]+)",
            scoped: Some(r#"^\s*(?i:\[http\s+"|\[includeIf|repositoryformatversion|sslCAPath)"#),
            include: Some(r"^\s*path\s*=([^#;]+)"),
            overrides: gits_variables,
        }),
        ..PLAIN
    },
    Tool {
        name: "cargo",
        variables: &["CARGO_HTTP_CAINFO"],
        setting: Some(Setting {
            files: &[
                ".cargo/config.toml",
                ".cargo/config",
                "$CARGO_HOME/config.toml|~/.cargo/config.toml",
                "$CARGO_HOME/config|~/.cargo/config",
            ],
            regex: r"^\s*(?:http\.)?cainfo\s*=([^#]+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "wget",
        delivery: delivery::to_wget,
        adds: true,
        setting: Some(Setting {
            files: &[
                "$WGETRC|~/.wgetrc",
                "$SYSTEM_WGETRC|@wget/etc/wgetrc",
                "/etc/wgetrc",
            ],
            regex: r"^\s*(?i:ca[-_]?(?:certificate|directory))\s*=(.+)",
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        name: "apt",
        delivery: delivery::to_apt,
        setting: Some(Setting {
            files: &["$APT_CONFIG", "/etc/apt/apt.conf", "/etc/apt/apt.conf.d"],
            regex: r#"^[^/#]*(?i:CaInfo)\s+"([^"]+)""#,
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
];

/// What the user has told one tool to trust.
pub struct Choice {
    /// Each is the path of a file or a folder, or is PEM itself.
    pub sources: Vec<String>,
    /// Whether the tool trusts nothing else.
    pub exclusive: bool,
    /// The user has switched verification off, and a bundle would switch it on.
    pub insecure: bool,
}

impl Tool {
    pub fn variable(&self) -> Option<String> {
        self.variables.iter().copied().find_map(inherited)
    }

    pub fn users_choice(&self) -> Choice {
        let variable = self.variable().map(|value| (value, true));
        let setting = self
            .setting
            .as_ref()
            .filter(|_| self.setting_wins || variable.is_none());
        let mut values = setting.map(Setting::values).unwrap_or_default();
        if values.is_empty() {
            values.extend(variable);
        }
        let is_one_of = |words: &[&str], value: &str| words.contains(&&*value.to_lowercase());
        let defaults = [
            "",
            "true",
            "yes",
            "on",
            "1",
            "null",
            "truststore",
            "<system>",
        ];
        values.retain(|(value, _)| !is_one_of(&defaults, value));
        let off = ["false", "no", "off", "0", "<false>"];
        Choice {
            insecure: values.iter().any(|(value, _)| is_one_of(&off, value)),
            exclusive: !self.adds && !values.is_empty() && values.iter().all(|(_, alone)| *alone),
            sources: values.into_iter().map(|(value, _)| value).collect(),
        }
    }
}

/// The CAs in `GIT_SSL_CAPATH`, and in the pairs of variables that `GIT_CONFIG_COUNT` counts.
fn gits_variables() -> Vec<String> {
    let count = inherited("GIT_CONFIG_COUNT").and_then(|count| count.parse::<u16>().ok());
    let value = |index| {
        let key = inherited(&format!("GIT_CONFIG_KEY_{index}"))?.to_lowercase();
        let is_ca = key.ends_with(".sslcainfo") || key.ends_with(".sslcapath");
        inherited(&format!("GIT_CONFIG_VALUE_{index}")).filter(|_| is_ca)
    };
    let pairs = (0..count.unwrap_or(0)).filter_map(value);
    pairs.chain(inherited("GIT_SSL_CAPATH")).collect()
}

/// Whether abide already leads some tool to the run's CA through this variable.
pub fn is_ca_variable(name: &str) -> bool {
    name == "GIT_SSL_CAPATH" || TOOLS.iter().any(|tool| tool.variables.contains(&name))
}

#[test]
fn the_table_is_consistent() {
    use super::setting::compile;
    for tool in TOOLS {
        assert!(
            tool.inherits
                .iter()
                .all(|name| TOOLS.iter().any(|other| other.name == *name))
        );
        if let Some(setting) = &tool.setting {
            for regex in setting.include.into_iter().chain([setting.regex]) {
                assert_eq!(compile(regex).captures_len(), 2);
            }
            assert_eq!(
                compile(setting.scoped.unwrap_or_default()).captures_len(),
                1
            );
        }
    }
}
