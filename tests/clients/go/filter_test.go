package clients

import (
	"testing"

	"github.com/tsuna/gohbase/filter"
	"github.com/tsuna/gohbase/hrpc"
)

func operand(text string) *filter.ByteArrayComparable {
	return filter.NewByteArrayComparable([]byte(text))
}

func binary(text string) filter.Comparator {
	return filter.NewBinaryComparator(operand(text))
}

func is(op filter.CompareType, text string) *filter.CompareFilter {
	return filter.NewCompareFilter(op, binary(text))
}

func keyMatches(comparator filter.Comparator) filter.Filter {
	return filter.NewRowFilter(filter.NewCompareFilter(filter.Equal, comparator))
}

func xIs(text string) *filter.SingleColumnValueFilter {
	return filter.NewSingleColumnValueFilter(
		[]byte("f"), []byte("x"), filter.Equal, binary(text), true, true)
}

type filterCase struct {
	name   string
	filter filter.Filter
	want   string
}

func TestFiltersOfRows(t *testing.T) {
	r := newRig(t)
	r.fill()
	const all = "a1 a2 b1 b2 c1"
	prefix := func(text string) filter.Filter { return filter.NewPrefixFilter([]byte(text)) }
	bits := func(op filter.BitComparatorBitwiseOp, text string) filter.Filter {
		return keyMatches(filter.NewBitComparator(op, operand(text)))
	}
	fuzzy := []*filter.BytesBytesPair{filter.NewBytesBytesPair([]byte("?2"), []byte{1, 0})}
	ranges := []*filter.RowRange{
		filter.NewRowRange([]byte("a1"), []byte("b1"), false, true),
		filter.NewRowRange([]byte("c1"), []byte("d"), true, false),
	}
	notNull := filter.NewCompareFilter(filter.NotEqual, filter.NewNullComparator())
	for _, test := range []filterCase{
		{"<", filter.NewRowFilter(is(filter.Less, "b1")), "a1 a2"},
		{"<=", filter.NewRowFilter(is(filter.LessOrEqual, "b1")), "a1 a2 b1"},
		{"=", filter.NewRowFilter(is(filter.Equal, "b1")), "b1"},
		{"!=", filter.NewRowFilter(is(filter.NotEqual, "b1")), "a1 a2 b2 c1"},
		{">=", filter.NewRowFilter(is(filter.GreaterOrEqual, "b1")), "b1 b2 c1"},
		{">", filter.NewRowFilter(is(filter.Greater, "b1")), "b2 c1"},
		{"NoOp", filter.NewRowFilter(is(filter.NoOp, "b1")), ""},
		{"BinaryPrefix", keyMatches(filter.NewBinaryPrefixComparator(operand("b"))), "b1 b2"},
		{"AND", bits(filter.BitComparatorAND, "\x00\x02"), "a2 b2"},
		{"OR", bits(filter.BitComparatorOR, "\x00\x00"), all},
		{"XOR", bits(filter.BitComparatorXOR, "b1"), "a1 a2 b2 c1"},
		{"Null", filter.NewValueFilter(notNull), all},
		{"Regex", keyMatches(filter.NewRegexStringComparator("^[AC]1", 2, "UTF-8", "JAVA")), "a1 c1"},
		{"Substring", keyMatches(filter.NewSubstringComparator("2")), "a2 b2"},
		{"Prefix", prefix("b"), "b1 b2"},
		{"InclusiveStop", filter.NewInclusiveStopFilter([]byte("b1")), "a1 a2 b1"},
		{"FuzzyRow", filter.NewFuzzyRowFilter(fuzzy), "a2 b2"},
		{"MultiRowRange", filter.NewMultiRowRangeFilter(ranges), "a2 b1 c1"},
		{"RandomRow 0", filter.NewRandomRowFilter(0), ""},
		{"RandomRow 1", filter.NewRandomRowFilter(1), all},
		{"SingleColumnValue", xIs("new"), "b1"},
		{"Skip", filter.NewSkipFilter(filter.NewValueFilter(is(filter.NotEqual, "a2"))), "a1 b1 b2 c1"},
		{"Wrapper", filter.NewWrapper(prefix("c")), "c1"},
		{"All", &filter.AllFilter{}, ""},
		{"all of", filter.NewList(filter.MustPassAll, prefix("b"), xIs("b2")), "b2"},
		{"one of", filter.NewList(filter.MustPassOne, prefix("a"), prefix("c")), "a1 a2 c1"},
	} {
		r.equal(test.name+": "+r.keys("", "", hrpc.Filters(test.filter)), test.name+": "+test.want)
	}

	// In HBase these start again in each region, so they are tried on one.
	r.equal(r.keys("a", "b", hrpc.Filters(filter.NewPageFilter(1))), "a1")
	while := filter.NewWhileMatchFilter(filter.NewRowFilter(is(filter.NotEqual, "a2")))
	r.put("a3", "f:x=a3")
	r.equal(r.keys("a", "b", hrpc.Filters(while)), "a1")
}

