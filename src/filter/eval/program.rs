//! A filter that is validated and compiled. It holds no state, so any number of reads can share it.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use super::bounds::Bounds;
use super::comparison::{REGEX_MEMORY, Test};
use crate::model::limits::{self, MAX_CUSTOM_FILTERS, MAX_REGEX, MAX_REGEXES};
use crate::model::{
    ColumnTest, Comparator, Comparison, EncodedFilter, Error, Filter, KeyRange, Result, Timestamp,
};

/// The size of the cache of compiled filters. Every page of a scan sends its filter again.
const CACHE_BYTES: u64 = 8 << 20;
/// A larger filter is not compiled on a thread that serves requests.
const SMALL_FILTER: usize = 4 << 10;

/// The cost of one call of a custom filter, as an equivalent number of bytes read.
const CUSTOM_COST: usize = 1 << 10;

pub(super) struct Column {
    pub family: Bytes,
    pub qualifier: Bytes,
}

pub(super) enum Node {
    Row(Test),
    Family(Test),
    Qualifier(Test),
    Value(Test),
    /// `slot` is the index of its set of timestamps in a [`Run`](super::Run).
    Dependent {
        column: Column,
        drop_column: bool,
        test: Option<Test>,
        slot: usize,
    },
    ColumnValue(Column, Test),
    SingleColumn {
        column: Column,
        test: Test,
        filter_if_missing: bool,
        latest_only: bool,
    },
    Prefix(Bytes),
    Page(u64),
    KeyOnly {
        length_as_value: bool,
    },
    FirstKeyOnly,
    /// Sorted.
    UpToQualifier(Vec<Bytes>),
    InclusiveStop(Bytes),
    /// Sorted.
    Timestamps(Vec<Timestamp>),
    ColumnCount(u64),
    Pagination {
        limit: u64,
        offset: u64,
        from: Bytes,
    },
    /// Passes qualifiers in one of these ranges, which are sorted and disjoint.
    Qualifiers(Vec<KeyRange>),
    Random(f32),
    /// FuzzyRow and MultiRowRange, which in HBase reject cells and not keys. Only FuzzyRow then
    /// rejects the row as well.
    Keys {
        bounds: Bounds,
        rejects_rows: bool,
    },
    /// The index of this custom filter's state in a [`Run`](super::Run).
    Custom(usize),
    Skip(usize),
    While(usize),
    AllOf(Vec<usize>),
    OneOf(Vec<usize>),
}

impl Node {
    /// Whether an all-of list asks this part for a seek hint, even after an earlier part has
    /// rejected the cell.
    pub fn gives_seek_hints(&self) -> bool {
        matches!(self, Self::Qualifiers(_) | Self::Keys { .. } | Self::Timestamps(_))
    }
}

/// A test of one column's newest value, which can reject a row before its other cells are read.
pub struct Precheck<'a> {
    pub family: &'a [u8],
    pub qualifier: &'a Bytes,
    test: &'a Test,
    filter_if_missing: bool,
}

impl Precheck<'_> {
    pub fn passes(&self, value: Option<&[u8]>) -> Result<bool> {
        value.map_or(Ok(!self.filter_if_missing), |value| self.test.holds(value))
    }
}

#[derive(Default)]
pub struct Program {
    /// Each part comes before the filter that holds it, so the last node is the root.
    pub(super) nodes: Vec<Node>,
    /// The row keys that can pass, for a forward and for a reverse scan.
    bounds: Vec<Bounds>,
    /// The columns that SingleColumnValueExclude removes from a row once all its cells have been
    /// seen.
    pub(super) excluded: Vec<Column>,
    /// The slots of the dependent-column filters that remove cells at that stage. A cell stays only
    /// if each of these slots has its timestamp.
    pub(super) dependencies: Vec<usize>,
    /// The number of dependent-column filters.
    pub(super) slots: usize,
    /// The nodes that are a [`Precheck`]: they reject a row by themselves, whatever else is in it.
    pub(super) prechecks: Vec<usize>,
    /// Whether a row must be read to its end before any of it is returned.
    pub(super) needs_two_passes: bool,
    /// Whether the filter can treat a row's cells differently. If not, a row passes whole or not at
    /// all.
    pub looks_at_cells: bool,
    /// Whether any part remembers the cells that it has seen.
    pub(super) is_stateful: bool,
    pub(super) changes_values: bool,
    /// The name and argument of each custom filter.
    pub(super) customs: Vec<(String, Bytes)>,
    searches: usize,
    regexes: usize,
    regex_bytes: usize,
}

