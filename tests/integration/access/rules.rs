//! Every kind of request, from a stranger, from a user without the right, and from one with it.

use std::collections::BTreeSet;

use bytes::Bytes;
use minke::model::access::AccessChange;
use minke::model::heat::{HeatKind, HeatWindow};
use minke::model::index::IndexedColumn;
use minke::model::lock::LockId;
use minke::model::server_group::GroupChange;
use minke::rpc::message::{
    AGGREGATION, AdminRequest, Aggregation, Answer, Batch, CallRequest, Credential, LoadRequest,
    LoadStep, LockRequest, LockStep, Origin, Request, Response, Rest, RoutedAction, ScanRequest,
    Sender, StorageRequest,
};
use minke::rpc::peer::PeerRequest;
use minke::{
    Action, Append, CoprocessorSpec, Delete, FamilySchema, Get, Increment, KeyRange, Put, Quota,
    Rights, Scan, Scope, Secret, TableChange, TableSchema,
};

use super::leaks::register_snoop;
use super::{Locked, ROOT_TOKEN, denied, open, unauthenticated};
use crate::protocol::call_as;

const R: Rights = Rights::READ;
const W: Rights = Rights::WRITE;
const X: Rights = Rights::EXECUTE;
const C: Rights = Rights::CREATE;
const A: Rights = Rights::ADMIN;

enum Rule {
    /// Any one of these rights, on this scope.
    Needs(Rights, Scope),
    /// The same, from a user who has these others.
    AlsoNeeds(Rights, Rights, Scope),
    /// Any user may ask. One of these rights shows what `other` or `n` has.
    Censored(Rights, Scope),
    AnyUser,
    NoUser,
}

struct Case {
    rule: Rule,
    /// What root does first.
    before: Option<AdminRequest>,
    request: Request,
}

fn admin(request: AdminRequest) -> Request {
    Request::Admin { id: fastrand::u128(..), request }
}

fn schema(name: &str) -> TableSchema {
    TableSchema::new(name).family("open").family("shut")
}

fn data_cases(region: u64) -> Vec<(Rule, Request)> {
    use Rule::*;
    let batch = |origin, action: Action| {
        let sender = Sender { client: fastrand::u128(..), origin, ..Sender::default() };
        Request::Batch(Batch {
            sender,
            actions: vec![RoutedAction { region, write_number: 0, action, lock: None }],
        })
    };
    let scan = |origin| ScanRequest {
        region,
        rest: Rest::default(),
        reverse: false,
        query: Scan::new().family("open").query().clone(),
        max_rows: 10,
        pages: 0,
        piece: None,
        origin,
    };
    let mut count = Vec::new();
    minke::model::codec::encode(&Aggregation::Rows, &mut count);
    let call = |endpoint: &str, origin| {
        let (endpoint, method, argument) = (endpoint.into(), "rows".into(), count.clone().into());
        Request::Call(CallRequest { endpoint, method, argument, scan: scan(origin), may_cut: true })
    };
    let (id, step) = (LockId { owner: 1, attempt: 0 }, LockStep::Take { lease_ms: 1000 });
    let (get, put) =
        (|| Get::new("a").family("open").into(), || Put::new("a").cell("open", "q", "v"));
    let checked = minke::Mutation::from(put()).when(minke::Condition::absent("open", "x"));
    let increment = || Increment::new("a").column("open", "n", 1).into();
    let (client, table) = (Origin::Client, || Scope::table("n:t"));
    vec![
        (Needs(R, open()), batch(client, get())),
        (Needs(R, open()), batch(Origin::Coprocessor(1), get())),
        (Needs(W, open()), batch(client, put().into())),
        (Needs(W, open()), batch(client, Delete::new("a").family("open").into())),
        (Needs(W, open()), batch(client, Delete::new("a").family_version("open", 1).into())),
        (Needs(W, open()), batch(client, Delete::new("a").column("open", "q").into())),
        (Needs(W, open()), batch(client, Delete::new("a").newest_version("open", "q").into())),
        (Needs(W, table()), batch(client, Delete::row("a").into())),
        (AlsoNeeds(R, W, open()), batch(client, increment())),
        (AlsoNeeds(W, R, open()), batch(client, increment())),
        (AlsoNeeds(R, W, open()), batch(client, Append::new("a").column("open", "q", "").into())),
        (AlsoNeeds(R, W, open()), batch(client, checked.into())),
        (Needs(R, open()), Request::Scan(scan(client))),
        (Needs(R, open()), call(AGGREGATION, client)),
        (AlsoNeeds(X, R, open()), call("snoop", client)),
        (AlsoNeeds(R, X, open()), call("snoop", client)),
        (
            Needs(Rights::ALL, open()),
            Request::Locate { table: "n:t".into(), range: KeyRange::default() },
        ),
        (
            Needs(R, open()),
            Request::Locate { table: "n:t#open.q".into(), range: KeyRange::default() },
        ),
        (Needs(W, table()), Request::Lock(LockRequest { region, row: "a".into(), id, step })),
        (Needs(C, table()), Request::Load(LoadRequest { region, step: LoadStep::Check })),
        (NoUser, batch(Origin::Index, get())),
        (NoUser, Request::Scan(scan(Origin::Index))),
        (NoUser, call(AGGREGATION, Origin::Index)),
        (NoUser, Request::Peer { to: 0, request: PeerRequest::Report }),
        (AnyUser, Request::Ping),
        (AnyUser, Request::LogIn(Credential::Token(Secret::new(ROOT_TOKEN)))),
    ]
}

