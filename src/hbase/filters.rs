//! HBase's filters and comparators, which travel as the name of a class and a message.

use bigdecimal::BigDecimal;
use bigdecimal::num_bigint::BigInt;
use bytes::Bytes;

use super::proto::{self, OneBytes, OneFlag, OneFloat, OneNumber, OneText, Pair, decode};
use crate::model::limits::{self, MAX_FILTER, MAX_FILTER_DEPTH, MAX_FILTER_NODES};
use crate::model::{
    BitOp, ColumnTest, Comparator, CompareOp, Comparison, Error, Escaped, Filter, FuzzyKey,
    KeyRange, Result, varint,
};

const PACKAGE: &[u8] = b"org.apache.hadoop.hbase.filter.";
const MUST_PASS_ONE: u64 = 2;
/// Bytes of a decimal number, whose digits take quadratic time to write out.
const MOST_DECIMAL: usize = 1024;

fn invalid<T>(cause: impl Into<String>) -> Result<T> {
    Err(Error::Invalid(cause.into()))
}

fn unknown_class<T>(kind: &str, class: &[u8]) -> Result<T> {
    invalid(format!("Minke runs no Java, and does not have the {kind} {}", Escaped::brief(class)))
}

fn class(pair: &Pair) -> &[u8] {
    pair.name.strip_prefix(PACKAGE).unwrap_or_default()
}

pub fn filter(pair: &Pair) -> Result<Filter> {
    limits::check_size("the filter", pair.value.len(), MAX_FILTER)?;
    nested(pair, 1, &mut 0)
}

fn nested(pair: &Pair, depth: usize, parts: &mut usize) -> Result<Filter> {
    *parts += 1;
    if depth > MAX_FILTER_DEPTH || *parts > MAX_FILTER_NODES {
        let limits = format!("{MAX_FILTER_DEPTH} levels or {MAX_FILTER_NODES} parts");
        return invalid(format!("the filter has more than {limits}"));
    }
    let mut inner =
        || nested(&decode::<proto::WrappingFilter>(&pair.value)?.filter, depth + 1, parts);
    match class(pair) {
        b"SkipFilter" => inner().map(|it| Filter::Skip(it.into())),
        b"WhileMatchFilter" => inner().map(|it| Filter::WhileMatch(it.into())),
        b"FilterWrapper" => inner(),
        b"FilterList" => {
            let proto::FilterList { operator, filters } = decode(&pair.value)?;
            let filters = filters.iter().map(|it| nested(it, depth + 1, parts));
            let list = if operator == MUST_PASS_ONE { Filter::OneOf } else { Filter::AllOf };
            filters.collect::<Result<_>>().map(list)
        }
        _ => leaf(pair),
    }
}

