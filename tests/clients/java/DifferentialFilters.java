import java.math.BigDecimal;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Set;
import java.util.TreeSet;
import java.util.function.Predicate;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.filter.*;
import org.apache.hadoop.hbase.filter.MultiRowRangeFilter.RowRange;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.Pair;

/** Random trees of every filter and comparator that HBase's client has. */
@SuppressWarnings("deprecation")
final class DifferentialFilters {
  static final List<String> LEAVES = List.of("Row", "Family", "Qualifier", "Value", "ColumnValue",
      "DependentColumn", "SingleColumnValue", "SingleColumnValueExclude", "Prefix", "Page",
      "KeyOnly", "FirstKeyOnly", "FirstKeyValueMatchingQualifiers", "InclusiveStop",
      "ColumnCountGet", "ColumnPagination", "ColumnPaginationFrom", "ColumnPrefix",
      "MultipleColumnPrefix", "ColumnRange", "Timestamps", "FuzzyRow", "MultiRowRange", "RandomRow");
  static final List<String> BRANCHES = List.of("AllOf", "OneOf", "Skip", "WhileMatch");
  static final List<String> COMPARATORS = List.of("Binary", "BinaryPrefix", "BinaryComponent",
      "RegexString", "Substring", "Bit", "Null", "Long", "BigDecimal");
  static final List<CompareOperator> OPERATORS = Stream.of(CompareOperator.values())
      .filter(it -> it != CompareOperator.NO_OP).toList();
  private static final List<String> PATTERNS = List.of("^a", "b$", "^.$", "^$", "[0-9]", "a|x",
      "^[a-c]+\\d?$", "a.", "(?i)^B", "[^a-z]", "\\w\\w", "A");

  /** A filter, with what went into it: its own toString leaves out too much. */
  record Tree(String kind, Filter filter, List<Object> arguments, List<Tree> children) {
    static Tree branch(String kind, List<Tree> children) {
      List<Filter> inner = children.stream().map(Tree::filter).toList();
      Filter filter = switch (kind) {
        case "AllOf" -> new FilterList(FilterList.Operator.MUST_PASS_ALL, inner);
        case "OneOf" -> new FilterList(FilterList.Operator.MUST_PASS_ONE, inner);
        case "Skip" -> new SkipFilter(inner.get(0));
        default -> new WhileMatchFilter(inner.get(0));
      };
      return new Tree(kind, filter, List.of(), children);
    }

    Stream<Tree> nodes() {
      return Stream.concat(Stream.of(this), children.stream().flatMap(Tree::nodes));
    }

    boolean any(Predicate<Tree> test) {
      return test.test(this) || children.stream().anyMatch(it -> it.any(test));
    }

    boolean is(String... kinds) {
      return Arrays.asList(kinds).contains(kind);
    }

    boolean has(String... kinds) {
      return any(node -> node.is(kinds));
    }

    boolean hasWithin(String outer, String... kinds) {
      return any(node -> node.kind.equals(outer) && node.children.stream().anyMatch(it -> it.has(kinds)));
    }

    /** The trees that lack one part of this one. */
    List<Tree> smaller() {
      List<Tree> trees = new ArrayList<>(children);
      for (int at = 0; at < children.size(); at++) {
        List<Tree> rest = new ArrayList<>(children);
        Tree child = rest.remove(at);
        if (rest.size() > 1) {
          trees.add(branch(kind, rest));
        }
        for (Tree part : child.smaller()) {
          List<Tree> changed = new ArrayList<>(children);
          changed.set(at, part);
          trees.add(branch(kind, changed));
        }
      }
      return trees;
    }

    @Override
    public String toString() {
      return Stream.concat(arguments.stream(), children.stream())
          .map(it -> it instanceof String word ? "'" + Bytes.toStringBinary(bytes(word)) + "'" : "" + it)
          .collect(Collectors.joining(", ", kind + "(", ")"));
    }
  }

  record Comparison(CompareOperator operator, String kind, ByteArrayComparable with, String detail) {
    @Override
    public String toString() {
      return operator + " " + kind + ":" + Bytes.toStringBinary(with.getValue()) + detail;
    }
  }

  private final DifferentialTable table;

  DifferentialFilters(DifferentialTable table) {
    this.table = table;
  }

  Tree tree() {
    return tree(table.pick(1, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6));
  }

  private Tree tree(int leaves) {
    Tree tree;
    if (leaves == 1 && !table.chance(0.03)) {
      tree = leaf(table.pick(LEAVES));
    } else {
      List<Tree> children = new ArrayList<>();
      for (int left = table.chance(0.02) ? 0 : leaves; left > 0; ) {
        int share = table.between(1, Math.max(1, Math.min(left, leaves - 1)));
        children.add(tree(share));
        left -= share;
      }
      tree = Tree.branch(table.pick("AllOf", "OneOf"), children);
    }
    while (table.chance(0.12)) {
      tree = Tree.branch(table.pick("Skip", "WhileMatch"), List.of(tree));
    }
    return tree;
  }

