import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.AsyncTable;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;

/**
 * The Java client's part of scripts/check/rolling-restart, with default settings. Its argument has
 * a letter for each group of rows. It answers each line of its input with the workers' rounds.
 */
final class RollingRestart extends Tour {
  private static final TableName TABLE = TableName.valueOf("t");
  private static final byte[] V = b("v");

  /** Checks a round's answers: the counter, the row that it got and the rows of a scan. */
  private static void check(
      String row, long count, Result counted, Result got, List<Result> scanned) {
    equal(count, counter(counted));
    equal("" + count, values(List.of(got)));
    var own = scanned.stream().filter(it -> text(it.getRow()).equals(row));
    equal("" + count, values(own.toList()));
  }

  private static Increment one(String row) {
    return new Increment(b(row)).addColumn(F, N, 1);
  }

  private static Scan everyRow() {
    return new Scan().addColumn(F, V).setCaching(8);
  }

  private static Worker.Round blocking(Connection connection) {
    return (row, count) -> {
      try (Table table = connection.getTable(TABLE)) {
        Result counted = table.increment(one(row));
        table.batch(List.of(one("shared"), put(row, "f:v=" + count)), new Object[2]);
        Result got = table.get(get(row).addColumn(F, V));
        check(row, count, counted, got, scan(table, everyRow()));
      }
    };
  }

  private static Worker.Round asynchronous(AsyncTable<?> table) {
    return (row, count) -> {
      Result counted = table.increment(one(row)).get();
      table.batchAll(List.of(one("shared"), put(row, "f:v=" + count))).get();
      Result got = table.get(get(row).addColumn(F, V)).get();
      check(row, count, counted, got, table.scanAll(everyRow()).get());
    };
  }

  public static void main(String[] arguments) throws Exception {
    connect();
    Connection withoutZooKeeper =
        ConnectionFactory.createConnection(TourConnections.throughRegistry());
    List<Worker> workers = new ArrayList<>();
    for (char prefix : arguments[0].toCharArray()) {
      workers.add(new Worker(prefix + "-java-blocking", blocking(connection)));
      workers.add(new Worker(prefix + "-java-registry", blocking(withoutZooKeeper)));
      workers.add(new Worker(prefix + "-java-async", asynchronous(async.getTable(TABLE))));
    }
    // The script then shows the end of the log, which has the failure.
    Thread.currentThread()
        .setUncaughtExceptionHandler(
            (thread, error) -> {
              error.printStackTrace();
              System.exit(1);
            });
    workers.forEach(Thread::start);
    var orders = new BufferedReader(new InputStreamReader(System.in));
    for (String order; (order = orders.readLine()) != null; ) {
      if (order.equals("stop")) {
        for (Worker worker : workers) {
          worker.finish();
        }
      }
      System.out.println(
          workers.stream()
              .map(it -> "\"%s\": %d".formatted(it.getName(), it.progress()))
              .collect(Collectors.joining(", ", "{\"ok\": {", "}}")));
    }
    System.exit(0);
  }
}
