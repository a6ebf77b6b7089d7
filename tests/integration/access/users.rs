//! Tokens and grants over time, from Rust and from the shell.

use std::process::{Command, Stdio};

use minke::rpc::frame;
use minke::{Connection, Get, Put, Rights, Scope, Secret, TableChange, TableSchema};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Locked, ROOT_TOKEN, denied, log_in, open, shut, unauthenticated};
use crate::rig::{Ending, Rig};

async fn read(connection: &Connection) -> minke::Result<bool> {
    connection.table("n:t").exists(Get::new("a")).await
}

async fn grants(locked: &Locked) -> Vec<String> {
    let grants = locked.admin().list_grants().await.unwrap();
    grants.iter().map(|it| format!("{} {} {}", it.user, it.rights, it.scope)).collect()
}

#[tokio::test]
async fn a_revocation_holds_at_once_for_an_open_connection() {
    let locked = Locked::new().await;
    let old = locked.user("ines", &[(Rights::READ, Scope::namespace("n"))]).await;
    locked.rig.advance(1);
    let new = locked.user("ines", &[]).await;
    assert!(read(&old).await.unwrap());
    let id = new.admin().list_tokens().await.unwrap().remove(0).id;
    new.admin().revoke_tokens("ines", Some(&id)).await.unwrap();
    assert_eq!(unauthenticated(read(&old).await), "the token has been revoked");
    assert!(read(&new).await.unwrap());
    locked.admin().revoke("ines", Rights::ALL, Scope::namespace("n")).await.unwrap();
    denied(read(&new).await);
    let unknown = log_in(&locked.rig, &Secret::new(&"x".repeat(40))).await;
    assert_eq!(unauthenticated(unknown), "the token is unknown or has been revoked");
}

#[tokio::test]
async fn grants_and_tokens_survive_a_power_cut_and_no_token_is_stored() {
    let mut locked = Locked::new().await;
    // So many regions that the catalog's changes are stored as deltas.
    let keys: Vec<_> = (0..100).map(|key| format!("{key:03}")).collect();
    locked.admin().create_split_table(TableSchema::new("big").family("f"), &keys).await.unwrap();
    let token = locked.token("ines", &[(Rights::READ, open())]).await;
    locked.rig.restart(Ending::PowerCut(1)).await;
    assert!(read(&log_in(&locked.rig, &token).await.unwrap()).await.unwrap());
    for (name, bytes) in locked.rig.disk.files() {
        assert!(!String::from_utf8_lossy(&bytes).contains(token.reveal()), "{name}");
    }
    let options = minke::ClientOptions::default().token(token.clone());
    assert!(!format!("{options:?}").contains(token.reveal()));
}

#[tokio::test]
async fn a_creator_owns_a_table_and_grants_end_with_what_they_name() {
    let locked = Locked::new().await;
    let ines = locked
        .user("ines", &[(Rights::CREATE, Scope::namespace("default")), (Rights::READ, shut())])
        .await;
    ines.admin().create_table(TableSchema::new("default:own").family("f")).await.unwrap();
    ines.table("own").put(Put::new("r").cell("f", "q", "v")).await.unwrap();
    ines.admin().grant("jon", Rights::READ, Scope::Table("default:own".into())).await.unwrap();
    ines.admin().grant("jon", Rights::WRITE, Scope::table("own")).await.unwrap();
    ines.admin().truncate_table("own", false).await.unwrap();
    let expected = [
        "ines C namespace 'default'",
        "ines RWXCA table 'own'",
        "ines R family 'shut' of table 'n:t'",
        "jon RW table 'own'",
    ];
    assert_eq!(grants(&locked).await, expected);

    ines.admin().disable_table("own").await.unwrap();
    ines.admin().drop_table("own").await.unwrap();
    let anew = [TableChange::DropFamily("shut".into()), TableChange::AddFamily("shut".into())];
    locked.admin().alter_table("n:t", anew).await.unwrap();
    assert_eq!(grants(&locked).await, expected[..1]);
    // A table that exists is not won by trying to create it.
    locked.admin().create_table(TableSchema::new("own").family("f")).await.unwrap();
    ines.admin().create_table(TableSchema::new("own").family("f")).await.unwrap_err();
    denied(ines.table("own").get(Get::new("r")).await);
}

