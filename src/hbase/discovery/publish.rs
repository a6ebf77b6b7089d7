//! A cluster's znodes for HBase's clients. They name its oldest node, and end with its session.

use std::rc::Rc;
use std::sync::Arc;

use super::znodes::{ID_ZNODE, MASTER_ZNODE, Znodes};
use crate::actors::Node;
use crate::cluster::Session;
use crate::hbase::Gateway;
use crate::model::{Error, Result};
use crate::runtime::time;

/// Fails if a live HBase, or another cluster, has the znodes.
pub async fn check_unclaimed(node: &Node, session: &dyn Session) -> Result<()> {
    let znodes = Znodes::new(node.config.clone(), node.membership.clone(), node.catalog.clone());
    check_no_other_owner(&znodes, session).await
}

async fn check_no_other_owner(znodes: &Znodes, session: &dyn Session) -> Result<()> {
    let Some((parent, store)) = znodes.parent().zip(session.znode_store()) else { return Ok(()) };
    let master = store.read(&format!("{parent}/{MASTER_ZNODE}")).await?;
    let mut is_claimed = master.is_some_and(|content| !content.starts_with(&znodes.header()));
    // An HBase lives on while its master is away.
    for folder in ["rs", "backup-masters"] {
        is_claimed |= store.has_children(&format!("{parent}/{folder}")).await?;
    }
    if is_claimed {
        return Err(Error::Invalid(format!(
            "{parent} in ZooKeeper belongs to a live HBase or another cluster; stop that, or set \
             another znode in [hbase]"
        )));
    }
    Ok(())
}

/// Publishes the znodes once this node is the oldest that speaks HBase's protocol, which it then
/// stays.
pub async fn keep_published(gateway: Arc<Gateway>, session: Rc<dyn Session>) {
    let (znodes, tick) = (&gateway.znodes, gateway.config.tick);
    let membership = &znodes.registry.membership;
    let Some((parent, store)) = znodes.parent().zip(session.znode_store()) else { return };
    let mut members = membership.members.subscribe();
    let _ = members
        .wait_for(|all| all.iter().find(|it| it.hbase.is_some()) == Some(&membership.member))
        .await;
    let mut reported = None;
    loop {
        let publishing = async {
            check_no_other_owner(znodes, &*session).await?;
            for (name, content) in znodes.of_server() {
                store.post(parent, name, &content, name == ID_ZNODE).await?;
            }
            Ok::<_, Error>(())
        };
        let Err(error) = publishing.await else { break };
        if reported.replace(error.clone()).is_none() {
            tracing::warn!("HBase's clients cannot find this cluster yet: {error}");
        }
        time::sleep(tick).await;
    }
    gateway.table_states.run(znodes, store, parent, tick).await;
}
