import static org.apache.hadoop.hbase.CompareOperator.EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.GREATER;
import static org.apache.hadoop.hbase.CompareOperator.GREATER_OR_EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.LESS;
import static org.apache.hadoop.hbase.CompareOperator.LESS_OR_EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.NOT_EQUAL;
import static org.apache.hadoop.hbase.CompareOperator.NO_OP;

import java.math.BigDecimal;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeSet;
import java.util.regex.Pattern;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.BigDecimalComparator;
import org.apache.hadoop.hbase.filter.BinaryComparator;
import org.apache.hadoop.hbase.filter.BinaryComponentComparator;
import org.apache.hadoop.hbase.filter.BinaryPrefixComparator;
import org.apache.hadoop.hbase.filter.BitComparator;
import org.apache.hadoop.hbase.filter.ByteArrayComparable;
import org.apache.hadoop.hbase.filter.ColumnCountGetFilter;
import org.apache.hadoop.hbase.filter.ColumnPaginationFilter;
import org.apache.hadoop.hbase.filter.ColumnPrefixFilter;
import org.apache.hadoop.hbase.filter.ColumnRangeFilter;
import org.apache.hadoop.hbase.filter.ColumnValueFilter;
import org.apache.hadoop.hbase.filter.DependentColumnFilter;
import org.apache.hadoop.hbase.filter.FamilyFilter;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.FirstKeyOnlyFilter;
import org.apache.hadoop.hbase.filter.FirstKeyValueMatchingQualifiersFilter;
import org.apache.hadoop.hbase.filter.FuzzyRowFilter;
import org.apache.hadoop.hbase.filter.InclusiveStopFilter;
import org.apache.hadoop.hbase.filter.KeyOnlyFilter;
import org.apache.hadoop.hbase.filter.LongComparator;
import org.apache.hadoop.hbase.filter.MultiRowRangeFilter;
import org.apache.hadoop.hbase.filter.MultipleColumnPrefixFilter;
import org.apache.hadoop.hbase.filter.NullComparator;
import org.apache.hadoop.hbase.filter.PageFilter;
import org.apache.hadoop.hbase.filter.ParseFilter;
import org.apache.hadoop.hbase.filter.PrefixFilter;
import org.apache.hadoop.hbase.filter.QualifierFilter;
import org.apache.hadoop.hbase.filter.RandomRowFilter;
import org.apache.hadoop.hbase.filter.RegexStringComparator;
import org.apache.hadoop.hbase.filter.RowFilter;
import org.apache.hadoop.hbase.filter.SingleColumnValueExcludeFilter;
import org.apache.hadoop.hbase.filter.SingleColumnValueFilter;
import org.apache.hadoop.hbase.filter.SkipFilter;
import org.apache.hadoop.hbase.filter.SubstringComparator;
import org.apache.hadoop.hbase.filter.TimestampsFilter;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.filter.WhileMatchFilter;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.Pair;

/** Every filter and comparator. No two cells have the same value, so values name them. */
final class TourFilters extends Tour {
  private static final String R1 = "apple berry cherry";
  private static final String R2 = "avocado almond coconut";
  private static final String R3 = "banana";
  private static final String S1 = "Apricot date";
  private static final String ALL = rows(R1, R2, R3, S1);

  private static final Source<Table> FRUIT =
      once(
          () -> {
            Table table = create("fruit");
            table.put(
                List.of(
                    put("r1", "f:a@1=apple f:b@2=berry g:c@1=cherry"),
                    put("r2", "f:a@1=avocado f:ab@1=almond g:c@3=coconut"),
                    put("r3", "f:b@2=banana"),
                    put("s1", "f:a@1=acorn f:a@2=Apricot g:d@2=date")));
            return table;
          });

  private static String rows(String... rows) {
    return String.join(" | ", rows);
  }

  private static void passes(String values, Filter filter) {
    passes(values, new Scan(), filter);
  }

  private static void passes(String values, Scan scan, Filter filter) {
    check(
        "Filter: " + filter,
        () -> equal(values, values(scan(FRUIT.get(), scan.setFilter(filter)))));
  }

  private static BinaryComparator is(String bytes) {
    return new BinaryComparator(b(bytes));
  }

