//! Nothing of a family reaches a user who may not read it, by any path.

use minke::coprocessor::{Arguments, Call, Coprocessor, Endpoint, Environment, async_trait};
use minke::rpc::message::{Next, Origin, Request, Response, Rest, ScanRequest};
use minke::{
    Action, Append, Condition, Config, CoprocessorSpec, Delete, Filter, Get, Lookup, Mutation,
    NumberFormat, Put, Rights, Row, Scan, Scope, Table, TableChange, TableSchema,
};

use super::{Locked, denied, open, shut};
use crate::protocol::call_as;

/// An endpoint that tells all that it can read, in the way that its method names.
struct Snoop;

pub fn register_snoop(config: &mut Config) {
    for name in ["snoop", "other_snoop"] {
        config.coprocessors.registry.register(name, |_: &Arguments| Ok(Snoop));
    }
}

impl Coprocessor for Snoop {
    fn endpoint(&self) -> Option<&dyn Endpoint> {
        Some(self)
    }
}

#[async_trait]
impl Endpoint for Snoop {
    async fn call(&self, at: &Environment, call: &mut Call) -> minke::Result<Vec<u8>> {
        let rows = match &call.method.clone()[..] {
            "rows" => call.next_rows().await?.unwrap_or_default(),
            "get" => at.get(Get::new("a")).await?.into_iter().collect(),
            "scan" => at.scan(Scan::new()).await?,
            table => at.table(table).scan(Scan::new()).collect_rows().await?,
        };
        while call.next_rows().await?.is_some() {}
        Ok(cells(&rows).into())
    }
}

fn cells(rows: &[Row]) -> String {
    let shown = rows.iter().flat_map(|row| {
        row.cells().map(|cell| format!("{}/{}", minke::Escaped(row.key()), cell.family))
    });
    shown.collect::<Vec<_>>().join(" ")
}

async fn scanned(table: &Table, scan: Scan) -> minke::Result<String> {
    table.scan(scan).collect_rows().await.map(|rows| cells(&rows))
}

fn filter(text: &str) -> Filter {
    minke::filter::language::parse(text.as_bytes()).unwrap()
}

#[tokio::test]
async fn reads_and_filters_meet_only_the_readable_families() {
    let locked = Locked::new().await;
    locked.root.table("n:t").put(Put::new("a-hidden").cell("shut", "q", "3")).await.unwrap();
    let token = locked.token("ines", &[(Rights::READ, open()), (Rights::WRITE, shut())]).await;
    let table = super::log_in(&locked.rig, &token).await.unwrap().table("n:t");
    let region = locked.admin().list_regions("n:t").await.unwrap()[0].id;
    for _ in ["in memory", "in files"] {
        assert_eq!(cells(table.get(Get::new("a")).await.unwrap().as_slice()), "a/open");
        assert!(!table.exists(Get::new("a-hidden")).await.unwrap());
        assert_eq!(scanned(&table, Scan::new()).await.unwrap(), "a/open b/open");
        assert_eq!(
            scanned(&table, Scan::new().reverse().pieces(1)).await.unwrap(),
            "b/open a/open"
        );
        assert_eq!(table.count(Scan::new()).await.unwrap(), 2);
        let cause = denied(table.get(Get::new("a").family("open").column("shut", "q")).await);
        assert_eq!(cause, "user 'ines' lacks READ on family 'shut' of table 'n:t'");
        denied(scanned(&table, Scan::new().family("shut")).await);
        denied(table.aggregate("shut", "q", NumberFormat::Text, Scan::new()).await);

        let filtered = async |text| scanned(&table, Scan::new().filter(&filter(text))).await;
        assert_eq!(
            filtered("ValueFilter(=, 'binary:1') OR FamilyFilter(=, 'binary:shut')").await.unwrap(),
            ""
        );
        // It would end the scan if it met that row.
        assert_eq!(
            filtered("WHILE RowFilter(!=, 'binary:a-hidden')").await.unwrap(),
            "a/open b/open"
        );
        denied(
            filtered("SKIP SingleColumnValueFilter('shut', 'q', =, 'binary:1') AND PageFilter(9)")
                .await,
        );
        denied(filtered("SingleColumnValueExcludeFilter('shut', 'q', =, 'binary:1')").await);
        denied(filtered("ColumnValueFilter('shut', 'q', =, 'binary:1')").await);
        denied(filtered("DependentColumnFilter('shut', 'q')").await);

        let (rest, query, origin) = (Rest::default(), Default::default(), Origin::Client);
        let scan = ScanRequest {
            region,
            rest,
            reverse: false,
            query,
            max_rows: 9,
            pages: 0,
            piece: None,
            origin,
        };
        let address = locked.rig.server().address().to_string();
        let page = call_as(&address, Some(&token), &Request::Scan(scan)).await;
        assert!(
            matches!(page, Ok(Response::Scan(page)) if page.rows_read == 2 && matches!(page.next, Next::Rows(_)))
        );
        locked.admin().flush("n:t").await.unwrap();
    }
}

