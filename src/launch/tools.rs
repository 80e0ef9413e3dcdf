//! Where each tool finds the certificates that it trusts, and how it is given others.

use std::path::PathBuf;

use super::environment::inherited;
use super::setting::{ANY_FILE, GLOBAL, Setting, expand, read};

pub struct Tool {
    /// The first that is set counts. abide sets them all.
    pub variables: &'static [&'static str],
    pub delivery: Delivery,
    /// Whether a CA file of the user's is trusted beside the tool's default roots, and not in their place.
    pub adds: bool,
    /// Whether `SSL_CERT_FILE` takes the place of the tool's default roots.
    pub obeys_ssl_cert_file: bool,
    /// Without a CA file of its own, it needs the roots that the tools of these variables were given.
    pub inherits: &'static [&'static str],
    /// Where else the user may have named a CA file. The variable outranks this, and so would hide it.
    pub setting: Option<Setting>,
}

pub enum Delivery {
    /// The variable names the bundle.
    Bundle,
    /// The variable names a configuration file. abide writes a copy of the user's, and adds lines to it.
    Config {
        /// What the tool reads without the variable.
        default: Option<&'static str>,
        /// `{}` is the bundle.
        lines: &'static str,
    },
}

const PLAIN: Tool = Tool {
    variables: &[],
    delivery: Delivery::Bundle,
    adds: false,
    obeys_ssl_cert_file: false,
    inherits: &[],
    setting: None,
};

