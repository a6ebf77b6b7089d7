import java.io.IOException;
import java.util.ArrayList;
import java.util.Comparator;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.TreeSet;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.CompareOperator;
import org.apache.hadoop.hbase.HConstants;
import org.apache.hadoop.hbase.client.*;

/** Random writes that stay clear of the differences `deletes` and `versions`. */
final class DifferentialWrites {
  private record Column(String row, String family, String qualifier) {}

  /** The tree is null unless the condition is a filter. */
  record Checked(CheckAndMutate action, DifferentialFilters.Tree tree) {}

  private static final long SERVER_TIME = HConstants.LATEST_TIMESTAMP;

  private final DifferentialTable table;
  private final DifferentialReads reads;
  private final boolean usesClock;
  private boolean isConditional;
  /** By row, the newest timestamp that a delete has named. Puts stay above it. */
  private final Map<String, Long> deletedUpTo = new HashMap<>();
  /** The versions that each column may hold. Only a delete that is sure to apply takes any away. */
  private final Map<Column, TreeSet<Long>> stored = new HashMap<>();

  DifferentialWrites(DifferentialTable table, DifferentialReads reads) {
    this.table = table;
    this.reads = reads;
    usesClock = table.kind == DifferentialTable.Kind.CLOCK;
  }

  /** Any write but a conditional one. */
  Row any(String row, boolean isSure) throws IOException {
    return table.chance(0.15) ? rowMutations(row) : mutation(row, columns(row), isSure, true);
  }

  Mutation put(String row) {
    return put(row, columns(row));
  }

  Checked checked(String row) throws IOException {
    CheckAndMutate.Builder builder = CheckAndMutate.newBuilder(bytes(row));
    byte[] family = bytes(table.familyOrUnknown()), qualifier = bytes(table.qualifier());
    byte[] operand = table.chance(0.15) ? table.pick(null, new byte[0]) : bytes(table.pick(table.words.values()));
    DifferentialFilters.Tree tree = null;
    switch (table.between(0, 7)) {
      case 0 -> builder.ifNotExists(family, qualifier);
      case 1 -> builder.ifEquals(family, qualifier, operand);
      case 2, 3 -> {
        tree = reads.filterFor(new Scan(new Get(bytes(row))));
        builder.ifMatches(tree.filter());
      }
      default -> builder.ifMatches(family, qualifier, table.avoids("no-op")
          ? table.pick(DifferentialFilters.OPERATORS) : table.pick(CompareOperator.values()), operand);
    }
    if (table.chance(0.2)) {
      builder.timeRange(table.timeRange());
    }
    isConditional = true;
    Row write = any(row, false);
    isConditional = false;
    return new Checked(write instanceof Put put ? builder.build(put)
        : write instanceof Delete delete ? builder.build(delete)
        : write instanceof Increment increment ? builder.build(increment)
        : write instanceof Append append ? builder.build(append)
        : builder.build((RowMutations) write), tree);
  }

  private RowMutations rowMutations(String row) throws IOException {
    List<Mutation> parts = new ArrayList<>();
    boolean wantsResults = table.chance(0.9);
    List<Column> unused = columns(row);
    // HBase gives the new values in the order of the parts, and Minke in that of their columns.
    unused.sort(Comparator.comparing(Column::family).thenComparing(Column::qualifier));
    for (int left = table.between(1, 3); left > 0 && !unused.isEmpty(); left--) {
      // HBase works out each part from the row as it was before the first.
      boolean isOwn = usesClock && table.avoids("row-mutations");
      List<Column> columns = isOwn ? List.of(unused.remove(0)) : columns(row);
      Mutation part = mutation(row, columns, false, parts.isEmpty() || !table.avoids("row-mutations"));
      // If one part asks for its new values, Minke gives those of all.
      if (isOwn && part instanceof Increment increment) {
        increment.setReturnResults(wantsResults);
      } else if (isOwn && part instanceof Append append) {
        append.setReturnResults(wantsResults);
      }
      parts.add(part);
      // The parts share the server's timestamp, so in HBase a delete would hide those after it.
      if (usesClock && part instanceof Delete && table.avoids("deletes")) {
        break;
      }
    }
    return RowMutations.of(parts);
  }

  private Mutation mutation(String row, List<Column> columns, boolean isSure, boolean mayRead) {
    if (table.chance(0.3)) {
      return delete(row, columns, isSure, mayRead);
    }
    if (!usesClock || table.chance(0.45)) {
      return put(row, columns);
    }
    List<Column> few = columns.subList(0, Math.min(columns.size(), table.between(1, 2)));
    if (table.isNumeric() || table.flag()) {
      Increment increment = new Increment(bytes(row)).setReturnResults(table.chance(0.9));
      for (Column it : few) {
        increment.addColumn(bytes(it.family), bytes(it.qualifier), table.pick(1L, 1L, 0L, -3L, 70L, 1L << 33));
      }
      return increment;
    }
    Append append = new Append(bytes(row)).setReturnResults(table.chance(0.9));
    few.forEach(it -> append.addColumn(bytes(it.family), bytes(it.qualifier), value()));
    return append;
  }