func TestFiltersOfCells(t *testing.T) {
	r := newRig(t)
	r.put("r", "f:aa=1 f:ab=2 f:x=3", at(10))
	r.put("r", "f:b=4 g:z=5", at(20))
	b := func(text string) []byte { return []byte(text) }
	dependent := filter.NewDependentColumnFilter(is(filter.Equal, "5"), b("g"), b("z"), true)
	for _, test := range []filterCase{
		{"Family", filter.NewFamilyFilter(is(filter.Equal, "g")), "g:z=5"},
		{"Qualifier", filter.NewQualifierFilter(is(filter.Greater, "b")), "f:x=3 g:z=5"},
		{"Value", filter.NewValueFilter(is(filter.Less, "3")), "f:aa=1 f:ab=2"},
		{"ColumnPrefix", filter.NewColumnPrefixFilter(b("a")), "f:aa=1 f:ab=2"},
		{"Prefixes", filter.NewMultipleColumnPrefixFilter([][]byte{b("b"), b("z")}), "f:b=4 g:z=5"},
		{"ColumnRange", filter.NewColumnRangeFilter(b("aa"), b("b"), false, true), "f:ab=2 f:b=4"},
		{"ColumnCountGet", filter.NewColumnCountGetFilter(2), "f:aa=1 f:ab=2"},
		{"by count", filter.NewColumnPaginationFilter(2, 1, nil), "f:ab=2 f:b=4"},
		{"by name", filter.NewColumnPaginationFilter(2, 0, b("b")), "f:b=4 f:x=3"},
		{"Timestamps", filter.NewTimestampsFilter([]int64{20, 30}), "f:b=4 g:z=5"},
		{"FirstKeyOnly", filter.NewFirstKeyOnlyFilter(), "f:aa=1"},
		{"Matching", filter.NewFirstKeyValueMatchingQualifiersFilter([][]byte{b("ab")}), "f:aa=1 f:ab=2"},
		{"KeyOnly", filter.NewKeyOnlyFilter(false), "f:aa= f:ab= f:b= f:x= g:z="},
		{"Exclude", filter.NewSingleColumnValueExcludeFilter(xIs("3")), "f:aa=1 f:ab=2 f:b=4 g:z=5"},
		{"DependentColumn", dependent, "f:b=4"},
	} {
		result, err := r.client.Get(must(hrpc.NewGetStr(r.ctx, r.table, "r", hrpc.Filters(test.filter))))
		if err != nil {
			r.Errorf("%s: %v", test.name, err)
			continue
		}
		r.equal(test.name+": "+show(result), test.name+": "+test.want)
	}

	const zero, minusOne = "\x00\x00\x00\x00\x00\x00\x00\x00", "\xff\xff\xff\xff\xff\xff\xff\xff"
	r.put("n", "f:negative="+minusOne+" f:zero="+zero)
	negative := filter.NewCompareFilter(filter.Less, filter.NewLongComparator(operand(zero)))
	lengths := filter.NewList(
		filter.MustPassAll, filter.NewValueFilter(negative), filter.NewKeyOnlyFilter(true))
	r.equal(r.get("n", hrpc.Filters(lengths)), "f:negative=\x00\x00\x00\x08")
}
