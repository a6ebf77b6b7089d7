import static org.apache.hadoop.hbase.CompareOperator.EQUAL;

import java.util.Collections;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.Cell;
import org.apache.hadoop.hbase.CellUtil;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.IsolationLevel;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.BinaryComparator;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.FilterList;
import org.apache.hadoop.hbase.filter.SubstringComparator;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.util.Bytes;

/** Ranges, directions, limits, rows in pieces and heartbeats. */
final class TourScans extends Tour {
  // The region from k to p is empty.
  private static final Source<Table> LETTERS =
      once(() -> fill(create("letters", "c", "k", "p"), "a b c d da e p q"));
  private static final int WIDE_CELLS = 60;
  private static final Source<Table> WIDE =
      once(
          () -> {
            Table table = fill(create("wide"), "a z");
            Put put = new Put(b("wide"));
            for (int i = 0; i < WIDE_CELLS; i++) {
              put.addColumn(i < WIDE_CELLS / 2 ? F : G, Bytes.toBytes(i), wideValue(i));
            }
            table.put(put);
            return table;
          });

  private static byte[] wideValue(int seed) {
    byte[] value = new byte[100_000];
    new Random(seed).nextBytes(value);
    return value;
  }

  /** The results hold the wide row's cells, each once and in order. */
  private static void isWideRow(List<Result> pieces) {
    List<Cell> cells = pieces.stream().flatMap(it -> it.listCells().stream()).toList();
    equal(WIDE_CELLS, cells.size());
    for (int i = 0; i < WIDE_CELLS; i++) {
      equal(i, Bytes.toInt(CellUtil.cloneQualifier(cells.get(i))));
      equal(wideValue(i), CellUtil.cloneValue(cells.get(i)));
    }
  }

  private static void finds(String name, String keys, Scan scan) {
    check("Scan: " + name, () -> equal(keys, keys(scan(LETTERS.get(), scan))));
  }

  static void add() {
    finds("all regions", "a b c d da e p q", new Scan());
    finds("a row in each call", "a b c d da e p q", new Scan().setCaching(1));
    finds("a byte in each call", "a b c d da e p q", new Scan().setMaxResultSize(1));
    finds("prefetching", "a b c d da e p q", new Scan().setAsyncPrefetch(true).setCaching(2));
    finds("a range", "b c d", range("b", "da"));
    finds(
        "other bounds",
        "c d da",
        new Scan().withStartRow(b("b"), false).withStopRow(b("da"), true));
    finds("up to a region's start", "a b c", new Scan().withStopRow(b("c"), true));
    finds("one row", "d", new Scan(get("d")));
    finds("an empty range", "", range("f", "o"));
    finds("a prefix", "d da", new Scan().setStartStopRowForPrefixScan(b("d")));
    finds("a limit", "b c d", range("b", "").setLimit(3));
    finds("a limit, over several calls", "a b c d da", new Scan().setLimit(5).setCaching(2));
    finds("another family", "", new Scan().addFamily(G));
    finds("reversed", "q p e da d c b a", new Scan().setReversed(true));
    finds(
        "reversed, a row in each call",
        "q p e da d c b a",
        new Scan().setReversed(true).setCaching(1));
    finds("reversed, a range", "p e da d c", range("p", "b").setReversed(true));
    finds(
        "reversed, other bounds",
        "e da d c b",
        new Scan().withStartRow(b("p"), false).withStopRow(b("b"), true).setReversed(true));
    finds("reversed, a limit", "e da", range("o", "").setReversed(true).setLimit(2));
    finds(
        "hints about reading",
        "a b",
        range("", "c")
            .setReadType(Scan.ReadType.STREAM)
            .setCacheBlocks(false)
            .setIsolationLevel(IsolationLevel.READ_UNCOMMITTED)
            .setId("tour"));

    check(
        "Scan: versions, times and columns",
        () -> {
          Table table = create("history");
          table.put(
              List.of(put("r", "f:a@1=x f:a@2=y f:a@3=z f:b@1=v g:a@2=w"), put("s", "f:a@9=u")));
          equal("z y x v w | u", values(scan(table, new Scan().readAllVersions())));
          equal("z y | u", values(scan(table, new Scan().readVersions(2).addColumn(F, A))));
          equal("y v w", values(scan(table, new Scan().setTimeRange(0, 3))));
          equal("x v w", values(scan(table, new Scan().setColumnFamilyTimeRange(F, 1, 2))));
          equal("z w | u", values(scan(table, new Scan().setMaxResultsPerColumnFamily(1))));
        });
    check(
        "Scan: renewed, and closed early",
        () -> {
          try (ResultScanner scanner = LETTERS.get().getScanner(range("c", "").setCaching(1))) {
            equal("c", text(scanner.next().getRow()));
            equal(true, scanner.renewLease());
            equal("d da", keys(List.of(scanner.next(2))));
          }
        });
    check(
        "Scan: metrics",
        () -> {
          Filter one = new ValueFilter(EQUAL, new BinaryComparator(b("d")));
          Scan scan = new Scan().setFilter(one).setScanMetricsEnabled(true);
          try (ResultScanner scanner = LETTERS.get().getScanner(scan)) {
            equal("d", keys(List.of(scanner.next(9))));
            equal(4L, scanner.getScanMetrics().countOfRegions.get());
            equal(8L, scanner.getScanMetrics().countOfRowsScanned.get());
            equal(7L, scanner.getScanMetrics().countOfRowsFiltered.get());
          }
        });
    check(
        "Scan: through a change of schema",
        () -> {
          Table table = fill(create("altered"), "a b c");
          try (ResultScanner scanner = table.getScanner(new Scan().setCaching(1))) {
            equal("a", text(scanner.next().getRow()));
            admin.addColumnFamily(table.getName(), ColumnFamilyDescriptorBuilder.of("h"));
            equal("b c", keys(List.of(scanner.next(9))));
          }
        });
    addWideRows();
    addHeartbeats();
  }

