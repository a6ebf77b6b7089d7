use std::time::{Duration, Instant};

use bytes::Bytes;

use super::{filters, parse};
use crate::CompareOp::*;
use crate::Filter::*;
use crate::limits::{MAX_FILTER, MAX_FILTER_DEPTH, MAX_FILTER_NODES, MAX_REGEX};
use crate::model::{EncodedFilter, codec};
use crate::{BitOp, ColumnTest, Comparator, Comparison, Filter, FuzzyKey, KeyRange};

fn b(text: &'static str) -> Bytes {
    text.into()
}

fn filter(text: &str) -> Filter {
    text.parse().unwrap_or_else(|error| panic!("{text}: {error}"))
}

fn error(text: &str) -> String {
    text.parse::<Filter>().expect_err(text).to_string()
}

/// Whether the filter survives encoding and decoding unchanged.
fn travels(filter: &Filter) -> bool {
    let encoded = EncodedFilter::new(filter);
    codec::decode::<Filter>(encoded.bytes().unwrap()).is_ok_and(|decoded| decoded == *filter)
}

fn forms() -> Vec<(&'static str, Filter)> {
    let x = |op| Comparison::new(op, Comparator::binary("x"));
    let test = || ColumnTest::new("f", "q", x(Equal));
    let dependent = |drop_column, comparison| DependentColumn {
        family: b("f"),
        qualifier: b("q"),
        drop_column,
        comparison,
    };
    vec![
        ("RowFilter(<, 'binary:x')", Row(x(Less))),
        ("RowFilter(NO_OP, 'binary:x')", Row(x(NoOp))),
        ("FamilyFilter(<=,'binary:x')", Family(x(LessOrEqual))),
        ("QualifierFilter ( > , 'binary:x' )", Qualifier(x(Greater))),
        ("ValueFilter(>= 'binary:x',)", Value(x(GreaterOrEqual))),
        ("DependentColumnFilter('f', 'q')", dependent(false, None)),
        ("DependentColumnFilter('f', 'q', TRUE)", dependent(true, None)),
        ("DependentColumnFilter('f', 'q', false, <, 'binary:x')", dependent(false, Some(x(Less)))),
        (
            "ColumnValueFilter('f', 'q', !=, 'binary:x')",
            ColumnValue { family: b("f"), qualifier: b("q"), comparison: x(NotEqual) },
        ),
        ("SingleColumnValueFilter('f', 'q', =, 'binary:x')", SingleColumnValue(test())),
        (
            "SingleColumnValueFilter('f', 'q', =, 'binary:x', true, true)",
            SingleColumnValue(test().filter_if_missing()),
        ),
        (
            "SingleColumnValueExcludeFilter('f', 'q', =, 'binary:x', false, false)",
            SingleColumnValueExclude(test().any_version()),
        ),
        ("PrefixFilter('it''s) AND (''')", Filter::prefix("it's) AND ('")),
        ("PrefixFilter('')", Filter::prefix("")),
        ("PageFilter(010)", Page(10)),
        ("KeyOnlyFilter()", KeyOnly { length_as_value: false }),
        ("KeyOnlyFilter(True)", KeyOnly { length_as_value: true }),
        ("FirstKeyOnlyFilter ()", FirstKeyOnly),
        ("InclusiveStopFilter('z')", InclusiveStop(b("z"))),
        ("TimestampsFilter()", Timestamps(vec![])),
        ("TimestampsFilter(5, 3)", Timestamps(vec![5, 3])),
        ("ColumnCountGetFilter(4)", ColumnCountGet(4)),
        ("ColumnPaginationFilter(2, 3)", ColumnPagination { limit: 2, offset: 3 }),
        ("ColumnPaginationFilter(2, '3')", ColumnPaginationFrom { limit: 2, qualifier: b("3") }),
        ("ColumnPrefixFilter('q')", ColumnPrefix(b("q"))),
        ("MultipleColumnPrefixFilter('b', 'a')", MultipleColumnPrefix(vec![b("b"), b("a")])),
        (
            "ColumnRangeFilter('a', true, '', false)",
            ColumnRange { min: Some(b("a")), min_inclusive: true, max: None, max_inclusive: false },
        ),
        ("RandomRowFilter(0.5)", RandomRow(0.5)),
        (
            "FuzzyRowFilter('?a', '10', 'b?', '\0\x01')",
            FuzzyRow(vec![
                FuzzyKey { key: b("?a"), mask: b("\x01\0") },
                FuzzyKey { key: b("b?"), mask: b("\0\x01") },
            ]),
        ),
        (
            "MultiRowRangeFilter('k', true, 'k', true, 'm', false, '', false)",
            MultiRowRange(vec![
                KeyRange { start: b("k"), end: Some(b("k\0")) },
                KeyRange { start: b("m\0"), end: None },
            ]),
        ),
        ("CustomFilter('near', 'it''s')", Filter::custom("near", "it's")),
        ("CustomFilter('near')", Filter::custom("near", "")),
    ]
}

