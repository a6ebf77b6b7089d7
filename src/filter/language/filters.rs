//! The filters that have a name, and their arguments.

use std::collections::HashSet;

use bytes::Bytes;

use super::arguments::Argument;
use super::comparators::comparison;
use super::error::{Problem, Result, excerpt};
use crate::model::suggest::hint;
use crate::{ColumnTest, Filter, FuzzyKey, KeyRange};

/// The syntax of one named filter, and how to build it from its arguments.
pub struct Form {
    pub name: &'static str,
    pub arguments: &'static str,
    counts: Counts,
    /// Builds the filter. It is only called with a number of arguments that `counts` allows.
    make: fn(&[Argument]) -> Result<Filter>,
}

enum Counts {
    OneOf(&'static [usize]),
    Any,
    /// One or more groups of this many arguments.
    GroupsOf(usize),
}
use Counts::{Any, GroupsOf, OneOf};

const fn form(
    name: &'static str,
    arguments: &'static str,
    counts: Counts,
    make: fn(&[Argument]) -> Result<Filter>,
) -> Form {
    Form { name, arguments, counts, make }
}

const COMPARISON: &str = "OP, 'comparator'";
const COLUMN_TEST: &str =
    "'family', 'qualifier', OP, 'comparator' [, FILTER_IF_MISSING, LATEST_VERSION_ONLY]";

pub const FORMS: &[Form] = &[
    form("RowFilter", COMPARISON, OneOf(&[2]), |a| comparison(&a[0], &a[1]).map(Filter::Row)),
    form("FamilyFilter", COMPARISON, OneOf(&[2]), |a| comparison(&a[0], &a[1]).map(Filter::Family)),
    form("QualifierFilter", COMPARISON, OneOf(&[2]), |a| {
        comparison(&a[0], &a[1]).map(Filter::Qualifier)
    }),
    form("ValueFilter", COMPARISON, OneOf(&[2]), |a| comparison(&a[0], &a[1]).map(Filter::Value)),
    form(
        "DependentColumnFilter",
        "'family', 'qualifier' [, DROP_COLUMN [, OP, 'comparator']]",
        OneOf(&[2, 3, 5]),
        dependent_column,
    ),
    form("ColumnValueFilter", "'family', 'qualifier', OP, 'comparator'", OneOf(&[4]), |a| {
        let ColumnTest { family, qualifier, comparison, .. } = column_test(a)?;
        Ok(Filter::ColumnValue { family, qualifier, comparison })
    }),
    form("SingleColumnValueFilter", COLUMN_TEST, OneOf(&[4, 6]), |a| {
        column_test(a).map(Filter::SingleColumnValue)
    }),
    form("SingleColumnValueExcludeFilter", COLUMN_TEST, OneOf(&[4, 6]), |a| {
        column_test(a).map(Filter::SingleColumnValueExclude)
    }),
    form("PrefixFilter", "'prefix'", OneOf(&[1]), |a| a[0].bytes().map(Filter::Prefix)),
    form("PageFilter", "ROWS", OneOf(&[1]), |a| a[0].long().map(Filter::Page)),
    form("KeyOnlyFilter", "[LENGTH_AS_VALUE]", OneOf(&[0, 1]), |a| {
        Ok(Filter::KeyOnly { length_as_value: flag(a, 0, false)? })
    }),
    form("FirstKeyOnlyFilter", "", OneOf(&[0]), |_| Ok(Filter::FirstKeyOnly)),
    form("InclusiveStopFilter", "'row'", OneOf(&[1]), |a| a[0].bytes().map(Filter::InclusiveStop)),
    form("TimestampsFilter", "TIMESTAMP, ...", Any, |a| {
        a.iter().map(Argument::long).collect::<Result<_>>().map(Filter::Timestamps)
    }),
    form("ColumnCountGetFilter", "LIMIT", OneOf(&[1]), |a| a[0].int().map(Filter::ColumnCountGet)),
    form("ColumnPaginationFilter", "LIMIT, OFFSET | 'qualifier'", OneOf(&[2]), column_pagination),
    form("ColumnPrefixFilter", "'prefix'", OneOf(&[1]), |a| a[0].bytes().map(Filter::ColumnPrefix)),
    form("MultipleColumnPrefixFilter", "'prefix', ...", Any, column_prefixes),
    form("ColumnRangeFilter", "'min', INCLUSIVE, 'max', INCLUSIVE", OneOf(&[4]), column_range),
    form("RandomRowFilter", "CHANCE", OneOf(&[1]), |a| a[0].chance().map(Filter::RandomRow)),
    form("FuzzyRowFilter", "'key', 'mask', ...", GroupsOf(2), |a| {
        a.chunks(2).map(fuzzy_key).collect::<Result<_>>().map(Filter::FuzzyRow)
    }),
    form("MultiRowRangeFilter", "'start', INCLUSIVE, 'stop', INCLUSIVE, ...", GroupsOf(4), |a| {
        a.chunks(4).map(row_range).collect::<Result<_>>().map(Filter::MultiRowRange)
    }),
    form("CustomFilter", "'name' [, 'argument']", OneOf(&[1, 2]), custom),
];

impl Form {
    pub fn named(name: &[u8], at: usize) -> Result<&'static Self> {
        let names = FORMS.iter().map(|form| form.name).chain(["SKIP", "WHILE"]);
        FORMS.iter().find(|form| form.name.as_bytes() == name).ok_or_else(|| {
            let name = excerpt(name);
            let help = match name.as_str() {
                "SkipFilter" => Some("write SKIP before a filter".into()),
                "WhileMatchFilter" => Some("write WHILE before a filter".into()),
                "FilterList" => Some("join filters with AND or OR".into()),
                _ => hint(&name, names),
            };
            let help = help.map(|help| format!("; {help}")).unwrap_or_default();
            Problem::new(at, format!("unknown filter {name}{help}"))
        })
    }

