//! The messages of the filters and comparators that have more than one plain field.

use bytes::Bytes;

use super::{OneBytes, Pair};

messages! {
    pub struct Compare {
        #[prost(tag = 1, uint64, required)] pub operator: u64,
        #[prost(tag = 2, message, optional)] pub comparator: Option<Pair>,
    }

    pub struct CompareFilter {
        #[prost(tag = 1, message, required)] pub compare: Compare,
    }

    pub struct DependentColumnFilter {
        #[prost(tag = 1, message, required)] pub compare: Compare,
        #[prost(tag = 2, bytes = "bytes", required)] pub family: Bytes,
        #[prost(tag = 3, bytes = "bytes", required)] pub qualifier: Bytes,
        #[prost(tag = 4, bool, required)] pub drops_column: bool,
    }

    pub struct ColumnValueFilter {
        #[prost(tag = 1, bytes = "bytes", required)] pub family: Bytes,
        #[prost(tag = 2, bytes = "bytes", required)] pub qualifier: Bytes,
        #[prost(tag = 3, uint64, required)] pub operator: u64,
        #[prost(tag = 4, message, required)] pub comparator: Pair,
        #[prost(tag = 5, bool, required)] pub filters_if_missing: bool,
        #[prost(tag = 6, bool, required)] pub is_latest_only: bool,
    }

    pub struct ExcludeFilter {
        #[prost(tag = 1, message, required)] pub filter: ColumnValueFilter,
    }

    pub struct PaginationFilter {
        #[prost(tag = 1, uint64, required)] pub limit: u64,
        #[prost(tag = 2, uint64, required)] pub offset: u64,
        #[prost(tag = 3, bytes = "bytes", optional)] pub qualifier: Option<Bytes>,
    }

    pub struct ColumnRangeFilter {
        #[prost(tag = 1, bytes = "bytes", optional)] pub min: Option<Bytes>,
        #[prost(tag = 2, bool, required)] pub includes_min: bool,
        #[prost(tag = 3, bytes = "bytes", optional)] pub max: Option<Bytes>,
        #[prost(tag = 4, bool, required)] pub includes_max: bool,
    }

    pub struct FuzzyRowFilter {
        #[prost(tag = 1, message, repeated)] pub keys_and_masks: Vec<Pair>,
    }

    pub struct RowRange {
        #[prost(tag = 1, bytes = "bytes", required)] pub start: Bytes,
        #[prost(tag = 2, bool, required)] pub includes_start: bool,
        #[prost(tag = 3, bytes = "bytes", required)] pub stop: Bytes,
        #[prost(tag = 4, bool, required)] pub includes_stop: bool,
    }

    pub struct RowRangesFilter {
        #[prost(tag = 1, message, repeated)] pub ranges: Vec<RowRange>,
    }

    pub struct QualifiersFilter {
        #[prost(tag = 1, bytes = "bytes", repeated)] pub qualifiers: Vec<Bytes>,
    }

    pub struct WrappingFilter {
        #[prost(tag = 1, message, required)] pub filter: Pair,
    }

    pub struct FilterList {
        #[prost(tag = 1, uint64, required)] pub operator: u64,
        #[prost(tag = 2, message, repeated)] pub filters: Vec<Pair>,
    }

    pub struct BytesComparator {
        #[prost(tag = 1, message, required)] pub operand: OneBytes,
        #[prost(tag = 2, uint64, required)] pub bit_operator: u64,
    }

    pub struct ComponentComparator {
        #[prost(tag = 1, bytes = "bytes", required)] pub value: Bytes,
        #[prost(tag = 2, uint64, required)] pub offset: u64,
    }

    pub struct RegexComparator {
        #[prost(tag = 1, string, required)] pub pattern: String,
        #[prost(tag = 2, uint64, required)] pub flags: u64,
        #[prost(tag = 3, string, required)] pub charset: String,
    }
}