#[test]
fn every_filter_has_a_form() {
    for (text, expected) in forms() {
        assert_eq!(filter(text), expected, "{text}");
    }
    for (name, _) in filters() {
        assert!(forms().iter().any(|(text, _)| text.starts_with(name)), "{name}");
    }
    assert_eq!(parse(b"PrefixFilter('\xFF\0')"), Ok(Filter::prefix(b"\xFF\0")));
}

#[test]
fn every_comparator_has_a_form() {
    for (text, comparator) in [
        ("binary:a:b", Comparator::binary("a:b")),
        ("binary:", Comparator::binary("")),
        ("binaryprefix:a", Comparator::binary_prefix("a")),
        ("regexstring:^a(b)", Comparator::RegexString("^a(b)".into())),
        ("regexstringnocase:a|b", Comparator::RegexString("(?i)a|b".into())),
        ("substring:É", Comparator::Substring("É".into())),
        ("binarycomponent:3:a:b", Comparator::BinaryComponent { value: b("a:b"), offset: 3 }),
        ("long:-7", Comparator::Long(-7)),
        ("bigdecimal:-1.25e3", Comparator::BigDecimal("-1.25e3".into())),
        ("null", Comparator::Null),
        ("null:", Comparator::Null),
        ("bit:and:a", Comparator::Bit { value: b("a"), op: BitOp::And }),
        ("bit:OR:a", Comparator::Bit { value: b("a"), op: BitOp::Or }),
        ("bit:xor:a", Comparator::Bit { value: b("a"), op: BitOp::Xor }),
    ] {
        let expected = Value(Comparison::new(Equal, comparator));
        assert_eq!(filter(&format!("ValueFilter(=, '{text}')")), expected);
    }
}

#[test]
fn operators_bind_and_nest_as_in_hbase() {
    let skip = |inner| Skip(Box::new(inner));
    let until = |inner| WhileMatch(Box::new(inner));
    for (text, expected) in [
        ("(1)", Page(1)),
        ("((1))", Page(1)),
        ("1 AND 2 AND 3", AllOf(vec![Page(1), Page(2), Page(3)])),
        ("(1 AND 2)AND(3)", AllOf(vec![AllOf(vec![Page(1), Page(2)]), Page(3)])),
        ("1 OR 2 AND 3 OR 4", OneOf(vec![Page(1), AllOf(vec![Page(2), Page(3)]), Page(4)])),
        ("(1 OR 2 AND 3)", OneOf(vec![Page(1), AllOf(vec![Page(2), Page(3)])])),
        ("(1 OR 2)\n\tAND 3", AllOf(vec![OneOf(vec![Page(1), Page(2)]), Page(3)])),
        ("SKIP 1 AND WHILE 2", AllOf(vec![skip(Page(1)), until(Page(2))])),
        ("WHILE SKIP(1 OR 2)", until(skip(OneOf(vec![Page(1), Page(2)])))),
    ] {
        let expand = |c: char| if c.is_numeric() { format!("PageFilter({c})") } else { c.into() };
        assert_eq!(filter(&text.chars().map(expand).collect::<String>()), expected, "{text}");
    }
}

