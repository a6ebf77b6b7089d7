import java.util.Arrays;
import java.util.Collections;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import org.HdrHistogram.Histogram;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.ConnectionFactory;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.util.Bytes;

/** Single puts of rows with ten cells of 100 bytes. */
final class BenchPuts {
  private static final byte[][] COLUMNS = new byte[10][];

  static {
    Arrays.setAll(COLUMNS, column -> Bytes.toBytes("field" + column));
  }

  private static Put newRow(byte[] prefix) {
    ThreadLocalRandom random = ThreadLocalRandom.current();
    Put put = new Put(Bytes.add(prefix, Bytes.toBytes(Long.toString(random.nextLong()))));
    for (byte[] column : COLUMNS) {
      byte[] value = new byte[100];
      random.nextBytes(value);
      put.addColumn(Bench.FAMILY, column, value);
    }
    return put;
  }

  /** Each thread sends one put after another. */
  static void measure(Bench bench) throws Exception {
    Durability durability = Durability.valueOf(bench.properties.getProperty("durability"));
    long started = System.nanoTime();
    long end = started + (long) (bench.number("seconds") * 1e9);
    Callable<Histogram> writer =
        () -> {
          Histogram nanos = new Histogram(2);
          try (Table table = bench.connection.getTable(bench.table)) {
            while (System.nanoTime() < end) {
              Put put = newRow(Bytes.toBytes("user")).setDurability(durability);
              long sent = System.nanoTime();
              table.put(put);
              nanos.recordValue(System.nanoTime() - sent);
            }
          }
          return nanos;
        };
    ExecutorService pool = Executors.newCachedThreadPool();
    Histogram all = new Histogram(2);
    try {
      int threads = (int) bench.number("threadcount");
      for (Future<Histogram> thread : pool.invokeAll(Collections.nCopies(threads, writer))) {
        all.add(thread.get());
      }
    } finally {
      pool.shutdown();
    }
    Bench.report("Seconds", (System.nanoTime() - started) / 1e9);
    Bench.report("Operations", all.getTotalCount());
    Bench.report("MedianMs", all.getValueAtPercentile(50) / 1e6);
    Bench.report("P99Ms", all.getValueAtPercentile(99) / 1e6);
  }

  /**
   * Puts to each region in turn until it has met a failover, and reports how long the slowest round
   * took. Its client retries quickly, so that the figure is the servers' and not its own.
   */
  static void awaitFailover(Bench bench) throws Exception {
    Configuration settings = new Configuration(bench.connection.getConfiguration());
    settings.setInt("hbase.rpc.timeout", 500);
    settings.setInt("hbase.client.pause", 1);
    settings.setInt("hbase.client.retries.number", 10_000);
    try (Connection connection = ConnectionFactory.createConnection(settings);
        Table table = connection.getTable(bench.table)) {
      byte[][] starts = bench.connection.getRegionLocator(bench.table).getStartKeys();
      long end = System.nanoTime() + (long) (bench.number("seconds") * 1e9);
      double longest = 0;
      while (longest < bench.number("outageseconds") && System.nanoTime() < end) {
        long began = System.nanoTime();
        for (byte[] start : starts) {
          table.put(newRow(start));
        }
        longest = Math.max(longest, (System.nanoTime() - began) / 1e9);
        Thread.sleep(10);
      }
      Bench.report("LongestSeconds", longest);
    }
  }
}