  private Tree leaf(String kind) {
    List<String> rows = table.words.rows(), qualifiers = table.words.qualifiers();
    String family = table.family(), qualifier = table.qualifier();
    boolean first = table.flag(), second = table.flag();
    int count = table.pick(0, 1, 1, 2, 2, 3, 4, 6);
    Comparison test = comparison(switch (kind) {
      case "Row" -> rows;
      case "Family" -> table.families;
      case "Qualifier" -> qualifiers;
      default -> table.words.values();
    });
    switch (kind) {
      case "Row":
        return leaf(kind, new RowFilter(test.operator, test.with), test);
      case "Family":
        return leaf(kind, new FamilyFilter(test.operator, test.with), test);
      case "Qualifier":
        return leaf(kind, new QualifierFilter(test.operator, test.with), test);
      case "Value":
        return leaf(kind, new ValueFilter(test.operator, test.with), test);
      case "ColumnValue":
        return leaf(kind, new ColumnValueFilter(bytes(family), bytes(qualifier), test.operator, test.with),
            family, qualifier, test);
      case "DependentColumn":
        return second
            ? leaf(kind, new DependentColumnFilter(bytes(family), bytes(qualifier), first), family, qualifier, first)
            : leaf(kind, new DependentColumnFilter(bytes(family), bytes(qualifier), first, test.operator, test.with),
                family, qualifier, first, test);
      case "SingleColumnValue", "SingleColumnValueExclude":
        SingleColumnValueFilter single = kind.endsWith("Exclude")
            ? new SingleColumnValueExcludeFilter(bytes(family), bytes(qualifier), test.operator, test.with)
            : new SingleColumnValueFilter(bytes(family), bytes(qualifier), test.operator, test.with);
        single.setFilterIfMissing(first);
        single.setLatestVersionOnly(second);
        return leaf(kind, single, family, qualifier, test, first, second);
      case "Prefix", "InclusiveStop":
        String key = table.near(rows);
        return leaf(kind, kind.equals("Prefix") ? new PrefixFilter(bytes(key)) : new InclusiveStopFilter(bytes(key)), key);
      case "Page":
        return leaf(kind, new PageFilter(count), count);
      case "KeyOnly":
        return leaf(kind, new KeyOnlyFilter(first), first);
      case "FirstKeyOnly":
        return leaf(kind, new FirstKeyOnlyFilter());
      case "FirstKeyValueMatchingQualifiers":
        List<String> wanted = table.some(qualifiers, table.between(1, 2));
        Set<byte[]> set = new TreeSet<>(Bytes.BYTES_COMPARATOR);
        wanted.forEach(it -> set.add(bytes(it)));
        return leaf(kind, new FirstKeyValueMatchingQualifiersFilter(set), wanted.toArray());
      case "ColumnCountGet":
        return leaf(kind, new ColumnCountGetFilter(count), count);
      case "ColumnPagination":
        int offset = table.between(0, 3);
        return leaf(kind, new ColumnPaginationFilter(count, offset), count, offset);
      case "ColumnPaginationFrom":
        String from = table.near(qualifiers);
        return leaf(kind, new ColumnPaginationFilter(count + 1, bytes(from)), count + 1, from);
      case "ColumnPrefix":
        String prefix = table.near(qualifiers);
        return leaf(kind, new ColumnPrefixFilter(bytes(prefix)), prefix);
      case "MultipleColumnPrefix":
        List<String> prefixes = Stream.generate(() -> table.near(qualifiers)).limit(table.between(1, 3)).distinct().toList();
        return leaf(kind, new MultipleColumnPrefixFilter(prefixes.stream().map(it -> bytes(it)).toArray(byte[][]::new)),
            prefixes.toArray());
      case "ColumnRange":
        List<String> ends = bounds(qualifiers);
        return leaf(kind, new ColumnRangeFilter(orNull(ends.get(0)), first, orNull(ends.get(1)), second),
            ends.get(0), first, ends.get(1), second);
      case "Timestamps":
        List<Long> timestamps = Stream.generate(table::timestamp).limit(table.between(1, 6)).toList();
        // Its seeks pass over versions uncounted, and so reach evicted ones.
        boolean seeks = first && !table.mayHoldEvicted();
        return leaf(kind, new TimestampsFilter(timestamps, seeks), timestamps, seeks);
      case "RandomRow":
        // The only chances whose outcome is certain.
        float share = table.pick(0f, 1f, 1f);
        return leaf(kind, new RandomRowFilter(share), share);
      case "FuzzyRow":
        return fuzzyRow();
      default:
        return multiRowRange();
    }
  }