  /** A delete instead, if none of the columns has room for another version. */
  private Mutation put(String row, List<Column> columns) {
    table.now += table.chance(0.12) ? 1 : 0;
    long deleted = table.avoids("deletes") ? deletedUpTo.getOrDefault(row, -1L) : -1;
    boolean isStamped = usesClock && (deleted == SERVER_TIME || table.chance(0.7));
    if (!isStamped) {
      table.now = Math.max(table.now, deleted + 1);
    }
    Put put = new Put(bytes(row));
    long shared = table.timestamp();
    for (Column column : columns) {
      long wish = table.chance(0.7) ? shared : table.timestamp();
      long timestamp = isStamped ? SERVER_TIME : Math.max(deleted + 1, Math.min(wish, table.now));
      if (table.kind == DifferentialTable.Kind.HISTORY) {
        TreeSet<Long> versions = stored.computeIfAbsent(column, it -> new TreeSet<>());
        if (versions.size() == table.versionsOf(column.family)) {
          timestamp = versions.last();
        }
        if (timestamp <= deleted) {
          continue;
        }
        versions.add(timestamp);
      }
      put.addColumn(bytes(column.family), bytes(column.qualifier), timestamp, value());
    }
    return put.isEmpty() ? delete(row, columns, false, false) : put;
  }

  private Delete delete(String row, List<Column> columns, boolean isSure, boolean mayRead) {
    table.hasDeletes = true;
    long timestamp = usesClock && table.chance(0.7) ? SERVER_TIME : table.timestamp();
    Delete delete = new Delete(bytes(row));
    if (table.chance(0.12)) {
      delete.setTimestamp(timestamp);
      table.families.forEach(family -> forget(row, family, null, 0, timestamp, isSure));
      return delete;
    }
    List<Column> few = columns.subList(0, Math.min(columns.size(), table.between(1, 3)));
    if (mayRead && !table.mayHoldEvicted() && table.chance(0.2)) {
      // The newest version of each column; named twice, the newest two.
      few.forEach(it -> delete.addColumn(bytes(it.family), bytes(it.qualifier)));
      if (table.chance(0.2)) {
        delete.addColumn(bytes(few.get(0).family), bytes(few.get(0).qualifier));
      }
      deletedUpTo.merge(row, table.now, Math::max);
      return delete;
    }
    for (Column it : few) {
      List<Long> versions = List.copyOf(stored.getOrDefault(it, new TreeSet<>()));
      long at = versions.isEmpty() || table.chance(0.3) ? timestamp : table.pick(versions);
      switch (table.between(0, table.mayHoldEvicted() ? 3 : 6)) {
        case 0 -> delete.addFamily(bytes(it.family), at);
        case 1, 2, 3 -> delete.addColumns(bytes(it.family), bytes(it.qualifier), at);
        case 4 -> delete.addFamilyVersion(bytes(it.family), at);
        default -> delete.addColumn(bytes(it.family), bytes(it.qualifier), at);
      }
    }
    boolean applies = isSure && few.stream().allMatch(it -> table.families.contains(it.family));
    // Read back, since the client drops a family's earlier parts when the whole family is added.
    for (Cell cell : delete.getFamilyCellMap().values().stream().flatMap(List::stream).toList()) {
      Cell.Type type = cell.getType();
      boolean isOfColumn = type == Cell.Type.Delete || type == Cell.Type.DeleteColumn;
      boolean isExact = type == Cell.Type.Delete || type == Cell.Type.DeleteFamilyVersion;
      forget(row, DifferentialTable.text(CellUtil.cloneFamily(cell)),
          isOfColumn ? DifferentialTable.text(CellUtil.cloneQualifier(cell)) : null,
          isExact ? cell.getTimestamp() : 0, cell.getTimestamp(), applies);
    }
    return delete;
  }

  /** A null qualifier stands for the whole family. */
  private void forget(String row, String family, String qualifier, long from, long to, boolean isSure) {
    deletedUpTo.merge(row, to, Math::max);
    for (String each : qualifier == null ? table.words.qualifiers() : List.of(qualifier)) {
      TreeSet<Long> versions = stored.get(new Column(row, family, each));
      if (isSure && versions != null) {
        versions.subSet(from, true, to, true).clear();
      }
    }
  }

  /** A few different ones. */
  private List<Column> columns(String row) {
    List<Column> columns = new ArrayList<>();
    for (int left = table.between(1, 5); left > 0; left--) {
      String family = isConditional && table.avoids("unknown-family") ? table.family() : table.familyOrUnknown();
      Column column = new Column(row, family, table.qualifier());
      if (!columns.contains(column)) {
        columns.add(column);
      }
    }
    return columns;
  }

  private byte[] value() {
    return bytes(table.pick(table.words.values()));
  }

  private static byte[] bytes(String text) {
    return DifferentialTable.bytes(text);
  }
}
