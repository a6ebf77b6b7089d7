//! Commands about users and their rights.

use anyhow::{Result, bail, ensure};
use regex::Regex;
use serde_json::json;

use super::{Command, run};
use crate::shell::arguments::Arguments;
use crate::shell::session::Session;
use crate::shell::value::Value;
use crate::{Escaped, Grant, Rights, Scope};

pub const COMMANDS: &[Command] = &[
    Command::new("whoami", "Shows the user that the server takes this shell for.", run!(whoami))
        .takes("", 0),
    Command::new(
        "grant",
        "Adds to the rights of a user.\n\
         RIGHTS are letters: R read, W write, X execute, C create and A admin. They are for\n\
         the whole cluster, or else for '@namespace', a table, or one family of it.",
        run!(grant),
    )
    .takes("USER, RIGHTS [, '@NAMESPACE' | TABLE [, FAMILY]]", 5)
    .examples(&[
        "grant 'ines', 'RW', 'whales'",
        "grant 'ines', 'R', 'whales', 'seen'",
        "grant 'ines', 'C', '@sea'",
    ]),
    Command::new(
        "revoke",
        "Takes back one grant.\nThose for what is around or inside it stay.",
        run!(revoke),
    )
    .takes("USER [, '@NAMESPACE' | TABLE [, FAMILY]]", 4)
    .examples(&["revoke 'ines', 'whales', 'seen'"]),
    Command::new(
        "user_permission",
        "Lists grants: one's own, and those for what one administers.\n\
         A regular expression chooses tables by their whole name, or after an @, namespaces.",
        run!(user_permission),
    )
    .takes("[PATTERN]", 1)
    .examples(&["user_permission", "user_permission 'wh.*'", "user_permission '@sea'"]),
    Command::new(
        "create_token",
        "Makes a token with which a user can log in.\nIt cannot be shown again.",
        run!(create_token),
    )
    .takes("USER", 1),
    Command::new("list_tokens", "Lists tokens by their ids.", run!(list_tokens)).takes("", 0),
    Command::new("revoke_token", "Ends all the tokens of a user, or one.", run!(revoke_token))
        .takes("USER [, ID]", 2),
];

fn user(arguments: &mut Arguments) -> Result<String> {
    arguments.required("the user", Value::name)
}

fn scope(arguments: &mut Arguments) -> Result<Scope> {
    let name = arguments.optional("the table", Value::name)?;
    let family = arguments.optional("the family", Value::name)?;
    let qualifier = arguments.optional("the qualifier", Value::bytes)?;
    ensure!(qualifier.is_none(), "rights are for whole families, and not for single columns");
    let Some(name) = name else {
        ensure!(family.is_none(), "a family needs its table");
        return Ok(Scope::Cluster);
    };
    Ok(match (name.strip_prefix('@'), family) {
        (Some(_), Some(_)) => bail!("a family needs its table, and not a namespace"),
        (Some(namespace), None) => Scope::namespace(namespace),
        (None, None) => Scope::table(&name),
        (None, Some(family)) => Scope::family(&name, &family),
    })
}

async fn whoami(session: &mut Session, _: Arguments) -> Result<()> {
    let uid = || format!("uid {}", rustix::process::getuid().as_raw());
    let (user, auth) = match session.admin().whoami().await? {
        Some(user) => (user, "VERIFIED"),
        None => (std::env::var("USER").unwrap_or_else(|_| uid()), "NONE"),
    };
    let line = format!("{} (auth:{auth})", Escaped(user.as_bytes()));
    session.out.result(line, json!({ "user": user, "auth": auth }))
}

async fn grant(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (user, rights) = (user(&mut arguments)?, arguments.required("the rights", Value::name)?);
    Ok(session.admin().grant(&user, rights.parse()?, scope(&mut arguments)?).await?)
}

async fn revoke(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (user, scope) = (user(&mut arguments)?, scope(&mut arguments)?);
    let grants = session.admin().list_grants().await?;
    session.admin().revoke(&user, Rights::ALL, scope.clone()).await?;
    // If the name was mistyped, or a wider grant remains, the user has lost no right. Notes say so.
    let shown = Escaped(user.as_bytes());
    if !grants.iter().any(|grant| grant.user == user && grant.scope == scope) {
        session.out.caption(format_args!("{shown} had no grant on {scope}"))?;
    }
    let is_around = |other: &Scope| match other {
        _ if *other == scope => false,
        Scope::Cluster => true,
        Scope::Namespace(name) => scope.namespace_name() == Some(name),
        Scope::Table(name) => scope.table_name() == Some(name),
        Scope::Family { .. } => false,
    };
    for grant in grants.iter().filter(|grant| grant.user == user && is_around(&grant.scope)) {
        session
            .out
            .caption(format_args!("{shown} still has {} on {}", grant.rights, grant.scope))?;
    }
    Ok(())
}

async fn user_permission(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let pattern = arguments.optional("the pattern", Value::regex)?;
    let whole = pattern.map(|it| Regex::new(&format!("^(?:{it})$"))).transpose()?;
    let mut grants = session.admin().list_grants().await?;
    grants.retain(|Grant { scope, .. }| {
        let Some(whole) = &whole else { return true };
        let (is_for_namespaces, qualifies) =
            (whole.as_str().starts_with("^(?:@"), whole.as_str().starts_with("^(?:default:"));
        match (scope, scope.table_name()) {
            (Scope::Namespace(name), _) => is_for_namespaces && whole.is_match(&format!("@{name}")),
            (_, Some(table)) => {
                whole.is_match(table) || (qualifies && whole.is_match(&format!("default:{table}")))
            }
            _ => false,
        }
    });
    session.out.header("User", "Namespace,Table,Family,Qualifier:Permission")?;
    for Grant { user, scope, rights } in &grants {
        let family =
            if let Scope::Family { family, .. } = scope { Some(&family[..]) } else { None };
        let (namespace, table) = (scope.namespace_name(), scope.table_name());
        let [shown_namespace, shown_table, shown_family] =
            [namespace, table, family].map(|name| Escaped(name.unwrap_or_default().as_bytes()));
        let actions = rights.names().collect::<Vec<_>>().join(",");
        session.out.entry(
            Escaped(user.as_bytes()),
            format_args!("{shown_namespace},{shown_table},{shown_family},: [Permission: actions={actions}]"),
            json!({ "user": user, "namespace": namespace, "table": table, "family": family, "rights": rights.to_string() }),
        )?;
    }
    session.out.footer(grants.len())
}

async fn create_token(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let user = user(&mut arguments)?;
    let token = session.admin().create_token(&user).await?;
    session.out.result(token.reveal(), json!({ "user": user, "token": token.reveal() }))
}

async fn list_tokens(session: &mut Session, _: Arguments) -> Result<()> {
    let tokens = session.admin().list_tokens().await?;
    session.out.header("User", "Id and time of creation")?;
    for token in &tokens {
        let created =
            jiff::Timestamp::from_second((token.created / 1000) as i64).unwrap_or_default();
        session.out.entry(
            Escaped(token.user.as_bytes()),
            format_args!("{} {created}", token.id),
            token,
        )?;
    }
    session.out.footer(tokens.len())
}

async fn revoke_token(session: &mut Session, mut arguments: Arguments) -> Result<()> {
    let (user, id) = (user(&mut arguments)?, arguments.optional("the id", Value::name)?);
    Ok(session.admin().revoke_tokens(&user, id.as_deref()).await?)
}
