//! The master's hooks for changes of schema. Those for moves are tested on a cluster.

use minke::storage::disk::SimulatedDisk;
use minke::{ConfiguredCoprocessor, Error, FamilySchema, TableSchema};

use super::{Deed, Script, cause};
use crate::backup::{archive, restore_table, take};
use crate::rig::Rig;

async fn observed() -> (Rig, Script) {
    let script = Script::default();
    let rig = Rig::with(|config| {
        script.register(config);
        config.coprocessors.master.push(ConfiguredCoprocessor::named("probe"));
    })
    .await;
    (rig, script)
}

#[tokio::test]
async fn a_hook_before_a_change_can_change_refuse_or_answer_it() {
    let (rig, script) = observed().await;
    let (admin, schema) = (rig.admin(), TableSchema::new("t").family("f"));
    script.set("before_change", Deed::Refuse);
    assert_eq!(
        cause(admin.create_table(schema.clone()).await),
        "coprocessor 'probe': before_change: not today"
    );
    script.set("before_change", Deed::Answer);
    admin.create_table(schema.clone()).await.unwrap();
    assert_eq!(admin.table_exists("t").await, Ok(false));
    script.set("before_change", Deed::Change);
    admin.create_table(schema).await.unwrap();
    assert_eq!(admin.describe_table("t").await.unwrap().schema.families[0].name, "added");
    script.set("after_change", Deed::Panic);
    assert!(matches!(admin.disable_table("t").await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(admin.is_table_disabled("t").await, Ok(true));
}

#[tokio::test]
async fn every_change_of_a_table_family_index_or_namespace_is_shown_once_it_is_made() {
    let (rig, script) = observed().await;
    let admin = rig.admin();
    admin.create_namespace("sea").await.unwrap();
    admin.alter_namespace("sea", &[("k", None)]).await.unwrap();
    admin.drop_namespace("sea").await.unwrap();
    admin.create_table(TableSchema::new("default:t").family("f")).await.unwrap();
    admin.add_family("t", "g").await.unwrap();
    admin
        .modify_table(TableSchema::new("t").family(FamilySchema::new("f").versions(1)))
        .await
        .unwrap();
    admin.create_index("t", "f", "q").await.unwrap();
    admin.drop_index("t", "f", "q").await.unwrap();
    admin.truncate_table("t", false).await.unwrap();
    admin.drop_table("t").await.unwrap_err();
    admin.disable_table("t").await.and(admin.enable_table("default:t").await).unwrap();
    admin.snapshot("default:t", "s").await.and(admin.clone_snapshot("s", "u").await).unwrap();
    admin.disable_table("t").await.and(admin.drop_table("t").await).unwrap();
    admin.restore_snapshot("s").await.and(admin.delete_snapshot("s").await).unwrap();
    let backups = SimulatedDisk::default().share();
    take(admin.clone(), archive(&backups)).await.unwrap();
    restore_table(admin, &backups, "v").await.unwrap();
    let shown: Vec<_> = script.take().into_iter().filter(|call| call.contains('{')).collect();
    let expected = [
        "CreateNamespace",
        "AlterNamespace",
        "DropNamespace",
        r#"CreateTable { schema: TableSchema { name: "t""#,
        r#"AlterTable { table: "t", changes: [AddFamily("#,
        r#"AlterTable { table: "t", changes: [DropFamily("g")] }"#,
        "CreateIndex",
        "DropIndex",
        "TruncateTable",
        "DisableTable",
        r#"EnableTable { table: "t" }"#,
        r#"Snapshot { table: "t", snapshot: "s" }"#,
        "CloneSnapshot",
        "DisableTable",
        "DropTable",
        "RestoreSnapshot",
        "DeleteSnapshot",
        "RestoreTable",
    ];
    assert!(
        shown.len() == expected.len()
            && shown.iter().zip(expected).all(|(it, start)| it.starts_with(start)),
        "{shown:#?}"
    );
}
