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
  private static volatile boolean isOver;

  /** Makes a round's calls, and gives the counter, the row that it got and the rows of a scan. */
  private interface Round {
    Answers run(String row, long count) throws Throwable;
  }

  private record Answers(Object counted, Result got, List<Result> scanned) {}

  /** Alone on its row, so that it knows what each of its calls must return. */
  private static final class Worker extends Thread {
    final Round round;
    volatile long rounds;
    volatile Throwable failure;

    Worker(String row, Round round) {
      super(row);
      this.round = round;
    }

    @Override
    public void run() {
      try {
        for (; !isOver; rounds++) {
          long count = rounds + 1;
          Answers answers = round.run(getName(), count);
          equal(count, counter(answers.counted));
          equal("" + count, values(List.of(answers.got)));
          var own = answers.scanned.stream().filter(it -> text(it.getRow()).equals(getName()));
          equal("" + count, values(own.toList()));
        }
      } catch (Throwable error) {
        error.printStackTrace();
        failure = error;
      }
    }
  }

  private static Increment one(String row) {
    return new Increment(b(row)).addColumn(F, N, 1);
  }

  private static Scan everyRow() {
    return new Scan().addColumn(F, V).setCaching(8);
  }

  private static Round blocking(Connection connection) {
    return (row, count) -> {
      try (Table table = connection.getTable(TABLE)) {
        Result counted = table.increment(one(row));
        table.batch(List.of(one("shared"), put(row, "f:v=" + count)), new Object[2]);
        return new Answers(counted, table.get(get(row).addColumn(F, V)), scan(table, everyRow()));
      }
    };
  }

  private static Round asynchronous(AsyncTable<?> table) {
    return (row, count) -> {
      Result counted = table.increment(one(row)).get();
      table.batchAll(List.of(one("shared"), put(row, "f:v=" + count))).get();
      Result got = table.get(get(row).addColumn(F, V)).get();
      return new Answers(counted, got, table.scanAll(everyRow()).get());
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
    workers.forEach(Thread::start);
    var orders = new BufferedReader(new InputStreamReader(System.in));
    for (String order; (order = orders.readLine()) != null; ) {
      isOver = order.equals("stop");
      for (Worker worker : workers) {
        if (isOver) {
          worker.join();
        }
        if (worker.failure != null) {
          // The script then shows the end of the log, which has the failure.
          System.err.printf("%s failed: %s%n", worker.getName(), why(worker.failure));
          System.exit(1);
        }
      }
      System.out.println(
          workers.stream()
              .map(it -> "\"%s\": %d".formatted(it.getName(), it.rounds))
              .collect(Collectors.joining(", ", "{\"ok\": {", "}}")));
    }
    System.exit(0);
  }
}