async fn cases(locked: &Locked) -> Vec<Case> {
    use {AdminRequest::*, Rule::*};
    let regions = locked.admin().list_regions("n:t").await.unwrap();
    let (region, grant) = (regions[0].id, locked.admin().list_grants().await.unwrap().remove(0));
    let (t, table, cluster) =
        (|| String::from("n:t"), || Scope::table("n:t"), || Needs(A, Scope::Cluster));
    let column = |name: &'static str| IndexedColumn {
        table: t(),
        family: "open".into(),
        qualifier: name.into(),
    };
    let alter = |change| Alter { table: t(), changes: vec![change] };
    let (snoop, family) = (|| CoprocessorSpec::named("snoop"), || Some("open".into()));
    let token = Secret::new(&"t".repeat(40));
    let snapshot = || Snapshot { table: t(), snapshot: "other".into() };
    let plain = [
        (
            Needs(C | A, Scope::namespace("n")),
            Create { schema: schema("n:new"), split_keys: vec![] },
        ),
        (cluster(), Create { schema: schema("n:new").coprocessor(snoop()), split_keys: vec![] }),
        (Needs(Rights::ALL, open()), Describe(t())),
        (Needs(R, open()), Describe("n:t#open.q".into())),
        (Needs(Rights::ALL, open()), IsAvailable(t())),
        (Needs(Rights::ALL, open()), ListRegions { table: t(), row: None }),
        (Needs(R, open()), ListRegions { table: "n:t#open.q".into(), row: None }),
        (Needs(R, table()), Heat { table: t(), window: HeatWindow::Day, kind: HeatKind::All }),
        (Censored(Rights::ALL, open()), List { namespace: None, pattern: Some("n:.*".into()) }),
        (Needs(Rights::ALL, open()), List { namespace: Some("n".into()), pattern: None }),
        (Needs(C | A, table()), Disable(t())),
        (Needs(C | A, table()), Flush { table: t(), family: None }),
        (Needs(C | A, open()), Compact { table: t(), family: family(), major: true }),
        (Needs(C | A, table()), FlushRegion(region)),
        (Needs(C | A, open()), CompactRegion { region, family: family(), major: true }),
        (cluster(), Status),
        (Needs(C | A, table()), Alter { table: t(), changes: vec![] }),
        (Needs(C | A, table()), alter(TableChange::AddFamily("more".into()))),
        (Needs(C | A, table()), alter(TableChange::ReadOnly(true))),
        (
            Needs(C | A, open()),
            alter(TableChange::ModifyFamily(FamilySchema::new("open").versions(2))),
        ),
        (Needs(C | A, open()), alter(TableChange::DropFamily("open".into()))),
        (cluster(), alter(TableChange::AddCoprocessor(CoprocessorSpec::named("other_snoop")))),
        (cluster(), alter(TableChange::DropCoprocessor("snoop".into()))),
        (Needs(C | A, table()), Modify(schema("n:t").coprocessor(snoop()))),
        (cluster(), Modify(schema("n:t"))),
        (Needs(C | A, table()), Truncate { table: t(), preserve_splits: false }),
        (cluster(), CreateNamespace { name: "new".into(), properties: vec![] }),
        (cluster(), AlterNamespace { name: "n".into(), changes: vec![] }),
        (Needs(Rights::ALL, open()), DescribeNamespace("n".into())),
        (Censored(Rights::ALL, open()), ListNamespaces),
        (Needs(A, table()), SplitTable { table: t(), key: Bytes::from("b") }),
        (Needs(A, table()), SplitRegion { region, key: None }),
        (Needs(A, table()), Merge(regions.iter().map(|region| region.id).collect())),
        (Needs(A, table()), Move { region, server: None }),
        (cluster(), Balance),
        (cluster(), SetBalancer(false)),
        (cluster(), SetCompaction(true)),
        (cluster(), SetCompactionThrottle(0)),
        (cluster(), FinalizeUpgrade),
        (cluster(), ChangeGroup { group: "g".into(), change: GroupChange::Add }),
        (cluster(), ListGroups),
        (Needs(C | A, open()), CreateIndex(column("new"))),
        (Needs(C | A, open()), DropIndex(column("q"))),
        (Needs(C | A, open()), CleanIndex { column: column("q"), keys: None }),
        (Needs(R, open()), CleanIndex { column: column("q"), keys: Some(KeyRange::default()) }),
        (AnyUser, WhoAmI),
        (Needs(A, open()), ChangeAccess(AccessChange::Grant(grant.clone()))),
        (Needs(A, open()), ChangeAccess(AccessChange::Revoke(grant))),
        (cluster(), ChangeAccess(AccessChange::AddToken { user: "other".into(), token })),
        (cluster(), ChangeAccess(AccessChange::RevokeTokens { user: "other".into(), id: None })),
        (Censored(A, open()), ListGrants),
        (Censored(A, Scope::Cluster), ListTokens),
        (Censored(Rights::ALL, Scope::namespace("n")), ListQuotas),
        (Needs(A, table()), snapshot()),
        (cluster(), Storage(StorageRequest::Pin(1))),
        (cluster(), Storage(StorageRequest::Verify(None))),
    ];
    let prepared = [
        (Censored(A, table()), snapshot(), ListSnapshots { tables: None, names: None }),
        (Needs(A, table()), snapshot(), DeleteSnapshot("other".into())),
        (cluster(), snapshot(), CloneSnapshot { snapshot: "other".into(), table: "n:new".into() }),
        (Needs(A, table()), Disable(t()), RestoreSnapshot("s".into())),
        (cluster(), Storage(StorageRequest::Pin(1)), Storage(StorageRequest::PinnedCatalog(1))),
        (Needs(C | A, table()), Disable(t()), Enable(t())),
        (Needs(C | A, table()), Disable(t()), Drop(t())),
        (
            cluster(),
            CreateNamespace { name: "e".into(), properties: vec![] },
            DropNamespace("e".into()),
        ),
    ];
    let plain = plain.into_iter().map(|(rule, request)| (rule, admin(request)));
    let plain = data_cases(region).into_iter().chain(plain).map(|(rule, request)| Case {
        rule,
        before: None,
        request,
    });
    let prepared = prepared.map(|(rule, before, request)| Case {
        rule,
        before: Some(before),
        request: admin(request),
    });
    plain.chain(prepared).collect()
}

