//! Where and how to connect: from a URL, then the environment, then the password file, as in libpq.
//!
//! No error quotes the URL, since a password with an unescaped character spills into other parts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;

use crate::transfer::import::typed::percent_decoded;

const SCHEMES: [&str; 3] = ["postgresql://", "postgres://", "jdbc:postgresql://"];
const DEFAULT_PORT: &str = "5432";
const ESCAPE_ADVICE: &str =
    "in a name or password, write @ as %40, / as %2F, ? as %3F and & as %26";

/// Each parameter, and the variable that stands in for it.
const PARAMETERS: [(&str, &str); 16] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Security {
    Disable,
    Prefer,
    Require,
    VerifyAuthority,
    VerifyFull,
}

#[derive(Default)]
pub struct Settings(BTreeMap<&'static str, String>);

impl Settings {
    pub fn read(url: &str) -> Result<Self> {
        // To ignore a service would be to connect to some other database.
        ensure!(variable("PGSERVICE").is_none(), "PGSERVICE is not supported; give a URL");
        let mut settings = Self::parse(url)?;
        for (name, stand_in) in PARAMETERS {
            settings.set_default(name, variable(stand_in));
        }
        let socket = ["/var/run/postgresql", "/tmp"].into_iter().find(|it| Path::new(it).is_dir());
        settings.set_default("host", settings.get("hostaddr").or(socket).map(Into::into));
        settings.set_default("port", Some(DEFAULT_PORT.into()));
        settings.set_default("user", variable("USER"));
        settings.set_default("application_name", Some("minke import".into()));
        settings.set_default("connect_timeout", Some("30".into()));
        settings.set_default("password", settings.password_from_file());
        Ok(settings)
    }

    fn parse(url: &str) -> Result<Self> {
        let rest = SCHEMES.iter().find_map(|scheme| url.strip_prefix(scheme));
        let rest = rest.context("import needs a URL such as postgresql://user@host/database, with --query, or else a file")?;
        let (authority, rest) = rest.split_at(rest.find(['/', '?']).unwrap_or(rest.len()));
        ensure!(!rest.contains('@'), "the URL is ambiguous; {ESCAPE_ADVICE}");
        let (login, servers) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (path, parameters) = rest.split_once('?').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).unzip();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let ports = if ports.bytes().all(|byte| byte == b',') { "" } else { &ports };

        let mut given = vec![("user", user), ("password", password), ("host", &hosts)];
        given.extend([("port", ports), ("dbname", path.strip_prefix('/').unwrap_or(path))]);
        let parameters = parameters.split('&').filter(|parameter| !parameter.is_empty());
        given.extend(parameters.map(|parameter| parameter.split_once('=').unwrap_or_default()));
        let mut settings = Self::default();
        for (name, value) in given {
            let Some((name, _)) = PARAMETERS.iter().find(|(known, _)| *known == name) else {
                let known = PARAMETERS.map(|(name, _)| name).join(", ");
                bail!("the URL has a parameter that is not one of {known}; {ESCAPE_ADVICE}");
            };
            settings.0.extend((!value.is_empty()).then(|| (*name, percent_decoded(value))));
        }
        Ok(settings)
    }

    fn set_default(&mut self, name: &'static str, value: Option<String>) {
        if let Some(value) = value {
            self.0.entry(name).or_insert(value);
        }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The file that a parameter names, or else `at_home` in the home directory if that exists.
    pub fn file(&self, name: &str, at_home: &str) -> Option<PathBuf> {
        let usual = || Some(std::env::home_dir()?.join(at_home)).filter(|path| path.exists());
        self.get(name).map(PathBuf::from).or_else(usual)
    }

    fn is_local(&self) -> bool {
        let mut hosts = self.get("host").unwrap_or_default().split(',');
        self.get("hostaddr").is_none() && hosts.all(|host| host.starts_with('/'))
    }

    fn password_from_file(&self) -> Option<String> {
        let file = std::fs::read_to_string(self.file("passfile", ".pgpass")?).ok()?;
        let database = self.get("dbname").or(self.get("user"));
        let wanted = [self.get("host"), self.get("port"), database, self.get("user")];
        file.lines().map(password_fields).find_map(|mut fields| {
            let fits = |(index, field): (usize, &String)| {
                let is_socket = index == 0 && field == "localhost" && self.is_local();
                field == "*" || wanted[index] == Some(field) || is_socket
            };
            (fields.len() > 4 && fields[..4].iter().enumerate().all(fits)).then(|| fields.remove(4))
        })
    }

    pub fn address(&self) -> String {
        let [host, port] = ["host", "port"].map(|name| self.get(name).unwrap_or_default());
        format!("{host}, port {port}")
    }

    pub fn security(&self) -> Result<Security> {
        let trusts_system = self.get("sslrootcert") == Some("system");
        let security = match self.get("sslmode") {
            None if trusts_system => Security::VerifyFull,
            Some("disable") => Security::Disable,
            Some("allow" | "prefer") | None => Security::Prefer,
            Some("require") => Security::Require,
            Some("verify-ca") => Security::VerifyAuthority,
            Some("verify-full") => Security::VerifyFull,
            _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
        };
        // Anybody can get a certificate for some name from the system's authorities.
        let is_sound = !trusts_system || security == Security::VerifyFull;
        ensure!(is_sound, "sslrootcert=system needs sslmode=verify-full");
        Ok(if self.is_local() { Security::Disable } else { security })
    }

    pub fn config(&self) -> Result<Config> {
        let is_passed = |name: &str| !name.starts_with("ssl") && name != "passfile";
        let pair = |(name, value): (_, &String)| {
            format!("{name}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'"))
        };
        let text: String = self.0.iter().filter(|(name, _)| is_passed(name)).map(pair).collect();
        let mut config: Config = text.parse()?;
        // A server that has vanished is noticed in minutes and not in hours.
        config.keepalives_idle(std::time::Duration::from_secs(60));
        config.ssl_mode(match self.security()? {
            Security::Disable => SslMode::Disable,
            Security::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        Ok(config)
    }
}

fn host_and_port(server: &str) -> (&str, &str) {
    let (host, port) =
        server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
    (host.trim_matches(['[', ']']), port)
}

/// Splits a line of the password file, in which a backslash escapes a colon or itself.
fn password_fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}
