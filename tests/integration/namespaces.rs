//! Namespaces, and finding tables by name.

use minke::client::TableInfo;
use minke::{Error, Namespace, TableSchema};

use crate::rig::{Ending, Rig, put, text};

fn schema(name: &str) -> TableSchema {
    TableSchema::new(name).family("f")
}

fn names(tables: minke::Result<Vec<TableInfo>>) -> Vec<String> {
    tables.unwrap().into_iter().map(|table| table.schema.name).collect()
}

#[tokio::test]
async fn a_namespace_keeps_its_properties_and_is_dropped_only_when_empty() {
    let mut rig = Rig::new().await;
    let admin = rig.admin();
    let missing = Err(Error::NamespaceNotFound("sea".into()));
    assert_eq!(admin.create_table(schema("sea:t")).await, missing);
    admin
        .create_namespace(Namespace::new("sea").property("a", "1").property("b", "2"))
        .await
        .unwrap();
    admin.alter_namespace("sea", &[("a", None), ("c", Some("3"))]).await.unwrap();
    for name in ["sea:t", "t"] {
        admin.create_table(schema(name)).await.unwrap();
        rig.connection.table(name).put(put("r", name)).await.unwrap();
    }
    rig.restart(Ending::PowerCut(0)).await;

    let admin = rig.admin();
    let sea = Namespace::new("sea").property("b", "2").property("c", "3");
    assert_eq!(admin.list_namespaces().await.unwrap(), ["default".into(), "hbase".into(), sea]);
    assert_eq!(text(&rig.connection.table("sea:t"), "r").await.unwrap(), "sea:t");
    assert_eq!(admin.create_namespace("sea").await, Err(Error::NamespaceExists("sea".into())));
    admin.disable_table("sea:t").await.unwrap();
    let not_empty = Error::NamespaceNotEmpty { namespace: "sea".into(), tables: 1 };
    assert_eq!(admin.drop_namespace("sea").await, Err(not_empty));
    admin.drop_table("sea:t").await.unwrap();
    admin.drop_namespace("sea").await.unwrap();
    assert_eq!(admin.drop_namespace("sea").await, missing);
}

#[tokio::test]
async fn the_default_namespace_may_be_spelled_out() {
    let rig = Rig::new().await;
    let admin = rig.admin();
    admin.create_table(schema("default:t")).await.unwrap();
    assert_eq!(admin.create_table(schema("t")).await, Err(Error::TableExists("t".into())));
    rig.connection.table("default:t").put(put("r", "x")).await.unwrap();
    assert_eq!(text(&rig.table(), "r").await.unwrap(), "x");
    assert_eq!(admin.table_exists("default:default:t").await, Ok(false));
    admin.add_family("default:t", "g").await.unwrap();
    admin.truncate_table("default:t", false).await.unwrap();
    admin.disable_table("default:t").await.unwrap();
    assert_eq!(admin.is_table_disabled("t").await, Ok(true));
    assert_eq!(names(admin.list_tables().await), ["t"]);
    admin.drop_table("default:t").await.unwrap();
    assert!(names(admin.list_tables().await).is_empty());
}

#[tokio::test]
async fn tables_are_listed_by_pattern_or_namespace() {
    let rig = Rig::new().await;
    let admin = rig.admin();
    admin.create_namespace("sea").await.unwrap();
    for name in ["dives", "sea:dives", "seals"] {
        admin.create_table(schema(name)).await.unwrap();
    }
    assert_eq!(names(admin.list_namespace_tables("sea").await), ["sea:dives"]);
    assert_eq!(names(admin.list_namespace_tables("default").await), ["dives", "seals"]);
    for (pattern, expected) in [
        ("sea", &[][..]),
        ("sea.*", &["sea:dives", "seals"]),
        ("default:.*", &["dives", "seals"]),
        ("(?:de|qa).*", &[]),
        ("d.*", &["dives"]),
    ] {
        assert_eq!(names(admin.list_tables_matching(pattern).await), expected, "{pattern}");
    }
}

#[tokio::test]
async fn bad_and_reserved_names_are_refused_with_their_cause() {
    let rig = Rig::new().await;
    let admin = rig.admin();
    let huge = "x".repeat(70_000);
    for (result, cause) in [
        (admin.create_namespace("a-b").await, "not a namespace name"),
        (admin.create_namespace("hbase").await, "already exists"),
        (admin.create_table(schema("hbase:t")).await, "reserved"),
        (admin.create_table(schema(":t")).await, "not a namespace name"),
        (admin.create_table(schema("default:a:b")).await, "not a table name"),
        (admin.drop_namespace("default").await, "reserved"),
        (admin.alter_namespace("default", &[("k", Some(&huge))]).await, "too large"),
        (admin.list_namespace_tables("sky").await.map(drop), "does not exist"),
        (admin.list_tables_matching("a)(b").await.map(drop), "not a regular expression"),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}
