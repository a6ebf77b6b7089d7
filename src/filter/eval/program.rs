//! A filter checked and laid out for running. It holds no state, so any number of reads share one.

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

/// Every page of a scan brings its filter again.
const CACHE_BYTES: u64 = 8 << 20;
/// A larger filter is not compiled on a thread that serves requests.
const SMALL_FILTER: usize = 4 << 10;

/// What a verdict of a custom filter counts as, in bytes gone through.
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
    /// `slot` is the place of its timestamps in a run.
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
    /// Qualifiers in one of these, which are in order and apart.
    Qualifiers(Vec<KeyRange>),
    Random(f32),
    /// FuzzyRow and MultiRowRange, which in HBase refuse cells and not keys. Only FuzzyRow then
    /// refuses the row as well.
    Keys {
        bounds: Bounds,
        refuses_rows: bool,
    },
    /// The place of its judge in a run.
    Custom(usize),
    Skip(usize),
    While(usize),
    AllOf(Vec<usize>),
    OneOf(Vec<usize>),
}

impl Node {
    /// Whether an all-of list asks it where to seek, even after an earlier part has refused.
    pub fn hints(&self) -> bool {
        matches!(self, Self::Qualifiers(_) | Self::Keys { .. } | Self::Timestamps(_))
    }
}

/// A column whose newest value can refuse its row.
pub struct Screen<'a> {
    pub family: &'a [u8],
    pub qualifier: &'a Bytes,
    test: &'a Test,
    filter_if_missing: bool,
}

impl Screen<'_> {
    pub fn passes(&self, value: Option<&[u8]>) -> Result<bool> {
        value.map_or(Ok(!self.filter_if_missing), |value| self.test.holds(value))
    }
}

#[derive(Default)]
pub struct Program {
    /// Each part comes before the filter that holds it, so the last is the whole.
    pub(super) nodes: Vec<Node>,
    /// For a forward and a reverse scan.
    bounds: Vec<Bounds>,
    /// What is taken out of a row once all its cells have been seen: columns, and the cells that
    /// these slots have no timestamp for.
    pub(super) excluded: Vec<Column>,
    pub(super) dependencies: Vec<usize>,
    pub(super) slots: usize,
    /// Single-column tests that refuse a row by themselves, whatever else is in it.
    pub(super) screens: Vec<usize>,
    /// Whether a row must be read to its end before any of it is given out.
    pub(super) judges_rows: bool,
    /// If not, a row passes whole or not at all.
    pub looks_at_cells: bool,
    /// Whether any part remembers the cells that it has seen.
    pub(super) has_memory: bool,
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
    /// `None` if that would take long, and `may_take_long` is false.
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
        program.screens = program.find_screens();
        let program = Arc::new(program);
        COMPILED.insert(bytes.clone(), program.clone());
        Ok(Some(program))
    }

    /// Only where no other part could hide a tested column, or count a row before it is refused.
    fn find_screens(&self) -> Vec<usize> {
        use Node::*;
        let parts =
            if let AllOf(parts) = &self.nodes[self.root()] { parts } else { &vec![self.root()] };
        let (mut screens, mut has_counted) = (Vec::new(), false);
        for &part in parts {
            match self.nodes[part] {
                SingleColumn { latest_only: true, .. } if !has_counted => screens.push(part),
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
        screens
    }

    /// Going straight to these spares the other cells of most rows.
    pub fn screens(&self) -> impl Iterator<Item = Screen<'_>> {
        self.screens.iter().filter_map(|at| match &self.nodes[*at] {
            &Node::SingleColumn {
                column: Column { ref family, ref qualifier },
                ref test,
                filter_if_missing,
                ..
            } => Some(Screen { family, qualifier, test, filter_if_missing }),
            _ => None,
        })
    }

    pub(super) fn root(&self) -> usize {
        self.nodes.len() - 1
    }

    /// Leaves out of a range keys that cannot pass, from the end where the scan goes on.
    pub fn narrow(&self, range: KeyRange, reverse: bool) -> KeyRange {
        self.bounds[usize::from(reverse)].narrow(range, reverse)
    }

    pub fn admits(&self, key: &[u8], reverse: bool) -> bool {
        self.bounds[usize::from(reverse)].admits(key)
    }

    /// The work of judging this many bytes of a cell or key, as bytes gone through.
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

    /// `edits_rows` is false inside Skip and WhileMatch, which in HBase do not pass that stage on.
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
                Node::Keys { bounds: Bounds::of_part(filter, false), refuses_rows: true }
            }
            Filter::MultiRowRange(_) => {
                Node::Keys { bounds: Bounds::of_part(filter, false), refuses_rows: false }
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
        let judges_rows = matches!(
            node,
            Dependent { .. } | SingleColumn { .. } | Page(_) | ColumnCount(_) | Skip(_) | While(_)
        );
        self.judges_rows |= judges_rows;
        self.looks_at_cells |=
            !matches!(node, Row(_) | Random(_) | Prefix(_) | InclusiveStop(_) | Page(_) | AllOf(_));
        self.has_memory |=
            matches!(node, FirstKeyOnly | UpToQualifier(_) | Pagination { .. } | ColumnValue(..))
                || (judges_rows && !matches!(node, Page(_)));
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
