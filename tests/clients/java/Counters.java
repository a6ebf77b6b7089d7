import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import java.util.stream.IntStream;
import org.apache.hadoop.hbase.HRegionLocation;
import org.apache.hadoop.hbase.ServerName;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.CheckAndMutate;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Increment;
import org.apache.hadoop.hbase.client.RegionInfo;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.RowMutations;
import org.apache.hadoop.hbase.client.Table;

/**
 * Clients with default settings count on a cluster, through splits, moves and killed servers.
 *
 * <p>It prints {@code kill PORT} or {@code start PORT} to have that done to the node with that RPC
 * port, and goes on when it has read a line.
 */
final class Counters extends Tour {
  private static final TableName TABLE = name("counters");

  /** All the rows that count start with this, and so are in one region. */
  private static final byte[] HOT = b("hot");

  private static final int OTHER_ROWS = 50;
  private static final BufferedReader ANSWERS =
      new BufferedReader(new InputStreamReader(System.in));
  private static final List<Worker> WORKERS = new ArrayList<>();

  /** Makes an increment, and gives its result. */
  private interface Way {
    Object send(Increment increment) throws Throwable;
  }

  private static Worker worker(String row, Way way) {
    return new Worker(row, (own, count) -> equal(count, counter(way.send(one(own)))));
  }

  private static Increment one(String row) {
    return new Increment(b(row)).addColumn(F, N, 1);
  }

  private static Table table() throws IOException {
    return connection.getTable(TABLE);
  }

  private static Map<String, Way> ways() throws IOException {
    var async = Tour.async.getTable(TABLE);
    Connection withoutZooKeeper =
        ConnectionFactory.createConnection(TourConnections.throughRegistry());
    return Map.of(
        "blocking", it -> table().increment(it),
        "registry", it -> withoutZooKeeper.getTable(TABLE).increment(it),
        "async", it -> async.increment(it).get(),
        // Every batch also adds to a row that they share, and to one in another region.
        "batch",
            it -> {
              Object[] results = new Object[3];
              table().batch(List.of(it, one("hot"), one("cold")), results);
              return results[0];
            },
        "batch-async", it -> async.batchAll(List.of(it, one("hot"), one("cold"))).get().get(0),
        "group",
            it -> table().mutateRow(RowMutations.of(List.of(it, put(text(it.getRow()), "g:a=1")))),
        "condition",
            it ->
                async
                    .checkAndMutate(
                        CheckAndMutate.newBuilder(it.getRow()).ifNotExists(G, A).build(it))
                    .get()
                    .getResult());
  }

  private static HRegionLocation home() throws IOException {
    return connection.getRegionLocator(TABLE).getRegionLocation(HOT, true);
  }

  private static ServerName anotherThan(ServerName... these) throws IOException {
    return admin.getRegionServers().stream()
        .filter(it -> !List.of(these).contains(it))
        .findFirst()
        .orElseThrow();
  }

  private static void moveTo(ServerName server) throws Throwable {
    admin.move(home().getRegion().getEncodedNameAsBytes(), server);
    eventually(server, () -> home().getServerName());
  }

  private static void order(String verb, ServerName server) throws IOException {
    System.out.println(verb + " " + server.getPort());
    holds(ANSWERS.readLine() != null, "the script has gone");
  }

  /** Makes the change under an open scan, and waits until every worker has got past it. */
  private static void step(String name, Action change) throws Throwable {
    long start = System.nanoTime();
    try (ResultScanner scanner =
        table().getScanner(range("hot-other", "hot-othes").setCaching(5))) {
      List<Result> rows = new ArrayList<>(List.of(scanner.next(7)));
      change.run();
      rows.addAll(List.of(scanner.next(OTHER_ROWS)));
      equal(otherRows(), keys(rows));
    }
    List<Long> before = WORKERS.stream().map(Worker::progress).toList();
    for (int i = 0; i < WORKERS.size(); i++) {
      Worker worker = WORKERS.get(i);
      long goal = before.get(i) + 5;
      eventually("", () -> worker.progress() >= goal ? "" : worker.getName() + " is stuck");
    }
    System.out.printf("%s: all went on within %.1f s%n", name, (System.nanoTime() - start) / 1e9);
  }

  private static String otherRows() {
    return IntStream.range(0, OTHER_ROWS)
        .mapToObj("hot-other-%02d"::formatted)
        .collect(Collectors.joining(" "));
  }

  private static void disturb() throws Throwable {
    ServerName master = admin.getMaster();
    equal(3, admin.getRegionServers().size());
    step(
        "a split",
        () -> {
          admin.split(TABLE, b("h"));
          eventually("-h h-", () -> bounds(admin.getRegions(TABLE)));
        });
    step("a move", () -> moveTo(anotherThan(master, home().getServerName())));
    ServerName victim = home().getServerName();
    step("their server is killed", () -> order("kill", victim));
    order("start", victim);
    step("a move to the master", () -> moveTo(master));
    step("the master is killed", () -> order("kill", master));
    holds(!admin.getMaster().equals(master), "the dead master is still named");
    step(
        "a merge by the new master",
        () -> {
          byte[][] both =
              admin.getRegions(TABLE).stream()
                  .map(RegionInfo::getRegionName)
                  .toArray(byte[][]::new);
          async.getAdmin().mergeRegions(List.of(both), false).get();
          equal("-", bounds(admin.getRegions(TABLE)));
        });
  }

  private static void count() throws Throwable {
    connect();
    admin.balancerSwitch(false, true);
    fill(create(TABLE.toString()), otherRows());
    // With many calls in flight, a kill finds some that are logged and not yet answered.
    ways()
        .forEach(
            (name, way) ->
                IntStream.range(0, 3)
                    .forEach(i -> WORKERS.add(worker("hot-" + name + i, way))));
    WORKERS.forEach(Thread::start);
    step("the start", () -> {});
    disturb();
    long batches = 0;
    for (Worker worker : WORKERS) {
      worker.finish();
      batches += worker.getName().startsWith("hot-batch") ? worker.progress() : 0;
    }
    // A new client finds the new master through ZooKeeper.
    Table table = ConnectionFactory.createConnection().getTable(TABLE);
    for (Worker worker : WORKERS) {
      equal(worker.progress(), counter(table.get(get(worker.getName()))));
    }
    equal(batches, counter(table.get(get("hot"))));
    equal(batches, counter(table.get(get("cold"))));
    long total = WORKERS.stream().mapToLong(Worker::progress).sum() + 2 * batches;
    System.out.printf("%d increments by %d workers, each applied once%n", total, WORKERS.size());
  }

  public static void main(String[] arguments) {
    try {
      count();
      System.exit(0);
    } catch (Throwable error) {
      System.out.printf("FAILED at %s%s%n", where(error.getStackTrace()), why(error));
      System.exit(1);
    }
  }
}