async fn prepared() -> Locked {
    let locked = Locked::with(register_snoop).await;
    let admin = locked.admin();
    admin
        .alter_table("n:t", [TableChange::AddCoprocessor(CoprocessorSpec::named("snoop"))])
        .await
        .unwrap();
    admin.split_table_at("n:t", "m").await.unwrap();
    admin.create_index("n:t", "open", "q").await.unwrap();
    admin.flush("n:t").await.unwrap();
    admin.create_table(schema("elsewhere")).await.unwrap();
    admin.set_quota("n", Quota::Tables, Some(9)).await.unwrap();
    locked.token("other", &[(R, open())]).await;
    locked
}

async fn ask(
    locked: &Locked,
    token: Option<&Secret>,
    request: &Request,
) -> minke::Result<Response> {
    match call_as(&locked.rig.server().address().to_string(), token, request).await? {
        Response::Batch(mut answers) => match answers.remove(0) {
            Answer::Done(result) => result.map(|_| Response::Done),
            other => panic!("{other:?}"),
        },
        response => Ok(response),
    }
}

fn each(rights: Rights) -> Vec<Rights> {
    [R, W, X, C, A].into_iter().filter(|right| rights.intersects(*right)).collect()
}

/// All that a user can have without the right: every other, and this one on what lies beside.
fn all_but(rights: Rights, scope: &Scope) -> Vec<(Rights, Scope)> {
    let beside = match scope {
        Scope::Cluster => vec![Scope::namespace("n"), Scope::table("n:t")],
        Scope::Namespace(_) => vec![Scope::table("n:t")],
        // Any right on one family shows the table.
        _ if rights == Rights::ALL => vec![],
        Scope::Table(_) => vec![open()],
        Scope::Family { .. } if rights == X => vec![],
        Scope::Family { .. } => vec![super::shut()],
    };
    let beside =
        beside.into_iter().chain([Scope::namespace("default")]).map(|it| (Rights::ALL, it));
    beside.chain([(Rights::ALL.without(rights), Scope::Cluster)]).collect()
}

