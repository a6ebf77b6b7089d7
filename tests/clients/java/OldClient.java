import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.HColumnDescriptor;
import org.apache.hadoop.hbase.HTableDescriptor;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.Append;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Delete;
import org.apache.hadoop.hbase.client.Get;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.CompareFilter.CompareOp;
import org.apache.hadoop.hbase.filter.FuzzyRowFilter;
import org.apache.hadoop.hbase.filter.PageFilter;
import org.apache.hadoop.hbase.util.Bytes;
import org.apache.hadoop.hbase.util.Pair;

/** The client of HBase 1.2, which misreads some responses that later ones understand. */
final class OldClient extends Checks {
  private static final byte[] F = b("f");
  private static final byte[] Q = b("q");
  private static final int ROWS = 30;
  private static final int WIDE_CELLS = 50;

  private static Connection connection;
  private static Admin admin;

  /** Two regions, each with more than one response holds. Row 07 alone has more than that. */
  private static final Source<TableName> LARGE =
      once(
          () -> {
            Table table = create("large", b("20"));
            for (int row = 0; row < ROWS; row++) {
              Put put = new Put(b(key(row)));
              for (int cell = 0; cell < (row == 7 ? WIDE_CELLS : 3); cell++) {
                put.addColumn(F, b(key(cell)), new byte[100_000]);
              }
              table.put(put);
            }
            return table.getName();
          });

  private static byte[] b(String text) {
    return Bytes.toBytes(text);
  }

  private static String key(int number) {
    return String.format("%02d", number);
  }

  private static Put put(String row, String value) {
    return new Put(b(row)).addColumn(F, Q, b(value));
  }

  private static String value(Object result) {
    return Bytes.toString(((Result) result).getValue(F, Q));
  }

  private static Table create(String name, byte[]... splits) throws Exception {
    HTableDescriptor schema = new HTableDescriptor(TableName.valueOf(name));
    admin.createTable(schema.addFamily(new HColumnDescriptor(F)), splits);
    return connection.getTable(schema.getTableName());
  }

  private static Connection connectWith(String... pairs) throws Exception {
    Configuration settings = HBaseConfiguration.create();
    for (int i = 0; i < pairs.length; i += 2) {
      settings.set(pairs[i], pairs[i + 1]);
    }
    return ConnectionFactory.createConnection(settings);
  }

  /** The key of each result, and its number of cells. */
  private static List<String> scan(Connection from, Scan scan) throws Throwable {
    List<String> results = new ArrayList<>();
    try (ResultScanner scanner = from.getTable(LARGE.get()).getScanner(scan)) {
      scanner.forEach(it -> results.add(Bytes.toString(it.getRow()) + ":" + it.size()));
    }
    return results;
  }

  private static List<String> rows(IntStream numbers) {
    return numbers
        .mapToObj(it -> key(it) + ":" + (it == 7 ? WIDE_CELLS : 3))
        .collect(Collectors.toList());
  }

  private static void addReads(String name, Connection from) {
    check(
        "get" + name,
        () -> {
          Table table = from.getTable(LARGE.get());
          equal(3, table.get(new Get(b("01"))).size());
          equal(true, table.exists(new Get(b("01"))));
          equal(true, table.get(new Get(b("absent"))).isEmpty());
          Result[] many = table.get(List.of(new Get(b("x")), new Get(b("07")), new Get(b("25"))));
          equal(List.of(0, WIDE_CELLS, 3), Arrays.stream(many).map(Result::size).toList());
        });
    for (boolean isSmall : new boolean[] {false, true}) {
      check(
          (isSmall ? "small scan" : "scan") + name,
          () -> {
            equal(rows(IntStream.range(0, ROWS)), scan(from, new Scan().setSmall(isSmall)));
            equal(
                rows(IntStream.range(0, ROWS).map(it -> ROWS - 1 - it)),
                scan(from, new Scan().setSmall(isSmall).setReversed(true)));
          });
    }
  }

  private static void addFilters() {
    check(
        "a page that ends with a response",
        () -> {
          Scan page = new Scan(b("20")).setFilter(new PageFilter(2)).setCaching(2);
          equal(rows(IntStream.of(20, 21)), scan(connection, page));
        });
    check(
        "fuzzy keys",
        () -> {
          FuzzyRowFilter fives = new FuzzyRowFilter(List.of(new Pair<>(b("?5"), new byte[] {1, 0})));
          equal(rows(IntStream.of(5, 15, 25)), scan(connection, new Scan().setFilter(fives)));
        });
    check(
        "batches of cells",
        () ->
            equal(
                List.of("20:2", "20:1", "21:2", "21:1"),
                scan(connection, new Scan(b("20"), b("22")).setBatch(2))));
  }

  private static void writes() throws Throwable {
    Table table = create("writes");
    equal(5L, table.incrementColumnValue(b("n"), F, Q, 5));
    equal(7L, Bytes.toLong(table.increment(new Increment(b("n")).addColumn(F, Q, 2)).value()));
    equal(true, table.checkAndPut(b("r"), F, Q, null, put("r", "a")));
    equal(false, table.checkAndPut(b("r"), F, Q, null, put("r", "b")));
    equal("ab", value(table.append(new Append(b("r")).add(F, Q, b("b")))));
    RowMutations change = new RowMutations(b("r"));
    change.add(put("r", "c"));
    equal(true, table.checkAndMutate(b("r"), F, Q, CompareOp.EQUAL, b("ab"), change));
    equal(false, table.checkAndMutate(b("r"), F, Q, CompareOp.EQUAL, b("ab"), change));
    Object[] results = new Object[3];
    table.batch(
        List.of(new Append(b("s")).add(F, Q, b("d")), new Delete(b("n")), new Get(b("r"))), results);
    equal(List.of("d", "c"), List.of(value(results[0]), value(results[2])));
    equal(false, table.exists(new Get(b("n"))));
  }

  private static void tableStates() throws Throwable {
    TableName name = create("states").getName();
    equal(List.of(true, false), List.of(admin.isTableEnabled(name), admin.isTableDisabled(name)));
    admin.disableTable(name);
    equal(List.of(false, true), List.of(admin.isTableEnabled(name), admin.isTableDisabled(name)));
    admin.deleteTable(name);
    equal(false, admin.tableExists(name));
  }

  private static void addRefusal(String setting, String value, String words) {
    check(
        "refused: " + value,
        () -> {
          Connection refused = connectWith(setting, value, "hbase.client.retries.number", "1");
          Table table = refused.getTable(LARGE.get());
          mentions(words, fails(Exception.class, () -> table.get(new Get(b("01")))));
        });
  }

  public static void main(String[] arguments) throws Exception {
    connection = connectWith();
    admin = connection.getAdmin();
    addReads("", connection);
    addReads(
        " with no codec",
        connectWith("hbase.client.rpc.codec", "", "hbase.client.default.rpc.codec", ""));
    addFilters();
    check("writes", OldClient::writes);
    check("states of a table", OldClient::tableStates);
    addRefusal(
        "hbase.client.rpc.codec",
        "org.apache.hadoop.hbase.codec.CellCodec",
        "UnsupportedCellCodecException");
    addRefusal(
        "hbase.client.rpc.compressor",
        "org.apache.hadoop.io.compress.DefaultCodec",
        "UnsupportedCompressionCodecException");
    System.exit(runChecks(""));
  }
}
