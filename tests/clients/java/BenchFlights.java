import java.io.BufferedReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.stream.Collectors;
import org.apache.hadoop.hbase.client.BufferedMutator;
import org.apache.hadoop.hbase.client.Durability;
import org.apache.hadoop.hbase.client.Put;
import org.apache.hadoop.hbase.client.Result;
import org.apache.hadoop.hbase.client.ResultScanner;
import org.apache.hadoop.hbase.client.Scan;
import org.apache.hadoop.hbase.client.Table;
import org.apache.hadoop.hbase.filter.ParseFilter;
import org.apache.hadoop.hbase.util.Bytes;

/** Loads the flights as `minke import` does, and scans them. */
final class BenchFlights {
  private BenchFlights() {}

  /** Properties: {@code csv}, and the fields of the {@code key}. */
  static void load(Bench bench) throws Exception {
    List<String> keyFields = List.of(bench.properties.getProperty("key").split(","));
    try (BufferedReader lines =
            Files.newBufferedReader(Path.of(bench.properties.getProperty("csv")));
        BufferedMutator table = bench.connection.getBufferedMutator(bench.table)) {
      List<String> names = List.of(lines.readLine().split(","));
      for (String line; (line = lines.readLine()) != null; ) {
        String[] fields = line.split(",");
        String key =
            keyFields.stream()
                .map(name -> fields[names.indexOf(name)])
                .collect(Collectors.joining("|"));
        Put put = new Put(Bytes.toBytes(key)).setDurability(Durability.SKIP_WAL);
        for (int at = 0; at < fields.length; at++) {
          if (!fields[at].equals("NA")) {
            put.addColumn(Bench.FAMILY, Bytes.toBytes(names.get(at)), Bytes.toBytes(fields[at]));
          }
        }
        table.mutate(put);
      }
    }
  }

  /** Property: a {@code filter} in the filter language, if any. */
  static void scan(Bench bench, Table table) throws Exception {
    Scan scan = new Scan();
    String filter = bench.properties.getProperty("filter", "");
    if (!filter.isEmpty()) {
      scan.setFilter(new ParseFilter().parseFilterString(filter));
    }
    long started = System.nanoTime();
    long rows = 0;
    long cells = 0;
    try (ResultScanner found = table.getScanner(scan)) {
      for (Result row; (row = found.next()) != null; rows++) {
        cells += row.size();
      }
    }
    Bench.report("Seconds", (System.nanoTime() - started) / 1e9);
    Bench.report("Operations", rows);
    Bench.report("Cells", cells);
  }
}