  private Tree fuzzyRow() {
    List<Pair<byte[], byte[]>> keys = new ArrayList<>();
    List<String> shown = new ArrayList<>();
    for (String key : table.some(table.words.rows(), table.between(1, 2))) {
      byte[] mask = new byte[key.length()];
      for (int at = 0; at < mask.length; at++) {
        mask[at] = (byte) (table.chance(0.35) ? 1 : 0);
      }
      shown.addAll(List.of(key, DifferentialTable.text(mask)));
      keys.add(new Pair<>(bytes(key), mask));
    }
    return leaf("FuzzyRow", new FuzzyRowFilter(keys), shown.toArray());
  }

  /** The ranges share no key and none is empty, unless `range-bounds` is allowed. */
  private Tree multiRowRange() {
    List<String> ends = new ArrayList<>(table.some(table.words.rows(), 2 * table.between(1, 3)));
    ends.replaceAll(it -> table.pick(it, it, it + "\0"));
    ends.sort(null);
    List<RowRange> ranges = new ArrayList<>();
    List<Object> shown = new ArrayList<>();
    for (int at = 0; at < ends.size(); at += 2) {
      List<String> range = table.avoids("range-bounds") ? ends.subList(at, at + 2) : bounds(table.words.rows());
      String start = at == 0 && table.chance(0.15) ? "" : range.get(0);
      String stop = at + 2 == ends.size() && table.chance(0.15) ? "" : range.get(1);
      boolean hasStart = table.flag(), hasStop = table.flag() || start.equals(stop);
      ranges.add(new RowRange(bytes(start), hasStart, bytes(stop), hasStop));
      shown.addAll(List.of(start, hasStart, stop, hasStop));
    }
    return leaf("MultiRowRange", new MultiRowRangeFilter(table.some(ranges, ranges.size())), shown.toArray());
  }

  private Comparison comparison(List<String> stored) {
    int shortest = stored.stream().mapToInt(String::length).min().orElseThrow();
    boolean isNumeric = stored == table.words.values() && (table.isNumeric() || !table.avoids("not-a-number"));
    String kind = isNumeric && table.flag() ? table.pick("Long", "BigDecimal")
        : table.pick("Binary", "Binary", "Binary", "BinaryPrefix", "RegexString", "Substring", "Bit",
            "Null", shortest > 0 ? "BinaryComponent" : "Binary");
    String value = table.pick(stored), detail = "";
    ByteArrayComparable with;
    switch (kind) {
      case "Binary" -> with = new BinaryComparator(bytes(value));
      case "BinaryPrefix" -> with = new BinaryPrefixComparator(bytes(table.near(stored)));
      case "BinaryComponent" -> {
        // Past the end of what is stored, HBase compares whatever lies next in memory.
        int end = table.between(1, shortest), offset = table.between(0, end - 1);
        with = new BinaryComponentComparator(bytes(value.substring(offset, end)), offset);
        detail = " at " + offset;
      }
      case "RegexString" -> {
        int flags = table.pick(Pattern.DOTALL, Pattern.DOTALL, 0, Pattern.CASE_INSENSITIVE);
        with = new RegexStringComparator(table.pick(PATTERNS), flags);
        detail = " flags " + flags;
      }
      case "Substring" -> {
        String part = DifferentialTable.start(value.replaceAll(table.pick("[^ -~]", "^.|[^ -~]"), ""), 2);
        with = new SubstringComparator(table.pick(part, part.toUpperCase()));
      }
      case "Bit" -> {
        BitComparator.BitwiseOp operation = table.pick(BitComparator.BitwiseOp.values());
        with = new BitComparator(bytes(value), operation);
        detail = " " + operation;
      }
      case "Long" -> with = new LongComparator(
          Bytes.toLong(Arrays.copyOf(bytes(value), 8)) + table.pick(0, 0, -1, 1));
      case "BigDecimal" -> with = new BigDecimalComparator(
          new BigDecimal(table.pick("0", "5", "5.00", "0.5", "-20", "-2.5", "1.25", "1e2")));
      default -> with = new NullComparator();
    }
    boolean isOrdered = !List.of("RegexString", "Substring", "Bit", "Null").contains(kind);
    CompareOperator operator = table.chance(0.03) ? CompareOperator.NO_OP
        : isOrdered ? table.pick(OPERATORS) : table.pick(CompareOperator.EQUAL, CompareOperator.NOT_EQUAL);
    return new Comparison(operator, kind, with, detail);
  }

  /** In order. An empty one is no bound. */
  private List<String> bounds(List<String> stored) {
    List<String> ends = Stream.of(table.near(stored), table.near(stored)).sorted().toList();
    return ends.stream().map(it -> table.chance(0.15) ? "" : it).toList();
  }

  private static Tree leaf(String kind, Filter filter, Object... arguments) {
    return new Tree(kind, filter, List.of(arguments), List.of());
  }

  private static byte[] orNull(String bound) {
    return bound.isEmpty() ? null : bytes(bound);
  }

  private static byte[] bytes(String text) {
    return DifferentialTable.bytes(text);
  }
}