    pub fn build(&self, arguments: &[Argument], at: usize) -> Result<Filter> {
        let count = arguments.len();
        let fits = match self.counts {
            OneOf(counts) => counts.contains(&count),
            Any => true,
            GroupsOf(size) => count > 0 && count.is_multiple_of(size),
        };
        if !fits {
            let Self { name, arguments, .. } = self;
            let message = format!("{name} has {count} argument(s); write {name}({arguments})");
            return Err(Problem::new(at, message));
        }
        (self.make)(arguments)
    }
}

fn flag(arguments: &[Argument], index: usize, default: bool) -> Result<bool> {
    arguments.get(index).map_or(Ok(default), Argument::boolean)
}

fn dependent_column(arguments: &[Argument]) -> Result<Filter> {
    Ok(Filter::DependentColumn {
        family: arguments[0].bytes()?,
        qualifier: arguments[1].bytes()?,
        drop_column: flag(arguments, 2, false)?,
        comparison: arguments.get(3..5).map(|last| comparison(&last[0], &last[1])).transpose()?,
    })
}

fn column_test(arguments: &[Argument]) -> Result<ColumnTest> {
    Ok(ColumnTest {
        family: arguments[0].bytes()?,
        qualifier: arguments[1].bytes()?,
        comparison: comparison(&arguments[2], &arguments[3])?,
        filter_if_missing: flag(arguments, 4, false)?,
        latest_version_only: flag(arguments, 5, true)?,
    })
}

fn column_pagination(arguments: &[Argument]) -> Result<Filter> {
    let (limit, start) = (arguments[0].int()?, &arguments[1]);
    if start.is_quoted() {
        return Ok(Filter::ColumnPaginationFrom { limit, qualifier: start.bytes()? });
    }
    Ok(Filter::ColumnPagination { limit, offset: start.int()? })
}

fn column_prefixes(arguments: &[Argument]) -> Result<Filter> {
    let mut seen = HashSet::new();
    let prefixes = arguments.iter().map(|argument| {
        let prefix = argument.bytes()?;
        let is_new = seen.insert(prefix.clone());
        is_new.then_some(prefix).ok_or_else(|| argument.problem("this prefix is given twice"))
    });
    prefixes.collect::<Result<_>>().map(Filter::MultipleColumnPrefix)
}

fn column_range(arguments: &[Argument]) -> Result<Filter> {
    let bound = |argument: &Argument| Ok(Some(argument.bytes()?).filter(|it| !it.is_empty()));
    Ok(Filter::ColumnRange {
        min: bound(&arguments[0])?,
        min_inclusive: arguments[1].boolean()?,
        max: bound(&arguments[2])?,
        max_inclusive: arguments[3].boolean()?,
    })
}

fn fuzzy_key(arguments: &[Argument]) -> Result<FuzzyKey> {
    let (key, mask) = (arguments[0].bytes()?, arguments[1].bytes()?);
    let bits = mask.iter().map(|byte| b"\x00\x0101".contains(byte).then_some(byte & 1));
    match bits.collect::<Option<Bytes>>() {
        Some(mask) if mask.len() == key.len() => Ok(FuzzyKey { key, mask }),
        _ => Err(arguments[1].is_not(&format!(
            "a mask with a 0 (fixed) or a 1 (any) for each of the key's {} byte(s)",
            key.len()
        ))),
    }
}

fn custom(arguments: &[Argument]) -> Result<Filter> {
    let name = String::from_utf8(arguments[0].bytes()?.into()).ok().filter(|it| !it.is_empty());
    Ok(Filter::Custom {
        name: name.ok_or_else(|| arguments[0].is_not("the name of a coprocessor"))?,
        argument: arguments.get(1).map(Argument::bytes).transpose()?.unwrap_or_default(),
    })
}

fn row_range(arguments: &[Argument]) -> Result<KeyRange> {
    let (start, start_inclusive) = (arguments[0].bytes()?, arguments[1].boolean()?);
    let (stop, stop_inclusive) = (arguments[2].bytes()?, arguments[3].boolean()?);
    if !stop.is_empty() && stop < start {
        return Err(arguments[2].problem("this range stops before it starts"));
    }
    Ok(KeyRange::between((start, start_inclusive), (stop, stop_inclusive)))
}