#[derive(Clone)]
struct ByMemory;

impl Weighter<Bytes, Arc<Program>> for ByMemory {
    fn weight(&self, encoded: &Bytes, program: &Arc<Program>) -> u64 {
        (16 * encoded.len() + 256 * program.nodes.len() + REGEX_MEMORY * program.regexes) as u64
    }
}

impl Program {
    /// Compiles a filter, or finds it in the cache. `None` if `may_take_long` is false and the
    /// filter would be slow to compile or is custom.
    pub fn of(encoded: &EncodedFilter, may_take_long: bool) -> Result<Option<Arc<Self>>> {
        static COMPILED: LazyLock<Cache<Bytes, Arc<Program>, ByMemory>> =
            LazyLock::new(|| Cache::with_weighter(32, CACHE_BYTES, ByMemory));
        let bytes = encoded.bytes()?;
        if !may_take_long && bytes.len() > SMALL_FILTER {
            return Ok(None);
        }
        if let Some(program) = COMPILED.get(bytes) {
            return Ok((may_take_long || program.customs.is_empty()).then_some(program));
        }
        let filter = encoded.decode()?;
        if !may_take_long && is_slow(&filter) {
            return Ok(None);
        }
        let mut program = Self::default();
        program.add(&filter, true)?;
        program.bounds = [false, true].map(|reverse| Bounds::of(&filter, reverse)).into();
        program.prechecks = program.find_prechecks();
        let program = Arc::new(program);
        COMPILED.insert(bytes.clone(), program.clone());
        Ok(Some(program))
    }

    /// A test can be a precheck only if no other part could hide its column, or count a row before
    /// the test rejects it.
    fn find_prechecks(&self) -> Vec<usize> {
        use Node::*;
        let parts =
            if let AllOf(parts) = &self.nodes[self.root()] { parts } else { &vec![self.root()] };
        let (mut prechecks, mut has_counted) = (Vec::new(), false);
        for &part in parts {
            match self.nodes[part] {
                SingleColumn { latest_only: true, .. } if !has_counted => prechecks.push(part),
                Page(_) => has_counted = true,
                Row(_)
                | Prefix(_)
                | InclusiveStop(_)
                | Keys { .. }
                | Random(_)
                | KeyOnly { .. } => {}
                _ => return Vec::new(),
            }
        }
        prechecks
    }