  static void add() {
    addRowFilters();
    addColumnFilters();
    addValueFilters();
    addCombinations();
    addComparators();
  }

  private static void addRowFilters() {
    passes(R1, new RowFilter(LESS, is("r2")));
    passes(rows(R1, R2), new RowFilter(LESS_OR_EQUAL, is("r2")));
    passes(R2, new RowFilter(EQUAL, is("r2")));
    passes(rows(R1, R3, S1), new RowFilter(NOT_EQUAL, is("r2")));
    passes(rows(R2, R3, S1), new RowFilter(GREATER_OR_EQUAL, is("r2")));
    passes(rows(R3, S1), new RowFilter(GREATER, is("r2")));
    passes("", new RowFilter(NO_OP, is("r2")));
    passes(rows(R1, R2, R3), new PrefixFilter(b("r")));
    passes(rows(R3, R2, R1), new Scan().setReversed(true), new PrefixFilter(b("r")));
    passes(rows(R1, R2), new InclusiveStopFilter(b("r2")));
    passes(
        rows(R2, S1),
        new MultiRowRangeFilter(
            Arrays.asList(
                new MultiRowRangeFilter.RowRange("r1", false, "r2", true),
                new MultiRowRangeFilter.RowRange("s", true, "", false))));
    passes(rows(R1, S1), new FuzzyRowFilter(List.of(new Pair<>(b("?1"), new byte[] {1, 0}))));
    passes(
        rows(R3, S1),
        new FuzzyRowFilter(
            List.of(
                new Pair<>(b("s?"), new byte[] {0, 1}), new Pair<>(b("r3"), new byte[] {0, 0}))));
    passes(rows(R1, R2), new PageFilter(2));
    passes(rows(R1, R2, R3), new Scan().setCaching(1), new PageFilter(3));
    passes(ALL, new RandomRowFilter(1));
    passes("", new RandomRowFilter(0));
  }

  @SuppressWarnings("deprecation")
  private static void addColumnFilters() {
    passes("cherry | coconut | date", new FamilyFilter(EQUAL, is("g")));
    passes("berry | banana", new QualifierFilter(EQUAL, is("b")));
    passes("apple | avocado almond | Apricot", new ColumnPrefixFilter(A));
    passes("berry | banana | date", new MultipleColumnPrefixFilter(new byte[][] {b("b"), b("d")}));
    passes("berry | almond | banana", new ColumnRangeFilter(A, false, b("b"), true));
    passes("apple | avocado almond | Apricot", new ColumnRangeFilter(null, true, b("b"), false));
    passes("berry | almond | date", new ColumnPaginationFilter(1, 1));
    passes(
        "berry | almond | banana", new Scan().addFamily(F), new ColumnPaginationFilter(1, b("ab")));
    passes("berry | coconut | banana | Apricot date", new TimestampsFilter(List.of(2L, 3L)));
    passes("apple | avocado | banana | Apricot", new FirstKeyOnlyFilter());
    Set<byte[]> qualifiers = new TreeSet<>(Bytes.BYTES_COMPARATOR);
    qualifiers.add(b("b"));
    passes(rows("apple berry", R2, R3, S1), new FirstKeyValueMatchingQualifiersFilter(qualifiers));
    Map<Filter, String> onGets =
        Map.of(
            new ColumnCountGetFilter(2), "f:a=apple f:b=berry",
            new KeyOnlyFilter(), "f:a= f:b= g:c=",
            new FilterList(new KeyOnlyFilter(true), new ColumnPrefixFilter(b("c"))),
                "g:c=\\x00\\x00\\x00\\x06");
    onGets.forEach(
        (filter, cells) ->
            check(
                "Filter: a get with " + filter,
                () -> equal(cells, cells(FRUIT.get().get(get("r1").setFilter(filter))))));
  }

