import java.io.IOException;
import java.util.List;
import java.util.stream.Stream;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Query;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.io.TimeRange;

/** Random gets and scans. */
final class DifferentialReads {
  /** The tree is null if it has no filter. */
  record Read<T extends Query>(T query, DifferentialFilters.Tree tree) {}

  private final DifferentialTable table;
  private final DifferentialFilters filters;

  DifferentialReads(DifferentialTable table) {
    this.table = table;
    filters = new DifferentialFilters(table);
  }

  Read<Get> get(String row) throws IOException {
    Scan choice = selection();
    Get get = new Get(bytes(row)).readVersions(choice.getMaxVersions());
    get.getFamilyMap().putAll(choice.getFamilyMap());
    get.setTimeRange(choice.getTimeRange().getMin(), choice.getTimeRange().getMax());
    choice.getColumnFamilyTimeRange().forEach((family, range) ->
        get.setColumnFamilyTimeRange(family, range.getMin(), range.getMax()));
    get.setMaxResultsPerColumnFamily(choice.getMaxResultsPerColumnFamily());
    get.setRowOffsetPerColumnFamily(choice.getRowOffsetPerColumnFamily());
    return filtered(get, new Scan(get));
  }

  Read<Scan> scan() throws IOException {
    Scan scan = selection().setReversed(table.chance(0.25));
    List<String> rows = table.words.rows();
    List<String> ends = Stream.of(table.near(rows), table.near(rows)).sorted().toList();
    if (table.chance(0.35)) {
      scan.withStartRow(bytes(ends.get(scan.isReversed() ? 1 : 0)), table.chance(0.7));
    }
    if (table.chance(0.35)) {
      scan.withStopRow(bytes(ends.get(scan.isReversed() ? 0 : 1)), table.chance(0.3));
    }
    if (!scan.isReversed() && table.chance(0.06)) {
      scan.setStartStopRowForPrefixScan(bytes(table.near(rows)));
    }
    if (table.chance(0.25)) {
      scan.setCaching(table.between(1, 4));
    }
    if (table.chance(0.12)) {
      scan.setBatch(table.between(1, 5));
    } else if (table.chance(0.06)) {
      scan.setMaxResultSize(table.pick(1, 300, 1000)).setAllowPartialResults(table.flag());
    }
    boolean isInPieces = scan.getBatch() > 0 || scan.getAllowPartialResults();
    if (table.chance(0.15) && !(isInPieces && table.avoids("limit-pieces"))) {
      scan.setLimit(table.between(1, 4));
    }
    return filtered(scan, scan);
  }

  /** A filter that is clear of the listed differences in this read. */
  DifferentialFilters.Tree filterFor(Scan scan) {
    while (true) {
      DifferentialFilters.Tree tree = filters.tree();
      // The client itself refuses a batch with a filter of whole rows.
      boolean isRefused = scan.getBatch() > 0 && judgesRows(tree);
      if (!isRefused && DifferentialRules.isClear(table, tree, scan)) {
        return tree;
      }
    }
  }

  private static boolean judgesRows(DifferentialFilters.Tree tree) {
    return tree.any(node -> node.filter().hasFilterRow());
  }

  private <T extends Query> Read<T> filtered(T query, Scan asScan) {
    // Minke refuses a filter beside the time range of a family.
    if (!query.getColumnFamilyTimeRange().isEmpty() || table.chance(0.3)) {
      return new Read<>(query, null);
    }
    DifferentialFilters.Tree tree = filterFor(asScan);
    query.setFilter(tree.filter());
    if (DifferentialRules.loadsOnDemand(table, tree)) {
      query.setLoadColumnFamiliesOnDemand(false);
    }
    return new Read<>(query, tree);
  }

  /** What gets and scans have in common. */
  private Scan selection() throws IOException {
    Scan scan = new Scan();
    for (int left = table.chance(0.3) ? table.between(1, 5) : 0; left > 0; left--) {
      if (table.chance(0.2)) {
        scan.addFamily(bytes(table.familyOrUnknown()));
      } else {
        scan.addColumn(bytes(table.familyOrUnknown()), bytes(table.qualifier()));
      }
    }
    if (table.flag()) {
      scan.readVersions(table.pick(2, 3, Integer.MAX_VALUE));
    }
    if (table.chance(0.2)) {
      TimeRange range = table.timeRange();
      scan.setTimeRange(range.getMin(), range.getMax());
    }
    for (String family : table.some(table.families, table.chance(0.06) ? table.between(1, 2) : 0)) {
      TimeRange range = table.timeRange();
      scan.setColumnFamilyTimeRange(bytes(family), range.getMin(), range.getMax());
    }
    if (table.chance(0.08)) {
      scan.setMaxResultsPerColumnFamily(table.between(1, 3));
    }
    if (table.chance(0.08)) {
      scan.setRowOffsetPerColumnFamily(table.between(1, 3));
    }
    return scan;
  }

  private static byte[] bytes(String text) {
    return DifferentialTable.bytes(text);
  }
}