    /// Looking up these columns first saves reading the other cells of most rows.
    pub fn prechecks(&self) -> impl Iterator<Item = Precheck<'_>> {
        self.prechecks.iter().filter_map(|at| match &self.nodes[*at] {
            &Node::SingleColumn {
                column: Column { ref family, ref qualifier },
                ref test,
                filter_if_missing,
                ..
            } => Some(Precheck { family, qualifier, test, filter_if_missing }),
            _ => None,
        })
    }

    pub(super) fn root(&self) -> usize {
        self.nodes.len() - 1
    }

    /// Trims keys that cannot pass from a range, at least at the end from which the scan continues.
    pub fn narrow(&self, range: KeyRange, reverse: bool) -> KeyRange {
        self.bounds[usize::from(reverse)].narrow(range, reverse)
    }

    pub fn admits(&self, key: &[u8], reverse: bool) -> bool {
        self.bounds[usize::from(reverse)].admits(key)
    }

    /// The cost of filtering a cell or key of this size, as an equivalent number of bytes read.
    #[inline]
    pub fn cost(&self, bytes: usize) -> usize {
        8 * self.nodes.len() + CUSTOM_COST * self.customs.len() + 4 * self.searches * (bytes + 16)
    }

    fn test(&mut self, comparison: &Comparison) -> Result<Test> {
        if let Comparator::RegexString(pattern) = &comparison.comparator {
            self.regexes += 1;
            self.regex_bytes += pattern.len();
            limits::check_size("the text of the regular expressions", self.regex_bytes, MAX_REGEX)?;
            if self.regexes > MAX_REGEXES {
                let cause = format!("a filter can have at most {MAX_REGEXES} regular expressions");
                return Err(Error::Invalid(cause));
            }
        }
        Test::new(comparison).inspect(|test| self.searches += usize::from(test.searches()))
    }

    /// Adds the nodes of a filter, and gives the index of its root. `edits_rows` says whether it
    /// may remove cells from a finished row. It may not inside Skip and WhileMatch, since HBase's
    /// do not pass `filterRowCells` on.
    fn add(&mut self, filter: &Filter, edits_rows: bool) -> Result<usize> {
        let is_list = matches!(filter, Filter::AllOf(_) | Filter::OneOf(_));
        let parts = filter.children().iter().map(|part| self.add(part, edits_rows && is_list));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let column = |family: &Bytes, qualifier: &Bytes| Column {
            family: family.clone(),
            qualifier: qualifier.clone(),
        };
        let node = match filter {
            Filter::Row(comparison) => Node::Row(self.test(comparison)?),
            Filter::Family(comparison) => Node::Family(self.test(comparison)?),
            Filter::Qualifier(comparison) => Node::Qualifier(self.test(comparison)?),
            Filter::Value(comparison) => Node::Value(self.test(comparison)?),
            Filter::DependentColumn { family, qualifier, drop_column, comparison } => {
                let test = comparison.as_ref().map(|it| self.test(it)).transpose()?;
                let (column, slot) = (column(family, qualifier), self.slots);
                self.slots += 1;
                self.dependencies.extend(edits_rows.then_some(slot));
                Node::Dependent { column, drop_column: *drop_column, test, slot }
            }
            Filter::ColumnValue { family, qualifier, comparison } => {
                Node::ColumnValue(column(family, qualifier), self.test(comparison)?)
            }
            Filter::SingleColumnValue(test) | Filter::SingleColumnValueExclude(test) => {
                let ColumnTest { family, qualifier, comparison, .. } = test;
                if edits_rows && matches!(filter, Filter::SingleColumnValueExclude(_)) {
                    self.excluded.push(column(family, qualifier));
                }
                Node::SingleColumn {
                    column: column(family, qualifier),
                    test: self.test(comparison)?,
                    filter_if_missing: test.filter_if_missing,
                    latest_only: test.latest_version_only,
                }
            }
            Filter::Prefix(prefix) => Node::Prefix(prefix.clone()),
            Filter::Page(rows) => Node::Page(*rows),
            &Filter::KeyOnly { length_as_value } => Node::KeyOnly { length_as_value },
            Filter::FirstKeyOnly => Node::FirstKeyOnly,
            Filter::UpToQualifier(qualifiers) => {
                let mut sorted = qualifiers.clone();
                sorted.sort_unstable();
                Node::UpToQualifier(sorted)
            }
            Filter::InclusiveStop(key) => Node::InclusiveStop(key.clone()),
            Filter::Timestamps(timestamps) => {
                let mut sorted = timestamps.clone();
                sorted.sort_unstable();
                Node::Timestamps(sorted)
            }
            Filter::ColumnCountGet(limit) => Node::ColumnCount((*limit).into()),
            &Filter::ColumnPagination { limit, offset } => {
                Node::Pagination { limit: limit.into(), offset: offset.into(), from: Bytes::new() }
            }
            Filter::ColumnPaginationFrom { limit, qualifier } => {
                Node::Pagination { limit: (*limit).into(), offset: 0, from: qualifier.clone() }
            }
            Filter::ColumnPrefix(prefix) => Node::Qualifiers(vec![KeyRange::prefix(prefix)]),
            Filter::MultipleColumnPrefix(prefixes) if prefixes.is_empty() => Node::AllOf(parts),
            Filter::MultipleColumnPrefix(prefixes) => {
                Node::Qualifiers(KeyRange::union(prefixes.iter().map(KeyRange::prefix)))
            }
            Filter::ColumnRange { min, min_inclusive, max, max_inclusive } => {
                let past = |key: &Bytes, is_past| {
                    if is_past { KeyRange::after(key).start } else { key.clone() }
                };
                let start = min.as_ref().map(|min| past(min, !min_inclusive)).unwrap_or_default();
                let end = max.as_ref().map(|max| past(max, *max_inclusive));
                Node::Qualifiers(KeyRange::union([KeyRange { start, end }]))
            }
            Filter::RandomRow(chance) => Node::Random(*chance),
            Filter::FuzzyRow(keys) => {
                if keys
                    .iter()
                    .any(|it| it.key.len() != it.mask.len() || it.mask.iter().any(|mask| *mask > 1))
                {
                    let cause = "a fuzzy key needs a mask of its own length, of bytes 0 and 1";
                    return Err(Error::Invalid(cause.into()));
                }
                self.searches += keys.len() / 8;
                Node::Keys { bounds: Bounds::of_part(filter, false), rejects_rows: true }
            }
            Filter::MultiRowRange(_) => {
                Node::Keys { bounds: Bounds::of_part(filter, false), rejects_rows: false }
            }
            Filter::Custom { name, argument } => {
                if self.customs.len() == MAX_CUSTOM_FILTERS {
                    return Err(Error::Invalid(format!(
                        "a filter can have at most {MAX_CUSTOM_FILTERS} custom parts"
                    )));
                }
                self.customs.push((name.clone(), argument.clone()));
                Node::Custom(self.customs.len() - 1)
            }
            Filter::Skip(_) => Node::Skip(parts[0]),
            Filter::WhileMatch(_) => Node::While(parts[0]),
            Filter::AllOf(_) => Node::AllOf(parts),
            Filter::OneOf(_) if parts.is_empty() => Node::AllOf(parts),
            Filter::OneOf(_) => Node::OneOf(parts),
        };
        use Node::*;
        let needs_two_passes = matches!(
            node,
            Dependent { .. } | SingleColumn { .. } | Page(_) | ColumnCount(_) | Skip(_) | While(_)
        );
        self.needs_two_passes |= needs_two_passes;
        self.looks_at_cells |=
            !matches!(node, Row(_) | Random(_) | Prefix(_) | InclusiveStop(_) | Page(_) | AllOf(_));
        self.is_stateful |=
            matches!(node, FirstKeyOnly | UpToQualifier(_) | Pagination { .. } | ColumnValue(..))
                || (needs_two_passes && !matches!(node, Page(_)));
        self.changes_values |= matches!(node, KeyOnly { .. });
        self.nodes.push(node);
        Ok(self.root())
    }
}

fn is_slow(filter: &Filter) -> bool {
    use Filter::*;
    let comparison = match filter {
        Row(it) | Family(it) | Qualifier(it) | Value(it) | ColumnValue { comparison: it, .. } => it,
        DependentColumn { comparison: Some(it), .. } => it,
        Custom { .. } => return true,
        SingleColumnValue(test) | SingleColumnValueExclude(test) => &test.comparison,
        _ => return filter.children().iter().any(is_slow),
    };
    matches!(comparison.comparator, Comparator::RegexString(_))
}
