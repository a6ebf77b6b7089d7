//! Settings from environment variables, which are laid over those of the config file.
//!
//! A variable's name is `MINKE_` and the setting's path, with `__` after each section, as in
//! `MINKE_CLUSTER__ROOT`. No setting is listed here, so a new one needs no code: a value is a
//! string if its setting takes one, and otherwise TOML.

use std::collections::BTreeMap;
use std::ffi::OsString;

use toml::{Table, Value};

use super::{Config, fault_of_part};
use crate::model::{Error, Result};

const PREFIX: &str = "MINKE_";

/// The variables of the client commands, which may share a server's environment, and the one by
/// which the project's scripts find their load driver.
const OF_OTHER_PROGRAMS: [&str; 7] = [
    "MINKE_HISTORY",
    "MINKE_TLS_AUTHORITY",
    "MINKE_TLS_CERTIFICATE",
    "MINKE_TLS_KEY",
    "MINKE_TOKEN",
    "MINKE_TOKEN_FILE",
    "MINKE_DRIVER",
];

/// The variables that are settings, in order of name.
pub(super) struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn among(environment: impl IntoIterator<Item = (OsString, OsString)>) -> Result<Self> {
        let mut found = BTreeMap::new();
        for (name, value) in environment {
            let name = name.to_string_lossy().into_owned();
            if name.starts_with(PREFIX) {
                found.insert(name, value);
            }
        }
        let services: Vec<_> =
            found.keys().filter_map(|it| it.strip_suffix("_SERVICE_HOST")).collect();
        let settings = found.iter().filter(|(name, value)| {
            // For a client this is a switch, and for a server the whole section.
            let is_switch = *name == "MINKE_TLS" && !value.to_string_lossy().starts_with('{');
            !(is_switch
                || OF_OTHER_PROGRAMS.contains(&name.as_str())
                || name.starts_with("MINKE_TEST_")
                || services.iter().any(|service| describes_service(name, service)))
        });
        let as_text = |(name, value): (&String, &OsString)| match value.to_str() {
            Some(text) => Ok((name.clone(), text.to_owned())),
            None => Err(Error::Invalid(format!("{name}: its value is not UTF-8"))),
        };
        settings.map(as_text).collect::<Result<_>>().map(Self)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A section's variable sorts before those of its settings, so they override it.
    pub fn apply(&self, settings: &mut Table) -> Result<()> {
        for (name, text) in &self.0 {
            let setting = parse(&name[PREFIX.len()..], text).map_err(|cause| {
                // The value may be a credential.
                let cause = cause.replace(&format!(" {text:?}"), "");
                Error::Invalid(format!("{name}: {cause}"))
            })?;
            merge(settings, setting);
        }
        Ok(())
    }
}

/// Whether Kubernetes sets this variable in every pod, for a Service whose variables begin so.
fn describes_service(name: &str, service: &str) -> bool {
    name.strip_prefix(service).is_some_and(|rest| {
        let port = rest.strip_prefix("_PORT_");
        matches!(rest, "_SERVICE_HOST" | "_PORT")
            || rest.starts_with("_SERVICE_PORT")
            || port.is_some_and(|port| port.starts_with(|it: char| it.is_ascii_digit()))
    })
}

/// The config file that would have only this setting.
fn parse(path: &str, text: &str) -> Result<Table, String> {
    // The names of Hadoop's options are sensitive to case, so one with small letters is kept.
    let key =
        |it: &str| if it.contains(char::is_lowercase) { it.into() } else { it.to_lowercase() };
    let check = |value: Value| {
        let mut keys = path.rsplit("__").map(key);
        let innermost = Table::from_iter([(keys.next().unwrap_or_default(), value)]);
        let file = keys.fold(innermost, |inner, key| Table::from_iter([(key, inner.into())]));
        let fault = fault_of_part(file.clone().try_into::<Config>());
        fault.map_or(Ok(file), |error| Err(error.message().to_owned()))
    };
    match (check(text.into()), text.parse()) {
        (Err(_), Ok(value)) => check(value),
        (as_string, _) => as_string,
    }
}

