//! What users see of the status page.

use minke::{Rights, Scope, TableSchema};

use super::{Locked, open};
use crate::page::{ANY_PORT, Page};

#[tokio::test]
async fn the_page_leaves_out_what_its_viewer_may_not_see_and_says_why() {
    let locked = Locked::with(|config| config.http = Some(ANY_PORT.into())).await;
    locked.admin().create_table(TableSchema::new("hidden").family("f")).await.unwrap();
    let put = minke::Put::new("private").cell("shut", "q", "");
    locked.root.table("n:t").batch(vec![put; 50]).await;
    locked.rig.advance(1000);
    let server = locked.rig.server();
    let get = async |token: &minke::Secret, path| {
        let header = format!("Authorization: Bearer {}\r\n", token.reveal());
        let page = Page::with_headers(server, path, &header).await;
        assert!(!page.body.contains(token.reveal()));
        page
    };
    assert_eq!(Page::of(server, "/table?name=n:t").await.status, 401);

    let partial = locked.token("ann", &[(Rights::READ, open())]).await;
    let front = get(&partial, "/").await;
    front.says("ServersNot shown: access denied: user 'ann' lacks ADMIN on the cluster");
    assert!(front.rows("tables").iter().map(|row| &row[0]).eq(["n:t"]));
    assert_eq!(get(&partial, "/table?name=hidden").await.status, 403);
    let page = get(&partial, "/table?name=n:t").await;
    page.says("LoadNot shown: access denied: user 'ann' lacks READ on");
    assert_eq!((page.status, page.rows("regions").len()), (200, 1));
    assert!(!page.body.contains("private"));

    let whole = locked.token("bob", &[(Rights::READ, Scope::table("n:t"))]).await;
    assert_eq!(get(&whole, "/table?name=n:t").await.rows("load")[0][0], "private");
}
