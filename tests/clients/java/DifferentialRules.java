import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.client.Scan;

/** Which filtered reads could meet a row of docs/hbase-compatibility.md, and so are not sent. */
final class DifferentialRules {
  private static final String[] COLUMN_SEEKING =
      {"ColumnPrefix", "MultipleColumnPrefix", "ColumnRange", "ColumnPaginationFrom"};
  private static final String[] COLUMN_COUNTING = {"ColumnPagination", "ColumnPaginationFrom", "ColumnCountGet"};
  private static final String[] OF_KEYS = {"Row", "Prefix", "InclusiveStop", "FuzzyRow", "MultiRowRange"};
  /** What they make of a cell depends on the other cells of its row. */
  private static final String[] CARRYING_STATE = {"Skip", "WhileMatch", "SingleColumnValue",
      "SingleColumnValueExclude", "DependentColumn", "FirstKeyOnly", "FirstKeyValueMatchingQualifiers",
      "ColumnPagination", "ColumnPaginationFrom", "ColumnCountGet"};

  private DifferentialRules() {}

  /** A get or a condition is given as the scan of its row, which is how HBase runs it. */
  static boolean isClear(DifferentialTable table, DifferentialFilters.Tree tree, Scan scan) {
    boolean isScan = !scan.isGetScan(), isReversed = scan.isReversed();
    boolean isFuzzy = tree.has("FuzzyRow"), hasState = tree.has(CARRYING_STATE);
    boolean seeksTimes = tree.any(node -> node.is("Timestamps") && seeks(node));
    boolean hasEmptyQualifier = table.words.qualifiers().contains("");
    boolean namesColumns = scan.getFamilyMap().values().stream().anyMatch(it -> it != null);
    Map<String, Boolean> rules = new LinkedHashMap<>();
    // Which writes share a millisecond is chance.
    rules.put("clock", table.kind == DifferentialTable.Kind.CLOCK && tree.has("DependentColumn"));
    rules.put("column-count", isScan
        && (table.families.size() > 1 && tree.has("ColumnCountGet") || tree.hasWithin("OneOf", "ColumnCountGet")));
    rules.put("empty-qualifier", hasEmptyQualifier && tree.has(COLUMN_COUNTING)
        || tree.any(node -> node.is("DependentColumn") && node.arguments().get(1).equals("")));
    rules.put("seek-deletes", table.hasDeletes && (seeksTimes || hasEmptyQualifier && tree.has(COLUMN_SEEKING)));
    rules.put("seek-times", seeksTimes && (hasState || isReversed || isFuzzy));
    rules.put("wrapped-seeks", tree.any(node -> isWrapper(node) && node.any(DifferentialRules::seeks))
        && tree.nodes().filter(node -> seeks(node) || !isWrapper(node) && node.is(CARRYING_STATE)).count() > 1);
    rules.put("excluded-column", hasState
        && tree.any(node -> node.is("ColumnRange") && node.arguments().get(1).equals(false)));
    rules.put("nested-prefixes", tree.any(DifferentialRules::hasNestedPrefixes));
    rules.put("reverse-seek", isReversed
        && (tree.hasWithin("OneOf", COLUMN_SEEKING) || tree.has(COLUMN_SEEKING) && hasState && tree.children().size() > 0));
    rules.put("reverse-while", isReversed
        && tree.hasWithin("WhileMatch", "Prefix", "InclusiveStop", "FuzzyRow", "MultiRowRange"));
    rules.put("start-key", isScan && !isReversed && namesColumns
        && (tree.hasWithin("WhileMatch", OF_KEYS) || tree.any(DifferentialRules::testsPartOfKey)));
    rules.put("fuzzy-lengths", isFuzzy && table.words.rows().stream().map(String::length).distinct().count() > 1);
    rules.put("reverse-fuzzy", isFuzzy && isReversed);
    rules.put("fuzzy-or", tree.hasWithin("OneOf", "FuzzyRow") && hasState);
    rules.put("fuzzy-and", tree.hasWithin("AllOf", "FuzzyRow") && (tree.has("MultiRowRange") || tree.has(COLUMN_SEEKING)));
    rules.put("while-keys", isScan && tree.has("WhileMatch") && tree.hasWithin("AllOf", OF_KEYS));
    rules.put("reverse-ranges", isReversed && tree.any(node -> node.kind().equals("MultiRowRange")
        && node.arguments().size() > 4 && node.arguments().get(node.arguments().size() - 2).equals("")));
    rules.put("family-limit", (scan.getMaxResultsPerColumnFamily() >= 0 || scan.getRowOffsetPerColumnFamily() > 0)
        && (hasState || tree.has("Page")));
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

  private static boolean isWrapper(DifferentialFilters.Tree node) {
    return node.is("Skip", "WhileMatch");
  }

  private static boolean seeks(DifferentialFilters.Tree node) {
    return node.is(COLUMN_SEEKING) || node.is("FuzzyRow", "MultiRowRange")
        || node.is("Timestamps") && node.arguments().contains(true);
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