fn leaf(pair: &Pair) -> Result<Filter> {
    let message = &pair.value;
    let bytes = || decode::<OneBytes>(message).map(|it| it.value);
    let number = || decode::<OneNumber>(message).map(|it| it.value);
    let qualifiers = || decode::<proto::QualifiersFilter>(message).map(|it| it.qualifiers);
    let compared = || {
        let proto::Compare { operator, comparator } =
            decode::<proto::CompareFilter>(message)?.compare;
        comparison(operator, &comparator.unwrap_or_default())
    };
    Ok(match class(pair) {
        b"RowFilter" => Filter::Row(compared()?),
        b"FamilyFilter" => Filter::Family(compared()?),
        b"QualifierFilter" => Filter::Qualifier(compared()?),
        b"ValueFilter" => Filter::Value(compared()?),
        b"DependentColumnFilter" => {
            let proto::DependentColumnFilter { compare, family, qualifier, drops_column } =
                decode(message)?;
            let comparison = compare.comparator.map(|it| comparison(compare.operator, &it));
            let comparison = comparison.transpose()?;
            Filter::DependentColumn { family, qualifier, drop_column: drops_column, comparison }
        }
        b"ColumnValueFilter" => {
            let ColumnTest { family, qualifier, comparison, .. } = column_test(decode(message)?)?;
            Filter::ColumnValue { family, qualifier, comparison }
        }
        b"SingleColumnValueFilter" => Filter::SingleColumnValue(column_test(decode(message)?)?),
        b"SingleColumnValueExcludeFilter" => Filter::SingleColumnValueExclude(column_test(
            decode::<proto::ExcludeFilter>(message)?.filter,
        )?),
        b"PrefixFilter" => Filter::Prefix(bytes()?),
        b"PageFilter" => Filter::Page(number()?),
        b"FilterAllFilter" => Filter::Page(0),
        b"KeyOnlyFilter" => Filter::KeyOnly { length_as_value: decode::<OneFlag>(message)?.value },
        b"FirstKeyOnlyFilter" => Filter::FirstKeyOnly,
        b"FirstKeyValueMatchingQualifiersFilter" => Filter::UpToQualifier(qualifiers()?),
        b"InclusiveStopFilter" => Filter::InclusiveStop(bytes()?),
        b"TimestampsFilter" => Filter::Timestamps(packed(&bytes()?)?),
        b"ColumnCountGetFilter" => Filter::ColumnCountGet(number()? as u32),
        b"ColumnPaginationFilter" => {
            let proto::PaginationFilter { limit, offset, qualifier } = decode(message)?;
            match (limit as u32, qualifier) {
                (limit, Some(qualifier)) => Filter::ColumnPaginationFrom { limit, qualifier },
                (limit, None) => Filter::ColumnPagination { limit, offset: offset as u32 },
            }
        }
        b"ColumnPrefixFilter" => Filter::ColumnPrefix(bytes()?),
        b"MultipleColumnPrefixFilter" => Filter::MultipleColumnPrefix(qualifiers()?),
        b"ColumnRangeFilter" => {
            let proto::ColumnRangeFilter { min, includes_min, max, includes_max } =
                decode(message)?;
            Filter::ColumnRange {
                min,
                min_inclusive: includes_min,
                max,
                max_inclusive: includes_max,
            }
        }
        b"RandomRowFilter" => Filter::RandomRow(decode::<OneFloat>(message)?.value),
        b"FuzzyRowFilter" => {
            let keys_and_masks = decode::<proto::FuzzyRowFilter>(message)?.keys_and_masks;
            Filter::FuzzyRow(keys_and_masks.into_iter().map(fuzzy).collect())
        }
        b"MultiRowRangeFilter" => {
            let ranges = decode::<proto::RowRangesFilter>(message)?.ranges.into_iter();
            let keys = |it: proto::RowRange| {
                KeyRange::between((&it.start, it.includes_start), (&it.stop, it.includes_stop))
            };
            Filter::MultiRowRange(ranges.map(keys).collect())
        }
        _ => return unknown_class("filter", &pair.name),
    })
}

fn column_test(filter: proto::ColumnValueFilter) -> Result<ColumnTest> {
    Ok(ColumnTest {
        comparison: comparison(filter.operator, &filter.comparator)?,
        family: filter.family,
        qualifier: filter.qualifier,
        filter_if_missing: filter.filters_if_missing,
        latest_version_only: filter.is_latest_only,
    })
}

fn packed(mut bytes: &[u8]) -> Result<Vec<u64>> {
    let numbers = std::iter::from_fn(|| (!bytes.is_empty()).then(|| varint::take(&mut bytes)));
    numbers.collect::<Option<_>>().map_or_else(|| invalid("a timestamp is malformed"), Ok)
}

/// Java rewrites a mask to 255 where a byte is fixed, and elsewhere to 2, or to 0 in old versions.
/// Other clients send what the user gave: 0 where a byte is fixed, and elsewhere 1.
fn fuzzy(Pair { name: key, value: mask }: Pair) -> FuzzyKey {
    let is_rewritten = mask.iter().any(|byte| *byte != 0)
        && [0, 2].iter().any(|any| mask.iter().all(|byte| byte == any || *byte == 0xFF));
    let mask =
        if is_rewritten { mask.iter().map(|it| u8::from(*it != 0xFF)).collect() } else { mask };
    FuzzyKey { key, mask }
}

pub fn operator(number: u64) -> Result<CompareOp> {
    use CompareOp::*;
    let all = [Less, LessOrEqual, Equal, NotEqual, GreaterOrEqual, Greater, NoOp];
    all.get(number as usize).copied().map_or_else(|| invalid("an operator is unknown"), Ok)
}