fn merge(settings: &mut Table, overrides: Table) {
    for (key, value) in overrides {
        match (settings.get_mut(&key), value) {
            (Some(Value::Table(section)), Value::Table(overrides)) => merge(section, overrides),
            (_, value) => drop(settings.insert(key, value)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Config> {
        let path = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&path, file).unwrap();
        Config::load(Some(path.path()), variables.iter().map(|it| (it.0.into(), it.1.into())))
    }

    /// One variable for each setting, with strings bare and anything else in TOML.
    fn flatten(prefix: &str, table: &Table) -> Vec<(String, String)> {
        fn show(value: &Value) -> String {
            let list = |items: Vec<String>| items.join(", ");
            match value {
                Value::String(text) => format!("{text:?}"),
                Value::Integer(number) => number.to_string(),
                Value::Float(number) => number.to_string(),
                Value::Boolean(flag) => flag.to_string(),
                Value::Datetime(time) => time.to_string(),
                Value::Array(items) => format!("[{}]", list(items.iter().map(show).collect())),
                Value::Table(table) => {
                    let pairs = table.iter().map(|(key, it)| format!("{key} = {}", show(it)));
                    format!("{{ {} }}", list(pairs.collect()))
                }
            }
        }
        let variables = table.iter().flat_map(|(key, value)| {
            let name = format!("{prefix}{}", key.to_uppercase());
            match value {
                Value::Table(section) => flatten(&format!("{name}__"), section),
                Value::String(text) => vec![(name, text.clone())],
                other => vec![(name, show(other))],
            }
        });
        variables.collect()
    }

    #[test]
    fn every_setting_of_the_example_files_can_come_from_the_environment() {
        for name in ["cluster", "coprocessors", "secure", "standalone"] {
            let path = format!("{}/config/{name}.toml", env!("CARGO_MANIFEST_DIR"));
            let text = std::fs::read_to_string(&path).unwrap();
            let variables = flatten(PREFIX, &text.parse().unwrap());
            let variables = variables.into_iter().map(|it| (it.0.into(), it.1.into()));
            let expected = Config::from_file(path.as_ref()).unwrap();
            assert_eq!(Config::load(None, variables), Ok(expected), "{name}");
        }
    }

    #[test]
    fn variables_override_and_complete_the_file() {
        let file = r#"
            memory = "2 GiB"
            tls.certificate = "node.pem"
            [cluster]
            zookeeper = "zk:2181"
            storage = { user = "file", "dfs.blocksize" = "1m" }"#;
        let variables = [
            ("MINKE_MEMORY", "4294967296"),
            ("MINKE_SPLIT_LOAD", "7"),
            ("MINKE_TLS__KEY", "2027"),
            ("MINKE_HBASE", "{}"),
            ("MINKE_CLUSTER__ROOT", "hdfs://main/minke"),
            ("MINKE_CLUSTER__STORAGE", r#"{ user = "table", "dfs.rpc-address" = "nn:8020" }"#),
            ("MINKE_CLUSTER__STORAGE__USER", "true"),
            ("MINKE_CLUSTER__STORAGE__DFS.REPLICATION", "2"),
            ("MINKE_CLUSTER__STORAGE__dfs.ha.namenodes.Main", "a,b"),
        ];
        let expected = r#"
            memory = "4 GiB"
            split_load = 7
            tls = { certificate = "node.pem", key = "2027" }
            [hbase]
            [cluster]
            zookeeper = "zk:2181"
            root = "hdfs://main/minke"
            [cluster.storage]
            user = "true"
            "dfs.blocksize" = "1m"
            "dfs.rpc-address" = "nn:8020"
            "dfs.replication" = "2"
            "dfs.ha.namenodes.Main" = "a,b""#;
        assert_eq!(load(file, &variables), Ok(load(expected, &[]).unwrap()));
    }

    #[test]
    fn a_bad_variable_is_named_and_its_value_is_not_shown() {
        for (name, value, cause) in [
            ("MINKE_MEMROY", "1 GiB", "MINKE_MEMROY: unknown field `memroy`"),
            ("MINKE_CLUSTER_ROOT", "/x", "MINKE_CLUSTER_ROOT: unknown field `cluster_root`"),
            ("MINKE_PORT", "7440", "MINKE_PORT: unknown field `port`"),
            ("MINKE_", "x", "MINKE_: unknown field ``"),
            ("MINKE_METRICS", "yes", "MINKE_METRICS: invalid type: string, expected a boolean"),
            ("MINKE_CLUSTER__STORAGE", "{ key = \"hush", "STORAGE: invalid type: string, expected"),
            ("MINKE_TLS", "{ key = 'k' }", "environment: missing field `certificate` in `tls`"),
            ("MINKE_CACHE_SHARE", "40", "environment: cache_share must be from 0 to 0.7"),
        ] {
            let error = load("", &[(name, value)]).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hush"), "{error}");
        }
    }

    #[test]
    fn the_variables_of_kubernetes_and_of_clients_are_no_settings() {
        let names = [
            "MINKE_SERVICE_HOST",
            "MINKE_SERVICE_PORT",
            "MINKE_SERVICE_PORT_HTTP",
            "MINKE_PORT",
            "MINKE_PORT_7440_TCP_ADDR",
            "MINKE_HBASE_SERVICE_HOST",
            "MINKE_HBASE_PORT_9090_TCP",
            "MINKE_TLS",
            "MINKE_TLS_KEY",
            "MINKE_TOKEN",
            "MINKE",
        ];
        assert_eq!(load("", &names.map(|name| (name, "1"))), Ok(Config::default()));
    }
}
