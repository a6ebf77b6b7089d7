//! The messages of the filters and comparators that have more than one plain field.

use bytes::Bytes;

use super::{OneBytes, Pair};

messages! {
    Compare { 1 operator: u64, 2 comparator: Option<Pair> }
    CompareFilter { 1 compare: Compare }
    DependentColumnFilter { 1 compare: Compare, 2 family: Bytes, 3 qualifier: Bytes, 4 drops_column: bool }
    ColumnValueFilter {
        1 family: Bytes,
        2 qualifier: Bytes,
        3 operator: u64,
        4 comparator: Pair,
        5 filters_if_missing: bool,
        6 is_latest_only: bool,
    }
    ExcludeFilter { 1 filter: ColumnValueFilter }
    PaginationFilter { 1 limit: u64, 2 offset: u64, 3 qualifier: Option<Bytes> }
    ColumnRangeFilter { 1 min: Option<Bytes>, 2 includes_min: bool, 3 max: Option<Bytes>, 4 includes_max: bool }
    FuzzyRowFilter { 1 keys_and_masks: Vec<Pair> }
    RowRange { 1 start: Bytes, 2 includes_start: bool, 3 stop: Bytes, 4 includes_stop: bool }
    RowRangesFilter { 1 ranges: Vec<RowRange> }
    QualifiersFilter { 1 qualifiers: Vec<Bytes> }
    WrappingFilter { 1 filter: Pair }
    FilterList { 1 operator: u64, 2 filters: Vec<Pair> }

    BytesComparator { 1 operand: OneBytes, 2 bit_operator: u64 }
    ComponentComparator { 1 value: Bytes, 2 offset: u64 }
    RegexComparator { 1 pattern: String, 2 flags: u64, 3 charset: String }
}