  private static void addWideRows() {
    check("Wide row: a get", () -> isWideRow(List.of(WIDE.get().get(get("wide")))));
    check(
        "Wide row: more gets than one response holds",
        () -> {
          Result[] rows = WIDE.get().get(Stream.generate(() -> get("wide")).limit(5).toList());
          equal(5, rows.length);
          Stream.of(rows).forEach(row -> isWideRow(List.of(row)));
        });
    for (boolean isReversed : List.of(false, true)) {
      String direction = isReversed ? ", reversed" : "";
      check(
          "Wide row: put together by the client" + direction,
          () -> {
            List<Result> rows = scan(WIDE.get(), new Scan().setReversed(isReversed));
            equal(isReversed ? "z wide a" : "a wide z", keys(rows));
            isWideRow(rows.subList(1, 2));
          });
      check(
          "Wide row: partial results" + direction,
          () -> {
            Scan scan = new Scan().setReversed(isReversed).setAllowPartialResults(true);
            List<Result> results = scan(WIDE.get(), scan);
            List<Result> pieces = results.subList(1, results.size() - 1);
            holds(pieces.size() >= 3, "6 MB came in " + pieces.size() + " pieces");
            isWideRow(pieces);
            for (Result piece : pieces.subList(0, pieces.size() - 1)) {
              equal(true, piece.mayHaveMoreCellsInRow());
            }
          });
    }
    check(
        "Wide row: setBatch",
        () -> {
          List<Result> results = scan(WIDE.get(), new Scan().setBatch(25));
          equal(List.of(1, 25, 25, 10, 1), results.stream().map(Result::size).toList());
          isWideRow(results.subList(1, 4));
        });
    check(
        "Wide row: a limit counts whole rows",
        () -> {
          List<Result> results = scan(WIDE.get(), new Scan().setBatch(25).setLimit(2));
          equal("a wide wide wide", keys(results));
        });
    check(
        "Wide row: the async client",
        () -> {
          List<Result> rows = async.getTable(WIDE.get().getName()).scanAll(new Scan()).get();
          equal("a wide z", keys(rows));
          isWideRow(rows.subList(1, 2));
        });
  }

  private static void addHeartbeats() {
    check(
        "Scan: heartbeats carry cursors",
        () -> {
          String last = "19999";
          create("heartbeats")
              .put(
                  IntStream.range(0, 20_000)
                      .mapToObj(i -> put("%05d".formatted(i), "f:a=" + i))
                      .toList());
          Configuration hurried =
              settings(
                  "hbase.client.use.scanner.timeout.period.for.next.calls",
                  "true",
                  "hbase.client.scanner.timeout.period",
                  "2000",
                  "hbase.rpc.timeout",
                  "2000");
          try (Connection other = ConnectionFactory.createConnection(hurried)) {
            List<String> cursors = List.of();
            // One comes after half of the timeout, so the filter grows until the scan takes that
            // long.
            for (int parts = 30; cursors.isEmpty(); parts *= 3) {
              holds(parts < 10_000, "no cursor came");
              FilterList onlyLast =
                  new FilterList(
                      FilterList.Operator.MUST_PASS_ONE,
                      Collections.nCopies(
                          parts, new ValueFilter(EQUAL, new SubstringComparator(last))));
              Scan scan = new Scan().setFilter(onlyLast).setNeedCursorResult(true);
              List<Result> results = scan(other.getTable(name("heartbeats")), scan);
              equal(last, keys(results.stream().filter(it -> !it.isCursor()).toList()));
              cursors =
                  results.stream()
                      .filter(Result::isCursor)
                      .map(it -> text(it.getCursor().getRow()))
                      .toList();
            }
            equal(cursors.stream().sorted().toList(), cursors);
            cursors.forEach(it -> holds(it.matches("[01]\\d{4}.*"), it));
          }
        });
  }
}
