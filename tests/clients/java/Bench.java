import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.Callable;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.apache.hadoop.hbase.TableName;
import org.apache.hadoop.hbase.client.Admin;
import org.apache.hadoop.hbase.client.ColumnFamilyDescriptorBuilder;
import org.apache.hadoop.hbase.client.CompactionState;
import org.apache.hadoop.hbase.client.Connection;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.client.TableDescriptor;
import org.apache.hadoop.hbase.client.TableDescriptorBuilder;
import org.apache.hadoop.hbase.io.compress.Compression;
import org.apache.hadoop.hbase.io.encoding.DataBlockEncoding;
import org.apache.hadoop.hbase.util.Bytes;

/**
 * The Java client of scripts/bench-hbase. One process drives both databases, so it is as warm for
 * one as for the other. A line of input is a command and its {@code name=value} properties, parted
 * by tabs. The answer is figures in YCSB's format, and then an empty line.
 */
public final class Bench {
  static final byte[] FAMILY = Bytes.toBytes("f");

  final Properties properties;
  final Connection connection;
  final TableName table;

  private Bench(Properties properties) throws Exception {
    this.properties = properties;
    connection = YcsbBinding.connection(properties);
    table = TableName.valueOf(properties.getProperty("table"));
  }

  public static void main(String[] arguments) throws Exception {
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
    try {
      for (String line; (line = input.readLine()) != null; ) {
        String[] words = line.split("\t");
        Properties properties = new Properties();
        Arrays.stream(words, 1, words.length)
            .map(word -> word.split("=", 2))
            .forEach(pair -> properties.setProperty(pair[0], pair[1]));
        new Bench(properties).run(words[0]);
        System.out.println();
      }
    } catch (Exception error) {
      error.printStackTrace();
    }
    // The clients' threads would keep it alive.
    System.exit(1);
  }

  private void run(String command) throws Exception {
    try (Admin admin = connection.getAdmin();
        Table rows = connection.getTable(table)) {
      switch (command) {
        case "create" -> create(admin);
        case "drop" -> {
          admin.disableTable(table);
          admin.deleteTable(table);
        }
        case "put" -> rows.put(new Put(FAMILY).addColumn(FAMILY, FAMILY, FAMILY));
        case "flush" -> admin.flush(table);
        case "compact" -> compact(admin);
        case "alter" -> {
          admin.modifyTable(schema());
          awaitCompactions(admin);
        }
        case "ycsb" -> BenchYcsb.run(this, admin);
        case "hfiles" -> BenchHFiles.load(this, schema().getColumnFamily(FAMILY));
        case "puts" -> BenchPuts.measure(this);
        case "failover" -> BenchPuts.awaitFailover(this);
        case "count" -> count();
        case "flights" -> BenchFlights.load(this);
        case "scan" -> BenchFlights.scan(this, rows);
        case "disconnect" -> YcsbBinding.disconnect(properties);
        default -> throw new IllegalArgumentException("there is no command " + command);
      }
    }
  }

  static void report(String name, double value) {
    System.out.println("[OVERALL], " + name + ", " + value);
  }

  double number(String name) {
    return Double.parseDouble(properties.getProperty(name, "0"));
  }

  private TableDescriptor schema() {
    ColumnFamilyDescriptorBuilder family =
        ColumnFamilyDescriptorBuilder.newBuilder(FAMILY)
            .setCompressionType(Compression.Algorithm.SNAPPY)
            .setDataBlockEncoding(
                DataBlockEncoding.valueOf(properties.getProperty("encoding", "NONE")));
    if (number("blocksize") > 0) {
      family.setBlocksize((int) number("blocksize"));
    }
    return TableDescriptorBuilder.newBuilder(table)
        .setColumnFamily(family.build())
        .setSplitEnabled(false)
        .build();
  }

  private void create(Admin admin) throws Exception {
    String splits = properties.getProperty("splits");
    if (splits == null) {
      admin.createTable(schema());
    } else {
      admin.createTable(schema(), Bytes.toByteArrays(splits.split(",")));
    }
  }

  private void compact(Admin admin) throws Exception {
    admin.flush(table);
    // HBase makes a minor compaction of a major one that is asked for during another.
    awaitCompactions(admin);
    admin.majorCompact(table);
    awaitCompactions(admin);
  }

  private void awaitCompactions(Admin admin) throws Exception {
    do {
      Thread.sleep(300);
    } while (admin.getCompactionState(table) != CompactionState.NONE);
  }

  /** Increments one cell from every thread, and checks that it has counted each call. */
  private void count() throws Exception {
    Durability durability = Durability.valueOf(properties.getProperty("durability"));
    ExecutorService pool = Executors.newCachedThreadPool();
    try (Table rows = connection.getTable(table)) {
      long before = rows.incrementColumnValue(FAMILY, FAMILY, FAMILY, 0);
      long started = System.nanoTime();
      long end = started + (long) (number("seconds") * 1e9);
      Callable<Long> counting =
          () -> {
            try (Table own = connection.getTable(table)) {
              long calls = 0;
              for (; System.nanoTime() < end; calls++) {
                own.incrementColumnValue(FAMILY, FAMILY, FAMILY, 1, durability);
              }
              return calls;
            }
          };
      List<Future<Long>> threads = new ArrayList<>();
      while (threads.size() < number("threadcount")) {
        threads.add(pool.submit(counting));
      }
      long calls = 0;
      for (Future<Long> thread : threads) {
        calls += thread.get();
      }
      report("Seconds", (System.nanoTime() - started) / 1e9);
      report("Operations", calls);
      long counted = rows.incrementColumnValue(FAMILY, FAMILY, FAMILY, 0) - before;
      if (counted != calls) {
        throw new IllegalStateException(calls + " increments have counted " + counted);
      }
    } finally {
      pool.shutdown();
    }
  }
}
