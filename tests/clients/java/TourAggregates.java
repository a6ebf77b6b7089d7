import static org.apache.hadoop.hbase.CompareOperator.GREATER;

import java.math.BigDecimal;
import org.apache.hadoop.hbase.client.AdvancedScanResultConsumer;
import org.apache.hadoop.hbase.client.AsyncTable;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.coprocessor.AggregationClient;
import org.apache.hadoop.hbase.client.coprocessor.AsyncAggregationClient;
import org.apache.hadoop.hbase.client.coprocessor.BigDecimalColumnInterpreter;
import org.apache.hadoop.hbase.client.coprocessor.DoubleColumnInterpreter;
import org.apache.hadoop.hbase.client.coprocessor.LongColumnInterpreter;
import org.apache.hadoop.hbase.coprocessor.ColumnInterpreter;
import org.apache.hadoop.hbase.filter.Filter;
import org.apache.hadoop.hbase.filter.LongComparator;
import org.apache.hadoop.hbase.filter.PrefixFilter;
import org.apache.hadoop.hbase.filter.ValueFilter;
import org.apache.hadoop.hbase.util.Bytes;

/** AggregationClient, over three regions of which the last is empty. */
final class TourAggregates extends Tour {
  private static final long[] LONGS = {2, -6, 10, 1, 8, 9};

  /** The doubles are half of the longs, and the decimals a tenth. The last row has none. */
  static final Source<Table> NUMBERS =
      once(
          () -> {
            Table table = create("numbers", "n4", "x");
            for (int i = 0; i < LONGS.length; i++) {
              table.put(
                  new Put(b("n" + (i + 1)))
                      .addColumn(F, b("long"), Bytes.toBytes(LONGS[i]))
                      .addColumn(F, b("double"), Bytes.toBytes(LONGS[i] / 2.0))
                      .addColumn(F, b("decimal"), Bytes.toBytes(BigDecimal.valueOf(LONGS[i], 1))));
            }
            return fill(table, "other");
          });

  private static final AggregationClient CLIENT = new AggregationClient();

  private static Scan column(String name) {
    return range("n", "o").addColumn(F, b(name));
  }

  private static void near(double expected, double actual) {
    holds(Math.abs(expected - actual) < 1e-9, "expected " + expected + " but got " + actual);
  }

  private static void aggregates(
      String name,
      ColumnInterpreter<? extends Number, ? extends Number, ?, ?, ?> type,
      double unit) {
    String of = " of " + name + "s";
    check(
        "Aggregate: max" + of,
        () -> near(10 * unit, CLIENT.max(NUMBERS.get(), type, column(name)).doubleValue()));
    check(
        "Aggregate: min" + of,
        () -> near(-6 * unit, CLIENT.min(NUMBERS.get(), type, column(name)).doubleValue()));
    check(
        "Aggregate: sum" + of,
        () -> near(24 * unit, CLIENT.sum(NUMBERS.get(), type, column(name)).doubleValue()));
    check(
        "Aggregate: avg" + of, () -> near(4 * unit, CLIENT.avg(NUMBERS.get(), type, column(name))));
    double deviation = Math.sqrt(286.0 / 6 - 16) * unit;
    check(
        "Aggregate: std" + of,
        () -> near(deviation, CLIENT.std(NUMBERS.get(), type, column(name))));
    // The client's median is the last value, in the order of keys, within half of the sum.
    Scan lastThree = column(name).withStartRow(b("n4"));
    check(
        "Aggregate: median" + of,
        () -> near(8 * unit, CLIENT.median(NUMBERS.get(), type, lastThree).doubleValue()));
  }

  static void add() {
    LongColumnInterpreter longs = new LongColumnInterpreter();
    aggregates("long", longs, 1);
    aggregates("double", new DoubleColumnInterpreter(), 0.5);
    aggregates("decimal", new BigDecimalColumnInterpreter(), 0.1);
    check(
        "Aggregate: rowCount",
        () -> {
          equal(7L, CLIENT.rowCount(NUMBERS.get(), longs, new Scan()));
          equal(6L, CLIENT.rowCount(NUMBERS.get(), longs, column("long")));
          equal(3L, CLIENT.rowCount(NUMBERS.get(), longs, range("n2", "n5")));
          equal(
              1L,
              CLIENT.rowCount(
                  NUMBERS.get(), longs, new Scan().setFilter(new PrefixFilter(b("o")))));
        });
    // HBase counts the row that lacks the column, and its median fails on the empty region.
    checkMinke(
        "Aggregate: rows and regions without the column",
        () -> {
          Scan all = new Scan().addColumn(F, b("long"));
          equal(6L, CLIENT.rowCount(NUMBERS.get(), longs, all));
          near(4, CLIENT.avg(NUMBERS.get(), longs, all));
          equal(8L, CLIENT.median(NUMBERS.get(), longs, all.withStartRow(b("n4"))));
        });
    // HBase's answers depend on which regions the client still has in its cache.
    checkMinke(
        "Aggregate: after a split and a merge",
        () -> {
          Table table = fill(create("reshaped", "c", "e"), "a b c d e f g h");
          try (Connection stale = ConnectionFactory.createConnection()) {
            Source<Long> rows =
                () -> CLIENT.rowCount(stale.getTable(table.getName()), longs, new Scan());
            equal(8L, rows.get());
            admin.split(table.getName(), b("g"));
            eventually(4, () -> admin.getRegions(table.getName()).size());
            equal(8L, rows.get());
            byte[][] names =
                admin.getRegions(table.getName()).stream()
                    .map(RegionInfo::getRegionName)
                    .toArray(byte[][]::new);
            admin.mergeRegionsAsync(names, false).get();
            equal(8L, rows.get());
          }
        });
    check(
        "Aggregate: a range and a filter",
        () -> {
          Filter positive = new ValueFilter(GREATER, new LongComparator(0));
          Scan scan = range("n2", "n6").addColumn(F, b("long")).setFilter(positive);
          equal(19L, CLIENT.sum(NUMBERS.get(), longs, scan));
        });
    check(
        "Aggregate: values that are not longs",
        () -> {
          equal(null, CLIENT.sum(NUMBERS.get(), longs, new Scan().addColumn(F, A)));
          equal(null, CLIENT.max(NUMBERS.get(), longs, column("absent")));
        });
    check(
        "Aggregate: the async client",
        () -> {
          AsyncTable<AdvancedScanResultConsumer> table = async.getTable(NUMBERS.get().getName());
          equal(24L, AsyncAggregationClient.sum(table, longs, column("long")).get());
          equal(-6L, AsyncAggregationClient.min(table, longs, column("long")).get());
          equal(7L, AsyncAggregationClient.rowCount(table, longs, new Scan()).get());
        });
  }
}