#[tokio::test]
async fn a_server_without_access_control_does_not_pretend() {
    let rig = Rig::new().await;
    assert_eq!(rig.admin().whoami().await.unwrap(), None);
    let error = rig.admin().grant("ines", Rights::READ, Scope::Cluster).await.unwrap_err();
    assert_eq!(error.to_string(), "this server has no [access], so anyone may do anything");
    assert!(
        unauthenticated(log_in(&rig, &Secret::new(ROOT_TOKEN)).await).contains("has no [access]")
    );
}

#[tokio::test]
async fn a_stranger_gets_neither_memory_nor_a_place_for_long() {
    let locked = Locked::new().await;
    let ines = locked.user("ines", &[(Rights::READ, open())]).await;
    let large = [&(1u32 << 20).to_le_bytes()[..], &[0; 8]].concat();
    for (sent, is_answered) in [(&large[..], true), (&[], false)] {
        let mut socket =
            tokio::net::TcpStream::connect(locked.rig.server().address()).await.unwrap();
        socket.write_all(&[&frame::greeting(Default::default()), sent].concat()).await.unwrap();
        let mut received = Vec::new();
        socket.read_to_end(&mut received).await.unwrap();
        assert_eq!(received.ends_with(b"log in first"), is_answered);
    }
    assert!(read(&ines).await.unwrap());
}

/// Both streams, without timings.
fn shell(locked: &Locked, token: &str, script: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_minke"));
    command
        .args(["shell", "--connect", &locked.rig.server().address().to_string()])
        .env("MINKE_TOKEN", token);
    let output = crate::shell::feed(
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
        script,
    );
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    text.lines()
        .filter(|line| !line.starts_with("Took"))
        .map(|line| format!("{}\n", line.trim()))
        .collect()
}

#[tokio::test]
async fn the_shell_grants_revokes_and_lists() {
    let locked = Locked::new().await;
    let root = |script| shell(&locked, ROOT_TOKEN, script);
    let token = root("create_token 'ines'");
    root("grant 'ines', 'r', 'n:t', 'open'\ngrant 'ines', 'WC', '@n'\ngrant 'jon', 'A'");
    let header = "User  Namespace,Table,Family,Qualifier:Permission\n";
    let family = "ines n,n:t,open,: [Permission: actions=READ]\n";
    let namespace = "ines n,,,: [Permission: actions=WRITE,CREATE]\n";
    assert_eq!(root("user_permission 'n:.*'"), format!("{header}{family}1 row(s)\n"));
    assert_eq!(root("user_permission '@n'"), format!("{header}{namespace}1 row(s)\n"));
    assert_eq!(
        shell(&locked, &token, "whoami\nuser_permission\ncount 'n:t'\nstatus"),
        format!(
            "ines (auth:VERIFIED)\n{header}{namespace}{family}2 row(s)\n2 row(s)\nERROR: standard input: line 4: access denied: user 'ines' lacks ADMIN on the cluster\n"
        )
    );
    assert_eq!(root("revoke 'ines', 'n:t', 'open'"), "ines still has WC on namespace 'n'\n");
    assert_eq!(root("revoke 'inez', '@n'"), "inez had no grant on namespace 'n'\n");
    assert!(root("list_tokens").ends_with(" 2023-11-14T22:13:20Z\n1 row(s)\n"));
    for (script, cause) in [
        ("grant 'ines', 'RZ'", "'RZ' is not a set of rights"),
        ("grant 'ines', 'R', 'n:t', 'open', 'q'", "not for single columns"),
        ("grant '@staff', 'R'", "there are no groups"),
        ("grant 'ines', 'R', 'n:t', 'typo'", "has no column family 'typo'"),
        ("revoke 'root'", "'root' has every right"),
        ("revoke_token 'ines', 'abc'", "user 'ines' has no such token"),
    ] {
        assert!(root(script).contains(cause), "{}", root(script));
    }
    root("grant 'ines', 'A', 'n:t'");
    let region = locked.admin().list_regions("n:t").await.unwrap()[0].id;
    assert_eq!(shell(&locked, &token, &format!("split '{region}', 'b'")), "");
    assert_eq!(root("revoke_token 'ines'"), "");
    assert!(shell(&locked, &token, "list").contains("the token is unknown or has been revoked"));
}