#[test]
fn errors_give_the_column_and_the_cause() {
    for (text, column, cause) in [
        ("", 1, "expected a filter, found the end"),
        ("PrefxFilter('a')", 1, "did you mean PrefixFilter?"),
        ("prefix('a')", 1, "did you mean PrefixFilter?"),
        ("skip PageFilter(1)", 1, "did you mean SKIP?"),
        ("PrefixFilter('é') and PageFilter(1)", 19, "did you mean AND?"),
        ("PageFilter(1) || PageFilter(2)", 15, "did you mean OR?"),
        ("PageFilter(1) PageFilter(2)", 15, "expected AND or OR"),
        ("PageFilter(1) AND", 18, "expected a filter"),
        ("(PageFilter(1)", 1, "never closed"),
        ("PageFilter(1))", 14, "closes nothing"),
        ("CustomFilter('', 'x')", 14, "expected the name of a coprocessor"),
        ("KeyOnlyFilter", 14, "expected '(' after KeyOnlyFilter"),
        ("PrefixFilter('a)", 14, "no closing '"),
        ("PrefixFilter('it's')", 18, "a quote in a string is written ''"),
        ("PrefixFilter(\"a\")", 14, "single quotes"),
        ("PrefixFilter(‘a’)", 14, "straight single quotes"),
        ("PageFilter(-1)", 12, "from 0 to"),
        ("ColumnCountGetFilter(2147483648)", 22, "from 0 to 2147483647"),
        ("SingleColumnValueFilter('f','q',=,'binary:x',true)", 1, "has 5 argument(s); write"),
        ("ValueFilter(==, 'binary:x')", 13, "one of <, <=, ="),
        ("ValueFilter(=, 'x')", 16, "'binary:x'"),
        ("ValueFilter(=, 'regex:x')", 16, "did you mean regexstring?"),
        ("ValueFilter(<, 'substring:x')", 13, "= or !="),
        ("ValueFilter(=, 'long:1.5')", 16, "64-bit integer"),
        ("ValueFilter(=, 'bigdecimal:NaN')", 16, "decimal number"),
        ("MultipleColumnPrefixFilter('a', 'a')", 33, "twice"),
        ("RandomRowFilter(50)", 17, "from 0 to 1"),
        ("FuzzyRowFilter('abc', '01')", 23, "3 byte(s)"),
        ("MultiRowRangeFilter('b', true, 'a', true)", 32, "stops before it starts"),
    ] {
        let error = error(text);
        assert!(error.starts_with(&format!("column {column} ")), "{text}: {error}");
        assert!(error.contains(cause), "{text}: {error}");
    }
    let error = parse(b"PrefixFilter('\x1B') x").unwrap_err();
    assert_eq!(error.pointer(), "  PrefixFilter('\\x1B') x\n                       ^");
}

#[test]
fn limits_are_those_of_the_server_and_are_met_quickly() {
    let skips = |depth: usize| format!("{}PageFilter(1)", "SKIP ".repeat(depth - 1));
    let lists = |depth: usize| {
        format!("{}PageFilter(1){}", "(".repeat(depth - 1), " OR PageFilter(1))".repeat(depth - 1))
    };
    let list = |nodes: usize| vec!["PageFilter(1)"; nodes - 1].join(" OR ");
    for text in [skips(MAX_FILTER_DEPTH), lists(MAX_FILTER_DEPTH), list(MAX_FILTER_NODES)] {
        assert!(travels(&filter(&text)));
    }
    let started = Instant::now();
    for (text, cause) in [
        (skips(MAX_FILTER_DEPTH + 1), "nested more than 100"),
        (lists(MAX_FILTER_DEPTH + 1), "nested more than 100"),
        (skips(400_000), "nested more than 100"),
        ("(".repeat(MAX_FILTER), "nested more than 100"),
        (list(MAX_FILTER_NODES + 1), "more than 10000 parts"),
        ("x".repeat(MAX_FILTER), "unknown filter"),
        ("x".repeat(MAX_FILTER + 1), "the limit is"),
        (format!("RowFilter(=, 'regexstring:{}')", "a".repeat(MAX_REGEX + 1)), "the limit is"),
    ] {
        let error = error(&text);
        assert!(error.contains(cause) && error.len() < 200, "{error}");
    }
    assert!(started.elapsed() < Duration::from_secs(10));
}

#[test]
fn mutated_filters_parse_or_fail_cleanly() {
    let seeds: Vec<_> = forms().into_iter().map(|(text, _)| text).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..20_000 {
        let [one, other] = [(); 2].map(|()| seeds[random.usize(..seeds.len())]);
        let mut text = format!("SKIP ({one} OR {other})").into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..text.len());
            match random.u8(..3) {
                0 => drop(text.remove(at)),
                1 => text.insert(at, random.choice(*b"'(),: -09\xFF\x1B").unwrap()),
                _ => text[at] = random.u8(..),
            }
        }
        match parse(&text) {
            Ok(filter) => {
                assert!(travels(&filter), "{filter:?}");
                accepted += 1;
            }
            Err(error) => {
                assert!(error.column() <= text.len() + 1);
                assert!(!error.to_string().contains(char::is_control), "{error:?}");
            }
        }
    }
    assert!(accepted > 500, "{accepted}");
}