fn comparison(number: u64, pair: &Pair) -> Result<Comparison> {
    Ok(Comparison::new(operator(number)?, comparator(pair)?))
}

/// The bytes that a condition compares with, whatever the kind of its comparator.
pub fn operand(pair: &Pair) -> Result<Bytes> {
    Ok(match comparator(pair)? {
        Comparator::Null => Bytes::new(),
        Comparator::BinaryComponent { value, .. } => value,
        Comparator::Substring(text) => text.into(),
        Comparator::RegexString(_) => decode::<proto::RegexComparator>(&pair.value)?.pattern.into(),
        _ => decode::<proto::BytesComparator>(&pair.value)?.operand.value,
    })
}

fn comparator(pair: &Pair) -> Result<Comparator> {
    let message = &pair.value;
    let bytes = || decode::<proto::BytesComparator>(message).map(|it| it.operand.value);
    Ok(match class(pair) {
        b"BinaryComparator" => Comparator::Binary(bytes()?),
        b"BinaryPrefixComparator" => Comparator::BinaryPrefix(bytes()?),
        b"BinaryComponentComparator" => {
            let proto::ComponentComparator { value, offset } = decode(message)?;
            Comparator::BinaryComponent { value, offset: offset as u32 }
        }
        b"LongComparator" => match bytes()?.first_chunk() {
            Some(long) => Comparator::Long(i64::from_be_bytes(*long)),
            None => return invalid("the operand of a LongComparator must have 8 bytes"),
        },
        b"BigDecimalComparator" => {
            let (digits, scale) = decimal(&bytes()?)?.into_bigint_and_scale();
            Comparator::BigDecimal(format!("{digits}e{}", -scale))
        }
        b"NullComparator" => Comparator::Null,
        b"BitComparator" => {
            let op = match decode::<proto::BytesComparator>(message)?.bit_operator {
                1 => BitOp::And,
                2 => BitOp::Or,
                3 => BitOp::Xor,
                _ => return invalid("the operator of a BitComparator is unknown"),
            };
            Comparator::Bit { value: bytes()?, op }
        }
        b"RegexStringComparator" => Comparator::RegexString(pattern(decode(message)?)?),
        b"SubstringComparator" => Comparator::Substring(decode::<OneText>(message)?.value),
        _ => return unknown_class("comparator", &pair.name),
    })
}

/// HBase's encoding: a 4-byte scale, then the digits.
pub fn decimal(bytes: &[u8]) -> Result<BigDecimal> {
    limits::check_size("a decimal number", bytes.len(), MOST_DECIMAL)?;
    match bytes.split_first_chunk() {
        Some((scale, digits @ [_, ..])) => {
            let scale = i32::from_be_bytes(*scale).into();
            Ok(BigDecimal::new(BigInt::from_signed_bytes_be(digits), scale))
        }
        _ => invalid("a decimal number must have at least 5 bytes"),
    }
}

/// Moves Java's flags into the pattern.
fn pattern(
    proto::RegexComparator { pattern, flags, charset }: proto::RegexComparator,
) -> Result<String> {
    let [ignores_case, has_comments, has_lines, is_literal, dot_is_all, is_canonical] =
        [2, 4, 8, 16, 32, 128].map(|flag| flags & flag != 0);
    if !["UTF-8", "UTF8", ""].contains(&&charset.to_ascii_uppercase()[..]) {
        let charset = Escaped::brief(charset.as_bytes());
        return invalid(format!("regular expressions take only UTF-8, and not {charset}"));
    } else if is_canonical {
        return invalid("regular expressions do not take the flag CANON_EQ");
    }
    let switches = [
        (ignores_case, "(?i)"),
        (has_comments && !is_literal, "(?x)"),
        (has_lines, "(?m)"),
        (!dot_is_all, "(?-s)"),
    ];
    let switches: String = switches.into_iter().filter(|it| it.0).map(|it| it.1).collect();
    Ok(switches + &if is_literal { regex::escape(&pattern) } else { pattern })
}
