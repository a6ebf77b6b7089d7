import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.client.Scan;

/** Which filtered reads could meet a row of docs/hbase-compatibility.md, and so are not sent. */
final class DifferentialRules {
  private static final String[] COLUMN_SEEKING =
      {"ColumnPrefix", "MultipleColumnPrefix", "ColumnRange", "ColumnPaginationFrom", "Timestamps"};
  private static final String[] COLUMN_COUNTING = {"ColumnPagination", "ColumnPaginationFrom", "ColumnCountGet"};
  private static final String[] OF_KEYS = {"Row", "Prefix", "InclusiveStop", "FuzzyRow", "MultiRowRange"};
  private static final String[] ROW_JUDGING = {"Skip", "SingleColumnValue", "SingleColumnValueExclude"};

  private DifferentialRules() {}

  /** A get or a condition is given as the scan of its row, which is how HBase runs it. */
  static boolean isClear(DifferentialTable table, DifferentialFilters.Tree tree, Scan scan) {
    boolean isScan = !scan.isGetScan(), isReversed = scan.isReversed();
    boolean isFuzzy = tree.has("FuzzyRow");
    boolean namesColumns = scan.getFamilyMap().values().stream().anyMatch(it -> it != null);
    Map<String, Boolean> rules = new LinkedHashMap<>();
    // Which writes share a millisecond is chance.
    rules.put("clock", table.kind == DifferentialTable.Kind.CLOCK && tree.has("DependentColumn"));
    rules.put("column-count", isScan && table.families.size() > 1 && tree.has("ColumnCountGet"));
    rules.put("empty-qualifier", table.words.qualifiers().contains("") && tree.has(COLUMN_COUNTING));
    rules.put("nested-prefixes", tree.any(DifferentialRules::hasNestedPrefixes));
    rules.put("reverse-seek", isReversed
        && (tree.hasWithin("OneOf", COLUMN_SEEKING) || tree.has(COLUMN_SEEKING) && tree.has(COLUMN_COUNTING)));
    rules.put("reverse-while", isReversed
        && tree.hasWithin("WhileMatch", "Prefix", "InclusiveStop", "FuzzyRow", "MultiRowRange"));
    rules.put("start-key", isScan && !isReversed && namesColumns
        && (tree.hasWithin("WhileMatch", OF_KEYS) || tree.any(DifferentialRules::testsPartOfKey)));
    rules.put("fuzzy-lengths", isFuzzy && table.words.rows().stream().map(String::length).distinct().count() > 1);
    rules.put("reverse-fuzzy", isFuzzy && isReversed);
    rules.put("fuzzy-or", tree.hasWithin("OneOf", "FuzzyRow") && tree.has(ROW_JUDGING));
    rules.put("fuzzy-and", tree.hasWithin("AllOf", "FuzzyRow") && (tree.has("MultiRowRange") || tree.has(COLUMN_SEEKING)));
    rules.put("while-keys", isScan && tree.has("WhileMatch") && tree.hasWithin("AllOf", OF_KEYS));
    rules.put("skip-ranges", tree.hasWithin("Skip", "MultiRowRange"));
    rules.put("no-op", tree.any(node -> node.kind().startsWith("SingleColumnValue")
        && comparison(node).operator() == CompareOperator.NO_OP));
    return rules.entrySet().stream().noneMatch(rule -> rule.getValue() && table.avoids(rule.getKey()));
  }

  /** Whether HBase would leave some families unread at first, which the row `one-family` needs. */
  static boolean loadsOnDemand(DifferentialTable table, DifferentialFilters.Tree tree) {
    return table.avoids("one-family")
        && table.families.stream().anyMatch(family -> !isEssential(tree, family));
  }

  private static boolean isEssential(DifferentialFilters.Tree tree, String family) {
    try {
      return tree.filter().isFamilyEssential(DifferentialTable.bytes(family));
    } catch (java.io.IOException error) {
      throw new java.io.UncheckedIOException(error);
    }
  }

  private static boolean hasNestedPrefixes(DifferentialFilters.Tree node) {
    List<Object> prefixes = node.kind().equals("MultipleColumnPrefix") ? node.arguments() : List.of();
    return prefixes.stream().anyMatch(one -> prefixes.stream()
        .anyMatch(other -> !one.equals(other) && ((String) one).startsWith((String) other)));
  }

  private static boolean testsPartOfKey(DifferentialFilters.Tree node) {
    return node.kind().equals("Row") && comparison(node).kind().equals("BinaryComponent");
  }

  private static DifferentialFilters.Comparison comparison(DifferentialFilters.Tree node) {
    return (DifferentialFilters.Comparison) node.arguments().stream()
        .filter(DifferentialFilters.Comparison.class::isInstance).findFirst().orElseThrow();
  }
}
