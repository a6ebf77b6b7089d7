import java.io.OutputStream;
import java.io.PrintStream;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.Callable;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.stream.Stream;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.HBaseConfiguration;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;

/**
 * Sends the same seeded operations through HBase's client to HBase and to Minke, and fails if any
 * answer differs. A round has a table and dice of its own, so it can be run again alone.
 *
 * <p>Arguments: the cluster keys of HBase and Minke, the seed, the first round, how many rounds, and
 * any rows of docs/hbase-compatibility.md that the generator need not stay clear of.
 */
public final class Differential {
  private static final int ROUND_LENGTH = 2500;
  private static final int THREADS = 6;
  private static final int CLIENT_RETRIES = 7;
  /** The most times that a round is played. On the last, an unknown outcome in HBase is a difference. */
  private static final int ATTEMPTS = 3;
  /** With so many, every kind of table has come up, and so must all that the generator can make. */
  private static final int ROUNDS_FOR_EVERYTHING = 20;

  private Differential() {}

  public static void main(String[] arguments) throws Exception {
    // The client prints the stack of each scan that fails, and some are meant to.
    System.setErr(new PrintStream(OutputStream.nullOutputStream()));
    Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
      error.printStackTrace(System.out);
      System.exit(1);
    });
    long seed = Long.parseLong(arguments[2]);
    int first = Integer.parseInt(arguments[3]), rounds = Integer.parseInt(arguments[4]);
    Set<String> allowed = Set.copyOf(Arrays.asList(arguments).subList(5, arguments.length));
    Map<String, Integer> counts = new TreeMap<>();
    int operations = 0, differences = 0;
    var threads = Executors.newFixedThreadPool(THREADS);
    try (Connection hbaseAdmin = connect(arguments[0], CLIENT_RETRIES);
        Connection hbase = connect(arguments[0], 0);
        Connection minke = connect(arguments[1], CLIENT_RETRIES)) {
      var databases = new DifferentialRound.Databases(hbaseAdmin, hbase, minke);
      List<Future<DifferentialRound>> played = new ArrayList<>();
      for (int number = first; number < first + rounds; number++) {
        played.add(threads.submit(play(databases, seed, number, allowed)));
      }
      for (Future<DifferentialRound> each : played) {
        DifferentialRound round = each.get();
        differences += round.isComplete ? 0 : 1;
        operations += round.operations;
        round.counts.forEach((what, count) -> counts.merge(what, count, Integer::sum));
      }
    } finally {
      threads.shutdownNow();
    }
    counts.forEach((what, count) -> System.out.printf("%,9d  %s%n", count, what));
    List<String> missing = rounds < ROUNDS_FOR_EVERYTHING ? List.of()
        : everything().filter(it -> !counts.containsKey(it)).toList();
    missing.forEach(it -> System.out.println("Never came up: " + it));
    System.out.printf("Seed %d: %,d operations agree. %d of %d rounds ended at a difference.%n",
        seed, operations, differences, rounds);
    System.exit(differences == 0 && missing.isEmpty() ? 0 : 1);
  }

  /** Plays a round, and begins it again on new tables if HBase leaves the outcome of a call unknown. */
  private static Callable<DifferentialRound> play(
      DifferentialRound.Databases databases, long seed, int number, Set<String> allowed) {
    return () -> {
      for (int attempt = 1; ; attempt++) {
        DifferentialTable table = new DifferentialTable(seed, number, attempt, allowed);
        DifferentialRound round = new DifferentialRound(table, databases);
        try {
          round.run(ROUND_LENGTH);
          return round;
        } catch (DifferentialRound.Difference difference) {
          boolean isFinal = !difference.isUnknownInHBase || attempt == ATTEMPTS;
          System.out.printf("%s (--seed %d --round %d; %s): %s%n%n",
              isFinal ? "DIFFERENT" : "BEGUN AGAIN", seed, number, table, difference.getMessage());
          if (isFinal) {
            return round;
          }
        }
      }
    };
  }

  private static Stream<String> everything() {
    return Stream.of(
        Stream.of("Get", "Scan", "Put", "Delete", "Increment", "Append", "RowMutations", "flushes",
            "conditions that held", "conditions that did not hold", "reads that gave cells",
            "fails with DoNotRetryIOException", "fails with NoSuchColumnFamilyException"),
        DifferentialFilters.LEAVES.stream().map(it -> it + " filter"),
        DifferentialFilters.BRANCHES.stream().map(it -> it + " filter"),
        DifferentialFilters.COMPARATORS.stream().map(it -> it + " comparator")).flatMap(it -> it);
  }

  private static Connection connect(String clusterKey, int retries) throws Exception {
    Configuration settings = HBaseConfiguration.createClusterConf(HBaseConfiguration.create(), clusterKey);
    // So that a call that cannot succeed fails in moments, and a new table is noticed soon.
    settings.setInt("hbase.client.retries.number", retries);
    settings.setInt("hbase.client.pause", 30);
    return ConnectionFactory.createConnection(settings);
  }
}