/// Gives the rights that would each have done, of which it has tried the one at `turn`.
async fn check(number: usize, turn: usize) -> usize {
    let locked = prepared().await;
    let Case { rule, before, request } = cases(&locked).await.swap_remove(number);
    println!("{request:?}");
    let root = Secret::new(ROOT_TOKEN);
    if matches!(request, Request::Admin { request: AdminRequest::RestoreSnapshot(_), .. }) {
        locked.admin().snapshot("n:t", "s").await.unwrap();
    }
    if let Some(before) = before {
        ask(&locked, Some(&root), &admin(before)).await.unwrap();
    }
    if !matches!(request, Request::LogIn(_)) {
        unauthenticated(ask(&locked, None, &request).await);
    }
    let as_user = async |name, grants: &[_]| {
        ask(&locked, Some(&locked.token(name, grants).await), &request).await
    };
    let shows = |response: minke::Result<Response>| {
        let text = format!("{:?}", response.unwrap());
        ["\"other\"", "name: \"n", "namespace: \"n\""].iter().any(|it| text.contains(it))
    };
    let (any_of, besides, scope) = match &rule {
        Rule::AnyUser => return as_user("none", &[]).await.map(|_| 1).unwrap(),
        Rule::NoUser => {
            denied(as_user("all", &[(Rights::ALL, Scope::Cluster)]).await);
            denied(ask(&locked, Some(&root), &request).await);
            return 1;
        }
        Rule::Needs(any_of, scope) | Rule::Censored(any_of, scope) => {
            (*any_of, Rights::NONE, scope)
        }
        Rule::AlsoNeeds(any_of, besides, scope) => (*any_of, *besides, scope),
    };
    let is_censored = matches!(rule, Rule::Censored(..));
    for (name, grants) in [("none", Vec::new()), ("without", all_but(any_of, scope))] {
        let response = as_user(name, &grants).await;
        if is_censored { assert!(!shows(response), "{name}") } else { drop(denied(response)) }
    }
    let response = as_user("with", &[(each(any_of)[turn] | besides, scope.clone())]).await;
    if is_censored {
        assert!(shows(response))
    } else {
        drop(response.unwrap())
    }
    each(any_of).len()
}

#[tokio::test]
async fn each_request_is_for_those_with_its_right_and_nobody_else() {
    for number in 0..cases(&prepared().await).await.len() {
        for turn in 1..check(number, 0).await {
            check(number, turn).await;
        }
    }
}

/// Serde lists them when it meets another.
fn variants<T: serde::de::DeserializeOwned>() -> BTreeSet<String> {
    let error = serde_json::from_str::<T>("\"?\"").err().unwrap().to_string();
    error.split('`').skip(3).step_by(2).map(String::from).collect()
}

fn variant(value: &impl std::fmt::Debug) -> String {
    format!("{value:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
}

#[tokio::test]
async fn every_kind_of_request_has_a_case() {
    let requests: Vec<_> =
        cases(&prepared().await).await.into_iter().map(|case| case.request).collect();
    let admin = requests.iter().filter_map(|it| {
        if let Request::Admin { request, .. } = it { Some(request) } else { None }
    });
    let access = admin.clone().filter_map(|it| {
        if let AdminRequest::ChangeAccess(change) = it { Some(change) } else { None }
    });
    assert_eq!(variants::<Request>(), requests.iter().map(variant).collect());
    assert_eq!(variants::<AdminRequest>(), admin.map(variant).collect());
    assert_eq!(variants::<AccessChange>(), access.map(variant).collect());
}
