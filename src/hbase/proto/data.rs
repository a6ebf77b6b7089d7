//! The messages that frame a call, and those that read and write rows.

use bytes::Bytes;

use super::actions::{charge_action, charge_group};
use super::inline::charge_edits;

messages! {
    pub struct ConnectionHeader {
        #[prost(tag = 3, string, optional)] pub codec: Option<String>,
        #[prost(tag = 4, string, optional)] pub compressor: Option<String>,
        #[prost(tag = 5, message, required)] pub version: OneText,
        #[prost(tag = 6, string, optional)] pub cipher: Option<String>,
    }

    pub struct RequestHeader {
        #[prost(tag = 1, uint64, required)] pub call: u64,
        #[prost(tag = 3, bytes = "bytes", required)] pub method: Bytes,
        #[prost(tag = 4, bool, required)] pub has_parameter: bool,
        #[prost(tag = 5, message, optional)] pub cells: Option<CellBlock>,
        #[prost(tag = 7, uint64, optional)] pub timeout_ms: Option<u64>,
    }

    pub struct ResponseHeader {
        #[prost(tag = 1, uint64, required)] pub call: u64,
        #[prost(tag = 2, message, optional)] pub exception: Option<ExceptionResponse>,
        #[prost(tag = 3, message, optional)] pub cells: Option<CellBlock>,
    }

    pub struct CellBlock {
        #[prost(tag = 1, uint64, required)] pub length: u64,
    }

    pub struct ExceptionResponse {
        #[prost(tag = 1, string, required)] pub class: String,
        #[prost(tag = 2, string, required)] pub stack_trace: String,
        #[prost(tag = 5, bool, required)] pub do_not_retry: bool,
    }

    /// Also a filter or a comparator: the name of its class, and its own message.
    pub struct Pair {
        #[prost(tag = 1, bytes = "bytes", required)] pub name: Bytes,
        #[prost(tag = 2, bytes = "bytes", required)] pub value: Bytes,
    }

    pub struct RegionSpecifier {
        #[prost(tag = 1, uint64, required)] pub kind: u64,
        #[prost(tag = 2, bytes = "bytes", required)] pub name: Bytes,
    }

    pub struct TimeRange {
        #[prost(tag = 1, uint64, required)] pub from: u64,
        #[prost(tag = 2, uint64, optional)] pub to: Option<u64>,
    }

    pub struct FamilyTimeRange {
        #[prost(tag = 1, bytes = "bytes", required)] pub family: Bytes,
        #[prost(tag = 2, message, required)] pub range: TimeRange,
    }

    pub struct Column {
        #[prost(tag = 1, bytes = "bytes", required)] pub family: Bytes,
        #[prost(tag = 2, bytes = "bytes", repeated)] pub qualifiers: Vec<Bytes>,
    }

    pub struct Cell {
        #[prost(tag = 1, bytes = "bytes", required)] pub row: Bytes,
        #[prost(tag = 2, bytes = "bytes", required)] pub family: Bytes,
        #[prost(tag = 3, bytes = "bytes", required)] pub qualifier: Bytes,
        #[prost(tag = 4, uint64, required)] pub timestamp: u64,
        #[prost(tag = 5, uint64, required)] pub kind: u64,
        #[prost(tag = 6, bytes = "bytes", required)] pub value: Bytes,
    }

    pub struct RowResult {
        #[prost(tag = 1, message, repeated)] pub cells: Vec<Cell>,
        #[prost(tag = 2, uint64, optional)] pub cells_in_block: Option<u64>,
        #[prost(tag = 3, bool, optional)] pub exists: Option<bool>,
        #[prost(tag = 5, bool, optional)] pub is_partial: Option<bool>,
    }

    pub struct Get {
        #[prost(tag = 1, bytes = "bytes", required)] pub row: Bytes,
        #[prost(tag = 2, message, repeated)] pub columns: Vec<Column>,
        #[prost(tag = 3, message, repeated)] pub attributes: Vec<Pair>,
        #[prost(tag = 4, message, optional)] pub filter: Option<Pair>,
        #[prost(tag = 5, message, required)] pub time: TimeRange,
        #[prost(tag = 6, uint64, optional)] pub versions: Option<u64>,
        #[prost(tag = 8, uint64, optional)] pub cells_per_family: Option<u64>,
        #[prost(tag = 9, uint64, required)] pub offset_in_family: u64,
        #[prost(tag = 10, bool, required)] pub is_existence_only: bool,
        #[prost(tag = 11, bool, required)] pub takes_row_before: bool,
        #[prost(tag = 13, message, repeated)] pub family_times: Vec<FamilyTimeRange>,
    }

    pub struct GetRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, message, required)] pub get: Get,
    }

    pub struct GetResponse {
        #[prost(tag = 1, message, required)] pub result: RowResult,
    }

    /// Each of its `families` stays encoded, and is read as a `FamilyEdits`.
    pub struct Mutation {
        #[prost(tag = 1, bytes = "bytes", required)] pub row: Bytes,
        #[prost(tag = 2, uint64, required)] pub kind: u64,
        #[prost(tag = 3, bytes = "bytes", repeated)] pub families: Vec<Bytes> => charge_edits,
        #[prost(tag = 4, uint64, optional)] pub timestamp: Option<u64>,
        #[prost(tag = 5, message, repeated)] pub attributes: Vec<Pair>,
        #[prost(tag = 6, uint64, required)] pub durability: u64,
        #[prost(tag = 7, message, required)] pub time: TimeRange,
        #[prost(tag = 8, uint64, required)] pub cells_in_block: u64,
        #[prost(tag = 9, uint64, required)] pub nonce: u64,
    }

    pub struct Condition {
        #[prost(tag = 1, bytes = "bytes", required)] pub row: Bytes,
        #[prost(tag = 2, bytes = "bytes", required)] pub family: Bytes,
        #[prost(tag = 3, bytes = "bytes", required)] pub qualifier: Bytes,
        #[prost(tag = 4, uint64, required)] pub operator: u64,
        #[prost(tag = 5, message, required)] pub comparator: Pair,
        #[prost(tag = 6, message, required)] pub time: TimeRange,
        #[prost(tag = 7, message, optional)] pub filter: Option<Pair>,
    }

    pub struct MutateRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, message, required)] pub mutation: Mutation,
        #[prost(tag = 3, message, optional, boxed)] pub condition: Option<Box<Condition>>,
        #[prost(tag = 4, uint64, required)] pub nonce_group: u64,
    }

    pub struct MutateResponse {
        #[prost(tag = 1, message, optional)] pub result: Option<RowResult>,
        #[prost(tag = 2, bool, required)] pub is_applied: bool,
    }

    pub struct Action {
        #[prost(tag = 1, uint64, required)] pub index: u64,
        #[prost(tag = 2, message, optional)] pub mutation: Option<Mutation>,
        #[prost(tag = 3, message, optional)] pub get: Option<Get>,
    }

    /// Each of its `actions` stays encoded until `decode_actions` comes to it.
    pub struct RegionActions {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, bool, required)] pub is_atomic: bool,
        #[prost(tag = 3, bytes = "bytes", repeated)] pub actions: Vec<Bytes> => charge_action,
        #[prost(tag = 4, message, optional, boxed)] pub condition: Option<Box<Condition>>,
    }

    /// Each of its `regions` stays encoded until `decode_groups` comes to it.
    pub struct MultiRequest {
        #[prost(tag = 1, bytes = "bytes", repeated)] pub regions: Vec<Bytes> => charge_group,
        #[prost(tag = 2, uint64, required)] pub nonce_group: u64,
        #[prost(tag = 3, message, optional, boxed)] pub condition: Option<Box<Condition>>,
    }

    pub struct ActionOutcome {
        #[prost(tag = 1, uint64, required)] pub index: u64,
        #[prost(tag = 2, message, optional)] pub result: Option<RowResult>,
        #[prost(tag = 3, message, optional)] pub exception: Option<Pair>,
    }

    pub struct RegionOutcomes {
        #[prost(tag = 1, message, repeated)] pub outcomes: Vec<ActionOutcome>,
        #[prost(tag = 2, message, optional)] pub exception: Option<Pair>,
        #[prost(tag = 3, bool, optional)] pub is_applied: Option<bool>,
    }

    pub struct MultiResponse {
        #[prost(tag = 1, message, repeated)] pub regions: Vec<RegionOutcomes>,
        #[prost(tag = 2, bool, optional)] pub is_applied: Option<bool>,
    }

    pub struct Scan {
        #[prost(tag = 1, message, repeated)] pub columns: Vec<Column>,
        #[prost(tag = 2, message, repeated)] pub attributes: Vec<Pair>,
        #[prost(tag = 3, bytes = "bytes", required)] pub start: Bytes,
        #[prost(tag = 4, bytes = "bytes", required)] pub stop: Bytes,
        #[prost(tag = 5, message, optional)] pub filter: Option<Pair>,
        #[prost(tag = 6, message, required)] pub time: TimeRange,
        #[prost(tag = 7, uint64, optional)] pub versions: Option<u64>,
        #[prost(tag = 9, uint64, required)] pub cells_per_result: u64,
        #[prost(tag = 10, uint64, required)] pub most_bytes: u64,
        #[prost(tag = 11, uint64, optional)] pub cells_per_family: Option<u64>,
        #[prost(tag = 12, uint64, required)] pub offset_in_family: u64,
        #[prost(tag = 15, bool, required)] pub is_reversed: bool,
        #[prost(tag = 19, message, repeated)] pub family_times: Vec<FamilyTimeRange>,
        #[prost(tag = 21, bool, optional)] pub includes_start: Option<bool>,
        #[prost(tag = 22, bool, optional)] pub includes_stop: Option<bool>,
        #[prost(tag = 24, bool, required)] pub wants_cursor: bool,
    }

    pub struct ScanRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, message, required)] pub scan: Scan,
        #[prost(tag = 3, uint64, optional)] pub scanner: Option<u64>,
        #[prost(tag = 4, uint64, optional)] pub results: Option<u64>,
        #[prost(tag = 5, bool, required)] pub closes: bool,
        #[prost(tag = 6, uint64, optional)] pub call_number: Option<u64>,
        #[prost(tag = 7, bool, required)] pub takes_partials: bool,
        #[prost(tag = 8, bool, required)] pub takes_heartbeats: bool,
        #[prost(tag = 9, bool, required)] pub wants_metrics: bool,
        #[prost(tag = 10, bool, required)] pub only_renews: bool,
        #[prost(tag = 11, uint64, required)] pub rows_left: u64,
    }

    pub struct ScanResponse {
        #[prost(tag = 1, uint64, repeated, packed = false)] pub cells_in_block: Vec<u64>,
        #[prost(tag = 2, uint64, optional)] pub scanner: Option<u64>,
        #[prost(tag = 3, bool, optional)] pub has_more: Option<bool>,
        #[prost(tag = 4, uint64, optional)] pub lease_ms: Option<u64>,
        #[prost(tag = 5, message, repeated)] pub results: Vec<RowResult>,
        #[prost(tag = 7, bool, repeated, packed = false)] pub are_partial: Vec<bool>,
        #[prost(tag = 8, bool, optional)] pub has_more_in_region: Option<bool>,
        #[prost(tag = 9, bool, optional)] pub is_heartbeat: Option<bool>,
        #[prost(tag = 10, message, optional)] pub metrics: Option<Metrics>,
        #[prost(tag = 12, message, optional)] pub cursor: Option<OneBytes>,
    }

    pub struct Metrics {
        #[prost(tag = 1, message, repeated)] pub counts: Vec<Count>,
    }

    pub struct Count {
        #[prost(tag = 1, string, required)] pub name: String,
        #[prost(tag = 2, uint64, required)] pub value: u64,
    }

    pub struct ServiceRequest {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, message, required)] pub call: ServiceCall,
    }

    pub struct ServiceCall {
        #[prost(tag = 1, bytes = "bytes", required)] pub row: Bytes,
        #[prost(tag = 2, string, required)] pub service: String,
        #[prost(tag = 3, string, required)] pub method: String,
        #[prost(tag = 4, bytes = "bytes", required)] pub request: Bytes,
    }

    pub struct ServiceResponse {
        #[prost(tag = 1, message, required)] pub region: RegionSpecifier,
        #[prost(tag = 2, message, required)] pub answer: Pair,
    }

    pub struct AggregateRequest {
        #[prost(tag = 1, string, required)] pub interpreter: String,
        #[prost(tag = 2, message, required)] pub scan: Scan,
    }

    pub struct AggregateResponse {
        #[prost(tag = 1, bytes = "bytes", repeated)] pub figures: Vec<Bytes>,
        #[prost(tag = 2, bytes = "bytes", optional)] pub rows: Option<Bytes>,
    }

    /// This and the following stand for the many messages that have one field.
    pub struct OneBytes {
        #[prost(tag = 1, bytes = "bytes", required)] pub value: Bytes,
    }

    pub struct OneText {
        #[prost(tag = 1, string, required)] pub value: String,
    }

    pub struct OneNumber {
        #[prost(tag = 1, uint64, required)] pub value: u64,
    }

    pub struct OneDouble {
        #[prost(tag = 1, double, required)] pub value: f64,
    }

    pub struct OneFloat {
        #[prost(tag = 1, float, required)] pub value: f32,
    }

    pub struct OneFlag {
        #[prost(tag = 1, bool, required)] pub value: bool,
    }
}
