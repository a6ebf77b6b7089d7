//! The messages that frame a call, and those that read and write rows.

use bytes::Bytes;

use super::FamilyEdits;

messages! {
    ConnectionHeader { 3 codec: Option<String>, 4 compressor: Option<String>, 5 version: OneText, 6 cipher: Option<String> }
    RequestHeader { 1 call: u64, 3 method: Bytes, 4 has_parameter: bool, 5 cells: Option<CellBlock>, 7 timeout_ms: Option<u64> }
    ResponseHeader { 1 call: u64, 2 exception: Option<Thrown>, 3 cells: Option<CellBlock> }
    CellBlock { 1 length: u64 }
    Thrown { 1 class: String, 2 stack_trace: String, 5 is_final: bool }

    /// Also a filter or a comparator: the name of its class, and its own message.
    Pair { 1 name: Bytes, 2 value: Bytes }
    RegionSpecifier { 1 kind: u64, 2 name: Bytes }
    TimeRange { 1 from: u64, 2 to: Option<u64> }
    FamilyTimeRange { 1 family: Bytes, 2 range: TimeRange }
    Column { 1 family: Bytes, 2 qualifiers: Vec<Bytes> }
    Cell { 1 row: Bytes, 2 family: Bytes, 3 qualifier: Bytes, 4 timestamp: u64, 5 kind: u64, 6 value: Bytes }
    RowResult { 1 cells: Vec<Cell>, 2 cells_in_block: Option<u64>, 3 exists: Option<bool>, 5 is_partial: Option<bool> }

    Get {
        1 row: Bytes,
        2 columns: Vec<Column>,
        3 attributes: Vec<Pair>,
        4 filter: Option<Pair>,
        5 time: TimeRange,
        6 versions: Option<u64>,
        8 cells_per_family: Option<u64>,
        9 offset_in_family: u64,
        10 is_existence_only: bool,
        11 takes_row_before: bool,
        13 family_times: Vec<FamilyTimeRange>,
    }
    GetRequest { 1 region: RegionSpecifier, 2 get: Get }
    GetResponse { 1 result: RowResult }

    Mutation {
        1 row: Bytes,
        2 kind: u64,
        3 families: Vec<FamilyEdits>,
        4 timestamp: Option<u64>,
        5 attributes: Vec<Pair>,
        6 durability: u64,
        7 time: TimeRange,
        8 cells_in_block: u64,
        9 nonce: u64,
    }
    Condition {
        1 row: Bytes,
        2 family: Bytes,
        3 qualifier: Bytes,
        4 operator: u64,
        5 comparator: Pair,
        6 time: TimeRange,
        7 filter: Option<Pair>,
    }
    MutateRequest { 1 region: RegionSpecifier, 2 mutation: Mutation, 3 condition: Option<Box<Condition>>, 4 nonce_group: u64 }
    MutateResponse { 1 result: Option<RowResult>, 2 is_applied: bool }

    Action { 1 index: u64, 2 mutation: Option<Box<Mutation>>, 3 get: Option<Box<Get>> }
    RegionActions { 1 region: RegionSpecifier, 2 is_atomic: bool, 3 actions: Vec<Action>, 4 condition: Option<Box<Condition>> }
    MultiRequest { 1 regions: Vec<RegionActions>, 2 nonce_group: u64, 3 condition: Option<Box<Condition>> }
    ActionOutcome { 1 index: u64, 2 result: Option<RowResult>, 3 exception: Option<Pair> }
    RegionOutcomes { 1 outcomes: Vec<ActionOutcome>, 2 exception: Option<Pair>, 3 is_applied: Option<bool> }
    MultiResponse { 1 regions: Vec<RegionOutcomes>, 2 is_applied: Option<bool> }

    Scan {
        1 columns: Vec<Column>,
        2 attributes: Vec<Pair>,
        3 start: Bytes,
        4 stop: Bytes,
        5 filter: Option<Pair>,
        6 time: TimeRange,
        7 versions: Option<u64>,
        9 cells_per_result: u64,
        10 most_bytes: u64,
        11 cells_per_family: Option<u64>,
        12 offset_in_family: u64,
        15 is_reversed: bool,
        19 family_times: Vec<FamilyTimeRange>,
        21 includes_start: Option<bool>,
        22 includes_stop: Option<bool>,
        24 wants_cursor: bool,
    }
    ScanRequest {
        1 region: RegionSpecifier,
        2 scan: Scan,
        3 scanner: Option<u64>,
        4 results: Option<u64>,
        5 closes: bool,
        6 call_number: Option<u64>,
        7 takes_partials: bool,
        8 takes_heartbeats: bool,
        9 wants_metrics: bool,
        10 only_renews: bool,
        11 rows_left: u64,
    }
    ScanResponse {
        1 cells_in_block: Vec<u64>,
        2 scanner: Option<u64>,
        3 has_more: Option<bool>,
        4 lease_ms: Option<u64>,
        5 results: Vec<RowResult>,
        7 are_partial: Vec<bool>,
        8 has_more_in_region: Option<bool>,
        9 is_heartbeat: Option<bool>,
        10 metrics: Option<Metrics>,
        12 cursor: Option<OneBytes>,
    }
    Metrics { 1 counts: Vec<Count> }
    Count { 1 name: String, 2 value: u64 }

    ServiceRequest { 1 region: RegionSpecifier, 2 call: ServiceCall }
    ServiceCall { 1 row: Bytes, 2 service: String, 3 method: String, 4 request: Bytes }
    ServiceResponse { 1 region: RegionSpecifier, 2 answer: Pair }
    AggregateRequest { 1 interpreter: String, 2 scan: Scan }
    AggregateResponse { 1 figures: Vec<Bytes>, 2 rows: Option<Bytes> }

    /// These stand for the many messages that have one field.
    OneBytes { 1 value: Bytes }
    OneText { 1 value: String }
    OneNumber { 1 value: u64 }
    OneDouble { 1 value: f64 }
    OneFlag { 1 value: bool }
}