  private static void addValueFilters() {
    passes("banana", new ValueFilter(EQUAL, is("banana")));
    passes("acorn", new ValueFilter(EQUAL, is("acorn")));
    passes("avocado", new ColumnValueFilter(F, A, GREATER, b("apple")));
    passes(rows(R1, R3), new SingleColumnValueFilter(F, A, EQUAL, b("apple")));
    passes(rows("berry cherry", R3), new SingleColumnValueExcludeFilter(F, A, EQUAL, b("apple")));
    SingleColumnValueFilter present = new SingleColumnValueFilter(F, A, EQUAL, b("avocado"));
    present.setFilterIfMissing(true);
    passes(R2, present);
    for (boolean isLatestOnly : List.of(true, false)) {
      SingleColumnValueFilter old = new SingleColumnValueFilter(F, A, EQUAL, b("acorn"));
      old.setLatestVersionOnly(isLatestOnly);
      passes(isLatestOnly ? R3 : rows(R3, "Apricot acorn date"), new Scan().readAllVersions(), old);
    }
    passes("apple cherry | avocado almond | Apricot date", new DependentColumnFilter(F, A));
    passes("cherry | almond | date", new DependentColumnFilter(F, A, true));
    passes("apple cherry", new DependentColumnFilter(F, A, false, EQUAL, is("apple")));
  }

  private static void addCombinations() {
    passes(rows(R1, R3, S1), new SkipFilter(new ValueFilter(NOT_EQUAL, is("almond"))));
    passes(rows(R1, R2), new WhileMatchFilter(new RowFilter(NOT_EQUAL, is("r3"))));
    passes(ALL, new FilterList());
    passes(
        "apple | avocado almond",
        new FilterList(new PrefixFilter(b("r")), new ColumnPrefixFilter(A)));
    Filter either =
        new FilterList(
            FilterList.Operator.MUST_PASS_ONE,
            new ValueFilter(EQUAL, is("berry")),
            new FamilyFilter(EQUAL, is("g")));
    passes("berry cherry | coconut | date", either);
    passes("berry cherry | date", new FilterList(new RowFilter(NOT_EQUAL, is("r2")), either));
    check(
        "Filter: the filter language",
        () -> {
          String text =
              "PrefixFilter('r') AND (QualifierFilter(=, 'binary:b') OR ValueFilter(=, 'substring:nut'))";
          Scan scan = new Scan().setFilter(new ParseFilter().parseFilterString(text));
          equal("berry | coconut | banana", values(scan(FRUIT.get(), scan)));
        });
  }

  private static void addComparators() {
    passes("berry | banana", new ValueFilter(EQUAL, new BinaryPrefixComparator(b("b"))));
    passes("cherry | coconut | date", new ValueFilter(GREATER, new BinaryPrefixComparator(b("b"))));
    passes("banana | date", new ValueFilter(EQUAL, new BinaryComponentComparator(A, 1)));
    passes("apple | Apricot", new ValueFilter(EQUAL, new SubstringComparator("AP")));
    passes("berry cherry", new ValueFilter(EQUAL, new RegexStringComparator("r{2}y$")));
    passes("apple", new ValueFilter(EQUAL, new RegexStringComparator("^ap")));
    passes(
        "apple | Apricot",
        new ValueFilter(EQUAL, new RegexStringComparator("^ap", Pattern.CASE_INSENSITIVE)));
    passes(
        "coconut",
        new ValueFilter(
            EQUAL, new RegexStringComparator("(co){2}", RegexStringComparator.EngineType.JONI)));
    passes(ALL, new ValueFilter(NOT_EQUAL, new NullComparator()));
    passes("", new ValueFilter(EQUAL, new NullComparator()));
    passes(
        rows(R2, R3),
        new RowFilter(EQUAL, new BitComparator(new byte[] {0, 2}, BitComparator.BitwiseOp.AND)));
    passes(R2, new RowFilter(NOT_EQUAL, new BitComparator(b("r2"), BitComparator.BitwiseOp.XOR)));
    passes(ALL, new RowFilter(EQUAL, new BitComparator(new byte[2], BitComparator.BitwiseOp.OR)));
    // As bytes, negative numbers would be the greatest.
    Map<String, ByteArrayComparable> twos =
        Map.of(
            "long",
            new LongComparator(2),
            "decimal",
            new BigDecimalComparator(new BigDecimal("0.200")));
    twos.forEach(
        (column, two) ->
            check(
                "Filter: " + two.getClass().getSimpleName(),
                () -> {
                  Scan scan =
                      new Scan()
                          .addColumn(F, b(column))
                          .setFilter(new ValueFilter(LESS_OR_EQUAL, two));
                  equal("n1 n2 n4", keys(scan(TourAggregates.NUMBERS.get(), scan)));
                }));
  }
}