pub const TOOLS: &[Tool] = &[
    // OpenSSL, Go, Ruby, Python's ssl, httpx, uv and rustls.
    Tool {
        variables: &["SSL_CERT_FILE"],
        obeys_ssl_cert_file: true,
        ..PLAIN
    },
    Tool {
        variables: &["CURL_CA_BUNDLE"],
        obeys_ssl_cert_file: true,
        setting: Some(Setting {
            files: &["$CURL_HOME/.curlrc", "~/.curlrc"],
            regex: r"^\s*(?:--)?cacert[\s=:]+(.+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    // requests puts this variable ahead of what pip and conda tell it.
    Tool {
        variables: &["REQUESTS_CA_BUNDLE"],
        inherits: &["CURL_CA_BUNDLE", "PIP_CERT", "CONDA_SSL_VERIFY"],
        ..PLAIN
    },
    Tool {
        variables: &["PIP_CERT"],
        inherits: &["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
        setting: Some(Setting {
            files: &[
                "$PIP_CONFIG_FILE",
                "$VIRTUAL_ENV/pip.conf",
                "$XDG_CONFIG_HOME/pip/pip.conf",
                "~/.config/pip/pip.conf",
                "~/.pip/pip.conf",
                "/etc/pip.conf",
            ],
            regex: r"^cert\s*[=:](.+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        variables: &["CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY"],
        inherits: &["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"],
        setting: Some(Setting {
            files: &[
                "$MAMBARC",
                "$CONDARC",
                "$CONDA_PREFIX/.condarc",
                "~/.mambarc",
                "~/.condarc",
                "~/.conda/.condarc",
                "~/.config/conda/.condarc",
                "$MAMBA_ROOT_PREFIX/.condarc",
                "/etc/conda/.condarc",
            ],
            regex: r"^ssl_verify\s*:([^#]+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        variables: &["AWS_CA_BUNDLE"],
        inherits: &["REQUESTS_CA_BUNDLE"],
        setting: Some(Setting {
            files: &["$AWS_CONFIG_FILE", "~/.aws/config"],
            regex: r"^\s*ca_bundle\s*=(.+)",
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        variables: &["CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"],
        inherits: &["REQUESTS_CA_BUNDLE"],
        setting: Some(Setting {
            files: &[
                "$CLOUDSDK_CONFIG/configurations",
                "~/.config/gcloud/configurations",
            ],
            regex: r"^\s*custom_ca_certs_file\s*=(.+)",
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        variables: &["GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"],
        ..PLAIN
    },
    Tool {
        variables: &["NIX_SSL_CERT_FILE"],
        obeys_ssl_cert_file: true,
        ..PLAIN
    },
    Tool {
        variables: &["HTTPLIB2_CA_CERTS"],
        ..PLAIN
    },
    Tool {
        variables: &["NODE_EXTRA_CA_CERTS"],
        adds: true,
        ..PLAIN
    },
    Tool {
        variables: &["npm_config_cafile", "NPM_CONFIG_CAFILE"],
        inherits: &["NODE_EXTRA_CA_CERTS"],
        setting: Some(Setting {
            files: &[
                ".npmrc",
                "$NPM_CONFIG_USERCONFIG",
                "$npm_config_userconfig",
                "~/.npmrc",
                "$NPM_CONFIG_GLOBALCONFIG",
                "/usr/local/etc/npmrc",
                "/usr/etc/npmrc",
                "/etc/npmrc",
            ],
            regex: r"^\s*cafile\s*=(.+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        variables: &["DENO_CERT"],
        adds: true,
        ..PLAIN
    },
    Tool {
        variables: &["GIT_SSL_CAINFO"],
        setting: Some(Setting {
            files: &[
                ".git/config",
                "$GIT_CONFIG_GLOBAL",
                "~/.gitconfig",
                "$XDG_CONFIG_HOME/git/config",
                "~/.config/git/config",
                "/etc/gitconfig",
            ],
            regex: r"^\s*(?i:sslCAInfo)\s*=([^#;]+)",
            scoped: Some(r#"^\s*(?i:\[http\s+"|\[includeIf|repositoryformatversion)"#),
            include: Some(r"^\s*path\s*=([^#;]+)"),
        }),
        ..PLAIN
    },
    Tool {
        variables: &["CARGO_HTTP_CAINFO"],
        setting: Some(Setting {
            files: &[
                ".cargo/config.toml",
                "$CARGO_HOME/config.toml",
                "~/.cargo/config.toml",
            ],
            regex: r"^\s*(?:http\.)?cainfo\s*=([^#]+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    Tool {
        variables: &["WGETRC"],
        delivery: Delivery::Config {
            default: Some("~/.wgetrc"),
            lines: "ca_certificate = {}\n",
        },
        adds: true,
        setting: Some(Setting {
            files: &["$WGETRC", "~/.wgetrc", "/etc/wgetrc"],
            regex: r"^\s*ca[-_]?certificate\s*=(.+)",
            ..GLOBAL
        }),
        ..PLAIN
    },
    // apt reads this file before those in /etc. What is set for one binary outranks them all the same.
    Tool {
        variables: &["APT_CONFIG"],
        delivery: Delivery::Config {
            default: None,
            lines: "Acquire::https::CaInfo \"{}\";\n\
                    Binary::apt::Acquire::https::CaInfo \"{}\";\n\
                    Binary::apt-get::Acquire::https::CaInfo \"{}\";\n",
        },
        setting: Some(Setting {
            files: &["$APT_CONFIG", "/etc/apt/apt.conf", "/etc/apt/apt.conf.d"],
            regex: r#"^[^/#]*(?i:CaInfo)\s+"([^"]+)""#,
            scoped: ANY_FILE,
            ..GLOBAL
        }),
        ..PLAIN
    },
];

/// The CA files that the user has named for one tool.
#[derive(Default)]
pub struct Choice {
    pub files: Vec<PathBuf>,
    /// Whether the tool trusts nothing else.
    pub exclusive: bool,
    /// The user has switched verification off, and a bundle would switch it on.
    pub insecure: bool,
}

impl Tool {
    pub fn users_choice(&self) -> Choice {
        let mut values = Vec::new();
        let mut exclusive = !self.adds;
        if let Delivery::Bundle = self.delivery {
            values.extend(self.variables.iter().copied().find_map(inherited));
        }
        if let Some(setting) = self.setting.as_ref().filter(|_| values.is_empty()) {
            for (value, is_exclusive) in setting.values() {
                values.push(value);
                exclusive &= is_exclusive;
            }
        }
        let is_off = |value: &String| {
            ["false", "no", "off", "0", "<false>"].contains(&&*value.to_lowercase())
        };
        let paths = values.iter().filter_map(|value| expand(value));
        Choice {
            files: paths.collect(),
            exclusive,
            insecure: values.iter().any(is_off),
        }
    }

    /// The content of the configuration file that the tool would read without abide.
    pub fn users_config(&self, default: Option<&str>) -> Vec<u8> {
        let named = inherited(self.variables[0]).map(PathBuf::from);
        let path = named.or_else(|| expand(default?));
        path.and_then(|path| read(&path)).unwrap_or_default()
    }
}

/// Whether abide already leads some tool to the run's CA through this variable.
pub fn is_ca_variable(name: &str) -> bool {
    TOOLS.iter().any(|tool| tool.variables.contains(&name))
}

#[test]
fn the_table_is_consistent() {
    use super::setting::compile;
    for tool in TOOLS {
        assert!(tool.inherits.iter().all(|name| is_ca_variable(name)));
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