#[tokio::test]
async fn a_write_tells_nothing_of_what_its_user_cannot_read() {
    let locked = Locked::new().await;
    let grants = [(Rights::READ, open()), (Rights::WRITE, Scope::table("n:t"))];
    let table = locked.user("ines", &grants).await.table("n:t");
    let put = || Put::new("a").cell("open", "w", "v");
    denied(table.check_and_put(Condition::equals("shut", "q", "1"), put()).await);
    denied(
        table
            .check_and_put(Condition::passes(&Filter::column_equals("shut", "q", "1")), put())
            .await,
    );
    for (value, holds) in [("1", false), ("7", true)] {
        let condition = Condition::passes(&filter(&format!("ValueFilter(=, 'binary:{value}')")));
        assert_eq!(table.check_and_put(condition, put()).await.unwrap(), holds);
    }
    denied(table.increment_column("a", "shut", "q", 0).await);
    let joined = Mutation::all([put().into(), Append::new("a").column("shut", "q", "").into()]);
    denied(table.mutate(joined.unwrap()).await);
}

#[tokio::test]
async fn each_action_of_a_batch_is_judged_alone_and_whole() {
    let locked = Locked::new().await;
    let table = locked.user("ines", &[(Rights::READ | Rights::WRITE, open())]).await.table("n:t");
    let actions: [Action; 5] = [
        Put::new("c").cell("open", "q", "v").into(),
        Put::new("d").cell("open", "q", "v").cell("shut", "q", "v").into(),
        Delete::row("a").into(),
        Get::new("a").family("shut").into(),
        Get::new("c").into(),
    ];
    let results = table.batch(actions).await;
    let were_denied: Vec<_> = results
        .into_iter()
        .map(|it| it.map_err(|error| denied::<()>(Err(error))).is_err())
        .collect();
    assert_eq!(were_denied, [false, true, true, true, false]);
    let all = scanned(&locked.root.table("n:t"), Scan::new()).await.unwrap();
    assert_eq!(all, "a/open a/shut b/open b/shut c/open");
}

#[tokio::test]
async fn an_index_is_as_readable_as_its_family() {
    let locked = Locked::new().await;
    for family in ["open", "shut"] {
        locked.admin().create_index("n:t", family, "q").await.unwrap();
    }
    let grants = [(Rights::READ, open()), (Rights::WRITE | Rights::CREATE, shut())];
    let ines = locked.user("ines", &grants).await;
    let lookup = async |family, value| {
        ines.table("n:t").lookup(Lookup::value(family, "q", value)).collect_rows().await
    };
    assert_eq!(cells(&lookup("open", "7").await.unwrap()), "a/open b/open");
    denied(lookup("shut", "1").await);
    denied(scanned(&ines.table("n:t#shut.q"), Scan::new()).await);
    denied(ines.admin().list_regions("n:t#shut.q").await);

    let jon = locked.user("jon", &[(Rights::READ, open())]).await.admin();
    let indexes = jon.describe_table("n:t").await.unwrap().indexes;
    assert_eq!(indexes.iter().map(|it| &it.table[..]).collect::<Vec<_>>(), ["n:t#open.q"]);

    // Its regions are known from a time when it could be read.
    let index = ines.table("n:t#open.q");
    assert_eq!(index.count(Scan::new()).await.unwrap(), 2);
    locked.admin().revoke("ines", Rights::READ, open()).await.unwrap();
    assert!(denied(scanned(&index, Scan::new()).await).contains("the table of region"));
}

#[tokio::test]
async fn an_endpoint_has_the_rights_of_its_caller() {
    let locked = Locked::with(register_snoop).await;
    let snoop = CoprocessorSpec::named("snoop").argument("key", "sesame");
    locked.admin().alter_table("n:t", [TableChange::AddCoprocessor(snoop)]).await.unwrap();
    locked.admin().create_table(TableSchema::new("other").family("f")).await.unwrap();
    let ines = locked.user("ines", &[(Rights::READ | Rights::EXECUTE, open())]).await;
    let call = async |table: Table, method| {
        table
            .call("snoop", method, "", Scan::new())
            .await
            .map(|parts| String::from_utf8(parts.concat()).unwrap())
    };
    for method in ["rows", "scan", "n:t"] {
        assert_eq!(call(ines.table("n:t"), method).await.unwrap(), "a/open b/open");
        assert_eq!(
            call(locked.root.table("n:t"), method).await.unwrap(),
            "a/open a/shut b/open b/shut"
        );
    }
    assert_eq!(call(ines.table("n:t"), "get").await.unwrap(), "a/open");
    let error = call(ines.table("n:t"), "other").await.unwrap_err().to_string();
    assert!(error.contains("user 'ines' lacks any right on table 'other'"), "{error}");

    for (connection, count) in [(&ines, 0), (&locked.root, 1)] {
        let schema = connection.admin().describe_table("n:t").await.unwrap().schema;
        assert_eq!(schema.coprocessors[0].arguments.len(), count);
    }
}

#[tokio::test]
async fn a_schema_that_was_sent_before_an_observer_came_does_not_remove_it() {
    let locked = Locked::with(register_snoop).await;
    let ines = locked.user("ines", &[(Rights::CREATE, Scope::table("n:t"))]).await.admin();
    let (schema, root) = (ines.describe_table("n:t").await.unwrap().schema, locked.admin());
    let gate =
        crate::faults::Gate::on(&locked.rig, minke::storage::disk::Operation::Create, "catalog");
    let attaching =
        root.alter_table("n:t", [TableChange::AddCoprocessor(CoprocessorSpec::named("snoop"))]);
    let (attached, modified) = tokio::join!(attaching, async {
        gate.reached().await;
        // Requests on one connection are authorized in order.
        let opening = async {
            ines.whoami().await.unwrap();
            drop(gate);
        };
        tokio::join!(biased; ines.modify_table(schema), opening).0
    });
    attached.unwrap();
    assert!(denied(modified).contains("removing coprocessor 'snoop'"));
}
